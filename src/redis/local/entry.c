#include "redis/local/entry.h"

#include <string.h>

/* ---- Entries -------------------------------------------------------------------------------- */

enum {
    KIND_IDS = 1000 /* a kind is a period in whole microseconds, plus an id below this */
};

/* A call is settled as soon as any process reaches Redis. This only bounds how long that may take.
 */
#define CALL_KEPT_NS (400 * (uint64_t)DAY_NS)

static uint64_t kind_of(const struct local_entry *entry)
{
    bool is_call = entry->type == ENTRY_CALL;
    if ((is_call ? entry->call.subject_type : entry->type) != ENTRY_USAGE)
        return 0;
    return is_call ? entry->call.subject_detail : entry->detail;
}

struct rate pk_entry_rate(const struct local_entry *entry)
{
    uint64_t kind = kind_of(entry), id = kind % KIND_IDS;
    bool is_cap = id == PENSTOCK_CONCURRENT || entry->type == ENTRY_LEASE;
    uint64_t period_ns = entry->type == ENTRY_LEASE ? PENSTOCK_MILLISECOND / 2 : kind - id;
    struct rate rate = {
        .algorithm = id <= SLIDING_COUNTER ? (enum algorithm)id : TOKEN_BUCKET,
        .is_cap = is_cap,
        .count = kind || is_cap ? max_u64(entry->count, 1) : 0,
        .period_ns = period_ns ? period_ns : PENSTOCK_SECOND,
        .capacity = entry->capacity,
        .calendar.unit = entry->is_calendar ? PENSTOCK_CALENDAR_DAY : 0,
        .lease_ns = is_cap ? PENSTOCK_SECOND : 0,
    };
    uint128 debt_max = (uint128)rate.count * CENTURY_NS / rate.period_ns;
    /* An entry that only an announcement has made does not know the limit, and must cut no count.
     */
    rate.usage_max =
        rate.capacity ? (uint64_t)min_u128(rate.capacity + debt_max, USAGE_MAX) : USAGE_MAX;
    return rate;
}

bool pk_entry_is_of_quota(const struct local_entry *entry)
{
    uint64_t kind = kind_of(entry);
    return kind % KIND_IDS == FIXED_WINDOW &&
           rate_is_quota(&(struct rate){FIXED_WINDOW, .period_ns = kind - FIXED_WINDOW});
}

static size_t log_size(const struct local_usage *usage)
{
    size_t size = 0;
    while (size < LOG_ITEMS && usage->log[size].cost)
        size++;
    return size;
}

static uint64_t state_expiry_ns(const struct local_entry *entry)
{
    const struct local_usage *usage = &entry->usage;
    uint64_t id = entry->detail % KIND_IDS, period_ns = entry->detail - id;
    uint64_t refund_ns = usage->backlog.refunded ? usage->backlog.last_ns + period_ns : 0;
    if (id > SLIDING_COUNTER)
        return 0;
    switch ((enum algorithm)id) {
    case TOKEN_BUCKET:
        return max_u64(usage->bucket.full_ns, refund_ns);
    case FIXED_WINDOW:
        return usage->window.used || usage->history.count || refund_ns ? usage->window.end_ns : 0;
    case SLIDING_COUNTER:
        return usage->counter.end_ns + period_ns;
    case SLIDING_LOG:
        return max_u64(log_size(usage) ? usage->log[log_size(usage) - 1].expiry_ns : 0, refund_ns);
    }
    __builtin_unreachable();
}

static uint64_t kept_until_ns(uint64_t act_ns)
{
    return act_ns ? act_ns + ACT_KEPT_NS : 0;
}

uint64_t pk_entry_expiry_ns(const struct local_entry *entry)
{
    if (entry->on_callers_clock)
        return entry->seen_ns + (uint64_t)DAY_NS;
    if (entry->is_unsent && entry->type != ENTRY_LEASE)
        return UINT64_MAX;
    switch ((enum entry_type)entry->type) {
    case ENTRY_USAGE:
        return max_u64(state_expiry_ns(entry), pk_entry_is_of_quota(entry) || entry->must_announce
                                                   ? kept_until_ns(entry->usage.reset_ns)
                                                   : 0);
    case ENTRY_BAN:
        return max_u64(entry->ban.until_ns, kept_until_ns(entry->ban.lifted_ns));
    case ENTRY_LEASE:
        return entry->lease_until_ns;
    case ENTRY_CALL:
        return entry->seen_ns + CALL_KEPT_NS;
    case ENTRY_LABEL:
        return label_kept_until_ns(&entry->label);
    case ENTRY_FREE:
    case ENTRY_TYPES:
        break;
    }
    return 0;
}

bool pk_entry_is_restorable(const struct local_entry *entry, uint64_t now_ns)
{
    const struct local_usage *usage = &entry->usage;
    if (entry->on_callers_clock)
        return false;
    if (entry->type == ENTRY_BAN || entry->type == ENTRY_LABEL)
        return pk_entry_expiry_ns(entry) > now_ns;
    return entry->type == ENTRY_USAGE && pk_entry_is_of_quota(entry) &&
           ((usage->history.count && usage->window.end_ns > now_ns) ||
            kept_until_ns(usage->reset_ns) > now_ns);
}

/* ---- Backlogs ------------------------------------------------------------------------------- */

struct backlog pk_backlog_of(const struct rate *rate, bool refunds, uint64_t cost,
                             uint64_t taken_ns, uint64_t now_ns, struct time_span window)
{
    struct backlog backlog = {.since_ns = now_ns, .last_ns = now_ns};
    uint64_t age_ns = sub_floored(now_ns, taken_ns);
    cost = min_u64(cost, USAGE_MAX);
    if (rate_windows_counted(rate) && !rate->calendar.unit)
        window = plain_window(rate, now_ns);
    switch (rate->algorithm) {
    case TOKEN_BUCKET:
        cost -=
            refunds ? (uint64_t)min_u128((uint128)age_ns * rate->count / rate->period_ns, cost) : 0;
        break;
    case SLIDING_LOG:
        cost = refunds && age_ns >= rate->period_ns ? 0 : cost;
        break;
    case FIXED_WINDOW:
    case SLIDING_COUNTER:
        backlog.end_ns = window.end_ns;
        if (taken_ns >= window.start_ns)
            break;
        if (rate->algorithm == SLIDING_COUNTER && taken_ns + rate->period_ns >= window.start_ns)
            backlog.previous = refunds ? -(int64_t)cost : (int64_t)cost;
        return backlog;
    }
    *(refunds ? &backlog.refunded : &backlog.spent) = cost;
    return backlog;
}

/* Once its window has ended, a backlog counts only as a sliding counter's previous window. */
static void roll(struct backlog *backlog, const struct rate *rate, uint64_t now_ns)
{
    if (!backlog->end_ns || now_ns < backlog->end_ns)
        return;
    bool carries = rate->algorithm == SLIDING_COUNTER && now_ns - backlog->end_ns < rate->period_ns;
    *backlog = !carries
                   ? (struct backlog){0}
                   : (struct backlog){.previous = (int64_t)(backlog->spent - backlog->refunded),
                                      .since_ns = backlog->end_ns,
                                      .last_ns = backlog->last_ns,
                                      .end_ns = backlog->end_ns + rate->period_ns};
}

void pk_usage_defer(struct local_usage *usage, const struct rate *rate, uint64_t now_ns,
                    struct backlog changes, bool are_older)
{
    /* Processes differ a little about Redis's time, so one may already be in the next window. */
    uint64_t end_ns = max_u64(usage->backlog.end_ns, changes.end_ns);
    if (!rate->calendar.unit)
        now_ns = max_u64(now_ns, sub_floored(end_ns, rate->period_ns));
    roll(&usage->backlog, rate, now_ns);
    roll(&changes, rate, now_ns);
    if (backlog_is_empty(&changes))
        return;
    if (backlog_is_empty(&usage->backlog)) {
        usage->backlog = changes;
        return;
    }
    struct backlog older = are_older ? changes : usage->backlog;
    struct backlog newer = are_older ? usage->backlog : changes;
    uint64_t cancelled = min_u64(older.spent, newer.refunded);
    usage->backlog = (struct backlog){
        .refunded = min_u64(older.refunded + newer.refunded - cancelled, USAGE_MAX),
        .spent = min_u64(older.spent + newer.spent - cancelled, USAGE_MAX),
        .previous = older.previous + newer.previous,
        .since_ns = older.spent > cancelled ? older.since_ns : newer.since_ns,
        .last_ns = max_u64(older.last_ns, newer.last_ns),
        .end_ns = max_u64(older.end_ns, newer.end_ns),
    };
}

/* ---- Sliding logs --------------------------------------------------------------------------- */

static void log_remove(struct local_usage *usage, size_t index)
{
    memmove(&usage->log[index], &usage->log[index + 1],
            (LOG_ITEMS - 1 - index) * sizeof *usage->log);
    usage->log[LOG_ITEMS - 1] = (struct log_entry){0};
}

/* What it costs a client that one item waits for the next one's expiry. */
static uint128 delay_of(struct log_entry item, struct log_entry next)
{
    return (uint128)item.cost * sub_floored(next.expiry_ns, item.expiry_ns);
}

static void log_add(struct local_usage *usage, uint64_t expiry_ns, uint64_t cost)
{
    struct log_entry items[LOG_ITEMS + 1] = {0};
    size_t size = log_size(usage), joined = 0;
    memcpy(items, usage->log, size * sizeof *items);
    items[size] =
        (struct log_entry){max_u64(expiry_ns, size ? items[size - 1].expiry_ns : 0), cost};
    if (size == LOG_ITEMS) {
        for (size_t i = 1; i < LOG_ITEMS; i++)
            if (delay_of(items[i], items[i + 1]) < delay_of(items[joined], items[joined + 1]))
                joined = i;
        items[joined + 1].cost += items[joined].cost;
        memmove(&items[joined], &items[joined + 1], (LOG_ITEMS - joined) * sizeof *items);
    }
    if (cost)
        memcpy(usage->log, items, sizeof usage->log);
}

static void log_refund(struct local_usage *usage, uint64_t cost)
{
    for (size_t size = log_size(usage); size && cost; size--) {
        uint64_t refunded = min_u64(cost, usage->log[size - 1].cost);
        usage->log[size - 1].cost -= refunded;
        cost -= refunded;
    }
}

static uint64_t log_used(const struct local_usage *usage)
{
    uint64_t used = 0;
    for (size_t i = 0; i < log_size(usage); i++)
        used += usage->log[i].cost;
    return used;
}

/* The time until the use has fallen to `target` or less. */
static uint64_t log_wait(const struct local_usage *usage, uint64_t now_ns, uint64_t target)
{
    uint64_t used = log_used(usage), until_ns = 0;
    for (size_t i = 0; i < LOG_ITEMS && used > target; used -= usage->log[i++].cost)
        until_ns = usage->log[i].expiry_ns;
    return sub_floored(until_ns, now_ns);
}

/* Redis tells of three instants: when there is more room, when the cost fits, and when the log is
 * empty. What it has not told of is taken to last until the next of those. */
static void log_adopt(struct local_usage *usage, const struct usage *reported,
                      const struct availability *waits, uint64_t cost)
{
    uint64_t used = reported->log.used, count = reported->rate->count;
    const struct log_entry steps[] = {
        {waits->next_ns, sub_floored(count, waits->remaining + 1)},
        {waits->retry_ns, sub_floored(count, cost)},
        {waits->reset_ns, 0},
    };
    memset(usage->log, 0, sizeof usage->log);
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        uint64_t ending = sub_floored(used, steps[i].cost);
        log_add(usage, reported->now_ns + min_u64(steps[i].expiry_ns, reported->rate->period_ns),
                ending);
        used -= ending;
    }
}

/* ---- Usage ---------------------------------------------------------------------------------- */

/* Returns whether a sliding log has lost an item. */
static bool advance_state(struct local_usage *usage, const struct rate *rate, uint64_t now_ns)
{
    size_t expired = 0;
    switch (rate->algorithm) {
    case FIXED_WINDOW:
        if (now_ns >= usage->window.end_ns)
            usage->history = (struct history){0};
        usage->window = fixed_window_at(rate, usage->window, now_ns);
        break;
    case SLIDING_COUNTER:
        usage->counter = sliding_counter_at(rate, usage->counter, now_ns);
        break;
    case SLIDING_LOG:
        for (; usage->log->cost && usage->log->expiry_ns <= now_ns; expired++)
            log_remove(usage, 0);
        break;
    case TOKEN_BUCKET:
        break;
    }
    return expired;
}

void pk_usage_advance(struct local_entry *entry, const struct rate *rate, uint64_t now_ns,
                      uint64_t calendar_end_ns)
{
    struct local_usage *usage = &entry->usage;
    if (rate->algorithm == TOKEN_BUCKET && entry->count && entry->count != rate->count)
        usage->bucket = token_bucket_convert(rate, usage->bucket, now_ns, entry->count);
    if (advance_state(usage, rate, now_ns) || entry->count != rate->count ||
        entry->capacity != rate->capacity)
        entry->was_refused = false;
    if (rate->calendar.unit && !usage->window.end_ns)
        usage->window.end_ns = calendar_end_ns;
    roll(&usage->backlog, rate, now_ns);
    entry->count = rate->count;
    entry->capacity = rate->capacity;
    entry->is_calendar = rate->calendar.unit;
}

void pk_usage_apply(struct local_usage *usage, const struct rate *rate, uint64_t now_ns,
                    struct backlog changes)
{
    roll(&changes, rate, now_ns);
    switch (rate->algorithm) {
    case TOKEN_BUCKET:
        if (changes.refunded)
            usage->bucket =
                token_bucket_refund(rate, usage->bucket, now_ns, changes.refunded, MOST_RECENT);
        if (changes.spent)
            usage->bucket =
                token_bucket_spend(rate, usage->bucket, changes.since_ns, changes.spent);
        break;
    case FIXED_WINDOW:
        usage->window.used = sub_floored(usage->window.used, changes.refunded);
        usage->window = fixed_window_spend(rate, usage->window, changes.spent);
        break;
    case SLIDING_COUNTER:
        usage->counter.previous =
            (uint64_t)max_i64((int64_t)usage->counter.previous + changes.previous, 0);
        usage->counter =
            sliding_counter_refund(rate, usage->counter, changes.refunded, MOST_RECENT);
        usage->counter = sliding_counter_spend(rate, usage->counter, changes.spent);
        break;
    case SLIDING_LOG:
        log_refund(usage, changes.refunded);
        log_add(usage, changes.last_ns + rate->period_ns, changes.spent);
        advance_state(usage, rate, now_ns);
        break;
    }
}

void pk_usage_adopt(struct local_usage *usage, const struct usage *reported,
                    const struct availability *waits, uint64_t cost, uint64_t now_ns)
{
    const struct rate *rate = reported->rate;
    switch (rate->algorithm) {
    case TOKEN_BUCKET:
        usage->bucket = reported->bucket;
        break;
    case FIXED_WINDOW:
        if (rate_is_quota(rate))
            usage->window.used = pk_history_total(&usage->history, usage->reset_ns);
        else
            usage->window = reported->window;
        break;
    case SLIDING_COUNTER:
        usage->counter = reported->counter;
        break;
    case SLIDING_LOG:
        log_adopt(usage, reported, waits, cost);
        break;
    }
    advance_state(usage, rate, now_ns);
    pk_usage_apply(usage, rate, now_ns, usage->backlog);
}

void pk_usage_reset(struct local_entry *entry, uint64_t now_ns, uint64_t reset_ns)
{
    struct local_usage *usage = &entry->usage;
    struct rate rate = pk_entry_rate(entry);
    if (reset_ns <= usage->reset_ns)
        return;
    usage->reset_ns = reset_ns;
    entry->was_refused = false;
    if (usage->backlog.last_ns <= reset_ns)
        usage->backlog = (struct backlog){0};
    if (rate_is_quota(&rate))
        usage->window.used = pk_history_total(&usage->history, reset_ns);
    else if (entry->seen_ns <= reset_ns || entry->on_callers_clock)
        *usage = (struct local_usage){.backlog = usage->backlog, .reset_ns = reset_ns};
    else
        return;
    if (rate.is_cap || !rate.count)
        return;
    advance_state(usage, &rate, now_ns);
    pk_usage_apply(usage, &rate, now_ns, usage->backlog);
}

struct backlog pk_usage_take_backlog(struct local_usage *usage, const struct rate *rate,
                                     uint64_t now_ns, bool is_overdue)
{
    struct backlog backlog = usage->backlog;
    usage->backlog = (struct backlog){0};
    if (rate->algorithm == SLIDING_LOG)
        backlog.spent = min_u64(backlog.spent, log_used(usage));
    if (rate->algorithm != TOKEN_BUCKET || !is_overdue)
        return backlog;
    /* A bucket's deficit is rounded up to whole tokens, which are dated back by as much. */
    uint128 deficit = token_bucket_deficit(rate->count, usage->bucket, now_ns);
    uint128 missing = div_up(deficit, rate->period_ns);
    if (missing <= backlog.spent) {
        backlog.spent = (uint64_t)missing;
        backlog.since_ns =
            now_ns - (uint64_t)((scaled(rate, backlog.spent) - deficit) / rate->count);
    }
    return backlog;
}

uint64_t pk_usage_spend_time(const struct local_usage *usage, const struct rate *rate,
                             uint64_t now_ns, uint64_t due_ns)
{
    return usage_spend_time(&(struct usage){rate, now_ns, .bucket = usage->bucket}, due_ns);
}

struct availability pk_usage_availability(const struct local_usage *usage, const struct rate *rate,
                                          uint64_t now_ns, uint64_t cost, bool is_banned)
{
    struct usage state = {.rate = rate, .now_ns = now_ns};
    switch (rate->algorithm) {
    case TOKEN_BUCKET:
        state.bucket = usage->bucket;
        break;
    case FIXED_WINDOW:
        state.window = usage->window;
        break;
    case SLIDING_COUNTER:
        state.counter = usage->counter;
        break;
    case SLIDING_LOG: {
        uint64_t remaining = is_banned ? 0 : sub_floored(rate->count, log_used(usage));
        return (struct availability){
            remaining, log_wait(usage, now_ns, sub_floored(rate->count, cost)),
            log_wait(usage, now_ns, sub_floored(rate->count, remaining + 1)),
            log_wait(usage, now_ns, 0)};
    }
    }
    return usage_availability(&state, cost, is_banned);
}
