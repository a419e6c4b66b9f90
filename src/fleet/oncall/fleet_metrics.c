/* The metrics of all that share the store. */
#include <inttypes.h>

#include "fleet/oncall/call.h"
#include "rules/engine/engine.h"

/* The name comes from the store, so it may be anything. */
static void add_rule_label(struct buffer *out, const char *metric, const struct rule_activity *rule)
{
    buffer_printf(out, "penstock_%s{rule=\"", metric);
    for (size_t i = 0; i < rule->name.size; i++) {
        char c = rule->name.bytes[i];
        buffer_add_byte(out, (char)(c < ' ' || c > '~' || c == '"' || c == '\\' ? '?' : c));
    }
    buffer_printf(out, "\",shadow=\"%s\"", rule->is_shadow ? "true" : "false");
}

static void add_rules(struct buffer *out, const struct activity *activity)
{
    metric_describe(out, "fleet_decisions_total", "counter",
                    "Takes by all that share the store, by rule and by that rule's own verdict.");
    for (size_t i = 0; i < activity->rules.count; i++) {
        const struct rule_activity *rule = activity->rules.items[i];
        add_rule_label(out, "fleet_decisions_total", rule);
        buffer_printf(out, ",verdict=\"allow\"} %" PRIu64 "\n", rule->totals[TOTAL_ALLOWED]);
        add_rule_label(out, "fleet_decisions_total", rule);
        buffer_printf(out, ",verdict=\"deny\"} %" PRIu64 "\n", rule->totals[TOTAL_REFUSED]);
    }
    metric_describe(out, "fleet_bans_total", "counter", "Bans that their rules have started.");
    for (size_t i = 0; i < activity->rules.count; i++) {
        add_rule_label(out, "fleet_bans_total", activity->rules.items[i]);
        buffer_printf(out, "} %" PRIu64 "\n", activity->rules.items[i]->totals[TOTAL_BANS]);
    }
}

static void add_caps(struct buffer *out, const struct activity *activity)
{
    static const char *const gauges[][2] = {
        {"fleet_auto_limiting", "The machines on which an automatic cap is limiting."},
        {"fleet_auto_cap", "The sum of their caps; +Inf while there is none."},
        {"fleet_auto_in_flight", "All machines' requests in flight under the cap."},
        {"fleet_auto_queued", "All machines' requests that wait for a slot."},
        {"fleet_auto_latency_seconds", "The backend's usual latency, where that is highest."}};
    for (size_t g = 0; g < COUNT_OF(gauges); g++) {
        bool is_described = false;
        for (size_t i = 0; i < activity->rules.count; i++) {
            struct cap_totals totals = activity_caps(activity, activity->rules.items[i]);
            const uint64_t values[] = {totals.limiting, totals.cap, totals.in_flight, totals.queued,
                                       totals.latency_ns};
            if (!totals.machines)
                continue;
            if (!is_described)
                metric_describe(out, gauges[g][0], "gauge", gauges[g][1]);
            is_described = true;
            add_rule_label(out, gauges[g][0], activity->rules.items[i]);
            if (g == 1 && !totals.cap)
                buffer_add(out, TEXT("} +Inf\n"));
            else
                buffer_printf(out, "} %" PRIu64 "%s\n", values[g], g == 4 ? "e-9" : "");
        }
    }
}

void oncall_write_metrics(struct oncall *oncall, struct buffer *out)
{
    const struct activity *activity = activity_lock(oncall, NULL);
    metric_add(out, "fleet_up", activity != NULL, "Whether the record of activity could be read.");
    if (!activity)
        return;
    add_rules(out, activity);
    add_caps(out, activity);
    metric_add(out, "fleet_degraded_decisions_total", activity->faults[FAULT_DEGRADED],
               "Decisions that on_error made, in all that share the store.");
    metric_add(out, "fleet_failed_checks_total", activity->faults[FAULT_UNDECIDED],
               "Requests that they could not decide.");
    metric_add(out, "fleet_failed_reloads_total", activity->faults[FAULT_RELOAD],
               "Reloads of their rules that failed.");
    metric_add(out, "fleet_ignored_forwarding_total", activity->faults[FAULT_UNTRUSTED_PROXY],
               "Their requests whose X-Forwarded-* headers came from an untrusted peer.");
    activity_unlock(oncall);
}
