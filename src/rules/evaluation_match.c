/* Giving an evaluation its matched rules. */
#include "rules/evaluation.h"
#include "rules/key.h"
#include "rules/path_index.h"

void evaluation_begin(struct evaluation *evaluation, penstock_operation operation, bool may_hold)
{
    evaluation->operation = operation;
    evaluation->may_hold = may_hold;
    evaluation->forbidden = NOT_FORBIDDEN;
    evaluation->status = PENSTOCK_OK;
    evaluation->enforced_limits = evaluation->next_shadow = 0;
    evaluation->has_shadows = evaluation->was_held = evaluation->shadow_peeked = false;
    evaluation->phase = PHASE_START;
    array_clear(&evaluation->matched_rules);
    buffer_clear(&evaluation->keys);
    array_clear(&evaluation->limits);
    array_clear(&evaluation->results);
}

static void forbid(struct evaluation *evaluation, const struct rule *rule, enum forbidden reason)
{
    if (rule->shadow || evaluation->forbidden)
        return;
    evaluation->forbidden = reason;
    evaluation->forbidding_rule = rule;
}

struct matched_rule *evaluation_add(struct evaluation *evaluation, const struct rule *rule,
                                    const struct limit_set *limit_set, size_t key_start)
{
    evaluation->has_shadows |= rule->shadow;
    for (size_t i = 0; !rule->shadow && i < limit_set->count; i++, evaluation->enforced_limits++)
        array_add(&evaluation->limits, &limit_set->limits[i]);
    if (evaluation->enforced_limits > PENSTOCK_GROUP_MAX)
        forbid(evaluation, rule, FORBIDDEN_TOO_MANY_LIMITS);
    if (!array_reserve(&evaluation->matched_rules, 1))
        return NULL;
    struct matched_rule *matched =
        &evaluation->matched_rules.items[evaluation->matched_rules.count++];
    *matched = (struct matched_rule){.rule = rule,
                                     .limit_set = limit_set,
                                     .key_start = key_start,
                                     .key_size = evaluation->keys.size - key_start,
                                     .cost = rule->cost};
    return matched;
}

static void add_rule(struct evaluation *evaluation, const struct rule *rule,
                     struct prepared_request *prepared)
{
    size_t key_start = evaluation->keys.size;
    const struct limit_set *limit_set;
    enum key_result result = key_from_request(rule, prepared, &evaluation->keys, &limit_set);
    if (result == KEY_MISSING && rule->if_missing == MISSING_BY_ADDRESS) {
        key_from_client(prepared, &evaluation->keys);
        result = KEY_FOUND;
    }
    if (result == KEY_FOUND)
        evaluation_add(evaluation, rule, limit_set, key_start);
    else if (result == KEY_AMBIGUOUS)
        forbid(evaluation, rule, FORBIDDEN_TWO_KEYS);
    else if (rule->if_missing == MISSING_DENY)
        forbid(evaluation, rule, FORBIDDEN_NO_KEY);
}

static void add_matching_rules(struct evaluation *evaluation, const struct ruleset *ruleset,
                               struct prepared_request *prepared)
{
    struct rule_mask candidates;
    path_index_search(ruleset, prepared, &candidates);
    for (size_t w = 0; w < rule_mask_words(ruleset); w++) {
        uint64_t left_out = evaluation->left_out ? evaluation->left_out->words[w] : 0;
        for (uint64_t word = candidates.words[w] & ~left_out; word && !evaluation->forbidden;
             word &= word - 1) {
            const struct rule *rule = &ruleset->rules[w * 64 + (size_t)__builtin_ctzll(word)];
            if (rule_matches(rule, prepared))
                add_rule(evaluation, rule, prepared);
        }
    }
}

void evaluation_add_request(struct evaluation *evaluation, const struct ruleset *ruleset,
                            const struct request *request)
{
    struct prepared_request prepared;
    if (!prepare_request(&prepared, ruleset, request, &evaluation->scratch)) {
        evaluation->status = PENSTOCK_NO_MEMORY;
        return;
    }
    if (!is_exempt(&ruleset->unless, &prepared))
        add_matching_rules(evaluation, ruleset, &prepared);
    prepared_request_free(&prepared);
}

const char *forbidden_text(enum forbidden forbidden)
{
    static const char *const texts[] = {
        [NOT_FORBIDDEN] = "",
        [FORBIDDEN_NO_KEY] = "the request lacks the key that it is counted by",
        [FORBIDDEN_TWO_KEYS] =
            "the request has two different values for the key that it is counted by",
        [FORBIDDEN_TOO_MANY_LIMITS] = "more than 64 limits apply to the request",
    };
    return texts[forbidden];
}
