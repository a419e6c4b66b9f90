/* Playing traffic through judgements, as the server would have. */
#ifndef PENSTOCK_REPLAY_RUN_H
#define PENSTOCK_REPLAY_RUN_H

#include <stdio.h>

#include "replay/traffic.h"

struct rule_tally {
    uint64_t requests, denied, forbidden, held, bans;
};

struct outcome {
    uint8_t *refused; /* a bit for each hit */
    uint64_t denied, held;
    struct rule_tally *ruleset;
    bool inexact; /* the store ran out of room */
};

static inline bool was_refused(const struct outcome *outcome, size_t hit)
{
    return outcome->refused[hit / 8] >> hit % 8 & 1;
}

struct run_options {
    const char *store; /* NULL for memory that is large enough */
    FILE *decisions;   /* gets a line a request, unless NULL */
};

/* The rules are the traffic's own or, if it has none, one rule for every request. They are opened,
 * and cannot be run again. The caller frees the outcome, even on failure. */
bool run_rules(const struct traffic *traffic, struct ruleset *ruleset, struct run_options options,
               struct outcome *outcome, penstock_error *error);

bool run_limit(const struct traffic *traffic, const penstock_limit *limit, struct outcome *outcome,
               penstock_error *error);

void outcome_free(struct outcome *outcome);

#endif
