/*
 * Raising usage.threshold.
 *
 * A meter says when an addition has taken a period past a share, and the tick then raises the
 * event. An event that a kill has lost is found again by alerts_list, and one that is raised twice
 * is read once.
 */
#include "base/clock.h"
#include "rules/engine/state.h"

enum {
    PERIODS_A_STEP = 1024
};

/* Gives an alert for each of the rule's shares that is above `from_share` and up to `to_share`. */
static void visit_shares(const struct rule *rule, struct text key, const penstock_period *period,
                         uint32_t from_share, uint32_t to_share, alert_visitor *visit,
                         void *context)
{
    struct buffer client = {0};
    for (size_t i = 0; i < rule->alert_count && rule->alert_shares[i] <= to_share; i++) {
        if (rule->alert_shares[i] <= from_share)
            continue;
        buffer_clear(&client);
        metered_key_describe(rule, key, &client);
        struct usage_alert alert = {
            text_of(rule->name), buffer_text(&client),        rule->alert_shares[i],  period->used,
            period->limit,       .from_ns = period->start_ns, .to_ns = period->end_ns};
        period_kind_currency(period->kind, alert.currency);
        if (!client.failed)
            visit(&alert, context);
    }
    buffer_free(&client);
}

/* ---- The tick -------------------------------------------------------------------------------- */

static void raise_alert(const struct usage_alert *alert, void *rules)
{
    events_raise_alert(rules, alert);
}

static void look_at(penstock_rules *rules, const struct ruleset *ruleset,
                    struct watched_period *watched)
{
    const struct rule *rule = ruleset_find(ruleset, text_of(watched->rule));
    penstock_usage *usage = &watched->usage;
    penstock_reading reading;
    if (!rule || !rule->meter)
        return;
    usage->key = watched->key;
    penstock_status status = penstock_meter_add(rule->meter, usage, &reading);
    if (status == PENSTOCK_UNAVAILABLE || status == PENSTOCK_FULL)
        meter_watch_note(&rules->meters, rule, usage, watched->peak);
    if (status != PENSTOCK_OK || usage->period.kind & KIND_ANNEX)
        return;
    visit_shares(rule, (struct text){usage->key, usage->key_size}, &reading.period,
                 (uint32_t)min_u64(watched->peak, reading.earlier_peak), reading.peak, raise_alert,
                 rules);
    usage->amount = 0;
    usage->keeps_limit = true;
    if (reading.is_pending && rule->alert_count &&
        reading.peak < rule->alert_shares[rule->alert_count - 1])
        meter_watch_note(&rules->meters, rule, usage, reading.peak);
}

static void start_round(penstock_rules *rules)
{
    struct meter_watch *watch = &rules->meters;
    period_array done = watch->due;
    pthread_mutex_lock(&watch->mutex);
    watch->due = watch->noted;
    watch->noted = done;
    if (watch->due.count)
        hash_map_clear(&watch->positions);
    uint64_t lost = watch->lost;
    watch->lost = 0;
    pthread_mutex_unlock(&watch->mutex);
    if (lost)
        rules_log(&rules->log, PENSTOCK_LOG_ERROR,
                  "the bills lack %llu amounts, as the store has been locked or full for too long",
                  (unsigned long long)lost);
}

static void look_at_due(penstock_rules *rules, size_t most)
{
    period_array *due = &rules->meters.due;
    struct version_reference reference = rules_acquire(rules, NULL);
    for (; due->count && most; most--)
        look_at(rules, reference.version->ruleset, &due->items[--due->count]);
    rules_release(rules, reference, NULL);
}

uint64_t meters_step(penstock_rules *rules)
{
    struct meter_watch *watch = &rules->meters;
    if (!watch->due.count && clock_ns() >= watch->round_ns) {
        start_round(rules);
        watch->round_ns = clock_ns() + PENSTOCK_SECOND / 2;
    }
    if (watch->due.count)
        look_at_due(rules, PERIODS_A_STEP);
    return watch->due.count ? 0 : PENSTOCK_SECOND;
}

void meters_flush(penstock_rules *rules)
{
    look_at_due(rules, SIZE_MAX);
    start_round(rules);
    look_at_due(rules, SIZE_MAX);
}

void meter_watch_free(struct meter_watch *watch)
{
    array_free(&watch->noted);
    array_free(&watch->due);
    hash_map_free(&watch->positions);
    pthread_mutex_destroy(&watch->mutex);
}

/* ---- All that have been passed --------------------------------------------------------------- */

struct search {
    const struct rule *rule;
    int64_t ended_after_ns;
    alert_visitor *visit;
    void *context;
};

static void search_account(void *context, const penstock_account *account)
{
    const struct search *search = context;
    for (const penstock_period *period = account->periods;
         period < account->periods + account->period_count; period++)
        if (period->end_ns > search->ended_after_ns && !(period->kind & KIND_ANNEX) &&
            period->limit && period->limit != PENSTOCK_NO_LIMIT)
            visit_shares(
                search->rule, (struct text){account->key.bytes, account->key.size}, period, 0,
                (uint32_t)min_u64(period->used * PENSTOCK_WHOLE_SHARE / period->limit, UINT32_MAX),
                search->visit, search->context);
}

bool alerts_list(const struct ruleset *ruleset, alert_visitor *visit, void *context,
                 penstock_error *error)
{
    struct search search = {ruleset->rules, (int64_t)wall_clock_ns() - DAY_NS, visit, context};
    penstock_meter_query query = {
        .since_ns = search.ended_after_ns + DAY_NS, .visit = search_account, .context = &search};
    for (; search.rule < ruleset->rules + ruleset->rule_count; search.rule++)
        if (search.rule->alert_count && search.rule->meter &&
            penstock_meter_list(search.rule->meter, &query, error) != PENSTOCK_OK)
            return false;
    return true;
}
