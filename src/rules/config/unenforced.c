#include "rules/config/config.h"

static bool is_variable(const struct value_source *source)
{
    return source && source->kind == SOURCE_VARIABLE;
}

static bool reads_variable(const struct ruleset *ruleset, const struct rule *rule)
{
    bool reads = rule->match.variable_count || rule_has_part(rule, SOURCE_VARIABLE) ||
                 is_variable(rule->plan_source) || is_variable(rule->billing_day) ||
                 is_variable(rule->limit_from) ||
                 (rule_has_part(rule, SOURCE_CUSTOMER) && is_variable(ruleset->customers->by));
    for (size_t i = 0; i < rule->unless.count; i++)
        reads = reads || rule->unless.items[i].variable_count;
    struct choice_cursor cursor = {0};
    for (const struct choice *choice; !reads && (choice = rule_next_choice(rule, &cursor));)
        reads = choice->match.variable_count || is_variable(choice->source);
    return reads;
}

unsigned unenforced_parts(const struct ruleset *ruleset, const struct rule *rule, unsigned kinds)
{
    if (!kinds || rule_is_only_called(rule))
        return 0;
    unsigned parts = rule->has_cap || rule_has_auto(rule) ? 1U << UNENFORCED_CAP : 0;
    parts |= rule->reads_body ? 1U << UNENFORCED_BODY : 0;
    if (!(kinds & PROXY_OVER_HTTP))
        return parts;
    parts |= rule->count_on ? 1U << UNENFORCED_COUNT_ON : 0;
    parts |= rule->refund_on ? 1U << UNENFORCED_REFUND_ON : 0;
    parts |= rule->final_cost ? 1U << UNENFORCED_FINAL_COST : 0;
    parts |= reads_variable(ruleset, rule) ? 1U << UNENFORCED_VARIABLE : 0;
    return parts;
}

void unenforced_explain(unsigned parts, struct buffer *out)
{
    static const char *const reasons[UNENFORCED_PARTS] = {
        [UNENFORCED_BODY] = "a proxy's check has no body, so a rule that reads one is left out",
        [UNENFORCED_COUNT_ON] =
            "a check over HTTP cannot see the response, so a rule with count_on is left out",
        [UNENFORCED_CAP] = "a proxy's check cannot see when a request ends, so the cap is left out",
        [UNENFORCED_REFUND_ON] =
            "a check over HTTP cannot see the response, so it refunds nothing and starts no ban",
        [UNENFORCED_FINAL_COST] =
            "a check over HTTP cannot see the response, so final_cost is not charged",
        [UNENFORCED_VARIABLE] = "a check over HTTP has no variables, so each var: is missing",
    };
    /* The rest is beside the point for a rule that is left out altogether. */
    if (parts & 1U << UNENFORCED_BODY)
        parts = 1U << UNENFORCED_BODY;
    if (parts & 1U << UNENFORCED_COUNT_ON)
        parts = 1U << UNENFORCED_COUNT_ON;
    for (unsigned part = 0; part < UNENFORCED_PARTS; part++)
        if (parts >> part & 1)
            buffer_printf(out, "%s%s", reasons[part], parts >> part > 1 ? "; " : "");
}
