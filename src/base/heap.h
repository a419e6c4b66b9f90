/* A binary heap of things that fall due. Each has a heap_node in it, which the heap points to. */
#ifndef PENSTOCK_BASE_HEAP_H
#define PENSTOCK_BASE_HEAP_H

#include <stdint.h>

#include "base/array.h"

struct heap_node {
    int64_t due_ns;
    size_t order;    /* of those that are due together, the lowest goes first */
    size_t position; /* counting from 1; 0 while it is in no heap */
};

typedef ARRAY_OF(struct heap_node *) heap_array;

static inline void heap_put(heap_array *heap, size_t position, struct heap_node *node)
{
    heap->items[position - 1] = node;
    node->position = position;
}

static inline bool heap_goes_before(const struct heap_node *a, const struct heap_node *b)
{
    return a->due_ns != b->due_ns ? a->due_ns < b->due_ns : a->order < b->order;
}

/* Adds a node, after array_reserve, or moves one that is in the heap to an earlier time. */
static inline void heap_schedule(heap_array *heap, struct heap_node *node, int64_t due_ns)
{
    size_t at = node->position ? node->position : ++heap->count;
    node->due_ns = due_ns;
    for (; at > 1 && heap_goes_before(node, heap->items[at / 2 - 1]); at /= 2)
        heap_put(heap, at, heap->items[at / 2 - 1]);
    heap_put(heap, at, node);
}

/* Takes the first node off, if it is due by `until_ns`. */
static inline struct heap_node *heap_take_due(heap_array *heap, int64_t until_ns)
{
    if (!heap->count || heap->items[0]->due_ns > until_ns)
        return NULL;
    struct heap_node *first = heap->items[0], *last = heap->items[--heap->count];
    size_t at = 1;
    for (size_t child; (child = 2 * at) <= heap->count; at = child) {
        child +=
            child < heap->count && heap_goes_before(heap->items[child], heap->items[child - 1]);
        if (heap_goes_before(last, heap->items[child - 1]))
            break;
        heap_put(heap, at, heap->items[child - 1]);
    }
    heap_put(heap, at, last);
    first->position = 0;
    return first;
}

#endif
