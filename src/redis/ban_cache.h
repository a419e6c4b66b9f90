/* The bans that Redis has reported to this process, kept so that they still hold while Redis is
 * unreachable. Requests that give their own time are ignored. All but pk_ban_cache_new need the
 * store's mutex. */
#ifndef PENSTOCK_REDIS_BAN_CACHE_H
#define PENSTOCK_REDIS_BAN_CACHE_H

#include "redis/request.h"

enum {
    BAN_CACHE_SIZE = 65536
};

/* Returns NULL without memory. Release it with free(). */
struct ban_cache *pk_ban_cache_new(void);

/* Keeps the bans in Redis's answer to a part, and forgets those that it shows to be lifted. */
void pk_ban_cache_update(struct ban_cache *bans, const struct request_part *part);

/* For a request that is decided without Redis: sets `banned_ns` to the time left of each check's
 * ban, or 0. If the request lifts bans, it also forgets them. */
void pk_ban_cache_lookup(struct ban_cache *bans, const struct redis_request *request,
                         uint64_t *banned_ns);

/* Forgets every ban under a limiter's name. */
void pk_ban_cache_clear(struct ban_cache *bans, uint64_t name_hash);

#endif
