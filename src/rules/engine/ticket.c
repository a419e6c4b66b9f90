#include "rules/engine/evaluation.h"

#include "base/packing.h"

/* It shares a number with PENSTOCK_FLAG_DEGRADED. */
enum {
    KEY_IS_PROTECTED = 64
};

_Static_assert((int)KEY_IS_PROTECTED != (int)PENSTOCK_FLAG_DEGRADED, "they are two bits");

void ticket_write_rule(struct buffer *out, const struct evaluation *evaluation,
                       const struct matched_rule *matched)
{
    pack_text(out, text_of(matched->rule->name));
    pack_text(out, plan_name(matched->rule, matched->plan));
    pack_text(out, matched_key(evaluation, matched));
    pack_number(out, matched->cost);
    pack_number(out, matched->billing_day);
    pack_number(out, (uint64_t)matched->decision.time_ns);
    pack_number(out, (matched->decision.flags & PENSTOCK_FLAG_DEGRADED) |
                         (matched->is_protected ? KEY_IS_PROTECTED : 0));
    pack_number(out, matched->own_limit.number);
    pack_number(out, matched->own_limit.count);
    pack_number(out, (uint64_t)matched->period_end_ns / PENSTOCK_SECOND);
    pack_number(out, matched->metered);
    pack_number(out, matched->decision.lease);
}

void ticket_write(struct buffer *out, const struct evaluation *evaluation)
{
    bool awaits_response = evaluation->ending == ENDING_BY_TICKET &&
                           evaluation_result(evaluation) == EVALUATION_ALLOWED;
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (matched->decision.lease || (awaits_response && rule_counts_by_response(matched->rule) &&
                                        matched->decision.verdict == PENSTOCK_ALLOW))
            ticket_write_rule(out, evaluation, matched);
    }
}

struct entry {
    const struct rule *rule; /* NULL if there is none of that name any more */
    struct text key;
    struct terms terms;
    penstock_decision decision;
    uint64_t lease, metered;
    int64_t period_end_ns;
};

static struct entry unpack_entry(struct text *ticket, const struct ruleset *ruleset)
{
    struct entry entry = {ruleset_find(ruleset, unpack_text(ticket)),
                          .decision.verdict = PENSTOCK_ALLOW};
    struct text plan = unpack_text(ticket);
    entry.terms.plan = entry.rule ? plan_with_name(entry.rule, plan) : NULL;
    entry.key = unpack_text(ticket);
    entry.terms.cost = min_u64(unpack_number(ticket), COST_MAX);
    entry.terms.billing_day = (uint16_t)unpack_number(ticket);
    entry.decision.time_ns = capped_i64(unpack_number(ticket));
    uint64_t flags = unpack_number(ticket);
    entry.decision.flags = flags & PENSTOCK_FLAG_DEGRADED;
    entry.terms.is_protected = flags & KEY_IS_PROTECTED;
    entry.terms.own_limit.number = unpack_number(ticket);
    entry.terms.own_limit.count = unpack_number(ticket);
    entry.period_end_ns = (int64_t)min_u64(unpack_number(ticket), UINT32_MAX) * PENSTOCK_SECOND;
    entry.metered = unpack_number(ticket);
    entry.lease = unpack_number(ticket);
    return entry;
}

struct matched_rule *ticket_read_rule(struct text *ticket, const struct ruleset *ruleset,
                                      struct evaluation *evaluation)
{
    struct entry entry = unpack_entry(ticket, ruleset);
    struct matched_rule *matched =
        entry.rule ? evaluation_add_key(evaluation, entry.rule, &entry.terms, entry.key) : NULL;
    if (!matched)
        return NULL;
    matched->decision = entry.decision;
    matched->period_end_ns = entry.period_end_ns;
    matched->metered = entry.metered;
    return matched;
}

bool ticket_read_leases(struct text ticket, const struct ruleset *ruleset,
                        struct evaluation *evaluation)
{
    for (size_t count = 0; ticket.size || !count; count++) {
        struct entry entry = unpack_entry(&ticket, ruleset);
        if (!entry.lease || count == PENSTOCK_GROUP_MAX)
            return false;
        if (!entry.rule || !entry.rule->has_cap)
            continue;
        /* After a reload the plan may have no cap. Any cap of the rule reaches the same leases. */
        struct terms terms = {.plan =
                                  entry.terms.plan->has_cap ? entry.terms.plan : entry.rule->plans,
                              .is_protected = entry.terms.is_protected};
        while (!terms.plan->has_cap)
            terms.plan++;
        struct matched_rule *matched =
            evaluation_add_key(evaluation, entry.rule, &terms, entry.key);
        if (matched)
            matched->lease = entry.lease;
    }
    return true;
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
