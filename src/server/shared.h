/* What the server's threads share. */
#ifndef PENSTOCK_SERVER_SHARED_H
#define PENSTOCK_SERVER_SHARED_H

#include "oncall/oncall.h"
#include "server/settings.h"

enum {
    LATENCY_BUCKETS = 14
};

/* Each worker counts for itself, in its own cache lines, and /metrics adds them up. */
struct worker_counters {
    _Alignas(64) counter latencies[LATENCY_BUCKETS + 1];
    counter latency_ns;
    counter bad_requests, shed_connections;
    counter connections; /* that are open now */
};

struct server {
    penstock_rules *rules;
    struct oncall *oncall;
    const char *token; /* that /v1 demands; may be NULL */
    size_t worker_count;
    struct worker_counters *counters; /* one for each worker */
};

/* The settings in force. A reload frees their texts. */
static inline struct server_settings server_settings_now(const struct server *server)
{
    struct version_reference reference = rules_acquire(server->rules, NULL);
    struct server_settings settings = *server_settings_of(reference.version->ruleset);
    rules_release(server->rules, reference, NULL);
    return settings;
}

#endif
