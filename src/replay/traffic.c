#include "replay/traffic.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/error.h"
#include "core/numbers.h"
#include "replay/entry.h"
#include "replay/lines.h"
#include "rules/address.h"

enum {
    SKIPS_SHOWN = 5
};

static void skip(struct traffic *traffic, const struct line_reader *reader, const char *reason)
{
    if (traffic->skipped++ >= SKIPS_SHOWN)
        return;
    struct buffer path = {0};
    buffer_add_printable(&path, text_of(reader->path));
    fprintf(stderr, "penstock: %s:%" PRIu64 ": skipped: %s\n", buffer_string(&path), reader->number,
            reason);
    buffer_free(&path);
}

static bool add(struct traffic *traffic, const struct entry *entry)
{
    if (traffic->count == traffic->capacity) {
        size_t capacity = traffic->capacity * 2 + 4096;
        struct hit *hits = reallocarray(traffic->hits, capacity, sizeof *hits);
        if (!hits)
            return false;
        traffic->hits = hits;
        traffic->capacity = capacity;
    }
    struct address address;
    struct address_text key;
    struct text client = entry->client;
    if (address_parse(client, &address)) {
        key = address_key(&address, 0);
        client = text_of(key.text);
    }
    struct hit hit = {entry->time_ns, catalog_add(&traffic->clients, client),
                      catalog_add(&traffic->costs,
                                  (struct text){(const char *)&entry->cost, sizeof entry->cost})};
    traffic->hits[traffic->count++] = hit;
    return hit.client != CATALOG_NONE && hit.cost != CATALOG_NONE;
}

/* Once a file has shown itself to be an access log, a stray line of it is not taken for a trace. */
static const char *read_entry(struct text line, bool *is_log, struct entry *entry)
{
    const char *reason = entry_from_common(line, entry);
    *is_log = *is_log || !reason;
    if (reason && text_find(line, '\0') < line.size)
        return "it has NUL bytes; if the file is UTF-16, convert it to UTF-8";
    return reason && !*is_log && looks_like_trace(line) ? entry_from_trace(line, entry) : reason;
}

static bool read_lines(struct traffic *traffic, struct line_reader *reader, penstock_error *error)
{
    bool is_log = false;
    for (;;) {
        struct text line;
        struct entry entry;
        enum line_result result = lines_next(reader, &line, error);
        if (result == LINE_END || result == LINE_FAILED)
            return result == LINE_END;
        line = text_trim(line);
        if (result == LINE_READ && (!line.size || line.bytes[0] == '#'))
            continue;
        const char *reason = result == LINE_TOO_LONG ? "it is longer than 256 KiB"
                                                     : read_entry(line, &is_log, &entry);
        if (reason) {
            skip(traffic, reader, reason);
        } else if (!add(traffic, &entry)) {
            pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
            return false;
        }
    }
}

bool traffic_read(struct traffic *traffic, const char *path, penstock_error *error)
{
    struct line_reader reader;
    if (!lines_open(&reader, path, error))
        return false;
    bool ok = read_lines(traffic, &reader, error);
    lines_close(&reader);
    return ok;
}

/* A stable merge sort, which qsort is not. Logs are nearly in order, so it merges only the stretch
 * in which two sorted halves overlap, and touches little of `spare`. */
static void merge_sort(struct hit *hits, size_t count, struct hit *spare)
{
    for (size_t width = 1; width < count; width *= 2) {
        for (size_t start = 0; start + width < count; start += 2 * width) {
            struct hit *left = hits + start + width - 1, *right = left + 1;
            struct hit *end = hits + min_u64(start + 2 * width, count);
            size_t moved = 0;
            while (right + moved < end && right[moved].time_ns < left->time_ns) {
                spare[moved] = right[moved];
                moved++;
            }
            for (size_t stay = width; moved;) {
                bool from_left = stay && hits[start + stay - 1].time_ns > spare[moved - 1].time_ns;
                struct hit *to = &hits[start + stay + moved - 1];
                *to = from_left ? hits[start + --stay] : spare[--moved];
            }
        }
    }
}

bool traffic_sort(struct traffic *traffic, penstock_error *error)
{
    struct hit *spare = malloc((traffic->count / 2 + 1) * sizeof *spare);
    if (!spare) {
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
        return false;
    }
    merge_sort(traffic->hits, traffic->count, spare);
    free(spare);
    return true;
}

uint64_t traffic_cost(const struct traffic *traffic, const struct hit *hit)
{
    return load_bytes((const void *)catalog_text(&traffic->costs, hit->cost).bytes,
                      sizeof(uint64_t));
}

void traffic_free(struct traffic *traffic)
{
    free(traffic->hits);
    catalog_free(&traffic->clients);
    catalog_free(&traffic->costs);
}
