/* The short cut for the commonest call: a take of cost 1, on the store's clock, for a key that has
 * a slot, with no decision to report. Whatever else turns up goes the long way, through decide.c,
 * and the tests hold the two to the same answers. */
#include "store/decide.h"

#include "store/use.h"

#define FAST __attribute__((always_inline)) static inline

enum outcome {
    REFUSED,
    ALLOWED,
    UNDECIDED,
};

enum {
    BATCH_KEYS = 32 /* about as many fetches as a processor keeps in flight */
};

/* Where a key would be, worked out before any lock is taken. */
struct approach {
    uint64_t key_hash;
    uint64_t salt;
    uint32_t segment;
    uint32_t buckets;
    struct hand hand;
};

FAST struct approach approach(const struct table *table, const struct table_limiter *limiter,
                              const void *key, size_t key_size)
{
    uint64_t key_hash = limiter_hash(&limiter->base, key, key_size);
    uint64_t salt = atomic_load_explicit(&limiter->salt, memory_order_relaxed);
    uint32_t segment = segment_for(table, key_hash);
    struct column column = column_of(table, segment);
    struct hand hand = hand_for(column, tag_for(key_hash, salt));
    if (key_size) {
        hand_prefetch(hand);
        __builtin_prefetch(&table->segments[segment], 1);
    }
    return (struct approach){key_hash, salt, segment, column.buckets, hand};
}

FAST enum outcome take_from(const struct rate *rate, struct state *state, uint64_t now)
{
    if (rate->algorithm == PENSTOCK_TOKEN_BUCKET) {
        struct token_bucket bucket = bucket_in(*state);
        if (!token_bucket_fits(rate, bucket, now, 1))
            return REFUSED;
        bucket = token_bucket_spend_one(rate, bucket, now);
        state->until_ns = bucket.full_ns;
        state->value = bucket.less;
        return ALLOWED;
    }
    if (rate->algorithm == PENSTOCK_FIXED_WINDOW) {
        struct fixed_window window = fixed_window_at(rate, window_in(*state), now);
        if (!fixed_window_fits(rate, window, 1))
            return REFUSED;
        state->until_ns = window.end_ns;
        state->value = window.used + 1;
        return ALLOWED;
    }
    if (rate->algorithm == PENSTOCK_SLIDING_LOG || state->chunked)
        return UNDECIDED;
    struct sliding_counter counter = counter_in(rate, *state);
    if (counter.current >= COUNTER_FULL - 1 || counter.previous == COUNTER_FULL)
        return UNDECIDED;
    counter = sliding_counter_at(rate, counter, now);
    if (!sliding_counter_fits(rate, counter, now, 1))
        return REFUSED;
    state->until_ns = counter.end_ns + rate->period_ns;
    state->value = counter_value(counter) + 1;
    return ALLOWED;
}

FAST enum outcome take_locked(struct table *table, const struct table_limiter *limiter,
                              const struct approach *to, uint64_t clock_ns)
{
    struct segment *segment = &table->segments[to->segment];
    uint64_t now = max_u64(clock_ns, segment->clock_ns);
    if (column_of(table, to->segment).buckets != to->buckets ||
        atomic_load_explicit(&limiter->salt, memory_order_relaxed) != to->salt ||
        limiter->epoch != table->header->epoch || !limiter->rate.count ||
        atomic_load_explicit(&limiter->name->time_ns, memory_order_relaxed) > now ||
        segment->banned_until_ns > now)
        return UNDECIDED;
    struct state *stored = hand_find(to->hand, tag_for(to->key_hash, to->salt)).state;
    if (!stored || stored->limit != limiter->limit_row)
        return UNDECIDED;

    struct state state = *stored;
    bool was_refused = state.refused & (state.until_ns > now);
    enum outcome outcome = take_from(&limiter->rate, &state, now);
    if (outcome == UNDECIDED || (outcome == REFUSED && limiter->rate.ban_ns))
        return UNDECIDED;
    state.refused = was_refused | (outcome == REFUSED);
    if (outcome == REFUSED && !was_refused)
        note_refusal(segment);
    segment->clock_ns = now;
    struct change change = change_begin(table, to->segment);
    change_state(&change, stored, state);
    change_commit(&change);
    return outcome;
}

FAST bool take(struct table *table, struct table_limiter *limiter, const struct approach *to,
               uint64_t clock_ns)
{
    table_lock *lock = &table->segments[to->segment].lock;
    if (lock_try(table, lock)) {
        enum outcome outcome = take_locked(table, limiter, to, clock_ns);
        lock_release(lock);
        if (outcome != UNDECIDED)
            return outcome == ALLOWED;
    }
    return pk_table_take_one(limiter, to->key_hash, clock_ns);
}

/* The clock is read last, so that its cost is hidden behind the fetches. */
bool pk_table_allow(penstock_limiter *base, const void *key, size_t key_size)
{
    struct table_limiter *limiter = (struct table_limiter *)base;
    struct table *table = table_of(base);
    struct approach to = approach(table, limiter, key, key_size);
    return take(table, limiter, &to, table_now(table));
}

size_t pk_table_allow_batch(penstock_limiter *base, const penstock_key *keys, size_t count,
                            bool *allowed)
{
    struct table_limiter *limiter = (struct table_limiter *)base;
    struct table *table = table_of(base);
    size_t passed = 0;
    for (size_t start = 0; start < count; start += BATCH_KEYS) {
        struct approach to[BATCH_KEYS];
        size_t size = min_u64(count - start, BATCH_KEYS);
        for (size_t i = 0; i < size; i++) {
            penstock_key key = keys[start + i];
            allowed[start + i] = key.bytes || !key.size;
            to[i] = approach(table, limiter, key.bytes, key.bytes ? key.size : 0);
        }
        uint64_t clock_ns = table_now(table);
        for (size_t i = 0; i < size; i++) {
            allowed[start + i] = allowed[start + i] && take(table, limiter, &to[i], clock_ns);
            passed += allowed[start + i];
        }
    }
    return passed;
}
