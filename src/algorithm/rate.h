/*
 * A limit in the form that the algorithms compute with.
 *
 * Each algorithm is a set of pure functions of (rate, state, time, cost), with the same names:
 *
 *     fits       whether the room is at least the cost
 *     remaining  the room, rounded down, at least 0
 *     wait       the least time after which the cost fits
 *     spend      the state after using the cost, whether or not it fits
 *     refund     the state after giving back up to the cost
 *
 * The count is above 0, and `fits` and `wait` take a cost no greater than the capacity. A zeroed
 * state is a new key's. A state from the future gives no more room than it would at its own time.
 */
#ifndef PENSTOCK_ALGORITHM_RATE_H
#define PENSTOCK_ALGORITHM_RATE_H

#include <penstock.h>

#include "algorithm/traits.h"
#include "base/numbers.h"

/* The most use that a window or a log records: seventy times the greatest count. */
#define USAGE_MAX ((UINT64_C(1) << 46) - 1)

/* In place of a take's time, for a refund of the most recent use. */
#define MOST_RECENT UINT64_MAX

/* A span of `ns` nanoseconds less `excess` / count of one, where less < count. */
struct exact_span {
    uint64_t ns;
    uint64_t excess;
};

struct rate {
    penstock_algorithm algorithm;
    uint64_t count;
    uint64_t period_ns;
    uint64_t capacity;
    uint64_t ban_ns;
    uint64_t usage_max; /* the capacity and a century of debt, or USAGE_MAX */
    /* So that a bucket decides a cost of 1 by adding and comparing: */
    struct exact_span interval;  /* period / count */
    struct exact_span tolerance; /* the interval times one less than the capacity */
};

/* The span of scaled / count nanoseconds. */
static inline struct exact_span exact_span_of(uint128 scaled, uint64_t count)
{
    uint64_t ns = (uint64_t)div_up(scaled, count);
    return (struct exact_span){ns, (uint64_t)((uint128)ns * count - scaled)};
}

static inline struct rate rate_of(const penstock_limit *limit)
{
    uint64_t period_ns = (uint64_t)limit->period_ns;
    uint128 debt_max = (uint128)limit->count * CENTURY_NS / period_ns;
    return (struct rate){
        .algorithm = limit->algorithm,
        .count = limit->count,
        .period_ns = period_ns,
        .capacity = limit->capacity,
        .ban_ns = (uint64_t)limit->ban_ns,
        .usage_max = (uint64_t)min_u128(limit->capacity + debt_max, USAGE_MAX),
        .interval = exact_span_of(period_ns, max_u64(limit->count, 1)),
        .tolerance = exact_span_of((uint128)sub_floored(limit->capacity, 1) * period_ns,
                                   max_u64(limit->count, 1)),
    };
}

/* How much of a cost is recorded on top of `used`, given that debt stops growing. */
static inline uint64_t recordable(const struct rate *rate, uint64_t used, uint64_t cost)
{
    return min_u64(cost, sub_floored(rate->usage_max, used));
}

static inline uint64_t window_end(const struct rate *rate, uint64_t time_ns)
{
    return time_ns - time_ns % rate->period_ns + rate->period_ns;
}

/* For the traits of algorithms that admit the count once in each period. */
static inline int64_t one_period_ns(const penstock_limit *limit, uint64_t cost)
{
    (void)cost;
    return limit->period_ns;
}

static inline int64_t whole_periods_ns(const penstock_limit *limit, uint64_t cost)
{
    return capped_i64((uint128)(cost / limit->count) * (uint64_t)limit->period_ns);
}

#endif
