/* Counters that threads update without a lock, and memory in which they do not share cache lines.
 */
#ifndef PENSTOCK_BASE_COUNTER_H
#define PENSTOCK_BASE_COUNTER_H

#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef _Atomic uint64_t atomic_counter;

static inline void counter_add(atomic_counter *count, uint64_t amount)
{
    if (amount)
        atomic_fetch_add_explicit(count, amount, memory_order_relaxed);
}

/* Adds up the same counter in each of `count` structs, given the first and the size of a struct. */
static inline uint64_t counter_total(const atomic_counter *first, size_t count, size_t struct_size)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += first[i * struct_size / sizeof *first];
    return total;
}

/* Zeroed memory that starts a cache line. `size` is a multiple of 64. NULL without memory. */
static inline void *cache_lines_new(size_t size)
{
    void *memory = aligned_alloc(64, size);
    return memory ? memset(memory, 0, size) : NULL;
}

#endif
