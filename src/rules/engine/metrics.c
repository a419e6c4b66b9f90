/* The engine's metrics. No label comes from a client. */
#include "rules/engine/state.h"

#include <inttypes.h>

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

/* ---- What is reported ----------------------------------------------------------------------- */

/* The rules of one name. Where counters are shared, several files can have one. */
struct rule_row {
    const struct rule_counters *counters; /* of the first shard */
    bool has_mode[2];                     /* by shadow */
    bool has_plan, reads_values, has_cap, is_measured;
};

struct cap_row {
    uint32_t name;
    struct cap_figures figures;
};

struct report {
    penstock_rules *const *rules;
    size_t count;
    const penstock_shared_metrics *shared; /* without it, there is one penstock_rules */
    struct string_table names;             /* each with its NUL */
    ARRAY_OF(struct rule_row) rows;        /* numbered as the names are */
    struct string_table hashes;
    ARRAY_OF(struct cap_row) caps;
    struct buffer out;
};

static void add_row(struct report *report, const struct rule *rule,
                    const struct rule_counters *counters)
{
    uint32_t number =
        string_table_add(&report->names, (struct text){rule->name, strlen(rule->name) + 1});
    struct rule_row added = {.counters = report->shared ? counters->shared : counters};
    if (number == report->rows.count)
        array_add(&report->rows, added);
    report->out.failed |= number >= report->rows.count;
    if (number >= report->rows.count)
        return;
    struct rule_row *row = &report->rows.items[number];
    row->has_mode[rule->shadow] = true;
    row->is_measured |= rule->is_measured;
    row->has_plan |= rule->plan_source != NULL;
    row->reads_values |= rule_has_terms(rule) || rule->final_cost || rule->plans->priorities.count;
    if (rule->auto_cap && !row->has_cap)
        array_add(&report->caps, (struct cap_row){number, shared_cap_read(rule->auto_cap)});
    row->has_cap |= rule->auto_cap != NULL;
}

/* Counters outlast a version, so the report needs no reference to one afterwards. */
static void list_rules(struct report *report, penstock_rules *rules)
{
    struct version_reference reference = rules_acquire(rules, NULL);
    const struct ruleset *ruleset = reference.version->ruleset;
    char hash[17];
    for (size_t i = 0; i < ruleset->rule_count; i++)
        add_row(report, &ruleset->rules[i], reference.version->counters[i]);
    snprintf(hash, sizeof hash, "%016" PRIx64, ruleset->hash);
    report->out.failed |= string_table_add(&report->hashes, text_of(hash)) == NO_STRING;
    rules_release(rules, reference, NULL);
}

/* ---- Writing -------------------------------------------------------------------------------- */

static void add_for_rule(struct report *report, const char *name, uint32_t row,
                         const atomic_counter *in_first_shard)
{
    add_labelled(&report->out, name, "rule", string_table_text(&report->names, row).bytes,
                 rule_total(report->rules[0], in_first_shard));
}

static void add_decisions(struct report *report, uint32_t row, bool shadow)
{
    const atomic_counter *verdicts = report->rows.items[row].counters->verdicts[shadow];
    for (penstock_verdict verdict = PENSTOCK_DENY; verdict <= PENSTOCK_NEVER; verdict++)
        buffer_printf(&report->out,
                      "penstock_decisions_total{rule=\"%s\",verdict=\"%s\",shadow=\"%s\"} %" PRIu64
                      "\n",
                      string_table_text(&report->names, row).bytes, verdict_name(verdict),
                      shadow ? "true" : "false", rule_total(report->rules[0], &verdicts[verdict]));
}

static void add_rules(struct report *report)
{
    struct buffer *out = &report->out;
    const struct rule_row *rows = report->rows.items;
    size_t count = report->rows.count;
    metric_describe(out, "decisions_total", "counter",
                    "Takes, by rule and by that rule's own verdict.");
    for (uint32_t i = 0; i < count; i++)
        for (size_t shadow = 0; shadow < 2; shadow++)
            if (rows[i].has_mode[shadow])
                add_decisions(report, i, shadow);
    metric_describe(out, "bans_total", "counter", "Bans started.");
    for (uint32_t i = 0; i < count; i++)
        add_for_rule(report, "bans_total", i, &rows[i].counters->bans[false]);
    metric_describe(out, "shadow_bans_total", "counter",
                    "Bans that shadow rules would have started.");
    for (uint32_t i = 0; i < count; i++)
        if (rows[i].has_mode[true])
            add_for_rule(report, "shadow_bans_total", i, &rows[i].counters->bans[true]);
    metric_describe(out, "held_requests_total", "counter",
                    "Requests that were held and then answered.");
    for (uint32_t i = 0; i < count; i++)
        add_for_rule(report, "held_requests_total", i, &rows[i].counters->holds);
    metric_describe(out, "unknown_plans_total", "counter",
                    "Requests whose plan the rule lacks, and which got its own limit.");
    for (uint32_t i = 0; i < count; i++)
        if (rows[i].has_plan)
            add_for_rule(report, "unknown_plans_total", i, &rows[i].counters->unknown_plans);
    metric_describe(out, "unreadable_values_total", "counter",
                    "Costs, plans and billing days that could not be read, and got the default.");
    for (uint32_t i = 0; i < count; i++)
        if (rows[i].reads_values)
            add_for_rule(report, "unreadable_values_total", i,
                         &rows[i].counters->unreadable_values);
    metric_describe(
        out, "hang_ups_total", "counter",
        "Calls to a model that ended early, and paid for their input and the output so far.");
    for (uint32_t i = 0; i < count; i++)
        if (rows[i].is_measured)
            add_for_rule(report, "hang_ups_total", i, &rows[i].counters->cut_responses);
    metric_describe(out, "responses_without_usage_total", "counter",
                    "Responses of a model that stated no usage, and kept their estimate.");
    for (uint32_t i = 0; i < count; i++)
        if (rows[i].is_measured)
            add_for_rule(report, "responses_without_usage_total", i,
                         &rows[i].counters->responses_without_usage);
}

static void add_auto_caps(struct report *report)
{
    static const char *const gauges[][2] = {
        {"auto_cap", "The cap on a machine's requests in flight; +Inf while there is none."},
        {"auto_in_flight", "A machine's requests in flight under the cap."},
        {"auto_queued", "A machine's requests that wait for a slot."},
        {"auto_latency_seconds", "The backend's usual latency."}};
    const struct cap_row *rows = report->caps.items;
    for (size_t g = 0; report->caps.count && g < COUNT_OF(gauges); g++) {
        metric_describe(&report->out, gauges[g][0], "gauge", gauges[g][1]);
        for (const struct cap_row *row = rows; row < rows + report->caps.count; row++) {
            const uint64_t values[] = {row->figures.cap, row->figures.in_flight,
                                       row->figures.queued,
                                       row->figures.latency_ns / PENSTOCK_SECOND};
            buffer_printf(&report->out, "penstock_%s{rule=\"%s\"} ", gauges[g][0],
                          string_table_text(&report->names, row->name).bytes);
            if (g == 0 && !values[g])
                buffer_add(&report->out, TEXT("+Inf"));
            else
                buffer_add_number(&report->out, values[g]);
            if (g == COUNT_OF(gauges) - 1)
                buffer_printf(&report->out, ".%06" PRIu64,
                              row->figures.latency_ns % PENSTOCK_SECOND / 1000);
            buffer_add_byte(&report->out, '\n');
        }
    }
    if (report->caps.count)
        metric_describe(&report->out, "auto_shed_total", "counter",
                        "A machine's requests that were shed or, in shadow, would have been.");
    for (size_t i = 0; i < report->caps.count * PRIORITIES; i++)
        buffer_printf(
            &report->out, "penstock_auto_shed_total{rule=\"%s\",priority=\"%s\"} %" PRIu64 "\n",
            string_table_text(&report->names, rows[i / PRIORITIES].name).bytes,
            priority_names[i % PRIORITIES], rows[i / PRIORITIES].figures.shed[i % PRIORITIES]);
}

static void add_loads(struct report *report)
{
    struct buffer *out = &report->out;
    const struct shared_totals *totals = report->shared ? shared_totals(report->shared) : NULL;
    metric_describe(out, "rules_info", "gauge",
                    "A hash of the rules in force, and the server's version.");
    for (uint32_t i = 0; i < report->hashes.count; i++)
        buffer_printf(out, "penstock_rules_info{hash=\"%.16s\",version=\"%s\"} 1\n",
                      string_table_text(&report->hashes, i).bytes, penstock_version());
    metric_describe(out, "reloads_total", "counter", "Reloads of the rules.");
    add_labelled(out, "reloads_total", "result", "ok",
                 totals ? totals->reloads : report->rules[0]->reloads);
    add_labelled(out, "reloads_total", "result", "failed",
                 totals ? totals->failed_reloads : report->rules[0]->failed_reloads);
}

static const struct request_counters *first_request_counters(const struct report *report)
{
    return report->shared ? &shared_totals(report->shared)->shards[0].counters
                          : &report->rules[0]->shards[0].counters;
}

static uint64_t requests(const struct report *report, const atomic_counter *in_first_shard)
{
    return report->shared ? counter_total(in_first_shard, SHARDS_MAX, sizeof(struct request_shard))
                          : request_total(report->rules[0], in_first_shard);
}

static void add_requests(struct report *report)
{
    static const char *const results[EVALUATION_RESULTS] = {[EVALUATION_ALLOWED] = "allowed",
                                                            [EVALUATION_REFUSED] = "refused",
                                                            [EVALUATION_FORBIDDEN] = "forbidden",
                                                            [EVALUATION_FAILED] = "failed"};
    struct buffer *out = &report->out;
    const struct request_counters *first = first_request_counters(report);
    metric_describe(out, "checks_total", "counter", "Proxies' checks, by their answer.");
    for (size_t i = 0; i < EVALUATION_RESULTS; i++)
        add_labelled(out, "checks_total", "result", results[i],
                     requests(report, &first->results[i]));
    metric_add(out, "held_requests",
               report->shared ? shared_held_requests(report->shared)
                              : report->rules[0]->holds.total,
               "Requests being held.");
    metric_add(out, "ignored_forwarding_total", requests(report, &first->ignored_forwarding),
               "Checks whose X-Forwarded-* headers came from an untrusted peer.");
}

/* The figures of the report's stores, added up. */
struct store_figures {
    penstock_stats stats;
    uint64_t counters[STORE_COUNTERS];
    bool is_unwell, has_problem[HEALTH_CAUSES];
};

static void read_store(const struct report *report, size_t number, struct store_figures *sum)
{
    penstock_store *store = penstock_rules_store(report->rules[number]);
    for (size_t i = 0; i < number; i++)
        if (penstock_rules_store(report->rules[i]) == store)
            return;
    penstock_stats stats = {0};
    struct health_report health;
    penstock_store_stats(store, &stats);
    health_read(report->rules[number], &health);
    sum->is_unwell |= health.count > 0;
    for (size_t i = 0; i < HEALTH_CAUSES; i++)
        sum->has_problem[i] |= health.problems[i].status != PENSTOCK_OK;
    sum->stats.keys += stats.keys;
    sum->stats.used_bytes += stats.used_bytes;
    sum->stats.size_bytes += stats.size_bytes;
    sum->stats.degraded += stats.degraded;
    if (!report->shared || !store_counts_by_process(report->rules[number]))
        store_counters_add(sum->counters, &stats);
}

static void add_stores(struct report *report)
{
    struct buffer *out = &report->out;
    struct store_figures sum = {0};
    for (size_t i = 0; i < report->count; i++)
        read_store(report, i, &sum);
    if (report->shared) {
        sum.stats.degraded = requests(report, &first_request_counters(report)->degraded);
        for (size_t i = 0; i < STORE_COUNTERS; i++)
            sum.counters[i] += shared_totals(report->shared)->of_stores[i];
    }
    metric_add(out, "store_up", !sum.is_unwell, "Whether the store is well.");
    metric_describe(out, "store_problem", "gauge",
                    "Whether this keeps decisions from being exact.");
    for (size_t i = 0; i < HEALTH_CAUSES; i++)
        add_labelled(out, "store_problem", "cause", health_causes[i].name, sum.has_problem[i]);
    metric_add(out, "store_degraded_decisions_total", sum.stats.degraded,
               "Decisions that on_error made, because the store was failing.");
    metric_add(out, "store_keys", sum.stats.keys, "States and bans in the table.");
    metric_add(out, "store_used_bytes", sum.stats.used_bytes,
               "How much of the table's size is in use.");
    metric_add(out, "store_size_bytes", sum.stats.size_bytes, "The table's size.");
    metric_add(out, "store_evictions_total", sum.counters[STORE_EVICTIONS],
               "Keys forgotten to make room.");
    metric_add(out, "store_merges_total", sum.counters[STORE_MERGES],
               "Uses rounded toward refusing, for lack of room.");
    metric_add(out, "store_declined_bans_total", sum.counters[STORE_DECLINED_BANS],
               "Refusals that started no ban, because bans had their whole share of the table.");
    metric_add(out, "store_declined_leases_total", sum.counters[STORE_DECLINED_LEASES],
               "Takes refused because leases had their whole share of the table.");
    metric_add(out, "store_overflows_total", sum.counters[STORE_OVERFLOWS],
               "New keys refused because the store was full, and nothing could be evicted.");
}

static void add_webhook(struct report *report)
{
    bool has_problem = false;
    for (size_t i = 0; i < report->count; i++)
        has_problem |= events_webhook_problem(report->rules[i]).status != PENSTOCK_OK;
    metric_add(&report->out, "webhook_problem", has_problem,
               "Whether something keeps events from the webhook.");
}

static penstock_status write_report(struct report *report, penstock_text_sink *sink, void *context)
{
    for (size_t i = 0; i < report->count; i++)
        list_rules(report, report->rules[i]);
    add_rules(report);
    add_auto_caps(report);
    add_loads(report);
    add_requests(report);
    add_stores(report);
    add_webhook(report);
    penstock_status status = report->out.failed ? PENSTOCK_NO_MEMORY : PENSTOCK_OK;
    if (status == PENSTOCK_OK)
        sink(context, text_to_public(buffer_text(&report->out)));
    string_table_free(&report->names);
    string_table_free(&report->hashes);
    array_free(&report->rows);
    array_free(&report->caps);
    buffer_free(&report->out);
    return status;
}

penstock_status penstock_rules_metrics(penstock_rules *rules, penstock_text_sink *sink,
                                       void *context)
{
    if (!penstock_rules_store(rules) || !sink)
        return PENSTOCK_INVALID;
    return write_report(&(struct report){.rules = &rules, .count = 1}, sink, context);
}

penstock_status penstock_shared_metrics_write(penstock_shared_metrics *metrics,
                                              penstock_rules *const *rules, size_t count,
                                              penstock_text_sink *sink, void *context)
{
    if (!metrics || !sink || (count && !rules))
        return PENSTOCK_INVALID;
    for (size_t i = 0; i < count; i++)
        if (!penstock_rules_store(rules[i]) || rules[i]->shared_metrics != metrics)
            return PENSTOCK_INVALID;
    return write_report(&(struct report){.rules = rules, .count = count, .shared = metrics}, sink,
                        context);
}
