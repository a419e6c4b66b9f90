/* What kind of thing each operation is. Code asks here, and never compares operations by order. */
#ifndef PENSTOCK_CORE_OPERATION_H
#define PENSTOCK_CORE_OPERATION_H

#include <penstock.h>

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

#endif
