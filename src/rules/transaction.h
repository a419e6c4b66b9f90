/* A transaction is an evaluation, with what the engine does around it: it keeps its version of the
 * rules, obeys the caps on held requests, and is counted and logged when it is decided. */
#ifndef PENSTOCK_RULES_TRANSACTION_H
#define PENSTOCK_RULES_TRANSACTION_H

#include "rules/answer.h"
#include "rules/engine.h"

struct penstock_transaction {
    penstock_rules *rules;
    struct version_reference reference;
    const struct ruleset *ruleset;
    struct evaluation evaluation;
    struct key_holds *hold; /* while it counts as held */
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
void transaction_count_check(const penstock_transaction *transaction,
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

#endif
