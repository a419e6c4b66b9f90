/* Removing all the keys under a limiter's name. That can take a while, so it has its own
 * connections, and holds up no decision. */
#ifndef PENSTOCK_REDIS_CLEAR_H
#define PENSTOCK_REDIS_CLEAR_H

#include "redis/nodes.h"

/* Blocks until it is done. Call it without the store's mutex. */
penstock_status pk_redis_clear(struct node_pool *pool, uint64_t name_hash);

#endif
