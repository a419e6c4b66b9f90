/*
 * Who gets space, and who gives it up. A new key takes the first of these that there is:
 *
 *   1. a free slot, or that of an expired key
 *   2. a slot in a segment that has grown, by idle pages or new ones
 *   3. the slot of an evicted key, of the name that takes the most space
 *
 * So a flood evicts its own keys. evict.h says which of them.
 */
#include "table/evict.h"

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
};

#define RECLAIM_INTERVAL_NS (2 * (uint64_t)PENSTOCK_SECOND)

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
        pk_evict(change, segment, flooding_units,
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

/* Names may be on different clocks, so the last search can be the later time. */
static bool is_recent(_Atomic uint64_t *searched_ns, uint64_t now_ns)
{
    uint64_t last_ns = atomic_load_explicit(searched_ns, memory_order_relaxed);
    return max_u64(now_ns, last_ns) - min_u64(now_ns, last_ns) < RECLAIM_INTERVAL_NS;
}

struct search {
    uint32_t own, most;     /* the caller's stripe, and how many others it may try */
    int64_t flooding_units; /* 0 to look only for what has expired */
    int64_t wanted_pages;
    uint64_t now_ns;
};

static bool is_due(const struct table *table, const struct search *search, uint32_t number)
{
    return search->flooding_units ||
           !is_recent(&table->stripes[number].searched_ns, search->now_ns);
}

/* A stripe that is busy stays due: it may hold all the idle pages that there are. */
static bool search_stripe(struct change *change, const struct search *search, uint32_t number)
{
    struct table *table = change->table;
    struct stripe *stripe = &table->stripes[number];
    bool is_own = number == search->own;
    if (!is_own && !lock_try(table, &stripe->lock))
        return false;
    struct change its = change_begin(table, number);
    stripe->clock_ns = max_u64(stripe->clock_ns, table->stripes[search->own].clock_ns);
    bool was_worthwhile = (is_own || table_catch_up(table)) &&
                          tidy(is_own ? change : &its, number, search->flooding_units);
    if (!was_worthwhile && !search->flooding_units)
        atomic_store_explicit(&stripe->searched_ns, search->now_ns, memory_order_relaxed);
    if (!is_own)
        lock_release(table, &stripe->lock);
    return was_worthwhile;
}

/* Tidies the caller's own stripe, and then others in turn, until there are enough pages. Returns
 * whether any was due. */
static bool tidy_some(struct change *change, const struct search *search)
{
    struct table *table = change->table;
    bool was_due = is_due(table, search, search->own);
    bool was_worthwhile = was_due && search_stripe(change, search, search->own);
    uint32_t first = relaxed(&table->header->next_stripe), passed = 0;
    for (uint32_t tried = 0; tried < search->most && passed < table->stripe_count;) {
        if (was_worthwhile && pk_pool_room(table).pages >= search->wanted_pages &&
            (tried >= FEW_STRIPES || has_pages(table, search->wanted_pages)))
            break;
        uint32_t other = (first + passed++) % table->stripe_count;
        if (other == search->own || !is_due(table, search, other))
            continue;
        was_due = true;
        was_worthwhile |= search_stripe(change, search, other);
        tried++;
    }
    atomic_store_explicit(&table->header->next_stripe, first + passed, memory_order_relaxed);
    return was_due;
}

/* Looks for what has expired, in stripes where no look has lately found little. Returns whether
 * there was such a stripe. */
static bool reclaim(struct change *change, uint32_t number, const struct state *claimant,
                    int64_t wanted_pages)
{
    struct table *table = change->table;
    uint64_t now_ns = state_time_ns(table, &table->stripes[number], claimant) + RECLAIM_INTERVAL_NS;
    if (is_recent(&table->header->searched_ns, now_ns))
        return false;
    /* At the ceiling, giving up too soon would cost someone a count. */
    uint32_t most = pk_pool_room(table).pages < wanted_pages ? MANY_STRIPES : FEW_STRIPES;
    if (tidy_some(change, &(struct search){number, most, 0, wanted_pages, now_ns}))
        return true;
    table->header->searched_ns = now_ns;
    return false;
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
    int64_t least_units = units_to_give_way(table, pk_compare_names(table), claimant);
    struct pool_room room = pk_pool_room(table);
    /* Above a ceiling that was lowered, pages change hands, and the table keeps its size. */
    int64_t wanted_pages = room.pages + room.reserve < 0 ? room.pages + count : count;
    if (least_units)
        tidy_some(change, &(struct search){stripe, FEW_STRIPES, least_units, wanted_pages, 0});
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
         pk_evict(change, SEGMENT, least_units, *slots_used(SEGMENT) / EVICTED_SHARE + 1);
         tries++)
        slot = pk_slot_find_free(change, SEGMENT, new->tag);
    return slot;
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
    struct shares shares = pk_compare_names(table);
    bool is_within_share = !new->state.is_protected && !is_flooding(table, &new->state);
    int64_t least_units = units_to_give_way(table, shares, &new->state);
    struct state *slot = least_units ? evict_for(change, new, least_units) : NULL;
    slot = slot ? slot : grow_by_claim(change, new, is_within_share);
    if (slot || (new->state.is_protected && !least_units))
        return slot; /* What is left of the segment is for the others. */
    slot = pk_slot_find_free(change, SEGMENT, new->tag);
    if (new->state.is_protected) /* The flood has yet to free a whole page. */
        return slot ? slot : grow_by_claim(change, new, true);
    least_units = min_i64(pk_compare_names(table).equal_units,
                          space_of(table, name_of(table, &new->state))->units);
    slot = slot ? slot : evict_for(change, new, least_units);
    slot = slot ? slot : pk_evict_candidate(change, SEGMENT, new, shares.equal_units);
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
        pk_compare_names(table);
    if (is_flooding(table, &new->state) &&
        (slot = pk_choose_own_victim(change, *segment, candidates, &new->state))) {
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
        pk_compare_names(table);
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
