#include "rules/engine/meter.h"

#include <stdio.h>

#include "base/clock.h"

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

uint16_t billing_day_for(const penstock_limit *limit, uint64_t end_ns)
{
    int64_t now_ns = (int64_t)wall_clock_ns(), start_ns, its_end_ns;
    uint64_t least_ns = UINT64_MAX;
    uint16_t nearest = 0;
    for (unsigned day = 1;
         limit->calendar == PENSTOCK_CALENDAR_MONTH && day <= BILLING_DAYS && least_ns > DAY_NS / 2;
         day++) {
        penstock_limit_window(limit, day, now_ns, &start_ns, &its_end_ns);
        uint64_t distance_ns =
            max_u64((uint64_t)its_end_ns, end_ns) - min_u64((uint64_t)its_end_ns, end_ns);
        nearest = distance_ns < least_ns ? (uint16_t)day : nearest;
        least_ns = min_u64(least_ns, distance_ns);
    }
    return nearest;
}

penstock_meter *rule_meter_open(const struct rule *rule, penstock_options options,
                                penstock_error *error)
{
    char name[256];
    snprintf(name, sizeof name, "%smeter:%s", options.name ? options.name : "", rule->name);
    options.name = name;
    return penstock_meter_open(&options, error);
}

const penstock_period *account_find(const penstock_account *account, penstock_period period)
{
    for (size_t i = 0; i < account->period_count; i++)
        if (account->periods[i].end_ns == period.end_ns && account->periods[i].kind == period.kind)
            return &account->periods[i];
    return NULL;
}

uint64_t account_overage(const penstock_account *account, const penstock_period *period)
{
    const penstock_period *overage = account_find(account, period_annex(*period, ANNEX_OVERAGE));
    if (account_find(account, period_annex(*period, ANNEX_CHANGED)) ||
        (overage && overage->limit != period->limit))
        return overage ? min_u64(overage->used, period->used) : 0;
    return sub_floored(period->used, period->limit);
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
static penstock_usage usage_ending_at(const struct matched_rule *matched, struct text key,
                                      int64_t end_ns)
{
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
static int64_t find_earlier_end_ns(const struct matched_rule *matched, struct text key)
{
    penstock_limit quota = quota_of(matched);
    int64_t first_ns = INT64_MAX, start_ns, end_ns;
    for (unsigned day = 1; quota.calendar == PENSTOCK_CALENDAR_MONTH && day <= BILLING_DAYS;
         day++) {
        penstock_limit_window(&quota, day, matched->began_ns, &start_ns, &end_ns);
        penstock_usage usage = usage_ending_at(matched, key, end_ns);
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

/* ---- Overage --------------------------------------------------------------------------------- */

/* With no time, the first limit that an annex is given stays, also on Redis. It takes no more of
 * the store's room for keys than its period has. */
static void add_to_annex(struct meter_watch *watch, const struct rule *rule, penstock_usage usage,
                         enum annex annex)
{
    usage.period = period_annex(usage.period, annex);
    usage.time_ns = 0;
    usage.keeps_limit = true;
    usage.flags |= PENSTOCK_CHECK_CALLERS_KEY;
    penstock_status status = penstock_meter_add(rule->meter, &usage, NULL);
    if (watch && (status == PENSTOCK_UNAVAILABLE || status == PENSTOCK_FULL))
        meter_watch_note(watch, rule, &usage, UINT32_MAX);
}

void meter_mark_changed(struct meter_watch *watch, const struct rule *rule, penstock_usage usage)
{
    penstock_usage query = {usage.key, usage.key_size,
                            .period = period_annex(usage.period, ANNEX_CHANGED),
                            .keeps_limit = true, .must_be_known = true};
    usage.amount = 1;
    usage.must_be_known = false;
    usage.period.limit = PENSTOCK_NO_LIMIT;
    if (penstock_meter_add(rule->meter, &query, NULL) != PENSTOCK_OK)
        add_to_annex(watch, rule, usage, ANNEX_CHANGED);
}

void matched_meter_reset(struct meter_watch *watch, const struct matched_rule *matched,
                         struct text key)
{
    struct matched_rule now = *matched;
    now.began_ns = (int64_t)wall_clock_ns();
    penstock_limit quota = quota_of(&now);
    int64_t end_ns = find_earlier_end_ns(&now, key);
    penstock_usage usage = usage_ending_at(&now, key, end_ns);
    uint32_t kind = usage.period.kind;
    usage.period = quota_period_at(&quota, now.began_ns);
    usage.period.kind = kind;
    if (end_ns && end_ns != usage.period.end_ns) {
        usage.period.end_ns = end_ns;
        usage.period.next_end_ns = end_ns + quota.period_ns;
    }
    meter_mark_changed(watch, matched->rule, usage);
}

/* Whether a take of this amount shows that its period has had another limit, or a reset. `after` is
 * NULL if the period is new, which on Redis means new to this machine. */
static bool shows_change(const struct matched_rule *matched, uint64_t amount,
                         const penstock_reading *after)
{
    uint64_t limit = quota_of(matched).count, before = matched->quota_before;
    if (matched->plan != matched->usual_plan)
        return true;
    if (!after)
        return before > limit;
    uint64_t metered_before = sub_floored(after->period.used, amount);
    return after->earlier_limit != limit ||
           (metered_before > before && before <= limit && metered_before + matched->cost > limit &&
            !(matched->decision.flags & PENSTOCK_FLAG_DEGRADED));
}

enum addition {
    ADD_TAKE,
    ADD_FINAL_COST, /* of a take whose terms are known, or undoing that take */
    ADD_CORRECTION, /* a caller's charge or refund */
};

/* The quota knows of resets and of other machines, but it also holds the estimates of requests that
 * are running. So where there are those, a cost is beyond the limit only if the meter agrees. A
 * caller's refund may be of any take, and comes off the overage first. */
static void add_overage(const struct evaluation *evaluation, const struct matched_rule *matched,
                        penstock_usage usage, enum addition addition)
{
    const struct rule *rule = matched->rule;
    bool is_refund = usage.amount < 0;
    uint64_t size = (uint64_t)llabs(usage.amount), added = is_refund ? 0 : size;
    uint64_t limit = addition == ADD_CORRECTION ? usage.period.limit : quota_of(matched).count;
    uint64_t by_meter = usage.period.used + size - added,
             by_quota = matched->quota_before + matched->metered + added;
    uint64_t reached = !matched->has_quota_before ? by_meter
                       : rule_counts_by_response(rule) || rule->is_measured
                           ? min_u64(by_quota, by_meter)
                           : by_quota;
    uint64_t beyond = min_u64(size, sub_floored(reached, limit));
    usage.period.limit = limit;
    usage.must_be_known = is_refund && rule->is_on_local_clock; /* Another machine may have one. */
    if (!is_refund || addition != ADD_CORRECTION)
        usage.amount = is_refund ? -(int64_t)beyond : (int64_t)beyond;
    if (usage.amount)
        add_to_annex(evaluation->watch, rule, usage, ANNEX_OVERAGE);
}

/* ---- Adding ---------------------------------------------------------------------------------- */

/* An amount that the store cannot take is tried again, unless its take can still be refused. */
static penstock_status add(const struct evaluation *evaluation, struct matched_rule *matched,
                           int64_t amount, enum addition addition)
{
    const struct rule *rule = matched->rule;
    bool is_take = addition == ADD_TAKE;
    penstock_usage usage =
        usage_ending_at(matched, matched_key(evaluation, matched), matched->period_end_ns);
    penstock_reading reading;
    usage.amount = amount;
    usage.keeps_limit = !is_take;
    penstock_status status = penstock_meter_add(rule->meter, &usage, &reading);
    bool has_changed =
        is_take && rule->is_billed &&
        shows_change(matched, (uint64_t)amount, status == PENSTOCK_OK ? &reading : NULL);
    uint32_t kind = usage.period.kind;
    if (status != PENSTOCK_OK)
        describe_period(matched, status == PENSTOCK_EXPIRED, &usage);
    usage.period.kind = kind;
    if (status == PENSTOCK_EXPIRED)
        status = penstock_meter_add(rule->meter, &usage, &reading);
    usage.period = status == PENSTOCK_OK ? reading.period : usage.period;
    if (has_changed && status != PENSTOCK_FULL)
        meter_mark_changed(evaluation->watch, rule, usage);
    if (rule->is_billed && status != PENSTOCK_FULL)
        add_overage(evaluation, matched, usage, addition);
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
        add(evaluation, matched, capped_i64(cost) - capped_i64(matched->metered), ADD_FINAL_COST);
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
        matched->period_end_ns = find_earlier_end_ns(matched, matched_key(evaluation, matched));
    if (!matched->period_end_ns)
        matched->period_end_ns = quota_period_at(&quota, matched->began_ns).end_ns;
    int64_t cost = capped_i64(is_take ? cost_known_now(evaluation, matched) : matched->cost);
    matched->metered = 0;
    penstock_status status =
        add(evaluation, matched, is_take || operation == PENSTOCK_CHARGE ? cost : -cost,
            is_take ? ADD_TAKE : ADD_CORRECTION);
    matched->metered = status == PENSTOCK_OK ? (uint64_t)cost : 0;
    return status;
}
