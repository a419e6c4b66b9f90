/* Deciding: from local-first entries, from the refusal cache or on Redis, and by `on_error` if
 * Redis fails. struct store_ops describes these calls. */
#ifndef PENSTOCK_REDIS_DECIDE_H
#define PENSTOCK_REDIS_DECIDE_H

#include "core/store.h"

penstock_status pk_redis_submit(penstock_store *store, const struct store_request *input,
                                penstock_wake *wake, void *context, void **call);
penstock_status pk_redis_collect(penstock_store *store, const struct store_request *input,
                                 void *call, int64_t *wait_ns);
void pk_redis_cancel(penstock_store *store, void *call);
penstock_status pk_redis_post(penstock_store *store, const struct store_request *input);
/* It leaves the name out, so that all limits on one key are in one slot. */
uint64_t pk_redis_hash(const penstock_limiter *limiter, const void *key, size_t key_size);

penstock_status pk_redis_decide(penstock_store *store, const struct store_request *input);

#endif
