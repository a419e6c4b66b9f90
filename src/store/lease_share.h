/*
 * The share of a table that leases may take. They are never evicted, so without a bound they could
 * leave no space for anything else.
 *
 * The header counts their slots and chunks, each as a unit of 128 bytes. The count is only ever too
 * high: whatever removes an expired slot, release 1.0 included, does not lower it. So when it
 * reaches the share, the leases are counted afresh from the slots.
 */
#ifndef PENSTOCK_STORE_LEASE_SHARE_H
#define PENSTOCK_STORE_LEASE_SHARE_H

#include "store/change.h"

enum {
    LEASE_SHARE = 4 /* one part in this many of the table's size */
};

static inline bool lease_share_is_full(const struct table *table)
{
    return atomic_load_explicit(&table->header->lease_units, memory_order_relaxed) >=
           (int64_t)(table->size / LEASE_SHARE / sizeof(struct chunk));
}

static inline void lease_share_add(struct table *table, int units)
{
    atomic_fetch_add_explicit(&table->header->lease_units, units, memory_order_relaxed);
}

/* Commits, and then allocates and counts a chunk. If sliding logs have all the chunks, one of them
 * is rounded toward refusing, to free its own. Returns 0 if there is still none. */
uint32_t pk_lease_share_take_chunk(const struct change *change, uint32_t segment);

/* After a take was declined at `now_ns`: frees the slots whose leases have all expired, and counts
 * the rest. It does so at most about once a second. No lock may be held. Returns whether another
 * try is worthwhile. */
bool pk_lease_share_recount(struct table *table, uint64_t now_ns);

#endif
