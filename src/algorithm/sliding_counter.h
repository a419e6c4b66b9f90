/* The sliding counter: the count, less this window's use, less the previous window's use weighted
 * by the share of this window that is still to come. */
#ifndef PENSTOCK_ALGORITHM_SLIDING_COUNTER_H
#define PENSTOCK_ALGORITHM_SLIDING_COUNTER_H

#include "algorithm/rate.h"

struct sliding_counter {
    uint64_t end_ns; /* of the current window */
    uint64_t current;
    uint64_t previous;
};

/* Moves on to the window that holds `now`. The other functions take a state that is up to date. */
static inline struct sliding_counter
sliding_counter_at(const struct rate *rate, struct sliding_counter counter, uint64_t now)
{
    if (now < counter.end_ns)
        return counter;
    bool adjacent = now - counter.end_ns < rate->period_ns;
    return (struct sliding_counter){window_end(rate, now), 0, adjacent ? counter.current : 0};
}

/* The previous window's weighted use, times the period. */
static inline uint128 sliding_counter_carried(const struct rate *rate,
                                              struct sliding_counter counter, uint64_t now)
{
    return (uint128)counter.previous * min_u64(counter.end_ns - now, rate->period_ns);
}

static inline bool sliding_counter_fits(const struct rate *rate, struct sliding_counter counter,
                                        uint64_t now, uint64_t cost)
{
    uint64_t tolerated = rate->count - cost;
    return counter.current <= tolerated &&
           sliding_counter_carried(rate, counter, now) <=
               (uint128)(tolerated - counter.current) * rate->period_ns;
}

static inline uint64_t sliding_counter_remaining(const struct rate *rate,
                                                 struct sliding_counter counter, uint64_t now)
{
    uint128 carried = div_up(sliding_counter_carried(rate, counter, now), rate->period_ns);
    return sub_floored(rate->count, counter.current + (uint64_t)carried);
}

static inline uint64_t sliding_counter_wait(const struct rate *rate, struct sliding_counter counter,
                                            uint64_t now, uint64_t cost)
{
    if (sliding_counter_fits(rate, counter, now, cost))
        return 0;
    uint64_t tolerated = rate->count - cost;
    if (counter.current > tolerated) /* Not in this window: its own use has to fade as well. */
        counter = (struct sliding_counter){counter.end_ns + rate->period_ns, 0, counter.current};
    uint128 before_end =
        (uint128)(tolerated - counter.current) * rate->period_ns / counter.previous;
    return counter.end_ns - (uint64_t)before_end - now;
}

static inline struct sliding_counter
sliding_counter_spend(const struct rate *rate, struct sliding_counter counter, uint64_t cost)
{
    counter.current += recordable(rate, counter.current, cost);
    return counter;
}

static inline struct sliding_counter sliding_counter_refund(const struct rate *rate,
                                                            struct sliding_counter counter,
                                                            uint64_t cost, uint64_t taken)
{
    if (taken == MOST_RECENT) {
        counter.previous = sub_floored(counter.previous, sub_floored(cost, counter.current));
        counter.current = sub_floored(counter.current, cost);
    } else if (window_end(rate, taken) == counter.end_ns) {
        counter.current = sub_floored(counter.current, cost);
    } else if (window_end(rate, taken) + rate->period_ns == counter.end_ns) {
        counter.previous = sub_floored(counter.previous, cost);
    }
    return counter;
}

#endif
