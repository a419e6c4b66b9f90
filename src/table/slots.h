/* Finding a slot for a new key. In order of preference that is an empty slot, an expired one, one
 * whose key can move, one in a grown segment, and last an evicted one. Every call needs the
 * segment's lock. */
#ifndef PENSTOCK_TABLE_SLOTS_H
#define PENSTOCK_TABLE_SLOTS_H

#include "table/change.h"
#include "table/table.h"

/* The next three commit, so the table must be consistent. They may move any slot, and remove any
 * that has expired. */

/* Reclaims and grows, so that this many more keys are very likely to find a slot. */
penstock_status pk_reserve_slots(struct change *change, uint32_t segment, uint32_t keys);

/* Tries to have a free chunk in the segment's list. */
void pk_reserve_chunk(const struct change *change, uint32_t segment);

/* Whether a new tag can get a slot. It cannot if all its candidate slots hold live bans. */
bool pk_slot_is_available(const struct change *change, uint32_t segment, uint64_t tag);

/* Gives the tag a slot with this state. The result's state is NULL if all candidates hold bans. */
struct slot pk_slot_insert(const struct change *change, uint32_t segment, uint64_t tag,
                           struct state state);

void pk_slot_remove(const struct change *change, uint32_t segment, struct slot slot);

/* Empties a candidate slot by moving keys to their other buckets. Returns no slot if it cannot. */
struct slot pk_slot_vacate(const struct change *change, struct column column,
                           struct candidates candidates);

/* The candidate slot to evict for a new key of this name. There is none if all hold bans. */
struct slot pk_choose_victim(const struct table *table, const struct segment *segment,
                             struct candidates candidates, uint32_t name);

/* Spreads a segment's keys over more rows, if the pool has any. Commits. */
penstock_status pk_segment_grow(struct change *change, uint32_t segment);

/* Puts the keys of the first `old_rows` into `rows`, which may be more or fewer. If a change of
 * size would leave a ban or a lease without a slot, this returns false and keeps the old size.
 * Needs the common lock, and its journal empty. */
bool pk_segment_rebuild(struct table *table, uint32_t segment, uint32_t old_rows, uint32_t rows);

static inline bool is_expired(const struct table *table, const struct segment *segment,
                              const struct state *state)
{
    return state->until_ns <= name_time_ns(&table->names[name_of(table, state)], segment);
}

/* ---- Chunks ---------------------------------------------------------------------------------- */

/* Allocating chunks. Each segment has its own free list, so its lock is all that is needed. */

/* Saves a chunk's links and counts, and returns it for writing them. */
static inline struct chunk *chunk_to_relink(const struct change *change, uint64_t number)
{
    struct chunk *chunk = chunk_at(change->table->chunks, number);
    change_save(change, chunk, offsetof(struct chunk, entries));
    return chunk;
}

/* The same for the whole chunk. */
static inline struct chunk *chunk_to_rewrite(const struct change *change, uint32_t number)
{
    struct chunk *chunk = chunk_at(change->table->chunks, number);
    change_save(change, chunk, sizeof *chunk);
    return chunk;
}

static inline void chunk_remove_entry(struct chunk *chunk, unsigned index)
{
    for (; index + 1 < CHUNK_ENTRIES; index++)
        chunk->entries[index] = chunk->entries[index + 1];
    chunk->end--;
}

/* How many chunks a chunked state has. It stops at `most`, since a damaged list may have no end. */
uint64_t pk_chunks_count(const struct table *table, const struct state *state, uint64_t most);

/* Allocates an empty chunk, as a list of one. Returns 0 if none is free. */
uint32_t pk_chunk_take(const struct change *change, uint32_t segment);

/* Frees the chunks from `first` to `last` of a list. */
void pk_chunks_give_back(const struct change *change, uint32_t segment, uint32_t first,
                         uint32_t last);

/* Frees whatever chunks a state has. The caller then overwrites the state. */
void pk_chunks_release(const struct change *change, uint32_t segment, const struct state *state);

/* ---- Scans ----------------------------------------------------------------------------------- */

/* Passes over all the keys of a table. */

/* It may change or remove the slot. The scan commits after each call. */
typedef void slot_visitor(const struct change *change, uint32_t segment, struct slot slot,
                          void *context);

/* Visits every key, with the segment's clock brought up to date. It locks one segment at a time. */
penstock_status pk_scan(struct table *table, slot_visitor *visit, void *context);

/* The same for a caller that has all the locks. */
void pk_scan_locked(struct table *table, slot_visitor *visit, void *context);

/* ---- Compaction ------------------------------------------------------------------------------ */

/* Compaction gives the pool's idle rows to sliding logs, and its idle chunks to slots. */

/* Notes that a segment, whose lock is held, can get little or no more of this part of the pool. Now
 * and then it checks whether much of the pool is idle, and if so makes a compaction due. It changes
 * nothing in the table. */
void pk_compact_note_shortage(struct table *table, uint32_t segment, enum pool_part needed_part);

static inline bool compaction_is_due(const struct table *table)
{
    return atomic_load_explicit(&table->compaction_due, memory_order_relaxed);
}

/* Compacts, unless another thread is doing so or the file has another user. Hold no lock. */
void pk_compact_when_due(struct table *table);

/* Compacts if much of the pool is idle. Call it on opening a file that has no other user. */
void pk_compact_if_worthwhile(struct table *table);

/* ---- The filter of bans ---------------------------------------------------------------------- */

/*
 * A segment's ban filter has a bit set for every key that is banned there, and for few others. It
 * saves the fast path a search for the key's ban, which would cost two more cache misses.
 *
 * Release 1.0 bans without setting a bit. So the filters are trusted only while every owner id has
 * been taken by a later release. Otherwise every key matches, until a process opens the file while
 * no other has it open.
 *
 * The calls for one segment need its lock.
 */

/* These two give the same result for a key's hash as for the tag of its ban. */
static inline size_t ban_filter_word(uint64_t key_hash)
{
    return key_hash / 64 % BAN_FILTER_WORDS;
}

static inline uint64_t ban_filter_bit(uint64_t key_hash)
{
    return UINT64_C(1) << key_hash / 1024 % 64;
}

/* Call this before writing the ban. It needs no journal, since an extra bit does no harm. */
static inline void ban_filter_add(const struct table *table, uint32_t segment, uint64_t key_hash)
{
    extension_of(table, segment)->ban_filter[ban_filter_word(key_hash)] |= ban_filter_bit(key_hash);
}

static inline bool ban_filters_are_complete(const struct table_header *header)
{
    return atomic_load_explicit(&header->filtering_owners, memory_order_relaxed) ==
           atomic_load_explicit(&header->last_owner_id, memory_order_relaxed);
}

/* False only if the key has no ban. */
static inline bool ban_filter_matches(const struct table *table, uint32_t segment,
                                      uint64_t key_hash)
{
    return extension_of(table, segment)->ban_filter[ban_filter_word(key_hash)] &
               ban_filter_bit(key_hash) ||
           !ban_filters_are_complete(table->header);
}

/* Whether a key that matched is banned as of the segment's clock. */
bool pk_ban_filter_confirm(const struct table *table, uint32_t segment, uint64_t key_hash);

/* Makes every key match until its filter is next built. No other process may be using the table. */
void pk_ban_filters_reset(const struct table *table);

/* ---- The share of bans ----------------------------------------------------------------------- */

/* The share of a table that automatic bans may take. Those are the bans that refusals start. */

/* How many rows a segment must be able to grow to, if it has `all` bans and one name has `own` of
 * them. */
static inline uint64_t rows_for_bans(uint64_t own, uint64_t all)
{
    return (uint64_t)div_up((uint128)2 * (own + all), PAGE_SLOTS);
}

/* Whether the name may start one more ban, with this tag. Needs the segment's lock. */
bool pk_ban_share_admits(struct table *table, uint32_t segment, uint64_t tag, uint32_t name);

#endif
