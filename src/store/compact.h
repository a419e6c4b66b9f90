/* Compaction gives the pool's idle rows to sliding logs, and its idle chunks to slots. */
#ifndef PENSTOCK_STORE_COMPACT_H
#define PENSTOCK_STORE_COMPACT_H

#include "store/table.h"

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

#endif
