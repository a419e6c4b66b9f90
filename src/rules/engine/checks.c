/* Deciding by a rule and a key that the caller names, where there is no request to match. */
#include "rules/engine/state.h"

#include "base/error.h"

static bool suits_operation(const struct matched_rule *matched, penstock_operation operation,
                            penstock_error *error)
{
    const char *name = matched->rule->name;
    if (operation == PENSTOCK_BAN && matched->ban_ns <= 0)
        return pk_fail(error, PENSTOCK_INVALID, "a ban needs a duration");
    /* An unlimited key is never looked up, so its ban would have no effect. */
    if (operation == PENSTOCK_BAN && !matched->limit_count)
        return pk_fail(error, PENSTOCK_INVALID,
                       "this key is unlimited under rule %s, and cannot be banned", name);
    if (operation_corrects_cost(operation) && matched->plan->has_cap && matched->limit_count == 1)
        return pk_fail(error, PENSTOCK_INVALID,
                       "rule %s is a cap, which has no cost; release its lease instead", name);
    return true;
}

/* A meter keeps the key's text, and a caller may have given a secret by mistake. One who has left
 * the file can still be charged and refunded. */
static bool suits_meter(const struct customers *customers, const struct rule *rule,
                        struct texts parts, penstock_operation operation, penstock_error *error)
{
    for (size_t i = 0; rule_has_meter(rule) && i < parts.count; i++) {
        if (rule->key[i].kind != SOURCE_CUSTOMER ||
            string_table_find(&customers->texts, parts.items[i]) != NO_STRING)
            continue;
        if (operation == PENSTOCK_TAKE || customers_find(customers, parts.items[i]) != NO_CUSTOMER)
            return pk_fail(error, PENSTOCK_INVALID,
                           "rule %s meters customers, and none has that %.*s", rule->name,
                           (int)rule->key[i].name.size, rule->key[i].name.bytes);
    }
    return true;
}

bool evaluation_add_check(struct evaluation *evaluation, const struct ruleset *ruleset,
                          const penstock_rule_check *check, const char *plan_option,
                          penstock_error *error)
{
    penstock_operation operation = evaluation->operation;
    const struct rule *rule = ruleset_find(ruleset, text_from_public(check->rule));
    if (!rule)
        return pk_fail(error, PENSTOCK_INVALID, "there is no rule %s",
                       pk_quote_part(check->rule.bytes, check->rule.size).text);
    if (check->address.bytes && check->key_parts)
        return pk_fail(error, PENSTOCK_INVALID, "give a key or an address, not both");
    struct text parts[KEY_PARTS_MAX];
    for (size_t i = 0; i < min_u64(check->key_parts, KEY_PARTS_MAX); i++)
        parts[i] = text_from_public(check->key[i]);
    struct named_values variables = {check->variables, check->variable_count};
    struct named_key key = {{parts, check->key_parts},
                            text_from_public(check->address),
                            text_from_public(check->plan),
                            .variables = &variables};
    struct named_terms found;
    size_t key_start = evaluation->keys.size;
    if (!named_key_read(ruleset, rule, &key, &evaluation->keys, &evaluation->values, &found,
                        error) ||
        !suits_meter(ruleset->customers, rule, key.parts, operation, error))
        return false;
    if (found.certainty == PLAN_DIFFERS_BY_ROW && operation != PENSTOCK_BAN &&
        operation != PENSTOCK_UNBAN && operation != PENSTOCK_RESET)
        return pk_fail(error, PENSTOCK_INVALID,
                       "the customers that share this key have different plans under rule %s; say "
                       "which plan with %s, which is empty for the rule's own limit",
                       rule->name, plan_option);
    if (check->has_cost) {
        found.terms.cost = min_u64(check->cost, COST_MAX);
        found.terms.has_wrong_cost = false;
    }
    struct matched_rule *matched =
        evaluation_add_on_terms(evaluation, rule, &found.terms, key_start);
    if (!matched)
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    matched->plan_is_guessed = found.certainty != PLAN_IS_KNOWN;
    matched->wait_ns = max_i64(check->wait_ns, 0);
    matched->taken_ns = check->taken_ns;
    matched->ban_ns = operation == PENSTOCK_BAN ? check->ban_ns : 0;
    if (check->adds_to_take && operation == PENSTOCK_CHARGE)
        matched->check_flags |= PENSTOCK_CHECK_ADDS_TO_TAKE;
    return suits_operation(matched, operation, error);
}

static bool add_checks(penstock_transaction *transaction, penstock_operation operation,
                       const penstock_rule_check *checks, size_t count, penstock_error *error)
{
    struct evaluation *evaluation = &transaction->evaluation;
    if (!checks || count < 1 || count > PENSTOCK_GROUP_MAX)
        return pk_fail(error, PENSTOCK_INVALID, "give 1 to %d checks", PENSTOCK_GROUP_MAX);
    if ((unsigned)operation > PENSTOCK_RESET && operation != PENSTOCK_UNBAN)
        return pk_fail(error, PENSTOCK_INVALID,
                       "that is no operation on a rule; a take's leases last until its transaction "
                       "is finished");
    evaluation_begin(evaluation, operation, operation == PENSTOCK_TAKE);
    evaluation->ending = ENDING_RELEASES;
    for (const penstock_rule_check *check = checks; check < checks + count; check++) {
        if ((check->key_parts && !check->key) || (check->variable_count && !check->variables))
            return pk_fail(error, PENSTOCK_INVALID, "a check's key or its variables are NULL");
        if (!evaluation_add_check(evaluation, transaction->ruleset, check, "`plan`", error))
            return false;
    }
    return !evaluation->forbidden ||
           pk_fail(error, PENSTOCK_INVALID, "%s", forbidden_text(evaluation->forbidden));
}

penstock_transaction *penstock_rules_start_checks(penstock_rules *rules,
                                                  penstock_operation operation,
                                                  const penstock_rule_check *checks, size_t count,
                                                  penstock_wake *wake, void *context,
                                                  penstock_error *error)
{
    if (!penstock_rules_store(rules)) {
        pk_fail(error, PENSTOCK_INVALID, "the rules are not open");
        return NULL;
    }
    penstock_transaction *transaction = transaction_begin(rules, wake, context);
    if (transaction ? add_checks(transaction, operation, checks, count, error)
                    : pk_fail_plainly(error, PENSTOCK_NO_MEMORY))
        return transaction;
    penstock_transaction_finish(transaction, NULL);
    return NULL;
}

penstock_transaction *penstock_rules_decide_checks(penstock_rules *rules,
                                                   penstock_operation operation,
                                                   const penstock_rule_check *checks, size_t count,
                                                   penstock_error *error)
{
    struct event woken;
    event_init(&woken);
    return transaction_await(
        penstock_rules_start_checks(rules, operation, checks, count, event_set, &woken, error),
        &woken);
}

penstock_status penstock_transaction_decision(const penstock_transaction *transaction,
                                              penstock_decision *decision, penstock_decision *each,
                                              size_t count)
{
    const struct evaluation *evaluation = transaction ? &transaction->evaluation : NULL;
    bool is_wrong = !evaluation || evaluation->forbidden || count > evaluation->matched_rules.count;
    penstock_decision none = {.status = is_wrong                  ? PENSTOCK_INVALID
                                        : transaction->is_decided ? evaluation->status
                                                                  : PENSTOCK_PENDING};
    bool is_decided = none.status == PENSTOCK_OK;
    if (decision)
        *decision = is_decided ? evaluation->decision : none;
    for (size_t i = 0; each && i < count; i++)
        each[i] = is_decided ? evaluation->matched_rules.items[i].decision : none;
    return none.status;
}
