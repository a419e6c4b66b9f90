/* The table's locks. They are held for some tens of nanoseconds, so taking one is a single
 * compare-and-swap, releasing it is a plain store, and a waiter spins briefly and then naps. */
#ifndef PENSTOCK_STORE_LOCK_H
#define PENSTOCK_STORE_LOCK_H

#include "store/table.h"

static inline bool lock_try(struct table *table, table_lock *lock)
{
    uint32_t free = 0;
    uint32_t seat = atomic_load_explicit(&table->seat, memory_order_relaxed);
    return __builtin_expect(seat != 0, true) &&
           atomic_compare_exchange_strong_explicit(lock, &free, seat, memory_order_acquire,
                                                   memory_order_relaxed);
}

static inline void lock_release(table_lock *lock)
{
    atomic_store_explicit(lock, 0, memory_order_release);
}

/* In a file, this frees a dead process's locks, and gives up on one that does not let go. */
penstock_status pk_lock_wait(struct table *table, table_lock *lock);

static inline penstock_status lock_take(struct table *table, table_lock *lock)
{
    return lock_try(table, lock) ? PENSTOCK_OK : pk_lock_wait(table, lock);
}

/* Every segment's lock and the common one, or none of them. */
penstock_status pk_lock_all(struct table *table);
void pk_release_all(struct table *table);

#endif
