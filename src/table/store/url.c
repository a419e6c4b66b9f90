/* The URLs "memory:" and "file:PATH". */
#include "base/url.h"

#include "table/store/state_file.h"
#include "table/store/store.h"

static bool read_option(const struct url_option *option, struct table_url *url,
                        penstock_error *error)
{
    /* A store always follows the system's clock, so this asks for nothing. */
    if (url->path[0] && pk_url_word_is(option->name, "clock") &&
        pk_url_word_is(option->value, "system"))
        return true;
    if (!pk_url_word_is(option->name, "size"))
        return pk_fail(error, PENSTOCK_INVALID, "store option %s is unknown; there is only size",
                       pk_quote(option->name).text);
    if (!pk_size_parse(option->value, &url->size_bytes) || !is_table_size(url->size_bytes))
        return pk_fail(error, PENSTOCK_INVALID,
                       "store size %s: write a whole number and a unit, from 256KiB to 16GiB",
                       pk_quote(option->value).text);
    url->size_bytes -= url->size_bytes % PAGE_BYTES;
    return true;
}

static bool read_path(const char *text, const char *path, size_t size, struct table_url *url,
                      penstock_error *error)
{
    if (strncmp(path, "//", 2) == 0 && path[2] != '/')
        return pk_fail(error, PENSTOCK_INVALID,
                       "store %s: write file:PATH, without the two slashes", pk_quote(text).text);
    if (!size || !pk_url_decode(path, size, url->path, sizeof url->path))
        return pk_fail(error, PENSTOCK_INVALID,
                       "store %s needs a path, as in file:/var/lib/penstock/state",
                       pk_quote(text).text);
    if (strncmp(url->path, "~/", 2) == 0)
        return pk_fail(error, PENSTOCK_INVALID,
                       "store %s: ~ is not expanded here; write the folder out",
                       pk_quote(text).text);
    return true;
}

bool pk_table_url_parse(const char *text, struct table_url *url, penstock_error *error)
{
    url->size_bytes = 0;
    url->path[0] = '\0';
    if (!text)
        return pk_fail(error, PENSTOCK_INVALID, "the store's URL is NULL");
    struct store_url parts = pk_url_split(text);
    if (parts.kind == PENSTOCK_STORE_OTHER) /* The rest may hold a password. */
        return pk_fail(error, PENSTOCK_INVALID,
                       "store %s is unknown; write memory:, file:PATH or redis://HOST (in C, "
                       "with penstock_redis_open)",
                       pk_quote_part(text, parts.scheme.size).text);
    if (parts.kind != PENSTOCK_STORE_FILE && parts.location.size)
        return pk_fail(error, PENSTOCK_INVALID,
                       "store %s: options follow a question mark, as in memory:?size=256MiB",
                       pk_quote(text).text);
    bool ok = parts.kind != PENSTOCK_STORE_FILE ||
              read_path(text, parts.location.bytes, parts.location.size, url, error);
    for (const char *query = parts.query; ok && *query;) {
        struct url_option option;
        ok = pk_url_next_option(&query, &option, error) && read_option(&option, url, error);
    }
    return ok;
}

penstock_store_kind penstock_store_url_kind(const char *url)
{
    return pk_url_split(url).kind;
}

penstock_status penstock_store_check_url(const char *url, uint64_t *size_bytes,
                                         penstock_error *error)
{
    struct table_url parsed;
    penstock_error cause;
    bool ok = pk_table_url_parse(url, &parsed, &cause);
    if (ok && size_bytes)
        *size_bytes = ceiling_for(parsed.size_bytes ? parsed.size_bytes
                                                    : pk_state_file_size_option(parsed.path));
    return pk_report_outcome(ok, &cause, error);
}
