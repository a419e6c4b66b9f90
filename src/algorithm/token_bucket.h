/*
 * The token bucket: a balance that starts at the burst and gains count / period continuously.
 *
 * The state is the instant at which the bucket is full again, to 1 / count of a nanosecond. Amounts
 * are "scaled": tokens times the period, so that a nanosecond refills exactly `count` of them.
 */
#ifndef PENSTOCK_ALGORITHM_TOKEN_BUCKET_H
#define PENSTOCK_ALGORITHM_TOKEN_BUCKET_H

#include "algorithm/rate.h"

/* Full at `full_ns` less `less` / count of a nanosecond. */
struct token_bucket {
    uint64_t full_ns;
    uint64_t less;
};

static inline uint128 scaled(const struct rate *rate, uint64_t tokens)
{
    return (uint128)tokens * rate->period_ns;
}

/* What the bucket lacks of being full, scaled, if it refills at `count` a period. */
static inline uint128 token_bucket_lack(uint64_t count, struct token_bucket bucket, uint64_t now)
{
    return bucket.full_ns > now ? (uint128)(bucket.full_ns - now) * count - bucket.less : 0;
}

/* The bucket that lacks this much at `now`, or is as deep in debt as it can be. */
static inline struct token_bucket token_bucket_lacking(const struct rate *rate, uint128 lack,
                                                       uint64_t now)
{
    uint128 most = scaled(rate, rate->capacity) + (uint128)rate->count * CENTURY_NS;
    struct exact_span span = exact_span_of(min_u128(lack, most), rate->count);
    return (struct token_bucket){now + span.ns, span.less};
}

static inline bool token_bucket_fits(const struct rate *rate, struct token_bucket bucket,
                                     uint64_t now, uint64_t cost)
{
    return token_bucket_lack(rate->count, bucket, now) <= scaled(rate, rate->capacity - cost);
}

/* The same for a cost of 1, without multiplying. */
static inline bool token_bucket_fits_one(const struct rate *rate, struct token_bucket bucket,
                                         uint64_t now)
{
    return sub_floored(bucket.full_ns, now) + (bucket.less < rate->tolerance.less) <=
           rate->tolerance.ns;
}

static inline uint64_t token_bucket_remaining(const struct rate *rate, struct token_bucket bucket,
                                              uint64_t now)
{
    uint128 used = div_up(token_bucket_lack(rate->count, bucket, now), rate->period_ns);
    return rate->capacity - (uint64_t)min_u128(used, rate->capacity);
}

static inline uint64_t token_bucket_wait(const struct rate *rate, struct token_bucket bucket,
                                         uint64_t now, uint64_t cost)
{
    uint128 lack = token_bucket_lack(rate->count, bucket, now);
    uint128 tolerated = scaled(rate, rate->capacity - cost);
    return lack > tolerated ? (uint64_t)div_up(lack - tolerated, rate->count) : 0;
}

static inline struct token_bucket
token_bucket_spend(const struct rate *rate, struct token_bucket bucket, uint64_t now, uint64_t cost)
{
    uint128 lack = token_bucket_lack(rate->count, bucket, now);
    return token_bucket_lacking(rate, lack + scaled(rate, cost), now);
}

/* The same for a cost of 1 that fits, without dividing. */
static inline struct token_bucket token_bucket_spend_one(const struct rate *rate,
                                                         struct token_bucket bucket, uint64_t now)
{
    bool full = bucket.full_ns <= now;
    uint64_t less = (full ? 0 : bucket.less) + rate->interval.less;
    bool carry = less >= rate->count;
    return (struct token_bucket){max_u64(bucket.full_ns, now) + rate->interval.ns - carry,
                                 less - (carry ? rate->count : 0)};
}

/* When to record a waiter that was due at `due` and woke at `now`, so that lateness does not add
 * up: at most one interval back. The nanosecond before it keeps the fraction of a bucket that
 * became full just then, which rounding `due` up would lose. */
static inline uint64_t token_bucket_backdate(const struct rate *rate, struct token_bucket bucket,
                                             uint64_t due, uint64_t now)
{
    uint64_t earliest = sub_floored(now, rate->period_ns / rate->count);
    uint64_t time = max_u64(min_u64(due, now), earliest);
    return time == bucket.full_ns && time > earliest ? time - 1 : time;
}

/* A bucket does not tell its uses apart, and may have been full since the take. So what surely
 * still counts of a take is its cost less all that has refilled since. */
static inline struct token_bucket token_bucket_refund(const struct rate *rate,
                                                      struct token_bucket bucket, uint64_t now,
                                                      uint64_t cost, uint64_t taken)
{
    uint128 lack = token_bucket_lack(rate->count, bucket, now);
    uint128 back = scaled(rate, cost);
    if (taken != MOST_RECENT)
        back -= taken <= now ? min_u128((uint128)(now - taken) * rate->count, back) : back;
    return token_bucket_lacking(rate, lack - min_u128(back, lack), now);
}

/* The same use, from `now` on under this rate in place of `old_count` a period. */
static inline struct token_bucket token_bucket_convert(const struct rate *rate,
                                                       struct token_bucket bucket, uint64_t now,
                                                       uint64_t old_count)
{
    return token_bucket_lacking(rate, token_bucket_lack(old_count, bucket, now), now);
}

#endif
