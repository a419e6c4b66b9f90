/*
 * Who gets space, and who gives it up. A new key takes the first of these that there is:
 *
 *   1. a free slot, or that of an expired key
 *   2. a slot in a segment that has grown, by idle pages or new ones
 *   3. the slot of an evicted key, of the name that takes the most space
 *
 * So a flood evicts its own keys. Of those, the ones that have used the least of their limit go
 * first, and the ones that are being refused go last. A ban, a lease, an account and a protected
 * key never go. The count of a key's past bans ranks as a key that has used nothing.
 */
#include "table/encoding.h"

enum {
    SWEPT_PERCENT = 82, /* a segment that a sweep brings below this need not grow */
    FULL_PERCENT = 93,  /* one that cannot grow starts to evict here */
    IDLE_PERCENT = 60,  /* one that is emptier shrinks */
    SHRUNK_PERCENT = 80,
    EVICTED_SHARE = 64, /* one part in this many of a segment is evicted at once */
    FEW_STRIPES = 3,    /* that one call searches for idle pages */
    MANY_STRIPES = 32,
    SWEPT_BUCKETS = 16,     /* before a stripe gets another page of chunks */
    CHUNK_SHARE = 8,        /* any name may use one part in this many for chunks */
    UNPROTECTED_SHARE = 8,  /* protected keys leave the others one part in this many */
    RECOUNT_INTERVAL = 256, /* evictions in a stripe, after which the names are compared again */
    REFUSED_RANK = 128,
    RANKS = 2 * REFUSED_RANK,
};

#define RECLAIM_INTERVAL_NS (2 * (uint64_t)PENSTOCK_SECOND)

/* ---- Evicting ------------------------------------------------------------------------------- */

struct shares {
    int64_t total_units, equal_units, flooding_units;
};

/* Names that are about as large as the largest give way together. */
static struct shares compare_names(const struct table *table)
{
    int64_t total = 0, largest = 0, active = 0;
    for (uint32_t name = 0; name < name_count(table); name++) {
        int64_t units = max_i64(space_of(table, name)->units, 0);
        total += units;
        largest = max_i64(largest, units);
        active += units > 0;
    }
    int64_t equal = total / max_i64(active, 1),
            flooding = max_i64(max_i64(largest - largest / 8, equal), 1);
    table->header->flooding_units = (int32_t)flooding;
    return (struct shares){total, equal, flooding};
}

static bool is_flooding(const struct table *table, const struct state *state)
{
    int32_t least = table->header->flooding_units;
    return !state->is_protected && least && space_of(table, name_of(table, state))->units >= least;
}

static bool is_evictable(const struct change *change, const struct state *slot)
{
    return (slot_kind(slot) == SLOT_USAGE || slot_kind(slot) == SLOT_PAST_BANS) &&
           !slot->is_protected && !change_keeps(change, slot);
}

static unsigned rank_of_usage(double used, const struct limit_record *limit)
{
    double share = used / (double)(int64_t)limit->capacity;
    return share < 1 && share >= 0 ? (unsigned)(share * (REFUSED_RANK - 1)) : REFUSED_RANK - 1;
}

/* Keys of a lower rank are evicted first. */
static unsigned rank_of(const struct table *table, const struct state *slot, uint64_t now_ns)
{
    if (slot_kind(slot) == SLOT_PAST_BANS)
        return 0;
    return rank_of_usage(state_estimate_usage(table, slot, now_ns), limit_of(table, slot)) +
           (slot->refused ? REFUSED_RANK : 0);
}

/* The name with the most units, and at least `least`, that has a key to lose in the segment. */
static bool find_victim(const struct change *change, struct segment segment, int64_t least,
                        uint32_t *victim)
{
    struct slot_walk walk = {change->table, segment, .bucket = NULL};
    bool is_found = false;
    for (const struct state *slot; (slot = next_slot(&walk));) {
        uint32_t name = name_of(change->table, slot);
        int64_t units = space_of(change->table, name)->units;
        if (units >= least && is_evictable(change, slot)) {
            is_found = true;
            least = units + 1;
            *victim = name;
        }
    }
    return is_found;
}

/* Evicts up to `most` keys of that name, but never more than the lower half of those it has here.
 */
static bool evict(const struct change *change, struct segment segment, int64_t least_units,
                  uint32_t most)
{
    const struct table *table = change->table;
    struct stripe *stripe = &table->stripes[segment.stripe];
    uint32_t name = 0, by_rank[RANKS] = {0}, count = 0;
    if (!find_victim(change, segment, least_units, &name))
        return false;
    uint64_t now_ns = name_time_ns(name_at(table, name), stripe);
    struct slot_walk walk = {table, segment, .bucket = NULL};
    for (const struct state *slot; (slot = next_slot(&walk));) {
        if (name_of(table, slot) == name && is_evictable(change, slot)) {
            by_rank[rank_of(table, slot, now_ns)]++;
            count++;
        }
    }
    unsigned last_rank = 0;
    uint32_t of_last_rank = (uint32_t)min_u64(most, (count + 1) / 2);
    while (of_last_rank > by_rank[last_rank])
        of_last_rank -= by_rank[last_rank++];
    space_of(table, name)->evicted_rank = last_rank;

    /* Those of the last rank go evenly, or one end of the segment would stay full. */
    uint32_t credit = 0;
    walk = (struct slot_walk){table, segment, .bucket = NULL};
    for (struct state *slot; (slot = next_slot(&walk));) {
        unsigned rank = name_of(table, slot) == name && is_evictable(change, slot)
                            ? rank_of(table, slot, now_ns)
                            : RANKS;
        if (rank > last_rank || (rank == last_rank && (credit += of_last_rank) < by_rank[rank]))
            continue;
        credit -= rank == last_rank ? by_rank[rank] : 0;
        if (slot->until_ns > now_ns)
            count_event(&stripe->evictions);
        pk_slot_remove(change, slot);
        change_commit(change);
    }
    return true;
}

/* The short way for a flood: one of the new key's own candidates that has the same limit, and that
 * ranks no higher than a new key or the last that were evicted. One word of each state orders them.
 */
static struct state *choose_own_victim(const struct change *change, struct segment segment,
                                       struct candidates candidates, const struct state *new)
{
    const struct table *table = change->table;
    const struct limit_record *limit = limit_of(table, new);
    bool is_by_time = limit->algorithm_id == TOKEN_BUCKET;
    uint64_t least = UINT64_MAX, own = words_of(new).value >> VALUE_BITS;
#pragma GCC unroll 10
    for (unsigned i = 0; i < 2 * BUCKET_SLOTS; i++) {
        const struct bucket *bucket = candidates.buckets[i / BUCKET_SLOTS];
        struct state_words state = words_of(&bucket->states[i % BUCKET_SLOTS]);
        uint64_t usage = is_by_time ? state.until_ns >> 6 : state.value & USAGE_MAX;
        uint64_t flags = state.value >> VALUE_BITS ^ own;
        bool is_usage = (bucket->kinds >> KIND_BITS * (i % BUCKET_SLOTS) &
                         ((1U << KIND_BITS) - 1)) == SLOT_USAGE;
        /* Those that are refused, or have chunks, come last. */
        uint64_t order = (uint64_t)(flags != 0) << 62 | usage << 4 | i;
        least = min_u64(
            least, is_usage && !(flags & (PROTECTED_FLAG | (LIMITS_MAX - 1))) ? order : UINT64_MAX);
    }
    if (least == UINT64_MAX)
        return NULL;
    struct state *slot =
        &candidates.buckets[(least & 15) / BUCKET_SLOTS]->states[(least & 15) % BUCKET_SLOTS];
    unsigned rank =
        rank_of(table, slot, state_time_ns(table, &table->stripes[segment.stripe], new));
    bool is_low =
        rank <= space_of(table, limit->name)->evicted_rank || rank <= rank_of_usage(1, limit);
    return is_low && !change_keeps(change, slot) ? slot : NULL;
}

/* ---- Getting pages back --------------------------------------------------------------------- */

/* Frees what has expired in the stripe's next segment, and gives back the pages that it can do
 * without. With `flooding_units`, a name of that size also loses a page of keys. Returns whether
 * all that was worth the time. */
static bool tidy(struct change *change, uint32_t number, int64_t flooding_units)
{
    struct table *table = change->table;
    struct stripe *stripe = &table->stripes[number];
    uint32_t index = stripe->next_segment++ % segment_count(table, number),
             chunk_pages = stripe->chunk_pages;
    struct segment segment = segment_at(table, number, index);
    uint32_t swept = pk_sweep(change, segment, 0, bucket_count(segment));
    uint64_t fitting = sub_floored(segment.page_count, 1) * PAGE_SLOTS * (FULL_PERCENT - 1) / 100;
    bool has_evicted =
        flooding_units &&
        evict(change, segment, flooding_units,
              (uint32_t)max_u64(sub_floored(*slots_used(segment), fitting), PAGE_CHUNKS));
    pk_chunks_pack(change, segment);
    if (flooding_units || !is_fuller_than(segment, IDLE_PERCENT))
        pk_segment_shrink(change, segment, flooding_units ? FULL_PERCENT : SHRUNK_PERCENT);
    return has_evicted || swept * 32 > *slots_used(segment) || stripe->chunk_pages < chunk_pages ||
           segment_at(table, number, index).page_count < segment.page_count;
}

static bool has_pages(const struct table *table, int64_t count)
{
    return pk_pool_room(table).pages >= count && pk_pool_idle_pages(table) >= count;
}

/* Tidies the caller's own stripe, and then up to `most` others, until there are so many pages. It
 * passes over those that are busy. Returns whether any was worth the time. */
static bool tidy_some(struct change *change, uint32_t own, int64_t flooding_units,
                      int64_t wanted_pages, uint32_t most)
{
    struct table *table = change->table;
    bool was_worthwhile = tidy(change, own, flooding_units);
    for (uint32_t i = 0;
         i < most && !(was_worthwhile && (i >= FEW_STRIPES || has_pages(table, wanted_pages)) &&
                       pk_pool_room(table).pages >= wanted_pages);
         i++) {
        uint32_t other = table->header->next_stripe++ % table->stripe_count;
        struct stripe *stripe = &table->stripes[other];
        if (!lock_try(table, &stripe->lock))
            continue;
        struct change its = change_begin(table, other);
        stripe->clock_ns = max_u64(stripe->clock_ns, table->stripes[own].clock_ns);
        was_worthwhile |= table_catch_up(table) && tidy(&its, other, flooding_units);
        lock_release(table, &stripe->lock);
    }
    return was_worthwhile;
}

/* Looks for what has expired, unless a look at every stripe has lately found little. Returns
 * whether it has looked. */
static bool reclaim(struct change *change, uint32_t number, const struct state *claimant,
                    int64_t wanted_pages)
{
    struct table *table = change->table;
    struct table_header *header = table->header;
    uint64_t now_ns = state_time_ns(table, &table->stripes[number], claimant) + RECLAIM_INTERVAL_NS;
    uint64_t last_ns = atomic_load_explicit(&header->searched_ns, memory_order_relaxed);
    /* Names may be on different clocks, so the last time can be the later one. */
    if (max_u64(now_ns, last_ns) - min_u64(now_ns, last_ns) < RECLAIM_INTERVAL_NS)
        return false;
    /* At the ceiling, giving up too soon would cost someone a count. */
    uint32_t most = pk_pool_room(table).pages < wanted_pages
                        ? (uint32_t)min_u64(table->stripe_count, MANY_STRIPES)
                        : FEW_STRIPES;
    bool was_worthwhile = tidy_some(change, number, 0, wanted_pages, most);
    bool is_done = !was_worthwhile &&
                   atomic_fetch_add(&header->stripes_searched, most) + most >= table->stripe_count;
    if (is_done)
        header->searched_ns = now_ns;
    if (is_done || was_worthwhile)
        header->stripes_searched = 0;
    return true;
}

/* Whether so many pages may be taken without harm to anyone. */
static bool find_pages(struct change *change, uint32_t stripe, const struct state *claimant,
                       uint32_t count)
{
    int64_t pages = pk_pool_room(change->table).pages;
    if ((pages < count || pk_pool_idle_pages(change->table) < count) &&
        reclaim(change, stripe, claimant, count))
        pages = pk_pool_room(change->table).pages;
    return pages >= count;
}

/* The size from which a name gives way to this claimant, or 0 if none does. */
static int64_t units_to_give_way(const struct table *table, struct shares shares,
                                 const struct state *claimant)
{
    bool is_at_floor = shares.total_units <= pk_pool_room(table).capacity_units / UNPROTECTED_SHARE;
    return claimant->is_protected && is_at_floor ? 0 : shares.flooding_units;
}

/* Whether so many pages may be taken, from the largest name or else from the reserve. */
static bool claim_pages(struct change *change, uint32_t stripe, const struct state *claimant,
                        uint32_t count, bool may_use_reserve)
{
    struct table *table = change->table;
    int64_t least_units = units_to_give_way(table, compare_names(table), claimant);
    struct pool_room room = pk_pool_room(table);
    /* Above a ceiling that was lowered, pages change hands, and the table keeps its size. */
    int64_t wanted_pages = room.pages + room.reserve < 0 ? room.pages + count : count;
    if (least_units)
        tidy_some(change, stripe, least_units, wanted_pages, FEW_STRIPES);
    room = pk_pool_room(table);
    return room.pages >= wanted_pages || (may_use_reserve && room.pages + room.reserve >= count) ||
           (claimant->is_protected && !table->header->size_bytes);
}

/* ---- The calls ------------------------------------------------------------------------------ */

/* Every step here may rebuild the segment, so each looks it up again. */
#define SEGMENT segment_for(change->table, new->tag)

static struct state *grow_for(struct change *change, const struct new_slot *new)
{
    /* A sample tells whether a sweep is worth the time. */
    if (pk_sweep(change, SEGMENT, (uint32_t) new->tag, SWEPT_BUCKETS))
        pk_sweep(change, SEGMENT, 0, bucket_count(SEGMENT));
    struct state *slot = is_fuller_than(SEGMENT, SWEPT_PERCENT)
                             ? NULL
                             : pk_slot_find_free(change, SEGMENT, new->tag);
    for (int tries = 0; !slot && tries < 3 && pk_segment_grow(change, SEGMENT); tries++)
        slot = pk_slot_find_free(change, SEGMENT, new->tag);
    return slot;
}

static struct state *evict_for(struct change *change, const struct new_slot *new,
                               int64_t least_units)
{
    struct state *slot = NULL;
    for (int tries = 0;
         !slot && tries < 4 &&
         evict(change, SEGMENT, least_units, *slots_used(SEGMENT) / EVICTED_SHARE + 1);
         tries++)
        slot = pk_slot_find_free(change, SEGMENT, new->tag);
    return slot;
}

/* The last resort: the lowest of the new key's own candidates, among names of at least this size.
 */
static struct state *evict_candidate(const struct change *change, const struct new_slot *new,
                                     int64_t least_units)
{
    const struct table *table = change->table;
    struct candidates candidates = candidates_for(table, SEGMENT, new->tag);
    struct stripe *stripe = &table->stripes[SEGMENT.stripe];
    struct state *lowest = NULL;
    unsigned lowest_rank = RANKS;
    for (unsigned i = 0; i < 2 * BUCKET_SLOTS; i++) {
        struct state *slot = &candidates.buckets[i / BUCKET_SLOTS]->states[i % BUCKET_SLOTS];
        uint32_t name = name_of(table, slot);
        if (!is_evictable(change, slot) ||
            (name != name_of(table, &new->state) && space_of(table, name)->units < least_units))
            continue;
        unsigned rank = rank_of(table, slot, state_time_ns(table, stripe, slot));
        lowest = rank < lowest_rank ? slot : lowest;
        lowest_rank = (unsigned)min_u64(rank, lowest_rank);
    }
    if (lowest)
        count_event(&stripe->evictions);
    return lowest;
}

static struct state *grow_by_claim(struct change *change, const struct new_slot *new,
                                   bool may_use_reserve)
{
    return claim_pages(change, SEGMENT.stripe, &new->state, growth_pages(SEGMENT), may_use_reserve)
               ? grow_for(change, new)
               : NULL;
}

static struct state *find_at_ceiling(struct change *change, const struct new_slot *new)
{
    struct table *table = change->table;
    struct shares shares = compare_names(table);
    bool is_within_share = !new->state.is_protected && !is_flooding(table, &new->state);
    int64_t least_units = units_to_give_way(table, shares, &new->state);
    struct state *slot = least_units ? evict_for(change, new, least_units) : NULL;
    slot = slot ? slot : grow_by_claim(change, new, is_within_share);
    if (slot || (new->state.is_protected && !least_units))
        return slot; /* What is left of the segment is for the others. */
    slot = pk_slot_find_free(change, SEGMENT, new->tag);
    if (new->state.is_protected) /* The flood has yet to free a whole page. */
        return slot ? slot : grow_by_claim(change, new, true);
    least_units = min_i64(compare_names(table).equal_units,
                          space_of(table, name_of(table, &new->state))->units);
    slot = slot ? slot : evict_for(change, new, least_units);
    slot = slot ? slot : evict_candidate(change, new, shares.equal_units);
    return slot ? slot : grow_by_claim(change, new, true);
}

/* Brings `segment` up to date if it may have been rebuilt. */
static struct state *find_in_crowded_segment(struct change *change, const struct new_slot *new,
                                             struct segment *segment)
{
    struct table *table = change->table;
    struct stripe *stripe = &table->stripes[segment->stripe];
    struct candidates candidates = candidates_for(table, *segment, new->tag);
    uint32_t rebuilds = rebuild_count(table);
    struct state *slot =
        segment->page_count ? pk_slot_find_expired(change, *segment, candidates) : NULL;
    if (!slot && (!segment->page_count ||
                  find_pages(change, segment->stripe, &new->state, growth_pages(*segment))))
        slot = grow_for(change, new);
    if (rebuilds != rebuild_count(table)) {
        *segment = SEGMENT;
        candidates = candidates_for(table, *segment, new->tag);
    }
    if (!slot && !is_fuller_than(*segment, FULL_PERCENT))
        slot = pk_slot_find_free(change, *segment, new->tag);
    if (slot || change->has_failed || !segment->page_count)
        return slot;
    if (stripe->evictions % RECOUNT_INTERVAL == 0)
        compare_names(table);
    if (is_flooding(table, &new->state) &&
        (slot = choose_own_victim(change, *segment, candidates, &new->state))) {
        count_event(&stripe->evictions);
        return slot;
    }
    slot = find_at_ceiling(change, new);
    *segment = SEGMENT;
    return slot;
}

struct state *pk_slot_add(struct change *change, const struct new_slot *new)
{
    struct segment segment = SEGMENT;
    struct state *slot =
        is_fuller_than(segment, GROW_PERCENT) ? NULL : pk_slot_find_free(change, segment, new->tag);
    slot = slot ? slot : find_in_crowded_segment(change, new, &segment);
    if (slot)
        pk_slot_fill(change, segment, slot, new);
    return slot;
}

static bool has_chunks(const struct stripe *stripe, uint32_t count)
{
    return count == 1 ? stripe_has_chunk(stripe) : stripe->free_chunks >= count;
}

void pk_reserve_chunks(struct change *change, uint32_t stripe_number, const struct state *owner,
                       enum slot_kind kind, uint32_t count)
{
    struct table *table = change->table;
    struct stripe *stripe = &table->stripes[stripe_number];
    const struct state claimant = *owner;
    if (has_chunks(stripe, count))
        return;
    stripe->next_bucket += SWEPT_BUCKETS;
    pk_sweep(change,
             segment_at(table, stripe_number,
                        stripe->next_bucket / SWEPT_BUCKETS % segment_count(table, stripe_number)),
             stripe->next_bucket / segment_count(table, stripe_number), SWEPT_BUCKETS);
    if (has_chunks(stripe, count))
        return;
    uint32_t pages = (uint32_t)div_up(count, PAGE_CHUNKS - 1);
    bool may_add = find_pages(change, stripe_number, &claimant, pages);
    if (!may_add && (!table->header->flooding_units || stripe->merges % RECOUNT_INTERVAL == 0))
        compare_names(table);
    if (!may_add && !has_chunks(stripe, count) &&
        (kind == SLOT_LEASES || !is_flooding(table, &claimant) ||
         (int64_t)stripe->chunk_pages * table->stripe_count * PAGE_UNITS <
             pk_pool_room(table).capacity_units / CHUNK_SHARE))
        may_add = claim_pages(change, stripe_number, &claimant, pages, true);
    if (may_add && !has_chunks(stripe, count))
        pk_chunks_add(change, stripe_number, count);
}

/*
 * The first name's bans can take a quarter of the table, the next one's an eighth, and all of them
 * less than half. The first name's leases can take a quarter too, and all leases three eighths.
 * The first meter's accounts can take a third, and all of them less than two thirds.
 */
static bool is_within_share(const struct table *table, const struct state *state,
                            enum slot_kind kind, bool is_asked_for)
{
    const struct name_space *own = space_of(table, name_of(table, state));
    int64_t capacity = pk_pool_room(table).capacity_units;
    int64_t bans = table->header->ban_units, leases = table->header->lease_units;
    if (kind == SLOT_ACCOUNT)
        return own->account_units + table->header->account_units < capacity * 2 / 3;
    if (is_asked_for)
        return bans + leases < capacity * 3 / 4;
    return kind == SLOT_BAN ? own->ban_units + bans < capacity / 2
                            : own->lease_units + 2 * leases < capacity * 3 / 4;
}

bool pk_share_admits(struct change *change, uint32_t stripe, const struct state *state,
                     enum slot_kind kind, bool is_asked_for)
{
    const struct state claimant = *state;
    if (claimant.is_protected || is_within_share(change->table, &claimant, kind, is_asked_for))
        return true;
    reclaim(change, stripe, &claimant, 0);
    return is_within_share(change->table, &claimant, kind, is_asked_for);
}
