/* Maps millions of keys to small numbers, in under nine bytes a key, where a hash_map takes 16
 * to 32.
 *
 * As in the stores, only a keyed hash of each key is kept. An entry is that hash with its lowest
 * bits replaced by the number, using as few bits as the greatest number needs. The entries are
 * sorted, and bucket_starts says where each range of hashes begins. */
#ifndef PENSTOCK_BASE_KEY_MAP_H
#define PENSTOCK_BASE_KEY_MAP_H

#include "base/siphash.h"
#include "base/text.h"

/* All zeros is an empty map. */
struct key_map {
    uint64_t *entries;
    size_t count, capacity;
    uint64_t number_mask;
    uint32_t *bucket_starts;
    size_t bucket_count;
    struct hash_key hash_key;
};

/* These three build a map, in this order, and return false if they fail. Numbers run from 1 to
 * `greatest`. A key that is added more than once keeps its lowest number. */
bool key_map_begin(struct key_map *map, unsigned greatest);
bool key_map_add(struct key_map *map, struct text key, unsigned number);
bool key_map_finish(struct key_map *map);

/* 0 if the key is not there. */
unsigned key_map_find(const struct key_map *map, struct text key);

void key_map_free(struct key_map *map);

#endif
