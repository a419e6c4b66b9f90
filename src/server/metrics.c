/* /metrics, in Prometheus's text format. No label comes from a client. */
#include <inttypes.h>
#include <stddef.h>

#include "server/health.h"

static const uint64_t latency_bounds_us[LATENCY_BUCKETS] = {
    1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10000, 50000, 250000};

void record_latency(struct worker_counts *counts, uint64_t ns)
{
    size_t bucket = 0;
    while (bucket < LATENCY_BUCKETS && ns > latency_bounds_us[bucket] * 1000)
        bucket++;
    count_up(&counts->latencies[bucket], 1);
    count_up(&counts->latency_ns, ns);
}

/* Adds up one counter over all the workers, given the first worker's and the distance to the next.
 */
static uint64_t total(const struct server *server, const counter *first, size_t stride)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < server->worker_count; i++)
        sum += first[i * stride / sizeof *first];
    return sum;
}

static uint64_t worker_total(const struct server *server, const counter *first)
{
    return total(server, first, sizeof(struct worker_counts));
}

static uint64_t rule_total(const struct server *server, const counter *first)
{
    return total(server, first, sizeof(struct rule_counts));
}

static void describe(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP penstock_%s %s\n# TYPE penstock_%s %s\n", name, help, name, type);
}

static void add_metric(struct buffer *out, const char *name, uint64_t value, const char *help)
{
    describe(out, name, strstr(name, "_total") ? "counter" : "gauge", help);
    buffer_printf(out, "penstock_%s %" PRIu64 "\n", name, value);
}

static void add_rules(struct buffer *out, const struct server *server,
                      const struct edition *edition)
{
    const struct ruleset *ruleset = edition->ruleset;
    describe(out, "decisions_total", "counter", "Takes, by rule and by that rule's own verdict.");
    for (size_t i = 0; i < ruleset->rule_count; i++) {
        const struct rule *rule = &ruleset->rules[i];
        for (penstock_verdict verdict = PENSTOCK_DENY; verdict <= PENSTOCK_NEVER; verdict++)
            buffer_printf(
                out,
                "penstock_decisions_total{rule=\"%s\",verdict=\"%s\",shadow=\"%s\"} %" PRIu64 "\n",
                rule->name, verdict_name(verdict), rule->shadow ? "true" : "false",
                rule_total(server, &edition->counts[i]->verdicts[rule->shadow][verdict]));
    }
    describe(out, "bans_total", "counter", "Bans started.");
    for (size_t i = 0; i < ruleset->rule_count; i++)
        buffer_printf(out, "penstock_bans_total{rule=\"%s\"} %" PRIu64 "\n", ruleset->rules[i].name,
                      rule_total(server, &edition->counts[i]->bans[false]));
    describe(out, "shadow_bans_total", "counter", "Bans that shadow rules would have started.");
    for (size_t i = 0; i < ruleset->rule_count; i++)
        if (ruleset->rules[i].shadow)
            buffer_printf(out, "penstock_shadow_bans_total{rule=\"%s\"} %" PRIu64 "\n",
                          ruleset->rules[i].name,
                          rule_total(server, &edition->counts[i]->bans[true]));
    describe(out, "held_requests_total", "counter", "Requests that were held and then answered.");
    for (size_t i = 0; i < ruleset->rule_count; i++)
        buffer_printf(out, "penstock_held_requests_total{rule=\"%s\"} %" PRIu64 "\n",
                      ruleset->rules[i].name, rule_total(server, &edition->counts[i]->holds));
    describe(out, "rules_info", "gauge", "A hash of the rules in force, and the server's version.");
    buffer_printf(out, "penstock_rules_info{hash=\"%016" PRIx64 "\",version=\"%s\"} 1\n",
                  ruleset->hash, penstock_version());
    describe(out, "reloads_total", "counter", "Reloads of the rules.");
    buffer_printf(out,
                  "penstock_reloads_total{result=\"ok\"} %" PRIu64
                  "\npenstock_reloads_total{result=\"failed\"} %" PRIu64 "\n",
                  (uint64_t)server->reloads, (uint64_t)server->failed_reloads);
}

static void add_checks(struct buffer *out, const struct server *server)
{
    static const char *const results[] = {"allowed", "refused", "forbidden", "failed"};
    const struct worker_counts *first = server->counts;
    describe(out, "checks_total", "counter", "Proxies' checks, by their answer.");
    for (size_t i = 0; i < CHECK_RESULTS; i++)
        buffer_printf(out, "penstock_checks_total{result=\"%s\"} %" PRIu64 "\n", results[i],
                      worker_total(server, &first->checks[i]));

    describe(out, "decision_duration_seconds", "histogram",
             "From a whole request to its answer, for those not held.");
    uint64_t count = 0;
    for (size_t i = 0; i < LATENCY_BUCKETS; i++) {
        count += worker_total(server, &first->latencies[i]);
        buffer_printf(out, "penstock_decision_duration_seconds_bucket{le=\"%g\"} %" PRIu64 "\n",
                      (double)latency_bounds_us[i] / 1e6, count);
    }
    count += worker_total(server, &first->latencies[LATENCY_BUCKETS]);
    buffer_printf(out,
                  "penstock_decision_duration_seconds_bucket{le=\"+Inf\"} %" PRIu64 "\n"
                  "penstock_decision_duration_seconds_count %" PRIu64 "\n"
                  "penstock_decision_duration_seconds_sum %.9f\n",
                  count, count, (double)worker_total(server, &first->latency_ns) / 1e9);
}

static void add_store(struct buffer *out, penstock_store *store)
{
    penstock_stats stats;
    penstock_store_stats(store, &stats);
    struct health_report health;
    health_read(store, &health);
    add_metric(out, "store_up", !health.count, "Whether the store is well.");
    describe(out, "store_problem", "gauge", "Whether this keeps decisions from being exact.");
    for (size_t i = 0; i < HEALTH_CAUSES; i++)
        buffer_printf(out, "penstock_store_problem{cause=\"%s\"} %d\n", health_causes[i].name,
                      health.problems[i].status != PENSTOCK_OK);
    add_metric(out, "store_degraded_decisions_total", stats.degraded,
               "Decisions made without Redis.");
    add_metric(out, "store_keys", stats.keys, "States and bans in the table.");
    add_metric(out, "store_used_bytes", stats.used_bytes,
               "How much of the table's size is in use.");
    add_metric(out, "store_size_bytes", stats.size_bytes, "The table's size.");
    add_metric(out, "store_evictions_total", stats.evictions, "Keys forgotten to make room.");
    add_metric(out, "store_merges_total", stats.merges,
               "Uses rounded toward refusing, for lack of room.");
    add_metric(out, "store_declined_bans_total", stats.declined_bans,
               "Refusals that started no ban, because bans had their whole share of the table.");
    add_metric(out, "store_overflows_total", stats.overflows,
               "Calls on keys that found only bans at hand.");
}

void metrics_write(struct buffer *out, struct server *server, const struct edition *edition)
{
    const struct worker_counts *first = server->counts;
    add_rules(out, server, edition);
    add_checks(out, server);
    add_store(out, server->store);
    add_metric(out, "held_requests", server->held, "Requests being held.");
    add_metric(out, "connections", (uint64_t)server->connections, "Open connections.");
    add_metric(out, "connections_shed_total", worker_total(server, &first->shed_connections),
               "Connections closed because there were too many.");
    add_metric(out, "bad_requests_total", worker_total(server, &first->bad_requests),
               "Requests that were not HTTP, too large or too slow.");
    add_metric(out, "ignored_forwarding_total", worker_total(server, &first->ignored_forwarding),
               "Checks whose X-Forwarded-* headers came from an untrusted peer.");
}
