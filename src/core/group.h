/* What holds for a group of checks, whatever store decides it. */
#ifndef PENSTOCK_CORE_GROUP_H
#define PENSTOCK_CORE_GROUP_H

#include <penstock.h>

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
