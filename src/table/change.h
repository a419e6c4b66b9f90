/*
 * A change to the table, made under the locks of one or more segments.
 *
 * In a file, a process may die at any instruction. So code calls change_save before it overwrites
 * anything, and change_commit whenever the table is consistent again. Whoever finds a dead
 * process's lock restores what the journal has saved. In memory both calls do nothing.
 */
#ifndef PENSTOCK_TABLE_CHANGE_H
#define PENSTOCK_TABLE_CHANGE_H

#include "table/table.h"

/* ---- Locks ----------------------------------------------------------------------------------- */

/* The table's locks. They are held for some tens of nanoseconds, so taking one is a single
 * compare-and-swap and releasing it is a plain store. lock.c has the waiting. */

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

/* ---- Changes --------------------------------------------------------------------------------- */

struct change {
    struct table *table;
    struct journal *journal; /* NULL if nothing needs saving */
    bool holds_common;
};

static inline struct journal *journal_of(const struct table *table, uint32_t segment)
{
    return table->journals ? (struct journal *)(table->journals + (size_t)segment * JOURNAL_BYTES)
                           : NULL;
}

/* A killed process has made its stores in program order, just as a signal handler would see them.
 * So a compiler fence is enough. */
static inline void journal_set_size(struct journal *journal, uint64_t size)
{
    atomic_signal_fence(memory_order_seq_cst);
    atomic_store_explicit(&journal->size, size, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
}

static inline void journal_append(const struct table *table, struct journal *journal,
                                  const void *bytes, size_t length)
{
    uint64_t size = atomic_load_explicit(&journal->size, memory_order_relaxed);
    uint64_t *entry = journal->words + size / 8;
    entry[0] = (uint64_t)((const char *)bytes - (const char *)table->header) << 16 | length;
    memcpy(entry + 1, bytes, length);
    journal_set_size(journal, size + 8 + (length + 7) / 8 * 8);
}

static inline void change_save(const struct change *change, const void *bytes, size_t length)
{
    if (change->journal)
        journal_append(change->table, change->journal, bytes, length);
}

static inline void change_commit(const struct change *change)
{
    if (change->journal)
        journal_set_size(change->journal, 0);
}

/* Begins a change in the journal of a segment whose lock is held. The journal is already empty
 * unless the file is damaged. Emptying it anyway means that its size never needs checking. */
static inline struct change change_begin(struct table *table, uint32_t segment)
{
    struct change change = {table, journal_of(table, segment), false};
    change_commit(&change);
    return change;
}

/* Takes the common lock until the change ends. This commits, so the table must be consistent. In a
 * file the change then continues in the common journal, which is larger. */
static inline penstock_status change_take_common(struct change *change)
{
    struct table *table = change->table;
    penstock_status status =
        change->holds_common ? PENSTOCK_OK : lock_take(table, &table->header->common_lock);
    if (status != PENSTOCK_OK)
        return status;
    change_commit(change);
    journal_set_size(table->common_journal, 0);
    change->holds_common = true;
    if (change->journal)
        change->journal = table->common_journal;
    return PENSTOCK_OK;
}

/* Commits. The caller then releases its segments. */
static inline void change_end(struct change *change)
{
    change_commit(change);
    if (change->holds_common)
        lock_release(change->table, &change->table->header->common_lock);
}

static inline void change_state(const struct change *change, struct state *state, struct state to)
{
    change_save(change, state, sizeof *state);
    *state = to;
}

static inline void change_u32(const struct change *change, _Atomic uint32_t *word, uint32_t to)
{
    change_save(change, (const void *)word, sizeof *word);
    atomic_store_explicit(word, to, memory_order_relaxed);
}

#endif
