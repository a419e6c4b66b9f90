/*
 * Reserving a call's output.
 *
 * A measured rule first tries to take its whole estimate. If that is refused it takes what is left,
 * but never less than the input's estimate. So a reservation is a part of the take, and parallel
 * calls cannot all pass on the same allowance.
 *
 * The limit's own count thus includes reservations. Its count of settled costs does not, and tells
 * whether a refusal will last.
 */
#include "rules/engine/evaluation.h"

#include "base/numbers.h"

static const int64_t reserved_wait_ns = PENSTOCK_SECOND;

void matched_measure(struct evaluation *evaluation, struct matched_rule *matched,
                     const struct terms *terms)
{
    const struct model_call *call = &terms->call.call;
    const struct price *price = terms->call.price ? &terms->call.price->price : NULL;
    uint64_t whole = tokens_measured(call->estimate, terms->measure, price);
    uint64_t input =
        tokens_measured((struct tokens){.input = call->estimate.input}, terms->measure, price);
    matched->measure = terms->measure;
    matched->least_cost = max_u64(max_u64(input, whole > 0), terms->cost);
    for (size_t i = 0; i < matched_rate_count(matched); i++)
        whole = min_u64(whole, matched_limit(matched, i).capacity);
    matched->whole_cost = max_u64(matched->rule->count_on ? 0 : whole, matched->least_cost);
    matched->cost = matched->rule->shadow ? matched->least_cost : matched->whole_cost;
    if (!evaluation->call.is_measured)
        evaluation->call.reader = usage_reader_new(call->edit.text.size);
    if (!evaluation->call.reader)
        evaluation->status = PENSTOCK_NO_MEMORY;
    evaluation->call.is_measured = true;
    evaluation->call.input_estimate = call->estimate.input;
    evaluation->call.edit = call->edit;
    evaluation->call.price = price ? price : evaluation->call.price;
}

static uint64_t least_remaining(const struct evaluation *evaluation,
                                const struct matched_rule *matched)
{
    uint64_t remaining = UINT64_MAX;
    for (size_t i = 0; i < matched_rate_count(matched); i++)
        remaining = min_u64(remaining, matched_results(evaluation, matched)[i].remaining);
    return remaining;
}

bool reservations_shrink(struct evaluation *evaluation)
{
    bool has_shrunk = false;
    if (evaluation->decision.flags & (PENSTOCK_FLAG_BANNED | PENSTOCK_FLAG_FAILED_CLOSED))
        return false;
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (!matched->measure || matched->rule->shadow)
            continue;
        uint64_t cost = max_u64(least_remaining(evaluation, matched), matched->least_cost);
        has_shrunk |= cost < matched->cost;
        matched->cost = min_u64(cost, matched->cost);
    }
    return has_shrunk;
}

void reservations_postpone(struct evaluation *evaluation)
{
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        struct matched_rule *matched = &evaluation->matched_rules.items[i];
        matched->cost = matched->measure ? matched->least_cost : matched->cost;
    }
}

/* A sliding log would keep the charge apart from the take, where no refund finds it. */
void reservations_complete(struct evaluation *evaluation)
{
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (!matched->measure || matched->decision.verdict != PENSTOCK_ALLOW)
            continue;
        uint64_t more =
            min_u64(matched->whole_cost - matched->cost, least_remaining(evaluation, matched));
        for (size_t l = 0; l < matched_rate_count(matched); l++)
            more = matched->plan->limits[l].limit.algorithm == PENSTOCK_SLIDING_LOG ? 0 : more;
        matched_post(evaluation, matched, PENSTOCK_CHARGE, more);
        matched->cost += more;
    }
}

void reservations_shorten_wait(struct evaluation *evaluation, struct matched_rule *matched,
                               const penstock_decision *settled)
{
    penstock_decision *results = matched_results(evaluation, matched);
    for (size_t i = 0; i < matched_rate_count(matched); i++) {
        if (results[i].verdict != PENSTOCK_DENY || settled[i].verdict != PENSTOCK_ALLOW ||
            (results[i].flags | settled[i].flags) &
                (PENSTOCK_FLAG_BANNED | PENSTOCK_FLAG_FAILED_CLOSED))
            continue;
        results[i].retry_after_ns = min_i64(results[i].retry_after_ns, reserved_wait_ns);
        results[i].next_ns = min_i64(results[i].next_ns, reserved_wait_ns);
    }
    matched->decision = penstock_combine(results, matched->limit_count);
    if (!matched->rule->shadow)
        evaluation->decision =
            penstock_combine(evaluation->results.items, evaluation->enforced_limits);
}
