/* Refusals are remembered for up to a second, and repeated without asking Redis, so that a flood
 * from one client does not reach it. All but pk_refusal_cache_new need the store's mutex. */
#ifndef PENSTOCK_REDIS_REFUSAL_CACHE_H
#define PENSTOCK_REDIS_REFUSAL_CACHE_H

#include "redis/request.h"

/* Returns NULL without memory. Release it with free(). */
struct refusal_cache *pk_refusal_cache_new(void);

/* Takes in Redis's answer to a request that was made at `asked_ns`, on clock_ns. The entries are
 * timed from then, so that none outlasts the refusal itself. */
void pk_refusal_cache_update(struct refusal_cache *cache, const struct redis_request *request,
                             uint64_t asked_ns);

/* If the request is a take that is known to be refused, sets its decisions and returns true.
 * `clock_offset` is what to add to clock_ns to get Redis's time. */
bool pk_refusal_cache_answer(const struct refusal_cache *cache, struct redis_request *request,
                             uint64_t clock_offset);

/* Forgets the refusals that this request may end. */
void pk_refusal_cache_invalidate(struct refusal_cache *cache, const struct redis_request *request);

void pk_refusal_cache_clear(struct refusal_cache *cache);

#endif
