/* The decision as the app sees it. It is a copy in one block, because an app can run on after its
 * transaction has finished, and must not keep an old customers file in memory meanwhile. */
#include "rules/engine/state.h"

#include "base/numbers.h"

enum {
    HEADER_ID_MAX_BYTES = 1024
};

static char *copy_text(char **end, struct text text)
{
    char *copy = *end;
    *end = write_text(copy, text);
    *(*end)++ = '\0';
    return copy;
}

static const char *copy_string(char **end, const char *string)
{
    return string ? copy_text(end, text_of(string)) : NULL;
}

static bool has_figures(const struct evaluation *evaluation)
{
    enum evaluation_result result = evaluation_result(evaluation);
    return (result == EVALUATION_ALLOWED || result == EVALUATION_REFUSED) &&
           !evaluation->is_preview && !evaluation->is_undone && !evaluation->shed_by &&
           !(evaluation->decision.flags & PENSTOCK_FLAG_FAILED_CLOSED);
}

/* A cap's slots are in another unit, so they count only in a rule that has nothing else. */
static void copy_remaining(char **end, const struct evaluation *evaluation,
                           const struct matched_rule *matched, penstock_rule_decision *rule)
{
    size_t rates = matched_rate_count(matched);
    uint64_t remaining = UINT64_MAX;
    for (size_t i = 0; i < (rates ? rates : matched->limit_count); i++)
        remaining = min_u64(remaining, matched_results(evaluation, matched)[i].remaining);
    if (remaining == UINT64_MAX)
        return;
    char text[AMOUNT_TEXT_SIZE + DECIMAL_SIZE_MAX];
    rule->currency = rates ? copy_string(end, matched->rule->currency) : NULL;
    if (rule->currency)
        amount_format(remaining, text);
    else
        *write_decimal(text, remaining) = '\0';
    rule->remaining = copy_string(end, text);
}

static void copy_rules(char **end, const struct evaluation *evaluation, bool by_customer,
                       penstock_request_decision *decision, penstock_rule_decision *rules)
{
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (matched->rule->shadow || rule_has_part(matched->rule, SOURCE_CUSTOMER) != by_customer)
            continue;
        penstock_rule_decision *rule = &rules[decision->rule_count++];
        *rule = (penstock_rule_decision){.name = copy_string(end, matched->rule->name)};
        rule->plan = copy_string(end, matched->plan->name);
        if (has_figures(evaluation))
            copy_remaining(end, evaluation, matched, rule);
        decision->plan = decision->plan ? decision->plan : rule->plan;
        if (!decision->remaining && !matched->rule->hidden) {
            decision->remaining = rule->remaining;
            decision->currency = rule->currency;
        }
    }
}

static size_t size_of_texts(const struct evaluation *evaluation, struct customer_cursor cursor)
{
    size_t size = 0;
    for (struct text name, value; customer_next_cell(&cursor, &name, &value);)
        size += name.size + value.size + 2;
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        size += text_of(matched->rule->name).size + text_of(matched->plan->name).size +
                text_of(matched->rule->currency).size + AMOUNT_TEXT_SIZE + DECIMAL_SIZE_MAX + 3;
    }
    return size;
}

penstock_request_decision *
penstock_transaction_copy_decision(const penstock_transaction *transaction)
{
    if (!transaction || !transaction->is_evaluated)
        return NULL;
    const struct evaluation *evaluation = &transaction->evaluation;
    struct customer_cursor cursor = {transaction->ruleset->customers, .row = evaluation->customer};
    size_t cell_count = cursor.row == NO_CUSTOMER ? 0 : cursor.customers->shown_columns.count;
    penstock_request_decision *decision =
        malloc(sizeof *decision + cell_count * sizeof(penstock_cell) +
               evaluation->matched_rules.count * sizeof(penstock_rule_decision) +
               size_of_texts(evaluation, cursor));
    if (!decision)
        return NULL;
    penstock_cell *cells = (penstock_cell *)(decision + 1);
    penstock_rule_decision *rules = (penstock_rule_decision *)(cells + cell_count);
    char *end = (char *)(rules + evaluation->matched_rules.count);
    *decision = (penstock_request_decision){.customer = cursor.row == NO_CUSTOMER ? NULL : cells,
                                            .cell_count = cell_count,
                                            .rules = rules};
    for (struct text name, value; customer_next_cell(&cursor, &name, &value); cells++) {
        cells->column = copy_text(&end, name);
        cells->value = copy_text(&end, value);
    }
    copy_rules(&end, evaluation, true, decision, rules);
    copy_rules(&end, evaluation, false, decision, rules);
    return decision;
}

void penstock_request_decision_free(penstock_request_decision *decision)
{
    free(decision);
}

/* A header that a proxy cannot read could make it fail open. */
static bool fits_header(struct text id)
{
    for (size_t i = 0; i < id.size; i++)
        if ((unsigned char)id.bytes[i] < ' ' || id.bytes[i] == 0x7f)
            return false;
    return id.size && id.size <= HEADER_ID_MAX_BYTES;
}

const penstock_answer *transaction_answer_for_proxy(penstock_transaction *transaction)
{
    bool is_new = transaction && !transaction->has_answer;
    const penstock_answer *answer = penstock_transaction_answer(transaction);
    if (!is_new || !answer || answer->status != 200 ||
        transaction->evaluation.customer == NO_CUSTOMER)
        return answer;
    const struct customers *customers = transaction->ruleset->customers;
    struct text id =
        customer_cell(customers, transaction->evaluation.customer, customers->id_column);
    if (fits_header(id)) { /* There is room, since it has none of a refusal's headers. */
        add_fixed_header(&transaction->answer.headers, TEXT("Penstock-Customer"), id);
        transaction->answer.public.header_count = transaction->answer.headers.count;
    }
    return answer;
}
