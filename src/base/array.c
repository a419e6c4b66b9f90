#include "base/array.h"

void *array_grow(void *items, size_t item_size, size_t wanted, size_t *capacity, bool *failed)
{
    size_t count = wanted + *capacity / 2 + 3, size;
    void *grown = *failed || count < wanted || __builtin_mul_overflow(count, item_size, &size)
                      ? NULL
                      : realloc(items, size);
    if (!grown) {
        *failed = true;
        return items;
    }
    *capacity = count;
    return grown;
}
