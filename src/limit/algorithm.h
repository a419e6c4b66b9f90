/*
 * The interface to the algorithms. Stores and the core include this header, and no algorithm's own.
 *
 * What a decision needs is dispatched by `switch`, so that it can be inlined. The rest is in each
 * algorithm's traits. No switch has a default, so the compiler lists what a new algorithm lacks.
 */
#ifndef PENSTOCK_LIMIT_ALGORITHM_H
#define PENSTOCK_LIMIT_ALGORITHM_H

#include "limit/cap.h"
#include "limit/fixed_window.h"
#include "limit/sliding_counter.h"
#include "limit/sliding_log.h"
#include "limit/token_bucket.h"

/* The algorithm of a limit whose text names none. */
#define DEFAULT_ALGORITHM PENSTOCK_TOKEN_BUCKET

/* Of an algorithm, or of a cap. Returns NULL for a value that is neither. */
const struct algorithm_traits *pk_algorithm_traits(penstock_algorithm algorithm);

/* Limits of one name share a key's state if they have the same algorithm and period. This is that
 * pair as one number: a period is whole microseconds, which leaves its low digits for the id. */
static inline uint64_t rate_state_kind(const struct rate *rate)
{
    return rate->period_ns + rate_stored_id(rate);
}

/* What one key has used of one limit, as of `now_ns`. Whoever makes one leaves out all that has
 * stopped counting by then. */
struct usage {
    const struct rate *rate;
    uint64_t now_ns;
    union {
        struct token_bucket bucket;
        struct fixed_window window;
        struct sliding_counter counter;
        struct sliding_log log;
    };
};

/* Carries usage that was recorded under a count of `old_count` over to the usage's own rate. */
static inline void usage_convert(struct usage *usage, uint64_t old_count)
{
    switch (usage->rate->algorithm) {
    case TOKEN_BUCKET:
        usage->bucket = token_bucket_convert(usage->rate, usage->bucket, usage->now_ns, old_count);
        break;
    case FIXED_WINDOW:
    case SLIDING_COUNTER:
    case SLIDING_LOG:
        break;
    }
}

/* The time at which to record the take of a waiter that became due at `due_ns`. */
static inline uint64_t usage_spend_time(const struct usage *usage, uint64_t due_ns)
{
    switch (usage->rate->algorithm) {
    case TOKEN_BUCKET:
        return due_ns < usage->now_ns
                   ? token_bucket_backdate(usage->rate, usage->bucket, due_ns, usage->now_ns)
                   : usage->now_ns;
    case FIXED_WINDOW:
    case SLIDING_COUNTER:
    case SLIDING_LOG:
        return usage->now_ns;
    }
    __builtin_unreachable();
}

/* Records a cost as spent at `time_ns`, whether or not it fits. This and usage_refund leave a
 * sliding log alone: its entries lie in the store's memory, so the store edits them. */
static inline void usage_spend(struct usage *usage, uint64_t cost, uint64_t time_ns)
{
    switch (usage->rate->algorithm) {
    case TOKEN_BUCKET:
        usage->bucket = token_bucket_spend(usage->rate, usage->bucket, time_ns, cost);
        break;
    case FIXED_WINDOW:
        usage->window = fixed_window_spend(usage->rate, usage->window, cost);
        break;
    case SLIDING_COUNTER:
        usage->counter = sliding_counter_spend(usage->rate, usage->counter, cost);
        break;
    case SLIDING_LOG:
        break;
    }
}

/* Gives back up to `cost` of the take that was made at `taken_ns`, which may be MOST_RECENT. */
static inline void usage_refund(struct usage *usage, uint64_t cost, uint64_t taken_ns)
{
    const struct rate *rate = usage->rate;
    switch (rate->algorithm) {
    case TOKEN_BUCKET:
        usage->bucket = token_bucket_refund(rate, usage->bucket, usage->now_ns, cost, taken_ns);
        break;
    case FIXED_WINDOW:
        usage->window = fixed_window_refund(rate, usage->window, cost, taken_ns);
        break;
    case SLIDING_COUNTER:
        usage->counter = sliding_counter_refund(rate, usage->counter, cost, taken_ns);
        break;
    case SLIDING_LOG:
        break;
    }
}

/* The `taken_ns` with which a refund gives back the whole of a take that still counts. */
static inline uint64_t rate_whole_refund_time(const struct rate *rate, uint64_t taken_ns)
{
    switch (rate->algorithm) {
    case TOKEN_BUCKET:
        return MOST_RECENT;
    case FIXED_WINDOW:
    case SLIDING_COUNTER:
    case SLIDING_LOG:
        break;
    }
    return taken_ns;
}

/* In how many windows a take counts, its own among them; 0 if the algorithm has no windows. */
static inline uint64_t rate_windows_counted(const struct rate *rate)
{
    switch (rate->algorithm) {
    case FIXED_WINDOW:
        return 1;
    case SLIDING_COUNTER:
        return 2;
    case TOKEN_BUCKET:
    case SLIDING_LOG:
        break;
    }
    return 0;
}

/* Whether the store has yet to say when the usage's calendar window ends. */
static inline bool usage_lacks_calendar_window(const struct usage *usage)
{
    return usage->rate->calendar.unit && !usage->window.end_ns;
}

/* For a usage that has just spent `cost`: the `taken_ns` with which a later refund undoes that. A
 * bucket's refill pays for the take only from when the bucket would have been full without it. */
static inline uint64_t usage_undo_time(const struct usage *usage, uint64_t cost)
{
    switch (usage->rate->algorithm) {
    case TOKEN_BUCKET:
        return token_bucket_refund(usage->rate, usage->bucket, usage->now_ns, cost, MOST_RECENT)
            .full_ns;
    case FIXED_WINDOW:
    case SLIDING_COUNTER:
    case SLIDING_LOG:
        return usage->now_ns;
    }
    __builtin_unreachable();
}

/* Whether a key's whole state is a few numbers, so that a copy of its struct usage is enough to
 * decide with. A sliding log's entries and a cap's leases stay in the store, only the store can
 * start a calendar window, and a count of 0 has no state. */
static inline bool rate_has_simple_state(const struct rate *rate)
{
    if (rate->is_cap)
        return false;
    switch (rate->algorithm) {
    case TOKEN_BUCKET:
    case FIXED_WINDOW:
    case SLIDING_COUNTER:
        return rate->count > 0 && !rate->calendar.unit;
    case SLIDING_LOG:
        break;
    }
    return false;
}

/* Whether the cost can be admitted now. It must not exceed the capacity. */
bool pk_usage_fits(const struct usage *usage, uint64_t cost);

static inline uint64_t usage_wait(const struct usage *usage, uint64_t cost)
{
    switch (usage->rate->algorithm) {
    case TOKEN_BUCKET:
        return token_bucket_wait(usage->rate, usage->bucket, usage->now_ns, cost);
    case FIXED_WINDOW:
        return fixed_window_wait(usage->rate, usage->window, usage->now_ns, cost);
    case SLIDING_COUNTER:
        return sliding_counter_wait(usage->rate, usage->counter, usage->now_ns, cost);
    case SLIDING_LOG:
        return sliding_log_wait(usage->rate, &usage->log, usage->now_ns, cost);
    }
    __builtin_unreachable();
}

static inline uint64_t usage_remaining(const struct usage *usage)
{
    switch (usage->rate->algorithm) {
    case TOKEN_BUCKET:
        return token_bucket_remaining(usage->rate, usage->bucket, usage->now_ns);
    case FIXED_WINDOW:
        return fixed_window_remaining(usage->rate, usage->window);
    case SLIDING_COUNTER:
        return sliding_counter_remaining(usage->rate, usage->counter, usage->now_ns);
    case SLIDING_LOG:
        return sliding_log_remaining(usage->rate, &usage->log);
    }
    __builtin_unreachable();
}

/* A banned key has nothing remaining, so its `next_ns` is the wait until a cost of 1 fits. */
static inline struct availability usage_availability(const struct usage *usage, uint64_t cost,
                                                     bool banned)
{
    uint64_t capacity = usage->rate->capacity;
    uint64_t remaining = banned ? 0 : usage_remaining(usage);
    struct availability availability = {.remaining = remaining};
    if (cost <= capacity && (cost > remaining || !remaining))
        availability.retry_ns = usage_wait(usage, cost);
    if (remaining < capacity)
        availability.next_ns = usage_wait(usage, remaining + 1);
    availability.reset_ns =
        remaining + 1 < capacity ? usage_wait(usage, capacity) : availability.next_ns;
    return availability;
}

/* The decision for a cost. `banned_ns` is how long the key's ban has left to run, or 0. */
static inline penstock_decision decision_from(const struct rate *rate,
                                              struct availability availability, uint64_t cost,
                                              uint64_t banned_ns, uint64_t now_ns)
{
    bool never = cost > rate->capacity;
    uint64_t retry_ns = max_u64(availability.retry_ns, banned_ns);
    return (penstock_decision){
        .verdict = never      ? PENSTOCK_NEVER
                   : retry_ns ? PENSTOCK_DENY
                              : PENSTOCK_ALLOW,
        .flags = banned_ns ? PENSTOCK_FLAG_BANNED : 0,
        .remaining = banned_ns ? 0 : availability.remaining,
        .retry_after_ns = never ? PENSTOCK_FOREVER : capped_i64(retry_ns),
        .next_ns = capped_i64(max_u64(availability.next_ns, banned_ns)),
        .reset_ns = capped_i64(max_u64(availability.reset_ns, banned_ns)),
        .time_ns = (int64_t)now_ns,
        .banned_ns = capped_i64(banned_ns),
    };
}

#endif
