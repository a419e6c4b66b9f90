/*
 * Deciding one request: the path that every front end, replay and the commands share.
 *
 * An evaluation is first given its matched rules. Its steps then decide the enforced ones as one
 * group, holding the request if the rules say so, and afterwards each shadow rule by itself.
 */
#ifndef PENSTOCK_RULES_EVALUATION_H
#define PENSTOCK_RULES_EVALUATION_H

#include "rules/match.h"

/* A rule that applies to the request, with the key and the limits that it has there. */
struct matched_rule {
    const struct rule *rule;
    const struct limit_set *limit_set;
    size_t key_start, key_size; /* within the evaluation's keys */
    uint64_t cost;
    int64_t taken_ns, ban_ns;

    size_t first_result;
    penstock_decision decision; /* of its limits together */
    bool held;                  /* it made the request wait or, in shadow, would have */
};

/* Why a request is refused without being counted. */
enum forbidden {
    NOT_FORBIDDEN,
    FORBIDDEN_NO_KEY,
    FORBIDDEN_TWO_KEYS,
    FORBIDDEN_TOO_MANY_LIMITS,
};

enum evaluation_phase {
    PHASE_START,
    PHASE_HOLD,
    PHASE_ENFORCE,
    PHASE_SHADOW,
    PHASE_DONE,
};

/* All zeros is ready for evaluation_begin. Its buffers are kept from one use to the next. */
struct evaluation {
    penstock_operation operation;
    bool may_hold;
    bool may_block; /* for Redis; so it is, too, without `wake` */

    /* Rules that evaluation_add_request passes over. May be NULL. */
    const struct rule_mask *left_out;

    penstock_wake *wake; /* asks for a step before due_ns */
    void *context;

    enum forbidden forbidden;
    const struct rule *forbidding_rule;
    penstock_status status;     /* of the store, for the enforced rules */
    penstock_decision decision; /* of the enforced rules together */
    size_t enforced_limits;
    bool has_shadows;
    struct matched_rule *held_by; /* while it is held */
    bool was_held;
    int64_t arrival_ns, due_ns;
    penstock_limiter *clock_limiter; /* whose clock those two are on */

    enum evaluation_phase phase;
    size_t next_shadow;
    bool shadow_peeked;
    penstock_waiter *waiter;
    ARRAY_OF(struct matched_rule) matched_rules;
    ARRAY_OF(const struct rule_limit *) limits; /* those of the enforced rules, in order */
    ARRAY_OF(penstock_decision) results;        /* of those limits, and then of the shadow rules' */
    struct buffer keys, scratch;
};

void evaluation_begin(struct evaluation *evaluation, penstock_operation operation, bool may_hold);

/* Adds every rule that applies to a request. */
void evaluation_add_request(struct evaluation *evaluation, const struct ruleset *ruleset,
                            const struct request *request);

/* Adds a rule whose key is what `keys` holds from `key_start` on. It has the rule's cost, which the
 * caller may change. NULL without memory, and the evaluation then fails. */
struct matched_rule *evaluation_add(struct evaluation *evaluation, const struct rule *rule,
                                    const struct limit_set *limit_set, size_t key_start);

/* Returns whether it is done. If not, step it again when woken, or at due_ns. */
bool evaluation_step(struct evaluation *evaluation);

/* How long from now an unfinished evaluation is due. */
int64_t evaluation_time_to_step(const struct evaluation *evaluation);

/* Ends a hold, so that the next step decides at once. While the store is being asked it does
 * nothing, since that take may yet be counted. */
void evaluation_end_hold(struct evaluation *evaluation);

/* The same for a request that there is no room to hold, and which does not count as held. */
void evaluation_decline_hold(struct evaluation *evaluation);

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

const char *forbidden_text(enum forbidden forbidden);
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

/* One for each of the rule's limits. */
static inline penstock_decision *matched_results(const struct evaluation *evaluation,
                                                 const struct matched_rule *matched)
{
    return evaluation->results.items + matched->first_result;
}

#endif
