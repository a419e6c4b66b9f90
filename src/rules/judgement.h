/*
 * From a request to its answer: the path that the server, replay and the commands share.
 *
 * A judgement is first given its claims, one for each rule that applies. Its steps then decide the
 * enforced ones as one group, holding the request if the rules say so, and afterwards each shadow
 * rule by itself. No step blocks.
 */
#ifndef PENSTOCK_RULES_JUDGEMENT_H
#define PENSTOCK_RULES_JUDGEMENT_H

#include "rules/match.h"

struct claim {
    const struct rule *rule;
    const struct allowance *allowance;
    size_t key_start, key_size; /* within the judgement's keys */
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

enum judgement_phase {
    PHASE_START,
    PHASE_HOLD,
    PHASE_ENFORCE,
    PHASE_SHADOW,
    PHASE_DONE,
};

/* All zeros is ready for judgement_begin. Its buffers are kept from one use to the next. */
struct judgement {
    penstock_operation operation;
    bool may_hold;
    const struct rule_set *left_out; /* rules that judgement_add_request passes over; may be NULL */
    penstock_wake *wake; /* asks for a step before due_ns; without it, steps wait for Redis */
    void *context;

    enum forbidden forbidden;
    const struct rule *forbidding_rule;
    penstock_status status;     /* of the store, for the enforced rules */
    penstock_decision decision; /* of the enforced rules together */
    size_t enforced_limits;
    struct claim *held_by; /* while it is held */
    bool was_held;
    int64_t arrival_ns, due_ns;
    penstock_limiter *timekeeper; /* whose clock those two are on */

    enum judgement_phase phase;
    size_t next_shadow;
    bool shadow_peeked;
    penstock_waiter *waiter;
    struct buffer claims, keys, results, scratch;
};

void judgement_begin(struct judgement *judgement, penstock_operation operation, bool may_hold);

/* Adds a claim for every rule that applies to a request. */
void judgement_add_request(struct judgement *judgement, const struct rules *rules,
                           const struct request *request);

/* Adds a claim whose key is what was added to `keys` since its key_start. */
void judgement_add(struct judgement *judgement, struct claim claim);

/* Returns whether it is done. If not, step it again when woken, or at due_ns. */
bool judgement_step(struct judgement *judgement);

/* How long from now an unfinished judgement is due. */
int64_t judgement_time_to_step(const struct judgement *judgement);

/* Ends a hold, so that the next step decides at once. While the store is being asked it does
 * nothing, since that take may yet be counted. */
void judgement_release(struct judgement *judgement);

/* The same for a request that there is no room to hold, and which does not count as held. */
void judgement_decline_hold(struct judgement *judgement);

/* Frees the buffers. A request that is still held spends nothing. */
void judgement_free(struct judgement *judgement);

const char *forbidden_text(enum forbidden forbidden);
const char *verdict_name(penstock_verdict verdict);

/* For one that is not done: whether it awaits the store's answer, and not its own time. */
static inline bool judgement_awaits_store(const struct judgement *judgement)
{
    return judgement->phase != PHASE_HOLD || judgement->decision.status == PENSTOCK_PENDING;
}

static inline size_t judgement_count(const struct judgement *judgement)
{
    return judgement->claims.size / sizeof(struct claim);
}

static inline struct claim *judgement_claim(const struct judgement *judgement, size_t index)
{
    return (struct claim *)(void *)judgement->claims.bytes + index;
}

static inline struct text claim_key(const struct judgement *judgement, const struct claim *claim)
{
    return (struct text){text_from(buffer_text(&judgement->keys), claim->key_start).bytes,
                         claim->key_size};
}

/* One for each of the claim's limits. */
static inline penstock_decision *claim_results(const struct judgement *judgement,
                                               const struct claim *claim)
{
    return (penstock_decision *)(void *)judgement->results.bytes + claim->first_result;
}

#endif
