#include "base/substrings.h"

#include <stdlib.h>

#include "base/numbers.h"

/* While building: the sorted substrings that start with a state's prefix of `depth` bytes. */
struct range {
    uint32_t start, end, depth;
};

typedef ARRAY_OF(struct range) range_array; /* one for each state */

static struct automaton_state *state_at(const struct substring_index *index, uint32_t number)
{
    return &index->states.items[number];
}

static inline uint32_t step(const struct substring_index *index, uint32_t from, char byte)
{
    for (; from; from = state_at(index, from)->fallback) {
        const struct automaton_state *state = state_at(index, from);
        for (uint32_t i = 0; i < state->child_count; i++)
            if (index->labels.items[state->first_child + i] == byte)
                return state->first_child + i;
    }
    return index->first_steps[(uint8_t)byte];
}

static int compare_texts(const void *left, const void *right)
{
    const struct text *a = left, *b = right;
    int order = memcmp(a->bytes, b->bytes, min_u64(a->size, b->size));
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

static bool add_state(struct substring_index *index, range_array *ranges, char label,
                      struct automaton_state state, struct range range)
{
    array_add(&index->states, state);
    array_add(&index->labels, label);
    array_add(ranges, range);
    return !index->states.failed && !index->labels.failed && !ranges->failed;
}

/* States are built breadth first. A fallback state is always shallower than the child that it is
 * for, so it is complete by now. */
static bool add_children(struct substring_index *index, range_array *ranges, uint32_t parent,
                         const struct text *substrings)
{
    struct range rest = ranges->items[parent];
    state_at(index, parent)->first_child = (uint32_t)index->states.count;
    while (rest.start < rest.end && substrings[rest.start].size == rest.depth)
        rest.start++;
    while (rest.start < rest.end) {
        char label = substrings[rest.start].bytes[rest.depth];
        struct range range = {rest.start, rest.start, rest.depth + 1};
        while (range.end < rest.end && substrings[range.end].bytes[rest.depth] == label)
            range.end++;
        rest.start = range.end;

        struct automaton_state child = {0};
        if (parent)
            child.fallback = step(index, state_at(index, parent)->fallback, label);
        else
            index->first_steps[(uint8_t)label] = (uint32_t)index->states.count;
        child.substring = state_at(index, child.fallback)->substring;
        if (substrings[range.start].size == range.depth) {
            index->suffixes[++index->count] = child.substring;
            child.substring = index->count;
        }
        if (!add_state(index, ranges, label, child, range))
            return false;
        state_at(index, parent)->child_count++;
    }
    return true;
}

bool substring_index_build(struct substring_index *index, struct text *substrings, size_t count)
{
    if (!count)
        return true;
    qsort(substrings, count, sizeof *substrings, compare_texts);
    range_array ranges = {0};
    index->suffixes = calloc(count + 1, sizeof *index->suffixes);
    bool ok = index->suffixes && add_state(index, &ranges, '\0', (struct automaton_state){0},
                                           (struct range){.end = (uint32_t)count});
    for (uint32_t state = 0; ok && state < index->states.count; state++)
        ok = add_children(index, &ranges, state, substrings);
    array_free(&ranges);
    return ok;
}

void substring_index_free(struct substring_index *index)
{
    array_free(&index->states);
    array_free(&index->labels);
    free(index->suffixes);
}

bool substring_scan_begin(struct substring_scan *scan, const struct substring_index *index,
                          size_t total_bytes)
{
    *scan = (struct substring_scan){.index = index,
                                    .block_bytes = total_bytes / 64 + 1,
                                    .blocks = calloc(index->count + 1, sizeof *scan->blocks)};
    return scan->blocks;
}

void substring_scan_add(struct substring_scan *scan, struct text text, size_t position)
{
    const struct substring_index *index = scan->index;
    uint32_t state = 0;
    for (size_t i = 0, block = position / scan->block_bytes; i < text.size; block++) {
        uint64_t bit = UINT64_C(1) << block;
        for (size_t end = min_u64(text.size, (block + 1) * scan->block_bytes - position); i < end;
             i++) {
            state = step(index, state, text.bytes[i]);
            /* Stop at a substring that is already marked in this block, because its suffixes are
             * too. */
            for (uint32_t found = state_at(index, state)->substring;
                 found && !(scan->blocks[found] & bit); found = index->suffixes[found])
                scan->blocks[found] |= bit;
        }
    }
}

const char *substring_scan_find(const struct substring_scan *scan, struct text text,
                                size_t position, struct text substring)
{
    if (substring.size > text.size)
        return NULL;
    uint32_t state = 0;
    for (size_t i = 0; i < substring.size; i++)
        state = step(scan->index, state, substring.bytes[i]);
    uint64_t blocks = scan->blocks[state_at(scan->index, state)->substring];
    blocks &= UINT64_MAX << (position + substring.size - 1) / scan->block_bytes;
    for (size_t end = 0; blocks && end < text.size; blocks &= blocks - 1) {
        size_t block_start = (size_t)__builtin_ctzll(blocks) * scan->block_bytes;
        size_t start = min_u64(sub_floored(block_start, position + substring.size - 1), text.size);
        end = min_u64(block_start + scan->block_bytes - position, text.size);
        const char *found =
            memmem(text.bytes + start, end - start, substring.bytes, substring.size);
        if (found)
            return found;
    }
    return NULL;
}

void substring_scan_free(struct substring_scan *scan)
{
    free(scan->blocks);
    scan->blocks = NULL;
}
