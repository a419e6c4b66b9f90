#include "server/settings.h"

#include <uv.h>

#include "base/numbers.h"
#include "rules/config/config.h"
#include "server/envoy/config/config.h"

enum {
    SPARE_DESCRIPTORS = 32,
    DESCRIPTORS_PER_WORKER = 4,
};

const char *const endpoint_names[ENDPOINTS + 1] = {[ENDPOINT_CHECKS] = "listen",
                                                   [ENDPOINT_API] = "api",
                                                   [ENDPOINT_GRPC] = "grpc",
                                                   [ENDPOINT_SPOE] = "spoe",
                                                   [ENDPOINT_RESP] = "resp"};

static void load_endpoint(struct loader *loader, const struct node *node, enum endpoint endpoint,
                          struct server_settings *settings)
{
    const char **value = &settings->endpoints[endpoint];
    struct sockaddr_storage socket;
    penstock_error error;
    load_string(loader, node, endpoint_names[endpoint], value);
    if (node && !endpoint_parse(*value, &socket, &error))
        load_fail(loader, node->line, "%s", error.message);
}

static void apply_overrides(struct server_settings *settings, struct ruleset *ruleset,
                            const struct server_overrides *overrides)
{
    for (size_t i = 0; i < ENDPOINTS; i++)
        if (overrides->endpoints[i])
            settings->endpoints[i] = overrides->endpoints[i];
    settings->envoy_path = overrides->envoy_path ? overrides->envoy_path : settings->envoy_path;
    if (settings->envoy_path && !settings->endpoints[ENDPOINT_GRPC])
        settings->endpoints[ENDPOINT_GRPC] = "127.0.0.1:4293";
    settings->threads = overrides->threads ? overrides->threads : settings->threads;
    ruleset->trusted = overrides->trusted.count ? overrides->trusted : ruleset->trusted;
    if (overrides->descriptors) {
        uint64_t own = SPARE_DESCRIPTORS + DESCRIPTORS_PER_WORKER * settings->threads;
        settings->max_connections = min_u64(settings->max_connections,
                                            max_u64(sub_floored(overrides->descriptors, own), 1));
    }
}

static void free_settings(void *context)
{
    struct server_settings *settings = context;
    settings_free_tls(settings);
    if (settings->envoy)
        envoy_config_free(settings->envoy);
}

static void load(struct loader *loader, const struct node *const *fields, const void *overrides)
{
    struct ruleset *ruleset = loader->ruleset;
    struct server_settings *settings = load_allocate(loader, 1, sizeof *settings);
    *settings = (struct server_settings){
        .endpoints = {[ENDPOINT_CHECKS] = "127.0.0.1:4290", [ENDPOINT_API] = "127.0.0.1:4291"},
        .threads = min_u64(uv_available_parallelism(), THREADS_MAX),
        .max_connections = 16384,
        .idle_timeout_ns = 180 * PENSTOCK_SECOND, /* longer than proxies keep a connection idle */
        .request_timeout_ns = 10 * PENSTOCK_SECOND,
    };
    load_endpoint(loader, fields[FIELD_LISTEN], ENDPOINT_CHECKS, settings);
    load_endpoint(loader, fields[FIELD_API], ENDPOINT_API, settings);
    load_endpoint(loader, fields[FIELD_GRPC], ENDPOINT_GRPC, settings);
    load_endpoint(loader, fields[FIELD_SPOE], ENDPOINT_SPOE, settings);
    load_endpoint(loader, fields[FIELD_RESP], ENDPOINT_RESP, settings);
    if (fields[FIELD_ENVOY_CONFIG])
        settings->envoy_path = load_path(loader, fields[FIELD_ENVOY_CONFIG], "envoy_config");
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
    ruleset->free_extension = free_settings;
    settings_load_tls(loader, fields[FIELD_TLS], overrides, settings);
}

static void add_rules(struct loader *loader)
{
    struct server_settings *settings = loader->ruleset->extension;
    if (!settings->envoy_path && settings->endpoints[ENDPOINT_GRPC])
        load_fail(loader, 0, "gRPC is for Envoy, so it needs --envoy-config or envoy_config");
    if (!settings->envoy_path) {
        if (!loader->ruleset->rules) /* CL.THROTTLE needs none, but the list is never NULL. */
            loader->ruleset->rules = load_allocate(loader, 1, sizeof(struct rule));
        return;
    }
    settings->envoy = load_allocate(loader, 1, sizeof *settings->envoy);
    const struct ruleset *in_force = loader->options->in_force;
    envoy_config_load(loader, settings->envoy_path,
                      in_force ? server_settings_of(in_force)->envoy : NULL, settings->envoy);
}

static const char *field_that_needs_a_restart(const struct ruleset *old_ruleset,
                                              const struct ruleset *new_ruleset)
{
    const struct server_settings *old = server_settings_of(old_ruleset);
    const struct server_settings *new = server_settings_of(new_ruleset);
    for (size_t i = 0; i < ENDPOINTS; i++)
        if (!text_equal(text_of(old->endpoints[i]), text_of(new->endpoints[i])))
            return endpoint_names[i];
    for (size_t i = 0; i < ENDPOINTS; i++)
        if (!old->tls[i].context != !new->tls[i].context)
            return "the listeners that have tls";
    return old->threads != new->threads ? "threads" : NULL;
}

struct ruleset_extension server_extension(const struct server_overrides *overrides)
{
    return (struct ruleset_extension){load, add_rules, field_that_needs_a_restart, overrides};
}
