/* From a request's keys and terms to its answer. evaluation.h decides, answer.h words the result,
 * and state.h has what a penstock_rules keeps between requests. */
#ifndef PENSTOCK_RULES_ENGINE_ENGINE_H
#define PENSTOCK_RULES_ENGINE_ENGINE_H

#include "base/text.h"
#include "rules/engine/answer.h"
#include "rules/engine/state.h"
#include "rules/ruleset.h"

/* ---- Transactions ---------------------------------------------------------------------------- */

/* A transaction is an evaluation, with what the engine does around it: it keeps its version of the
 * rules, obeys the caps on held requests, and is counted and logged when it is decided. */

struct penstock_transaction {
    penstock_rules *rules;
    struct version_reference reference;
    const struct ruleset *ruleset;
    struct evaluation evaluation;
    uint64_t hold; /* while it counts as held */
    struct renewal renewal;

    bool is_request; /* and not a call that names its rules and keys, or an explanation */
    bool is_repeat;  /* an earlier transaction has let the same request through */
    bool is_decided, has_answer;
    struct address client; /* once a request has been added */
    struct answer answer;

    header_array headers; /* of the request, while it is being added */
    penstock_transaction *next_idle;
};

/* A transaction on open rules, whose evaluation the caller begins and fills. NULL without memory.
 */
penstock_transaction *transaction_begin(penstock_rules *rules, penstock_wake *wake, void *context);

/* penstock_rules_start, for any ending. */
penstock_transaction *transaction_start(penstock_rules *rules, const penstock_request *request,
                                        enum ending ending, penstock_wake *wake, void *context);

/* Begins its evaluation, or another one on the same version of the rules. */
void transaction_restart(penstock_transaction *transaction, penstock_operation operation);

/* Counts a proxy's check that was not added as a request. */
void transaction_count_request(const penstock_transaction *transaction,
                               enum evaluation_result result);

/* Finds a request's client, and adds the rules that match it to the evaluation. */
void transaction_add_request(penstock_transaction *transaction, const penstock_request *request);

/* A rule's counters in the transaction's shard. */
static inline struct rule_counters *transaction_counters(const penstock_transaction *transaction,
                                                         const struct rule *rule)
{
    struct version_reference reference = transaction->reference;
    return &reference.version->counters[rule - transaction->ruleset->rules][reference.shard];
}

/* For one that is finished. */
void transaction_free(penstock_transaction *transaction);

/* ---- Limiters -------------------------------------------------------------------------------- */

/* Opening a ruleset's limiters in a store, and updating the store after a reload. */

/* These open every limiter with the store and clock of `options`. If `options` has a name, it is a
 * prefix for each rule's name in the store. */
bool ruleset_open(struct ruleset *ruleset, penstock_options options, penstock_error *error);
bool rule_open(const struct ruleset *ruleset, struct rule *rule, penstock_options options,
               penstock_error *error);

/* Makes room in the store for the ruleset's limits, by dropping limits of earlier rulesets if need
 * be. `old` is the ruleset in force, or NULL. */
bool ruleset_make_room(const struct ruleset *ruleset, const struct ruleset *old,
                       penstock_options options, penstock_error *error);

/* Makes the keys that were counted under `old` refill at the rates of `ruleset` from now on. */
void ruleset_apply_new_rates(const struct ruleset *ruleset, struct ruleset *old);

/* Forgets every key and ban of rules that are open. */
void ruleset_clear(const struct ruleset *ruleset);

/* ---- Metrics --------------------------------------------------------------------------------- */

/* Writing Prometheus's text format. Every name gets penstock_ in front. */

void metric_describe(struct buffer *out, const char *name, const char *type, const char *help);

/* A whole metric without labels: a counter if its name has _total, else a gauge. */
void metric_add(struct buffer *out, const char *name, uint64_t value, const char *help);

#endif
