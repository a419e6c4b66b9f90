#include "rules/config/fields.h"

#include <inttypes.h>

#include "rules/config/loader.h"

enum {
    CHOICES_MAX = 1000
};

static void check_measure(struct loader *loader, unsigned line, enum measure measure)
{
    const struct rule *rule = loader->rule;
    if (measure == MEASURE_PRICE)
        load_require_prices(loader, line, "cost: price");
    for (size_t i = 0; measure == MEASURE_PRICE && !rule->currency && i < rule->plan_count; i++)
        if (rule->plans[i].count > rule->plans[i].has_cap)
            load_fail(loader, line, "a price needs a limit in a currency, such as 50 USD/month");
    if (measure != MEASURE_PRICE && rule->currency)
        load_fail(
            loader, line,
            "this rule's limit is in %s, and its cost in tokens; write cost: price, or remove "
            "the currency",
            rule->currency);
}

/* A source starts with a letter, or is a map of one field. */
static void load_amount(struct loader *loader, const struct node *node, struct choice *choice)
{
    struct text text = text_trim(node->text);
    for (enum measure measure = MEASURE_TOKENS; measure <= MEASURE_PRICE; measure++)
        if (text_equal_nocase(text, text_of(measure_names[measure])))
            choice->measure = measure;
    if (choice->measure)
        check_measure(loader, node->line, choice->measure);
    else if (node->type == NODE_MAP || (text.size && ascii_is_letter(text.bytes[0])))
        choice->source = load_source(loader, node, "cost");
    else if (!rule_cost_parse(loader->rule, text_trim(load_text(loader, node, "cost")),
                              &choice->value) ||
             choice->value > COST_MAX)
        load_fail(loader, node->line, "cost is %s; use a number from 0 to %" PRIu64,
                  pk_quote(node->text.bytes).text, COST_MAX);
}

static void load_item(struct loader *loader, const struct node *node, const char *field,
                      const char *example, choice_loader *load_value, struct choice *choice)
{
    const char *const names[] = {"match", field, NULL};
    const struct node *fields[2];
    char what[32];
    snprintf(what, sizeof what, "an item of %s", field);
    load_fields(loader, node, what, names, fields);
    if (!fields[1])
        load_fail(loader, node->line, "this item has no %s; write {match: {path: /a}, %s: %s}",
                  field, field, example);
    if (fields[0])
        choice->match = load_match(loader, fields[0], "match");
    load_value(loader, fields[1], choice);
}

struct choices load_choices(struct loader *loader, const struct node *node, const char *field,
                            const char *example, choice_loader *load_value)
{
    struct items items = items_of(node);
    if (!items.count || items.count > CHOICES_MAX)
        load_fail(loader, node->line, "a list for %s has 1 to %d items", field, CHOICES_MAX);
    struct choice *choices = load_allocate(loader, items.count, sizeof *choices);
    if (node->type != NODE_LIST)
        load_value(loader, node, choices);
    const struct node *item = items.first;
    for (size_t i = 0; node->type == NODE_LIST && i < items.count; i++, item = item->next) {
        load_item(loader, item, field, example, load_value, &choices[i]);
        if (i && match_is_empty(&choices[i - 1].match))
            load_warn(loader, item->line,
                      "this %s never applies, since the one before it always does", field);
    }
    return (struct choices){choices, items.count};
}

void load_cost(struct loader *loader, const struct node *node, struct rule *rule)
{
    loader->rule = rule;
    if (!node && rule->currency)
        rule->cost = AMOUNT_UNIT;
    if (!node)
        return;
    struct choices costs = load_choices(loader, node, "cost", "10", load_amount);
    for (size_t i = 0; i < costs.count; i++) {
        rule->is_measured |= costs.items[i].measure != MEASURE_NONE;
        /* The rule has no limit to name the currency, and all its costs are money too. */
        if (costs.items[i].measure == MEASURE_PRICE && !rule->currency) {
            rule->currency = loader->ruleset->currency;
            costs = load_choices(loader, node, "cost", "10", load_amount);
        }
    }
    if (node->type == NODE_LIST || costs.items->source || rule->is_measured)
        rule->costs = costs;
    else
        rule->cost = costs.items->value;
}

const struct value_source *load_final_cost(struct loader *loader, const struct node *node)
{
    const struct value_source *source = load_source(loader, node, "final_cost");
    if (source && source->kind != SOURCE_HEADER && source->kind != SOURCE_VARIABLE)
        load_fail(loader, node->line, "final_cost is the response's header:NAME, or var:NAME");
    return source;
}

static void add_statuses(struct loader *loader, const struct node *node, const char *what,
                         struct status_set *set)
{
    struct text text = text_trim(load_text(loader, node, what));
    bool is_class = text_equal_nocase(text_from(text, 1), TEXT("xx"));
    uint64_t first = 0;
    if (text.size == 3)
        text_to_u64((struct text){text.bytes, is_class ? 1 : 3}, &first);
    first *= is_class ? 100 : 1;
    if (first < STATUS_MIN || first > STATUS_MAX)
        load_fail(
            loader, node->line,
            "%s is no status; write one such as 404, a class such as 5xx, or several as [404, 5xx]",
            pk_quote(node->text.bytes).text);
    for (uint64_t status = first; status < first + (is_class ? 100 : 1); status++)
        set->bits[status / 64] |= UINT64_C(1) << status % 64;
}

const struct status_set *load_statuses(struct loader *loader, const struct node *node,
                                       const char *what)
{
    struct items items = items_of(node);
    if (!node)
        return NULL;
    if (!items.count)
        load_fail(loader, node->line, "%s is an empty list; fill it or remove it", what);
    struct status_set *set = load_allocate(loader, 1, sizeof *set);
    for (const struct node *item = items.first; items.count--; item = item->next)
        add_statuses(loader, item, what, set);
    return set;
}
