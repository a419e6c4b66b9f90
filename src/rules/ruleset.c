#include "rules/ruleset.h"

#include <stdlib.h>

const char *const key_source_names[] = {
    [KEY_IP] = "ip",       [KEY_HEADER] = "header", [KEY_COOKIE] = "cookie",
    [KEY_QUERY] = "query", [KEY_VARIABLE] = "var",  [KEY_HOST] = "host",
    [KEY_PATH] = "path",   [KEY_GLOBAL] = "global", [KEY_CALLER] = "caller",
};

struct allocation {
    struct allocation *next;
    max_align_t bytes[];
};

void *ruleset_allocate(struct ruleset *ruleset, size_t count, size_t size)
{
    struct allocation *allocation = calloc(1, sizeof *allocation + count * size);
    if (!allocation)
        return NULL;
    allocation->next = ruleset->allocations;
    ruleset->allocations = allocation;
    return allocation->bytes;
}

void ruleset_close(struct ruleset *ruleset)
{
    for (struct rule *rule = ruleset->rules; rule && rule < ruleset->rules + ruleset->rule_count;
         rule++) {
        for (size_t s = 0; s < rule->limit_set_count; s++) {
            for (size_t i = 0; i < rule->limit_sets[s].count; i++) {
                penstock_close(rule->limit_sets[s].limits[i].limiter);
                rule->limit_sets[s].limits[i].limiter = NULL;
            }
        }
    }
}

void ruleset_free(struct ruleset *ruleset)
{
    if (!ruleset)
        return;
    ruleset_close(ruleset);
    for (size_t r = 0; r < ruleset->rule_count; r++) {
        struct rule *rule = &ruleset->rules[r];
        key_map_free(&rule->overrides.keys);
        string_table_free(&rule->overrides.names);
    }
    string_table_free(&ruleset->names);
    string_table_free(&ruleset->index.prefixes);
    string_table_free(&ruleset->warnings);
    string_table_free(&ruleset->header_names);
    string_table_free(&ruleset->variable_names);
    substring_index_free(&ruleset->substrings);
    while (ruleset->allocations) {
        struct allocation *next = ruleset->allocations->next;
        free(ruleset->allocations);
        ruleset->allocations = next;
    }
    free(ruleset);
}

const struct rule *ruleset_find(const struct ruleset *ruleset, struct text name)
{
    uint32_t number = string_table_find(&ruleset->names, name);
    return number == NO_STRING ? NULL : &ruleset->rules[number];
}

const struct limit_set *rule_find_override(const struct rule *rule, struct text name)
{
    uint32_t number = string_table_find(&rule->overrides.names, name);
    return number != NO_STRING && rule->limit_sets[number + 1].name ? &rule->limit_sets[number + 1]
                                                                    : NULL;
}

bool rule_has_part(const struct rule *rule, enum key_source source)
{
    for (size_t i = 0; i < rule->key_parts; i++)
        if (rule->key[i].source == source)
            return true;
    return false;
}

bool rule_has_client_chosen_part(const struct rule *rule)
{
    return rule_has_part(rule, KEY_HEADER) || rule_has_part(rule, KEY_COOKIE) ||
           rule_has_part(rule, KEY_QUERY);
}

bool rule_has_optional_part(const struct rule *rule)
{
    return rule_has_client_chosen_part(rule) || rule_has_part(rule, KEY_VARIABLE);
}
