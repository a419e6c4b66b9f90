#include "base/key_map.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/numbers.h"

enum {
    ENTRIES_PER_BUCKET = 8,
    INSERTION_SORT_MAX = 48,
};

static void insertion_sort(uint64_t *entries, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        uint64_t entry = entries[i];
        size_t at = i;
        for (; at && entries[at - 1] > entry; at--)
            entries[at] = entries[at - 1];
        entries[at] = entry;
    }
}

/* Sorts in place, by the byte at `shift` and then by the lower bytes. qsort is not used because it
 * makes a copy of the array. */
/* NOLINTNEXTLINE(misc-no-recursion): it goes at most eight calls deep. */
static void radix_sort(uint64_t *entries, size_t count, unsigned shift)
{
    if (count <= INSERTION_SORT_MAX) {
        insertion_sort(entries, count);
        return;
    }
    size_t next[256], ends[256] = {0};
    for (size_t i = 0; i < count; i++)
        ends[(uint8_t)(entries[i] >> shift)]++;
    for (size_t digit = 0, start = 0; digit < 256; start = ends[digit++]) {
        next[digit] = start;
        ends[digit] += start;
    }
    for (size_t digit = 0, start = 0; digit < 256; start = ends[digit++]) {
        while (next[digit] < ends[digit]) {
            size_t from = next[digit];
            uint64_t entry = entries[from];
            size_t to = next[(uint8_t)(entry >> shift)]++;
            entries[from] = entries[to];
            entries[to] = entry;
        }
        if (shift)
            radix_sort(entries + start, ends[digit] - start, shift - 8);
    }
}

static uint64_t hash_in(const struct key_map *map, uint64_t entry)
{
    return entry & ~map->number_mask;
}

static void sort_and_drop_repeats(struct key_map *map)
{
    size_t kept = 0;
    radix_sort(map->entries, map->count, 56);
    for (size_t i = 0; i < map->count; i++)
        if (!kept || hash_in(map, map->entries[i]) != hash_in(map, map->entries[kept - 1]))
            map->entries[kept++] = map->entries[i];
    map->count = kept;
}

static bool resize(struct key_map *map, size_t capacity)
{
    uint64_t *entries = reallocarray(map->entries, capacity, sizeof *entries);
    if (!entries)
        return false;
    map->entries = entries;
    map->capacity = capacity;
    return true;
}

static size_t bucket_of(const struct key_map *map, uint64_t hash)
{
    return (size_t)((uint128)hash * map->bucket_count >> 64);
}

bool key_map_begin(struct key_map *map, unsigned greatest)
{
    while (map->number_mask < greatest)
        map->number_mask = map->number_mask << 1 | 1;
    return getentropy(&map->hash_key, sizeof map->hash_key) == 0;
}

bool key_map_add(struct key_map *map, struct text key, unsigned number)
{
    if (map->count == map->capacity) {
        sort_and_drop_repeats(map);
        if (!resize(map, map->count + map->count / 2 + 64))
            return false;
    }
    map->entries[map->count++] = hash_in(map, siphash(map->hash_key, key.bytes, key.size)) | number;
    return true;
}

bool key_map_finish(struct key_map *map)
{
    if (!map->count)
        return true;
    sort_and_drop_repeats(map);
    if (!resize(map, map->count))
        return false;
    map->bucket_count = map->count / ENTRIES_PER_BUCKET + 1;
    map->bucket_starts = calloc(map->bucket_count + 1, sizeof *map->bucket_starts);
    if (!map->bucket_starts)
        return false;
    for (size_t i = 0; i < map->count; i++)
        map->bucket_starts[bucket_of(map, hash_in(map, map->entries[i])) + 1]++;
    for (size_t i = 0; i < map->bucket_count; i++)
        map->bucket_starts[i + 1] += map->bucket_starts[i];
    return true;
}

unsigned key_map_find(const struct key_map *map, struct text key)
{
    if (!map->bucket_starts)
        return 0;
    uint64_t hash = hash_in(map, siphash(map->hash_key, key.bytes, key.size));
    const uint32_t *start = &map->bucket_starts[bucket_of(map, hash)];
    for (size_t i = start[0]; i < start[1]; i++)
        if (hash_in(map, map->entries[i]) == hash)
            return (unsigned)(map->entries[i] & map->number_mask);
    return 0;
}

void key_map_free(struct key_map *map)
{
    free(map->entries);
    free(map->bucket_starts);
    *map = (struct key_map){0};
}
