/* Giving a judgement its claims. */
#include "rules/judgement.h"
#include "rules/key.h"

void judgement_begin(struct judgement *judgement, penstock_operation operation, bool may_hold)
{
    judgement->operation = operation;
    judgement->may_hold = may_hold;
    judgement->forbidden = NOT_FORBIDDEN;
    judgement->status = PENSTOCK_OK;
    judgement->enforced_limits = judgement->next_shadow = 0;
    judgement->was_held = judgement->shadow_peeked = false;
    judgement->phase = PHASE_START;
    buffer_clear(&judgement->claims);
    buffer_clear(&judgement->keys);
    buffer_clear(&judgement->results);
}

static void forbid(struct judgement *judgement, const struct rule *rule, enum forbidden reason)
{
    if (rule->shadow || judgement->forbidden)
        return;
    judgement->forbidden = reason;
    judgement->forbidding_rule = rule;
}

void judgement_add(struct judgement *judgement, struct claim claim)
{
    claim.key_size = judgement->keys.size - claim.key_start;
    if (!claim.rule->shadow)
        judgement->enforced_limits += claim.allowance->count;
    if (judgement->enforced_limits > PENSTOCK_GROUP_MAX)
        forbid(judgement, claim.rule, FORBIDDEN_TOO_MANY_LIMITS);
    buffer_add(&judgement->claims, (struct text){(const char *)&claim, sizeof claim});
}

static void add_rule(struct judgement *judgement, const struct rules *rules,
                     const struct rule *rule, const struct subject *subject)
{
    struct claim claim = {.rule = rule, .key_start = judgement->keys.size, .cost = rule->cost};
    enum key_result result =
        key_from_request(rules, rule, subject, &judgement->keys, &claim.allowance);
    if (result == KEY_MISSING && rule->if_missing == MISSING_BY_ADDRESS) {
        key_from_client(rules, subject->request, &judgement->keys);
        result = KEY_FOUND;
    }
    if (result == KEY_FOUND)
        judgement_add(judgement, claim);
    else if (result == KEY_AMBIGUOUS)
        forbid(judgement, rule, FORBIDDEN_TWO_KEYS);
    else if (rule->if_missing == MISSING_DENY)
        forbid(judgement, rule, FORBIDDEN_NO_KEY);
}

static void add_fitting_rules(struct judgement *judgement, const struct rules *rules,
                              struct subject *subject)
{
    struct rule_set candidates;
    path_index_search(rules, subject, &candidates);
    for (size_t w = 0; w < rule_set_words(rules); w++) {
        uint64_t left_out = judgement->left_out ? judgement->left_out->words[w] : 0;
        for (uint64_t word = candidates.words[w] & ~left_out; word && !judgement->forbidden;
             word &= word - 1) {
            const struct rule *rule = &rules->items[w * 64 + (size_t)__builtin_ctzll(word)];
            if (rule_fits(rule, subject))
                add_rule(judgement, rules, rule, subject);
        }
    }
}

void judgement_add_request(struct judgement *judgement, const struct rules *rules,
                           const struct request *request)
{
    struct subject subject;
    if (!subject_begin(&subject, rules, request, &judgement->scratch)) {
        judgement->status = PENSTOCK_NO_MEMORY;
        return;
    }
    if (!is_exempt(&rules->unless, &subject))
        add_fitting_rules(judgement, rules, &subject);
    subject_end(&subject);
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
