/*
 * The table's space: pages, chunks and slots, and who gets them when they run out.
 *
 * Every call needs the lock of the stripe that it works on. A call that "may move" can move any
 * slot or chunk of that stripe, and remove any slot that the change does not keep. It commits.
 */
#ifndef PENSTOCK_TABLE_SLOTS_H
#define PENSTOCK_TABLE_SLOTS_H

#include "table/change.h"

/* Counts units of space for the state's name, or as protected. */
static inline void count_units(const struct table *table, const struct state *state,
                               enum slot_kind kind, int32_t units)
{
    struct table_header *header = table->header;
    if (state->is_protected) {
        header->protected_units += units;
        return;
    }
    struct name_space *space = space_of(table, name_of(table, state));
    if (kind == SLOT_ACCOUNT) { /* It cannot be evicted, so it has no part in choosing a victim. */
        space->account_units += units;
        header->account_units += units;
        return;
    }
    space->units += units;
    if (kind == SLOT_BAN) {
        space->ban_units += units;
        header->ban_units += units;
    } else if (kind == SLOT_LEASES) {
        space->lease_units += units;
        header->lease_units += units;
    }
}

/* ---- Pages ---------------------------------------------------------------------------------- */

/*
 * Below the ceiling, some pages are kept back. The spare ones let a segment be rebuilt beside its
 * old self. The reserve is for names that have less than their share.
 */
struct pool_room {
    int64_t pages; /* that anyone may still take; negative if there are too many in use */
    int64_t reserve;
    int64_t capacity_units; /* for keys that are not protected, if they were all that there is */
};

struct pool_room pk_pool_room(const struct table *table);

/* How many pages can be had without making the table longer. It is a hint. */
uint32_t pk_pool_idle_pages(const struct table *table);

/* These need a common change, and ignore the ceiling. Preparing makes sure that so many pages can
 * be taken, and fails only if the system has no room. A page comes zeroed. */
bool pk_pool_prepare(const struct change *common, uint32_t count);
uint32_t pk_page_take(const struct change *common);
void pk_page_give_back(const struct change *common, uint32_t page);

/* ---- Chunks --------------------------------------------------------------------------------- */

/* Saves a chunk's links and counts, and returns it for writing them. */
static inline struct chunk *chunk_to_relink(const struct change *change, uint64_t number)
{
    struct chunk *chunk = chunk_at(chunks_of(change->table), number);
    change_save(change, chunk, offsetof(struct chunk, entries));
    return chunk;
}

/* The same for the whole chunk. */
static inline struct chunk *chunk_to_rewrite(const struct change *change, uint32_t number)
{
    struct chunk *chunk = chunk_at(chunks_of(change->table), number);
    change_save(change, chunk, sizeof *chunk);
    return chunk;
}

/* The low half of an account's expiry is the number of the chunk that it last used, or 0. Whoever
 * may leave a stale copy of a chunk behind has to clear that. */
static inline void account_set_recent_chunk(struct state *slot, uint32_t number)
{
    slot->until_ns = (slot->until_ns & ~(uint64_t)UINT32_MAX) | number;
}

static inline void chunk_remove_entry(struct chunk *chunk, unsigned index)
{
    for (; index + 1 < CHUNK_ENTRIES; index++)
        chunk->entries[index] = chunk->entries[index + 1];
    chunk->end--;
}

static inline bool stripe_has_chunk(const struct stripe *stripe)
{
    return stripe->released_chunks || stripe->free_chunks;
}

/* How many chunks a state has. */
uint32_t pk_chunks_count(const struct table *table, const struct state *state);

/* Allocates an empty chunk for a state, as a list of one. Returns 0 if the stripe has none free. */
uint32_t pk_chunk_take(const struct change *change, uint32_t stripe, const struct state *owner);

/* Frees the chunks from `first` to `last` of a state's list. */
void pk_chunks_give_back(const struct change *change, uint32_t stripe, const struct state *owner,
                         uint32_t first, uint32_t last);

/* Frees whatever chunks a state has. The caller then overwrites the state. */
void pk_chunks_release(const struct change *change, uint32_t stripe, const struct state *state);

/* Lists a page as having a free chunk. The caller has saved the stripe and the page. */
void pk_chunks_list_page(const struct change *change, struct stripe *stripe, uint32_t number);

/* Makes sure that the stripe has so many free chunks, whatever the ceiling. It commits. */
bool pk_chunks_add(struct change *change, uint32_t stripe, uint32_t count);

/* Moves the segment's chunks together, and gives the stripe's empty pages back. It may move. */
void pk_chunks_pack(struct change *change, struct segment segment);

/* ---- Slots ---------------------------------------------------------------------------------- */

/* Neighbours mostly have one limit, so this remembers the time of the last. Start it as
 * {table, stripe}. */
struct name_times {
    const struct table *table;
    const struct stripe *stripe;
    uint32_t limit_plus_1;
    uint64_t now_ns;
};

FAST uint64_t time_for(struct name_times *times, const struct state *state)
{
    uint32_t limit = words_of(state).value >> VALUE_BITS & (LIMITS_MAX - 1);
    if (UNLIKELY(limit + 1 != times->limit_plus_1)) {
        times->limit_plus_1 = limit + 1;
        times->now_ns = state_time_ns(times->table, times->stripe, state);
    }
    return times->now_ns;
}

static inline bool is_expired(const struct table *table, const struct state *slot)
{
    return slot->until_ns <=
           state_time_ns(table, &table->stripes[stripe_for(table, slot_tag(slot))], slot);
}

static inline bool is_fuller_than(struct segment segment, unsigned percent)
{
    return (*slots_used(segment) + UINT64_C(1)) * 100 >
           (uint64_t)segment.page_count * PAGE_SLOTS * percent;
}

struct new_slot {
    uint64_t tag;
    enum slot_kind kind;
    struct state state; /* without chunks */
};

/* One of the candidates that has expired, or NULL. */
struct state *pk_slot_find_expired(const struct change *change, struct segment segment,
                                   struct candidates candidates);

/* One of the tag's slots that is empty, has expired, or can be emptied by moving keys. Or NULL. */
struct state *pk_slot_find_free(const struct change *change, struct segment segment, uint64_t tag);

/* Puts a new key into a slot, in place of any that is there. It commits. */
void pk_slot_fill(const struct change *change, struct segment segment, struct state *slot,
                  const struct new_slot *new);

void pk_slot_remove(const struct change *change, struct state *slot);
void pk_slot_protect(const struct change *change, struct state *slot);

/* Removes the expired slots of so many buckets, going round from `first`. Returns how many. */
uint32_t pk_sweep(const struct change *change, struct segment segment, uint32_t first,
                  uint32_t count);

/* It may change or remove the slot. The scan commits after each call. */
typedef void slot_visitor(const struct change *change, struct state *slot, void *context);

/* Visits every slot at least once, with its stripe's clock brought up to date. It locks a stripe
 * for one segment at a time, and fails if it cannot. */
bool pk_scan(struct table *table, slot_visitor *visit, void *context);

/* The same for a caller that has all the locks. */
void pk_scan_locked(struct table *table, slot_visitor *visit, void *context);

/* ---- Segments ------------------------------------------------------------------------------- */

enum {
    GROW_PERCENT = 87, /* a segment grows when it is this full */
};

/* How many more pages it takes when it next grows. */
static inline uint32_t growth_pages(struct segment segment)
{
    return (uint32_t)max_u64(segment.page_count / 10, 1);
}

/* These two ignore the ceiling, and may move. To grow, a large segment may have another of its
 * stripe split first, and then has to ask again. Shrinking leaves it at most so full. */
bool pk_segment_grow(struct change *change, struct segment segment);
void pk_segment_shrink(struct change *change, struct segment segment, unsigned percent);

/* How many bits of a tag select the segment. */
uint32_t pk_segment_depth(uint32_t index, uint32_t count);

/* ---- Sharing the space ---------------------------------------------------------------------- */

/* Adds a slot for a tag that has none. NULL if nothing may be evicted for it. It may move. */
struct state *pk_slot_add(struct change *change, const struct new_slot *new);

/* Tries to have so many free chunks in the stripe, for a state like this one. It may move. */
void pk_reserve_chunks(struct change *change, uint32_t stripe, const struct state *owner,
                       enum slot_kind kind, uint32_t count);

/* Bans, leases and accounts are never evicted, so they have shares. This says whether the state's
 * name may have one more, and may move. A ban that a caller asks for has a larger share. */
bool pk_share_admits(struct change *change, uint32_t stripe, const struct state *state,
                     enum slot_kind kind, bool is_asked_for);

/* ---- The filter of bans --------------------------------------------------------------------- */

/* It saves the fast path a search for the key's ban, which would cost two more cache misses. */

static inline uint64_t *ban_filter_word(struct ban_filter *filter, uint64_t key_hash)
{
    return &filter->words[key_hash / 64 % COUNT_OF(filter->words)];
}

static inline uint64_t ban_filter_bit(uint64_t key_hash)
{
    return UINT64_C(1) << key_hash / 2048 % 64;
}

/* Call this before writing the ban. It needs no journal, since noting too much does no harm. */
static inline void note_ban(const struct table *table, uint64_t key_hash, uint64_t until_ns)
{
    uint32_t stripe = stripe_for(table, key_hash);
    *ban_filter_word(&table->ban_filters[stripe], key_hash) |= ban_filter_bit(key_hash);
    table->stripes[stripe].banned_until_ns =
        max_u64(table->stripes[stripe].banned_until_ns, until_ns);
}

/* False only if the key has no ban. */
static inline bool ban_filter_matches(const struct table *table, uint64_t key_hash)
{
    return *ban_filter_word(&table->ban_filters[stripe_for(table, key_hash)], key_hash) &
           ban_filter_bit(key_hash);
}

/* Whether a key that matched is banned as of the stripe's clock. */
bool pk_ban_filter_confirm(const struct table *table, uint64_t key_hash);

#endif
