#include "replay/read.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <stdio.h>

#include "base/error.h"
#include "base/numbers.h"
#include "replay/entry_common.h"
#include "replay/entry_json.h"
#include "replay/entry_trace.h"
#include "replay/line_reader.h"
#include "replay/progress.h"

enum {
    SKIPS_SHOWN = 5,
    SAMPLE_BYTES = 200,
};

static void skip(struct traffic *traffic, const struct line_reader *reader, struct text line,
                 const char *reason)
{
    if (!traffic->first_skipped.size)
        buffer_add_printable(&traffic->first_skipped,
                             (struct text){line.bytes, min_u64(line.size, SAMPLE_BYTES)});
    if (traffic->skipped++ >= SKIPS_SHOWN)
        return;
    struct buffer path = {0};
    buffer_add_printable(&path, text_of(reader->path));
    progress_hide();
    fprintf(stderr, "penstock: %s:%" PRIu64 ": skipped: %s\n", buffer_string(&path), reader->number,
            reason);
    buffer_free(&path);
}

/* Returns NULL, or why the line cannot be read. Once a file is known to be an access log, its
 * unreadable lines are not tried as trace lines. */
static const char *read_entry(const struct log_format *format, struct text line, bool *is_log,
                              struct entry *entry)
{
    if (text_find(line, '\r') < line.size && text_find(line, '\0') == line.size)
        return "it has a carriage return inside; end lines with LF or CRLF";
    entry_begin(entry, line);
    const char *reason = format                 ? entry_from_format(format, line, entry)
                         : line.bytes[0] == '{' ? entry_from_json(line, entry)
                                                : entry_from_common(line, entry);
    *is_log = *is_log || !reason || format;
    if (!reason)
        return NULL;
    if (text_find(line, '\0') < line.size)
        return "it has NUL bytes; convert UTF-16 to UTF-8, and unpack anything but gzip";
    if (*is_log || line.bytes[0] == '{')
        return reason;
    if (looks_like_trace(line))
        return entry_from_trace(line, entry);
    return text_find(line, '[') < line.size ? reason
                                            : "it has no [time] followed by a \"request\", nor is "
                                              "it a trace's SECONDS KEY [COST]";
}

static bool read_lines(struct traffic *traffic, struct line_reader *reader, struct entry *entry,
                       penstock_error *error)
{
    bool is_log = false;
    for (;;) {
        struct text line;
        enum line_result result = line_reader_next(reader, &line, error);
        if (result == LINE_END || result == LINE_FAILED)
            return result == LINE_END;
        if (reader->number % PROGRESS_INTERVAL == 0)
            progress_show(
                "reading",
                (uint64_t)(reader->file_size ? gzoffset(reader->file) : gztell(reader->file)),
                reader->file_size);
        while (line.size && !line.bytes[0]) /* logrotate's copytruncate can leave NULs. */
            line = text_from(line, 1);
        line = text_trim(line);
        if (result == LINE_READ && (!line.size || line.bytes[0] == '#'))
            continue;
        /* Most logs start each line with the client. */
        traffic_expect_client(
            traffic, (struct text){line.bytes, min_u64(text_find(line, ' '), INET6_ADDRSTRLEN)});
        const char *reason = result == LINE_TOO_LONG
                                 ? "it is longer than 256 KiB"
                                 : read_entry(traffic->format, line, &is_log, entry);
        traffic->has_log_lines |= is_log;
        if (reason)
            skip(traffic, reader, line, reason);
        else if (!traffic_add(traffic, entry))
            return !pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    }
}

bool traffic_read(struct traffic *traffic, const char *path, penstock_error *error)
{
    struct line_reader reader;
    struct entry entry = {.needs_request_fields =
                              traffic->ruleset || traffic->keeps_paths || traffic->keeps_ends,
                          .needs_end = traffic->keeps_ends};
    if (!line_reader_open(&reader, path, error))
        return false;
    bool ok = read_lines(traffic, &reader, &entry, error);
    progress_hide();
    entry_free(&entry);
    line_reader_close(&reader);
    return ok;
}
