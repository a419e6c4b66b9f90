/* What holds for a group of checks, whatever store decides it. */
#ifndef PENSTOCK_CORE_GROUP_H
#define PENSTOCK_CORE_GROUP_H

#include <penstock.h>

/* ---- Operations ------------------------------------------------------------------------------ */

/* What kind of thing each operation is. Code asks here, and never compares operations by order. */

/* False for a value that is no operation. */
static inline bool operation_is_valid(penstock_operation operation)
{
    switch (operation) {
    case PENSTOCK_TAKE:
    case PENSTOCK_PEEK:
    case PENSTOCK_CHARGE:
    case PENSTOCK_REFUND:
    case PENSTOCK_REFUND_TAKE:
    case PENSTOCK_BAN:
    case PENSTOCK_RESET:
    case PENSTOCK_RELEASE:
    case PENSTOCK_RENEW:
    case PENSTOCK_UNBAN:
        return true;
    }
    return false;
}

/* Whether it asks if a cost may pass. The others change a key whatever the key has remaining. */
static inline bool operation_asks_admission(penstock_operation operation)
{
    switch (operation) {
    case PENSTOCK_TAKE:
    case PENSTOCK_PEEK:
        return true;
    case PENSTOCK_CHARGE:
    case PENSTOCK_REFUND:
    case PENSTOCK_REFUND_TAKE:
    case PENSTOCK_BAN:
    case PENSTOCK_RESET:
    case PENSTOCK_RELEASE:
    case PENSTOCK_RENEW:
    case PENSTOCK_UNBAN:
        break;
    }
    return false;
}

/* Whether it can let a key pass sooner than the key was last told. */
static inline bool operation_gives_back(penstock_operation operation)
{
    switch (operation) {
    case PENSTOCK_REFUND:
    case PENSTOCK_REFUND_TAKE:
    case PENSTOCK_RESET:
    case PENSTOCK_RELEASE:
    case PENSTOCK_UNBAN:
        return true;
    case PENSTOCK_TAKE:
    case PENSTOCK_PEEK:
    case PENSTOCK_CHARGE:
    case PENSTOCK_BAN:
    case PENSTOCK_RENEW:
        break;
    }
    return false;
}

/* Whether it changes a key's usage by the cost, without asking whether that fits. */
static inline bool operation_adjusts_usage(penstock_operation operation)
{
    return operation == PENSTOCK_CHARGE || operation == PENSTOCK_REFUND ||
           operation == PENSTOCK_REFUND_TAKE;
}

/* Whether the check's taken_ns names the take that the operation corrects. */
static inline bool check_corrects_take(penstock_operation operation, const penstock_check *check)
{
    return operation == PENSTOCK_REFUND_TAKE ||
           (operation == PENSTOCK_CHARGE && check->flags & PENSTOCK_CHECK_ADDS_TO_TAKE);
}

static inline bool operation_lifts_ban(penstock_operation operation)
{
    return operation == PENSTOCK_RESET || operation == PENSTOCK_UNBAN;
}

static inline bool operation_is_on_lease(penstock_operation operation)
{
    return operation == PENSTOCK_RELEASE || operation == PENSTOCK_RENEW;
}

/* Whether the decision is reported for the check's cost, because that has not been spent. Otherwise
 * it is reported for a cost of 0. `allowed` is the verdict of the whole group. */
static inline bool operation_reports_cost(penstock_operation operation, bool allowed)
{
    return operation_asks_admission(operation) && !(operation == PENSTOCK_TAKE && allowed);
}

/* ---- Groups ---------------------------------------------------------------------------------- */

/* Checks a group's arguments. Returns PENSTOCK_OK, PENSTOCK_INVALID, PENSTOCK_MIXED_GROUP or
 * PENSTOCK_STOPPED. */
penstock_status pk_group_validate(penstock_operation operation, const penstock_check *checks,
                                  size_t count);

bool pk_group_has_cap(const penstock_check *checks, size_t count);

/* Reads the clock in the limiter's options. Returns PENSTOCK_NOW if it uses the store's clock. */
int64_t pk_custom_clock_ns(const penstock_limiter *limiter);

/* A custom clock may be behind the latest time that the limiter's name has seen. This adds the
 * difference to the decision's waits, so that they hold on that clock, which read `custom_ns`. */
void pk_add_clock_lag(const penstock_limiter *limiter, int64_t custom_ns,
                      penstock_decision *decision);

/* The group's decision, from those of its checks. */
penstock_decision pk_group_combine(const penstock_decision *each, size_t count);

/* Marks the results of a failed call, and returns the status. `decision` and `each` may be NULL. */
penstock_status pk_group_fail(penstock_status status, size_t count, penstock_decision *decision,
                              penstock_decision *each);

#endif
