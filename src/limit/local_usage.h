/*
 * Local-first counting: a process decides from its own copy of a key's usage, and tells the shared
 * store later what it has admitted. This is the arithmetic; the store does the sending.
 *
 * It is only for rates that have a simple state (rate_has_simple_state), so the cases of the
 * sliding log and the cap do nothing. All times are on the shared store's clock.
 */
#ifndef PENSTOCK_LIMIT_LOCAL_USAGE_H
#define PENSTOCK_LIMIT_LOCAL_USAGE_H

#include "limit/algorithm.h"

/* All zeros is a new key's. */
struct local_usage {
    /* The usage that the shared store last reported, plus what this process has admitted since. */
    union {
        struct token_bucket bucket;
        struct fixed_window window;
        struct sliding_counter counter;
    };
    uint64_t unsent;          /* admitted here, and not yet sent to the shared store */
    uint64_t unsent_since_ns; /* the time from which `unsent` counts */
    uint64_t unsent_previous; /* a sliding counter's unsent usage of the window before that */
};

static inline bool local_usage_has_unsent(const struct local_usage *local)
{
    return local->unsent || local->unsent_previous;
}

/* The time from which the state is the same as a new key's. */
static inline uint64_t local_usage_expiry_ns(const struct local_usage *local,
                                             const struct rate *rate)
{
    switch (rate->algorithm) {
    case TOKEN_BUCKET:
        return local->bucket.full_ns;
    case FIXED_WINDOW:
        return local->window.used ? local->window.end_ns : 0;
    case SLIDING_COUNTER:
        if (local->counter.current)
            return local->counter.end_ns + rate->period_ns;
        return local->counter.previous ? local->counter.end_ns : 0;
    case SLIDING_LOG:
        break;
    }
    return 0;
}

/* Copies the state out of a struct usage. */
static inline void local_usage_set_state(struct local_usage *local, const struct usage *usage)
{
    switch (usage->rate->algorithm) {
    case TOKEN_BUCKET:
        local->bucket = usage->bucket;
        break;
    case FIXED_WINDOW:
        local->window = usage->window;
        break;
    case SLIDING_COUNTER:
        local->counter = usage->counter;
        break;
    case SLIDING_LOG:
        break;
    }
}

/* Returns the state as it is kept, without bringing it up to `now_ns`. */
static inline struct usage local_usage_state(const struct local_usage *local,
                                             const struct rate *rate, uint64_t now_ns)
{
    struct usage usage = {.rate = rate, .now_ns = now_ns};
    switch (rate->algorithm) {
    case TOKEN_BUCKET:
        usage.bucket = local->bucket;
        break;
    case FIXED_WINDOW:
        usage.window = local->window;
        break;
    case SLIDING_COUNTER:
        usage.counter = local->counter;
        break;
    case SLIDING_LOG:
        break;
    }
    return usage;
}

/* If the window of `unsent` has ended, starts it anew. The old amount becomes `unsent_previous` if
 * the algorithm counts the previous window and that is the one which ended. */
static inline void local_usage_roll_window(struct local_usage *local, const struct rate *rate,
                                           uint64_t now_ns, bool counts_previous)
{
    uint64_t end_ns = window_end(rate, local->unsent_since_ns);
    if (now_ns < end_ns)
        return;
    local->unsent_previous =
        counts_previous && now_ns - end_ns < rate->period_ns ? local->unsent : 0;
    local->unsent = 0;
    local->unsent_since_ns = now_ns;
}

/* Drops whatever has stopped counting by `now_ns`, sent or not. */
static inline void local_usage_advance(struct local_usage *local, const struct rate *rate,
                                       uint64_t now_ns)
{
    switch (rate->algorithm) {
    case FIXED_WINDOW:
        local_usage_roll_window(local, rate, now_ns, false);
        local->window = fixed_window_at(rate, local->window, now_ns);
        break;
    case SLIDING_COUNTER:
        local_usage_roll_window(local, rate, now_ns, true);
        local->counter = sliding_counter_at(rate, local->counter, now_ns);
        break;
    case TOKEN_BUCKET:
    case SLIDING_LOG:
        break;
    }
}

/* Carries the state over to `rate` from the same limit with a count of `old_count`. */
static inline void local_usage_convert(struct local_usage *local, const struct rate *rate,
                                       uint64_t now_ns, uint64_t old_count)
{
    struct usage usage = local_usage_state(local, rate, now_ns);
    usage_convert(&usage, old_count);
    local_usage_set_state(local, &usage);
}

/* Spends a cost, and adds it to what is unsent. The usage must have been advanced to `now_ns`.
 * `due_ns` is when a waiter became due, and otherwise `now_ns`. */
static inline void local_usage_admit(struct local_usage *local, const struct rate *rate,
                                     uint64_t now_ns, uint64_t cost, uint64_t due_ns)
{
    struct usage usage = local_usage_state(local, rate, now_ns);
    uint64_t time_ns = usage_spend_time(&usage, due_ns);
    usage_spend(&usage, cost, time_ns);
    local_usage_set_state(local, &usage);
    if (!local->unsent)
        local->unsent_since_ns = time_ns;
    local->unsent = add_capped(local->unsent, cost);
}

/* For unsent usage that has waited through an outage, in which every process admits the whole
 * limit. A bucket then sends only its present deficit, or the sum would be a long debt. The deficit
 * is rounded up to whole tokens, which are dated back by as much. A window needs none of this, as
 * its unsent usage ends with it. */
static inline void local_usage_forgive_refilled(struct local_usage *local, const struct rate *rate,
                                                uint64_t now_ns)
{
    switch (rate->algorithm) {
    case TOKEN_BUCKET: {
        uint128 deficit = token_bucket_deficit(rate->count, local->bucket, now_ns);
        local->unsent = (uint64_t)min_u128(local->unsent, div_up(deficit, rate->period_ns));
        uint128 owed = scaled(rate, local->unsent);
        local->unsent_since_ns =
            now_ns - (owed > deficit ? (uint64_t)((owed - deficit) / rate->count) : 0);
        break;
    }
    case FIXED_WINDOW:
    case SLIDING_COUNTER:
    case SLIDING_LOG:
        break;
    }
}

/* Makes a cost that counted from `since_ns` unsent again, because it never reached the store. */
static inline void local_usage_restore_unsent(struct local_usage *local, const struct rate *rate,
                                              uint64_t now_ns, uint64_t cost, uint64_t since_ns)
{
    local_usage_advance(local, rate, now_ns);
    uint64_t its_end_ns = window_end(rate, since_ns);
    uint64_t end_ns = window_end(rate, local->unsent_since_ns);
    switch (rate->algorithm) {
    case TOKEN_BUCKET:
        if (cost)
            local->unsent_since_ns = since_ns;
        local->unsent = add_capped(local->unsent, cost);
        break;
    case FIXED_WINDOW:
        if (its_end_ns == end_ns)
            local->unsent = add_capped(local->unsent, cost);
        break;
    case SLIDING_COUNTER:
        if (its_end_ns == end_ns)
            local->unsent = add_capped(local->unsent, cost);
        else if (its_end_ns + rate->period_ns == end_ns)
            local->unsent_previous = add_capped(local->unsent_previous, cost);
        break;
    case SLIDING_LOG:
        break;
    }
}

/* Replaces the state by the one that the shared store has reported, plus what the store cannot have
 * counted in it: the unsent usage, and `in_flight`, which is sent but not yet answered. */
static inline void local_usage_adopt(struct local_usage *local, const struct rate *rate,
                                     uint64_t now_ns, const struct usage *reported,
                                     uint64_t in_flight)
{
    local_usage_set_state(local, reported);
    local_usage_advance(local, rate, now_ns);
    struct usage usage = local_usage_state(local, rate, now_ns);
    if (local->unsent)
        usage_spend(&usage, local->unsent, local->unsent_since_ns);
    if (in_flight)
        usage_spend(&usage, in_flight, now_ns);
    if (local->unsent_previous)
        usage.counter = sliding_counter_spend_previous(rate, usage.counter, local->unsent_previous);
    local_usage_set_state(local, &usage);
}

#endif
