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
    evaluation->was_held = evaluation->shadow_peeked = false;
    evaluation->phase = PHASE_START;
    array_clear(&evaluation->matched_rules);
    buffer_clear(&evaluation->keys);
    array_clear(&evaluation->results);
}

static void forbid(struct evaluation *evaluation, const struct rule *rule, enum forbidden reason)
{
    if (rule->shadow || evaluation->forbidden)
        return;
    evaluation->forbidden = reason;
    evaluation->forbidding_rule = rule;
}

void evaluation_add(struct evaluation *evaluation, struct matched_rule matched)
{
    matched.key_size = evaluation->keys.size - matched.key_start;
    if (!matched.rule->shadow)
        evaluation->enforced_limits += matched.limit_set->count;
    if (evaluation->enforced_limits > PENSTOCK_GROUP_MAX)
        forbid(evaluation, matched.rule, FORBIDDEN_TOO_MANY_LIMITS);
    array_add(&evaluation->matched_rules, matched);
}

static void add_rule(struct evaluation *evaluation, const struct ruleset *ruleset,
                     const struct rule *rule, const struct prepared_request *prepared)
{
    struct matched_rule matched = {
        .rule = rule, .key_start = evaluation->keys.size, .cost = rule->cost};
    enum key_result result =
        key_from_request(ruleset, rule, prepared, &evaluation->keys, &matched.limit_set);
    if (result == KEY_MISSING && rule->if_missing == MISSING_BY_ADDRESS) {
        key_from_client(ruleset, prepared->request, &evaluation->keys);
        result = KEY_FOUND;
    }
    if (result == KEY_FOUND)
        evaluation_add(evaluation, matched);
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
                add_rule(evaluation, ruleset, rule, prepared);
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
