/*
 * The fast path, for the most common call: a take of cost 1 on the store's clock, for a key that is
 * not banned, with no decision to report. Any other case falls back to the general path in
 * decide.c. The tests check that the two paths give the same answers.
 */
#include "table/fast_take.h"
#include "table/limiter.h"

#define SLOW __attribute__((noinline)) static

enum {
    BATCH_KEYS = 64, /* so many keys are fetched together, and share a reading of the clock */
};

FAST enum outcome refuse(const struct table_limiter *limiter, struct state *stored)
{
    if (limiter->rate.ban_ns)
        return UNDECIDED;
    mark_refused(stored);
    return REFUSED;
}

FAST enum outcome take_from_slot(struct table *table, const struct table_limiter *limiter,
                                 uint32_t stripe, struct state *stored, uint64_t now_ns)
{
    struct state_words state;
    enum outcome outcome = take_from_state(limiter, stored, now_ns, &state);
    if (outcome != ALLOWED)
        return outcome == REFUSED ? refuse(limiter, stored) : UNDECIDED;
    struct change change = change_begin(table, stripe);
    change_words(&change, stored, state);
    change_commit(&change);
    if (rate_is_quota(&limiter->rate))
        mark_for_sync(&table->stripes[stripe]);
    return ALLOWED;
}

FAST enum outcome take_from_log(struct table *table, const struct table_limiter *limiter,
                                uint32_t stripe, struct state *stored, uint64_t now_ns)
{
    if (stored->limit != limiter->limit_index)
        return UNDECIDED;
    /* The first chunk is enough to refuse a full log, which saves a cache miss on the last. */
    const struct chunk *first = stored->chunked ? chunk_at(chunks_of(table), stored->value) : NULL;
    if (first && first->used >= limiter->rate.count &&
        first->entries[first->begin % CHUNK_ENTRIES].expiry_ns > now_ns)
        return refuse(limiter, stored);

    struct sliding_log log = log_view(table, stored);
    uint64_t held = log.used;
    if (stored->until_ns <= now_ns)
        log.used = 0;
    sliding_log_at(&log, now_ns);
    if (!sliding_log_fits(&limiter->rate, &log, 1))
        return log.used == held ? refuse(limiter, stored) : UNDECIDED;

    if (log_is_full(&log) && !stripe_has_chunk(&table->stripes[stripe]))
        return UNDECIDED;
    struct change change = change_begin(table, stripe);
    change_save(&change, stored, sizeof *stored);
    if (stored->until_ns <= now_ns)
        stored->refused = false;
    if (log.used != held) {
        pk_log_trim(&change, stripe, stored, &log);
        log = log_view(table, stored);
    }
    pk_log_append(&change, stripe, stored, &log,
                  (struct log_entry){now_ns + limiter->rate.period_ns, 1});
    change_commit(&change);
    return ALLOWED;
}

/* The state of a new key after its first take, which always fits. It is all zeros if only the
 * general path can make it. */
FAST struct state_words first_state(const struct rate *rate, uint64_t now_ns)
{
    struct state_words words = {0};
    if (rate->algorithm == SLIDING_LOG)
        return (struct state_words){now_ns + rate->period_ns, 1};
    take_from_words(rate, &words, now_ns);
    return words;
}

SLOW enum outcome take_first(struct table *table, const struct table_limiter *limiter,
                             uint32_t stripe, uint64_t tag, uint64_t now_ns)
{
    struct state_words words = first_state(&limiter->rate, now_ns);
    if (!words.until_ns)
        return UNDECIDED;
    words.value |= (uint64_t)limiter->limit_index << VALUE_BITS;
    struct new_slot new = {tag, SLOT_USAGE, .state = {0}};
    memcpy(&new.state, &words, sizeof words);
    struct change change = change_begin(table, stripe);
    if (!pk_slot_add(&change, &new))
        return UNDECIDED;
    if (rate_is_quota(&limiter->rate))
        mark_for_sync(&table->stripes[stripe]);
    return ALLOWED;
}

/* Advances the stripe's clock to `clock_ns`. Returns false if the fast path does not apply: the
 * limiter has to be bound again, its name has seen a later time, or the store's upkeep is due. */
FAST bool set_clock(const struct table *table, const struct table_limiter *limiter,
                    struct stripe *stripe, uint64_t clock_ns)
{
    uint64_t now_ns = max_u64(clock_ns, stripe->clock_ns);
    if (!limiter_is_bound(limiter, table) ||
        atomic_load_explicit(&limiter->name->time_ns, memory_order_relaxed) > now_ns ||
        clock_ns >= atomic_load_explicit(&table->upkeep_ns, memory_order_relaxed))
        return false;
    stripe->clock_ns = now_ns;
    return true;
}

/* Needs the stripe's clock to be set. */
FAST bool may_be_banned(const struct table *table, const struct stripe *stripe, uint64_t key_hash)
{
    return UNLIKELY(stripe->banned_until_ns > stripe->clock_ns) &&
           ban_filter_matches(table, key_hash);
}

FAST enum outcome take_anywhere(struct table *table, struct table_limiter *limiter, uint32_t stripe,
                                uint64_t key_hash, struct state *stored)
{
    uint64_t now_ns = table->stripes[stripe].clock_ns, tag = tag_of(limiter, key_hash);
    if (!stored) {
        stored = table_find(table, tag);
        if (!stored)
            return take_first(table, limiter, stripe, tag, now_ns);
        if (key_hash == limiter->base.keyless_hash) {
            limiter->keyless_slot = stored;
            limiter->keyless_rebuilds = rebuild_count(table);
        }
    }
    return limiter->rate.algorithm == SLIDING_LOG
               ? take_from_log(table, limiter, stripe, stored, now_ns)
               : take_from_slot(table, limiter, stripe, stored, now_ns);
}

/* Handles the cases that `take` does not, and releases the lock that `take` took. `stored` is NULL
 * if `take` found no state. */
SLOW bool finish(struct table *table, struct table_limiter *limiter, uint64_t key_hash,
                 uint64_t clock_ns, struct state *stored)
{
    uint32_t number = stripe_for(table, key_hash);
    struct stripe *stripe = &table->stripes[number];
    bool applies =
        set_clock(table, limiter, stripe, clock_ns) && limiter->rate.count &&
        table_catch_up(table) &&
        !(may_be_banned(table, stripe, key_hash) && pk_ban_filter_confirm(table, key_hash));
    enum outcome outcome =
        applies ? take_anywhere(table, limiter, number, key_hash, stored) : UNDECIDED;
    lock_release(table, &stripe->lock);
    return outcome == UNDECIDED ? pk_table_take_one(limiter, key_hash) : outcome == ALLOWED;
}

SLOW bool wait_and_finish(struct table *table, struct table_limiter *limiter, uint64_t key_hash,
                          uint64_t clock_ns)
{
    return pk_lock_wait(table, &table->stripes[stripe_for(table, key_hash)].lock) &&
           finish(table, limiter, key_hash, clock_ns, NULL);
}

/* The key's state, if it is at the expected location. */
FAST struct state *state_at_location(const struct table *table, const struct table_limiter *limiter,
                                     const struct key_location *location)
{
    uint64_t tag = tag_of(limiter, location->key_hash);
    if (!location->candidates.buckets[0]) {
        struct state *slot = limiter->keyless_slot;
        return slot && limiter->keyless_rebuilds == rebuild_count(table) && slot_tag(slot) == tag
                   ? slot
                   : NULL;
    }
    return find_at_location(table, location, tag);
}

SLOW bool wake_and_return(const struct table *table, table_lock *lock, uint32_t waiters,
                          bool allowed)
{
    pk_lock_wake(table, lock, waiters);
    return allowed;
}

FAST bool release_and_return(const struct table *table, struct stripe *stripe, bool allowed)
{
    uint32_t waiters = lock_clear(&stripe->lock);
    return UNLIKELY(waiters) ? wake_and_return(table, &stripe->lock, waiters, allowed) : allowed;
}

/* Every call from here is a tail call, so the usual path saves no registers. A limit with a count
 * of 0 writes no state, and therefore always ends in `finish`. */
FAST bool take(struct table *table, struct table_limiter *limiter,
               const struct key_location *location, uint64_t clock_ns)
{
    uint32_t number = stripe_for(table, location->key_hash);
    struct stripe *stripe = &table->stripes[number];
    if (UNLIKELY(!lock_try(table, &stripe->lock)))
        return wait_and_finish(table, limiter, location->key_hash, clock_ns);
    if (UNLIKELY(!set_clock(table, limiter, stripe, clock_ns)))
        return finish(table, limiter, location->key_hash, clock_ns, NULL);
    struct state *stored = state_at_location(table, limiter, location);
    if (UNLIKELY(!stored || may_be_banned(table, stripe, location->key_hash)))
        return finish(table, limiter, location->key_hash, clock_ns, stored);
    enum outcome outcome = take_from_slot(table, limiter, number, stored, stripe->clock_ns);
    if (outcome == ALLOWED)
        return release_and_return(table, stripe, true);
    if (UNLIKELY(outcome == UNDECIDED))
        return finish(table, limiter, location->key_hash, clock_ns, stored);
    return release_and_return(table, stripe, false);
}

/* Without a key there is nothing to hash or fetch. */
SLOW bool allow_without_key(struct table_limiter *limiter)
{
    struct table *table = table_of(limiter);
    return take(table, limiter, &(struct key_location){.key_hash = limiter->base.keyless_hash},
                table_now(table));
}

/* The clock is read last, so that its cost is hidden behind the fetches. */
SLOW bool allow_with_key(struct table_limiter *limiter, const void *key, size_t key_size)
{
    struct table *table = table_of(limiter);
    struct key_location location =
        locate(table, limiter, siphash(limiter->base.name_key, key, key_size));
    if (!location.candidates.buckets[0])
        __builtin_unreachable();
    prefetch(table, &location);
    return take(table, limiter, &location, table_now(table));
}

bool pk_table_allow(penstock_limiter *base, const void *key, size_t key_size)
{
    struct table_limiter *limiter = (struct table_limiter *)base;
    return key_size ? allow_with_key(limiter, key, key_size) : allow_without_key(limiter);
}

/* The fetches come close together, so that the processor has many under way at once. */
FAST void locate_many(const struct table *table, const struct table_limiter *limiter,
                      const penstock_key *keys, size_t count, struct key_location *locations)
{
    uint64_t hashes[BATCH_KEYS];
    for (size_t i = 0; i < count; i += SIP_LANES)
        pk_siphash_many(limiter->base.name_key, keys + i, min_u64(count - i, SIP_LANES),
                        hashes + i);
    for (size_t i = 0; i < count; i++)
        locations[i] = locate(table, limiter, hashes[i]);
    for (size_t i = 0; i < count; i++)
        prefetch(table, &locations[i]);
}

/* Taking a lock waits for the address translations of all earlier prefetches. So every key is
 * located before any is decided, which lets their translations overlap. */
size_t pk_table_allow_batch(penstock_limiter *base, const penstock_key *keys, size_t count,
                            bool *allowed)
{
    struct table_limiter *limiter = (struct table_limiter *)base;
    size_t passed = 0;
    for (size_t start = 0; start < count; start += BATCH_KEYS) {
        struct table *table = table_of(limiter);
        const penstock_key *key = keys + start;
        size_t size = min_u64(count - start, BATCH_KEYS);
        struct key_location locations[BATCH_KEYS];
        locate_many(table, limiter, key, size, locations);
        uint64_t clock_ns = table_now(table);
        for (size_t i = 0; i < size; i++) {
            allowed[start + i] =
                (key[i].bytes || !key[i].size) && take(table, limiter, &locations[i], clock_ns);
            passed += allowed[start + i];
        }
    }
    return passed;
}
