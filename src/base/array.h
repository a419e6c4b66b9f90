/*
 * A growing array of any type.
 *
 *     ARRAY_OF(struct header) headers = {0};
 *     array_add(&headers, (struct header){name, value});
 *
 * After a failed allocation `failed` is set and nothing more is added, so a caller checks once, at
 * the end. The macros evaluate `array` more than once.
 */
#ifndef PENSTOCK_BASE_ARRAY_H
#define PENSTOCK_BASE_ARRAY_H

#include <stdbool.h>
#include <stdlib.h>

#define ARRAY_OF(type)                                        \
    struct {                                                  \
        type *items; /* NOLINT(bugprone-macro-parentheses) */ \
        size_t count, capacity;                               \
        bool failed;                                          \
    }

/* Makes room for `more` items, and returns whether there is. The items may move. */
#define array_reserve(array, more)                                                       \
    ((array)->items =                                                                    \
         array_with_room((array)->items, sizeof(__typeof__(*(array)->items)),            \
                         (array)->count + (more), &(array)->capacity, &(array)->failed), \
     !(array)->failed)

#define array_add(array, ...) \
    (array_reserve(array, 1) ? (void)((array)->items[(array)->count++] = (__VA_ARGS__)) : (void)0)

/* Empties it, and keeps its memory. */
#define array_clear(array) ((void)((array)->count = 0, (array)->failed = false))

#define array_free(array) \
    (free((array)->items), (array)->items = NULL, (array)->capacity = 0, array_clear(array))

/* For array_reserve. These return the items, which stay where they are on failure. */
void *array_grow(void *items, size_t item_size, size_t wanted, size_t *capacity, bool *failed);

static inline void *array_with_room(void *items, size_t item_size, size_t wanted, size_t *capacity,
                                    bool *failed)
{
    return wanted <= *capacity ? items : array_grow(items, item_size, wanted, capacity, failed);
}

#endif
