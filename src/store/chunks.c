#include "store/chunks.h"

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
