#include "base/arena.h"

#include <stdlib.h>

#include "base/numbers.h"

/* With its header, this is the most that glibc caches for a thread. A build with AddressSanitizer
 * makes it 0, so that each allocation has bounds of its own. */
#ifndef BLOCK_BYTES
#define BLOCK_BYTES 1008
#endif

struct arena_block {
    struct arena_block *next;
    max_align_t bytes[];
};

void *arena_allocate(struct arena *arena, size_t size)
{
    size = max_u64(size, 1);
    if (size > arena->left) {
        size_t room = max_u64(size, BLOCK_BYTES);
        struct arena_block *block = malloc(sizeof *block + room);
        if (!block)
            return NULL;
        block->next = arena->blocks;
        *arena = (struct arena){block, (char *)block->bytes, room};
    }
    size =
        min_u64((uint64_t)div_up(size, _Alignof(max_align_t)) * _Alignof(max_align_t), arena->left);
    arena->left -= size;
    arena->next += size;
    return arena->next - size;
}

void arena_free(struct arena *arena)
{
    for (struct arena_block *block; (block = arena->blocks); free(block))
        arena->blocks = block->next;
    *arena = (struct arena){0};
}
