/* Deciding an evaluation's matched rules. A phase returns false if it has to wait. */
#include "rules/engine/evaluation.h"

#include "base/numbers.h"
#include "rules/engine/meter.h"

static const penstock_decision unlimited = {.verdict = PENSTOCK_ALLOW, .remaining = UINT64_MAX};

const char *verdict_name(penstock_verdict verdict)
{
    return verdict == PENSTOCK_ALLOW ? "allow" : verdict == PENSTOCK_DENY ? "deny" : "never";
}

static bool is_enforced(const struct matched_rule *matched)
{
    return !matched->rule->shadow && matched->limit_count;
}

static void write_enforced_checks(const struct evaluation *evaluation, penstock_check *checks)
{
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (is_enforced(matched))
            matched_write_checks(evaluation, matched, evaluation->operation,
                                 checks + matched->first_result);
    }
}

static void correct_results(struct evaluation *evaluation)
{
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (is_enforced(matched) && matched->rule->varies_counts)
            matched_correct_results(matched, evaluation->operation,
                                    matched_results(evaluation, matched));
    }
    evaluation->decision = penstock_combine(evaluation->results.items, evaluation->enforced_limits);
}

static void combine_enforced_rules(struct evaluation *evaluation)
{
    if (evaluation->varies_counts)
        correct_results(evaluation);
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        struct matched_rule *matched = &evaluation->matched_rules.items[i];
        const penstock_decision *results = matched_results(evaluation, matched);
        size_t count = matched->limit_count;
        if (is_enforced(matched))
            matched->decision = count == 1 ? *results : penstock_combine(results, count);
    }
}

static void end_waiter(struct evaluation *evaluation)
{
    if (evaluation->waiter)
        penstock_waiter_free(evaluation->waiter);
    evaluation->waiter = NULL;
    evaluation->held_by = NULL;
}

/* Asks the store, or goes on with what was asked. PENSTOCK_PENDING if the answer is not in yet. */
static penstock_status ask(struct evaluation *evaluation, penstock_operation operation,
                           const penstock_check *checks, size_t count, penstock_decision *decision,
                           penstock_decision *each)
{
    bool decides_at_once = evaluation->may_block || !evaluation->wake ||
                           !penstock_store_is_remote(penstock_get_store(checks[0].limiter));
    if (decides_at_once)
        return penstock_decide(operation, checks, count, PENSTOCK_NOW, decision, each);
    penstock_status status =
        evaluation->waiter
            ? PENSTOCK_OK
            : penstock_submit(operation, checks, count, PENSTOCK_NOW, evaluation->wake,
                              evaluation->context, &evaluation->waiter);
    if (status != PENSTOCK_OK) {
        *decision = (penstock_decision){.status = status};
        for (size_t i = 0; i < count; i++)
            each[i] = *decision;
        return status;
    }
    status = penstock_waiter_step(evaluation->waiter, decision, each);
    evaluation->clock_limiter = checks[0].limiter;
    evaluation->due_ns = penstock_waiter_due(evaluation->waiter);
    if (status != PENSTOCK_PENDING)
        end_waiter(evaluation);
    return status;
}

static void start_hold(struct evaluation *evaluation, int64_t longest_wait_ns)
{
    penstock_check checks[PENSTOCK_GROUP_MAX];
    checks[0].limiter = NULL;
    if (evaluation->call.is_measured)
        reservations_postpone(evaluation);
    write_enforced_checks(evaluation, checks);
    evaluation->clock_limiter = checks[0].limiter;
    evaluation->arrival_ns = penstock_now(evaluation->clock_limiter);
    if (penstock_waiter_start(checks, evaluation->enforced_limits,
                              later_by(evaluation->arrival_ns, longest_wait_ns), evaluation->wake,
                              evaluation->context, &evaluation->waiter) == PENSTOCK_OK)
        evaluation->phase = PHASE_HOLD;
}

/* The enforced matched rules' results come first and together, as the store writes them. */
static void start(struct evaluation *evaluation)
{
    size_t enforced = 0, shadowed = evaluation->enforced_limits;
    int64_t longest_wait_ns = 0;
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        struct matched_rule *matched = &evaluation->matched_rules.items[i];
        size_t *next = matched->rule->shadow ? &shadowed : &enforced;
        matched->first_result = *next;
        matched->decision = unlimited;
        *next += matched->limit_count;
        if (is_enforced(matched))
            longest_wait_ns = max_i64(longest_wait_ns, matched->wait_ns);
    }
    if (!array_reserve(&evaluation->results, shadowed) || evaluation_lacks_memory(evaluation))
        evaluation->status = PENSTOCK_NO_MEMORY;
    evaluation->decision = unlimited;
    evaluation->phase = enforced ? PHASE_ENFORCE : PHASE_SHADOW;
    if (evaluation->status != PENSTOCK_OK ||
        (evaluation->forbidden && (!enforced || evaluation_is_forbidden_outright(evaluation))))
        evaluation->phase = PHASE_DONE;
    else if (evaluation->may_hold && longest_wait_ns && !evaluation->lacks_customer &&
             !evaluation->forbidden && !evaluation->is_preview)
        start_hold(evaluation, longest_wait_ns);
}

/* Of the matched rules that refuse, the one whose rule waits least; a rule without `wait` waits 0.
 */
static struct matched_rule *refuser_with_least_wait(const struct evaluation *evaluation)
{
    struct matched_rule *least = NULL;
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (matched->decision.verdict != PENSTOCK_ALLOW &&
            (!least || matched->wait_ns < least->wait_ns))
            least = matched;
    }
    return least;
}

/* The shortest time after which a matched rule could pass. A lease may be released at any moment.
 */
static int64_t least_retry_ns(const struct evaluation *evaluation,
                              const struct matched_rule *matched)
{
    int64_t retry_ns = 0;
    for (size_t i = 0; i < matched->limit_count; i++) {
        const penstock_decision *result = &matched_results(evaluation, matched)[i];
        bool awaits_lease = matched->plan->limits[i].is_cap && result->verdict == PENSTOCK_DENY &&
                            !(result->flags & PENSTOCK_FLAG_BANNED);
        retry_ns = max_i64(retry_ns, awaits_lease ? 1 : result->retry_after_ns);
    }
    return retry_ns;
}

static bool may_pass_by(const struct evaluation *evaluation, int64_t until_ns)
{
    int64_t now_ns = penstock_now(evaluation->clock_limiter);
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (is_enforced(matched) &&
            later_by(now_ns, least_retry_ns(evaluation, matched)) > until_ns)
            return false;
    }
    return true;
}

static bool may_start_ban(const struct evaluation *evaluation)
{
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        for (size_t l = 0; is_enforced(matched) && l < matched->limit_count; l++)
            if (matched->plan->limits[l].limit.ban_ns)
                return true;
    }
    return false;
}

static void end_enforcing(struct evaluation *evaluation)
{
    evaluation->phase = PHASE_SHADOW;
    if (evaluation->varies_counts)
        evaluation_meter(evaluation);
}

/* A request that cannot be held gets a plain take, so that its refusal starts bans as usual. But a
 * take that the store did not answer may have been counted, and so is not repeated. The exception
 * is a degraded refusal under a ban, which the store's fallback has to see. */
static void end_hold(struct evaluation *evaluation, penstock_status status)
{
    bool refused =
        status == PENSTOCK_PENDING || status == PENSTOCK_TIMED_OUT || status == PENSTOCK_TOO_COSTLY;
    bool degraded = evaluation->decision.flags & PENSTOCK_FLAG_DEGRADED;
    end_waiter(evaluation);
    if (status == PENSTOCK_NO_MEMORY || (refused && (!degraded || may_start_ban(evaluation)))) {
        evaluation->phase = PHASE_ENFORCE;
    } else if (refused || status == PENSTOCK_OK) {
        end_enforcing(evaluation);
    } else {
        evaluation->status = status;
        evaluation->phase = PHASE_DONE;
    }
}

static bool hold(struct evaluation *evaluation)
{
    penstock_decision *decision = &evaluation->decision;
    penstock_status status =
        penstock_waiter_step(evaluation->waiter, decision, evaluation->results.items);
    evaluation->due_ns = penstock_waiter_due(evaluation->waiter);
    if (decision->status == PENSTOCK_PENDING)
        return false;
    combine_enforced_rules(evaluation);
    struct matched_rule *matched =
        status == PENSTOCK_PENDING ? refuser_with_least_wait(evaluation) : NULL;
    int64_t until_ns = matched ? later_by(evaluation->arrival_ns, matched->wait_ns) : 0;
    if (matched && may_pass_by(evaluation, until_ns)) {
        evaluation->due_ns = min_i64(evaluation->due_ns, until_ns);
        evaluation->held_by = matched;
        evaluation->was_held = matched->held = true;
        return false;
    }
    end_hold(evaluation, status);
    return true;
}

int64_t evaluation_time_to_step(const struct evaluation *evaluation)
{
    return max_i64(evaluation->due_ns - penstock_now(evaluation->clock_limiter), 0);
}

void evaluation_end_hold(struct evaluation *evaluation)
{
    if (evaluation->held_by && !evaluation_awaits_store(evaluation))
        end_hold(evaluation, PENSTOCK_TIMED_OUT);
}

void evaluation_decline_hold(struct evaluation *evaluation)
{
    evaluation->was_held = evaluation->held_by->held = false;
    evaluation_end_hold(evaluation);
}

static bool enforce(struct evaluation *evaluation)
{
    penstock_check checks[PENSTOCK_GROUP_MAX];
    checks[0].limiter = NULL;
    penstock_operation operation = evaluation->forbidden ? PENSTOCK_PEEK : evaluation->operation;
    penstock_status status;
    do {
        write_enforced_checks(evaluation, checks);
        status = ask(evaluation, operation, checks, evaluation->enforced_limits,
                     &evaluation->decision, evaluation->results.items);
        if (status == PENSTOCK_PENDING)
            return false;
        combine_enforced_rules(evaluation);
    } while (evaluation->call.is_measured && status == PENSTOCK_OK &&
             evaluation->decision.verdict != PENSTOCK_ALLOW && reservations_shrink(evaluation));
    evaluation->status = status;
    evaluation->phase = PHASE_DONE;
    if (status == PENSTOCK_OK && evaluation->decision.verdict != PENSTOCK_ALLOW)
        evaluation->forbidden = NOT_FORBIDDEN;
    if (status == PENSTOCK_OK && !evaluation->forbidden)
        end_enforcing(evaluation);
    return true;
}

/* A request that others refuse never runs, so it has no end that would give back what it took. */
static bool shadow_may_spend(const struct evaluation *evaluation,
                             const struct matched_rule *matched)
{
    return evaluation->decision.verdict == PENSTOCK_ALLOW ||
           (!matched->rule->refund_on && !matched->plan->limits[matched->limit_count - 1].is_cap);
}

/* A shadow rule is counted as it would be if it alone were enforced. A request that it would hold
 * is charged, the debt standing in for the line. */
static penstock_operation shadow_operation(const struct evaluation *evaluation,
                                           const struct matched_rule *matched)
{
    if (evaluation->operation != PENSTOCK_TAKE)
        return evaluation->operation;
    if (!shadow_may_spend(evaluation, matched))
        return PENSTOCK_PEEK;
    if (evaluation->may_hold && matched->wait_ns && !evaluation->shadow_peeked)
        return PENSTOCK_PEEK;
    return matched->held ? PENSTOCK_CHARGE : PENSTOCK_TAKE;
}

static bool shadow(struct evaluation *evaluation)
{
    for (; evaluation->next_shadow < evaluation->matched_rules.count; evaluation->next_shadow++) {
        struct matched_rule *matched = &evaluation->matched_rules.items[evaluation->next_shadow];
        if (!matched->rule->shadow || !matched->limit_count)
            continue;
        penstock_check checks[PENSTOCK_GROUP_MAX];
        penstock_operation operation = shadow_operation(evaluation, matched);
        matched_write_checks(evaluation, matched, operation, checks);
        if (ask(evaluation, operation, checks, matched->limit_count, &matched->decision,
                matched_results(evaluation, matched)) == PENSTOCK_PENDING)
            return false;
        if (matched->rule->varies_counts) {
            matched_correct_results(matched, operation, matched_results(evaluation, matched));
            matched->decision =
                penstock_combine(matched_results(evaluation, matched), matched->limit_count);
        }
        evaluation->shadow_peeked = operation == PENSTOCK_PEEK &&
                                    evaluation->operation == PENSTOCK_TAKE &&
                                    shadow_may_spend(evaluation, matched);
        if (evaluation->shadow_peeked) {
            int64_t retry_ns = least_retry_ns(evaluation, matched);
            matched->held = retry_ns > 0 && retry_ns <= matched->wait_ns;
            return true;
        }
        if (matched->held)
            matched->decision.verdict = PENSTOCK_ALLOW;
    }
    evaluation->phase = PHASE_BAN;
    return true;
}

/* Whether a limit's refusal would have started a ban, if its rule did not defer those. */
static bool would_ban(const struct evaluation *evaluation, const struct matched_rule *matched,
                      size_t limit)
{
    const penstock_decision *result = &matched_results(evaluation, matched)[limit];
    return matched->plan->limits[limit].settled && matched->plan->limits[limit].limit.ban_ns &&
           result->status == PENSTOCK_OK && result->verdict == PENSTOCK_DENY &&
           !(result->flags & (PENSTOCK_FLAG_BANNED | PENSTOCK_FLAG_FAILED_CLOSED));
}

static bool has_deferred_ban(const struct evaluation *evaluation,
                             const struct matched_rule *matched)
{
    if (!matched->defers_bans || matched->decision.verdict != PENSTOCK_DENY ||
        (matched->rule->shadow ? !shadow_may_spend(evaluation, matched)
                               : evaluation->decision.verdict != PENSTOCK_DENY))
        return false;
    for (size_t i = 0; i < matched_rate_count(matched); i++)
        if (would_ban(evaluation, matched, i))
            return true;
    return false;
}

/* Finds the limits that the settled costs alone have used up. */
static bool find_banning_limits(struct evaluation *evaluation, struct matched_rule *matched)
{
    penstock_check checks[PENSTOCK_GROUP_MAX];
    penstock_decision all, each[PENSTOCK_GROUP_MAX];
    checks[0].limiter = NULL;
    matched_write_checks(evaluation, matched, PENSTOCK_PEEK, checks);
    penstock_status status =
        ask(evaluation, PENSTOCK_PEEK, checks, matched_keep_settled(matched, checks), &all, each);
    const penstock_decision *settled = each;
    for (size_t i = 0; status == PENSTOCK_OK && i < matched_rate_count(matched); i++) {
        if (would_ban(evaluation, matched, i) && settled->verdict == PENSTOCK_DENY &&
            !(settled->flags & PENSTOCK_FLAG_FAILED_CLOSED))
            evaluation->banning_limits |= UINT64_C(1) << i;
        settled += matched->plan->limits[i].settled != NULL;
    }
    matched->awaits_settlement = status == PENSTOCK_OK && !evaluation->banning_limits;
    return status != PENSTOCK_PENDING;
}

/* A take that spends nothing starts the bans, so that they keep to their share of the store. */
static bool start_bans(struct evaluation *evaluation, struct matched_rule *matched)
{
    penstock_check checks[PENSTOCK_GROUP_MAX] = {0};
    penstock_decision all, each[PENSTOCK_GROUP_MAX];
    size_t count = matched_rate_count(matched);
    matched_write_checks(evaluation, matched, PENSTOCK_TAKE, checks);
    for (size_t i = 0; i < count; i++)
        checks[i].flags =
            (checks[i].flags & (PENSTOCK_CHECK_PROTECTED | PENSTOCK_CHECK_OWN_COUNT)) |
            PENSTOCK_CHECK_NO_SPEND |
            (evaluation->banning_limits >> i & 1 ? 0 : PENSTOCK_CHECK_NO_BAN);
    penstock_status status = ask(evaluation, PENSTOCK_TAKE, checks, count, &all, each);
    if (status == PENSTOCK_OK && all.flags & PENSTOCK_FLAG_BANNED) {
        memcpy(matched_results(evaluation, matched), each, count * sizeof *each);
        matched->decision =
            penstock_combine(matched_results(evaluation, matched), matched->limit_count);
        if (!matched->rule->shadow)
            evaluation->decision =
                penstock_combine(evaluation->results.items, evaluation->enforced_limits);
    }
    return status != PENSTOCK_PENDING;
}

static bool decide_deferred_bans(struct evaluation *evaluation)
{
    for (; evaluation->next_ban < evaluation->matched_rules.count; evaluation->next_ban++) {
        struct matched_rule *matched = &evaluation->matched_rules.items[evaluation->next_ban];
        if (!evaluation->banning_limits && has_deferred_ban(evaluation, matched) &&
            !find_banning_limits(evaluation, matched))
            return false;
        if (evaluation->banning_limits && !start_bans(evaluation, matched))
            return false;
        evaluation->banning_limits = 0;
    }
    return true;
}

static bool ask_settled_costs(struct evaluation *evaluation)
{
    size_t *next = &evaluation->next_reserved;
    for (; *next < evaluation->matched_rules.count; ++*next) {
        struct matched_rule *matched = &evaluation->matched_rules.items[*next];
        penstock_check checks[PENSTOCK_GROUP_MAX];
        penstock_decision all, each[PENSTOCK_GROUP_MAX];
        if (!matched->rule->is_measured || matched->decision.verdict != PENSTOCK_DENY)
            continue;
        matched_write_checks(evaluation, matched, PENSTOCK_PEEK, checks);
        size_t count = matched_keep_settled(matched, checks);
        penstock_status status =
            count ? ask(evaluation, PENSTOCK_PEEK, checks, count, &all, each) : PENSTOCK_INVALID;
        if (status == PENSTOCK_PENDING)
            return false;
        if (status == PENSTOCK_OK)
            reservations_shorten_wait(evaluation, matched, each);
    }
    return true;
}

static void forbid_unless_refused(struct evaluation *evaluation)
{
    enum evaluation_result result = evaluation_result(evaluation);
    if (result == EVALUATION_REFUSED || result == EVALUATION_FORBIDDEN)
        return;
    evaluation->forbidden = FORBIDDEN_NO_KEY;
    evaluation->forbidding_rule = evaluation->lacks_customer;
    evaluation->phase = PHASE_DONE;
}

/* A limit with a count of 0 keeps no usage, so a charge leaves no debt there. */
static void refuse_zero_counts(struct evaluation *evaluation)
{
    for (size_t m = 0; !evaluation->forbidden && evaluation->status == PENSTOCK_OK &&
                       m < evaluation->matched_rules.count;
         m++) {
        struct matched_rule *matched = &evaluation->matched_rules.items[m];
        for (size_t i = 0; matched->cost && i < matched->limit_count; i++) {
            if (matched->plan->limits[i].limit.count || matched->rule->varies_counts)
                continue;
            matched->decision.verdict = matched_results(evaluation, matched)[i].verdict =
                PENSTOCK_NEVER;
            if (!matched->rule->shadow)
                evaluation->decision.verdict = PENSTOCK_NEVER;
        }
    }
}

/* The phases only ever follow in this order. The shadow phase may take several turns. */
bool evaluation_step(struct evaluation *evaluation)
{
    if (evaluation->phase == PHASE_START)
        start(evaluation);
    if (evaluation->phase == PHASE_HOLD && !hold(evaluation))
        return false;
    if (evaluation->phase == PHASE_ENFORCE && !enforce(evaluation))
        return false;
    if (evaluation->lacks_customer)
        forbid_unless_refused(evaluation);
    while (evaluation->phase == PHASE_SHADOW && evaluation->has_shadows)
        if (!shadow(evaluation))
            return false;
    if (evaluation->phase != PHASE_DONE &&
        (evaluation->has_shadows || evaluation->decision.verdict == PENSTOCK_DENY) &&
        !decide_deferred_bans(evaluation))
        return false;
    if (evaluation->phase != PHASE_DONE &&
        (evaluation->call.is_measured || evaluation->is_preview)) {
        if (evaluation->decision.verdict == PENSTOCK_ALLOW)
            reservations_complete(evaluation);
        else if (!ask_settled_costs(evaluation))
            return false;
    }
    if (evaluation->charge_decides)
        refuse_zero_counts(evaluation);
    evaluation->phase = PHASE_DONE;
    return true;
}

void evaluation_cancel(struct evaluation *evaluation)
{
    end_waiter(evaluation);
}
