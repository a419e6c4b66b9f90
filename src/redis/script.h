/* Talking to decide.lua. Nothing here needs the store's mutex. */
#ifndef PENSTOCK_REDIS_SCRIPT_H
#define PENSTOCK_REDIS_SCRIPT_H

#include "redis/redis.h"

#define KEY_LAYOUT "1"

/* Times in microseconds, plus a century, must stay below 2^53. This is in the year 2150. */
#define TIME_MAX_NS INT64_C(5680000000000000000)

extern const unsigned char pk_redis_script[], pk_redis_probe[], pk_redis_heartbeat[];

/* The hash slot of all the Redis keys for a client's key. */
uint16_t pk_hash_slot(uint64_t key_hash);

/* Adds one call of the script for `count` parts in one slot. `sha` is NULL to send it whole. */
void pk_script_add_call(struct wire *wire, const char *sha, struct part *first, size_t count);

/* Reads a part's reply into its questions. False if it is a foreign value's, or makes no sense. */
bool pk_script_read_reply(struct part *part, const redisReply *reply);

/* The name of the key whose foreign value a part's reply reports, or NULL. */
const char *pk_script_foreign_key(const redisReply *reply);

#endif
