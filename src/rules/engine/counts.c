/*
 * Limits whose count is not their limiter's: a client's own, and a quota that may be exceeded.
 *
 * The check carries the count. A quota that must not refuse gets the most that a store can count,
 * and what is left of the real limit is worked out afterwards. So it keeps its window and its usage
 * like any other, also under a limit of 0 and across a change of plan.
 */
#include "base/clock.h"
#include "rules/engine/evaluation.h"

/* Every zone is a whole number of these from UTC, so every period ends on one. */
#define QUARTER_HOUR_NS (900 * PENSTOCK_SECOND)

static bool is_unbounded(const struct matched_rule *matched, size_t index,
                         penstock_operation operation)
{
    const struct rule_limit *limit = &matched->plan->limits[index];
    return limit->allows_overage || matched_limit(matched, index).count == PENSTOCK_NO_LIMIT ||
           (limit == matched->plan->metered && operation != PENSTOCK_TAKE &&
            operation != PENSTOCK_PEEK);
}

void matched_set_counts(const struct matched_rule *matched, penstock_operation operation,
                        penstock_check *checks)
{
    if (operation == PENSTOCK_RELEASE || operation == PENSTOCK_RENEW)
        return;
    if (matched->rule->meter)
        penstock_meter_prefetch(matched->rule->meter, checks->key, checks->key_size);
    for (size_t i = 0; i < matched->limit_count; i++) {
        uint64_t count =
            is_unbounded(matched, i, operation) ? UNBOUNDED_COUNT : matched_limit(matched, i).count;
        if (count != limit_as_opened(matched->rule, matched->plan->limits[i].limit).count)
            penstock_check_set_count(&checks[i], count);
    }
}

/* A key stays in its window even if its billing day changes, so the store has the last word on
 * where the period ends. It has none for a key that has used nothing. */
static void note_period(struct matched_rule *matched, penstock_operation operation,
                        const penstock_decision *result)
{
    int64_t shift_ns =
        matched->rule->is_on_local_clock ? (int64_t)wall_clock_ns() - result->time_ns : 0;
    bool is_later =
        operation == PENSTOCK_REFUND_TAKE || matched->check_flags & PENSTOCK_CHECK_ADDS_TO_TAKE;
    int64_t end_ns = result->time_ns + shift_ns + result->reset_ns + QUARTER_HOUR_NS / 2;
    matched->began_ns = max_i64(
        (is_later ? min_i64(matched->taken_ns, result->time_ns) : result->time_ns) + shift_ns, 0);
    bool has_window = !is_later && result->reset_ns > result->banned_ns &&
                      !(result->flags & PENSTOCK_FLAG_FAILED_CLOSED);
    matched->period_end_ns = has_window ? end_ns - end_ns % QUARTER_HOUR_NS : 0;
}

static void note_quota_before(struct matched_rule *matched, size_t index,
                              penstock_operation operation, const penstock_decision *result)
{
    uint64_t count = is_unbounded(matched, index, operation) ? UNBOUNDED_COUNT
                                                             : matched_limit(matched, index).count;
    uint64_t spent = matched->check_flags & PENSTOCK_CHECK_NO_SPEND ? 0 : matched->cost;
    matched->quota_before = sub_floored(sub_floored(count, result->remaining), spent);
    matched->has_quota_before = operation == PENSTOCK_TAKE || operation == PENSTOCK_CHARGE;
}

void matched_correct_results(struct matched_rule *matched, penstock_operation operation,
                             penstock_decision *results)
{
    for (size_t i = 0; i < matched->limit_count; i++) {
        const struct rule_limit *limit = &matched->plan->limits[i];
        penstock_decision *result = &results[i];
        if (result->status != PENSTOCK_OK)
            return;
        if (limit == matched->plan->metered) {
            note_period(matched, operation, result);
            note_quota_before(matched, i, operation, result);
        }
        if (!is_unbounded(matched, i, operation) || result->verdict != PENSTOCK_ALLOW)
            continue;
        uint64_t count = matched_limit(matched, i).count,
                 used = UNBOUNDED_COUNT - result->remaining;
        result->remaining = count == PENSTOCK_NO_LIMIT ? count : sub_floored(count, used);
        if (count == PENSTOCK_NO_LIMIT)
            result->next_ns = result->reset_ns = 0;
        if (used > count && !limit->allows_overage) {
            result->verdict = PENSTOCK_DENY;
            result->retry_after_ns = result->reset_ns;
        }
    }
}
