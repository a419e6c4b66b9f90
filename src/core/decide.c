/* The calls that decide. Each goes through penstock_decide, or through a store's fast path. */
#include <penstock.h>

#include "base/numbers.h"
#include "core/group.h"
#include "core/store.h"

enum {
    LOOKAHEAD = 8 /* how many checks ahead a batch prefetches */
};

penstock_status penstock_decide(penstock_operation operation, const penstock_check *checks,
                                size_t count, int64_t time_ns, penstock_decision *decision,
                                penstock_decision *each)
{
    penstock_status status =
        time_ns < PENSTOCK_NOW ? PENSTOCK_INVALID : pk_group_validate(operation, checks, count);
    if (status != PENSTOCK_OK)
        return pk_group_fail(status, count, decision, each);
    if (!decision && !each && operation == PENSTOCK_TAKE && pk_group_has_cap(checks, count))
        return PENSTOCK_INVALID;

    penstock_decision results[PENSTOCK_GROUP_MAX];
    penstock_store *store = checks[0].limiter->store;
    struct store_request request = {
        .operation = operation,
        .checks = checks,
        .count = count,
        .time_ns = time_ns == PENSTOCK_NOW ? pk_custom_clock_ns(checks[0].limiter) : time_ns,
        .each = each ? each : results,
    };
    status = store->ops->decide(store, &request);
    if (status != PENSTOCK_OK)
        return pk_group_fail(status, count, decision, each);
    for (size_t i = 0; request.time_ns != time_ns && i < count; i++)
        pk_add_clock_lag(checks[i].limiter, request.time_ns, &request.each[i]);
    if (decision)
        *decision = pk_group_combine(request.each, count);
    if (operation_gives_back(operation))
        pk_wait_queues_wake_keys(store, checks, count);
    return PENSTOCK_OK;
}

/* Whether the limiter's degraded takes end up in its store's own table. */
static bool counts_degraded_takes(const penstock_limiter *limiter)
{
    return !limiter->on_error ||
           (limiter->on_error == PENSTOCK_ON_ERROR_LOCAL && limiter->store->has_had_standby);
}

penstock_status penstock_post(penstock_operation operation, const penstock_check *checks,
                              size_t count)
{
    penstock_status status = operation_asks_admission(operation)
                                 ? PENSTOCK_INVALID
                                 : pk_group_validate(operation, checks, count);
    if (status != PENSTOCK_OK)
        return status;
    penstock_store *store = checks[0].limiter->store;
    penstock_decision ignored[PENSTOCK_GROUP_MAX];
    struct store_request request = {
        .operation = operation,
        .checks = checks,
        .count = count,
        .time_ns = pk_custom_clock_ns(checks[0].limiter),
        .each = ignored,
    };
    if (store->ops->post)
        status = store->ops->post(store, &request);
    else if (refunds_degraded_take(&request) && !counts_degraded_takes(checks[0].limiter))
        pk_refund_on_fallback(&request);
    else
        return penstock_decide(operation, checks, count, PENSTOCK_NOW, NULL, NULL);
    if (operation_gives_back(operation))
        pk_wait_queues_wake_keys(store, checks, count);
    return status;
}

static penstock_status decide_one(penstock_operation operation, const penstock_check *check,
                                  penstock_decision *decision)
{
    return penstock_decide(operation, check, 1, PENSTOCK_NOW, NULL, decision);
}

static penstock_status decide_cost(penstock_operation operation, penstock_limiter *limiter,
                                   const void *key, size_t key_size, uint64_t cost,
                                   penstock_decision *decision)
{
    penstock_check check = {.limiter = limiter, .key = key, .key_size = key_size, .cost = cost};
    return decide_one(operation, &check, decision);
}

penstock_status penstock_take(penstock_limiter *limiter, const void *key, size_t key_size,
                              uint64_t cost, penstock_decision *decision)
{
    return decide_cost(PENSTOCK_TAKE, limiter, key, key_size, cost, decision);
}

penstock_status penstock_peek(penstock_limiter *limiter, const void *key, size_t key_size,
                              uint64_t cost, penstock_decision *decision)
{
    return decide_cost(PENSTOCK_PEEK, limiter, key, key_size, cost, decision);
}

penstock_status penstock_charge(penstock_limiter *limiter, const void *key, size_t key_size,
                                uint64_t cost, penstock_decision *decision)
{
    return decide_cost(PENSTOCK_CHARGE, limiter, key, key_size, cost, decision);
}

penstock_status penstock_reset(penstock_limiter *limiter, const void *key, size_t key_size,
                               penstock_decision *decision)
{
    return decide_cost(PENSTOCK_RESET, limiter, key, key_size, 0, decision);
}

penstock_status penstock_unban(penstock_limiter *limiter, const void *key, size_t key_size,
                               penstock_decision *decision)
{
    return decide_cost(PENSTOCK_UNBAN, limiter, key, key_size, 0, decision);
}

penstock_status penstock_refund(penstock_limiter *limiter, const void *key, size_t key_size,
                                uint64_t cost, int64_t taken_ns, penstock_decision *decision)
{
    penstock_check check = {
        .limiter = limiter, .key = key, .key_size = key_size, .cost = cost, .taken_ns = taken_ns};
    return decide_one(taken_ns == PENSTOCK_LATEST ? PENSTOCK_REFUND : PENSTOCK_REFUND_TAKE, &check,
                      decision);
}

penstock_status penstock_ban(penstock_limiter *limiter, const void *key, size_t key_size,
                             int64_t ban_ns, penstock_decision *decision)
{
    penstock_check check = {.limiter = limiter, .key = key, .key_size = key_size, .ban_ns = ban_ns};
    return decide_one(PENSTOCK_BAN, &check, decision);
}

penstock_status penstock_release(penstock_limiter *limiter, const void *key, size_t key_size,
                                 uint64_t lease, penstock_decision *decision)
{
    penstock_check check = {.limiter = limiter, .key = key, .key_size = key_size, .lease = lease};
    return decide_one(PENSTOCK_RELEASE, &check, decision);
}

penstock_status penstock_renew(penstock_limiter *limiter, const void *key, size_t key_size,
                               uint64_t lease, penstock_decision *decision)
{
    penstock_check check = {.limiter = limiter, .key = key, .key_size = key_size, .lease = lease};
    penstock_decision renewed;
    penstock_status status = decide_one(PENSTOCK_RENEW, &check, &renewed);
    /* Without its store, nobody knows whether a lease has expired. */
    if (status == PENSTOCK_OK && !(renewed.flags & PENSTOCK_FLAG_FOUND))
        status = renewed.flags & PENSTOCK_FLAG_DEGRADED ? PENSTOCK_UNAVAILABLE : PENSTOCK_EXPIRED;
    if (decision)
        *decision = status == PENSTOCK_OK ? renewed : (penstock_decision){.status = status};
    return status;
}

static bool may_use_fast_path(const penstock_limiter *limiter)
{
    return limiter && limiter->has_fast_path &&
           !atomic_load_explicit(&limiter->stopped, memory_order_relaxed);
}

__attribute__((noinline)) static bool allow_by_general_path(penstock_limiter *limiter,
                                                            const void *key, size_t key_size)
{
    penstock_decision decision;
    if (limiter && limiter->is_cap)
        return false;
    decide_cost(PENSTOCK_TAKE, limiter, key, key_size, 1, &decision);
    return decision.verdict == PENSTOCK_ALLOW;
}

bool penstock_allow(penstock_limiter *limiter, const void *key, size_t key_size)
{
    if (may_use_fast_path(limiter) && (key || !key_size))
        return limiter->store->ops->allow(limiter, key, key_size);
    return allow_by_general_path(limiter, key, key_size);
}

size_t penstock_allow_batch(penstock_limiter *limiter, const penstock_key *keys, size_t count,
                            bool *allowed)
{
    if (!allowed)
        return 0;
    if (keys && may_use_fast_path(limiter))
        return limiter->store->ops->allow_batch(limiter, keys, count, allowed);
    size_t passed = 0;
    for (size_t i = 0; i < count; i++) {
        allowed[i] = keys && allow_by_general_path(limiter, keys[i].bytes, keys[i].size);
        passed += allowed[i];
    }
    return passed;
}

static void prefetch(const penstock_check *check)
{
    if (check->limiter && check->key && !(check->flags & PENSTOCK_CHECK_FINGERPRINT) &&
        check->limiter->store->ops->prefetch)
        check->limiter->store->ops->prefetch(check);
}

penstock_status penstock_batch(penstock_operation operation, const penstock_check *checks,
                               size_t count, const int64_t *times_ns, penstock_decision *each)
{
    if (!checks && count)
        return pk_group_fail(PENSTOCK_INVALID, count, NULL, each);
    penstock_status first_failure = PENSTOCK_OK;
    for (size_t i = 0, ahead = 0; i < count; i++) {
        while (ahead < min_u64(count, i + LOOKAHEAD))
            prefetch(&checks[ahead++]);
        penstock_status status =
            penstock_decide(operation, &checks[i], 1, times_ns ? times_ns[i] : PENSTOCK_NOW, NULL,
                            each ? &each[i] : NULL);
        if (first_failure == PENSTOCK_OK)
            first_failure = status;
    }
    return first_failure;
}
