/*
 * Which keys a full table evicts. They belong to the name that takes the most space. Of those, the
 * ones that have used the least of their limit go first, and the ones that are being refused go
 * last. A ban, a lease, an account and a protected key never go. The count of a key's past bans
 * ranks as a key that has used nothing.
 */
#ifndef PENSTOCK_TABLE_EVICT_H
#define PENSTOCK_TABLE_EVICT_H

#include "table/slots.h"

struct shares {
    int64_t total_units, equal_units, flooding_units;
};

/* Names that are about as large as the largest give way together. */
struct shares pk_compare_names(const struct table *table);

static inline bool is_flooding(const struct table *table, const struct state *state)
{
    int32_t least = table->header->flooding_units;
    return !state->is_protected && least && space_of(table, name_of(table, state))->units >= least;
}

/* Evicts up to `most` keys of the largest name that has at least `least_units`, but never more than
 * the lower half of those it has here. */
bool pk_evict(const struct change *change, struct segment segment, int64_t least_units,
              uint32_t most);

/* The short way for a flood: one of the new key's own candidates that has the same limit, and that
 * ranks no higher than a new key or the last that were evicted. */
struct state *pk_choose_own_victim(const struct change *change, struct segment segment,
                                   struct candidates candidates, const struct state *new);

/* The last resort: the lowest of the new key's own candidates, among names of at least this size.
 */
struct state *pk_evict_candidate(const struct change *change, struct segment segment,
                                 const struct new_slot *new, int64_t least_units);

#endif
