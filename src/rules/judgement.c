/* Deciding a judgement's claims. Each phase returns false if it has to wait. */
#include "rules/judgement.h"

#include "core/group.h"
#include "core/numbers.h"
#include "core/store.h"

static const penstock_decision unlimited = {.verdict = PENSTOCK_ALLOW, .remaining = UINT64_MAX};

const char *verdict_name(penstock_verdict verdict)
{
    return verdict == PENSTOCK_ALLOW ? "allow" : verdict == PENSTOCK_DENY ? "deny" : "never";
}

static bool is_enforced(const struct claim *claim)
{
    return !claim->rule->shadow && claim->allowance->count;
}

static void write_checks(const struct judgement *judgement, const struct claim *claim,
                         penstock_check *checks)
{
    struct text key = claim_key(judgement, claim);
    for (size_t i = 0; i < claim->allowance->count; i++)
        checks[i] = (penstock_check){.limiter = claim->allowance->limits[i].limiter,
                                     .key = key.bytes,
                                     .key_size = key.size,
                                     .cost = claim->cost,
                                     .taken_ns = claim->taken_ns,
                                     .ban_ns = claim->ban_ns};
}

static void write_enforced_checks(const struct judgement *judgement, penstock_check *checks)
{
    for (size_t i = 0; i < judgement_count(judgement); i++) {
        const struct claim *claim = judgement_claim(judgement, i);
        if (is_enforced(claim))
            write_checks(judgement, claim, checks + claim->first_result);
    }
}

static penstock_decision *enforced_results(const struct judgement *judgement)
{
    return (void *)judgement->results.bytes;
}

static void combine_enforced_claims(struct judgement *judgement)
{
    for (size_t i = 0; i < judgement_count(judgement); i++) {
        struct claim *claim = judgement_claim(judgement, i);
        if (is_enforced(claim))
            claim->decision =
                pk_group_combine(claim_results(judgement, claim), claim->allowance->count);
    }
}

static void end_waiter(struct judgement *judgement)
{
    penstock_waiter_free(judgement->waiter);
    judgement->waiter = NULL;
    judgement->held_by = NULL;
}

/* Asks the store, or goes on with what was asked. PENSTOCK_PENDING if the answer is not in yet. */
static penstock_status ask(struct judgement *judgement, penstock_operation operation,
                           const penstock_check *checks, size_t count, penstock_decision *decision,
                           penstock_decision *each)
{
    if (!judgement->waiter &&
        !(judgement->wake && store_is_remote(penstock_get_store(checks[0].limiter))))
        return penstock_decide(operation, checks, count, PENSTOCK_NOW, decision, each);
    penstock_status status =
        judgement->waiter ? PENSTOCK_OK
                          : penstock_submit(operation, checks, count, PENSTOCK_NOW, judgement->wake,
                                            judgement->context, &judgement->waiter);
    if (status != PENSTOCK_OK)
        return pk_group_fail(status, count, decision, each);
    status = penstock_waiter_step(judgement->waiter, decision, each);
    judgement->timekeeper = checks[0].limiter;
    judgement->due_ns = penstock_waiter_due(judgement->waiter);
    if (status != PENSTOCK_PENDING)
        end_waiter(judgement);
    return status;
}

static void start_hold(struct judgement *judgement, int64_t longest_wait_ns)
{
    penstock_check checks[PENSTOCK_GROUP_MAX];
    checks[0].limiter = NULL;
    write_enforced_checks(judgement, checks);
    judgement->timekeeper = checks[0].limiter;
    judgement->arrival_ns = penstock_now(judgement->timekeeper);
    if (penstock_waiter_start(checks, judgement->enforced_limits,
                              later_by(judgement->arrival_ns, longest_wait_ns), judgement->wake,
                              judgement->context, &judgement->waiter) == PENSTOCK_OK)
        judgement->phase = PHASE_HOLD;
}

/* The enforced claims' results come first and together, as the store writes them. */
static bool start(struct judgement *judgement)
{
    size_t enforced = 0, shadowed = judgement->enforced_limits;
    int64_t longest_wait_ns = 0;
    for (size_t i = 0; i < judgement_count(judgement); i++) {
        struct claim *claim = judgement_claim(judgement, i);
        size_t *next = claim->rule->shadow ? &shadowed : &enforced;
        claim->first_result = *next;
        claim->decision = unlimited;
        *next += claim->allowance->count;
        if (is_enforced(claim))
            longest_wait_ns = max_i64(longest_wait_ns, claim->rule->wait_ns);
    }
    if (!buffer_reserve(&judgement->results, shadowed * sizeof(penstock_decision)) ||
        judgement->claims.failed || judgement->keys.failed)
        judgement->status = PENSTOCK_NO_MEMORY;
    judgement->decision = unlimited;
    judgement->phase = enforced ? PHASE_ENFORCE : PHASE_SHADOW;
    if (judgement->forbidden || judgement->status != PENSTOCK_OK)
        judgement->phase = PHASE_DONE;
    else if (judgement->may_hold && longest_wait_ns)
        start_hold(judgement, longest_wait_ns);
    return true;
}

/* Of the claims that refuse, the one whose rule waits least; a rule without `wait` waits 0. */
static struct claim *least_patient(const struct judgement *judgement)
{
    struct claim *least = NULL;
    for (size_t i = 0; i < judgement_count(judgement); i++) {
        struct claim *claim = judgement_claim(judgement, i);
        if (claim->decision.verdict != PENSTOCK_ALLOW &&
            (!least || claim->rule->wait_ns < least->rule->wait_ns))
            least = claim;
    }
    return least;
}

static bool may_start_ban(const struct judgement *judgement)
{
    for (size_t i = 0; i < judgement_count(judgement); i++) {
        const struct claim *claim = judgement_claim(judgement, i);
        for (size_t l = 0; is_enforced(claim) && l < claim->allowance->count; l++)
            if (claim->allowance->limits[l].limit.ban_ns)
                return true;
    }
    return false;
}

/* A request that cannot be held gets a plain take, so that its refusal starts bans as usual. But a
 * take that the store did not answer may have been counted, and so is not repeated. The exception
 * is a degraded refusal under a ban, which the store's fallback has to see. */
static void end_hold(struct judgement *judgement, penstock_status status)
{
    bool refused =
        status == PENSTOCK_PENDING || status == PENSTOCK_TIMED_OUT || status == PENSTOCK_TOO_COSTLY;
    bool degraded = judgement->decision.flags & PENSTOCK_FLAG_DEGRADED;
    end_waiter(judgement);
    if (status == PENSTOCK_NO_MEMORY || (refused && (!degraded || may_start_ban(judgement)))) {
        judgement->phase = PHASE_ENFORCE;
    } else if (refused || status == PENSTOCK_OK) {
        judgement->phase = PHASE_SHADOW;
    } else {
        judgement->status = status;
        judgement->phase = PHASE_DONE;
    }
}

static bool hold(struct judgement *judgement)
{
    penstock_decision *decision = &judgement->decision;
    penstock_status status =
        penstock_waiter_step(judgement->waiter, decision, enforced_results(judgement));
    judgement->due_ns = penstock_waiter_due(judgement->waiter);
    if (decision->status == PENSTOCK_PENDING)
        return false;
    combine_enforced_claims(judgement);
    struct claim *claim = status == PENSTOCK_PENDING ? least_patient(judgement) : NULL;
    int64_t until_ns = claim ? later_by(judgement->arrival_ns, claim->rule->wait_ns) : 0;
    if (claim &&
        later_by(penstock_now(judgement->timekeeper), decision->retry_after_ns) <= until_ns) {
        judgement->due_ns = min_i64(judgement->due_ns, until_ns);
        judgement->held_by = claim;
        judgement->was_held = claim->held = true;
        return false;
    }
    end_hold(judgement, status);
    return true;
}

int64_t judgement_time_to_step(const struct judgement *judgement)
{
    return max_i64(judgement->due_ns - penstock_now(judgement->timekeeper), 0);
}

void judgement_release(struct judgement *judgement)
{
    if (judgement->held_by && !judgement_awaits_store(judgement))
        end_hold(judgement, PENSTOCK_TIMED_OUT);
}

void judgement_decline_hold(struct judgement *judgement)
{
    judgement->was_held = judgement->held_by->held = false;
    judgement_release(judgement);
}

static bool enforce(struct judgement *judgement)
{
    penstock_check checks[PENSTOCK_GROUP_MAX];
    checks[0].limiter = NULL;
    write_enforced_checks(judgement, checks);
    penstock_status status =
        ask(judgement, judgement->operation, checks, judgement->enforced_limits,
            &judgement->decision, enforced_results(judgement));
    if (status == PENSTOCK_PENDING)
        return false;
    combine_enforced_claims(judgement);
    judgement->status = status;
    judgement->phase = status == PENSTOCK_OK ? PHASE_SHADOW : PHASE_DONE;
    return true;
}

/* A shadow rule is counted as it would be if enforced: it spends nothing on a request that others
 * refuse, and one that it would hold is charged, the debt standing in for the line. */
static penstock_operation shadow_operation(const struct judgement *judgement,
                                           const struct claim *claim)
{
    if (judgement->operation != PENSTOCK_TAKE)
        return judgement->operation;
    if (judgement->decision.verdict != PENSTOCK_ALLOW)
        return PENSTOCK_PEEK;
    if (judgement->may_hold && claim->rule->wait_ns && !judgement->shadow_peeked)
        return PENSTOCK_PEEK;
    return claim->held ? PENSTOCK_CHARGE : PENSTOCK_TAKE;
}

static bool shadow(struct judgement *judgement)
{
    for (; judgement->next_shadow < judgement_count(judgement); judgement->next_shadow++) {
        struct claim *claim = judgement_claim(judgement, judgement->next_shadow);
        if (!claim->rule->shadow || !claim->allowance->count)
            continue;
        penstock_check checks[PENSTOCK_GROUP_MAX];
        penstock_operation operation = shadow_operation(judgement, claim);
        write_checks(judgement, claim, checks);
        if (ask(judgement, operation, checks, claim->allowance->count, &claim->decision,
                claim_results(judgement, claim)) == PENSTOCK_PENDING)
            return false;
        judgement->shadow_peeked = operation == PENSTOCK_PEEK &&
                                   judgement->operation == PENSTOCK_TAKE &&
                                   judgement->decision.verdict == PENSTOCK_ALLOW;
        if (judgement->shadow_peeked) {
            int64_t retry_ns = claim->decision.retry_after_ns;
            claim->held = retry_ns > 0 && retry_ns <= claim->rule->wait_ns;
            return true;
        }
        if (claim->held)
            claim->decision.verdict = PENSTOCK_ALLOW;
    }
    judgement->phase = PHASE_DONE;
    return true;
}

bool judgement_step(struct judgement *judgement)
{
    static bool (*const phases[])(struct judgement *) = {[PHASE_START] = start,
                                                         [PHASE_HOLD] = hold,
                                                         [PHASE_ENFORCE] = enforce,
                                                         [PHASE_SHADOW] = shadow};
    while (judgement->phase != PHASE_DONE)
        if (!phases[judgement->phase](judgement))
            return false;
    return true;
}

void judgement_free(struct judgement *judgement)
{
    end_waiter(judgement);
    buffer_free(&judgement->claims);
    buffer_free(&judgement->keys);
    buffer_free(&judgement->results);
    buffer_free(&judgement->scratch);
}
