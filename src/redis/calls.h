/* Deciding on Redis, as struct store_ops describes these calls. */
#ifndef PENSTOCK_REDIS_CALLS_H
#define PENSTOCK_REDIS_CALLS_H

#include "redis/redis.h"

struct redis_limiter {
    penstock_limiter base;
    penstock_limiter *twin; /* the same limit on the fallback store */
    struct rate rate;       /* this and the next are guarded by the mutex */
    int64_t latest_ns;      /* of the caller's times */
};

penstock_status pk_redis_submit(penstock_store *store, const struct store_request *request,
                                penstock_wake *wake, void *context, void **call);
penstock_status pk_redis_collect(penstock_store *store, const struct store_request *request,
                                 void *call, int64_t *wait_ns);
void pk_redis_cancel(penstock_store *store, void *call);
penstock_status pk_redis_decide(penstock_store *store, const struct store_request *request);

#endif
