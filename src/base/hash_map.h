/* Maps 64-bit hashes to numbers, by linear probing. A lookup seldom touches a second cache line.
 * If clients choose what is hashed, the hash must be keyed. */
#ifndef PENSTOCK_BASE_HASH_MAP_H
#define PENSTOCK_BASE_HASH_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct __attribute__((packed, aligned(4))) hash_slot {
    uint64_t hash;
    uint32_t value; /* 0 in an empty slot */
};

/* All zeros is empty. */
struct hash_map {
    struct hash_slot *slots;
    size_t count, slot_count;
};

/* The hash's slot, or the empty one where it belongs. The map must have slots. */
static inline struct hash_slot *hash_map_probe(const struct hash_map *map, uint64_t hash)
{
    for (size_t i = hash;; i++) {
        struct hash_slot *slot = &map->slots[i & (map->slot_count - 1)];
        if (slot->hash == hash || !slot->value)
            return slot;
    }
}

/* 0 if the hash is not there. */
static inline uint32_t hash_map_get(const struct hash_map *map, uint64_t hash)
{
    return map->count ? hash_map_probe(map, hash)->value : 0;
}

/* A value of 0 removes the hash. False without memory, which only happens when the map would have
 * more hashes than it has ever had. */
bool hash_map_set(struct hash_map *map, uint64_t hash, uint32_t value);

/* Empties it, and keeps its memory. */
void hash_map_clear(struct hash_map *map);

void hash_map_free(struct hash_map *map);

#endif
