/* Which rule speaks for a refused request, and why it refuses. */
#include "rules/engine/evaluation.h"

/* The index of a limit that the cost can never fit, or limit_count. Limits of 0 come last. */
static size_t limit_below_cost(const struct evaluation *evaluation,
                               const struct matched_rule *matched)
{
    size_t found = matched->limit_count;
    for (size_t i = 0; i < matched->limit_count; i++)
        if (matched_results(evaluation, matched)[i].verdict == PENSTOCK_NEVER &&
            (found == matched->limit_count || matched_limit(matched, i).count))
            found = i;
    return found;
}

enum refusal_cause matched_refusal_cause(const struct evaluation *evaluation,
                                         const struct matched_rule *matched)
{
    if (matched->is_shed)
        return REFUSED_FOR_OVERLOAD;
    if (matched->decision.verdict != PENSTOCK_NEVER)
        return matched->decision.flags & PENSTOCK_FLAG_FAILED_CLOSED ? REFUSED_FOR_STORE
                                                                     : REFUSED_PAST_LIMIT;
    return matched_limit(matched, limit_below_cost(evaluation, matched)).count ? REFUSED_FOR_COST
                                                                               : REFUSED_PAST_LIMIT;
}

void matched_describe_refusal(const struct evaluation *evaluation,
                              const struct matched_rule *matched, bool hides_limit,
                              struct buffer *out)
{
    if (matched->decision.verdict != PENSTOCK_NEVER) {
        buffer_add(out, TEXT("the rate limiter's store has failed, and this request is refused "
                             "until it is back; no limit has been reached"));
        return;
    }
    char texts[2][PENSTOCK_LIMIT_TEXT_SIZE];
    buffer_add(out, TEXT("this request can never pass, because "));
    if (matched->has_two_costs)
        buffer_add(out, TEXT("it gives two different costs"));
    else if (hides_limit)
        buffer_add(out, TEXT("it costs more than the limit allows at once"));
    else
        buffer_printf(
            out, "it costs %s, and the limit allows at most %s at once",
            rule_cost_format(matched->rule, matched->cost, texts[0]),
            rule_cost_format(matched->rule,
                             matched_limit(matched, limit_below_cost(evaluation, matched)).capacity,
                             texts[1]));
}

const struct matched_rule *evaluation_refuser(const struct evaluation *evaluation)
{
    const struct matched_rule *refuser = evaluation->matched_rules.items;
    for (size_t i = 1; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (!matched->rule->shadow &&
            (refuser->rule->shadow ||
             matched->decision.retry_after_ns > refuser->decision.retry_after_ns))
            refuser = matched;
    }
    return refuser;
}
