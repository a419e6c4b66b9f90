#include "rules/config/fields.h"

#include "rules/request/request.h"

enum {
    WARNINGS_OF_A_KIND_MAX = 10
};

struct checker {
    struct loader *loader;
    const struct ruleset *ruleset;
    const struct customers *customers;
    const struct rule *rule; /* the one that is being checked */
    unsigned warnings;       /* of the kind that is being checked */
};

static unsigned line_of(const struct checker *checker, uint32_t row)
{
    return checker->loader->customer_rows.items[row].line;
}

/* Empty unless the source is a column. */
static struct text cell_of(const struct checker *checker, uint32_t row,
                           const struct value_source *source)
{
    return source && source->kind == SOURCE_CUSTOMER
               ? customer_cell(checker->customers, row, source->column)
               : TEXT("");
}

/* One mistake in an export can be in a million rows. */
static bool may_warn(struct checker *checker, uint32_t row)
{
    if (++checker->warnings == WARNINGS_OF_A_KIND_MAX + 1)
        load_warn(checker->loader, line_of(checker, row),
                  "this row is like those above; any further ones are left out");
    return checker->warnings <= WARNINGS_OF_A_KIND_MAX;
}

/* ---- Cells that cannot be read -------------------------------------------------------------- */

/* Returns what is wrong with a cell, or NULL. */
typedef const char *cell_check(const struct checker *checker, struct text cell);

static const char *check_plan(const struct checker *checker, struct text cell)
{
    for (size_t i = 0; i < checker->ruleset->rule_count; i++)
        if (checker->ruleset->rules[i].plan_source &&
            rule_find_plan(&checker->ruleset->rules[i], cell))
            return NULL;
    return "is in no rule, so it gets the rules' own limits; add an override of that name, or make "
           "it the base_plan";
}

static const char *check_billing_day(const struct checker *checker, struct text cell)
{
    switch (billing_day_read(cell, checker->rule->billing_zone).form) {
    case BILLING_DAY_NUMBER:
    case BILLING_DAY_DATE:
        break;
    case BILLING_DAY_AMBIGUOUS:
        return "could have the day or the month first, so the limit's own day applies; write the "
               "date as 2026-03-15";
    case BILLING_DAY_UNREADABLE:
        return "is no day from 1 to 31, date or Unix time, so the limit's own day applies";
    }
    return NULL;
}

static const char *check_cost(__attribute__((unused)) const struct checker *checker,
                              struct text cell)
{
    return text_to_u64_rounded_up(cell, &(uint64_t){0})
               ? NULL
               : "is negative or no number, so the cost is 1";
}

/* Checks each distinct text of a column, unless an earlier rule has had that done. */
static void check_column(struct checker *checker, const struct value_source *source,
                         const char *what, cell_check *check, uint64_t *checked_columns)
{
    const struct customers *customers = checker->customers;
    struct buffer *is_seen = &checker->loader->scratch;
    if (!source || source->kind != SOURCE_CUSTOMER || *checked_columns >> source->column & 1)
        return;
    *checked_columns |= UINT64_C(1) << source->column;
    checker->warnings = 0;
    load_require_memory(checker->loader, buffer_reserve(is_seen, customers->texts.count));
    memset(is_seen->bytes, false, customers->texts.count);
    for (uint32_t row = 0; row < customers->key_hashes.count; row++) {
        uint32_t number = customer_cells(customers, row)[source->column];
        if (is_seen->bytes[number])
            continue;
        is_seen->bytes[number] = true;
        struct text cell = cell_of(checker, row, source);
        const char *problem = cell.size ? check(checker, cell) : NULL;
        if (problem && !may_warn(checker, row))
            return;
        if (problem)
            load_warn(checker->loader, line_of(checker, row), "the %s %s %s", what,
                      pk_quote_part(cell.bytes, cell.size).text, problem);
    }
}

/* ---- Rows that share a count ---------------------------------------------------------------- */

static const struct plan *plan_of(const struct checker *checker, uint32_t row)
{
    const struct rule *rule = checker->rule;
    const struct plan *plan = rule_find_plan(rule, cell_of(checker, row, rule->plan_source));
    return plan ? plan : rule->plans;
}

static struct billing_day billing_day_of(const struct checker *checker, uint32_t row)
{
    return billing_day_read(cell_of(checker, row, checker->rule->billing_day),
                            checker->rule->billing_zone);
}

/* Returns what is wrong with the row's own limit, or NULL. If the file does not give the plan, the
 * limit has to fit any of them. */
static const char *read_own_limit(const struct checker *checker, uint32_t row,
                                  struct own_limit *own)
{
    const struct rule *rule = checker->rule;
    struct text cell = cell_of(checker, row, rule->limit_from);
    const char *problem = cell.size ? own_limit_read(rule, plan_of(checker, row), cell, own) : NULL;
    bool has_plan = rule->plan_source && rule->plan_source->kind == SOURCE_CUSTOMER;
    for (size_t i = 1; problem && !has_plan && i < rule->plan_count; i++)
        problem = own_limit_read(rule, &rule->plans[i], cell, own) ? problem : NULL;
    return problem;
}

static bool limits_differ(const struct checker *checker, uint32_t row, uint32_t other)
{
    struct own_limit own = {0}, others = {0};
    read_own_limit(checker, row, &own);
    read_own_limit(checker, other, &others);
    return own.count != others.count || own.number != others.number;
}

static void check_own_limit(const struct checker *checker, uint32_t row)
{
    const struct customers *customers = checker->customers;
    const struct rule *rule = checker->rule;
    const struct plan *plan = plan_of(checker, row);
    const struct rule_limit *example =
        plan_longest_quota(plan) ? plan_longest_quota(plan) : plan->limits;
    struct text cell = cell_of(checker, row, rule->limit_from),
                id = customer_cell(customers, row, customers->id_column);
    const char *problem = read_own_limit(checker, row, &(struct own_limit){0});
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    if (problem)
        load_fail(checker->loader, line_of(checker, row),
                  "the limit %s %s; under rule %s the plan has %s",
                  pk_quote_part(cell.bytes, cell.size).text, problem, rule->name,
                  plan->count ? rule_limit_format(rule, &example->limit, text) : "no limit");
    uint32_t first =
        customers->rows_by_id.items[customer_cells(customers, row)[customers->id_column]];
    if (first != NO_CUSTOMER && first != row && limits_differ(checker, row, first))
        load_fail(checker->loader, line_of(checker, row),
                  "the id %s has another limit on line %u; rows with one id must agree on it",
                  pk_quote_part(id.bytes, id.size).text, line_of(checker, first));
}

static void check_metered_key(const struct checker *checker, uint32_t row)
{
    size_t size = 0;
    for (size_t i = 0; i < checker->rule->key_parts; i++) {
        size_t part = cell_of(checker, row, &checker->rule->key[i]).size;
        size += part + decimal_size(part) + strlen(":,");
    }
    if (size > PENSTOCK_METER_KEY_MAX)
        load_fail(checker->loader, line_of(checker, row),
                  "this row's id is too long for rule %s to meter; keep it within 100 bytes",
                  checker->rule->name);
}

/* What two rows disagree about, or NULL. */
static const char *difference_between(const struct checker *checker, uint32_t row, uint32_t other)
{
    if (plan_of(checker, row) != plan_of(checker, other))
        return "plan";
    if (billing_day_of(checker, row).day != billing_day_of(checker, other).day)
        return "billing day";
    if (limits_differ(checker, row, other))
        return "limit";
    for (size_t i = 0; i < checker->rule->costs.count; i++) {
        const struct value_source *cost = checker->rule->costs.items[i].source;
        if (!text_equal(cell_of(checker, row, cost), cell_of(checker, other, cost)))
            return "cost";
    }
    return NULL;
}

/* Rows with one id share its counts, which can have only one limit and one window. An export may
 * well give each of an id's keys the date on which it was made, so dates draw only a warning. */
static void check_ids(struct checker *checker)
{
    const struct customers *customers = checker->customers;
    const struct rule *rule = checker->rule;
    checker->warnings = 0;
    for (uint32_t row = 0; row < customers->key_hashes.count; row++) {
        uint32_t first =
            customers->rows_by_id.items[customer_cells(customers, row)[customers->id_column]];
        if (first == NO_CUSTOMER || first == row)
            continue;
        struct billing_day own = billing_day_of(checker, row),
                           other = billing_day_of(checker, first);
        bool plans_differ = !plan_names_match(cell_of(checker, row, rule->plan_source),
                                              cell_of(checker, first, rule->plan_source));
        if (!plans_differ && own.day == other.day)
            continue;
        struct text id = customer_cell(customers, row, customers->id_column);
        char message[sizeof(struct quoted) + 128];
        snprintf(message, sizeof message,
                 "the id %s has another %s on line %u; rows with one id must agree on it",
                 pk_quote_part(id.bytes, id.size).text, plans_differ ? "plan" : "billing day",
                 line_of(checker, first));
        if (plans_differ || own.form == BILLING_DAY_NUMBER || other.form == BILLING_DAY_NUMBER)
            load_fail(checker->loader, line_of(checker, row), "%s", message);
        if (may_warn(checker, row))
            load_warn(checker->loader, line_of(checker, row), "%s", message);
    }
}

/* The number of the group that `scratch` names. A new one starts with this row. */
static uint32_t join_group(struct loader *loader, struct customer_groups *groups, uint32_t row)
{
    uint32_t number = string_table_add(&groups->names, buffer_text(&loader->scratch));
    if (number == groups->groups.count)
        array_add(&groups->groups, (struct customer_group){.first_row = row});
    load_require_memory(loader,
                        number != NO_STRING && !groups->groups.failed && !loader->scratch.failed);
    return number;
}

static void add_to_group(struct checker *checker, struct customer_groups *groups, uint32_t row)
{
    const struct rule *rule = checker->rule;
    struct buffer *name = &checker->loader->scratch;
    struct text parts[KEY_PARTS_MAX], shown = {0};
    for (size_t i = 0; i < rule->key_parts; i++) {
        parts[i] = cell_of(checker, row, &rule->key[i]);
        if (rule->key[i].kind == SOURCE_CUSTOMER && !parts[i].size)
            return;
        shown = shown.size ? shown : parts[i];
    }
    buffer_clear(name);
    customer_group_name(rule, parts, name);
    uint32_t number = join_group(checker->loader, groups, row);
    struct customer_group *group = &groups->groups.items[number];
    const char *difference =
        group->first_row == row ? NULL : difference_between(checker, row, group->first_row);
    if (!difference)
        return;
    bool has_other_plan = plan_of(checker, row) != plan_of(checker, group->first_row);
    if (!group->has_been_warned_of && may_warn(checker, row))
        load_warn(checker->loader, line_of(checker, row),
                  "%s has another %s on line %u, but one count under rule %s; %s",
                  pk_quote_part(shown.bytes, shown.size).text, difference,
                  line_of(checker, group->first_row), rule->name,
                  has_other_plan ? "a call that names this key has to say which plan"
                                 : "a call that names this key gets that of the first row");
    group->has_been_warned_of = true;
    group->plans_differ |= has_other_plan;
    if (has_other_plan) {
        customer_group_name_add_plan(rule, plan_of(checker, row), name);
        join_group(checker->loader, groups, row);
    }
}

void validate_customers(struct loader *loader)
{
    struct ruleset *ruleset = loader->ruleset;
    struct checker checker = {loader, ruleset, .customers = ruleset->customers};
    uint64_t plan_columns = 0, day_columns = 0, cost_columns = 0;
    for (struct rule *rule = ruleset->rules; rule < ruleset->rules + ruleset->rule_count; rule++) {
        uint64_t plans_before = plan_columns, days_before = day_columns;
        checker.rule = rule;
        check_column(&checker, rule->plan_source, "plan", check_plan, &plan_columns);
        check_column(&checker, rule->billing_day, "billing day", check_billing_day, &day_columns);
        for (size_t i = 0; i < rule->costs.count; i++)
            check_column(&checker, rule->costs.items[i].source, "cost", check_cost, &cost_columns);
        if (plan_columns != plans_before || day_columns != days_before)
            check_ids(&checker);
        for (uint32_t row = 0; rule->varies_counts && row < checker.customers->key_hashes.count;
             row++) {
            if (rule->limit_from)
                check_own_limit(&checker, row);
            if (rule_has_meter(rule))
                check_metered_key(&checker, row);
        }
        checker.warnings = 0;
        uint32_t rows =
            rule_groups_customers(ruleset, rule) ? checker.customers->key_hashes.count : 0;
        for (uint32_t row = 0; row < rows; row++)
            add_to_group(&checker, &rule->customer_groups, row);
        buffer_clear(&loader->scratch);
    }
}
