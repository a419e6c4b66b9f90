/* Reading the JSON bodies of the API into judgements. Each is false if the body is wrong. */
#ifndef PENSTOCK_SERVER_CALLS_H
#define PENSTOCK_SERVER_CALLS_H

#include "rules/evaluation.h"

/* {"checks": [...]} */
bool call_read_checks(struct text body, penstock_operation operation, const struct ruleset *ruleset,
                      struct evaluation *evaluation, penstock_error *error);

/* The description of a request, to be explained. */
bool call_read_request(struct text body, const struct ruleset *ruleset,
                       struct evaluation *evaluation, struct address *client,
                       penstock_error *error);

#endif
