/* Finding a slot for a new key. In order of preference that is an empty slot, an expired one, one
 * whose key can move, one in a grown segment, and last an evicted one. Every call needs the
 * segment's lock. */
#ifndef PENSTOCK_STORE_SLOTS_H
#define PENSTOCK_STORE_SLOTS_H

#include "store/change.h"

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

#endif
