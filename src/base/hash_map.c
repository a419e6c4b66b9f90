#include "base/hash_map.h"

#include <stdlib.h>
#include <string.h>

static bool grow(struct hash_map *map)
{
    struct hash_map grown = {NULL, map->count, map->slot_count ? map->slot_count * 2 : 16};
    grown.slots = calloc(grown.slot_count, sizeof *grown.slots);
    if (!grown.slots)
        return false;
    for (size_t i = 0; i < map->slot_count; i++)
        if (map->slots[i].value)
            *hash_map_probe(&grown, map->slots[i].hash) = map->slots[i];
    free(map->slots);
    *map = grown;
    return true;
}

/* A probe stops at an empty slot, so the hashes that follow this one are put in again. */
static void remove_at(struct hash_map *map, size_t i)
{
    map->slots[i].value = 0;
    map->count--;
    for (struct hash_slot *slot; (slot = &map->slots[++i & (map->slot_count - 1)])->value;) {
        struct hash_slot moved = *slot;
        slot->value = 0;
        *hash_map_probe(map, moved.hash) = moved;
    }
}

bool hash_map_set(struct hash_map *map, uint64_t hash, uint32_t value)
{
    bool is_there = hash_map_get(map, hash);
    if (value && !is_there && map->count == map->slot_count / 4 * 3 && !grow(map))
        return false;
    if (value) {
        *hash_map_probe(map, hash) = (struct hash_slot){hash, value};
        map->count += !is_there;
    } else if (is_there) {
        remove_at(map, (size_t)(hash_map_probe(map, hash) - map->slots));
    }
    return true;
}

void hash_map_clear(struct hash_map *map)
{
    if (map->count)
        memset(map->slots, 0, map->slot_count * sizeof *map->slots);
    map->count = 0;
}

void hash_map_free(struct hash_map *map)
{
    free(map->slots);
    *map = (struct hash_map){0};
}
