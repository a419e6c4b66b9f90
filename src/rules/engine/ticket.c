#include "rules/engine/evaluation.h"

#include "base/packing.h"

void ticket_write_rule(struct buffer *out, const struct evaluation *evaluation,
                       const struct matched_rule *matched)
{
    pack_text(out, text_of(matched->rule->name));
    pack_text(out, plan_name(matched->rule, matched->plan));
    pack_text(out, matched_key(evaluation, matched));
    pack_number(out, matched->cost);
    pack_number(out, matched->billing_day);
    pack_number(out, (uint64_t)matched->decision.time_ns);
    pack_number(out, matched->decision.flags & PENSTOCK_FLAG_DEGRADED);
}

void ticket_write(struct buffer *out, const struct evaluation *evaluation)
{
    for (size_t i = 0;
         evaluation_result(evaluation) == EVALUATION_ALLOWED && i < evaluation->matched_rules.count;
         i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (rule_counts_by_response(matched->rule) && matched->decision.verdict == PENSTOCK_ALLOW)
            ticket_write_rule(out, evaluation, matched);
    }
}

struct matched_rule *ticket_read_rule(struct text *ticket, const struct ruleset *ruleset,
                                      struct evaluation *evaluation)
{
    const struct rule *rule = ruleset_find(ruleset, unpack_text(ticket));
    struct text plan = unpack_text(ticket);
    size_t key_start = evaluation->keys.size;
    buffer_add(&evaluation->keys, unpack_text(ticket));
    struct terms terms = {rule ? plan_with_name(rule, plan) : NULL,
                          .cost = min_u64(unpack_number(ticket), COST_MAX)};
    terms.billing_day = (uint16_t)unpack_number(ticket);
    penstock_decision decision = {.verdict = PENSTOCK_ALLOW,
                                  .time_ns = capped_i64(unpack_number(ticket))};
    decision.flags = unpack_number(ticket) & PENSTOCK_FLAG_DEGRADED;
    struct matched_rule *matched =
        rule ? evaluation_add_on_terms(evaluation, rule, &terms, key_start) : NULL;
    if (matched)
        matched->decision = decision;
    return matched;
}

void ticket_read(struct text ticket, const struct ruleset *ruleset, struct evaluation *evaluation)
{
    evaluation_begin(evaluation, PENSTOCK_TAKE, false);
    evaluation->grants = NULL;
    while (ticket.size && !evaluation->forbidden)
        ticket_read_rule(&ticket, ruleset, evaluation);
    evaluation->decision = (penstock_decision){.verdict = PENSTOCK_ALLOW};
    evaluation->phase = PHASE_DONE;
    evaluation->ending = evaluation_lacks_memory(evaluation) ? ENDING_SETTLED : ENDING_REPORTED;
}
