/* What it takes to settle a request elsewhere, as bytes that a proxy can keep and send back. It is
 * for a proxy that reports the response, but perhaps to another server, and perhaps never. */
#ifndef PENSTOCK_RULES_TICKET_H
#define PENSTOCK_RULES_TICKET_H

#include "rules/evaluation.h"

/* Adds nothing unless the request was allowed, and a rule counts it by its response. */
void ticket_write(struct buffer *out, const struct evaluation *evaluation);

/* Makes `evaluation` that of the ticket's request, ready to be settled as the rules now say. */
void ticket_read(struct text ticket, const struct ruleset *ruleset, struct evaluation *evaluation);

/* These are for one rule's part of a ticket. Reading adds the rule to the evaluation, and returns
 * NULL if there is no such rule any more. */
void ticket_write_rule(struct buffer *out, const struct evaluation *evaluation,
                       const struct matched_rule *matched);
struct matched_rule *ticket_read_rule(struct text *ticket, const struct ruleset *ruleset,
                                      struct evaluation *evaluation);

#endif
