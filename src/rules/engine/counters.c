#include "rules/engine/counters.h"

static struct rule_counters *find_or_add(struct counters_by_name *by_name, struct text name,
                                         size_t shard_count)
{
    uint32_t number = string_table_find(&by_name->names, name);
    if (number != NO_STRING)
        return by_name->counters.items[number];
    by_name->counters.failed = false;
    struct rule_counters *counters = cache_lines_new(shard_count * sizeof *counters);
    if (!counters || !array_reserve(&by_name->counters, 1) ||
        string_table_add(&by_name->names, name) == NO_STRING) {
        free(counters);
        return NULL;
    }
    array_add(&by_name->counters, counters);
    return counters;
}

struct rule_counters **counters_for_rules(struct counters_by_name *by_name,
                                          const struct ruleset *ruleset, size_t shard_count)
{
    struct rule_counters **counters =
        calloc(ruleset->rule_count + 1, sizeof(struct rule_counters *));
    for (size_t i = 0; counters && i < ruleset->rule_count; i++) {
        counters[i] = find_or_add(by_name, text_of(ruleset->rules[i].name), shard_count);
        if (!counters[i]) {
            free(counters);
            return NULL;
        }
    }
    return counters;
}

void counters_by_name_free(struct counters_by_name *by_name, size_t shard_count)
{
    for (size_t i = 0; i < by_name->counters.count; i++) {
        for (size_t shard = 0; shard < shard_count; shard++)
            hitter_counter_free(by_name->counters.items[i][shard].refused);
        free(by_name->counters.items[i]);
    }
    array_free(&by_name->counters);
    string_table_free(&by_name->names);
}

void count_matched_rule(struct rule_counters *counters, const struct evaluation *evaluation,
                        const struct matched_rule *matched)
{
    const penstock_decision *decision = &matched->decision;
    bool shadow = matched->rule->shadow;
    rule_counter_add(counters, &counters->verdicts[shadow][decision->verdict],
                     evaluation_admits(evaluation) && decision->status == PENSTOCK_OK);
    rule_counter_add(counters, &counters->unknown_plans, matched->unknown_plan_size > 0);
    rule_counter_add(counters, &counters->holds, matched->held);
    rule_counter_add(counters, &counters->bans[shadow],
                     (decision->flags & PENSTOCK_FLAG_BAN_STARTED) != 0);
}
