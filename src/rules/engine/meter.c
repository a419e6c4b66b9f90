#include "rules/engine/meter.h"

enum {
    WATCHED_MAX = 1 << 17,
    LETTER_MASK = 31, /* as a first letter, this stands for money in no named currency */
};

#define MINUTE_NS (60 * PENSTOCK_SECOND)

uint32_t period_kind_of(const struct rule *rule, const penstock_limit *quota)
{
    uint32_t unit = rule->currency && !*rule->currency ? LETTER_MASK : 0;
    for (size_t i = 0; rule->currency && i < 3 && rule->currency[i]; i++)
        unit |= (uint32_t)(rule->currency[i] & LETTER_MASK) << 5 * i;
    int64_t days = quota->period_ns / (int64_t)DAY_NS;
    return unit << KIND_UNIT_SHIFT | (uint32_t)((days > 1) + (days > 27) + (days > 62));
}

bool period_kind_currency(uint32_t kind, char currency[4])
{
    uint32_t unit = kind >> KIND_UNIT_SHIFT;
    memset(currency, 0, 4);
    for (size_t i = 0; unit && unit != LETTER_MASK && i < 3; i++)
        currency[i] = (char)('A' - 1 + min_u64(max_u64(unit >> 5 * i & LETTER_MASK, 1), 26));
    return unit;
}

penstock_period quota_period_at(const penstock_limit *quota, int64_t time_ns)
{
    penstock_period period = {.limit = quota->count};
    penstock_limit_window(quota, 0, time_ns, &period.start_ns, &period.end_ns);
    penstock_limit_window(quota, 0, period.end_ns, &(int64_t){0}, &period.next_end_ns);
    return period;
}

void metered_key_describe(const struct rule *rule, struct text key, struct buffer *out)
{
    buffer_add(out, rule->key_parts ? TEXT("") : TEXT("everyone"));
    for (bool is_first = true; key.size; is_first = false) {
        struct text part;
        key_cut_part(rule, &key, &part);
        buffer_add(out, is_first ? TEXT("") : TEXT(" + "));
        buffer_add(out, part);
    }
}

void meter_watch_note(struct meter_watch *watch, const struct rule *rule,
                      const penstock_usage *usage, uint32_t peak)
{
    uint64_t hash = key_fingerprint(rule, (struct text){usage->key, usage->key_size}) +
                    (uint64_t)usage->period.end_ns + usage->period.kind;
    pthread_mutex_lock(&watch->mutex);
    period_array *noted = &watch->noted;
    uint32_t position = hash_map_get(&watch->positions, hash);
    noted->failed = false;
    if (!position && noted->count < WATCHED_MAX && array_reserve(noted, 1) &&
        hash_map_set(&watch->positions, hash, (uint32_t)noted->count + 1)) {
        struct watched_period *new = &noted->items[noted->count];
        *new = (struct watched_period){.usage = *usage, .peak = peak};
        new->usage.amount = 0;
        write_text(new->rule, text_of(rule->name));
        write_text(new->key, (struct text){usage->key, usage->key_size});
        position = (uint32_t)++noted->count;
    }
    if (position) {
        struct watched_period *item = &noted->items[position - 1];
        item->usage.amount += usage->amount;
        item->peak = (uint32_t)min_u64(item->peak, peak);
    }
    watch->lost += !position && usage->amount;
    pthread_mutex_unlock(&watch->mutex);
}

static bool may_alert(const struct rule *rule, const penstock_reading *reading)
{
    for (size_t i = 0; i < rule->alert_count; i++)
        if (rule->alert_shares[i] > reading->earlier_peak &&
            (reading->is_pending || rule->alert_shares[i] <= reading->peak))
            return true;
    return false;
}

static penstock_limit quota_of(const struct matched_rule *matched)
{
    return matched_limit(matched, (size_t)(matched->plan->metered - matched->plan->limits));
}

/* Its period has only an end, which is enough if the meter knows it. */
static penstock_usage usage_ending_at(const struct evaluation *evaluation,
                                      const struct matched_rule *matched, int64_t end_ns)
{
    struct text key = matched_key(evaluation, matched);
    penstock_limit quota = quota_of(matched);
    return (penstock_usage){
        key.bytes,
        key.size,
        .time_ns = matched->began_ns,
        .period = {end_ns - MINUTE_NS, end_ns, end_ns + MINUTE_NS, .limit = quota.count,
                   .kind = period_kind_of(matched->rule, &quota)},
        .keeps_limit = true,
        .must_be_known = true,
        .flags = (matched->is_protected ? PENSTOCK_CHECK_PROTECTED : 0) |
                 (matched->plan->metered->check_flags & PENSTOCK_CHECK_CALLERS_KEY)};
}

/* The billing day may have changed since the work began. So a month that the meter has, and that
 * was running then, goes before the one that the calendar gives now. */
static int64_t find_earlier_end_ns(const struct evaluation *evaluation,
                                   const struct matched_rule *matched)
{
    penstock_limit quota = quota_of(matched);
    int64_t first_ns = INT64_MAX, start_ns, end_ns;
    for (unsigned day = 1; quota.calendar == PENSTOCK_CALENDAR_MONTH && day <= BILLING_DAYS;
         day++) {
        penstock_limit_window(&quota, day, matched->began_ns, &start_ns, &end_ns);
        penstock_usage usage = usage_ending_at(evaluation, matched, end_ns);
        penstock_reading known;
        if (end_ns < first_ns &&
            penstock_meter_add(matched->rule->meter, &usage, &known) == PENSTOCK_OK &&
            known.period.start_ns <= matched->began_ns)
            first_ns = end_ns;
    }
    return first_ns < INT64_MAX ? first_ns : 0;
}

/* A window that the calendar does not give began under another billing day, and only on Redis can
 * it be new to the meter. Elsewhere the wall clock has just stepped, and the store has yet to
 * follow. */
static void describe_period(struct matched_rule *matched, bool is_new, penstock_usage *usage)
{
    penstock_limit quota = quota_of(matched);
    usage->period = quota_period_at(&quota, matched->period_end_ns - 1);
    usage->must_be_known = false;
    if (usage->period.end_ns == matched->period_end_ns)
        return;
    if (is_new && matched->rule->is_on_local_clock) {
        usage->period = quota_period_at(&quota, matched->began_ns);
        matched->period_end_ns = usage->period.end_ns;
        return;
    }
    usage->period.end_ns = matched->period_end_ns;
    usage->period.next_end_ns = matched->period_end_ns + quota.period_ns;
}

/* The bill's limit is the period's last, so what a grant has allowed must not become overage. */
static void add_granted(const struct evaluation *evaluation, const struct rule *rule,
                        penstock_usage usage)
{
    usage.period.kind |= KIND_GRANTED;
    usage.period.limit = PENSTOCK_NO_LIMIT;
    usage.must_be_known = usage.amount < 0;
    if (penstock_meter_add(rule->meter, &usage, NULL) == PENSTOCK_UNAVAILABLE && evaluation->watch)
        meter_watch_note(evaluation->watch, rule, &usage, UINT32_MAX);
}

/* An amount that the store cannot take is tried again, unless its take can still be refused. */
static penstock_status add(const struct evaluation *evaluation, struct matched_rule *matched,
                           int64_t amount, bool is_take)
{
    const struct rule *rule = matched->rule;
    penstock_usage usage = usage_ending_at(evaluation, matched, matched->period_end_ns);
    penstock_reading reading;
    usage.amount = amount;
    usage.keeps_limit = !is_take;
    penstock_status status = penstock_meter_add(rule->meter, &usage, &reading);
    uint32_t kind = usage.period.kind;
    if (status != PENSTOCK_OK)
        describe_period(matched, status == PENSTOCK_EXPIRED, &usage);
    usage.period.kind = kind;
    if (status == PENSTOCK_EXPIRED)
        status = penstock_meter_add(rule->meter, &usage, &reading);
    usage.period = status == PENSTOCK_OK ? reading.period : usage.period;
    if (matched->plan != matched->usual_plan && rule->is_billed && amount &&
        status != PENSTOCK_FULL)
        add_granted(evaluation, rule, usage);
    if (!evaluation->watch)
        return status;
    if (status == PENSTOCK_OK && may_alert(rule, &reading)) {
        usage.amount = 0;
        usage.keeps_limit = true; /* By the tick, the client may have another. */
        meter_watch_note(evaluation->watch, rule, &usage, reading.earlier_peak);
    } else if (amount && (status == PENSTOCK_UNAVAILABLE ||
                          (status == PENSTOCK_FULL && !is_take && rule->is_billed))) {
        meter_watch_note(evaluation->watch, rule, &usage, UINT32_MAX);
        return PENSTOCK_OK;
    }
    return status;
}

void matched_meter_cost(const struct evaluation *evaluation, struct matched_rule *matched,
                        uint64_t cost)
{
    if (matched->rule->meter && matched->period_end_ns && cost != matched->metered)
        add(evaluation, matched, capped_i64(cost) - capped_i64(matched->metered), false);
    matched->metered = cost;
}

static uint64_t cost_known_now(const struct evaluation *evaluation,
                               const struct matched_rule *matched)
{
    bool awaits_end = evaluation->ending == ENDING_REPORTED &&
                      (rule_counts_by_response(matched->rule) || matched->measure);
    return awaits_end || evaluation->lacks_customer ||
                   matched->check_flags & PENSTOCK_CHECK_NO_SPEND
               ? 0
               : matched->cost;
}

penstock_status matched_meter(const struct evaluation *evaluation, struct matched_rule *matched)
{
    penstock_operation operation = evaluation->operation;
    bool is_take = operation == PENSTOCK_TAKE;
    penstock_limit quota = quota_of(matched);
    if (!matched->period_end_ns && !is_take)
        matched->period_end_ns = find_earlier_end_ns(evaluation, matched);
    if (!matched->period_end_ns)
        matched->period_end_ns = quota_period_at(&quota, matched->began_ns).end_ns;
    int64_t cost = capped_i64(is_take ? cost_known_now(evaluation, matched) : matched->cost);
    penstock_status status =
        add(evaluation, matched, is_take || operation == PENSTOCK_CHARGE ? cost : -cost, is_take);
    matched->metered = status == PENSTOCK_OK ? (uint64_t)cost : 0;
    return status;
}
