#include "table/slots.h"

uint64_t pk_chunks_count(const struct table *table, const struct state *state, uint64_t most)
{
    const struct chunk *chunk = chunk_at(table->chunks, state->value);
    const struct chunk *last = chunk_at(table->chunks, chunk->previous);
    uint64_t count = 1;
    for (; chunk != last && count < most; count++)
        chunk = chunk_at(table->chunks, chunk->next);
    return count;
}

uint32_t pk_chunk_take(const struct change *change, uint32_t segment)
{
    _Atomic uint32_t *free_chunks = &change->table->segments[segment].free_chunks;
    uint32_t number = *free_chunks;
    if (number)
        change_u32(change, free_chunks, chunk_at(change->table->chunks, number)->next);
    else
        number = pk_pool_allocate_chunk(change->table);
    if (!number)
        return 0;
    struct chunk *chunk = chunk_to_relink(change, number);
    chunk->next = 0;
    chunk->previous = number;
    chunk->used = chunk->begin = chunk->end = 0;
    return number;
}

void pk_chunks_give_back(const struct change *change, uint32_t segment, uint32_t first,
                         uint32_t last)
{
    _Atomic uint32_t *free_chunks = &change->table->segments[segment].free_chunks;
    chunk_to_relink(change, last)->next = *free_chunks;
    change_u32(change, free_chunks, first);
}

void pk_chunks_release(const struct change *change, uint32_t segment, const struct state *state)
{
    uint32_t first = (uint32_t)state->value;
    if (state->chunked)
        pk_chunks_give_back(change, segment, first,
                            chunk_at(change->table->chunks, first)->previous);
}

static void scan_segment(struct table *table, uint32_t segment, slot_visitor *visit, void *context)
{
    struct segment *header = &table->segments[segment];
    struct change change = change_begin(table, segment);
    struct column column = column_of(table, segment);
    header->clock_ns = max_u64(header->clock_ns, table_now(table));
    for (uint32_t b = 0; b < column.buckets && header->slots_used; b++) {
        struct bucket *bucket = bucket_at(column, b);
        for (unsigned i = 0; i < BUCKET_SLOTS; i++) {
            if (bucket->tags[i]) {
                visit(&change, segment, slot_at(bucket, i), context);
                change_commit(&change);
            }
        }
    }
}

penstock_status pk_scan(struct table *table, slot_visitor *visit, void *context)
{
    for (uint32_t i = 0; i < table->segment_count; i++) {
        penstock_status status = lock_take(table, &table->segments[i].lock);
        if (status != PENSTOCK_OK)
            return status;
        scan_segment(table, i, visit, context);
        lock_release(table, &table->segments[i].lock);
    }
    return PENSTOCK_OK;
}

void pk_scan_locked(struct table *table, slot_visitor *visit, void *context)
{
    for (uint32_t i = 0; i < table->segment_count; i++)
        scan_segment(table, i, visit, context);
}
