/* The table's locks. They are held for some tens of nanoseconds, so taking one is a single
 * compare-and-swap and releasing it is a plain store. lock.c has the waiting. */
#ifndef PENSTOCK_STORE_LOCK_H
#define PENSTOCK_STORE_LOCK_H

#include "store/table.h"

static inline bool lock_try(struct table *table, table_lock *lock)
{
    uint32_t free = 0;
    uint32_t owner_id = atomic_load_explicit(&table->owner_id, memory_order_relaxed);
    return __builtin_expect(owner_id != 0, true) &&
           atomic_compare_exchange_strong_explicit(lock, &free, owner_id, memory_order_acquire,
                                                   memory_order_relaxed);
}

/* The first half of lock_release. If it returns true, the caller must call pk_lock_wake. */
static inline bool lock_clear(const struct table *table, table_lock *lock)
{
    const struct table_header *header = table->header;
    atomic_store_explicit(lock, 0, memory_order_release);
    return __builtin_expect(atomic_load_explicit(&header->contended_locks, memory_order_relaxed),
                            0);
}

/* Wakes one of the lock's waiters, if any sleeps. */
void pk_lock_wake(const struct table *table, const table_lock *lock);

static inline void lock_release(const struct table *table, table_lock *lock)
{
    if (lock_clear(table, lock))
        pk_lock_wake(table, lock);
}

/* Clears the marks of waiters that may have died. No other process may be using the file. */
void pk_lock_forget_waiters(struct table *table);

/* Waits for a lock and takes it. In a file, it frees a dead owner's locks, and it fails if a live
 * owner holds this lock for a whole second. */
penstock_status pk_lock_wait(struct table *table, table_lock *lock);

static inline penstock_status lock_take(struct table *table, table_lock *lock)
{
    return lock_try(table, lock) ? PENSTOCK_OK : pk_lock_wait(table, lock);
}

/* Every segment's lock and the common one, or none of them. */
penstock_status pk_lock_all(struct table *table);
void pk_release_all(struct table *table);

#endif
