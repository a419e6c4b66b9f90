#include "core/group.h"

#include "base/numbers.h"
#include "core/store.h"
#include "limit/rate.h"

static bool is_valid(penstock_operation operation, const penstock_check *check)
{
    return check->limiter && (check->key || !check->key_size) &&
           (operation != PENSTOCK_BAN || check->ban_ns > 0) &&
           (!check_corrects_take(operation, check) || check->taken_ns >= 0) &&
           (!(check->flags & PENSTOCK_CHECK_FINGERPRINT) || check->key_size == sizeof(uint64_t)) &&
           check->billing_day <= BILLING_DAY_MAX &&
           (!(check->flags & PENSTOCK_CHECK_OWN_COUNT) ||
            (own_count_of(check) <= USAGE_MAX && !operation_is_on_lease(operation))) &&
           !(check->limiter->is_cap && check->cost && operation_adjusts_usage(operation));
}

static bool may_be_grouped(const penstock_limiter *a, const penstock_limiter *b)
{
    return a->store == b->store && a->clock == b->clock && a->clock_context == b->clock_context;
}

penstock_status pk_group_validate(penstock_operation operation, const penstock_check *checks,
                                  size_t count)
{
    if (!checks || count < 1 || count > PENSTOCK_GROUP_MAX || !operation_is_valid(operation))
        return PENSTOCK_INVALID;
    for (size_t i = 0; i < count; i++) {
        if (!is_valid(operation, &checks[i]))
            return PENSTOCK_INVALID;
        if (!may_be_grouped(checks[i].limiter, checks[0].limiter))
            return PENSTOCK_MIXED_GROUP;
        if (checks[i].limiter->stopped)
            return PENSTOCK_STOPPED;
    }
    return PENSTOCK_OK;
}

bool pk_group_has_cap(const penstock_check *checks, size_t count)
{
    for (size_t i = 0; checks && i < count; i++)
        if (checks[i].limiter && checks[i].limiter->is_cap)
            return true;
    return false;
}

int64_t pk_custom_clock_ns(const penstock_limiter *limiter)
{
    return limiter->clock ? max_i64(limiter->clock(limiter->clock_context), 0) : PENSTOCK_NOW;
}

void pk_add_clock_lag(const penstock_limiter *limiter, int64_t custom_ns,
                      penstock_decision *decision)
{
    if (!limiter->clock || decision->time_ns <= custom_ns)
        return;
    int64_t *waits[] = {&decision->retry_after_ns, &decision->next_ns, &decision->reset_ns};
    for (size_t i = 0; i < COUNT_OF(waits); i++)
        if (*waits[i])
            *waits[i] = later_by(*waits[i], decision->time_ns - custom_ns);
}

penstock_decision pk_group_combine(const penstock_decision *each, size_t count)
{
    penstock_decision group = each[0];
    for (size_t i = 1; i < count; i++) {
        const penstock_decision *one = &each[i];
        if (group.verdict == PENSTOCK_ALLOW || one->verdict == PENSTOCK_NEVER)
            group.verdict = one->verdict;
        /* The least remaining grows once all that share it have, and never if one is full. */
        if (one->remaining < group.remaining)
            group.next_ns = one->next_ns;
        else if (one->remaining == group.remaining)
            group.next_ns =
                one->next_ns && group.next_ns ? max_i64(group.next_ns, one->next_ns) : 0;
        group.remaining = min_u64(group.remaining, one->remaining);
        group.retry_after_ns = max_i64(group.retry_after_ns, one->retry_after_ns);
        group.reset_ns = max_i64(group.reset_ns, one->reset_ns);
        group.banned_ns = max_i64(group.banned_ns, one->banned_ns);
        group.flags |= one->flags;
        group.lease = max_u64(group.lease, one->lease);
    }
    return group;
}

penstock_decision penstock_combine(const penstock_decision *each, size_t count)
{
    return each && count ? pk_group_combine(each, count)
                         : (penstock_decision){.status = PENSTOCK_INVALID};
}

penstock_status pk_group_fail(penstock_status status, size_t count, penstock_decision *decision,
                              penstock_decision *each)
{
    if (decision)
        *decision = (penstock_decision){.status = status};
    for (size_t i = 0; each && i < count; i++)
        each[i] = (penstock_decision){.status = status};
    return status;
}
