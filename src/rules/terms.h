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
};

/* `listed` is the limit set that the request's key has. If that is an override, it beats the plan.
 */
struct terms terms_of(const struct rule *rule, const struct limit_set *listed,
                      struct prepared_request *prepared, struct buffer *values);

static inline penstock_limit limit_from_day(penstock_limit limit, uint16_t billing_day)
{
    if (billing_day && limit.calendar == PENSTOCK_CALENDAR_MONTH)
        limit.billing_day = billing_day;
    return limit;
}

/* 0 unless the text is a day of a month. */
uint16_t billing_day_in(struct text text);

/* Stands for the request, in a call that names a rule and spells out its key. */
struct keyed_call {
    struct request request;
    struct prepared_request prepared;
    struct buffer scratch;
};

/* The key's parts tell who the customer is, if one is the customer's id or key. `variables` may be
 * NULL. False without memory. Call keyed_call_end in either case. */
bool keyed_call_begin(struct keyed_call *call, const struct ruleset *ruleset,
                      const struct rule *rule, struct texts parts, struct named_values *variables);
void keyed_call_end(struct keyed_call *call);

#endif
