/*
 * A limit in the form that the algorithms compute with.
 *
 * Each algorithm is a set of pure functions of a rate, a state, a time and a cost. The functions
 * have the same names in each:
 *
 *     fits       whether the cost can be admitted now
 *     remaining  how much can be admitted now, rounded down and at least 0
 *     wait       the shortest time after which the cost fits
 *     spend      the state after the cost is used, whether or not it fits
 *     refund     the state after up to the cost is given back
 *
 * The count must be above 0. The cost given to `fits` and `wait` must not exceed the capacity. A
 * zeroed state is that of a new key. A state from the future admits no more than it would at its
 * own time.
 */
#ifndef PENSTOCK_LIMIT_RATE_H
#define PENSTOCK_LIMIT_RATE_H

#include <penstock.h>

#include "base/numbers.h"
#include "limit/calendar.h"

/* The most usage that a window or a log records. It is above the greatest count. */
#define USAGE_MAX ((UINT64_C(1) << 46) - 1)

/* In place of a take's time, for a refund of the most recent usage. */
#define MOST_RECENT UINT64_MAX

/* A duration that need not be whole nanoseconds. `ns` is the duration rounded up, and `excess` /
 * count is how much the rounding added, so excess < count. */
struct exact_span {
    uint64_t ns;
    uint64_t excess;
};

/* Stores keep these numbers, so they never change. */
enum algorithm {
    TOKEN_BUCKET = PENSTOCK_TOKEN_BUCKET,
    FIXED_WINDOW = PENSTOCK_FIXED_WINDOW,
    SLIDING_LOG = PENSTOCK_SLIDING_LOG,
    SLIDING_COUNTER = PENSTOCK_SLIDING_COUNTER,
};

/* A cap is no algorithm: it has leases in place of usage, and cap.h decides it. */
struct rate {
    enum algorithm algorithm; /* means nothing in a cap */
    bool is_cap;
    bool has_own_count; /* see rate_with_count */
    uint64_t count;
    uint64_t period_ns; /* see stored_period_ns */
    uint64_t capacity;
    uint64_t ban_ns;
    uint64_t usage_max; /* the capacity and a century of debt, or USAGE_MAX */
    /* With these two, a token bucket decides a cost of 1 by only adding and comparing. */
    struct exact_span interval;  /* period / count */
    struct exact_span tolerance; /* the interval times one less than the capacity */
    struct calendar calendar;    /* its unit is NONE unless a fixed window follows the calendar */
    uint64_t lease_ns;           /* 0 unless it is a cap */

    /* For a store whose clock differs from the wall clock, which windows follow. */
    uint64_t phase_ns; /* what to add to a time, so that windows start at multiples of the period */
    uint64_t floor_ns; /* no window that ends by then is started */

    uint64_t ban_max_ns; /* 0 unless bans grow */
};

/* The figures of a decision, before any ban is allowed for. */
struct availability {
    uint64_t remaining;
    uint64_t retry_ns; /* the wait until the cost fits */
    uint64_t next_ns;  /* the wait until `remaining` grows */
    uint64_t reset_ns; /* the wait until `remaining` equals the capacity */
};

static inline bool limit_is_cap(const penstock_limit *limit)
{
    return limit->algorithm == PENSTOCK_CONCURRENT;
}

/* The number that stands for its algorithm, or for a cap, in a store. */
static inline uint32_t rate_stored_id(const struct rate *rate)
{
    return rate->is_cap ? PENSTOCK_CONCURRENT : (uint32_t)rate->algorithm;
}

/* Whether it is a fixed window of a day or more, as every calendar's is. The stores take more care
 * of such a count than of one that is soon stale. */
static inline bool rate_is_quota(const struct rate *rate)
{
    return rate->algorithm == FIXED_WINDOW && rate->period_ns >= (uint64_t)DAY_NS;
}

/* The period under which stores keep a limit's usage. A plain period is whole milliseconds. So a
 * fraction of one tells a month from 30d. A day has the
 * same usage in every zone, and a cap has the same whatever its lease. */
static inline uint64_t stored_period_ns(const penstock_limit *limit)
{
    const uint64_t mark_ns = PENSTOCK_MILLISECOND / 2;
    if (limit_is_cap(limit))
        return mark_ns;
    bool is_marked = limit->calendar && limit->calendar != PENSTOCK_CALENDAR_DAY;
    return (uint64_t)limit->period_ns + (is_marked ? mark_ns : 0);
}

/* The span of scaled / count nanoseconds. */
static inline struct exact_span exact_span_of(uint128 scaled, uint64_t count)
{
    uint64_t ns = (uint64_t)div_up(scaled, count);
    return (struct exact_span){ns, (uint64_t)((uint128)ns * count - scaled)};
}

static inline struct rate rate_of(const penstock_limit *limit)
{
    uint64_t period_ns = stored_period_ns(limit);
    uint128 debt_max = (uint128)limit->count * CENTURY_NS / period_ns;
    return (struct rate){
        .algorithm = limit_is_cap(limit) ? TOKEN_BUCKET : (enum algorithm)limit->algorithm,
        .is_cap = limit_is_cap(limit),
        .count = limit->count,
        .period_ns = period_ns,
        .capacity = limit->capacity,
        .ban_ns = (uint64_t)limit->ban_ns,
        .ban_max_ns = (uint64_t)limit->ban_max_ns,
        .usage_max = (uint64_t)min_u128(limit->capacity + debt_max, USAGE_MAX),
        .interval = exact_span_of(period_ns, max_u64(limit->count, 1)),
        .tolerance = exact_span_of((uint128)sub_floored(limit->capacity, 1) * period_ns,
                                   max_u64(limit->count, 1)),
        .calendar = calendar_of(limit),
        .lease_ns = limit_is_cap(limit) ? (uint64_t)limit->period_ns : 0,
    };
}

/* The rate as PENSTOCK_CHECK_OWN_COUNT makes it. No fast path may use it, as its spans are stale.
 */
static inline struct rate rate_with_count(struct rate rate, uint64_t count)
{
    if (!rate.count)
        return rate;
    uint64_t in_century =
        (uint64_t)min_u128((uint128)count * CENTURY_NS / rate.period_ns, USAGE_MAX);
    rate.capacity = rate.capacity == rate.count ? count : min_u64(rate.capacity, in_century);
    rate.count = count;
    rate.usage_max = min_u64(rate.capacity + in_century, USAGE_MAX);
    rate.has_own_count = true;
    return rate;
}

/* So many doublings take the shortest ban past the longest. */
enum {
    PAST_BANS_MAX = 40
};

/* How long a refusal bans a key that has had so many bans. */
static inline uint64_t rate_ban_ns(const struct rate *rate, uint64_t past_bans)
{
    uint128 doubled_ns = (uint128)rate->ban_ns << min_u64(past_bans, PAST_BANS_MAX);
    return rate->ban_max_ns ? (uint64_t)min_u128(doubled_ns, rate->ban_max_ns) : rate->ban_ns;
}

/* How much of a cost to record on top of `used`. Debt stops growing at usage_max. */
static inline uint64_t recordable(const struct rate *rate, uint64_t used, uint64_t cost)
{
    return min_u64(cost, sub_floored(rate->usage_max, used));
}

static inline uint64_t window_end(const struct rate *rate, uint64_t time_ns)
{
    time_ns = max_u64(time_ns, rate->floor_ns);
    return time_ns - (time_ns + rate->phase_ns) % rate->period_ns + rate->period_ns;
}

/* The window that holds an instant, for a rate that follows no calendar. */
static inline struct time_span plain_window(const struct rate *rate, uint64_t time_ns)
{
    uint64_t end_ns = window_end(rate, time_ns);
    return (struct time_span){sub_floored(end_ns, rate->period_ns), end_ns};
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

/* ---- Traits ---------------------------------------------------------------------------------- */

/* What is known of an algorithm without looking at any key. Each algorithm's header defines its
 * traits, and pk_algorithm_traits finds them. */

struct algorithm_traits {
    /* Its names in a limit's text, ending with NULL. The first is the canonical one. */
    const char *spellings[6];

    /* What goes between the count and the period in plain words: 5 "in any" 1min. */
    const char *period_phrase;

    /* Returns how a valid limit is likely to surprise its user, or NULL. May itself be NULL. */
    const char *(*warning)(const penstock_limit *limit);

    /* Returns what is wrong with a limit's burst, or NULL if nothing is. An algorithm that takes no
     * burst leaves this member NULL. */
    const char *(*validate_burst)(const penstock_limit *limit);

    /* Whether a key's state has to be converted when the limit's count changes. */
    bool state_depends_on_count;

    /* The longest that a key with nothing remaining, and no debt, has to wait for `cost`. */
    int64_t (*longest_wait_ns)(const penstock_limit *limit, uint64_t cost);

    /* The shortest time in which `cost` more can be admitted, in any number of takes, counted from
     * the instant at which a key's remaining amount next grows. The limit's count is above 0. */
    int64_t (*shortest_wait_ns)(const penstock_limit *limit, uint64_t cost);
};

#endif
