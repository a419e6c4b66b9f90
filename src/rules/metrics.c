/* The engine's metrics. No label comes from a client. */
#include "rules/metrics.h"

#include <inttypes.h>

#include "rules/engine.h"

void metric_describe(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP penstock_%s %s\n# TYPE penstock_%s %s\n", name, help, name, type);
}

void metric_add(struct buffer *out, const char *name, uint64_t value, const char *help)
{
    metric_describe(out, name, strstr(name, "_total") ? "counter" : "gauge", help);
    buffer_printf(out, "penstock_%s %" PRIu64 "\n", name, value);
}

static void add_labelled(struct buffer *out, const char *name, const char *label,
                         const char *label_value, uint64_t value)
{
    buffer_printf(out, "penstock_%s{%s=\"%s\"} %" PRIu64 "\n", name, label, label_value, value);
}

static void add_rules(struct buffer *out, const penstock_rules *rules,
                      const struct rules_version *version)
{
    const struct rule *rule = version->ruleset->rules;
    size_t count = version->ruleset->rule_count;
    struct rule_counters *const *counters = version->counters;
    metric_describe(out, "decisions_total", "counter",
                    "Takes, by rule and by that rule's own verdict.");
    for (size_t i = 0; i < count; i++)
        for (penstock_verdict verdict = PENSTOCK_DENY; verdict <= PENSTOCK_NEVER; verdict++)
            buffer_printf(
                out,
                "penstock_decisions_total{rule=\"%s\",verdict=\"%s\",shadow=\"%s\"} %" PRIu64 "\n",
                rule[i].name, verdict_name(verdict), rule[i].shadow ? "true" : "false",
                rule_total(rules, &counters[i]->verdicts[rule[i].shadow][verdict]));
    metric_describe(out, "bans_total", "counter", "Bans started.");
    for (size_t i = 0; i < count; i++)
        add_labelled(out, "bans_total", "rule", rule[i].name,
                     rule_total(rules, &counters[i]->bans[false]));
    metric_describe(out, "shadow_bans_total", "counter",
                    "Bans that shadow rules would have started.");
    for (size_t i = 0; i < count; i++)
        if (rule[i].shadow)
            add_labelled(out, "shadow_bans_total", "rule", rule[i].name,
                         rule_total(rules, &counters[i]->bans[true]));
    metric_describe(out, "held_requests_total", "counter",
                    "Requests that were held and then answered.");
    for (size_t i = 0; i < count; i++)
        add_labelled(out, "held_requests_total", "rule", rule[i].name,
                     rule_total(rules, &counters[i]->holds));
    metric_describe(out, "unknown_plans_total", "counter",
                    "Requests whose plan the rule lacks, and which got its own limit.");
    for (size_t i = 0; i < count; i++)
        if (rule[i].plan)
            add_labelled(out, "unknown_plans_total", "rule", rule[i].name,
                         rule_total(rules, &counters[i]->unknown_plans));
    metric_describe(out, "unreadable_values_total", "counter",
                    "Costs, plans and billing days that could not be read, and got the default.");
    for (size_t i = 0; i < count; i++)
        if (rule_has_terms(&rule[i]) || rule[i].final_cost)
            add_labelled(out, "unreadable_values_total", "rule", rule[i].name,
                         rule_total(rules, &counters[i]->unreadable_values));
    metric_describe(out, "rules_info", "gauge",
                    "A hash of the rules in force, and the server's version.");
    buffer_printf(out, "penstock_rules_info{hash=\"%016" PRIx64 "\",version=\"%s\"} 1\n",
                  version->ruleset->hash, penstock_version());
    metric_describe(out, "reloads_total", "counter", "Reloads of the rules.");
    add_labelled(out, "reloads_total", "result", "ok", rules->reloads);
    add_labelled(out, "reloads_total", "result", "failed", rules->failed_reloads);
}

static void add_requests(struct buffer *out, const penstock_rules *rules)
{
    static const char *const results[EVALUATION_RESULTS] = {[EVALUATION_ALLOWED] = "allowed",
                                                            [EVALUATION_REFUSED] = "refused",
                                                            [EVALUATION_FORBIDDEN] = "forbidden",
                                                            [EVALUATION_FAILED] = "failed"};
    const struct request_counters *first = &rules->shards[0].counters;
    metric_describe(out, "checks_total", "counter", "Proxies' checks, by their answer.");
    for (size_t i = 0; i < EVALUATION_RESULTS; i++)
        add_labelled(out, "checks_total", "result", results[i],
                     request_total(rules, &first->results[i]));
    metric_add(out, "held_requests", rules->holds.total, "Requests being held.");
    metric_add(out, "ignored_forwarding_total", request_total(rules, &first->ignored_forwarding),
               "Checks whose X-Forwarded-* headers came from an untrusted peer.");
}

static void add_store(struct buffer *out, penstock_store *store)
{
    penstock_stats stats;
    struct health_report health;
    penstock_store_stats(store, &stats);
    health_read(store, &health);
    metric_add(out, "store_up", !health.count, "Whether the store is well.");
    metric_describe(out, "store_problem", "gauge",
                    "Whether this keeps decisions from being exact.");
    for (size_t i = 0; i < HEALTH_CAUSES; i++)
        add_labelled(out, "store_problem", "cause", health_causes[i].name,
                     health.problems[i].status != PENSTOCK_OK);
    metric_add(out, "store_degraded_decisions_total", stats.degraded,
               "Decisions that on_error made, because the store was failing.");
    metric_add(out, "store_keys", stats.keys, "States and bans in the table.");
    metric_add(out, "store_used_bytes", stats.used_bytes,
               "How much of the table's size is in use.");
    metric_add(out, "store_size_bytes", stats.size_bytes, "The table's size.");
    metric_add(out, "store_evictions_total", stats.evictions, "Keys forgotten to make room.");
    metric_add(out, "store_merges_total", stats.merges,
               "Uses rounded toward refusing, for lack of room.");
    metric_add(out, "store_declined_bans_total", stats.declined_bans,
               "Refusals that started no ban, because bans had their whole share of the table.");
    metric_add(out, "store_declined_leases_total", stats.declined_leases,
               "Takes refused because leases had their whole share of the table.");
    metric_add(out, "store_overflows_total", stats.overflows,
               "Calls on keys whose possible slots all held bans.");
}

penstock_status penstock_rules_metrics(penstock_rules *rules, penstock_text_sink *sink,
                                       void *context)
{
    if (!penstock_rules_store(rules) || !sink)
        return PENSTOCK_INVALID;
    struct buffer out = {0};
    struct version_reference reference = rules_acquire(rules, NULL);
    add_rules(&out, rules, reference.version);
    rules_release(rules, reference, NULL);
    add_requests(&out, rules);
    add_store(&out, penstock_rules_store(rules));
    penstock_status status = out.failed ? PENSTOCK_NO_MEMORY : PENSTOCK_OK;
    if (status == PENSTOCK_OK)
        sink(context, text_to_public(buffer_text(&out)));
    buffer_free(&out);
    return status;
}
