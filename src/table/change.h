/*
 * The table's locks, and a change that is made under them. Take stripes' locks first, in rising
 * order, and the common one last. Any lock may be tried at any time.
 *
 * In a shared table, a process may die at any instruction. So code calls change_save before it
 * overwrites anything, and change_commit whenever the table is consistent again. Whoever finds a
 * dead process's lock restores what the journal has saved. In private memory both calls do nothing.
 */
#ifndef PENSTOCK_TABLE_CHANGE_H
#define PENSTOCK_TABLE_CHANGE_H

#include "table/table.h"

/* ---- Locks ---------------------------------------------------------------------------------- */

/* They are taken for some tens of nanoseconds, so taking one is a single compare-and-swap and
 * releasing it is a plain store. */

enum {
    OWNER_ID_MASK = (1 << 24) - 1 /* a lock's other bits are set while a waiter sleeps */
};

static inline bool lock_try(struct table *table, table_lock *lock)
{
    uint32_t free = 0, owner_id = relaxed(&table->owner_id);
    return __builtin_expect(owner_id != 0, true) &&
           atomic_compare_exchange_strong_explicit(lock, &free, owner_id, memory_order_acquire,
                                                   memory_order_relaxed);
}

/* The first half of lock_release. Unless it returns 0, the caller must give that to pk_lock_wake.
 */
static inline uint32_t lock_clear(table_lock *lock)
{
    uint32_t waiters = relaxed(lock) & ~(uint32_t)OWNER_ID_MASK;
    atomic_store_explicit(lock, 0, memory_order_release);
    return waiters;
}

void pk_lock_wake(const struct table *table, table_lock *lock, uint32_t waiters);

static inline void lock_release(const struct table *table, table_lock *lock)
{
    uint32_t waiters = lock_clear(lock);
    if (UNLIKELY(waiters))
        pk_lock_wake(table, lock, waiters);
}

/* Waits for a lock and takes it. In a shared table it frees a dead owner's locks, and it fails if
 * a live owner keeps this lock for a whole second. */
bool pk_lock_wait(struct table *table, table_lock *lock);

/* The same, and afterwards all the pages that the lock guards are within reach. */
static inline bool lock_take(struct table *table, table_lock *lock)
{
    if (!lock_try(table, lock) && !pk_lock_wait(table, lock))
        return false;
    if (table_catch_up(table))
        return true;
    lock_release(table, lock);
    return false;
}

/* Every stripe's lock, or none of them. */
bool pk_lock_all(struct table *table);
void pk_release_all(struct table *table);

/* Gives this process an owner id, unless it has one. A child has none after a fork. */
bool pk_owner_register(struct table *table);
void pk_owner_unregister(struct table *table);

/* As pk_file_owner. */
pid_t pk_owner_process(const struct table *table, uint32_t owner_id);

/* Whether another process, or another copy of the library in this one, has an owner id. */
bool pk_table_has_other_owners(const struct table *table);

/* The process that made a wait for a lock time out, if it still has that lock. Otherwise 0. */
pid_t pk_lock_stuck_process(struct table *table);

/* Frees every lock, having undone its change if `undoes` is set. No process may be using the table.
 */
void pk_recover_all(struct table *table, bool undoes);

/* The parts of a mapping that a journal may restore: from `start` up to `gap`, and from `resume`.
 */
struct restorable {
    char *base;
    uint64_t start, gap, resume, end;
};

void pk_journal_undo(struct journal *journal, size_t capacity, struct restorable area);

/* ---- Changes -------------------------------------------------------------------------------- */

struct change {
    struct table *table;
    struct journal *journal; /* NULL if nothing needs saving */
    bool has_failed;         /* the common lock could not be had */

    /* The tags that the change is about to write. No search for space removes their slots. */
    const uint64_t *kept_tags;
    size_t kept_count;
};

static inline struct journal *journal_of(const struct table *table, uint32_t stripe)
{
    return table->journals ? (struct journal *)(table->journals + (size_t)stripe * JOURNAL_BYTES)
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

/* Begins a change in the journal of a stripe that is locked. The journal is already empty unless
 * the file is damaged. Emptying it anyway means that its size never needs checking. */
static inline struct change change_begin(struct table *table, uint32_t stripe)
{
    struct change change = {.table = table, .journal = journal_of(table, stripe)};
    change_commit(&change);
    return change;
}

/* Commits, and begins a change within this one. That has the common lock, and its larger journal.
 */
static inline bool change_begin_common(struct change *outer, struct change *common)
{
    struct table *table = outer->table;
    change_commit(outer);
    if (outer->has_failed || !lock_take(table, &table->header->common_lock)) {
        outer->has_failed = true;
        return false;
    }
    *common = *outer;
    common->journal = table->common_journal;
    change_commit(common);
    return true;
}

static inline void change_end_common(const struct change *common)
{
    change_commit(common);
    lock_release(common->table, &common->table->header->common_lock);
}

static inline bool change_keeps(const struct change *change, const struct state *slot)
{
    for (size_t i = 0; i < change->kept_count; i++)
        if (change->kept_tags[i] == slot_tag(slot))
            return true;
    return false;
}

static inline void change_state(const struct change *change, struct state *state, struct state to)
{
    change_save(change, state, sizeof *state);
    *state = to;
}

static inline void change_u32(const struct change *change, uint32_t *word, uint32_t to)
{
    change_save(change, word, sizeof *word);
    *word = to;
}

static inline void change_atomic(const struct change *change, _Atomic uint32_t *word, uint32_t to)
{
    change_save(change, (const void *)word, sizeof *word);
    atomic_store_explicit(word, to, memory_order_relaxed);
}

#endif
