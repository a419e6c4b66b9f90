/* Running one replay: opening a store, simulating the traffic in it, and leaving nothing behind.
 *
 * It opens the limiters itself, because penstock_rules_open makes room for them by dropping other
 * limits, which a replay must not do to a store that is in use. */
#ifndef PENSTOCK_REPLAY_RUN_H
#define PENSTOCK_REPLAY_RUN_H

#include <stdio.h>

#include "replay/outcome.h"
#include "replay/traffic.h"

struct run_options {
    const char *store; /* NULL for a memory store that is large enough */
    FILE *decisions;   /* where to print each request's decision, or NULL */
};

/* `ruleset` must be traffic->ruleset or, if that is NULL, have one rule that applies to every
 * request. This opens its limiters, so it can be run only once. The caller frees the outcome, even
 * on failure. */
bool run_rules(const struct traffic *traffic, struct ruleset *ruleset, struct run_options options,
               struct outcome *outcome, penstock_error *error);

/* The same with one limit for each client, in memory. */
bool run_limit(const struct traffic *traffic, const penstock_limit *limit, struct outcome *outcome,
               penstock_error *error);

#endif
