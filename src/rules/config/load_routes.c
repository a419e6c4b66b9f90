/*
 * Adding the rules that an app writes beside its routes.
 *
 * An app may declare a route while it is serving, so that must not read the files again, nor the
 * earlier routes. The new ruleset is therefore a copy of its lender, and shares all that this
 * points to, such as its customers and its limiters. It owns only the new rules, and the tables of
 * names.
 *
 * The new rules go after the lender's in the same array, where the lender's readers do not look. So
 * a ruleset that has routes can have only one borrower at a time.
 */
#include <inttypes.h>

#include "base/error.h"
#include "base/numbers.h"
#include "rules/config/config.h"
#include "rules/config/fields.h"

/* ---- Names ----------------------------------------------------------------------------------- */

/* These need no escape in a header's string, a metric's label or a line of the log. */
static void add_name_part(struct buffer *out, struct text text)
{
    for (size_t i = 0; i < text.size; i++) {
        char c = text.bytes[i];
        if (c && strchr(NAME_CHARACTERS "/:,*?+|^$@~()[]{}<>", c))
            buffer_add_byte(out, c);
        else
            buffer_printf(out, "%%%02X", (unsigned char)c);
    }
}

void route_name(struct buffer *out, struct text method, struct text pattern, unsigned ordinal)
{
    add_name_part(out, method);
    buffer_add(out, method.size ? TEXT(":") : TEXT(""));
    buffer_add(out, text_starts_with(pattern, TEXT("/")) ? TEXT("") : TEXT("/"));
    add_name_part(out, pattern);
    if (ordinal > 1)
        buffer_printf(out, "#%u", ordinal);
    if (out->size <= RULE_NAME_MAX_BYTES)
        return;
    uint64_t hash = siphash((struct hash_key){0}, out->bytes, out->size);
    out->size = RULE_NAME_MAX_BYTES - strlen("#12345678");
    buffer_printf(out, "#%08" PRIx32, (uint32_t)hash);
}

/* ---- Rules ----------------------------------------------------------------------------------- */

/* The first two would need the file's indexes, and the others its workers' or its commands' help.
 */
static void refuse_fields(struct loader *loader, const struct node *map)
{
    static const char *const names[] = {"match", "unless", "meter", "alert_at"};
    for (const struct node *name = map->type == NODE_MAP ? map->first : NULL; name;
         name = name->next->next) {
        bool is_refused = text_equal(name->text, TEXT("cost")) && name->next->type != NODE_SCALAR;
        for (size_t i = 0; i < COUNT_OF(names); i++)
            is_refused |= text_equal(name->text, text_of(names[i]));
        if (is_refused)
            load_fail(loader, 0, "this %s works only in a rules file", name->text.bytes);
    }
}

static void check_route_rule(struct loader *loader, const struct rule *rule)
{
    if (rule_has_auto(rule))
        load_fail(loader, 0, "auto works only in a rules file");
    if (rule->reads_body)
        load_fail(loader, 0, "it cannot read the body; read that in a function for the key");
    if (rule_has_part(rule, SOURCE_CALLER))
        load_fail(loader, 0, "the key caller works only in a rules file; give a function");
    if (rule_groups_customers(loader->ruleset, rule))
        load_fail(loader, 0, "it can use a customer's terms only if it counts by customer:id");
}

static void load_route(struct loader *loader, const struct route_rule *route, struct rule *rule)
{
    loader->route = route;
    const struct node *map = load_document(loader, text_of(route->fields), "a limit");
    refuse_fields(loader, map);
    load_rule(loader, map, rule);
    rule->is_for_route = true;
    check_route_rule(loader, rule);
    if (ruleset_find(loader->ruleset, text_of(rule->name)))
        load_fail(loader, 0, "another rule is named %s; rename one", rule->name);
    load_require_memory(loader, string_table_add(&loader->ruleset->names, text_of(rule->name)) !=
                                    NO_STRING);
}

/* The room doubles, so that each rule is seldom copied. */
static void reserve_rules(struct loader *loader, size_t count)
{
    struct ruleset *ruleset = loader->ruleset;
    const struct ruleset *lender = ruleset->lender, *base = ruleset->base;
    if (lender->rule_count + count > RULES_MAX)
        load_fail(loader, 0, "an app may have %d rules", RULES_MAX);
    if (count > ruleset->spare_rules) {
        size_t room = lender->rule_count + count + (lender->rule_count - base->rule_count);
        ruleset->rules = load_allocate(loader, room, sizeof *ruleset->rules);
        for (size_t i = 0; i < lender->rule_count; i++)
            ruleset->rules[i] = lender->rules[i];
        ruleset->index.others = load_allocate(loader, div_up(room, 64), sizeof(uint64_t));
        for (size_t i = 0; i < rule_mask_words(base); i++)
            ruleset->index.others[i] = base->index.others[i];
        ruleset->spare_rules = room - lender->rule_count;
    }
    ruleset->spare_rules -= count;
    /* A borrower that failed may have left something there. */
    memset(ruleset->rules + lender->rule_count, 0, count * sizeof *ruleset->rules);
}

/* The lender has listed what its own rules read of a request, so only the new rules are searched.
 */
static void list_what_is_read(struct loader *loader)
{
    struct ruleset *ruleset = loader->ruleset;
    const struct ruleset *lender = ruleset->lender;
    for (uint32_t i = 0; i < lender->rule_header_count; i++)
        load_require_memory(loader, string_table_add(&ruleset->header_names,
                                                     string_table_text(&lender->header_names, i)) !=
                                        NO_STRING);
    struct ruleset added = *ruleset;
    added.rules += lender->rule_count;
    added.rule_count -= lender->rule_count;
    bool is_listed = ruleset_list_header_names(&added);
    ruleset->header_names = added.header_names;
    ruleset->rule_header_count = added.rule_header_count;
    ruleset->need_url |= ruleset_need_url(&added);
    load_require_memory(loader, is_listed);
}

void load_routes(struct loader *loader, struct ruleset *lender, const struct route_rule *routes,
                 size_t count)
{
    struct ruleset *ruleset = loader->ruleset;
    *ruleset = *lender;
    ruleset->base = lender->base ? lender->base : lender;
    ruleset->lender = lender;
    ++*lender->borrowers;
    ruleset->borrowers = NULL;
    ruleset->arena = (struct arena){0};
    ruleset->names = ruleset->header_names = ruleset->variable_names = ruleset->warnings =
        (struct string_table){0};
    ruleset->borrowers = load_allocate(loader, 1, sizeof *ruleset->borrowers);
    reserve_rules(loader, count);
    load_require_memory(loader,
                        string_table_copy(&ruleset->names, &lender->names) &&
                            string_table_copy(&ruleset->variable_names, &lender->variable_names));
    for (size_t i = 0; i < count; i++)
        load_route(loader, &routes[i], &ruleset->rules[ruleset->rule_count++]);
    list_what_is_read(loader);
}
