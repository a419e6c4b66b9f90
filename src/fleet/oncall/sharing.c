#include "fleet/oncall/oncall.h"

#include <stdlib.h>

#include "rules/request/request.h"

static bool is_common_to_clients(const struct value_source *part)
{
    return part->kind == SOURCE_HOST || part->kind == SOURCE_PATH || part->kind == SOURCE_NETWORK;
}

static bool tells_clients_apart(const struct customers *customers, const struct value_source *part)
{
    if (part->kind == SOURCE_CUSTOMER)
        return part->column == customers->id_column;
    return !is_common_to_clients(part);
}

static bool row_has_parts(const struct customers *customers, uint32_t row, const struct rule *rule,
                          const struct text *parts)
{
    for (size_t i = 0; i < rule->key_parts; i++) {
        if (rule->key[i].kind != SOURCE_CUSTOMER)
            continue;
        struct text cell = customer_cell(customers, row, rule->key[i].column);
        if (!(rule->ignore_case ? text_equal_nocase(cell, parts[i]) : text_equal(cell, parts[i])))
            return false;
    }
    return true;
}

bool key_lacks_customer(const struct ruleset *ruleset, const struct rule *rule,
                        const struct text *parts)
{
    if (!rule_has_part(rule, SOURCE_CUSTOMER))
        return false;
    for (uint32_t row = 0; row < ruleset->customers->key_hashes.count; row++)
        if (row_has_parts(ruleset->customers, row, rule, parts))
            return false;
    return true;
}

/* A customer who has several keys has a row for each, and counts once. Without the memory to tell,
 * the key is taken to be shared by an unknown number. */
static struct sharing count_customers(const struct customers *customers, const struct rule *rule,
                                      const struct text *parts)
{
    bool *is_counted = calloc((size_t)customers->texts.count + 1, sizeof *is_counted);
    if (!is_counted)
        return (struct sharing){.is_shared = true};
    size_t count = 0;
    for (uint32_t row = 0; row < customers->key_hashes.count; row++) {
        if (!row_has_parts(customers, row, rule, parts))
            continue;
        uint32_t id = customer_cells(customers, row)[customers->id_column];
        count += !is_counted[id];
        is_counted[id] = true;
    }
    free(is_counted);
    return (struct sharing){count > 1, count};
}

struct sharing key_sharing(const struct ruleset *ruleset, const struct rule *rule, struct text key)
{
    struct text parts[KEY_PARTS_MAX];
    bool is_known = key.bytes;
    for (size_t i = 0; i < rule->key_parts; i++) {
        /* A key without parts is the address of a request that lacked the rule's key. */
        if (tells_clients_apart(ruleset->customers, &rule->key[i]) ||
            (is_known && !key_cut_part(rule, &key, &parts[i])))
            return (struct sharing){0};
    }
    if (is_known && rule_has_part(rule, SOURCE_CUSTOMER))
        return count_customers(ruleset->customers, rule, parts);
    return (struct sharing){.is_shared =
                                !rule->key_parts || rule_has_part_that(rule, is_common_to_clients)};
}
