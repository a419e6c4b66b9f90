/* After a power cut, each page of the file is as it was at some moment, but not all at the same
 * moment. So the first process of a boot trusts only the slots themselves, and rebuilds the rest
 * from them. Where a key's usage is in doubt, it errs toward refusing. */
#include <stdlib.h>

#include "table/encoding.h"
#include "table/file.h"
#include "table/slots.h"

struct repair {
    struct table *table;
    struct change change; /* with no journal: if this is killed, it is done again */
    uint32_t rows, chunks;
    uint8_t *chunk_in_use;
    int64_t fixes;
};

static bool has_valid_limit(const struct table *table, const struct state *state)
{
    const struct limit_record *limit = limit_of(table, state);
    penstock_algorithm algorithm;
    return state->limit < table->limit_max && limit->period_ns && limit->name < table->limit_max &&
           pk_algorithm_from_id(limit->algorithm_id, &algorithm) && table->names[limit->name].hash;
}

/* Marks a state's chunks as in use. Returns false unless they are a valid list that no other state
 * shares. */
static bool mark_chunks_in_use(struct repair *repair, const struct state *state)
{
    struct chunk_area area = repair->table->chunks;
    bool is_log = pk_state_chunks_are_log(repair->table, state), are_leases = state->ban;
    const struct chunk *first = chunk_at(area, state->value);
    uint64_t used = 0, expiry_ns = 0, previous = first->previous;
    for (uint64_t number = state->value;;
         previous = number, number = chunk_at(area, number)->next) {
        const struct chunk *chunk = chunk_at(area, number);
        if (!number || number > repair->chunks || repair->chunk_in_use[number] ||
            chunk->previous != previous)
            return false;
        repair->chunk_in_use[number] = true;
        if (!is_log && !are_leases)
            return previous == number && chunk->end == 0;
        if (chunk->begin >= chunk->end || chunk->end > CHUNK_ENTRIES ||
            (are_leases && chunk->begin))
            return false;
        for (unsigned i = chunk->begin; i < chunk->end; i++) {
            if (chunk->entries[i].expiry_ns < expiry_ns + is_log) /* Leases may expire together. */
                return false;
            expiry_ns = chunk->entries[i].expiry_ns;
            used += is_log ? chunk->entries[i].cost : 1;
        }
        if (number == first->previous)
            return used == first->used && expiry_ns == state->until_ns;
    }
}

static void repair_chunks(struct repair *repair, struct state *state)
{
    if (!state->chunked || mark_chunks_in_use(repair, state))
        return;
    pk_state_saturate(repair->table, state);
    repair->fixes++;
}

/* Rebuilds the segment if any key is outside the buckets that the segment's size gives it. */
static void repair_positions(struct repair *repair, uint32_t segment)
{
    struct table *table = repair->table;
    struct column column = column_of(table, segment);
    int64_t misplaced = 0;
    for (uint32_t b = 0; b < repair->rows * PAGE_BUCKETS; b++) {
        struct bucket *bucket = bucket_at(column, b);
        for (unsigned i = 0; i < BUCKET_SLOTS; i++) {
            if (!bucket->tags[i])
                continue;
            struct candidates candidates = candidates_for(column, bucket->tags[i]);
            misplaced += candidates.buckets[0] != bucket && candidates.buckets[1] != bucket;
        }
    }
    if (misplaced) {
        /* Under the common lock, so that if this is killed the journal is undone. */
        table->header->common_lock = table->owner_id;
        journal_set_size(table->common_journal, 0);
        pk_segment_rebuild(table, segment, repair->rows, repair->rows);
        lock_release(table, &table->header->common_lock);
    }
    repair->fixes += misplaced;
}

/* Drops a slot that has no valid limit, or whose tag a lookup finds in another slot first. */
static void repair_slot(struct repair *repair, uint32_t segment, struct slot slot)
{
    struct slot found = table_find(repair->table, segment, *slot.tag);
    if (found.state == slot.state && has_valid_limit(repair->table, slot.state))
        return;
    if (found.state && slot.state->until_ns > found.state->until_ns &&
        has_valid_limit(repair->table, slot.state))
        *found.state = *slot.state;
    *slot.tag = 0;
    repair->fixes++;
}

static void count_slot(struct repair *repair, uint32_t segment, struct slot slot)
{
    struct table *table = repair->table;
    struct segment *header = &table->segments[segment];
    repair_chunks(repair, slot.state);
    header->slots_used++;
    if (slot.state->ban)
        header->banned_until_ns = max_u64(header->banned_until_ns,
                                          state_has_leases(slot.state) ? 1 : slot.state->until_ns);
    table->name_sizes[name_of(table, slot.state)]++;
}

static void for_each_slot(struct repair *repair, uint32_t segment,
                          void (*visit)(struct repair *, uint32_t, struct slot))
{
    struct column column = column_of(repair->table, segment);
    for (uint32_t b = 0; b < column.buckets; b++)
        for (unsigned i = 0; i < BUCKET_SLOTS; i++)
            if (bucket_at(column, b)->tags[i])
                visit(repair, segment, slot_at(bucket_at(column, b), i));
}

static void repair_records(struct repair *repair)
{
    struct table *table = repair->table;
    for (uint32_t i = 0; i < table->limit_max; i++) {
        if (table->names[i].hash) {
            table->header->name_count = (uint32_t)max_u64(table->header->name_count, i + 1);
            table->name_sizes[i] = 0;
        }
        if (table->limits[i].period_ns) {
            table->header->limit_count = (uint32_t)max_u64(table->header->limit_count, i + 1);
            repair_chunks(repair, &table->limits[i].overflow);
        }
    }
}

/* Segments grow together, so a few pages are a fair sample. That avoids reading the unused part of
 * the file. */
static bool row_has_keys(const struct table *table, uint32_t row)
{
    enum {
        SAMPLED_PAGES = 16
    };
    size_t buckets = (size_t)table->segment_count * PAGE_BUCKETS;
    const struct bucket *start = table->pool + row * buckets;
    if ((const struct chunk *)(start + buckets) >
        table->chunks.top - extent_chunks(table->header->pool_extent))
        return false;
    for (size_t i = 0; i < min_u64(buckets, (size_t)SAMPLED_PAGES * PAGE_BUCKETS); i++)
        if (start[i].tags[0])
            return true;
    return false;
}

/* The extent may be older than the rest of the file. This widens it to every row that is in use,
 * and keeps the chunks that do not overlap those rows. */
static void repair_pool_extent(struct repair *repair)
{
    struct table *table = repair->table;
    uint64_t extent = table->header->pool_extent;
    repair->rows = extent_rows(extent);
    for (uint32_t i = 0; i < table->segment_count; i++)
        repair->rows = (uint32_t)max_u64(repair->rows, column_of(table, i).buckets / PAGE_BUCKETS);
    for (uint32_t row = repair->rows; row < table->row_max; row++)
        if (row_has_keys(table, row))
            repair->rows = row + 1;
    const struct bucket *rows_end =
        table->pool + (size_t)repair->rows * table->segment_count * PAGE_BUCKETS;
    repair->chunks = (uint32_t)min_u64(
        extent_chunks(extent), (uint64_t)(table->chunks.top - (const struct chunk *)rows_end));
    table->header->pool_extent = extent_of(repair->rows, repair->chunks);
}

int64_t pk_repair(struct table *table)
{
    struct repair repair = {.table = table, .change = {.table = table}};
    repair_pool_extent(&repair);
    repair.chunk_in_use = calloc((size_t)repair.chunks + 1, 1);
    if (!repair.chunk_in_use)
        return -1;
    repair_records(&repair);
    for (uint32_t i = 0; i < table->segment_count; i++) {
        repair_positions(&repair, i);
        for_each_slot(&repair, i, repair_slot);
        table->segments[i].slots_used = table->segments[i].free_chunks = 0;
        for_each_slot(&repair, i, count_slot);
    }
    for (uint32_t number = 1; number <= repair.chunks; number++)
        if (!repair.chunk_in_use[number])
            pk_chunks_give_back(&repair.change, number % table->segment_count, number, number);
    free(repair.chunk_in_use);
    return repair.fixes;
}
