#include "redis/config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/error.h"
#include "core/numbers.h"
#include "core/url.h"

static const struct scheme {
    const char *name;
    enum topology topology;
    bool tls;
} schemes[] = {
    {"redis", STANDALONE, false},        {"rediss", STANDALONE, true},
    {"redis+sentinel", SENTINEL, false}, {"rediss+sentinel", SENTINEL, true},
    {"redis+cluster", CLUSTER, false},   {"rediss+cluster", CLUSTER, true},
};

static const struct scheme *scheme_of(const char *url)
{
    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        if (pk_url_has_scheme(url, schemes[i].name))
            return &schemes[i];
    return NULL;
}

bool pk_redis_has_scheme(const char *url)
{
    return scheme_of(url);
}

struct host_text pk_host_text(const struct host *host)
{
    struct host_text text;
    snprintf(text.text, sizeof text.text, "%s%s%s", host->name, *host->port ? ":" : "", host->port);
    return text;
}

static bool refuse(penstock_error *error, const char *cause)
{
    pk_fail(error, PENSTOCK_INVALID, "the Redis URL: %s", cause);
    return false;
}

/* Copies 1 to `room` - 1 characters, all of which are among `allowed`. */
static bool copy_of(const char *text, size_t size, const char *allowed, char *copy, size_t room)
{
    if (!size || size >= room || strspn(text, allowed) < size)
        return false;
    memcpy(copy, text, size);
    copy[size] = '\0';
    return true;
}

#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_.:" DIGITS

static bool read_login(const char **at, struct login *login, penstock_error *error)
{
    const char *start = *at, *end = strrchr(start, '@');
    if (!end)
        return true;
    size_t size = (size_t)(end - start), user_size = strcspn(start, ":");
    *at = end + 1;
    if (strcspn(start, "/?") < size)
        return refuse(error,
                      "write / and ? in a password as %2F and %3F, and @ in an option as %40");
    if (!pk_url_decode(start, min_u64(user_size, size), login->user, sizeof login->user) ||
        (user_size < size && !pk_url_decode(start + user_size + 1, size - user_size - 1,
                                            login->password, sizeof login->password)))
        return refuse(error, "the user or password is too long, or holds a NUL");
    return true;
}

static bool read_host(const char **at, const char *default_port, struct host *host,
                      penstock_error *error)
{
    bool bracketed = **at == '[';
    const char *name = *at + bracketed;
    size_t size = strcspn(name, bracketed ? "]" : ":,/?");
    if (!copy_of(name, size, NAME_CHARACTERS, host->name, sizeof host->name) ||
        (bracketed && !name[size]))
        return refuse(error, "it needs a host, as in redis://localhost:6379 or redis://[::1]");
    *at = name + size + bracketed;
    snprintf(host->port, sizeof host->port, "%s", default_port);
    if (**at != ':')
        return true;
    size = strcspn(++*at, ",/?");
    if (!copy_of(*at, size, DIGITS, host->port, sizeof host->port) ||
        strtoul(host->port, NULL, 10) - 1 >= UINT16_MAX)
        return refuse(error, "a port is a number from 1 to 65535");
    *at += size;
    return true;
}

static bool read_hosts(const char **at, struct redis_config *config, penstock_error *error)
{
    size_t most = config->topology == STANDALONE ? 1 : SEEDS_MAX;
    for (;; ++*at) {
        if (config->seed_count == most)
            return refuse(
                error,
                "redis:// takes one host, and redis+sentinel:// and redis+cluster:// up to 16");
        if (!read_host(at, config->topology == SENTINEL ? "26379" : "6379",
                       &config->seeds[config->seed_count++], error))
            return false;
        if (**at != ',')
            return true;
    }
}

static bool read_path(const char **at, struct redis_config *config, penstock_error *error)
{
    *at += **at == '/';
    if (config->topology == SENTINEL) {
        size_t size = strcspn(*at, "/?");
        if (!copy_of(*at, size, NAME_CHARACTERS, config->service, sizeof config->service))
            return refuse(error,
                          "Sentinel needs the primary's name, as in redis+sentinel://host/NAME");
        *at += size + ((*at)[size] == '/');
    }
    size_t size = strcspn(*at, "?");
    if (size && !copy_of(*at, size, DIGITS, config->database, sizeof config->database))
        return refuse(error, "the database after the slash is a number");
    *at += size + ((*at)[size] == '?');
    if (strtoul(config->database, NULL, 10) == 0)
        config->database[0] = '\0';
    return !config->database[0] || config->topology != CLUSTER ||
           refuse(error, "a cluster has only database 0");
}

static bool read_option(const struct url_option *option, struct redis_config *config,
                        penstock_error *error)
{
    static const char *const policies[] = {"local", "allow", "deny", "fail"};
    const struct {
        const char *name;
        char *value;
    } texts[] = {
        {"tls_ca", config->tls_ca},
        {"tls_cert", config->tls_cert},
        {"tls_key", config->tls_key},
        {"tls_name", config->tls_name},
        {"sentinel_user", config->sentinel_login.user},
        {"sentinel_password", config->sentinel_login.password},
    };
    const char *name = option->name, *value = option->value;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (strcasecmp(name, texts[i].name) == 0)
            return snprintf(texts[i].value, SETTING_BYTES, "%s", value) > 0 ||
                   refuse(error, "an option has no value");
    if (strcasecmp(name, "timeout") == 0)
        return penstock_duration_parse(value, &config->timeout_ns, error) == PENSTOCK_OK;
    if (strcasecmp(name, "sync") == 0)
        return penstock_duration_parse(value, &config->sync_ns, error) == PENSTOCK_OK;
    if (strcasecmp(name, "prefix") == 0)
        return copy_of(value, strlen(value), NAME_CHARACTERS, config->prefix,
                       sizeof config->prefix) ||
               refuse(error, "prefix has 1 to 63 letters, digits, - _ . and :");
    if (strcasecmp(name, "on_error") != 0)
        return !pk_fail(
            error, PENSTOCK_INVALID,
            "store option %s is unknown; there are timeout, on_error, sync, prefix, tls_ca, "
            "tls_cert, tls_key, tls_name, sentinel_user and sentinel_password",
            pk_quote(name).text);
    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        config->on_error = (enum on_error)i;
        if (strcasecmp(value, policies[i]) == 0)
            return true;
    }
    return refuse(error, "on_error is local, allow, deny or fail");
}

static void default_from_environment(char *setting, const char *variable)
{
    const char *value = secure_getenv(variable);
    if (!*setting && value)
        snprintf(setting, SETTING_BYTES, "%s", value);
}

static bool is_consistent(const struct redis_config *config, penstock_error *error)
{
    if (*config->login.user && !*config->login.password)
        return refuse(error, "write user:password@, or :password@; or set PENSTOCK_REDIS_PASSWORD");
    if (!config->tls &&
        (*config->tls_ca || *config->tls_cert || *config->tls_key || *config->tls_name))
        return refuse(error, "the tls_ options need rediss://");
    if (*config->tls_key && !*config->tls_cert)
        return refuse(error, "tls_key needs tls_cert");
    if (config->one_shot && config->sync_ns)
        return refuse(error, "sync is for programs that keep running; give this one the URL "
                             "without it, as in --store URL");
    return true;
}

penstock_status pk_redis_config_parse(const char *url, bool one_shot, struct redis_config *config,
                                      penstock_error *error)
{
    const struct scheme *scheme = url ? scheme_of(url) : NULL;
    if (!scheme || strncmp(url + strlen(scheme->name), "://", 3) != 0) {
        refuse(error, "it starts with redis://, redis+sentinel:// or redis+cluster://, or the same "
                      "with rediss");
        return PENSTOCK_INVALID;
    }
    *config = (struct redis_config){.topology = scheme->topology,
                                    .tls = scheme->tls,
                                    .prefix = "penstock",
                                    .timeout_ns = 50 * PENSTOCK_MILLISECOND,
                                    .on_error = one_shot ? ON_ERROR_FAIL : ON_ERROR_LOCAL,
                                    .one_shot = one_shot};
    const char *at = url + strlen(scheme->name) + 3;
    bool ok = read_login(&at, &config->login, error) && read_hosts(&at, config, error) &&
              read_path(&at, config, error);
    for (struct url_option option = {0}; ok && *at;) {
        bool follows_password = strcasecmp(option.name, "sentinel_password") == 0;
        ok = pk_url_next_option(&at, &option, error) == PENSTOCK_OK &&
             read_option(&option, config, error);
        if (!ok && follows_password) /* It may be the rest of the password, so it is not quoted. */
            refuse(error,
                   "the option after sentinel_password is wrong; write & in a password as %26");
    }
    default_from_environment(config->login.user, "PENSTOCK_REDIS_USER");
    default_from_environment(config->login.password, "PENSTOCK_REDIS_PASSWORD");
    default_from_environment(config->sentinel_login.password, "PENSTOCK_REDIS_SENTINEL_PASSWORD");
    return ok && is_consistent(config, error) ? PENSTOCK_OK : PENSTOCK_INVALID;
}
