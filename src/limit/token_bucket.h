/*
 * The token bucket: a balance that starts at the burst and gains count / period continuously.
 *
 * The state is the instant at which the bucket is full again, to 1 / count of a nanosecond. Amounts
 * are "scaled": tokens times the period, so that a nanosecond refills exactly `count` of them.
 */
#ifndef PENSTOCK_LIMIT_TOKEN_BUCKET_H
#define PENSTOCK_LIMIT_TOKEN_BUCKET_H

#include "limit/rate.h"

/* The bucket is full again at `full_ns`, minus `excess` / count of a nanosecond. */
struct token_bucket {
    uint64_t full_ns;
    uint64_t excess;
};

static inline uint128 scaled(const struct rate *rate, uint64_t tokens)
{
    return (uint128)tokens * rate->period_ns;
}

/* The scaled amount that is missing from a full bucket, if it refills at `count` a period. The
 * excess may date from a higher count that a check brought. */
static inline uint128 token_bucket_deficit(uint64_t count, struct token_bucket bucket,
                                           uint64_t now_ns)
{
    return bucket.full_ns > now_ns
               ? (uint128)(bucket.full_ns - now_ns) * count - min_u64(bucket.excess, count)
               : 0;
}

/* The bucket that has this deficit at `now_ns`. Debt is capped at a century's refill. */
static inline struct token_bucket token_bucket_with_deficit(const struct rate *rate,
                                                            uint128 deficit, uint64_t now_ns)
{
    uint128 most = scaled(rate, rate->capacity) + (uint128)rate->count * CENTURY_NS;
    struct exact_span span = exact_span_of(min_u128(deficit, most), rate->count);
    return (struct token_bucket){now_ns + span.ns, span.excess};
}

static inline bool token_bucket_fits(const struct rate *rate, struct token_bucket bucket,
                                     uint64_t now_ns, uint64_t cost)
{
    return token_bucket_deficit(rate->count, bucket, now_ns) <= scaled(rate, rate->capacity - cost);
}

/* The same for a cost of 1, without multiplying. */
static inline bool token_bucket_fits_one(const struct rate *rate, struct token_bucket bucket,
                                         uint64_t now_ns)
{
    return sub_floored(bucket.full_ns, now_ns) + (bucket.excess < rate->tolerance.excess) <=
           rate->tolerance.ns;
}

static inline uint64_t token_bucket_remaining(const struct rate *rate, struct token_bucket bucket,
                                              uint64_t now_ns)
{
    uint128 used = div_up(token_bucket_deficit(rate->count, bucket, now_ns), rate->period_ns);
    return rate->capacity - (uint64_t)min_u128(used, rate->capacity);
}

static inline uint64_t token_bucket_wait(const struct rate *rate, struct token_bucket bucket,
                                         uint64_t now_ns, uint64_t cost)
{
    uint128 deficit = token_bucket_deficit(rate->count, bucket, now_ns);
    uint128 tolerated = scaled(rate, rate->capacity - cost);
    return deficit > tolerated ? (uint64_t)div_up(deficit - tolerated, rate->count) : 0;
}

static inline struct token_bucket token_bucket_spend(const struct rate *rate,
                                                     struct token_bucket bucket, uint64_t now_ns,
                                                     uint64_t cost)
{
    uint128 deficit = token_bucket_deficit(rate->count, bucket, now_ns);
    return token_bucket_with_deficit(rate, deficit + scaled(rate, cost), now_ns);
}

/* The same for a cost of 1 that fits, without dividing. */
static inline struct token_bucket
token_bucket_spend_one(const struct rate *rate, struct token_bucket bucket, uint64_t now_ns)
{
    bool full = bucket.full_ns <= now_ns;
    uint64_t excess = (full ? 0 : bucket.excess) + rate->interval.excess;
    bool carry = excess >= rate->count;
    return (struct token_bucket){max_u64(bucket.full_ns, now_ns) + rate->interval.ns - carry,
                                 excess - (carry ? rate->count : 0)};
}

/*
 * The time at which to record the take of a waiter that was due at `due_ns` but woke at `now_ns`.
 * Dating it back, by one interval at most, keeps late wake-ups from lowering the rate.
 *
 * If the bucket became full just then, the take is dated one nanosecond earlier still. Otherwise
 * the fraction by which `due_ns` was rounded up would be lost.
 */
static inline uint64_t token_bucket_backdate(const struct rate *rate, struct token_bucket bucket,
                                             uint64_t due_ns, uint64_t now_ns)
{
    uint64_t earliest_ns = sub_floored(now_ns, rate->period_ns / rate->count);
    uint64_t time_ns = max_u64(min_u64(due_ns, now_ns), earliest_ns);
    return time_ns == bucket.full_ns && time_ns > earliest_ns ? time_ns - 1 : time_ns;
}

/* A bucket does not record its takes, and may have been full at some time since this one. So the
 * refund is only what certainly still counts: the cost minus all that has refilled since. */
static inline struct token_bucket token_bucket_refund(const struct rate *rate,
                                                      struct token_bucket bucket, uint64_t now_ns,
                                                      uint64_t cost, uint64_t taken_ns)
{
    uint128 deficit = token_bucket_deficit(rate->count, bucket, now_ns);
    uint128 back = scaled(rate, cost);
    if (taken_ns != MOST_RECENT)
        back -=
            taken_ns <= now_ns ? min_u128((uint128)(now_ns - taken_ns) * rate->count, back) : back;
    return token_bucket_with_deficit(rate, deficit - min_u128(back, deficit), now_ns);
}

/* The bucket with the same deficit, which refills at this rate from `now_ns` on. Until then it
 * refilled at `old_count` a period. */
static inline struct token_bucket token_bucket_convert(const struct rate *rate,
                                                       struct token_bucket bucket, uint64_t now_ns,
                                                       uint64_t old_count)
{
    return token_bucket_with_deficit(rate, token_bucket_deficit(old_count, bucket, now_ns), now_ns);
}

static inline const char *token_bucket_validate_burst(const penstock_limit *limit)
{
    if (limit->count == 0)
        return "with a count of 0 the burst never refills; drop it or raise the count";
    if ((uint128)limit->capacity * (uint64_t)limit->period_ns > (uint128)limit->count * CENTURY_NS)
        return "the bucket takes over 100 years to fill; lower the burst";
    return NULL;
}

static inline int64_t token_bucket_longest_wait_ns(const penstock_limit *limit, uint64_t cost)
{
    if (limit->count == 0)
        return limit->period_ns;
    return capped_i64(div_up((uint128)cost * (uint64_t)limit->period_ns, limit->count));
}

static inline int64_t token_bucket_shortest_wait_ns(const penstock_limit *limit, uint64_t cost)
{
    return capped_i64((uint128)cost * (uint64_t)limit->period_ns / limit->count);
}

static const struct algorithm_traits token_bucket_traits = {
    .spellings = {"token-bucket", "token-buckets"},
    .period_phrase = "every",
    .validate_burst = token_bucket_validate_burst,
    .state_depends_on_count = true,
    .longest_wait_ns = token_bucket_longest_wait_ns,
    .shortest_wait_ns = token_bucket_shortest_wait_ns,
};

#endif
