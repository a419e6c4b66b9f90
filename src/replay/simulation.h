/* The loop of a replay. On a simulated clock, it decides each request at its logged time, and each
 * held request when it is due.
 *
 * It steps the same evaluations as the server, under the same caps on held requests, but not
 * through the transactions of penstock-rules.h. The requests are already matched (see traffic.h),
 * the report needs each rule's own decision, and the clock must jump to the nanosecond at which a
 * hold ends. A transaction offers none of these. */
#ifndef PENSTOCK_REPLAY_SIMULATION_H
#define PENSTOCK_REPLAY_SIMULATION_H

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/heap.h"
#include "replay/traffic.h"
#include "rules/engine/engine.h"

/* ---- Outcomes -------------------------------------------------------------------------------- */

/* What a replay decided. */

struct rule_result {
    uint64_t requests, denied, forbidden, held, bans;
};

struct outcome {
    uint8_t *refused; /* a bit for each request */
    uint64_t denied, held;
    struct rule_result *rule_results; /* one for each rule */
    ARRAY_OF(uint64_t) refusals; /* under rules: a rule's index times 2^32, plus a key_number */
    bool inexact;                /* the store ran out of room, or failed */
};

static inline bool was_refused(const struct outcome *outcome, size_t request)
{
    return outcome->refused[request / 8] >> request % 8 & 1;
}

static inline void outcome_free(struct outcome *outcome)
{
    array_free(&outcome->refusals);
    free(outcome->refused);
    free(outcome->rule_results);
}

/* ---- Printing decisions ---------------------------------------------------------------------- */

/* The output of --decisions: one record for each request, in order of arrival. A held request is
 * decided late, so the decisions after it are kept until then. */

struct decision_record {
    const char *verdict; /* NULL until the request is decided */
    uint64_t remaining;
    int64_t retry_after_ns;
};

/* Set the first two members, and zero the rest. */
struct decision_printer {
    const struct traffic *traffic;
    FILE *out;

    ARRAY_OF(struct decision_record) records;
    size_t first_request; /* the index in the traffic of records.items[0] */
    size_t printed;       /* how many of the records */
    struct buffer text;
};

/* ---- Simulating ------------------------------------------------------------------------------ */

/* Set the first four members, and zero the rest. */
struct simulation {
    const struct traffic *traffic;
    const struct ruleset *ruleset;
    struct outcome *outcome;
    struct decision_printer decisions; /* unused if its `out` is NULL */

    int64_t now_ns;
    bool has_waits;   /* some rule can hold requests */
    heap_array queue; /* the requests that are held or in flight */
    struct hold_counts holds;
    struct pending_request *reusable; /* saves an allocation for each request that is not held */
    penstock_status status;
};

/* The clock to open the ruleset's limiters with. */
int64_t simulation_clock(void *simulation);

/* Fills in the outcome. It stops early once `*interrupted` is not 0. */
penstock_status simulation_run(struct simulation *simulation,
                               const volatile sig_atomic_t *interrupted);

/* ---- Runs ------------------------------------------------------------------------------------ */

/* Running one replay: opening a store, simulating the traffic in it, and leaving nothing behind.
 *
 * It opens the limiters itself, because penstock_rules_open makes room for them by dropping other
 * limits, which a replay must not do to a store that is in use. */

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
