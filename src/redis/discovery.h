/* The threads that find out where the Redis servers are, and keep the node pool up to date. Each
 * takes the struct dispatcher, and runs until the store closes. Until a thread has its first
 * answer, the pool's first node has every slot and no address. */
#ifndef PENSTOCK_REDIS_DISCOVERY_H
#define PENSTOCK_REDIS_DISCOVERY_H

#include "redis/dispatch.h"

void *pk_follow_sentinel(void *argument); /* in sentinel.c */
void *pk_follow_cluster(void *argument);  /* in cluster.c */

enum {
    DISCOVERY_REFRESH_NS = 1000000000,
    DISCOVERY_RETRY_NS = 200000000,
};

/* A connection's step timeout after this many of the URL's hosts have failed. On the first pass,
 * each but the last gets a share of the time that callers wait, so a silent one leaves some. */
static inline int64_t seed_timeout_ns(const struct redis_config *config, size_t failures)
{
    int64_t whole_ns = config->one_shot ? config->timeout_ns : SETUP_TIMEOUT_NS;
    return failures + 1 < config->seed_count ? whole_ns / (int64_t)(config->seed_count + 1) : 0;
}

#endif
