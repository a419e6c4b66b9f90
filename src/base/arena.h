/* Memory for many small things that are all freed together. */
#ifndef PENSTOCK_BASE_ARENA_H
#define PENSTOCK_BASE_ARENA_H

#include <stddef.h>

/* All zeros is empty. */
struct arena {
    struct arena_block *blocks;
    char *next;
    size_t left;
};

/* The memory is not zeroed. NULL without memory. */
void *arena_allocate(struct arena *arena, size_t size);

void arena_free(struct arena *arena);

#endif
