#include "server/worker.h"

#include <inttypes.h>

#include "rules/engine/engine.h"

static const uint64_t latency_bounds_us[LATENCY_BUCKETS] = {
    1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10000, 50000, 250000};

void metrics_add_latency(struct worker_counters *counters, uint64_t ns)
{
    size_t bucket = 0;
    while (bucket < LATENCY_BUCKETS && ns > latency_bounds_us[bucket] * 1000)
        bucket++;
    counter_add(&counters->latencies[bucket], 1);
    counter_add(&counters->latency_ns, ns);
}

static uint64_t total(const struct server *server, const atomic_counter *of_first_worker)
{
    return counter_total(of_first_worker, server->worker_count, sizeof(struct worker_counters));
}

static void add_latencies(struct buffer *out, const struct server *server)
{
    const struct worker_counters *first = server->counters;
    metric_describe(out, "decision_duration_seconds", "histogram",
                    "From a whole request to its answer, for those not held.");
    uint64_t count = 0;
    for (size_t i = 0; i < LATENCY_BUCKETS; i++) {
        count += total(server, &first->latencies[i]);
        buffer_printf(out, "penstock_decision_duration_seconds_bucket{le=\"%g\"} %" PRIu64 "\n",
                      (double)latency_bounds_us[i] / 1e6, count);
    }
    count += total(server, &first->latencies[LATENCY_BUCKETS]);
    buffer_printf(out,
                  "penstock_decision_duration_seconds_bucket{le=\"+Inf\"} %" PRIu64 "\n"
                  "penstock_decision_duration_seconds_count %" PRIu64 "\n"
                  "penstock_decision_duration_seconds_sum %.9f\n",
                  count, count, (double)total(server, &first->latency_ns) / 1e9);
}

static void add_text(void *out, penstock_text text)
{
    buffer_add(out, text_from_public(text));
}

void metrics_write(struct buffer *out, const struct server *server)
{
    const struct worker_counters *first = server->counters;
    if (penstock_rules_metrics(server->rules, add_text, out) != PENSTOCK_OK)
        out->failed = true;
    oncall_write_metrics(server->oncall, out);
    add_latencies(out, server);
    metric_add(out, "connections", total(server, &first->connections), "Open connections.");
    metric_add(out, "connections_shed_total", total(server, &first->shed_connections),
               "Connections closed because there were too many.");
    metric_add(out, "bad_requests_total", total(server, &first->bad_requests),
               "Requests that were malformed, too large or too slow.");
    if (!server->throttle)
        return;
    metric_describe(out, "throttle_calls_total", "counter", "Calls of CL.THROTTLE, by result.");
    for (size_t is_limited = 0; is_limited < 2; is_limited++)
        buffer_printf(out, "penstock_throttle_calls_total{result=\"%s\"} %" PRIu64 "\n",
                      is_limited ? "refused" : "allowed",
                      total(server, &first->throttle_calls[is_limited]));
}
