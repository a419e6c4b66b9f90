/* Undoing what a dead process left half done. This may itself be killed, and simply done again:
 * undoing twice is the same as once, and no lock is freed until every journal is empty. */
#include "store/change.h"
#include "store/file.h"

enum {
    RECORDS_MAX = (PENSTOCK_GROUP_MAX + 1) * JOURNAL_CHECK_BYTES / 16
};

#define ANY_SEAT 0

/* A damaged record may not point at the header, at a journal, or outside the file. */
static bool may_restore(const struct table *table, uint64_t offset, uint64_t length)
{
    const char *base = (const char *)table->header;
    if (offset >= (uint64_t)((const char *)table->pool - base))
        return offset + length <= table->size;
    return offset >= sizeof(struct header) && offset + length <= (uint64_t)(table->journals - base);
}

static void undo(struct table *table, struct journal *journal, size_t capacity)
{
    uint32_t starts[RECORDS_MAX];
    size_t count = 0, words = min_u64(journal->size, capacity - sizeof *journal) / 8;
    for (size_t at = 0; at < words && count < RECORDS_MAX;
         at += 1 + ((journal->records[at] & 0xffff) + 7) / 8)
        starts[count++] = (uint32_t)at;
    while (count--) {
        const uint64_t *record = &journal->records[starts[count]];
        uint64_t offset = *record >> 16, length = *record & 0xffff;
        if (length <= (words - starts[count] - 1) * 8 && may_restore(table, offset, length))
            memcpy((char *)table->header + offset, record + 1, length);
    }
    if (journal->size)
        journal_set_size(journal, 0);
}

static bool is_held_by(const table_lock *lock, uint32_t seat)
{
    return seat == ANY_SEAT ? *lock != 0 : *lock == seat;
}

/* A growth that was undone leaves copies of keys in the pages above the segment, where a call that
 * looked before it had the lock could still find them. */
static void clear_above(struct table *table, uint32_t segment)
{
    struct column column = column_of(table, segment);
    uint64_t rows = min_u64((uint32_t)table->header->frontier, table->row_max);
    for (uint32_t row = column.buckets / PAGE_BUCKETS; row < rows; row++)
        memset(bucket_at(column, row * PAGE_BUCKETS), 0, PAGE_BYTES);
}

static void recover(struct table *table, uint32_t seat)
{
    table_lock *common_lock = &table->header->common_lock;
    if (is_held_by(common_lock, seat))
        undo(table, table->common_journal,
             (size_t)((char *)table->pool - (char *)table->common_journal));
    for (uint32_t i = 0; i < table->segment_count; i++) {
        if (!is_held_by(&table->segments[i].lock, seat))
            continue;
        undo(table, journal_of(table, i), JOURNAL_BYTES);
        /* After a reboot those pages may hold the only copies, which the repair takes back. */
        if (seat != ANY_SEAT)
            clear_above(table, i);
    }
    if (is_held_by(common_lock, seat))
        lock_release(table, common_lock);
    for (uint32_t i = 0; i < table->segment_count; i++)
        if (is_held_by(&table->segments[i].lock, seat))
            lock_release(table, &table->segments[i].lock);
}

void pk_recover_from(struct file_table *file, uint32_t dead_seat)
{
    table_lock *lock = &file->table.header->recovery_lock;
    uint32_t holder = *lock;
    if ((holder && pk_seat_occupant(file, holder)) ||
        !atomic_compare_exchange_strong(lock, &holder, file->table.seat))
        return;
    recover(&file->table, dead_seat);
    *lock = 0;
}

void pk_recover_all(struct table *table)
{
    recover(table, ANY_SEAT);
    table->header->recovery_lock = 0;
}
