/* Allocating chunks. Each segment has its own free list, so its lock is all that is needed. */
#ifndef PENSTOCK_STORE_CHUNKS_H
#define PENSTOCK_STORE_CHUNKS_H

#include "store/change.h"

/* Saves a chunk's links and counts, and returns it for writing them. */
static inline struct chunk *chunk_to_relink(const struct change *change, uint64_t number)
{
    struct chunk *chunk = chunk_at(change->table->chunks, number);
    change_save(change, chunk, offsetof(struct chunk, entries));
    return chunk;
}

/* The same for the whole chunk. */
static inline struct chunk *chunk_to_rewrite(const struct change *change, uint32_t number)
{
    struct chunk *chunk = chunk_at(change->table->chunks, number);
    change_save(change, chunk, sizeof *chunk);
    return chunk;
}

static inline void chunk_remove_entry(struct chunk *chunk, unsigned index)
{
    for (; index + 1 < CHUNK_ENTRIES; index++)
        chunk->entries[index] = chunk->entries[index + 1];
    chunk->end--;
}

/* How many chunks a chunked state has. It stops at `most`, since a damaged list may have no end. */
uint64_t pk_chunks_count(const struct table *table, const struct state *state, uint64_t most);

/* Allocates an empty chunk, as a list of one. Returns 0 if none is free. */
uint32_t pk_chunk_take(const struct change *change, uint32_t segment);

/* Frees the chunks from `first` to `last` of a list. */
void pk_chunks_give_back(const struct change *change, uint32_t segment, uint32_t first,
                         uint32_t last);

/* Frees whatever chunks a state has. The caller then overwrites the state. */
void pk_chunks_release(const struct change *change, uint32_t segment, const struct state *state);

#endif
