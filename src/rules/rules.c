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
        catalog_free(&rule->overrides.keys);
        buffer_free(&rule->overrides.owners);
    }
    catalog_free(&rules->names);
    catalog_free(&rules->index.stems);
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
    for (size_t i = 1; i < rule->allowance_count; i++)
        if (rule->allowances[i].name && text_equal(text_of(rule->allowances[i].name), name))
            return &rule->allowances[i];
    return NULL;
}

bool rule_has_part(const struct rule *rule, enum key_source source)
{
    for (size_t i = 0; i < rule->key_parts; i++)
        if (rule->key[i].source == source)
            return true;
    return false;
}
