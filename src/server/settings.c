#include "server/settings.h"

#include <uv.h>

#include "base/numbers.h"
#include "rules/loader.h"
#include "server/endpoint.h"

enum {
    SPARE_DESCRIPTORS = 32,
    DESCRIPTORS_PER_WORKER = 4,
};

static void load_endpoint(struct loader *loader, const struct node *node, const char *what,
                          const char **value)
{
    struct sockaddr_storage socket;
    penstock_error error;
    load_string(loader, node, what, value);
    if (node && !endpoint_parse(*value, &socket, &error))
        load_fail(loader, node->line, "%s", error.message);
}

static void apply_overrides(struct server_settings *settings, struct ruleset *ruleset,
                            const struct server_overrides *overrides)
{
    settings->listen = overrides->listen ? overrides->listen : settings->listen;
    settings->api = overrides->api ? overrides->api : settings->api;
    settings->threads = overrides->threads ? overrides->threads : settings->threads;
    ruleset->trusted = overrides->trusted.count ? overrides->trusted : ruleset->trusted;
    if (overrides->descriptors) {
        uint64_t own = SPARE_DESCRIPTORS + DESCRIPTORS_PER_WORKER * settings->threads;
        settings->max_connections = min_u64(settings->max_connections,
                                            max_u64(sub_floored(overrides->descriptors, own), 1));
    }
}

static void load(struct loader *loader, const struct node *const *fields, const void *overrides)
{
    struct ruleset *ruleset = loader->ruleset;
    struct server_settings *settings = load_allocate(loader, 1, sizeof *settings);
    *settings = (struct server_settings){
        .listen = "127.0.0.1:4290",
        .api = "127.0.0.1:4291",
        .threads = min_u64(uv_available_parallelism(), THREADS_MAX),
        .max_connections = 16384,
        .idle_timeout_ns = 180 * PENSTOCK_SECOND, /* longer than proxies keep a connection idle */
        .request_timeout_ns = 10 * PENSTOCK_SECOND,
    };
    load_endpoint(loader, fields[FIELD_LISTEN], "listen", &settings->listen);
    load_endpoint(loader, fields[FIELD_API], "api", &settings->api);
    load_number(loader, fields[FIELD_THREADS], "threads", 1, THREADS_MAX, &settings->threads);
    load_number(loader, fields[FIELD_MAX_CONNECTIONS], "max_connections", 1, 1000000,
                &settings->max_connections);
    load_duration(loader, fields[FIELD_IDLE_TIMEOUT], "idle_timeout", &settings->idle_timeout_ns);
    load_duration(loader, fields[FIELD_REQUEST_TIMEOUT], "request_timeout",
                  &settings->request_timeout_ns);
    apply_overrides(settings, ruleset, overrides);

    /* A connection with a held request cannot be shed, so those must leave room for others. */
    ruleset->max_held = min_u64(ruleset->max_held, settings->max_connections / 2);
    ruleset->extension = settings;
}

static const char *field_that_needs_a_restart(const struct ruleset *old_ruleset,
                                              const struct ruleset *new_ruleset)
{
    const struct server_settings *old = server_settings_of(old_ruleset);
    const struct server_settings *new = server_settings_of(new_ruleset);
    if (strcmp(old->listen, new->listen) != 0)
        return "listen";
    if (strcmp(old->api, new->api) != 0)
        return "api";
    return old->threads != new->threads ? "threads" : NULL;
}

struct ruleset_extension server_extension(const struct server_overrides *overrides)
{
    return (struct ruleset_extension){load, field_that_needs_a_restart, overrides};
}
