/* The cap on work in flight. A take gets one of `count` leases, until that is released or expires.
 * The leases themselves lie in the store, which tells us only how many there are. */
#ifndef PENSTOCK_LIMIT_CAP_H
#define PENSTOCK_LIMIT_CAP_H

#include "limit/rate.h"

/* A lease's id is from 1 to this. It fits a table's state, and a number in Lua. */
#define LEASE_ID_MAX USAGE_MAX

/* Nobody knows when the next lease will be released, so this stands for every wait. */
#define CAP_WAIT_NS PENSTOCK_SECOND

static inline uint64_t lease_id_from(uint64_t random_bits)
{
    return max_u64(random_bits & LEASE_ID_MAX, 1);
}

/* The cost is 0 or 1, and at most the count. */
static inline bool cap_fits(const struct rate *rate, uint64_t in_flight, uint64_t cost)
{
    return !cost || in_flight <= rate->count - cost;
}

static inline struct availability cap_availability(const struct rate *rate, uint64_t in_flight,
                                                   uint64_t cost, bool banned)
{
    uint64_t remaining = sub_floored(rate->count, in_flight);
    return (struct availability){
        .remaining = banned ? 0 : remaining,
        .retry_ns = cap_fits(rate, in_flight, cost) ? 0 : CAP_WAIT_NS,
        .next_ns = (banned ? !remaining : in_flight > 0) ? CAP_WAIT_NS : 0,
        .reset_ns = in_flight ? CAP_WAIT_NS : 0,
    };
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
