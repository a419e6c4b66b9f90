/* The arithmetic of a meter's periods, which is the same in every store. */
#ifndef PENSTOCK_LIMIT_METER_H
#define PENSTOCK_LIMIT_METER_H

#include "limit/rate.h"

/* A meter is a limiter with this period, which no limit's text can have. It is longer than a
 * period is ever kept. Stores keep this number. */
#define METER_PERIOD_NS (7305 * DAY_NS)

#define MINUTE_NS (60 * PENSTOCK_SECOND)

enum {
    METER_PERIODS = 14,     /* that a key keeps even once they have expired */
    METER_PERIODS_MAX = 64, /* changes of calendar make more than 14 */
    SHARE_BITS = 18,
};

/* Tells a key's periods apart. An end is a whole minute, which leaves room for the kind. */
static inline uint64_t period_id(const penstock_period *period)
{
    return (uint64_t)period->end_ns + period->kind;
}

/* Fifteen Februaries are longer than any thirteen months. */
static inline int64_t period_kept_until_ns(const penstock_period *period)
{
    return later_by(period->end_ns,
                    capped_i64((uint128)15 * (uint64_t)(period->next_end_ns - period->end_ns)));
}

static inline uint32_t period_share(const penstock_period *period)
{
    if (!period->limit || period->limit == PENSTOCK_NO_LIMIT)
        return 0;
    return (uint32_t)min_u64(period->used * PENSTOCK_WHOLE_SHARE / period->limit,
                             (1 << SHARE_BITS) - 1);
}

/* The reading of a period that had this highest share and this limit. */
static inline penstock_reading reading_of(penstock_period period, uint32_t earlier_peak,
                                          uint64_t earlier_limit)
{
    return (penstock_reading){period, (uint32_t)max_u64(earlier_peak, period_share(&period)),
                              .earlier_peak = earlier_peak, .earlier_limit = earlier_limit};
}

#endif
