#include "redis/config.h"

#include <inttypes.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "base/error.h"
#include "base/event.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/url.h"

static const struct scheme {
    const char *name;
    enum topology topology;
    bool tls, has_socket_path;
} schemes[] = {
    {"redis", STANDALONE, false, false},         {"rediss", STANDALONE, true, false},
    {"redis+sentinel", SENTINEL, false, false},  {"rediss+sentinel", SENTINEL, true, false},
    {"redis+cluster", CLUSTER, false, false},    {"rediss+cluster", CLUSTER, true, false},
    {"valkey", STANDALONE, false, false},        {"valkeys", STANDALONE, true, false},
    {"valkey+sentinel", SENTINEL, false, false}, {"valkeys+sentinel", SENTINEL, true, false},
    {"valkey+cluster", CLUSTER, false, false},   {"valkeys+cluster", CLUSTER, true, false},
    {"redis+unix", STANDALONE, false, true},     {"valkey+unix", STANDALONE, false, true},
    {"unix", STANDALONE, false, true},
};

static const struct scheme *scheme_of(struct store_url url)
{
    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        if (text_equal_nocase(url.scheme, text_of(schemes[i].name)))
            return &schemes[i];
    return NULL;
}

bool penstock_redis_has_scheme(const char *url)
{
    return scheme_of(pk_url_split(url));
}

static bool fail_url(penstock_error *error, const char *cause)
{
    return pk_fail(error, PENSTOCK_INVALID, "the Redis URL: %s", cause);
}

/* Fails if the text is empty, does not fit in `room`, or has a character not in `allowed`. */
static bool copy_checked(const char *text, size_t size, const char *allowed, char *copy,
                         size_t room)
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
        return fail_url(error,
                        "write / and ? in a password as %2F and %3F, and @ in an option as %40");
    if (!pk_url_decode(start, min_u64(user_size, size), login->user, sizeof login->user) ||
        (user_size < size && !pk_url_decode(start + user_size + 1, size - user_size - 1,
                                            login->password, sizeof login->password)))
        return fail_url(error, "the user or password is too long, or holds a NUL");
    return true;
}

static bool read_host(const char **at, const char *default_port, struct host *host,
                      penstock_error *error)
{
    bool bracketed = **at == '[';
    const char *name = *at + bracketed;
    size_t size = strcspn(name, bracketed ? "]" : ":,/?");
    if (!copy_checked(name, size, NAME_CHARACTERS, host->name, sizeof host->name) ||
        (bracketed && !name[size]))
        return fail_url(error, "it needs a host, as in redis://localhost:6379 or redis://[::1]");
    *at = name + size + bracketed;
    snprintf(host->port, sizeof host->port, "%s", default_port);
    if (**at != ':')
        return true;
    size = strcspn(++*at, ",/?");
    if (!copy_checked(*at, size, DIGITS, host->port, sizeof host->port) ||
        strtoul(host->port, NULL, 10) - 1 >= UINT16_MAX)
        return fail_url(error, "a port is a number from 1 to 65535");
    *at += size;
    return true;
}

static bool read_hosts(const char **at, struct redis_config *config, penstock_error *error)
{
    size_t most = config->topology == STANDALONE ? 1 : SEEDS_MAX;
    for (;; ++*at) {
        if (config->seed_count == most)
            return fail_url(
                error,
                "redis:// takes one host, and redis+sentinel:// and redis+cluster:// up to 16");
        if (!read_host(at, config->topology == SENTINEL ? "26379" : "6379",
                       &config->seeds[config->seed_count++], error))
            return false;
        if (**at != ',')
            return true;
    }
}

static bool read_socket_path(const char *at, struct redis_config *config, penstock_error *error)
{
    char *path = config->seeds[config->seed_count++].name;
    size_t size = strcspn(at, "?");
    bool ok = *at == '/' && size > 1 &&
              pk_url_decode(at, size, path, sizeof((struct sockaddr_un){0}.sun_path));
    for (const char *c = path; ok && *c; c++)
        ok = (unsigned char)*c >= ' ';
    return ok ||
           fail_url(error, "a socket needs an absolute path of at most 107 printable bytes, as "
                           "in redis+unix:///run/redis.sock");
}

static bool read_database(const char *text, size_t size, struct redis_config *config,
                          penstock_error *error)
{
    char database[sizeof config->database];
    if (!copy_checked(text, size, DIGITS, database, sizeof database))
        return fail_url(error, "the database, after the slash or in db=, is a number");
    if (*config->database && strtoul(config->database, NULL, 10) != strtoul(database, NULL, 10))
        return fail_url(error, "it names two different databases");
    memcpy(config->database, database, size + 1);
    return true;
}

static bool read_path(const char *at, struct redis_config *config, penstock_error *error)
{
    at += *at == '/';
    if (config->topology == SENTINEL) {
        size_t size = strcspn(at, "/?");
        if (!copy_checked(at, size, NAME_CHARACTERS, config->service, sizeof config->service))
            return fail_url(error,
                            "Sentinel needs the primary's name, as in redis+sentinel://host/NAME");
        at += size + (at[size] == '/');
    }
    size_t size = strcspn(at, "?");
    size -= size && at[size - 1] == '/';
    return !size || read_database(at, size, config, error);
}

static bool read_sync_keys(const char *value, struct redis_config *config, penstock_error *error)
{
    unsigned long keys = value[strspn(value, DIGITS)] ? 0 : strtoul(value, NULL, 10);
    config->sync_keys = (uint32_t)keys;
    return (keys >= 1000 && keys <= 100000000) ||
           fail_url(error, "sync_keys is a number from 1000 to 100000000");
}

/* Other clients' URLs have options such as ssl_cert_reqs, so the message for those names ours. */
static bool fail_unknown_option(const char *name, penstock_error *error)
{
    struct text start = {name, strnlen(name, 3)};
    if (text_equal_nocase(start, TEXT("ssl")) || text_equal_nocase(start, TEXT("tls")))
        return pk_fail(error, PENSTOCK_INVALID,
                       "store option %s is unknown. With rediss://, Redis's certificate is always "
                       "verified: give the file of its authority as tls_ca, and the name in it as "
                       "tls_name. A client certificate goes in tls_cert and tls_key",
                       pk_quote(name).text);
    return pk_fail(
        error, PENSTOCK_INVALID,
        "store option %s is unknown; there are timeout, on_error, restore, sync, sync_keys, "
        "prefix, db, "
        "tls_ca, tls_cert, tls_key, tls_name, sentinel_user and sentinel_password",
        pk_quote(name).text);
}

static bool read_option(const struct url_option *option, struct redis_config *config,
                        penstock_error *error)
{
    static const char *const policies[] = {[PENSTOCK_ON_ERROR_LOCAL] = "local",
                                           [PENSTOCK_ON_ERROR_ALLOW] = "allow",
                                           [PENSTOCK_ON_ERROR_DENY] = "deny",
                                           [PENSTOCK_ON_ERROR_FAIL] = "fail"};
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
        if (pk_url_word_is(name, texts[i].name))
            return snprintf(texts[i].value, SETTING_BYTES, "%s", value) > 0 ||
                   fail_url(error, "an option has no value");
    if (pk_url_word_is(name, "timeout"))
        return penstock_duration_parse(value, &config->timeout_ns, error) == PENSTOCK_OK;
    if (pk_url_word_is(name, "sync"))
        return penstock_duration_parse(value, &config->sync_ns, error) == PENSTOCK_OK;
    if (pk_url_word_is(name, "sync_keys"))
        return read_sync_keys(value, config, error);
    if (pk_url_word_is(name, "restore")) {
        config->restores = pk_url_word_is(value, "on");
        return config->restores || pk_url_word_is(value, "off") ||
               fail_url(error, "restore is on or off");
    }
    if (pk_url_word_is(name, "db"))
        return read_database(value, strlen(value), config, error);
    if (pk_url_word_is(name, "prefix"))
        return copy_checked(value, strlen(value), NAME_CHARACTERS, config->prefix,
                            sizeof config->prefix) ||
               fail_url(error, "prefix has 1 to 63 letters, digits, - _ . and :");
    if (!pk_url_word_is(name, "on_error"))
        return fail_unknown_option(name, error);
    for (size_t i = PENSTOCK_ON_ERROR_LOCAL; i < COUNT_OF(policies); i++) {
        config->on_error = (penstock_on_error)i;
        if (pk_url_word_is(value, policies[i]))
            return true;
    }
    return fail_url(error, "on_error is local, allow, deny or fail");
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
        return fail_url(error,
                        "write user:password@, or :password@; or set PENSTOCK_REDIS_PASSWORD");
    if (!config->tls &&
        (*config->tls_ca || *config->tls_cert || *config->tls_key || *config->tls_name))
        return fail_url(error, "the tls_ options need rediss://");
    if (*config->database && config->topology == CLUSTER)
        return fail_url(error, "a cluster has only database 0");
    if (*config->tls_key && !*config->tls_cert)
        return fail_url(error, "tls_key needs tls_cert");
    if (config->one_shot && config->sync_ns)
        return fail_url(error, "sync is for programs that keep running; give this one the URL "
                               "without it, as in --store URL");
    return true;
}

bool pk_redis_config_parse(const char *url, const penstock_redis_options *options,
                           struct redis_config *config, penstock_error *error)
{
    struct store_url parts = pk_url_split(url);
    const struct scheme *scheme = scheme_of(parts);
    if (!scheme || !text_starts_with(parts.location, TEXT("//")))
        return fail_url(error, "it starts with redis://, redis+sentinel:// or redis+cluster://, or "
                               "the same with rediss; or with redis+unix://");
    bool one_shot = options && options->one_shot;
    penstock_on_error on_error = one_shot ? PENSTOCK_ON_ERROR_FAIL : PENSTOCK_ON_ERROR_LOCAL;
    *config =
        (struct redis_config){.topology = scheme->topology,
                              .tls = scheme->tls,
                              .prefix = "penstock",
                              .timeout_ns = one_shot ? PENSTOCK_SECOND : 50 * PENSTOCK_MILLISECOND,
                              .sync_keys = 131072,
                              .restores = true,
                              .on_error = on_error,
                              .one_shot = one_shot};
    const char *at = parts.location.bytes + 2;
    bool ok =
        read_login(&at, &config->login, error) &&
        (scheme->has_socket_path ? read_socket_path(at, config, error)
                                 : read_hosts(&at, config, error) && read_path(at, config, error));
    for (struct url_option option = {0}; ok && *parts.query;) {
        bool follows_password = pk_url_word_is(option.name, "sentinel_password");
        ok =
            pk_url_next_option(&parts.query, &option, error) && read_option(&option, config, error);
        if (!ok && follows_password) /* It may be the rest of the password, so it is not quoted. */
            fail_url(error,
                     "the option after sentinel_password is wrong; write & in a password as %26");
    }
    if (options && options->operator_timeout_ns > 0) {
        config->timeout_ns = options->operator_timeout_ns;
        config->on_error = on_error;
        config->sync_ns = 0;
    }
    if (strtoul(config->database, NULL, 10) == 0)
        config->database[0] = '\0';
    default_from_environment(config->login.user, "PENSTOCK_REDIS_USER");
    default_from_environment(config->login.password, "PENSTOCK_REDIS_PASSWORD");
    default_from_environment(config->sentinel_login.password, "PENSTOCK_REDIS_SENTINEL_PASSWORD");
    return ok && is_consistent(config, error);
}

penstock_status penstock_redis_check_url(const char *url, penstock_error *error)
{
    struct redis_config config;
    bool ok = pk_redis_config_parse(url, NULL, &config, error);
    explicit_bzero(&config, sizeof config);
    return ok ? PENSTOCK_OK : PENSTOCK_INVALID;
}

static uint64_t hash_of_text(struct hash_key key, uint64_t before, const char *text)
{
    return siphash((struct hash_key){key.k0 ^ before, key.k1}, text, strlen(text));
}

/* The order of the hosts does not matter. */
struct local_name pk_redis_local_name(const struct redis_config *config, struct hash_key key)
{
    uint64_t hash = MUTEX_LAYOUT;
    for (size_t i = 0; i < config->seed_count; i++)
        hash += hash_of_text(key, 0, pk_host_text(&config->seeds[i]).text);
    const char *texts[] = {config->service, config->database, config->prefix};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        hash = hash_of_text(key, hash, texts[i]);
    struct local_name name;
    snprintf(name.text, sizeof name.text, "redis-%016" PRIx64, hash);
    return name;
}

static bool have_a_seed_in_common(const struct redis_config *a, const struct redis_config *b)
{
    for (size_t i = 0; i < a->seed_count; i++)
        for (size_t j = 0; j < b->seed_count; j++)
            if (pk_host_equals(&a->seeds[i], &b->seeds[j]))
                return true;
    return false;
}

bool penstock_redis_urls_match(const char *url, const char *other)
{
    struct redis_config a, b;
    bool match = pk_redis_config_parse(url, NULL, &a, NULL) &&
                 pk_redis_config_parse(other, NULL, &b, NULL) && have_a_seed_in_common(&a, &b) &&
                 strcmp(a.service, b.service) == 0 && strcmp(a.database, b.database) == 0 &&
                 strcmp(a.prefix, b.prefix) == 0;
    explicit_bzero(&a, sizeof a);
    explicit_bzero(&b, sizeof b);
    return match;
}

/* ---- Hosts ----------------------------------------------------------------------------------- */

struct host_text pk_host_text(const struct host *host)
{
    struct host_text text;
    snprintf(text.text, sizeof text.text, "%s%s%s", host->name, *host->port ? ":" : "", host->port);
    return text;
}

bool pk_host_equals(const struct host *one, const struct host *other)
{
    return strcmp(one->name, other->name) == 0 && strcmp(one->port, other->port) == 0;
}

bool pk_host_from_text(struct host *host, const char *name, size_t name_size, long long port)
{
    if (name_size >= sizeof host->name || port < 1 || port > UINT16_MAX)
        return false;
    for (size_t i = 0; i < name_size; i++)
        if (name[i] <= ' ' || name[i] > '~')
            return false;
    if (name_size)
        snprintf(host->name, sizeof host->name, "%.*s", (int)name_size, name);
    snprintf(host->port, sizeof host->port, "%u", (uint16_t)port);
    return true;
}
