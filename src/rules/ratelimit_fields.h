/* The headers that tell a client its limits: RateLimit, RateLimit-Policy and X-RateLimit-*. */
#ifndef PENSTOCK_RULES_RATELIMIT_FIELDS_H
#define PENSTOCK_RULES_RATELIMIT_FIELDS_H

#include "rules/answer_headers.h"
#include "rules/evaluation.h"

/* These add nothing unless an enforced rule that is not hidden has a limit. */
void add_ratelimit_fields(struct answer_headers *headers, const struct ruleset *ruleset,
                          const struct evaluation *evaluation);
void add_x_ratelimit_fields(struct answer_headers *headers, const struct ruleset *ruleset,
                            const struct evaluation *evaluation);

/* Adds a limit's item of RateLimit-Policy, such as "login";q=5;w=60. */
void policy_item_write(struct buffer *out, const struct rule_limit *limit);

#endif
