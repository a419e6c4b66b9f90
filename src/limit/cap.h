/* The cap on work in flight. A take holds one of `count` leases, until that is released or expires.
 * The leases themselves lie in the store, which tells us only how many are held. */
#ifndef PENSTOCK_LIMIT_CAP_H
#define PENSTOCK_LIMIT_CAP_H

#include "limit/rate.h"

/* A lease's id is from 1 to this. It fits a table's state, and a number in Lua. */
#define LEASE_ID_MAX USAGE_MAX

/* Nobody knows when the next lease will be released, so this stands for every wait. */
#define CAP_WAIT_NS PENSTOCK_SECOND

struct cap {
    uint64_t held;
};

static inline uint64_t lease_id_from(uint64_t random_bits)
{
    return max_u64(random_bits & LEASE_ID_MAX, 1);
}

static inline bool cap_fits(const struct rate *rate, struct cap cap, uint64_t cost)
{
    return !cost || cap.held <= rate->count - cost;
}

static inline uint64_t cap_remaining(const struct rate *rate, struct cap cap)
{
    return sub_floored(rate->count, cap.held);
}

static inline uint64_t cap_wait(const struct rate *rate, struct cap cap, uint64_t cost)
{
    return cap_fits(rate, cap, cost) ? 0 : CAP_WAIT_NS;
}

static inline int64_t cap_wait_bound_ns(const penstock_limit *limit, uint64_t cost)
{
    (void)limit, (void)cost;
    return 0;
}

static const struct algorithm_traits cap_traits = {
    .spellings = {"concurrent"},
    .period_phrase = "in flight, each on a lease of",
    .longest_wait_ns = cap_wait_bound_ns,
    .shortest_wait_ns = cap_wait_bound_ns,
};

#endif
