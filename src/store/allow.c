/* The short cut for the commonest call: a take of cost 1, on the store's clock, with no decision to
 * report and no ban about. Whatever else turns up goes the long way, through decide.c, and the
 * tests hold the two to the same answers. */
#include "store/decide.h"

#include "store/room.h"
#include "store/use.h"

#define FAST __attribute__((always_inline)) static inline
#define SLOW __attribute__((noinline)) static

enum outcome {
    REFUSED,
    ALLOWED,
    UNDECIDED,
};

enum {
    RUN = 64, /* how many keys of a batch are fetched together, and share a reading of the clock */
};

/* Where a key would be, worked out before any lock is taken. */
struct approach {
    uint64_t key_hash;
    uint32_t segment;
    struct bucket *first;
};

FAST struct approach approach(const struct table *table, const struct table_limiter *limiter,
                              uint64_t key_hash)
{
    uint64_t tag = tag_for(key_hash, atomic_load_explicit(&limiter->salt, memory_order_relaxed));
    uint32_t segment = segment_for(table, key_hash);
    struct column column = column_of(table, segment);
    struct bucket *first = first_bucket(column, tag);
    bucket_prefetch(first);
    /* In a small table nearly every key is in its first bucket, and the second would only push it
     * out of the cache. */
    if (column.buckets > 2 * PAGE_BUCKETS) {
        bucket_prefetch(hand_for(column, tag).buckets[1]);
        __builtin_prefetch(&table->segments[segment], 1);
    }
    return (struct approach){key_hash, segment, first};
}

/* A state as two plain words. The compiler takes bit-fields apart into single bytes, and reading a
 * word that was written in pieces stalls the processor. */
struct words {
    uint64_t until_ns, value;
};

enum {
    VALUE_BITS = 46,
    REFUSED_MARK = LIMITS_MAX, /* the flag just above the limit's number */
};

/* For the algorithms whose whole state is in the slot. */
FAST enum outcome take_from(const struct rate *rate, struct words *state, uint64_t now)
{
    if (__builtin_expect(rate->algorithm == PENSTOCK_TOKEN_BUCKET, true)) {
        struct token_bucket bucket = {state->until_ns, state->value};
        if (!token_bucket_fits(rate, bucket, now, 1))
            return REFUSED;
        bucket = token_bucket_spend_one(rate, bucket, now);
        state->until_ns = bucket.full_ns;
        state->value = bucket.less;
        return ALLOWED;
    }
    if (rate->algorithm == PENSTOCK_FIXED_WINDOW) {
        struct fixed_window window =
            fixed_window_at(rate, (struct fixed_window){state->until_ns, state->value}, now);
        if (!fixed_window_fits(rate, window, 1))
            return REFUSED;
        state->until_ns = window.end_ns;
        state->value = window.used + 1;
        return ALLOWED;
    }
    struct sliding_counter counter = counter_in(rate, state->until_ns, state->value);
    if (rate->algorithm == PENSTOCK_SLIDING_LOG || counter.current >= COUNTER_FULL - 1 ||
        counter.previous == COUNTER_FULL)
        return UNDECIDED;
    counter = sliding_counter_at(rate, counter, now);
    if (!sliding_counter_fits(rate, counter, now, 1))
        return REFUSED;
    state->until_ns = counter.end_ns + rate->period_ns;
    state->value = counter_value(counter) + 1;
    return ALLOWED;
}

/* A refusal changes nothing but the mark that spares the key from eviction. */
FAST enum outcome refuse(struct table *table, const struct table_limiter *limiter, uint32_t segment,
                         struct state *stored)
{
    if (limiter->rate.ban_ns)
        return UNDECIDED;
    if (!stored->refused) {
        stored->refused = true; /* One store, which needs no journal. */
        note_refusal(&table->segments[segment]);
    }
    return REFUSED;
}

SLOW enum outcome take_from_log(struct table *table, const struct table_limiter *limiter,
                                uint32_t segment, struct state *stored, uint64_t now)
{
    /* A full log is refused from its first chunk, without the cache miss on its last. */
    const struct chunk *first = stored->chunked ? chunk_at(table->chunks, stored->value) : NULL;
    if (first && first->used >= limiter->rate.count &&
        first->entries[first->begin % CHUNK_ENTRIES].expiry_ns > now)
        return refuse(table, limiter, segment, stored);

    struct sliding_log log = log_view(table, stored);
    uint64_t held = log.used;
    if (stored->until_ns <= now)
        log.used = 0;
    sliding_log_at(&log, now);
    if (!sliding_log_fits(&limiter->rate, &log, 1))
        return log.used == held ? refuse(table, limiter, segment, stored) : UNDECIDED;

    struct change change = change_begin(table, segment);
    struct state state = *stored;
    if (log_is_full(&log))
        pk_room_reserve_chunk(&change, segment);
    if (log.used != held) {
        pk_log_trim(&change, segment, &state, &log);
        log = log_view(table, &state);
    }
    pk_log_append(&change, segment, &state, &log,
                  (struct log_entry){now + limiter->rate.period_ns, 1});
    state.refused = state.refused && stored->until_ns > now;
    change_state(&change, stored, state);
    change_commit(&change);
    return ALLOWED;
}

SLOW enum outcome take_first(struct table *table, const struct table_limiter *limiter,
                             uint32_t segment, uint64_t tag, uint64_t now)
{
    struct words words = {0};
    if (take_from(&limiter->rate, &words, now) == UNDECIDED)
        words = (struct words){now + limiter->rate.period_ns, 1};
    struct state state = {words.until_ns, words.value, .limit = limiter->limit_row};
    struct change change = change_begin(table, segment);
    bool placed = pk_room_reserve(&change, segment, 1) == PENSTOCK_OK &&
                  pk_slot_claim(&change, segment, tag, state).state;
    change_end(&change);
    return placed ? ALLOWED : UNDECIDED;
}

FAST enum outcome take_locked(struct table *table, const struct table_limiter *limiter,
                              const struct approach *to, uint64_t clock_ns)
{
    struct segment *segment = &table->segments[to->segment];
    uint64_t now = max_u64(clock_ns, segment->clock_ns);
    uint64_t tag =
        tag_for(to->key_hash, atomic_load_explicit(&limiter->salt, memory_order_relaxed));
    if (__builtin_expect(
            limiter->epoch != table->header->epoch || !limiter->rate.count ||
                max_u64(atomic_load_explicit(&limiter->name->time_ns, memory_order_relaxed),
                        segment->banned_until_ns) > now,
            false))
        return UNDECIDED;
    segment->clock_ns = now;

    /* A tag is nowhere but in its own slot, so a match proves the bucket right even if the segment
     * has grown since it was picked. */
    unsigned index = bucket_index_of(to->first, tag);
    struct state *stored = __builtin_expect(index < BUCKET_SLOTS, true)
                               ? &to->first->states[index]
                               : table_find(table, to->segment, tag).state;
    if (__builtin_expect(!stored, false))
        return take_first(table, limiter, to->segment, tag, now);
    struct words state;
    memcpy(&state, stored, sizeof state);
    uint64_t marks = state.value >> VALUE_BITS;
    bool is_plain = (marks & ~(uint64_t)REFUSED_MARK) == limiter->limit_row;
    marks = state.until_ns > now ? marks : limiter->limit_row;
    state.value &= USE_MAX;
    enum outcome outcome =
        __builtin_expect(is_plain, true) ? take_from(&limiter->rate, &state, now) : UNDECIDED;
    if (outcome == REFUSED)
        return refuse(table, limiter, to->segment, stored);
    if (outcome == UNDECIDED)
        return limiter->rate.algorithm == PENSTOCK_SLIDING_LOG &&
                       stored->limit == limiter->limit_row
                   ? take_from_log(table, limiter, to->segment, stored, now)
                   : UNDECIDED;
    state.value |= marks << VALUE_BITS;
    struct change change = change_begin(table, to->segment);
    change_save(&change, stored, sizeof *stored);
    memcpy(stored, &state, sizeof state);
    change_commit(&change);
    return ALLOWED;
}

FAST bool take(struct table *table, struct table_limiter *limiter, const struct approach *to,
               uint64_t clock_ns)
{
    table_lock *lock = &table->segments[to->segment].lock;
    if (__builtin_expect(!lock_try(table, lock), false) && pk_lock_wait(table, lock) != PENSTOCK_OK)
        return false;
    enum outcome outcome = take_locked(table, limiter, to, clock_ns);
    lock_release(lock);
    return __builtin_expect(outcome != UNDECIDED, true)
               ? outcome == ALLOWED
               : pk_table_take_one(limiter, to->key_hash, clock_ns);
}

/* Without a key there is nothing to hash or fetch, and the bucket is where it was last time. */
SLOW bool allow_without_key(struct table *table, struct table_limiter *limiter)
{
    uint64_t key_hash = limiter->base.keyless_hash;
    struct approach to = {key_hash, segment_for(table, key_hash),
                          atomic_load_explicit(&limiter->keyless_bucket, memory_order_relaxed)};
    if (__builtin_expect(!to.first, false)) {
        to = approach(table, limiter, key_hash);
        atomic_store_explicit(&limiter->keyless_bucket, to.first, memory_order_relaxed);
    }
    return take(table, limiter, &to, table_now(table));
}

/* The clock is read last, so that its cost is hidden behind the fetches. */
SLOW bool allow_with_key(struct table *table, struct table_limiter *limiter, const void *key,
                         size_t key_size)
{
    struct approach to = approach(table, limiter, siphash(limiter->base.name_key, key, key_size));
    return take(table, limiter, &to, table_now(table));
}

bool pk_table_allow(penstock_limiter *base, const void *key, size_t key_size)
{
    struct table_limiter *limiter = (struct table_limiter *)base;
    return key_size ? allow_with_key(table_of(base), limiter, key, key_size)
                    : allow_without_key(table_of(base), limiter);
}

/* Taking a lock waits for the address translation of every fetch before it. So a run of keys is
 * hashed, then fetched in one go, which lets their translations overlap, and only then decided. */
size_t pk_table_allow_batch(penstock_limiter *base, const penstock_key *keys, size_t count,
                            bool *allowed)
{
    struct table_limiter *limiter = (struct table_limiter *)base;
    struct table *table = table_of(base);
    size_t passed = 0;
    for (size_t start = 0; start < count; start += RUN) {
        const penstock_key *key = keys + start;
        size_t size = min_u64(count - start, RUN);
        struct approach run[RUN];
        for (size_t i = 0; i < size; i++)
            run[i].key_hash = limiter_hash(base, key[i].bytes, key[i].bytes ? key[i].size : 0);
        for (size_t i = 0; i < size; i++)
            run[i] = approach(table, limiter, run[i].key_hash);
        uint64_t clock_ns = table_now(table);
        for (size_t i = 0; i < size; i++) {
            allowed[start + i] =
                (key[i].bytes || !key[i].size) && take(table, limiter, &run[i], clock_ns);
            passed += allowed[start + i];
        }
    }
    return passed;
}
