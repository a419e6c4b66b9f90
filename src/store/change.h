/*
 * A change to the table, made under the locks of one or more segments.
 *
 * In a file, a process may die at any instruction. So code calls change_save before it overwrites
 * anything, and change_commit whenever the table is consistent again. Whoever finds a dead
 * process's lock restores what the journal has saved. In memory both calls do nothing.
 */
#ifndef PENSTOCK_STORE_CHANGE_H
#define PENSTOCK_STORE_CHANGE_H

#include "store/lock.h"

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
