/* The sliding counter. It counts usage in fixed windows, and also holds a part of the previous
 * window's usage against the key. That part shrinks evenly from all to nothing as the current
 * window passes. */
#ifndef PENSTOCK_LIMIT_SLIDING_COUNTER_H
#define PENSTOCK_LIMIT_SLIDING_COUNTER_H

#include "limit/rate.h"

struct sliding_counter {
    uint64_t end_ns; /* of the current window */
    uint64_t current;
    uint64_t previous;
};

/* Moves on to the window that holds `now_ns`. Call it before any of the other functions. */
static inline struct sliding_counter
sliding_counter_at(const struct rate *rate, struct sliding_counter counter, uint64_t now_ns)
{
    if (now_ns < counter.end_ns)
        return counter;
    bool adjacent = now_ns - counter.end_ns < rate->period_ns;
    return (struct sliding_counter){window_end(rate, now_ns), 0, adjacent ? counter.current : 0};
}

/* The part of the previous window's usage that still counts, multiplied by the period. */
static inline uint128 sliding_counter_carried(const struct rate *rate,
                                              struct sliding_counter counter, uint64_t now_ns)
{
    return (uint128)counter.previous * min_u64(counter.end_ns - now_ns, rate->period_ns);
}

static inline bool sliding_counter_fits(const struct rate *rate, struct sliding_counter counter,
                                        uint64_t now_ns, uint64_t cost)
{
    uint64_t tolerated = rate->count - cost;
    return counter.current <= tolerated &&
           sliding_counter_carried(rate, counter, now_ns) <=
               (uint128)(tolerated - counter.current) * rate->period_ns;
}

static inline uint64_t sliding_counter_remaining(const struct rate *rate,
                                                 struct sliding_counter counter, uint64_t now_ns)
{
    uint128 carried = div_up(sliding_counter_carried(rate, counter, now_ns), rate->period_ns);
    return sub_floored(rate->count, counter.current + (uint64_t)carried);
}

static inline uint64_t sliding_counter_wait(const struct rate *rate, struct sliding_counter counter,
                                            uint64_t now_ns, uint64_t cost)
{
    if (sliding_counter_fits(rate, counter, now_ns, cost))
        return 0;
    uint64_t tolerated = rate->count - cost;
    if (counter.current > tolerated) /* The cost can fit only in the next window. */
        counter = (struct sliding_counter){counter.end_ns + rate->period_ns, 0, counter.current};
    uint128 before_end =
        (uint128)(tolerated - counter.current) * rate->period_ns / counter.previous;
    return counter.end_ns - (uint64_t)before_end - now_ns;
}

static inline struct sliding_counter
sliding_counter_spend(const struct rate *rate, struct sliding_counter counter, uint64_t cost)
{
    counter.current += recordable(rate, counter.current, cost);
    return counter;
}

static inline struct sliding_counter sliding_counter_spend_previous(const struct rate *rate,
                                                                    struct sliding_counter counter,
                                                                    uint64_t cost)
{
    counter.previous += recordable(rate, counter.previous, cost);
    return counter;
}

static inline struct sliding_counter sliding_counter_refund(const struct rate *rate,
                                                            struct sliding_counter counter,
                                                            uint64_t cost, uint64_t taken_ns)
{
    if (taken_ns == MOST_RECENT) {
        counter.previous = sub_floored(counter.previous, sub_floored(cost, counter.current));
        counter.current = sub_floored(counter.current, cost);
    } else if (window_end(rate, taken_ns) == counter.end_ns) {
        counter.current = sub_floored(counter.current, cost);
    } else if (window_end(rate, taken_ns) + rate->period_ns == counter.end_ns) {
        counter.previous = sub_floored(counter.previous, cost);
    }
    return counter;
}

/* A window's usage goes on counting until the next window ends. */
static inline int64_t sliding_counter_longest_wait_ns(const penstock_limit *limit, uint64_t cost)
{
    return 2 * one_period_ns(limit, cost);
}

/* The previous window's usage fades gradually, which can admit up to one count a period early. */
static inline int64_t sliding_counter_shortest_wait_ns(const penstock_limit *limit, uint64_t cost)
{
    return whole_periods_ns(limit, sub_floored(cost, limit->count));
}

/* From a count of 10 up, the one that is lost is too small a share to warn of. */
static inline const char *sliding_counter_warning(const penstock_limit *limit)
{
    return limit->count && limit->count < 10
               ? "a steady client gets one less than the count; use sliding-log"
               : NULL;
}

static const struct algorithm_traits sliding_counter_traits = {
    .spellings = {"sliding-counter", "sliding-counters"},
    .period_phrase = "or so in any",
    .warning = sliding_counter_warning,
    .longest_wait_ns = sliding_counter_longest_wait_ns,
    .shortest_wait_ns = sliding_counter_shortest_wait_ns,
};

#endif
