/* What follows an evaluation once its request has ended. It never waits for the store. */
#include "rules/engine/evaluation.h"

#include "base/numbers.h"
#include "rules/engine/meter.h"

/* Writes the checks of a call that follows the rule's take. */
static void write_checks(const struct evaluation *evaluation, const struct matched_rule *matched,
                         penstock_operation operation, uint64_t cost, penstock_check *checks)
{
    struct matched_rule afterwards = *matched;
    afterwards.cost = cost;
    afterwards.check_flags = PENSTOCK_CHECK_WHOLE_REFUND | PENSTOCK_CHECK_ADDS_TO_TAKE;
    if (matched->decision.flags & PENSTOCK_FLAG_DEGRADED)
        afterwards.check_flags |= PENSTOCK_CHECK_DEGRADED;
    afterwards.taken_ns = matched->decision.time_ns;
    afterwards.lease = matched->decision.lease;
    matched_write_checks(evaluation, &afterwards, operation, checks);
}

void matched_post(const struct evaluation *evaluation, const struct matched_rule *matched,
                  penstock_operation operation, uint64_t cost)
{
    penstock_check checks[PENSTOCK_GROUP_MAX];
    size_t rate_count = matched_rate_count(matched);
    write_checks(evaluation, matched, operation, cost, checks);
    if (operation == PENSTOCK_RELEASE || operation == PENSTOCK_RENEW)
        penstock_post(operation, checks + rate_count, 1);
    else if (cost && rate_count)
        penstock_post(operation, checks, rate_count);
}

static void post_settled(const struct evaluation *evaluation, const struct matched_rule *matched,
                         uint64_t cost)
{
    penstock_check checks[PENSTOCK_GROUP_MAX];
    write_checks(evaluation, matched, PENSTOCK_CHARGE, cost, checks);
    size_t count = matched_keep_settled(matched, checks);
    if (cost && count)
        penstock_post(PENSTOCK_CHARGE, checks, count);
}

static bool find_in_response(const struct value_source *source, const penstock_response *response,
                             penstock_text *value)
{
    penstock_text name = text_to_public(source->name);
    bool is_header = source->kind == SOURCE_HEADER;
    for (size_t i = 0; is_header && response->headers && i < response->header_count; i++) {
        *value = response->headers[i].value;
        if (text_equal_nocase(text_from_public(response->headers[i].name), source->name))
            return true;
    }
    penstock_lookup *find = is_header ? response->find_header : response->find_variable;
    return find && find(response->context, name, &(size_t){0}, value);
}

static uint64_t final_cost_of(struct matched_rule *matched, const penstock_response *response,
                              uint64_t otherwise)
{
    const struct value_source *source = matched->rule->final_cost;
    penstock_text found;
    uint64_t cost;
    if (!source || !find_in_response(source, response, &found))
        return otherwise;
    struct text value = text_trim(text_from_public(found));
    if (rule_cost_parse(matched->rule, value, &cost) && cost <= COST_MAX)
        return cost;
    matched->unreadable = value.size ? source : NULL;
    return otherwise;
}

/* A client that has all of the Content-Length may leave before the host learns of the end. */
static void end_if_whole(struct usage_reader *reader, const penstock_response *response)
{
    const struct value_source length = {.kind = SOURCE_HEADER, .name = TEXT("Content-Length")};
    penstock_text found;
    uint64_t size;
    if (find_in_response(&length, response, &found) &&
        text_to_u64(text_trim(text_from_public(found)), &size))
        usage_reader_end_at(reader, size);
}

static uint64_t measured_cost(struct evaluation *evaluation, const struct matched_rule *matched,
                              const penstock_response *response)
{
    struct measured_call *call = &evaluation->call;
    end_if_whole(call->reader, response);
    struct call_usage usage = usage_so_far(call->reader, response->status, call->input_estimate);
    call->basis = usage.basis;
    return usage.basis == USAGE_UNKNOWN
               ? matched->cost
               : tokens_measured(usage.tokens, matched->measure, call->price);
}

/* Returns what the request has cost in the end. */
static uint64_t settle_cost(struct evaluation *evaluation, struct matched_rule *matched,
                            const penstock_response *response)
{
    const struct rule *rule = matched->rule;
    bool is_free = rule->count_on ? !status_set_has(rule->count_on, response->status)
                                  : status_set_has(rule->refund_on, response->status);
    uint64_t taken = rule->count_on ? 0 : matched->cost;
    uint64_t owed = matched->measure ? measured_cost(evaluation, matched, response) : matched->cost;
    owed = is_free ? 0 : final_cost_of(matched, response, owed);
    if (owed > taken)
        matched_post(evaluation, matched, PENSTOCK_CHARGE, owed - taken);
    else if (owed < taken)
        matched_post(evaluation, matched, PENSTOCK_REFUND_TAKE, taken - owed);
    return owed;
}

void evaluation_settle(struct evaluation *evaluation, const penstock_response *response)
{
    if (!evaluation_awaits_end(evaluation))
        return;
    bool settles_costs = evaluation->ending == ENDING_REPORTED && evaluation->phase == PHASE_DONE &&
                         !evaluation->is_undone && !evaluation->is_preview &&
                         evaluation_result(evaluation) == EVALUATION_ALLOWED;
    evaluation->ending = ENDING_SETTLED;
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        struct matched_rule *matched = &evaluation->matched_rules.items[i];
        matched->unreadable = NULL;
        if (settles_costs && matched->decision.verdict == PENSTOCK_ALLOW) {
            uint64_t cost =
                response && response->status ? settle_cost(evaluation, matched, response)
                : matched->measure ? settle_cost(evaluation, matched, &(penstock_response){0})
                                   : matched->cost;
            if (rule_may_refund(matched->rule))
                post_settled(evaluation, matched, cost);
            bool is_uncounted = matched->rule->count_on && !(response && response->status);
            matched_meter_cost(evaluation, matched, is_uncounted ? 0 : cost);
        }
        if (matched->decision.lease)
            matched_post(evaluation, matched, PENSTOCK_RELEASE, 0);
    }
}

struct text evaluation_pass_response(struct evaluation *evaluation, struct text bytes, bool is_last)
{
    struct measured_call *call = &evaluation->call;
    return call->reader && evaluation_awaits_end(evaluation)
               ? usage_reader_pass(call->reader, bytes, is_last)
               : bytes;
}

void evaluation_repeat_on_settled(const struct evaluation *evaluation)
{
    penstock_operation operation =
        evaluation->operation == PENSTOCK_TAKE ? PENSTOCK_CHARGE : evaluation->operation;
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        penstock_check checks[PENSTOCK_GROUP_MAX];
        if (!matched->rule->is_measured ||
            !(operation_corrects_cost(operation) || operation == PENSTOCK_RESET))
            continue;
        matched_write_checks(evaluation, matched, operation, checks);
        size_t count = matched_keep_settled(matched, checks);
        if (count)
            penstock_post(operation, checks, count);
    }
}

/* A shadow rule counts as if it were the only rule, so it keeps what it took. */
void evaluation_undo(struct evaluation *evaluation)
{
    if (evaluation->is_undone || evaluation->ending == ENDING_SETTLED ||
        evaluation_result(evaluation) != EVALUATION_ALLOWED)
        return;
    evaluation->is_undone = true;
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (!matched->rule->shadow && !(matched->check_flags & PENSTOCK_CHECK_NO_SPEND))
            matched_post(evaluation, matched, PENSTOCK_REFUND_TAKE, matched->cost);
        matched_meter_cost(evaluation, matched, 0);
    }
}

/* It is refused as a key for which the store has no slot would be. */
static void refuse(struct evaluation *evaluation, struct matched_rule *refuser)
{
    evaluation_undo(evaluation);
    penstock_decision *result =
        &matched_results(evaluation, refuser)[refuser->plan->metered - refuser->plan->limits];
    *result = (penstock_decision){.flags = PENSTOCK_FLAG_FAILED_CLOSED,
                                  .retry_after_ns = PENSTOCK_SECOND,
                                  .time_ns = result->time_ns};
    refuser->decision =
        penstock_combine(matched_results(evaluation, refuser), refuser->limit_count);
    evaluation->decision = penstock_combine(evaluation->results.items, evaluation->enforced_limits);
}

static void meter_resets(const struct evaluation *evaluation)
{
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (matched->rule->meter && matched->rule->is_billed &&
            matched->decision.flags & PENSTOCK_FLAG_FOUND)
            matched_meter_reset(evaluation->watch, matched, matched_key(evaluation, matched));
    }
}

void evaluation_meter(struct evaluation *evaluation)
{
    bool is_take = evaluation->operation == PENSTOCK_TAKE;
    if (evaluation->operation == PENSTOCK_RESET)
        meter_resets(evaluation);
    if (evaluation->is_preview || evaluation->rechecks_ban ||
        (is_take ? evaluation->decision.verdict != PENSTOCK_ALLOW
                 : !operation_corrects_cost(evaluation->operation)))
        return;
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (matched->rule->meter && matched_meter(evaluation, matched) == PENSTOCK_FULL &&
            is_take && matched->rule->is_billed) {
            refuse(evaluation, matched);
            return;
        }
    }
}

int64_t evaluation_shortest_lease_ns(const struct evaluation *evaluation)
{
    int64_t shortest_ns = PENSTOCK_FOREVER;
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (matched->decision.lease)
            shortest_ns = min_i64(shortest_ns, plan_cap(matched->plan)->limit.period_ns);
    }
    return shortest_ns;
}

void evaluation_renew(const struct evaluation *evaluation)
{
    for (size_t i = 0; i < evaluation->matched_rules.count; i++)
        if (evaluation->matched_rules.items[i].decision.lease)
            matched_post(evaluation, &evaluation->matched_rules.items[i], PENSTOCK_RENEW, 0);
}
