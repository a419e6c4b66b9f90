#include "core/store.h"

#include "core/group.h"
#include "limit/algorithm.h"

penstock_status pk_decide_on_fallback(const struct store_request *request)
{
    penstock_check checks[PENSTOCK_GROUP_MAX];
    for (size_t i = 0; i < request->count; i++) {
        checks[i] = request->checks[i];
        checks[i].limiter = checks[i].limiter->fallback;
    }
    struct store_request local = *request;
    local.checks = checks;
    penstock_store *store = request->checks[0].limiter->fallback->store;
    return store->ops->decide(store, &local);
}

void pk_refund_on_fallback(const struct store_request *request)
{
    struct store_request one = *request;
    for (one.count = 1; one.checks < request->checks + request->count; one.checks++)
        if (one.checks->limiter->fallback)
            pk_decide_on_fallback(&one);
}

/* The decision of a check that is not counted at all. */
static penstock_decision uncounted(const penstock_check *check, bool denies, int64_t now_ns)
{
    penstock_limit limit;
    penstock_get_limit(check->limiter, &limit);
    struct rate rate = rate_of_check(&limit, check);
    struct availability allowing = {.remaining = rate.capacity};
    struct availability denying = {0, PENSTOCK_SECOND, PENSTOCK_SECOND, PENSTOCK_SECOND};
    penstock_decision decision =
        decision_from(&rate, denies ? denying : allowing, limiter_cost(check->limiter, check->cost),
                      0, (uint64_t)now_ns);
    decision.flags |= decision.verdict == PENSTOCK_DENY ? PENSTOCK_FLAG_FAILED_CLOSED : 0;
    return decision;
}

bool pk_decide_on_error(const struct store_request *request, penstock_on_error stores,
                        int64_t now_ns,
                        penstock_status (*decide_locally)(const struct store_request *request))
{
    penstock_check local_checks[PENSTOCK_GROUP_MAX];
    penstock_decision local_results[PENSTOCK_GROUP_MAX];
    struct store_request local = *request;
    local.checks = local_checks;
    local.each = local_results;
    local.count = 0;
    bool fails = false, is_refused = false, asks = operation_asks_admission(request->operation);
    for (size_t i = 0; i < request->count; i++) {
        penstock_on_error policy = limiter_on_error(request->checks[i].limiter, stores);
        if (policy == PENSTOCK_ON_ERROR_LOCAL) {
            local_checks[local.count++] = request->checks[i];
            continue;
        }
        request->each[i] = uncounted(&request->checks[i], policy == PENSTOCK_ON_ERROR_DENY,
                                     request->time_ns == PENSTOCK_NOW ? now_ns : request->time_ns);
        fails |= !asks || policy == PENSTOCK_ON_ERROR_FAIL;
        is_refused |=
            asks && policy != PENSTOCK_ON_ERROR_FAIL && request->each[i].verdict != PENSTOCK_ALLOW;
    }
    if (is_refused)
        local.operation = PENSTOCK_PEEK;
    if ((fails && !is_refused) || (local.count && decide_locally(&local) != PENSTOCK_OK))
        return false;
    for (size_t i = 0, next = 0; i < request->count; i++) {
        if (limiter_on_error(request->checks[i].limiter, stores) == PENSTOCK_ON_ERROR_LOCAL)
            request->each[i] = local_results[next++];
        request->each[i].flags |= PENSTOCK_FLAG_DEGRADED;
    }
    return true;
}
