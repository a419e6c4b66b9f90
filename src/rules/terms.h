/* The terms on which a rule counts one request: its plan, its billing day and its cost. */
#ifndef PENSTOCK_RULES_TERMS_H
#define PENSTOCK_RULES_TERMS_H

#include "rules/match.h"

struct terms {
    const struct limit_set *limit_set;
    uint64_t cost;
    uint16_t billing_day; /* 0 for the limits' own */

    /* A plan that the request names and the rule does not have. It lies in the caller's buffer. */
    size_t unknown_plan_start, unknown_plan_size;

    const struct value_source *unreadable; /* one whose value gave way to the default, or NULL */
    bool has_wrong_cost;                   /* the client sent one that is negative, or no number */
    bool has_two_costs;                    /* `cost` is then COST_MAX */
};

/* `listed` is the limit set that the request's key has. If that is an override, it beats the plan.
 */
struct terms terms_of(const struct rule *rule, const struct limit_set *listed,
                      struct prepared_request *prepared, struct buffer *values);

/* Says which of a rule's values could not be read, and what was used in its place. */
void describe_unreadable(const struct rule *rule, const struct value_source *source,
                         struct buffer *out);

static inline penstock_limit limit_from_day(penstock_limit limit, uint16_t billing_day)
{
    if (billing_day && limit.calendar == PENSTOCK_CALENDAR_MONTH)
        limit.billing_day = billing_day;
    return limit;
}

#endif
