#include "rules/load_rule.h"

#include <stdio.h>

#include "rules/answer.h"
#include "rules/load_keys.h"
#include "rules/load_match.h"
#include "rules/load_value.h"
#include "rules/request.h"

enum {
    NAME_MAX_BYTES = 64,
    OVERRIDES_MAX = 1000,
};

/* Names go unescaped into headers, metrics and logs, so few characters are allowed. */
static const char *load_name(struct loader *loader, const struct node *node)
{
    struct text name = load_text(loader, node, "name");
    if (name.size > NAME_MAX_BYTES ||
        strspn(name.bytes, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.") <
            name.size)
        load_fail(loader, node->line, "the name %s may have up to %d letters, digits, - _ and .",
                  pk_quote(name.bytes).text, NAME_MAX_BYTES);
    return name.bytes;
}

static struct key_part load_key_part(struct loader *loader, const struct node *node)
{
    const char *names[KEY_CALLER + 2] = {0};
    memcpy(names, key_source_names, sizeof key_source_names);
    /* With a space after the colon, YAML reads "header: X-Api-Key" as a map with one field. */
    bool is_pair = node->type == NODE_MAP && node->count == 2;
    struct text rest = load_text(loader, is_pair ? node->first : node, "key");
    struct text source = text_trim(text_cut(&rest, ':'));
    struct key_part part = {
        (enum key_source)load_choice(loader, node->line, source, "a kind of key", names),
        text_trim(is_pair ? load_text(loader, node->last, "key") : rest)};
    bool named = part.source == KEY_HEADER || part.source == KEY_COOKIE ||
                 part.source == KEY_QUERY || part.source == KEY_VARIABLE;
    if (named && (!part.name.size || (part.source != KEY_QUERY && !is_token(part.name))))
        load_fail(loader, node->line, "this key needs one name, as in %s:NAME", names[part.source]);
    if (!named && part.name.size)
        load_fail(loader, node->line, "the key %s takes no name; remove it", names[part.source]);
    if (part.source == KEY_VARIABLE)
        load_variable(loader, node->line, part.name);
    return part;
}

static void load_key(struct loader *loader, const struct node *node, struct rule *rule)
{
    struct items items = items_of(node);
    if (!node) {
        rule->key[rule->key_parts++].source = KEY_IP;
        return;
    }
    if (!items.count || items.count > KEY_PARTS_MAX)
        load_fail(loader, node->line, "a key has 1 to %d parts", KEY_PARTS_MAX);
    /* `global` is the key with no parts, and adds nothing to others. */
    for (const struct node *item = items.first; items.count--; item = item->next) {
        rule->key[rule->key_parts] = load_key_part(loader, item);
        rule->key_parts += rule->key[rule->key_parts].source != KEY_GLOBAL;
    }
}

static bool is_shared_by_all(const struct rule *rule)
{
    for (size_t i = 0; i < rule->key_parts; i++)
        if (rule->key[i].source != KEY_HOST && rule->key[i].source != KEY_PATH)
            return false;
    return true;
}

void load_policies(struct loader *loader, const struct rule *rule, struct limit_set *limit_set)
{
    for (size_t i = 0; i < limit_set->count; i++) {
        const penstock_limit *limit = &limit_set->limits[i].limit;
        char period[PENSTOCK_LIMIT_TEXT_SIZE];
        size_t with_same_period = 0;
        for (size_t j = 0; j < limit_set->count; j++)
            with_same_period += limit_set->limits[j].limit.period_ns == limit->period_ns;
        buffer_add(&loader->scratch, text_of(rule->name));
        if (limit_set->count > 1)
            buffer_printf(&loader->scratch, "-%s",
                          penstock_duration_format(limit->period_ns, period));
        if (with_same_period > 1)
            buffer_printf(&loader->scratch, "-%s", penstock_algorithm_name(limit->algorithm));
        limit_set->limits[i].policy = load_copy_scratch(loader);
        policy_item_write(&loader->scratch, &limit_set->limits[i]);
        limit_set->limits[i].policy_item = load_copy_scratch(loader);
    }
}

static void add_limit(struct loader *loader, const struct node *node, const struct rule *rule,
                      struct limit_set *limit_set)
{
    penstock_error error;
    penstock_limit limit;
    if (penstock_limit_parse(load_text(loader, node, "limit").bytes, &limit, &error))
        load_fail(loader, node->line, "%s", error.message);
    load_check_units(loader, node);
    if (limit.ban_ns && is_shared_by_all(rule))
        load_fail(loader, node->line,
                  "all clients share this rule's key, so one could get everyone banned; remove the "
                  "ban, or add ip to the key");
    for (size_t i = 0; i < limit_set->count; i++)
        if (limits_share_state(&limit_set->limits[i].limit, &limit))
            load_fail(loader, node->line,
                      "limit %s has the algorithm and period of another; keep the stricter one",
                      pk_quote(node->text.bytes).text);
    limit_set->limits[limit_set->count++].limit = limit;
}

static void load_limits(struct loader *loader, const struct node *owner, const struct node *node,
                        const struct rule *rule, struct limit_set *limit_set)
{
    struct items items = items_of(node);
    limit_set->line = owner->line;
    if (!items.count)
        load_fail(loader, owner->line, "this has no limit; add one, as in \"limit: 100/min\"");
    if (items.count > PENSTOCK_GROUP_MAX)
        load_fail(loader, node->line, "at most %d limits can apply together", PENSTOCK_GROUP_MAX);
    if (items.count == 1 && text_equal_nocase(text_trim(items.first->text), TEXT("unlimited")))
        return;
    limit_set->limits = load_allocate(loader, items.count, sizeof *limit_set->limits);
    for (const struct node *item = items.first; limit_set->count < items.count; item = item->next)
        add_limit(loader, item, rule, limit_set);
    load_policies(loader, rule, limit_set);
}

static void register_override(struct loader *loader, unsigned line, struct rule *rule,
                              const char *name)
{
    char placeholder[24];
    snprintf(placeholder, sizeof placeholder, "#%zu", rule->limit_set_count);
    if (name && rule_find_override(rule, text_of(name)))
        load_fail(loader, line, "two overrides are named %s; rename one", name);
    if (string_table_add(&rule->overrides.names, text_of(name ? name : placeholder)) == NO_STRING)
        load_fail(loader, 0, "out of memory");
}

static struct listed_keys load_override(struct loader *loader, const struct node *node,
                                        struct rule *rule)
{
    enum {
        KEYS,
        KEYS_FILE,
        NAME,
        LIMIT,
        FIELDS
    };
    static const char *const names[] = {"keys", "keys_file", "name", "limit", NULL};
    const struct node *fields[FIELDS];
    load_fields(loader, node, "an override", names, fields);
    if (!fields[KEYS] && !fields[KEYS_FILE] && !fields[NAME])
        load_fail(loader, node->line,
                  "this override needs keys, a keys_file, or a name for the API");
    const char *name = fields[NAME] ? load_name(loader, fields[NAME]) : NULL;
    register_override(loader, node->line, rule, name);
    struct limit_set *limit_set = &rule->limit_sets[rule->limit_set_count++];
    limit_set->name = name;
    load_limits(loader, node, fields[LIMIT], rule, limit_set);
    return (struct listed_keys){fields[KEYS], fields[KEYS_FILE]};
}

void load_rule(struct loader *loader, const struct node *node, struct rule *rule)
{
    enum {
        NAME,
        LIMIT,
        MATCH,
        UNLESS,
        KEY,
        IF_MISSING,
        COST,
        WAIT,
        SHADOW,
        OVERRIDES,
        IGNORE_CASE,
        FIELDS
    };
    static const char *const names[] = {"name",   "limit",      "match",       "unless",
                                        "key",    "if_missing", "cost",        "wait",
                                        "shadow", "overrides",  "ignore_case", NULL};
    static const char *const if_missing[] = {"ip", "skip", "deny", NULL};
    const struct node *fields[FIELDS];
    load_fields(loader, node, "a rule", names, fields);
    if (!fields[NAME])
        load_fail(loader, node->line, "this rule has no name; its counts are kept under one");
    *rule = (struct rule){.name = load_name(loader, fields[NAME]), .line = node->line, .cost = 1};
    if (fields[MATCH])
        rule->match = load_match(loader, fields[MATCH], "match");
    rule->unless = load_unless(loader, fields[UNLESS]);
    load_key(loader, fields[KEY], rule);
    if (fields[IF_MISSING])
        rule->if_missing = (enum if_missing)load_choice(
            loader, fields[IF_MISSING]->line, load_text(loader, fields[IF_MISSING], "if_missing"),
            "a value of if_missing", if_missing);
    load_number(loader, fields[COST], "cost", 0, INT64_MAX, &rule->cost);
    load_duration(loader, fields[WAIT], "wait", &rule->wait_ns);
    load_boolean(loader, fields[SHADOW], "shadow", &rule->shadow);
    load_boolean(loader, fields[IGNORE_CASE], "ignore_case", &rule->ignore_case);

    struct items overrides = items_of(fields[OVERRIDES]);
    if (overrides.count > OVERRIDES_MAX)
        load_fail(loader, node->line, "a rule may have %d overrides", OVERRIDES_MAX);
    rule->limit_sets = load_allocate(loader, 1 + overrides.count, sizeof *rule->limit_sets);
    load_limits(loader, node, fields[LIMIT], rule, &rule->limit_sets[rule->limit_set_count++]);
    struct listed_keys listed[OVERRIDES_MAX];
    const struct node *item = overrides.first;
    for (size_t i = 0; i < overrides.count; i++, item = item->next)
        listed[i] = load_override(loader, item, rule);
    if (overrides.count)
        load_override_keys(loader, rule, listed);
}
