#include "rules/stores.h"

#include <inttypes.h>
#include <penstock-redis.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/url.h"
#include "redis/config.h"
#include "store/open.h"

bool store_url_is_valid(const char *url, penstock_error *error)
{
    struct redis_config config;
    struct table_url parsed;
    if (pk_redis_has_scheme(url))
        return pk_redis_config_parse(url, false, &config, error) == PENSTOCK_OK;
    return pk_table_url_parse(url, &parsed, error) == PENSTOCK_OK;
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
    return pk_url_has_scheme(url, "memory");
}

void store_url_add_path(struct buffer *url, struct text path)
{
    for (size_t i = 0; i < path.size; i++) {
        if (path.bytes[i] == '%' || path.bytes[i] == '?')
            buffer_printf(url, "%%%02X", path.bytes[i]);
        else
            buffer_add_byte(url, path.bytes[i]);
    }
}

void store_url_resolve(struct buffer *out, const char *url, struct text folder)
{
    struct text path = text_from(text_of(url), strlen("file:"));
    if (!pk_url_has_scheme(url, "file") || text_starts_with(path, TEXT("/"))) {
        buffer_add(out, text_of(url));
        return;
    }
    buffer_add(out, TEXT("file:"));
    store_url_add_path(out, folder);
    buffer_add(out, path);
}

penstock_store *store_open(const char *url, enum store_use use, penstock_error *error)
{
    struct text variable = store_url_variable(url);
    if (variable.size) {
        pk_fail(error, PENSTOCK_INVALID,
                "the store is %s, but the environment variable %.*s is not set, or is empty", url,
                (int)variable.size, variable.bytes);
        return NULL;
    }
    penstock_redis_options options = {.one_shot = use == STORE_FOR_COMMAND};
    return pk_redis_has_scheme(url) ? penstock_redis_open(url, &options, error)
                                    : penstock_store_open(url, error);
}

penstock_store *store_open_stand_in(const char *url, penstock_error *error)
{
    struct table_url parsed;
    struct stat status;
    char own[64] = "memory:";
    if (pk_table_url_parse(url, &parsed, NULL) != PENSTOCK_OK)
        return penstock_store_open(own, error);
    if (!parsed.size && stat(parsed.path, &status) == 0 && status.st_size > 4096 /* set up */)
        parsed.size = (uint64_t)status.st_size;
    if (parsed.size)
        snprintf(own, sizeof own, "memory:?size=%" PRIu64, parsed.size);
    return penstock_store_open(own, error);
}

void store_explain(penstock_store *store, penstock_status status, penstock_error *error)
{
    penstock_error problems[PENSTOCK_PROBLEMS_MAX];
    pk_fail_plainly(error, status);
    for (size_t i = penstock_store_problems(store, problems); i-- > 0;)
        if (problems[i].status == status)
            *error = problems[i];
}
