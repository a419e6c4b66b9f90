/* A take of cost 1 from a state that its slot holds whole, in a few additions and comparisons. The
 * fast paths of allow.c and decide.c are built on it. */
#ifndef PENSTOCK_TABLE_FAST_TAKE_H
#define PENSTOCK_TABLE_FAST_TAKE_H

#include "table/encoding.h"

/* Where a key would be, worked out before any lock is taken. */
struct key_location {
    uint64_t key_hash;
    uint32_t rebuilds;
    struct candidates candidates; /* NULL for the empty key, whose slot the limiter remembers */
};

FAST struct key_location locate(const struct table *table, const struct table_limiter *limiter,
                                uint64_t key_hash)
{
    uint64_t tag = tag_of(limiter, key_hash);
    uint32_t rebuilds = rebuild_count(table);
    struct segment segment = segment_for(table, tag);
    struct bucket *first = bucket_at(table, segment, first_index(segment, tag)), *second = first;
    /* In a small table nearly every key is in its first bucket, and all is in the cache. */
    if (segment.page_count > 2)
        second = bucket_at(table, segment, second_index(segment, tag));
    return (struct key_location){key_hash, rebuilds, {{first, second}}};
}

FAST void prefetch(const struct table *table, const struct key_location *location)
{
    bucket_prefetch(location->candidates.buckets[0]);
    bucket_prefetch(location->candidates.buckets[1]);
    __builtin_prefetch(&table->stripes[stripe_for(table, location->key_hash)], 1);
}

/* Needs the stripe's lock. NULL does not mean that the key has no state. */
FAST struct state *find_at_location(const struct table *table, const struct key_location *location,
                                    uint64_t tag)
{
    return UNLIKELY(location->rebuilds != rebuild_count(table))
               ? NULL
               : candidates_find(location->candidates, tag);
}

enum outcome {
    REFUSED,
    ALLOWED,
    UNDECIDED, /* it needs the general path */
};

FAST enum outcome take_from_bucket(const struct rate *rate, struct state_words *state,
                                   uint64_t now_ns)
{
    struct token_bucket bucket = {state->until_ns, state->value};
    if (!token_bucket_fits_one(rate, bucket, now_ns))
        return REFUSED;
    bucket = token_bucket_spend_one(rate, bucket, now_ns);
    *state = (struct state_words){bucket.full_ns, bucket.excess};
    return ALLOWED;
}

FAST enum outcome take_from_window(const struct rate *rate, struct state_words *state,
                                   uint64_t now_ns)
{
    struct fixed_window window =
        fixed_window_at(rate, (struct fixed_window){state->until_ns, state->value}, now_ns);
    if (UNLIKELY(!window.end_ns || window_is_carried(window.end_ns)))
        return UNDECIDED;
    if (!fixed_window_fits(rate, window, 1))
        return REFUSED;
    *state = (struct state_words){window.end_ns, window.used + 1};
    return ALLOWED;
}

FAST enum outcome take_from_counter(const struct rate *rate, struct state_words *state,
                                    uint64_t now_ns)
{
    struct sliding_counter counter = counter_in(rate, state->until_ns, state->value);
    if (counter.current >= COUNTER_FULL - 1 || counter.previous == COUNTER_FULL)
        return UNDECIDED;
    counter = sliding_counter_at(rate, counter, now_ns);
    if (!sliding_counter_fits(rate, counter, now_ns, 1))
        return REFUSED;
    *state = (struct state_words){counter.end_ns + rate->period_ns, counter_value(counter) + 1};
    return ALLOWED;
}

/* Takes from a state that has no chunk. Its value comes without the limit's index and the flags. */
FAST enum outcome take_from_words(const struct rate *rate, struct state_words *state,
                                  uint64_t now_ns)
{
    switch ((enum algorithm)__builtin_expect(rate->algorithm, DEFAULT_ALGORITHM)) {
    case TOKEN_BUCKET:
        return take_from_bucket(rate, state, now_ns);
    case FIXED_WINDOW:
        return take_from_window(rate, state, now_ns);
    case SLIDING_COUNTER:
        return take_from_counter(rate, state, now_ns);
    case SLIDING_LOG: /* It needs calls, which allow.c makes apart. */
        break;
    }
    return UNDECIDED;
}

/* Changes nothing. If the take is allowed, `after` receives the state to store. */
FAST enum outcome take_from_state(const struct table_limiter *limiter, const struct state *stored,
                                  uint64_t now_ns, struct state_words *after)
{
    *after = words_of(stored);
    uint64_t upper_bits = after->value >> VALUE_BITS;
    if (UNLIKELY((upper_bits & ~(uint64_t)(REFUSED_FLAG | PROTECTED_FLAG)) != limiter->limit_index))
        return UNDECIDED;
    upper_bits = after->until_ns > now_ns ? upper_bits : upper_bits & ~(uint64_t)REFUSED_FLAG;
    after->value &= USAGE_MAX;
    enum outcome outcome = take_from_words(&limiter->rate, after, now_ns);
    after->value |= upper_bits << VALUE_BITS;
    return outcome;
}

FAST void change_words(const struct change *change, struct state *stored, struct state_words to)
{
    change_save(change, stored, sizeof *stored);
    memcpy(stored, &to, sizeof to);
}

/* A refusal changes nothing but the flag that has the key evicted last. One store needs no journal.
 */
FAST void mark_refused(struct state *stored)
{
    if (!stored->refused)
        stored->refused = true;
}

FAST void mark_for_sync(struct stripe *stripe)
{
    atomic_store_explicit(&stripe->needs_sync, true, memory_order_relaxed);
}

#endif
