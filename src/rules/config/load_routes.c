/*
 * Adding the rules that an app writes beside its routes.
 *
 * An app may declare a route while it is serving, so that must not read the files again. The new
 * ruleset is therefore a copy of the file's, and shares all that this points to, such as its
 * customers and its limiters. It owns only the routes' rules, and the tables of names.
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

static void copy_names(struct loader *loader, struct string_table *to,
                       const struct string_table *from)
{
    for (uint32_t i = 0; i < from->count; i++)
        load_require_memory(loader, string_table_add(to, string_table_text(from, i)) != NO_STRING);
}

void load_routes(struct loader *loader, struct ruleset *base, const struct route_rule *routes,
                 size_t count)
{
    struct ruleset *ruleset = loader->ruleset;
    *ruleset = *base;
    ruleset->base = base;
    ++*base->borrowers;
    ruleset->arena = (struct arena){0};
    ruleset->names = ruleset->header_names = ruleset->variable_names = ruleset->warnings =
        (struct string_table){0};
    if (base->rule_count + count > RULES_MAX)
        load_fail(loader, 0, "an app may have %d rules", RULES_MAX);
    ruleset->rules = load_allocate(loader, base->rule_count + count, sizeof *ruleset->rules);
    for (size_t i = 0; i < base->rule_count; i++)
        ruleset->rules[i] = base->rules[i];
    copy_names(loader, &ruleset->names, &base->names);
    copy_names(loader, &ruleset->variable_names, &base->variable_names);
    for (size_t i = 0; i < count; i++)
        load_route(loader, &routes[i], &ruleset->rules[ruleset->rule_count++]);
    ruleset->need_url = ruleset_need_url(ruleset);
    ruleset->index.others = load_allocate(loader, rule_mask_words(ruleset), sizeof(uint64_t));
    for (size_t i = 0; i < rule_mask_words(base); i++)
        ruleset->index.others[i] = base->index.others[i];
    load_require_memory(loader, ruleset_list_header_names(ruleset));
}
