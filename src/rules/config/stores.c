#include "rules/config/config.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <penstock-redis.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/url.h"

bool store_url_is_valid(const char *url, penstock_error *error)
{
    return (penstock_redis_has_scheme(url)
                ? penstock_redis_check_url(url, error)
                : penstock_store_check_url(url, NULL, error)) == PENSTOCK_OK;
}

struct text store_url_variable(const char *url)
{
    if (!text_starts_with(text_of(url), TEXT("${")))
        return TEXT("");
    const char *name = url + strlen("${");
    size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    return strcmp(name + size, "}") == 0 ? (struct text){name, size} : TEXT("");
}

bool store_is_private(const char *url)
{
    return pk_url_split(url).kind == PENSTOCK_STORE_MEMORY;
}

/* Where a state file is, or will be. */
struct file_location {
    char path[PATH_MAX], folder[PATH_MAX];
    const char *name;
};

static bool locate_file(const char *url, struct file_location *location)
{
    char given[PATH_MAX];
    if (!penstock_store_url_path(url, given, sizeof given))
        return false;
    if (!realpath(given, location->path))
        memcpy(location->path, given, sizeof given);
    memcpy(given, location->path, sizeof given);
    const char *slash = strrchr(location->path, '/');
    location->name = slash ? slash + 1 : location->path;
    return realpath(dirname(given), location->folder);
}

bool store_is_missing_file(const char *url)
{
    struct file_location location;
    return locate_file(url, &location) && access(location.path, F_OK) != 0 && errno == ENOENT;
}

bool store_urls_match(const char *url, const char *other)
{
    struct file_location a, b;
    if (locate_file(url, &a) && locate_file(other, &b))
        return strcmp(a.folder, b.folder) == 0 && strcmp(a.name, b.name) == 0;
    return strcmp(url, other) == 0 || (store_is_private(url) && store_is_private(other)) ||
           penstock_redis_urls_match(url, other);
}

uint64_t store_url_size(const char *url)
{
    struct store_url parts = pk_url_split(url);
    struct url_option option;
    uint64_t size_bytes = 0;
    while (parts.kind != PENSTOCK_STORE_OTHER && *parts.query &&
           pk_url_next_option(&parts.query, &option, NULL))
        if (pk_url_word_is(option.name, "size"))
            pk_size_parse(option.value, &size_bytes);
    return size_bytes;
}

void store_pattern_in(struct buffer *out, const char *folder, const char *pattern)
{
    for (; *folder; folder++)
        buffer_printf(out, "%s%c", strchr("*?[\\", *folder) ? "\\" : "", *folder);
    buffer_printf(out, "/%s", pattern);
}

void store_url_of_file(struct buffer *url, struct text path)
{
    buffer_add(url, TEXT("file:"));
    for (size_t i = 0; i < path.size; i++) {
        if (path.bytes[i] == '%' || path.bytes[i] == '?')
            buffer_printf(url, "%%%02X", path.bytes[i]);
        else
            buffer_add_byte(url, path.bytes[i]);
    }
}

void store_url_resolve(struct buffer *out, const char *url, struct text folder)
{
    struct store_url parts = pk_url_split(url);
    if (parts.kind != PENSTOCK_STORE_FILE || !parts.location.size ||
        parts.location.bytes[0] == '/') {
        buffer_add(out, text_of(url));
        return;
    }
    store_url_of_file(out, folder);
    buffer_add(out, text_of(parts.location.bytes));
}

penstock_store *store_open(const char *url, struct store_options options, penstock_error *error)
{
    struct text variable = store_url_variable(url);
    if (variable.size) {
        pk_fail(error, PENSTOCK_INVALID,
                "the store is %s, but the environment variable %.*s is not set, or is empty", url,
                (int)variable.size, variable.bytes);
        return NULL;
    }
    if (!penstock_redis_has_scheme(url))
        return penstock_store_open_with(
            url,
            &(penstock_store_options){.must_exist = options.must_exist,
                                      .secret = {options.secret[0], options.secret[1]}},
            error);
    penstock_redis_options for_redis = {
        .one_shot = options.use != STORE_FOR_SERVER,
        .operator_timeout_ns = options.use == STORE_FOR_OPERATOR ? 2 * PENSTOCK_SECOND : 0,
        .local_folder = options.local_folder};
    return penstock_redis_open(url, &for_redis, error);
}

penstock_store *store_open_memory(uint64_t size_bytes, penstock_error *error)
{
    char url[64];
    snprintf(url, sizeof url, "memory:?size=%" PRIu64, size_bytes);
    return penstock_store_open(url, error);
}

penstock_store *store_open_scratch(const char *url, penstock_error *error)
{
    uint64_t size_bytes;
    return penstock_store_check_url(url, &size_bytes, NULL) == PENSTOCK_OK
               ? store_open_memory(size_bytes, error)
               : penstock_store_open("memory:", error);
}

void store_describe_failure(penstock_store *store, penstock_status status, penstock_error *error)
{
    penstock_error problems[PENSTOCK_PROBLEMS_MAX];
    pk_fail_plainly(error, status);
    for (size_t i = penstock_store_problems(store, problems); i-- > 0;)
        if (problems[i].status == status)
            *error = problems[i];
}
