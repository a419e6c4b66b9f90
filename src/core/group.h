/* What holds for a group of checks, whatever store decides it. */
#ifndef PENSTOCK_CORE_GROUP_H
#define PENSTOCK_CORE_GROUP_H

#include <penstock.h>

/* Whether a store may be asked for this: PENSTOCK_OK, PENSTOCK_INVALID or PENSTOCK_STOPPED. */
penstock_status pk_group_validate(penstock_operation operation, const penstock_check *checks,
                                  size_t count);

/* The reading of the caller's clock, or PENSTOCK_NOW for a limiter that runs on its store's. */
int64_t pk_custom_clock_ns(const penstock_limiter *limiter);

/* If the limiter's own clock read `clock_ns` and its name has seen a later time, adds the
 * difference to the decision's waits, so that they are true on that clock. */
void pk_add_clock_lag(const penstock_limiter *limiter, int64_t clock_ns,
                      penstock_decision *decision);

/* The group's decision, from those of its checks. */
penstock_decision pk_group_combine(const penstock_decision *each, size_t count);

/* Marks the results of a call that failed, and returns the status. Either may be NULL. */
penstock_status pk_group_fail(penstock_status status, size_t count, penstock_decision *decision,
                              penstock_decision *each);

#endif
