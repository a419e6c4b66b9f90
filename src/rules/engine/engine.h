/* From a request's keys and terms to its answer. evaluation.h decides, answer.h words the result,
 * and state.h, which is for this folder alone, has what a penstock_rules keeps between requests. */
#ifndef PENSTOCK_RULES_ENGINE_ENGINE_H
#define PENSTOCK_RULES_ENGINE_ENGINE_H

#include <stdatomic.h>
#include <stdio.h>
#include <sys/queue.h>

#include "fleet/events.h"
#include "rules/config/config.h"
#include "rules/engine/answer.h"
#include "rules/engine/meter.h"

/* ---- The rules ------------------------------------------------------------------------------- */

/* The rules as one load or reload found them. It is freed when nothing refers to it any more. */
struct rules_version {
    struct ruleset *ruleset;
    struct rule_counters **counters; /* for each rule, an array with an item for each shard */
    atomic_size_t referring_shards;
    struct {
        _Alignas(64) size_t count; /* under that shard's mutex */
    } references[];
};

/* What penstock_rules_load and penstock_rules_from_limits do, for any source. */
penstock_rules *rules_new(const struct load_options *how, const penstock_rules_options *options,
                          penstock_error *error);

/* Why the latest reload failed. The status is PENSTOCK_OK if it did not. */
penstock_error rules_reload_failure(penstock_rules *rules);

/* A reference to a version, counted in one shard. */
struct version_reference {
    struct rules_version *version;
    size_t shard;
};

/* Refers to the version in force. If `idle` is not NULL, it receives one of the shard's idle
 * transactions, or NULL. */
struct version_reference rules_acquire(penstock_rules *rules, penstock_transaction **idle);

/* Drops a reference. If `idle` is not NULL, the shard may keep that transaction for reuse. Returns
 * whether it has. */
bool rules_release(penstock_rules *rules, struct version_reference reference,
                   penstock_transaction *idle);

/* Call it for each check. The first from a kind of proxy logs the warnings about that kind. */
void proxies_note_request(penstock_rules *rules, enum proxy_kind kind);

/* The kinds that have asked so far. */
unsigned proxies_seen(const penstock_rules *rules);

/* Whether addresses and customers' ids may go into the store. */
bool rules_name_clients(const penstock_rules *rules, const struct ruleset *ruleset);

/* The names that a server on a default store keeps to itself. Otherwise NULL. */
struct client_names *rules_own_names(penstock_rules *rules, const struct ruleset *ruleset);

/* Whether a warning on this topic may be logged, which it may once a minute. */
bool rules_may_warn(const penstock_rules *rules, struct text topic);

/* Reads the new grants and actions at once, and waits for that. */
void grant_poller_catch_up(penstock_rules *rules);

/* For an operator's command or a server: adds the rules that apps have listed in the store as their
 * routes', until the next reload. It waits for the store. */
void routes_catch_up(penstock_rules *rules);

/* ---- Bills that are partly in a fallback ----------------------------------------------------- */

/* For rules that are open on a default store's file. Fails if that lacks usage that the fallback at
 * this path has. */
bool fallback_check_merged(const char *path, const struct ruleset *ruleset,
                           penstock_options options, penstock_error *error);

/* For a fallback. Fails if the file for which it stands in may have usage too. */
bool fallback_check_alone(const char *file_path, penstock_error *error);

/* Whichever of those the rules need. */
bool rules_check_bills(penstock_rules *rules, const struct ruleset *ruleset, penstock_error *error);

/* ---- Events ---------------------------------------------------------------------------------- */

/* Has the tick append a usage.threshold event, or closing the rules. Any thread may call it, and it
 * never waits for the store. An alert that is raised twice is read once. */
void events_raise_alert(penstock_rules *rules, const struct usage_alert *alert);

/* What keeps events from the webhook. The status is PENSTOCK_OK if nothing does. */
penstock_error events_webhook_problem(penstock_rules *rules);

/* Sets and logs that. A server's posting thread calls it, and in any other host the tick does. */
void events_set_webhook_problem(penstock_rules *rules, penstock_error problem);

/* ---- Health ---------------------------------------------------------------------------------- */

/* The store's problems, as the metrics and the log tell them. */

enum {
    HEALTH_CAUSES = 5
};

struct health_cause {
    penstock_status status;
    const char *name;
};

extern const struct health_cause health_causes[HEALTH_CAUSES];

struct health_report {
    size_t count;
    penstock_error problems[HEALTH_CAUSES]; /* for each cause; PENSTOCK_OK where there is none */
};

void health_read(const penstock_rules *rules, struct health_report *report);

/* ---- Transactions ---------------------------------------------------------------------------- */

/* A transaction is an evaluation, with what the engine does around it: it keeps its version of the
 * rules, obeys the caps on held requests, and is counted and logged when it is decided. */

/* A transaction's place among those whose leases the tick renews. All zeros is not among them. */
struct renewal {
    const penstock_transaction *transaction;
    uint64_t lease_ns;   /* the shortest that it holds */
    uint64_t renewed_ns; /* on clock_ns */
    LIST_ENTRY(renewal) link;
};

/* A request's slots, one for each automatic cap that it matches. */
struct slot {
    struct slot_request request;
    size_t matched; /* among the evaluation's rules */
};

struct slots {
    ARRAY_OF(struct slot) list;
    size_t taken;
    bool is_deferred; /* until the host asks for them */
};

struct penstock_transaction {
    penstock_rules *rules;
    struct version_reference reference;
    const struct ruleset *ruleset;
    struct evaluation evaluation;
    uint64_t hold; /* while it counts as held */
    struct renewal renewal;
    struct slots slots;

    bool is_request; /* and not a call that names its rules and keys, or an explanation */
    bool is_repeat;  /* an earlier transaction has let the same request through */
    bool is_evaluated, is_decided, is_counted, has_answer;
    struct address client; /* once a request has been added */
    struct answer answer;

    struct body *body;    /* while the request's body is wanted, or being read; else NULL */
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

/* ---- Limiters -------------------------------------------------------------------------------- */

/* Opening a ruleset's limiters in a store, and updating the store after a reload. */

/* These open every limiter with the store and clock of `options`. If `options` has a name, it is a
 * prefix for each rule's name in the store. */
bool ruleset_open(struct ruleset *ruleset, penstock_options options, penstock_error *error);
bool rule_open(const struct ruleset *ruleset, struct rule *rule, penstock_options options,
               penstock_error *error);

/* The same, but it first makes room in the store, by dropping limits of earlier rulesets if need
 * be. `old` is the ruleset in force, or NULL. */
bool ruleset_open_after(struct ruleset *ruleset, const struct ruleset *old,
                        penstock_options options, penstock_error *error);

/* Makes the keys that were counted under `old` refill at the rates of `ruleset` from now on. */
void ruleset_apply_new_rates(const struct ruleset *ruleset, struct ruleset *old);

/* These forget every key and ban of rules that are open, and stop at a failure. */
penstock_status ruleset_clear(const struct ruleset *ruleset);
penstock_status rule_clear(const struct rule *rule);

/* ---- Metrics --------------------------------------------------------------------------------- */

/* Writing Prometheus's text format. Every name gets penstock_ in front. */

void metric_describe(struct buffer *out, const char *name, const char *type, const char *help);

/* A whole metric without labels: a counter if its name has _total, else a gauge. */
void metric_add(struct buffer *out, const char *name, uint64_t value, const char *help);

/* For a proxy that asks: the answer, with the customer's id in a header that is for its backend. */
const penstock_answer *transaction_answer_for_proxy(penstock_transaction *transaction);

#endif
