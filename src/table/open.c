#include "table/table.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/url.h"
#include "table/file.h"
#include "table/records.h"

static void destroy(penstock_store *store)
{
    struct table *table = (struct table *)store;
    if (is_in_file(table))
        pk_file_close((struct file_table *)table);
    pk_topic_files_close(table);
    pk_table_unmap(table);
    penstock_store_close(table->fallback);
    free(table->path);
    free(table);
}

static const struct store_ops table_ops = {
    .limiter_size = sizeof(struct table_limiter),
    .attach = pk_table_attach,
    .detach = pk_table_detach,
    .set_limits = pk_table_set_limits,
    .make_room = pk_table_make_room,
    .decide = pk_table_decide,
    .allow = pk_table_allow,
    .allow_batch = pk_table_allow_batch,
    .prefetch = pk_table_prefetch,
    .hash = limiter_hash,
    .topics = &pk_table_topics,
    .clear = pk_table_clear,
    .now = pk_table_now,
    .stats = pk_table_stats,
    .check_health = pk_table_check_health,
    .destroy = destroy,
};

static penstock_status read_option(const struct url_option *option, struct table_url *url,
                                   penstock_error *error)
{
    if (url->path[0] && pk_url_word_is(option->name, "clock")) {
        url->sets_clock = pk_url_word_is(option->value, "system");
        return url->sets_clock ? PENSTOCK_OK
                               : pk_report(error, PENSTOCK_INVALID,
                                           "store clock %s: write clock=system, or leave it out",
                                           pk_quote(option->value).text);
    }
    if (!pk_url_word_is(option->name, "size"))
        return pk_report(error, PENSTOCK_INVALID,
                         "store option %s is unknown; there is only size%s",
                         pk_quote(option->name).text, url->path[0] ? ", and clock" : "");
    if (!pk_size_parse(option->value, &url->size) || url->size < TABLE_SIZE_MIN ||
        url->size > TABLE_SIZE_MAX)
        return pk_report(error, PENSTOCK_INVALID,
                         "store size %s: write a whole number and a unit, from 256KiB to 16GiB",
                         pk_quote(option->value).text);
    url->size -= url->size % PAGE_BYTES;
    return PENSTOCK_OK;
}

static penstock_status read_options(const char *query, struct table_url *url, penstock_error *error)
{
    penstock_status status = PENSTOCK_OK;
    while (*query && status == PENSTOCK_OK) {
        struct url_option option;
        status = pk_url_next_option(&query, &option, error) ? read_option(&option, url, error)
                                                            : PENSTOCK_INVALID;
    }
    return status;
}

/* The whole size is mapped at once, and the kernel supplies each page when it is first used. */
static penstock_status open_memory(struct table *table, uint64_t size, penstock_error *error)
{
    struct table_header *header = mmap(NULL, size, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (header == MAP_FAILED)
        return pk_report_plainly(error, PENSTOCK_NO_MEMORY);
    /* A huge page would make ten keys cost megabytes, and stall the call that first touches it. */
    madvise(header, size, MADV_NOHUGEPAGE);
    if (getentropy(&header->superblock.hash_key, sizeof(struct hash_key)) != 0) {
        pk_fail(error, PENSTOCK_UNAVAILABLE, "no random bytes for the hash key: %s",
                pk_errno_text(errno));
        munmap(header, size);
        return PENSTOCK_UNAVAILABLE;
    }
    if (!pk_table_init(table, header, size, &table_ops)) {
        munmap(header, size);
        return pk_report_plainly(error, PENSTOCK_NO_MEMORY);
    }
    table->journals = NULL;
    table->owner_id = 1;
    table->clock_offset = pk_clock_epoch_offset();
    return PENSTOCK_OK;
}

static penstock_status read_path(const char *text, const char *path, size_t size,
                                 struct table_url *url, penstock_error *error)
{
    if (strncmp(path, "//", 2) == 0 && path[2] != '/')
        return pk_report(error, PENSTOCK_INVALID,
                         "store %s: write file:PATH, without the two slashes", pk_quote(text).text);
    if (!size || !pk_url_decode(path, size, url->path, sizeof url->path))
        return pk_report(error, PENSTOCK_INVALID,
                         "store %s needs a path, as in file:/var/lib/penstock/state",
                         pk_quote(text).text);
    if (strncmp(url->path, "~/", 2) == 0)
        return pk_report(error, PENSTOCK_INVALID,
                         "store %s: ~ is not expanded here; write the folder out",
                         pk_quote(text).text);
    return PENSTOCK_OK;
}

penstock_status pk_table_url_parse(const char *text, struct table_url *url, penstock_error *error)
{
    struct store_url parts = pk_url_split(text);
    penstock_status status = PENSTOCK_OK;
    url->size = 0;
    url->sets_clock = url->is_anonymous = false;
    url->path[0] = '\0';
    if (parts.kind == PENSTOCK_STORE_FILE)
        status = read_path(text, parts.location.bytes, parts.location.size, url, error);
    else if (parts.kind == PENSTOCK_STORE_OTHER) /* The rest may hold a password. */
        status = pk_report(error, PENSTOCK_INVALID,
                           "store %s is unknown; write memory:, file:PATH or redis://HOST (in C, "
                           "with penstock_redis_open)",
                           pk_quote_part(text, parts.scheme.size).text);
    else if (parts.location.size)
        status = pk_report(error, PENSTOCK_INVALID,
                           "store %s: options follow a question mark, as in memory:?size=256MiB",
                           pk_quote(text).text);
    return status == PENSTOCK_OK ? read_options(parts.query, url, error) : status;
}

penstock_store_kind penstock_store_url_kind(const char *url)
{
    return pk_url_split(url).kind;
}

penstock_status penstock_store_check_url(const char *url, uint64_t *size_bytes,
                                         penstock_error *error)
{
    struct table_url parsed;
    struct stat file;
    penstock_status status = url ? pk_table_url_parse(url, &parsed, error)
                                 : pk_report(error, PENSTOCK_INVALID, "the store's URL is NULL");
    if (!url || status != PENSTOCK_OK || !size_bytes)
        return status;
    bool is_set_up = stat(parsed.path, &file) == 0 && file.st_size > PAGE_BYTES;
    *size_bytes = parsed.size ? parsed.size
                  : is_set_up ? (uint64_t)file.st_size
                              : TABLE_SIZE_DEFAULT;
    return PENSTOCK_OK;
}

penstock_store *penstock_store_open(const char *url, penstock_error *error)
{
    struct table_url parsed;
    if (!url) {
        pk_fail(error, PENSTOCK_INVALID, "the store's URL is NULL");
        return NULL;
    }
    if (pk_table_url_parse(url, &parsed, error) != PENSTOCK_OK)
        return NULL;
    if (parsed.path[0])
        return pk_file_open(&parsed, &table_ops, error);
    struct table *table = calloc(1, sizeof *table);
    if (table &&
        open_memory(table, parsed.size ? parsed.size : TABLE_SIZE_DEFAULT, error) == PENSTOCK_OK)
        return &table->store;
    if (!table)
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    free(table);
    return NULL;
}

/* The file store does the work, on a file that has no name and lives in memory. */
penstock_store *penstock_store_open_shared(uint64_t size_bytes, penstock_error *error)
{
    if (size_bytes && (size_bytes < TABLE_SIZE_MIN || size_bytes > TABLE_SIZE_MAX)) {
        pk_fail(error, PENSTOCK_INVALID, "a store's size is from 256KiB to 16GiB");
        return NULL;
    }
    int fd = memfd_create("penstock", MFD_CLOEXEC);
    if (fd < 0) {
        pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot create shared memory: %s",
                pk_errno_text(errno));
        return NULL;
    }
    struct table_url url = {.size = size_bytes - size_bytes % PAGE_BYTES, .is_anonymous = true};
    snprintf(url.path, sizeof url.path, "/proc/self/fd/%d", fd);
    penstock_store *store = pk_file_open(&url, &table_ops, error);
    close(fd);
    return store;
}

penstock_limiter *penstock_open(const char *limit, const penstock_options *options,
                                penstock_error *error)
{
    static const penstock_options defaults;
    penstock_limit parsed;
    if (penstock_limit_parse(limit, &parsed, error) != PENSTOCK_OK)
        return NULL;
    if (!options)
        options = &defaults;
    if (options->store)
        return pk_limiter_open(options->store, &parsed, options, error);

    penstock_store *own = penstock_store_open("memory:", error);
    penstock_limiter *limiter = own ? pk_limiter_open(own, &parsed, options, error) : NULL;
    penstock_store_close(own);
    return limiter;
}
