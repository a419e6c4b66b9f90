/* Undoing the unfinished change of a dead process. If this is killed in turn, the next process does
 * it again. That is safe, because undoing twice is the same as once, and no lock is freed until
 * every journal is empty. */
#include "table/change.h"
#include "table/file.h"

enum {
    UNDO_ENTRIES_MAX = (PENSTOCK_GROUP_MAX + 1) * JOURNAL_CHECK_BYTES / 16
};

#define ANY_OWNER 0

/* An entry may be damaged. It must not point at the header, at a journal or outside the file. */
static bool may_restore(const struct table *table, uint64_t offset, uint64_t length)
{
    const char *base = (const char *)table->header;
    if (offset >= (uint64_t)((const char *)table->pool - base))
        return offset + length <= table->size;
    return offset >= sizeof(struct table_header) &&
           offset + length <= (uint64_t)(table->journals - base);
}

static void undo(struct table *table, struct journal *journal, size_t capacity)
{
    uint32_t starts[UNDO_ENTRIES_MAX];
    size_t count = 0, words = min_u64(journal->size, capacity - sizeof *journal) / 8;
    for (size_t at = 0; at < words && count < UNDO_ENTRIES_MAX;
         at += 1 + ((journal->words[at] & 0xffff) + 7) / 8)
        starts[count++] = (uint32_t)at;
    while (count--) {
        const uint64_t *entry = &journal->words[starts[count]];
        uint64_t offset = *entry >> 16, length = *entry & 0xffff;
        if (length <= (words - starts[count] - 1) * 8 && may_restore(table, offset, length))
            memcpy((char *)table->header + offset, entry + 1, length);
    }
    if (journal->size)
        journal_set_size(journal, 0);
}

static bool is_held_by(const table_lock *lock, uint32_t owner_id)
{
    return owner_id == ANY_OWNER ? *lock != 0 : *lock == owner_id;
}

/* Undoing a segment's growth leaves copies of its keys in the pages above it. A call that located
 * its bucket before it took the lock could still find them there. */
static void clear_above(struct table *table, uint32_t segment)
{
    struct column column = column_of(table, segment);
    uint64_t rows = min_u64(extent_rows(table->header->pool_extent), table->row_max);
    for (uint32_t row = column.buckets / PAGE_BUCKETS; row < rows; row++)
        memset(bucket_at(column, row * PAGE_BUCKETS), 0, PAGE_BYTES);
}

static void recover(struct table *table, uint32_t owner_id)
{
    table_lock *common_lock = &table->header->common_lock;
    if (is_held_by(common_lock, owner_id))
        undo(table, table->common_journal,
             (size_t)((char *)table->pool - (char *)table->common_journal));
    for (uint32_t i = 0; i < table->segment_count; i++) {
        if (!is_held_by(&table->segments[i].lock, owner_id))
            continue;
        undo(table, journal_of(table, i), JOURNAL_BYTES);
        /* After a reboot those pages may hold the only copies, which the repair takes back. */
        if (owner_id != ANY_OWNER)
            clear_above(table, i);
    }
    if (is_held_by(common_lock, owner_id))
        lock_release(table, common_lock);
    for (uint32_t i = 0; i < table->segment_count; i++)
        if (is_held_by(&table->segments[i].lock, owner_id))
            lock_release(table, &table->segments[i].lock);
}

void pk_recover_from(struct file_table *file, uint32_t dead_owner)
{
    table_lock *lock = &file->table.header->recovery_lock;
    uint32_t holder = *lock;
    if ((holder && pk_owner_process(file, holder)) ||
        !atomic_compare_exchange_strong(lock, &holder, file->table.owner_id))
        return;
    recover(&file->table, dead_owner);
    *lock = 0;
}

void pk_recover_all(struct table *table)
{
    recover(table, ANY_OWNER);
    table->header->recovery_lock = 0;
}
