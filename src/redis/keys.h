/*
 * The names of Redis's keys. KEY is the hash of a client's key, and NAME that of a limiter's name.
 *
 *     PREFIX:1:{KEY}NAME          a client's record; see lua/record.lua
 *     PREFIX:1:{KEY}NAME:PERIOD   its extra key under one limit, such as a sliding log's entries
 *     PREFIX:1:{KEY}NAME:leases   the same for a cap, which has no period to speak of
 *     PREFIX:1:secrets:{NUMBER}   the key secrets in use; see lua/heartbeat.lua
 *     PREFIX:1:TOPIC:{0000000000000000}   a topic; see lua/topic.lua
 *
 * A cluster places a key by what is between the braces, so all limits on one client share a slot.
 */
#ifndef PENSTOCK_REDIS_KEYS_H
#define PENSTOCK_REDIS_KEYS_H

#include "redis/config.h"

#define KEY_LAYOUT "1"

enum {
    HASH_SLOTS = 16384,
    KEY_NAME_BYTES = PREFIX_BYTES + 64,
};

/* The cluster's hash slot for the keys that have this hash between their braces. */
uint16_t pk_hash_slot(uint64_t key_hash);

/* Outside a cluster every key counts as being in slot 0. */
static inline uint16_t slot_of_key(const struct redis_config *config, uint64_t key_hash)
{
    return config->topology == CLUSTER ? pk_hash_slot(key_hash) : 0;
}

/* Writes the name of a record, and returns its size. */
size_t pk_key_name_record(char name[KEY_NAME_BYTES], const char *prefix, uint64_t key_hash,
                          uint64_t name_hash);

/* Lengthens a record's name of this size to that of its extra key, and returns the new size. */
size_t pk_key_name_extend(char name[KEY_NAME_BYTES], size_t size, uint64_t period_ns);

struct key_name {
    char text[KEY_NAME_BYTES];
};

/* A key that belongs to no client: the secrets, or a topic. */
struct key_name pk_key_name_shared(const char *prefix, const char *word, uint64_t number);

/* The pattern for SCAN that matches every key under a limiter's name. */
struct key_name pk_key_name_pattern(const char *prefix, uint64_t name_hash);

#endif
