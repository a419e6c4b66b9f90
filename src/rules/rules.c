/* The life of a set of rules and of its limiters. */
#include "rules/rules.h"

#include <stdlib.h>

#include "core/error.h"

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

bool rule_open(struct rule *rule, penstock_options options, penstock_error *error)
{
    /* A shadow rule counts under another name, so that enforcing it enforces none of its bans. */
    char name[256], text[PENSTOCK_LIMIT_TEXT_SIZE];
    snprintf(name, sizeof name, "%s%s%s", options.name ? options.name : "",
             rule->shadow ? "shadow:" : "", rule->name);
    options.name = name;
    for (size_t a = 0; a < rule->allowance_count; a++) {
        for (size_t i = 0; i < rule->allowances[a].count; i++) {
            struct rule_limit *limit = &rule->allowances[a].limits[i];
            penstock_error cause;
            limit->limiter =
                penstock_open(penstock_limit_format(&limit->limit, text), &options, &cause);
            if (!limit->limiter) {
                pk_fail(error, cause.status, "rule %s: %s", rule->name, cause.message);
                return false;
            }
        }
    }
    return true;
}

bool rules_open(struct rules *rules, penstock_options options, penstock_error *error)
{
    for (size_t i = 0; i < rules->count; i++)
        if (!rule_open(&rules->items[i], options, error))
            return false;
    return true;
}

static void change_counts(const struct allowance *old, const struct allowance *new)
{
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    for (const struct rule_limit *from = old->limits; from < old->limits + old->count; from++)
        for (const struct rule_limit *to = new->limits; to < new->limits + new->count; to++)
            if (limits_clash(&from->limit, &to->limit) && from->limit.count != to->limit.count)
                penstock_set_limit(from->limiter, penstock_limit_format(&to->limit, text), NULL);
}

void rules_succeed(const struct rules *rules, struct rules *old)
{
    for (const struct rule *from = old->items; from < old->items + old->count; from++) {
        const struct rule *to = rules_find(rules, text_of(from->name));
        if (!to || to->shadow != from->shadow)
            continue;
        change_counts(from->allowances, to->allowances);
        for (size_t a = 1; a < from->allowance_count; a++) {
            const char *name = from->allowances[a].name;
            const struct allowance *successor = name ? rule_find_override(to, text_of(name)) : NULL;
            if (successor)
                change_counts(&from->allowances[a], successor);
        }
    }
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
