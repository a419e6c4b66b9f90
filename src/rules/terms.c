#include "rules/terms.h"

#include "base/numbers.h"
#include "rules/source.h"

/* The value lasts until `values` next changes. It is empty if there is none, or two that differ. */
static struct text value_of(const struct value_source *source, struct prepared_request *prepared,
                            struct buffer *values)
{
    size_t start = values->size;
    bool is_found = source_read(source, prepared, false, values) == VALUE_FOUND;
    struct text value = is_found ? text_from(buffer_text(values), start) : TEXT("");
    values->size = start;
    return value;
}

/* A column of numbers that has gaps is often exported as 15.0. */
uint16_t billing_day_in(struct text text)
{
    uint64_t day, fraction = 0;
    bool is_number =
        text_to_u64(text_cut(&text, '.'), &day) && (!text.size || text_to_u64(text, &fraction));
    return is_number && !fraction && day <= 31 ? (uint16_t)day : 0;
}

/* A number that is too large to read must not come cheap. */
static uint64_t cost_in(struct text text)
{
    uint64_t cost;
    if (text_to_u64(text, &cost))
        return min_u64(cost, COST_MAX);
    for (size_t i = 0; i < text.size; i++)
        if (!ascii_is_digit(text.bytes[i]))
            return 1;
    return text.size ? COST_MAX : 1;
}

/* Nor must two values that differ, of which the backend may read either. */
static uint64_t cost_from(const struct value_source *source, struct prepared_request *prepared,
                          struct buffer *values)
{
    size_t start = values->size;
    enum value_result result = source_read(source, prepared, false, values);
    uint64_t cost = result == VALUE_FOUND ? cost_in(text_from(buffer_text(values), start)) : 1;
    values->size = start;
    return result == VALUE_AMBIGUOUS ? COST_MAX : cost;
}

static uint64_t cost_for_reading(const struct rule *rule, enum path_reading reading,
                                 struct prepared_request *prepared, struct buffer *values)
{
    for (size_t i = 0; i < rule->cost_choice_count; i++) {
        const struct cost_choice *choice = &rule->cost_choices[i];
        if (match_fits_reading(&choice->match, reading, prepared))
            return choice->source ? cost_from(choice->source, prepared, values) : choice->cost;
    }
    return 1;
}

/* A backend may read the path in any of three ways, so the dearest counts. */
static uint64_t cost_of(const struct rule *rule, struct prepared_request *prepared,
                        struct buffer *values)
{
    if (!rule->cost_choice_count)
        return rule->cost;
    return max_u64(cost_for_reading(rule, PATH_AS_SENT, prepared, values),
                   max_u64(cost_for_reading(rule, PATH_CLEANED, prepared, values),
                           cost_for_reading(rule, PATH_RESOLVED, prepared, values)));
}

struct terms terms_of(const struct rule *rule, const struct limit_set *listed,
                      struct prepared_request *prepared, struct buffer *values)
{
    struct terms terms = {.limit_set = listed, .cost = cost_of(rule, prepared, values)};
    if (rule->billing_day)
        terms.billing_day = billing_day_in(value_of(rule->billing_day, prepared, values));
    if (!rule->plan || listed != rule->limit_sets)
        return terms;
    struct text plan = value_of(rule->plan, prepared, values);
    const struct limit_set *override = rule_find_override(rule, plan);
    if (override) {
        terms.limit_set = override;
    } else {
        terms.unknown_plan_start = values->size;
        terms.unknown_plan_size = min_u64(plan.size, PLAN_SHOWN_MAX_BYTES);
        values->size += terms.unknown_plan_size;
    }
    return terms;
}

static uint32_t customer_in_key(const struct customers *customers, const struct rule *rule,
                                struct texts parts, struct buffer *scratch)
{
    for (size_t i = 0; i < min_u64(parts.count, rule->key_parts); i++) {
        const struct value_source *part = &rule->key[i];
        if (part->kind == SOURCE_CUSTOMER && part->column == customers->id_column)
            return customers_find_id(customers, parts.items[i]);
        if (part->kind == customers->by.kind && text_equal_nocase(part->name, customers->by.name)) {
            source_add_value(part, parts.items[i], scratch);
            return customers_find(customers, buffer_text(scratch));
        }
    }
    return NO_CUSTOMER;
}

bool keyed_call_begin(struct keyed_call *call, const struct ruleset *ruleset,
                      const struct rule *rule, struct texts parts, struct named_values *variables)
{
    *call = (struct keyed_call){.request = {.find_variable = variables ? named_values_find : NULL,
                                            .variable_context = variables}};
    uint32_t customer = ruleset->customers
                            ? customer_in_key(ruleset->customers, rule, parts, &call->scratch)
                            : NO_CUSTOMER;
    if (call->scratch.failed ||
        !prepare_request(&call->prepared, ruleset, &call->request, &call->scratch))
        return false;
    call->prepared.has_sought_customer = customer != NO_CUSTOMER;
    call->prepared.customer = customer;
    return true;
}

void keyed_call_end(struct keyed_call *call)
{
    prepared_request_free(&call->prepared);
    buffer_free(&call->scratch);
}
