/* Deciding while the store is failing. Each check follows its limiter's on_error, or else the
 * store's. A store gives `fallback` to every limiter that may have to count locally. */
#ifndef PENSTOCK_CORE_ON_ERROR_H
#define PENSTOCK_CORE_ON_ERROR_H

#include "core/store.h"

static inline penstock_on_error limiter_on_error(const penstock_limiter *limiter,
                                                 penstock_on_error stores)
{
    return limiter->on_error ? limiter->on_error : stores;
}

/* Sets the request's results, and marks them as degraded. Returns false if the call is to fail
 * instead. `now_ns` is this machine's time. */
bool pk_decide_on_error(const struct store_request *request, penstock_on_error stores,
                        int64_t now_ns);

/* Applies a request to the fallbacks of its limiters, all of which must have one. */
penstock_status pk_decide_on_fallback(const struct store_request *request);

static inline bool refunds_degraded_take(const struct store_request *request)
{
    return (request->operation == PENSTOCK_REFUND || request->operation == PENSTOCK_REFUND_TAKE) &&
           request->checks->flags & PENSTOCK_CHECK_DEGRADED;
}

/* Does such a refund, in the limiters that have a fallback. */
void pk_refund_on_fallback(const struct store_request *request);

#endif
