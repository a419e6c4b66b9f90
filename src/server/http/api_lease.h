/*
 * The string that the API gives for a take's leases. It says all that any node needs in order to
 * find them: for each, the rule, the key and the lease's id. It needs no signature, since nobody
 * can guess an id, and an id frees nothing under another key.
 */
#ifndef PENSTOCK_SERVER_HTTP_API_LEASE_H
#define PENSTOCK_SERVER_HTTP_API_LEASE_H

#include "rules/evaluation.h"

enum {
    LEASE_KEYS_MAX_BYTES = 16 << 10 /* so that the string fits in a request's body */
};

/* Adds the string for an evaluation that holds a lease. It needs no escaping in JSON. */
void api_lease_write(struct buffer *out, const struct evaluation *evaluation);

/* Adds a matched rule for each lease whose rule still has a cap. False if the text is no such
 * string. */
bool api_lease_read(struct text string, const struct ruleset *ruleset,
                    struct evaluation *evaluation);

#endif
