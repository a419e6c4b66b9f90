/* The fast path, for the most common call: a take of cost 1 on the store's clock, for a key that is
 * not banned, with no decision to report. Any other case falls back to the general path in
 * decide.c. The tests check that the two paths give the same answers. */
#include "table/table.h"

#include "table/fast_take.h"
#include "table/slots.h"

#define SLOW __attribute__((noinline)) static

enum {
    BATCH_KEYS = 64, /* so many keys are fetched together, and share a reading of the clock */
};

/* Where a key would be, worked out before any lock is taken. */
struct key_location {
    uint64_t key_hash;
    uint32_t segment;
    struct bucket *first;
    bool keyless; /* then `first` is unset, and the limiter's `keyless` slot is tried */
};

FAST struct key_location locate(const struct table *table, const struct table_limiter *limiter,
                                uint64_t key_hash)
{
    uint64_t tag = tag_of(limiter, key_hash);
    uint32_t segment = segment_for(table, key_hash);
    struct column column = column_of(table, segment);
    struct bucket *first = first_bucket(column, tag);
    bucket_prefetch(first);
    /* In a small table nearly every key is in its first bucket, so fetching the second would only
     * waste cache. */
    if (column.buckets > 2 * PAGE_BUCKETS) {
        bucket_prefetch(candidates_for(column, tag).buckets[1]);
        __builtin_prefetch(&table->segments[segment], 1);
    }
    return (struct key_location){key_hash, segment, first, false};
}

FAST enum outcome refuse(struct table *table, const struct table_limiter *limiter, uint32_t segment,
                         struct state *stored)
{
    if (limiter->rate.ban_ns)
        return UNDECIDED;
    mark_refused(table, segment, stored);
    return REFUSED;
}

FAST enum outcome take_from_slot(struct table *table, const struct table_limiter *limiter,
                                 uint32_t segment, struct state *stored, uint64_t now_ns)
{
    struct state_words state;
    enum outcome outcome = take_from_state(limiter, stored, now_ns, &state);
    if (outcome != ALLOWED)
        return outcome == REFUSED ? refuse(table, limiter, segment, stored) : UNDECIDED;
    struct change change = change_begin(table, segment);
    change_words(&change, stored, state);
    change_commit(&change);
    return ALLOWED;
}

FAST enum outcome take_from_log(struct table *table, const struct table_limiter *limiter,
                                uint32_t segment, struct state *stored, uint64_t now_ns)
{
    if (stored->limit != limiter->limit_index)
        return UNDECIDED;
    /* The first chunk is enough to refuse a full log, which saves a cache miss on the last. */
    const struct chunk *first = stored->chunked ? chunk_at(table->chunks, stored->value) : NULL;
    if (first && first->used >= limiter->rate.count &&
        first->entries[first->begin % CHUNK_ENTRIES].expiry_ns > now_ns)
        return refuse(table, limiter, segment, stored);

    struct sliding_log log = log_view(table, stored);
    uint64_t held = log.used;
    if (stored->until_ns <= now_ns)
        log.used = 0;
    sliding_log_at(&log, now_ns);
    if (!sliding_log_fits(&limiter->rate, &log, 1))
        return log.used == held ? refuse(table, limiter, segment, stored) : UNDECIDED;

    struct change change = change_begin(table, segment);
    if (log_is_full(&log)) {
        pk_reserve_chunk(&change, segment);
        if (compaction_is_due(table))
            return UNDECIDED;
    }
    change_save(&change, stored, sizeof *stored);
    if (stored->until_ns <= now_ns)
        stored->refused = false;
    if (log.used != held) {
        pk_log_trim(&change, segment, stored, &log);
        log = log_view(table, stored);
    }
    pk_log_append(&change, segment, stored, &log,
                  (struct log_entry){now_ns + limiter->rate.period_ns, 1});
    change_commit(&change);
    return ALLOWED;
}

/* The state of a new key after its first take, which always fits. It is all zeros if only the
 * general path can make it. */
FAST struct state_words first_state(const struct rate *rate, uint64_t now_ns)
{
    struct state_words words = {0};
    switch (rate->algorithm) {
    case PENSTOCK_TOKEN_BUCKET:
    case PENSTOCK_FIXED_WINDOW:
    case PENSTOCK_SLIDING_COUNTER:
        take_from_words(rate, &words, now_ns);
        break;
    case PENSTOCK_SLIDING_LOG:
        words = (struct state_words){now_ns + rate->period_ns, 1};
        break;
    case PENSTOCK_CONCURRENT:
        break;
    }
    return words;
}

SLOW enum outcome take_first(struct table *table, const struct table_limiter *limiter,
                             uint32_t segment, uint64_t tag, uint64_t now_ns)
{
    struct state_words words = first_state(&limiter->rate, now_ns);
    if (!words.until_ns)
        return UNDECIDED;
    words.value |= (uint64_t)limiter->limit_index << VALUE_BITS;
    struct state state;
    memcpy(&state, &words, sizeof state);
    struct change change = change_begin(table, segment);
    bool placed = pk_reserve_slots(&change, segment, 1) == PENSTOCK_OK &&
                  !compaction_is_due(table) &&
                  (!table->segments[segment].banned_until_ns ||
                   pk_slot_is_available(&change, segment, tag)) &&
                  pk_slot_insert(&change, segment, tag, state).state;
    change_end(&change);
    return placed ? ALLOWED : UNDECIDED;
}

/* Advances the segment's clock to `clock_ns`. Returns false if the fast path does not apply,
 * because the limiter's records are stale or its name has seen a later time. */
FAST bool set_clock(const struct table *table, const struct table_limiter *limiter,
                    struct segment *segment, uint64_t clock_ns)
{
    uint64_t now_ns = max_u64(clock_ns, segment->clock_ns);
    if (limiter->generation != table->header->generation ||
        atomic_load_explicit(&limiter->name->time_ns, memory_order_relaxed) > now_ns)
        return false;
    segment->clock_ns = now_ns;
    return true;
}

/* Needs the segment's clock to be set. */
FAST bool may_be_banned(const struct table *table, const struct segment *segment, uint64_t key_hash)
{
    return UNLIKELY(segment->banned_until_ns > segment->clock_ns) &&
           ban_filter_matches(table, segment_for(table, key_hash), key_hash);
}

FAST enum outcome take_anywhere(struct table *table, struct table_limiter *limiter,
                                uint32_t segment, uint64_t key_hash, struct state *stored)
{
    uint64_t now_ns = table->segments[segment].clock_ns, tag = tag_of(limiter, key_hash);
    if (!stored) {
        struct slot slot = table_find(table, segment, tag);
        if (!slot.state)
            return take_first(table, limiter, segment, tag, now_ns);
        if (key_hash == limiter->base.keyless_hash)
            limiter->keyless = slot;
        stored = slot.state;
    }
    switch (limiter->rate.algorithm) {
    case PENSTOCK_SLIDING_LOG:
        return take_from_log(table, limiter, segment, stored, now_ns);
    case PENSTOCK_TOKEN_BUCKET:
    case PENSTOCK_FIXED_WINDOW:
    case PENSTOCK_SLIDING_COUNTER:
    case PENSTOCK_CONCURRENT:
        break;
    }
    return take_from_slot(table, limiter, segment, stored, now_ns);
}

/* Handles the cases that `take` does not, and releases the lock that `take` took. `stored` is NULL
 * if `take` found no state. */
SLOW bool finish(struct table_limiter *limiter, uint64_t key_hash, uint64_t clock_ns,
                 struct state *stored)
{
    struct table *table = table_of(&limiter->base);
    uint32_t segment = segment_for(table, key_hash);
    struct segment *header = &table->segments[segment];
    bool applies = limiter->rate.count && set_clock(table, limiter, header, clock_ns) &&
                   !(may_be_banned(table, header, key_hash) &&
                     pk_ban_filter_confirm(table, segment, key_hash));
    enum outcome outcome =
        applies ? take_anywhere(table, limiter, segment, key_hash, stored) : UNDECIDED;
    lock_release(table, &header->lock);
    return outcome == UNDECIDED ? pk_table_take_one(limiter, key_hash, clock_ns)
                                : outcome == ALLOWED;
}

SLOW bool wait_and_finish(struct table_limiter *limiter, uint64_t key_hash, uint64_t clock_ns)
{
    struct table *table = table_of(&limiter->base);
    table_lock *lock = &table->segments[segment_for(table, key_hash)].lock;
    return pk_lock_wait(table, lock) == PENSTOCK_OK && finish(limiter, key_hash, clock_ns, NULL);
}

/* The key's state, if it is at the expected location. A tag is only ever in its own slot, so a
 * match is valid even if the segment has grown since the location was worked out. */
FAST struct state *state_at_location(const struct table_limiter *limiter,
                                     const struct key_location *location)
{
    uint64_t tag = tag_of(limiter, location->key_hash);
    if (location->keyless)
        return limiter->keyless.tag && *limiter->keyless.tag == tag ? limiter->keyless.state : NULL;
    unsigned index = bucket_index_of(location->first, tag);
    return index < BUCKET_SLOTS ? &location->first->states[index] : NULL;
}

SLOW bool wake_and_return(const struct table_limiter *limiter, const table_lock *lock, bool allowed)
{
    pk_lock_wake(table_of(&limiter->base), lock);
    return allowed;
}

FAST bool release_and_return(const struct table *table, const struct table_limiter *limiter,
                             struct segment *segment, bool allowed)
{
    return lock_clear(table, &segment->lock) ? wake_and_return(limiter, &segment->lock, allowed)
                                             : allowed;
}

/* Every call from here is a tail call, so the usual path saves no registers. A limit with a count
 * of 0 writes no state, and therefore always ends in `finish`. */
FAST bool take(struct table *table, struct table_limiter *limiter,
               const struct key_location *location, uint64_t clock_ns)
{
    struct segment *segment = &table->segments[location->segment];
    if (UNLIKELY(!lock_try(table, &segment->lock)))
        return wait_and_finish(limiter, location->key_hash, clock_ns);
    struct state *stored = state_at_location(limiter, location);
    if (UNLIKELY(!stored || !set_clock(table, limiter, segment, clock_ns) ||
                 may_be_banned(table, segment, location->key_hash)))
        return finish(limiter, location->key_hash, clock_ns, stored);
    enum outcome outcome =
        take_from_slot(table, limiter, location->segment, stored, segment->clock_ns);
    if (outcome == ALLOWED)
        return release_and_return(table, limiter, segment, true);
    if (UNLIKELY(outcome == UNDECIDED))
        return finish(limiter, location->key_hash, clock_ns, stored);
    return release_and_return(table, limiter, segment, false);
}

/* Without a key there is nothing to hash or fetch. */
SLOW bool allow_without_key(struct table_limiter *limiter)
{
    struct table *table = table_of(&limiter->base);
    uint64_t key_hash = limiter->base.keyless_hash;
    struct key_location location = {key_hash, segment_for(table, key_hash), .keyless = true};
    return take(table, limiter, &location, table_now(table));
}

/* The clock is read last, so that its cost is hidden behind the fetches. */
SLOW bool allow_with_key(struct table_limiter *limiter, const void *key, size_t key_size)
{
    struct table *table = table_of(&limiter->base);
    struct key_location location =
        locate(table, limiter, siphash(limiter->base.name_key, key, key_size));
    return take(table, limiter, &location, table_now(table));
}

bool pk_table_allow(penstock_limiter *base, const void *key, size_t key_size)
{
    struct table_limiter *limiter = (struct table_limiter *)base;
    return key_size ? allow_with_key(limiter, key, key_size) : allow_without_key(limiter);
}

/* Hashing stays a few keys ahead of locating, so that it overlaps with the fetches. */
FAST void locate_many(const struct table_limiter *limiter, const penstock_key *keys, size_t count,
                      struct key_location *locations)
{
    const struct table *table = table_of(&limiter->base);
    uint64_t hashes[BATCH_KEYS];
    for (size_t i = 0, hashed = 0; i < count; i++) {
        if (hashed < count && hashed <= i + SIP_LANES) {
            size_t size = min_u64(count - hashed, SIP_LANES);
            pk_siphash_many(limiter->base.name_key, keys + hashed, size, hashes + hashed);
            hashed += size;
        }
        locations[i] = locate(table, limiter, hashes[i]);
    }
}

/* Taking a lock waits for the address translations of all earlier prefetches. So every key is
 * located before any is decided, which lets their translations overlap. */
size_t pk_table_allow_batch(penstock_limiter *base, const penstock_key *keys, size_t count,
                            bool *allowed)
{
    struct table_limiter *limiter = (struct table_limiter *)base;
    struct table *table = table_of(base);
    size_t passed = 0;
    for (size_t start = 0; start < count; start += BATCH_KEYS) {
        const penstock_key *key = keys + start;
        size_t size = min_u64(count - start, BATCH_KEYS);
        struct key_location locations[BATCH_KEYS];
        locate_many(limiter, key, size, locations);
        uint64_t clock_ns = table_now(table);
        for (size_t i = 0; i < size; i++) {
            allowed[start + i] =
                (key[i].bytes || !key[i].size) && take(table, limiter, &locations[i], clock_ns);
            passed += allowed[start + i];
        }
    }
    return passed;
}
