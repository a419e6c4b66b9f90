#include "rules/ruleset.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"

void *ruleset_allocate(struct ruleset *ruleset, size_t count, size_t size)
{
    void *memory = arena_allocate(&ruleset->arena, count * size);
    return memory ? memset(memory, 0, count * size) : NULL;
}

static size_t first_own_rule(const struct ruleset *ruleset)
{
    return ruleset->lender ? ruleset->lender->rule_count : 0;
}

void ruleset_close(struct ruleset *ruleset)
{
    for (size_t r = first_own_rule(ruleset); r < ruleset->rule_count; r++) {
        struct rule *rule = &ruleset->rules[r];
        shared_cap_close(rule->auto_cap);
        penstock_close(rule->hashing_limiter);
        penstock_meter_close(rule->meter);
        rule->meter = NULL;
        rule->auto_cap = NULL;
        rule->limiter = rule->hashing_limiter = NULL;
        for (size_t s = 0; s < rule->plan_count; s++) {
            for (size_t i = 0; i < rule->plans[s].count; i++) {
                struct rule_limit *limit = &rule->plans[s].limits[i];
                penstock_close(limit->limiter);
                penstock_close(limit->settled);
                limit->limiter = limit->settled = NULL;
            }
        }
    }
}

/* glibc keeps freed memory of this size for reuse, so each reload would leave a table behind. */
static void release_free_memory(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

static void free_tables(struct ruleset *ruleset)
{
    string_table_free(&ruleset->names);
    string_table_free(&ruleset->warnings);
    string_table_free(&ruleset->header_names);
    string_table_free(&ruleset->variable_names);
}

static void free_own_parts(struct ruleset *ruleset)
{
    ruleset_close(ruleset);
    for (size_t r = first_own_rule(ruleset); r < ruleset->rule_count; r++) {
        struct rule *rule = &ruleset->rules[r];
        key_map_free(&rule->plan_index.keys);
        string_table_free(&rule->plan_index.names);
        customer_groups_free(&rule->customer_groups);
    }
    free_tables(ruleset);
    arena_free(&ruleset->arena);
    free(ruleset);
}

static bool is_still_used(struct ruleset *ruleset)
{
    return ruleset->borrowers && atomic_fetch_sub(ruleset->borrowers, 1) > 0;
}

void ruleset_free(struct ruleset *ruleset)
{
    if (ruleset && ruleset->lender)
        free_tables(ruleset); /* Its borrowers have their own. */
    while (ruleset && ruleset->lender) {
        struct ruleset *lender = ruleset->lender;
        if (is_still_used(ruleset))
            return;
        free_own_parts(ruleset);
        ruleset = lender;
    }
    if (!ruleset || is_still_used(ruleset))
        return;
    bool had_many_customers = ruleset_customer_count(ruleset) >= 10000;
    if (ruleset->free_extension)
        ruleset->free_extension(ruleset->extension);
    string_table_free(&ruleset->index.prefixes);
    customers_free(ruleset->customers);
    substring_index_free(&ruleset->substrings);
    free_own_parts(ruleset);
    if (had_many_customers)
        release_free_memory();
}

const struct rule *ruleset_find(const struct ruleset *ruleset, struct text name)
{
    uint32_t number = string_table_find(&ruleset->names, name);
    return number == NO_STRING ? NULL : &ruleset->rules[number];
}

static char plan_character(char c)
{
    return (char)(c == ' ' || c == '-' ? '_' : ascii_lower(c));
}

bool plan_names_match(struct text name, struct text other)
{
    for (size_t i = 0; name.size == other.size && i < name.size; i++)
        if (plan_character(name.bytes[i]) != plan_character(other.bytes[i]))
            return false;
    return name.size == other.size;
}

const struct plan *rule_find_plan(const struct rule *rule, struct text name)
{
    uint32_t number = string_table_find(&rule->plan_index.names, name);
    if (number != NO_STRING && rule->plans[number + 1].name)
        return &rule->plans[number + 1];
    for (size_t i = 0; name.size && i < rule->plan_count; i++)
        if (plan_names_match(name, text_of(rule->plans[i].name)))
            return &rule->plans[i];
    return NULL;
}

bool ruleset_is_billed(const struct ruleset *ruleset)
{
    for (size_t i = 0; i < ruleset->rule_count; i++)
        if (ruleset->rules[i].is_billed)
            return true;
    return false;
}

struct rule_limit *plan_longest_quota(const struct plan *plan)
{
    struct rule_limit *longest = NULL;
    for (size_t i = 0; i < plan->count; i++)
        if (limit_follows_calendar(&plan->limits[i].limit) &&
            (!longest || plan->limits[i].limit.period_ns > longest->limit.period_ns))
            longest = &plan->limits[i];
    return longest;
}

char *rule_cost_format(const struct rule *rule, uint64_t cost, char text[PENSTOCK_LIMIT_TEXT_SIZE])
{
    char amount[AMOUNT_TEXT_SIZE];
    if (rule->currency)
        snprintf(text, PENSTOCK_LIMIT_TEXT_SIZE, "%s%s%s", amount_format(cost, amount),
                 *rule->currency ? " " : "", rule->currency);
    else
        *write_decimal(text, cost) = '\0';
    return text;
}

char *rule_limit_format(const struct rule *rule, const penstock_limit *limit,
                        char text[PENSTOCK_LIMIT_TEXT_SIZE])
{
    if (limit->count == PENSTOCK_NO_LIMIT)
        return memcpy(text, "unlimited", sizeof "unlimited");
    if (!rule->currency || limit->algorithm == PENSTOCK_CONCURRENT)
        return penstock_limit_format(limit, text);
    char plain[PENSTOCK_LIMIT_TEXT_SIZE], burst[AMOUNT_TEXT_SIZE] = "";
    const char *period = strchr(penstock_limit_format(limit, plain), '/');
    const char *word = strstr(period, "burst "), *rest = "";
    size_t size = word ? (size_t)(word - period) + strlen("burst ") : strlen(period);
    if (word) {
        amount_format(limit->capacity, burst);
        rest = period + size + decimal_size(limit->capacity);
    }
    size_t start = strlen(rule_cost_format(rule, limit->count, text));
    snprintf(text + start, PENSTOCK_LIMIT_TEXT_SIZE - start, "%.*s%s%s", (int)size, period, burst,
             rest);
    return text;
}

/* What a limit allows in its period once that is rounded up to whole seconds. */
static uint64_t quota_of(const penstock_limit *limit)
{
    const uint64_t greatest_integer = UINT64_C(999999999999999); /* of a structured field */
    if (limit->period_ns % PENSTOCK_SECOND == 0)
        return limit->count;
    uint128 window_ns = (uint128)whole_seconds(limit->period_ns) * PENSTOCK_SECOND;
    return (uint64_t)min_u128(limit->count * window_ns / (uint64_t)limit->period_ns,
                              greatest_integer);
}

void rule_limit_add_policy(struct buffer *out, const struct rule_limit *limit)
{
    buffer_add_byte(out, '"');
    buffer_add(out, limit->policy);
    buffer_add(out, TEXT("\";q="));
    buffer_add_number(out, limit->is_cap ? limit->limit.count : quota_of(&limit->limit));
    buffer_add(out, limit->is_cap ? TEXT(";qu=\"concurrent-requests\"") : TEXT(";w="));
    if (!limit->is_cap && !limit->limit.calendar)
        buffer_add_number(out, whole_seconds(limit->limit.period_ns));
}

bool rule_has_part(const struct rule *rule, enum source_kind kind)
{
    for (size_t i = 0; i < rule->key_parts; i++)
        if (rule->key[i].kind == kind)
            return true;
    return false;
}

bool rule_has_part_that(const struct rule *rule, bool (*is_such)(const struct value_source *))
{
    for (size_t i = 0; i < rule->key_parts; i++)
        if (is_such(&rule->key[i]))
            return true;
    return false;
}

/* The rule's costs, and then each plan's priorities unless it has those of the rule. */
static struct choices choices_at(const struct rule *rule, size_t index)
{
    bool is_repeated =
        index > 1 && rule->plans[index - 1].priorities.items == rule->plans->priorities.items;
    return !index        ? rule->costs
           : is_repeated ? (struct choices){0}
                         : rule->plans[index - 1].priorities;
}

const struct choice *rule_next_choice(const struct rule *rule, struct choice_cursor *cursor)
{
    for (; cursor->list <= rule->plan_count; cursor->list++, cursor->item = 0)
        if (cursor->item < choices_at(rule, cursor->list).count)
            return &choices_at(rule, cursor->list).items[cursor->item++];
    return NULL;
}

bool ruleset_each_match(const struct ruleset *ruleset, bool (*visit)(const struct match *, void *),
                        void *context)
{
    bool goes_on = true;
    for (size_t i = 0; goes_on && i < ruleset->unless.count; i++)
        goes_on = visit(&ruleset->unless.items[i], context);
    for (size_t r = 0; goes_on && r < ruleset->rule_count; r++) {
        const struct rule *rule = &ruleset->rules[r];
        goes_on = visit(&rule->match, context);
        for (size_t i = 0; goes_on && i < rule->unless.count; i++)
            goes_on = visit(&rule->unless.items[i], context);
        struct choice_cursor cursor = {0};
        for (const struct choice *choice; goes_on && (choice = rule_next_choice(rule, &cursor));)
            goes_on = visit(&choice->match, context);
    }
    return goes_on;
}

bool ruleset_each_source(const struct ruleset *ruleset,
                         bool (*visit)(const struct value_source *, void *), void *context)
{
    bool goes_on = true;
    for (size_t i = 0; goes_on && ruleset->customers && i < ruleset->customers->by_count; i++)
        goes_on = visit(&ruleset->customers->by[i], context);
    for (size_t r = 0; goes_on && r < ruleset->rule_count; r++) {
        const struct rule *rule = &ruleset->rules[r];
        goes_on = (!rule->plan_source || visit(rule->plan_source, context)) &&
                  (!rule->billing_day || visit(rule->billing_day, context)) &&
                  (!rule->limit_from || visit(rule->limit_from, context)) &&
                  (!rule->request_start || visit(rule->request_start, context));
        for (size_t i = 0; goes_on && i < rule->key_parts; i++)
            goes_on = visit(&rule->key[i], context);
        struct choice_cursor cursor = {0};
        for (const struct choice *choice; goes_on && (choice = rule_next_choice(rule, &cursor));)
            goes_on = !choice->source || visit(choice->source, context);
    }
    return goes_on;
}
