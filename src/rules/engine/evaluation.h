/*
 * Deciding one request: the path that every front end, replay and the commands share.
 *
 * An evaluation is first given its matched rules. Its steps then decide the enforced ones as one
 * group, holding the request if the rules say so, then each shadow rule by itself, and last any
 * bans that were deferred. Once the request has ended, it is settled.
 */
#ifndef PENSTOCK_RULES_ENGINE_EVALUATION_H
#define PENSTOCK_RULES_ENGINE_EVALUATION_H

#include <pthread.h>

#include "base/counter.h"
#include "base/hash_map.h"
#include "fleet/fleet.h"
#include "rules/request/request.h"

/* A rule that applies to the request, with the key and the limits that it has there. */
struct matched_rule {
    const struct rule *rule;
    const struct plan *plan;
    const struct plan *usual_plan; /* differs from that under a grant */
    size_t key_start, key_size;    /* within the evaluation's keys */
    size_t limit_count;            /* those of the set that apply; its cap may be left out */
    int64_t wait_ns;

    /* As in penstock_check. */
    uint64_t cost, lease;
    int64_t taken_ns, ban_ns;
    uint16_t check_flags, billing_day;
    struct own_limit own_limit;

    /* See meter.h. The first two are on the wall clock. */
    int64_t began_ns, period_end_ns;
    uint64_t metered;      /* what the meter has of this request so far */
    uint64_t quota_before; /* what the quota had counted before it, if has_quota_before */
    bool has_quota_before;

    enum measure measure;            /* see reservations.c */
    uint64_t least_cost, whole_cost; /* without and with its output; only with a measure */

    uint16_t unknown_plan_size;  /* of a plan that the request names, and the rule lacks */
    uint32_t unknown_plan_start; /* within the evaluation's values */

    const struct value_source *unreadable; /* as in struct terms; later, the final cost's */
    bool has_two_costs, is_protected;
    bool is_shed; /* by its automatic cap or, in shadow, it would have been */
    uint8_t priority;
    bool plan_is_guessed;   /* a check names none, and the key alone does not tell */
    bool defers_bans;       /* see deferred_bans.c */
    bool awaits_settlement; /* it refuses, and only costs that may come back keep it from banning */

    size_t first_result;
    penstock_decision decision; /* of its limits together */
    bool held;                  /* it made the request wait or, in shadow, would have */
};

/* Why a request is refused without being counted. */
enum forbidden {
    NOT_FORBIDDEN,
    FORBIDDEN_NO_KEY,
    FORBIDDEN_TWO_KEYS,
    FORBIDDEN_TWO_CUSTOMERS, /* see evaluation_is_forbidden_outright */
    FORBIDDEN_TOO_MANY_LIMITS,
    FORBIDDEN_TOO_MANY_METHODS,
    FORBIDDEN_WRONG_COST,
    FORBIDDEN_LONG_KEY,
    FORBIDDEN_BODY,
};

/* What is done about the end of the work that was admitted. */
enum ending {
    ENDING_BY_CALLER, /* the caller charges, refunds and releases by itself */
    ENDING_RELEASES,  /* the same, except that evaluation_settle releases */
    ENDING_UNKNOWN,   /* see PENSTOCK_REPORTS_NOTHING */
    ENDING_BY_TICKET, /* only the response is reported, if there is one */
    ENDING_REPORTED,  /* evaluation_settle will be called */
    ENDING_SETTLED,   /* it has been */
};

enum evaluation_phase {
    PHASE_START,
    PHASE_HOLD,
    PHASE_ENFORCE,
    PHASE_SHADOW,
    PHASE_BAN,
    PHASE_DONE,
};

/* A call to a model, whose cost is in its response. The rest counts only if it `is_measured`. */
struct measured_call {
    bool is_measured;
    uint64_t input_estimate;
    const struct price *price; /* NULL unless some cost is a price */
    struct body_edit edit;
    struct usage_reader *reader;
    enum usage_basis basis; /* once it is settled */
};

/* All zeros is ready for evaluation_begin. Its buffers are kept from one use to the next. */
struct evaluation {
    penstock_operation operation;
    bool may_hold;
    bool charge_decides; /* its charge is a request, which is refused if it leaves a debt */
    enum ending ending;  /* set it after evaluation_begin, before any rule is added */
    bool may_block;      /* for Redis; so it is, too, without `wake` */

    /* Rules that evaluation_add_request passes over. May be NULL. */
    const struct rule_mask *left_out;

    struct grants_in_force *grants; /* may be NULL */
    struct meter_watch *watch;      /* may be NULL */

    penstock_wake *wake; /* asks for a step before due_ns */
    void *context;

    uint32_t customer; /* the request's row in the customers file, or NO_CUSTOMER */

    enum forbidden forbidden;
    const struct rule *forbidding_rule;
    /* A rule that forbids the request for lack of a customer, but only if no other refuses it. */
    const struct rule *lacks_customer;
    struct body_field trouble; /* for FORBIDDEN_BODY, without its value */

    /* A rule that needs the body, which is offered and unread. It is an enforced one if there is
     * any. Unless the request is refused anyway, a preview then asks the other rules. */
    const struct rule *body_wanted_by;
    bool is_preview;
    struct measured_call call;

    penstock_status status;     /* of the store, for the enforced rules */
    penstock_decision decision; /* of the enforced rules together */
    size_t enforced_limits;
    bool has_shadows, varies_counts;
    struct matched_rule *held_by; /* while it is held */
    bool was_held, is_undone;
    const struct matched_rule *shed_by; /* or NULL */
    int64_t arrival_ns, due_ns;
    penstock_limiter *clock_limiter; /* whose clock those two are on */

    enum evaluation_phase phase;
    size_t next_shadow, next_ban, next_reserved; /* among the matched rules */
    bool shadow_peeked;
    uint64_t banning_limits; /* a bit for each of that rule's limits, once they are known */
    bool rechecks_ban;       /* it repeats a refusal, only to see whether that now starts a ban */
    penstock_waiter *waiter;
    ARRAY_OF(struct matched_rule) matched_rules;
    ARRAY_OF(const struct rule_limit *) limits; /* those of the enforced rules, in order */
    ARRAY_OF(penstock_decision) results;        /* of those limits, and then of the shadow rules' */
    struct buffer keys, values, scratch;
};

void evaluation_begin(struct evaluation *evaluation, penstock_operation operation, bool may_hold);

/* Forgets its rules and its verdict, and keeps its operation and its ending. */
void evaluation_begin_again(struct evaluation *evaluation);

void evaluation_forbid_body(struct evaluation *evaluation, const struct rule *rule,
                            struct body_field trouble);

/* Adds every rule that applies to a request. If some need its body first, this makes a preview. */
void evaluation_add_request(struct evaluation *evaluation, const struct ruleset *ruleset,
                            const struct request *request);

/* Adds a rule whose key is what `keys` holds from `key_start` on. A grant beats `plan`. It has
 * the rule's cost, which the caller may change. NULL without memory, and the evaluation then fails.
 */
struct matched_rule *evaluation_add(struct evaluation *evaluation, const struct rule *rule,
                                    const struct plan *plan, size_t key_start);

/* The same, on these terms. */
struct matched_rule *evaluation_add_on_terms(struct evaluation *evaluation, const struct rule *rule,
                                             const struct terms *terms, size_t key_start);

/* The same, for a key in the form in which it is stored. */
struct matched_rule *evaluation_add_key(struct evaluation *evaluation, const struct rule *rule,
                                        const struct terms *terms, struct text key);

/* Adds the rule and the key that a caller names. `plan_option` is how that caller names a plan. */
bool evaluation_add_check(struct evaluation *evaluation, const struct ruleset *ruleset,
                          const penstock_rule_check *check, const char *plan_option,
                          penstock_error *error);

static inline bool operation_corrects_cost(penstock_operation operation)
{
    return operation == PENSTOCK_CHARGE || operation == PENSTOCK_REFUND ||
           operation == PENSTOCK_REFUND_TAKE;
}

/* Returns whether it is done. If not, step it again when woken, or at due_ns. */
bool evaluation_step(struct evaluation *evaluation);

/* How long from now an unfinished evaluation is due. */
int64_t evaluation_time_to_step(const struct evaluation *evaluation);

/* Ends a hold, so that the next step decides at once. While the store is being asked it does
 * nothing, since that take may yet be counted. */
void evaluation_end_hold(struct evaluation *evaluation);

/* The same for a request that there is no room to hold, and which does not count as held. */
void evaluation_decline_hold(struct evaluation *evaluation);

static inline bool evaluation_awaits_end(const struct evaluation *evaluation)
{
    return evaluation->ending == ENDING_REPORTED || evaluation->ending == ENDING_RELEASES;
}

/* If it awaits its end: releases its leases, and charges or refunds by the response, if any. */
void evaluation_settle(struct evaluation *evaluation, const penstock_response *response);

/* See penstock_transaction_pass_response. */
struct text evaluation_pass_response(struct evaluation *evaluation, struct text bytes,
                                     bool is_last);

/* For a caller that names a rule and a key, once its operation has gone through: does the same to
 * a measured rule's settled costs. */
void evaluation_repeat_on_settled(const struct evaluation *evaluation);

/* A charge or a refund that follows the rule's take, or a release or a renewal of its lease. */
void matched_post(const struct evaluation *evaluation, const struct matched_rule *matched,
                  penstock_operation operation, uint64_t cost);

/* For a preview that is done: whether the body is worth reading. A rule that may hold the request
 * has no say yet, unless it bans the key. */
bool evaluation_asks_for_body(const struct evaluation *evaluation);

/* For one that was allowed, and whose request will not run after all: gives back all that it took.
 */
void evaluation_undo(struct evaluation *evaluation);

/* PENSTOCK_FOREVER if it holds no lease. */
int64_t evaluation_shortest_lease_ns(const struct evaluation *evaluation);

void evaluation_renew(const struct evaluation *evaluation);

/* Gives it up, if it is not done. A request that is still held spends nothing. */
void evaluation_cancel(struct evaluation *evaluation);

/* Cancels it, and frees its buffers. */
void evaluation_free(struct evaluation *evaluation);

enum evaluation_result {
    EVALUATION_ALLOWED,
    EVALUATION_REFUSED,
    EVALUATION_FORBIDDEN,
    EVALUATION_FAILED,
};

enum {
    EVALUATION_RESULTS = EVALUATION_FAILED + 1
};

/* For one that is done. */
static inline enum evaluation_result evaluation_result(const struct evaluation *evaluation)
{
    if (evaluation->forbidden)
        return EVALUATION_FORBIDDEN;
    if (evaluation->status != PENSTOCK_OK)
        return EVALUATION_FAILED;
    return evaluation->decision.verdict == PENSTOCK_ALLOW ? EVALUATION_ALLOWED : EVALUATION_REFUSED;
}

/* A request with the keys of two customers is still refused by any limit that is used up. Otherwise
 * a client with nothing left could try keys beside its own for free, and watch for the 403. */
static inline bool evaluation_is_forbidden_outright(const struct evaluation *evaluation)
{
    return evaluation->forbidden && evaluation->forbidden != FORBIDDEN_TWO_CUSTOMERS;
}

/* Whether its verdicts let requests in or refuse them, and so are counted and logged. */
static inline bool evaluation_admits(const struct evaluation *evaluation)
{
    return (evaluation->operation == PENSTOCK_TAKE && !evaluation->rechecks_ban) ||
           evaluation->charge_decides;
}

/* For one that has been given its rules. */
static inline bool evaluation_lacks_memory(const struct evaluation *evaluation)
{
    return evaluation->status == PENSTOCK_NO_MEMORY || evaluation->matched_rules.failed ||
           evaluation->limits.failed || evaluation->keys.failed || evaluation->values.failed;
}

const char *forbidden_text(enum forbidden forbidden);

/* For one that is forbidden. The words need no escaping. */
void evaluation_describe_forbidden(const struct evaluation *evaluation, struct buffer *out);

static inline unsigned evaluation_forbidden_status(const struct evaluation *evaluation)
{
    return evaluation->forbidden == FORBIDDEN_BODY
               ? body_problem_status(evaluation->trouble.problem)
           : evaluation->forbidden == FORBIDDEN_WRONG_COST ? 400
                                                           : 403;
}

const char *verdict_name(penstock_verdict verdict);

/* For one that is not done: whether it awaits the store's answer, and not its own time. */
static inline bool evaluation_awaits_store(const struct evaluation *evaluation)
{
    return evaluation->phase != PHASE_HOLD || evaluation->decision.status == PENSTOCK_PENDING;
}

static inline struct text matched_key(const struct evaluation *evaluation,
                                      const struct matched_rule *matched)
{
    return (struct text){text_from(buffer_text(&evaluation->keys), matched->key_start).bytes,
                         matched->key_size};
}

static inline struct text matched_unknown_plan(const struct evaluation *evaluation,
                                               const struct matched_rule *matched)
{
    return (struct text){
        text_from(buffer_text(&evaluation->values), matched->unknown_plan_start).bytes,
        matched->unknown_plan_size};
}

/* One of its limits, with the request's billing day and the client's own count in it. */
static inline penstock_limit matched_limit(const struct matched_rule *matched, size_t index)
{
    penstock_limit limit = limit_from_day(matched->plan->limits[index].limit, matched->billing_day);
    if (matched->own_limit.number == index + 1) {
        uint64_t count = matched->own_limit.count;
        limit.capacity = limit.capacity == limit.count || !count ? count : limit.capacity;
        limit.count = count;
    }
    return limit;
}

/* The most that a store can count. */
#define UNBOUNDED_COUNT ((UINT64_C(1) << 46) - 1)

/* These two are for a rule that varies its counts. The first gives its checks their counts, and the
 * second then makes the store's results those of the client's real limits. */
void matched_set_counts(const struct matched_rule *matched, penstock_operation operation,
                        penstock_check *checks);
void matched_correct_results(struct matched_rule *matched, penstock_operation operation,
                             penstock_decision *results);

/* Writes a check for each of its limits. A request takes one lease, whatever its cost. */
static inline void matched_write_checks_on(struct text key, const struct matched_rule *matched,
                                           penstock_operation operation, penstock_check *checks)
{
    for (size_t i = 0; i < matched->limit_count; i++) {
        const struct rule_limit *limit = &matched->plan->limits[i];
        checks[i] =
            (penstock_check){.limiter = limit->limiter,
                             .key = key.bytes,
                             .key_size = key.size,
                             .cost = matched->cost,
                             .taken_ns = matched->taken_ns,
                             .ban_ns = matched->ban_ns,
                             .lease = matched->lease,
                             .flags = matched->check_flags | limit->check_flags |
                                      (matched->is_protected ? PENSTOCK_CHECK_PROTECTED : 0),
                             .billing_day = matched->billing_day};
        if (limit->is_cap) {
            checks[i].cost = operation == PENSTOCK_TAKE || operation == PENSTOCK_PEEK;
            checks[i].flags &= PENSTOCK_CHECK_FINGERPRINT | PENSTOCK_CHECK_PROTECTED;
        }
    }
    if (matched->rule->varies_counts)
        matched_set_counts(matched, operation, checks);
}

static inline void matched_write_checks(const struct evaluation *evaluation,
                                        const struct matched_rule *matched,
                                        penstock_operation operation, penstock_check *checks)
{
    matched_write_checks_on(matched_key(evaluation, matched), matched, operation, checks);
}

/* How many of its limits are no cap. They come first. */
static inline size_t matched_rate_count(const struct matched_rule *matched)
{
    return matched->plan->count - matched->plan->has_cap;
}

/* Keeps the checks of the limits that have a count of settled costs, and turns them to that count.
 * Returns how many are left. */
static inline size_t matched_keep_settled(const struct matched_rule *matched,
                                          penstock_check *checks)
{
    size_t count = 0;
    for (size_t i = 0; i < matched_rate_count(matched); i++) {
        checks[count] = checks[i];
        checks[count].limiter = matched->plan->limits[i].settled;
        count += checks[count].limiter != NULL;
    }
    return count;
}

/* One for each of the rule's limits. */
static inline penstock_decision *matched_results(const struct evaluation *evaluation,
                                                 const struct matched_rule *matched)
{
    return evaluation->results.items + matched->first_result;
}

/* Whether it has refused a take or, in shadow, would have. */
static inline bool matched_refuses(const struct evaluation *evaluation,
                                   const struct matched_rule *matched)
{
    return matched->decision.verdict != PENSTOCK_ALLOW && matched->decision.status == PENSTOCK_OK &&
           evaluation_admits(evaluation);
}

enum refusal_cause {
    REFUSED_PAST_LIMIT,
    REFUSED_FOR_COST, /* it is above a limit's capacity, so waiting does not help */
    REFUSED_FOR_STORE,
    REFUSED_FOR_OVERLOAD,
};

/* For a rule that refuses. A limit of 0 counts as spent. */
enum refusal_cause matched_refusal_cause(const struct evaluation *evaluation,
                                         const struct matched_rule *matched);

/* Adds the reason for REFUSED_FOR_COST or REFUSED_FOR_STORE, in words that need no escaping. */
void matched_describe_refusal(const struct evaluation *evaluation,
                              const struct matched_rule *matched, bool hides_limit,
                              struct buffer *out);

/* Of the enforced rules of a refused evaluation, the one with the longest wait. */
const struct matched_rule *evaluation_refuser(const struct evaluation *evaluation);

/* ---- Reservations ---------------------------------------------------------------------------- */

/* Gives a rule that has just been added the estimate of a call. */
void matched_measure(struct evaluation *evaluation, struct matched_rule *matched,
                     const struct terms *terms);

/* After a refusal: reserves only what is left. Returns whether that is worth another take. */
bool reservations_shrink(struct evaluation *evaluation);

/* A request that may be held waits only for its input, and reserves once it has passed. */
void reservations_postpone(struct evaluation *evaluation);
void reservations_complete(struct evaluation *evaluation);

/* `settled` has what the settled costs alone say, for each of the rule's limits. */
void reservations_shorten_wait(struct evaluation *evaluation, struct matched_rule *matched,
                               const penstock_decision *settled);

/* ---- The caps on held requests --------------------------------------------------------------- */

/* The caps on held requests: max_held in all, and max_held_per_key for one key of one rule. */

struct hold_counts {
    pthread_mutex_t mutex;
    atomic_counter total;
    struct hash_key hash_key;
    struct hash_map by_key; /* how many are held on each key of each rule */
};

void hold_counts_init(struct hold_counts *counts);
void hold_counts_destroy(struct hold_counts *counts);

/* Steps an evaluation, and keeps it within the caps: one that there is no room to hold is decided
 * at once. `*place` starts as 0, and is not 0 while the request counts as held. Returns
 * whether the evaluation is done. */
bool hold_counts_step(struct hold_counts *counts, const struct ruleset *ruleset,
                      struct evaluation *evaluation, uint64_t *place);

/* For a request that is given up. It does nothing if `*place` is 0. */
void hold_counts_leave(struct hold_counts *counts, uint64_t *place);

/* ---- Tickets --------------------------------------------------------------------------------- */

/* What it takes to settle a take later, and perhaps on another server, as bytes that the caller
 * keeps and sends back. HAProxy gets them for the rules that count by the response, and the API's
 * callers as their lease. They need no signature: nobody can guess a lease's id, which frees
 * nothing under another key. */

/* Adds nothing if there is nothing to settle. */
void ticket_write(struct buffer *out, const struct evaluation *evaluation);

/* Adds a rule for each lease whose rule still has a cap. False if it is no ticket for leases. */
bool ticket_read_leases(struct text ticket, const struct ruleset *ruleset,
                        struct evaluation *evaluation);

/* Makes `evaluation` that of the ticket's request, ready to be settled as the rules now say. */
void ticket_read(struct text ticket, const struct ruleset *ruleset, struct evaluation *evaluation);

/* These are for one rule's part of a ticket. Reading adds the rule to the evaluation, and returns
 * NULL if there is no such rule any more. */
void ticket_write_rule(struct buffer *out, const struct evaluation *evaluation,
                       const struct matched_rule *matched);
struct matched_rule *ticket_read_rule(struct text *ticket, const struct ruleset *ruleset,
                                      struct evaluation *evaluation);

#endif
