/* The life of a set of rules, and looking things up in it. */
#include "rules/rules.h"

#include <stdlib.h>

const char *const key_source_names[] = {
    [KEY_IP] = "ip",     [KEY_HEADER] = "header", [KEY_COOKIE] = "cookie", [KEY_QUERY] = "query",
    [KEY_HOST] = "host", [KEY_PATH] = "path",     [KEY_GLOBAL] = "global", [KEY_CALLER] = "caller",
};

struct allocation {
    struct allocation *next;
    max_align_t bytes[];
};

void *rules_allocate(struct rules *rules, size_t count, size_t size)
{
    struct allocation *allocation = calloc(1, sizeof *allocation + count * size);
    if (!allocation)
        return NULL;
    allocation->next = rules->allocations;
    rules->allocations = allocation;
    return allocation->bytes;
}

void rules_free(struct rules *rules)
{
    if (!rules)
        return;
    for (size_t r = 0; r < rules->count; r++) {
        struct rule *rule = &rules->items[r];
        for (size_t a = 0; a < rule->allowance_count; a++)
            for (size_t i = 0; i < rule->allowances[a].count; i++)
                penstock_close(rule->allowances[a].limits[i].limiter);
        key_map_free(&rule->overrides.keys);
        catalog_free(&rule->overrides.names);
    }
    catalog_free(&rules->names);
    catalog_free(&rules->index.stems);
    catalog_free(&rules->warnings);
    substring_index_free(&rules->substrings);
    while (rules->allocations) {
        struct allocation *next = rules->allocations->next;
        free(rules->allocations);
        rules->allocations = next;
    }
    free(rules);
}

const struct rule *rules_find(const struct rules *rules, struct text name)
{
    uint32_t number = catalog_find(&rules->names, name);
    return number == CATALOG_NONE ? NULL : &rules->items[number];
}

const struct allowance *rule_find_override(const struct rule *rule, struct text name)
{
    uint32_t number = catalog_find(&rule->overrides.names, name);
    return number != CATALOG_NONE && rule->allowances[number + 1].name
               ? &rule->allowances[number + 1]
               : NULL;
}

bool rule_has_part(const struct rule *rule, enum key_source source)
{
    for (size_t i = 0; i < rule->key_parts; i++)
        if (rule->key[i].source == source)
            return true;
    return false;
}

bool rule_has_sent_part(const struct rule *rule)
{
    return rule_has_part(rule, KEY_HEADER) || rule_has_part(rule, KEY_COOKIE) ||
           rule_has_part(rule, KEY_QUERY);
}
