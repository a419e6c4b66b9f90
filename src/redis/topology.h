/* What following Sentinel (sentinel.c) and following a cluster (topology.c) have in common. */
#ifndef PENSTOCK_REDIS_TOPOLOGY_H
#define PENSTOCK_REDIS_TOPOLOGY_H

#include "redis/config.h"

enum {
    TOPOLOGY_REFRESH_NS = 1000000000,
    TOPOLOGY_RETRY_NS = 200000000,
};

/* A wire's patience after this many seeds have failed. On the first pass a silent seed gets only a
 * share of the time that callers will wait. */
int64_t pk_patience_for_seed(const struct redis_config *config, size_t failures);

#endif
