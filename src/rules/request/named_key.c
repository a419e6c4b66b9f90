#include "rules/request/request.h"

#include "base/error.h"

static bool is_cell(const struct value_source *source)
{
    return source && source->kind == SOURCE_CUSTOMER;
}

bool rule_groups_customers(const struct ruleset *ruleset, const struct rule *rule)
{
    bool reads_cell =
        is_cell(rule->plan_source) || is_cell(rule->billing_day) || is_cell(rule->limit_from);
    for (size_t i = 0; i < rule->costs.count; i++)
        reads_cell |= is_cell(rule->costs.items[i].source);
    for (size_t i = 0; i < rule->key_parts && !rule->ignore_case; i++)
        if (is_cell(&rule->key[i]) && rule->key[i].column == ruleset->customers->id_column)
            return false;
    return reads_cell && rule_has_part(rule, SOURCE_CUSTOMER);
}

void customer_group_name(const struct rule *rule, const struct text *parts, struct buffer *out)
{
    size_t start = out->size;
    for (size_t i = 0; i < rule->key_parts; i++)
        if (is_cell(&rule->key[i]))
            key_add_part(rule, parts[i], out);
    if (rule->ignore_case)
        buffer_lower_from(out, start);
}

void customer_group_name_add_plan(const struct rule *rule, const struct plan *plan,
                                  struct buffer *name)
{
    buffer_add_number(name, (uint64_t)(plan - rule->plans));
}

/* Stands for the request that the caller does not have. */
struct reader {
    const struct ruleset *ruleset;
    const struct rule *rule;
    const struct plan *plan; /* that the caller names, or NULL */
    bool plans_differ, is_protected;
    struct request request;
    struct prepared_request prepared;
    struct buffer scratch;
};

static uint32_t row_of_group(struct reader *reader, struct texts parts)
{
    const struct customer_groups *groups = &reader->rule->customer_groups;
    customer_group_name(reader->rule, parts.items, &reader->scratch);
    uint32_t number = string_table_find(&groups->names, buffer_text(&reader->scratch));
    if (number == NO_STRING)
        return NO_CUSTOMER;
    reader->plans_differ = groups->groups.items[number].plans_differ;
    if (reader->plan) {
        customer_group_name_add_plan(reader->rule, reader->plan, &reader->scratch);
        uint32_t on_plan = string_table_find(&groups->names, buffer_text(&reader->scratch));
        number = on_plan == NO_STRING ? number : on_plan;
    }
    return groups->groups.items[number].first_row;
}

/* A part that is the customer's id or secret key names one row. Other cells name a group. */
static uint32_t row_of_key(struct reader *reader, struct texts parts)
{
    const struct customers *customers = reader->ruleset->customers;
    const struct rule *rule = reader->rule;
    if (!customers || parts.count != rule->key_parts)
        return NO_CUSTOMER;
    for (size_t i = 0; i < parts.count; i++) {
        const struct value_source *part = &rule->key[i];
        if (is_cell(part) && part->column == customers->id_column && !rule->ignore_case)
            return customers_find_id(customers, parts.items[i]);
        if (customers_are_found_by(customers, part)) {
            source_add_value(part, parts.items[i], &reader->scratch);
            return customers_find(customers, buffer_text(&reader->scratch));
        }
    }
    return row_of_group(reader, parts);
}

/* Call reader_end whether or not this works. */
static bool reader_begin(struct reader *reader, const struct named_key *key, penstock_error *error)
{
    const struct rule *rule = reader->rule;
    if (key->plan.bytes)
        reader->plan = key->plan.size ? rule_find_plan(rule, key->plan) : rule->plans;
    if (key->plan.bytes && !reader->plan)
        return pk_fail(error, PENSTOCK_INVALID, "rule %s has no override of that name", rule->name);
    reader->request.find_variable = key->variables ? named_values_find : NULL;
    reader->request.variable_context = key->variables;
    uint32_t row = key->customer ? *key->customer : row_of_key(reader, key->parts);
    if (reader->scratch.failed ||
        !prepare_request(&reader->prepared, reader->ruleset, &reader->request, &reader->scratch))
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    reader->prepared.has_sought_customer = row != NO_CUSTOMER;
    reader->prepared.customer = row;
    return true;
}

static void reader_end(struct reader *reader)
{
    prepared_request_free(&reader->prepared);
    buffer_free(&reader->scratch);
}

static bool needs_request(const struct value_source *source)
{
    return source->kind != SOURCE_VARIABLE && source->kind != SOURCE_CUSTOMER;
}

/* Returns the key's plan, or NULL. */
static const struct plan *add_key(struct reader *reader, const struct named_key *key,
                                  struct buffer *keys, penstock_error *error)
{
    const struct ruleset *ruleset = reader->ruleset;
    const struct rule *rule = reader->rule;
    const struct plan *listed;
    struct text address = key->address;
    if (address.bytes) {
        listed = key_from_address(ruleset, rule, address, keys, error);
        reader->is_protected =
            listed && rule_is_by_address(rule) &&
            parts_are_protected(ruleset, rule, listed, (struct texts){&address, 1}, keys);
    } else if (!key->parts.count && !rule_has_part_that(rule, needs_request) &&
               key_from_request(rule, &reader->prepared, keys, &listed) == VALUE_FOUND) {
        reader->is_protected = request_key_is_protected(rule, listed, &reader->prepared, keys);
    } else {
        listed = key_from_parts(ruleset, rule, key->parts, keys, error);
        reader->is_protected =
            listed && parts_are_protected(ruleset, rule, listed, key->parts, keys);
    }
    return listed;
}

static enum plan_certainty certainty_of(const struct reader *reader, const struct plan *listed)
{
    const struct rule *rule = reader->rule;
    if (reader->plan || !rule->plan_source || listed != rule->plans || rule->plan_count == 1)
        return PLAN_IS_KNOWN;
    if (reader->plans_differ)
        return PLAN_DIFFERS_BY_ROW;
    penstock_text value;
    bool is_known =
        is_cell(rule->plan_source)
            ? rule_has_part(rule, SOURCE_CUSTOMER) ||
                  reader->prepared.customer_result == VALUE_FOUND
            : rule->plan_source->kind == SOURCE_VARIABLE && reader->request.find_variable &&
                  named_values_find(reader->request.variable_context,
                                    text_to_public(rule->plan_source->name), &(size_t){0}, &value);
    return is_known ? PLAN_IS_KNOWN : PLAN_IS_IN_REQUEST;
}

static bool read_terms(struct reader *reader, const struct plan *listed, struct buffer *values,
                       struct named_terms *found, penstock_error *error)
{
    found->terms = terms_of(reader->rule, listed, &reader->prepared, values);
    found->terms.is_protected = reader->is_protected;
    found->certainty = certainty_of(reader, listed);
    if (reader->plan) {
        if (reader->plan != found->terms.plan)
            found->terms.own_limit = (struct own_limit){0};
        found->terms.plan = reader->plan;
        found->terms.unknown_plan_size = 0;
    }
    return !values->failed || pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
}

bool named_key_read(const struct ruleset *ruleset, const struct rule *rule,
                    const struct named_key *key, struct buffer *keys, struct buffer *values,
                    struct named_terms *found, penstock_error *error)
{
    struct reader reader = {.ruleset = ruleset, .rule = rule};
    const struct plan *listed =
        reader_begin(&reader, key, error) ? add_key(&reader, key, keys, error) : NULL;
    bool ok = listed && read_terms(&reader, listed, values, found, error);
    reader_end(&reader);
    return keys->failed ? pk_fail_plainly(error, PENSTOCK_NO_MEMORY) : ok;
}

bool named_key_read_terms(const struct ruleset *ruleset, const struct rule *rule,
                          const struct named_key *key, const struct plan *listed,
                          struct buffer *values, struct named_terms *found, penstock_error *error)
{
    struct reader reader = {.ruleset = ruleset, .rule = rule};
    bool ok =
        reader_begin(&reader, key, error) && read_terms(&reader, listed, values, found, error);
    reader_end(&reader);
    return ok;
}
