#include "rules/config/loader.h"

#include <stdio.h>

#include "base/numbers.h"
#include "rules/config/config.h"
#include "rules/config/fields.h"
#include "rules/request/request.h"

enum {
    OVERRIDES_MAX = 1000,
};

bool name_is_valid(struct text name)
{
    while (name.size <= NAME_MAX_BYTES && name.size && text_cut_one_of(&name, NAME_CHARACTERS))
        if (!name.size)
            return true;
    return false;
}

const char *load_name(struct loader *loader, const struct node *node)
{
    struct text name = load_text(loader, node, "name");
    if (!name_is_valid(name))
        load_fail(loader, node->line, "the name %s may have up to %d letters, digits, - _ and .",
                  pk_quote(name.bytes).text, NAME_MAX_BYTES);
    return name.bytes;
}

static void load_key(struct loader *loader, const struct node *node, struct rule *rule)
{
    struct items items = items_of(node);
    if (loader->route && loader->route->has_key) {
        rule->key[rule->key_parts++] =
            (struct value_source){SOURCE_VARIABLE, .name = ROUTE_KEY, .field = "key"};
        return;
    }
    if (!node) {
        rule->key[rule->key_parts++].kind = SOURCE_IP;
        return;
    }
    if (!items.count || items.count > KEY_PARTS_MAX)
        load_fail(loader, node->line, "a key has 1 to %d parts", KEY_PARTS_MAX);
    /* `global` is the key with no parts, and adds nothing to others. */
    for (const struct node *item = items.first; items.count--; item = item->next) {
        rule->key[rule->key_parts] = load_key_part(loader, item, "key");
        rule->key_parts += rule->key[rule->key_parts].kind != SOURCE_GLOBAL;
    }
}

static bool is_shared_by_all(const struct rule *rule)
{
    for (size_t i = 0; i < rule->key_parts; i++)
        if (rule->key[i].kind != SOURCE_HOST && rule->key[i].kind != SOURCE_PATH)
            return false;
    return true;
}

/* What tells a limit from its rule's others in a policy's name, such as "1min" or "month". */
static const char *period_name(const struct rule_limit *limit, char text[PENSTOCK_LIMIT_TEXT_SIZE])
{
    static const char *const calendars[] = {[PENSTOCK_CALENDAR_DAY] = "day",
                                            [PENSTOCK_CALENDAR_WEEK] = "week",
                                            [PENSTOCK_CALENDAR_MONTH] = "month",
                                            [PENSTOCK_CALENDAR_YEAR] = "year"};
    if (limit->is_cap)
        return penstock_algorithm_name(limit->limit.algorithm);
    return limit->limit.calendar ? calendars[limit->limit.calendar]
                                 : penstock_duration_format(limit->limit.period_ns, text);
}

static void name_policy(struct loader *loader, const struct rule *rule, const struct plan *plan,
                        struct rule_limit *limit)
{
    char own[PENSTOCK_LIMIT_TEXT_SIZE], other[PENSTOCK_LIMIT_TEXT_SIZE];
    const char *period = period_name(limit, own);
    size_t with_same_period = 0;
    for (size_t i = 0; i < plan->count; i++)
        with_same_period += !strcmp(period_name(&plan->limits[i], other), period);
    buffer_add(&loader->scratch, text_of(rule->name));
    if (plan->count > 1)
        buffer_printf(&loader->scratch, "-%s", period);
    if (with_same_period > 1)
        buffer_printf(&loader->scratch, "-%s", penstock_algorithm_name(limit->limit.algorithm));
    limit->policy = load_copy_scratch(loader);
    rule_limit_add_policy(&loader->scratch, limit);
    limit->policy_item = load_copy_scratch(loader);
}

void load_finish_limits(struct loader *loader, struct rule *rule, struct plan *plan)
{
    struct ruleset *ruleset = loader->ruleset;
    struct rule_limit *end = plan->limits + plan->count;
    for (struct rule_limit *limit = plan->limits; limit < end; limit++) {
        if (limit->limit.algorithm != PENSTOCK_CONCURRENT)
            continue;
        struct rule_limit cap = {limit->limit, .is_cap = true};
        memmove(limit, limit + 1, (size_t)(end - limit - 1) * sizeof *limit);
        end[-1] = cap;
        plan->has_cap = rule->has_cap = ruleset->need_ends = true;
        ruleset->shortest_lease_ns = min_i64(ruleset->shortest_lease_ns, cap.limit.period_ns);
    }
    for (struct rule_limit *limit = plan->limits; limit < end; limit++) {
        limit->is_hidden = rule->hidden;
        if (limit->limit.calendar == PENSTOCK_CALENDAR_MONTH && !rule->billing_zone)
            rule->billing_zone = zone_with_name(limit->limit.zone);
        name_policy(loader, rule, plan, limit);
    }
}

static void add_limit(struct loader *loader, const struct node *node, const struct rule *rule,
                      struct plan *plan)
{
    penstock_error error;
    penstock_limit limit;
    bool is_money = load_limit_in_currency(loader, node, &limit);
    if (!is_money && penstock_limit_parse(load_text(loader, node, "limit").bytes, &limit, &error))
        load_fail(loader, node->line, "%s", error.message);
    load_warn_of_units(loader, node);
    if (limit.ban_ns && is_shared_by_all(rule))
        load_fail(loader, node->line,
                  "all clients share this rule's key, so one could get everyone banned; remove the "
                  "ban, or add ip to the key");
    for (size_t i = 0; i < plan->count; i++)
        if (penstock_limits_share_usage(&plan->limits[i].limit, &limit))
            load_fail(loader, node->line,
                      "limit %s has the algorithm and period of another; keep the stricter one",
                      pk_quote(node->text.bytes).text);
    plan->limits[plan->count++] = (struct rule_limit){limit, .is_money = is_money};
}

/* A rule has one cost for all of its limits. */
static void check_currency(struct loader *loader, struct rule *rule)
{
    const struct plan *without = NULL;
    for (const struct plan *plan = rule->plans; plan < rule->plans + rule->plan_count; plan++) {
        for (size_t i = 0; i < plan->count - plan->has_cap; i++) {
            rule->currency = plan->limits[i].is_money ? loader->ruleset->currency : rule->currency;
            without = plan->limits[i].is_money ? without : plan;
        }
    }
    if (rule->currency && without)
        load_fail(loader, without->line,
                  "only some limits of rule %s are in %s; add that to the others, or give them a "
                  "rule of their own",
                  rule->name, rule->currency);
}

void load_limits(struct loader *loader, const struct node *owner, const struct node *node,
                 struct rule *rule, struct plan *plan)
{
    struct items items = items_of(node);
    plan->line = owner->line;
    if (!items.count)
        load_fail(loader, owner->line, "this has no limit; add one, as in \"limit: 100/min\"");
    if (items.count > PENSTOCK_GROUP_MAX)
        load_fail(loader, node->line, "at most %d limits can apply together", PENSTOCK_GROUP_MAX);
    plan->is_unlimited =
        items.count == 1 && text_equal_nocase(text_trim(items.first->text), TEXT("unlimited"));
    /* A meter may add one. */
    plan->limits = load_allocate(loader, items.count + 1, sizeof *plan->limits);
    if (plan->is_unlimited)
        return;
    for (const struct node *item = items.first; items.count--; item = item->next) {
        if (limit_is_auto(item->text))
            load_auto(loader, item, rule, plan);
        else
            add_limit(loader, item, rule, plan);
    }
    load_finish_limits(loader, rule, plan);
}

static void register_override(struct loader *loader, unsigned line, struct rule *rule,
                              const char *name)
{
    char placeholder[24];
    snprintf(placeholder, sizeof placeholder, "#%zu", rule->plan_count);
    if (name && plan_names_match(text_of(name), text_of(rule->plans->name)))
        load_fail(loader, line, "%s is also the rule's base_plan; rename one", name);
    if (name && string_table_find(&rule->plan_index.names, text_of(name)) != NO_STRING)
        load_fail(loader, line, "two overrides are named %s; rename one", name);
    if (string_table_add(&rule->plan_index.names, text_of(name ? name : placeholder)) == NO_STRING)
        load_fail(loader, 0, "out of memory");
}

static struct listed_keys load_override(struct loader *loader, const struct node *node,
                                        const struct node *own_limit,
                                        const struct node *own_overage, struct rule *rule)
{
    enum {
        KEYS,
        KEYS_FILE,
        NAME,
        LIMIT,
        PRIORITY,
        OVERAGE,
        FIELDS
    };
    static const char *const names[] = {"keys",     "keys_file", "name", "limit",
                                        "priority", "overage",   NULL};
    const struct node *fields[FIELDS];
    load_fields(loader, node, "an override", names, fields);
    if (!fields[KEYS] && !fields[KEYS_FILE] && !fields[NAME])
        load_fail(loader, node->line,
                  "this override needs keys, a keys_file, or a name for a plan or the API");
    const char *name = fields[NAME] ? load_name(loader, fields[NAME]) : NULL;
    register_override(loader, node->line, rule, name);
    struct plan *plan = &rule->plans[rule->plan_count++];
    plan->name = name;
    load_priority(loader, fields[PRIORITY], rule, plan);
    load_limits(loader, node,
                fields[LIMIT] || !(fields[PRIORITY] || fields[OVERAGE]) ? fields[LIMIT] : own_limit,
                rule, plan);
    load_overage(loader, fields[OVERAGE] ? fields[OVERAGE] : own_overage, fields[OVERAGE], rule,
                 plan);
    return (struct listed_keys){fields[KEYS], fields[KEYS_FILE]};
}

static penstock_on_error load_on_error(struct loader *loader, const struct node *node)
{
    static const char *const names[] = {"local", "allow", "deny", NULL};
    static const penstock_on_error values[] = {PENSTOCK_ON_ERROR_LOCAL, PENSTOCK_ON_ERROR_ALLOW,
                                               PENSTOCK_ON_ERROR_DENY};
    if (!node)
        return PENSTOCK_ON_ERROR_DEFAULT;
    return values[load_choice(loader, node->line, load_text(loader, node, "on_error"),
                              "a value of on_error", names)];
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
        PLAN,
        BILLING_DAY,
        REFUND_ON,
        COUNT_ON,
        FINAL_COST,
        REFUSAL,
        HIDDEN,
        ON_ERROR,
        SHOW_KEY,
        BASE_PLAN,
        PRIORITY,
        REQUEST_START,
        METER,
        ALERT_AT,
        OVERAGE,
        LIMIT_FROM,
        FIELDS
    };
    static const char *const names[] = {
        "name",        "limit",     "match",      "unless",     "key",           "if_missing",
        "cost",        "wait",      "shadow",     "overrides",  "ignore_case",   "plan",
        "billing_day", "refund_on", "count_on",   "final_cost", "refusal",       "hidden",
        "on_error",    "show_key",  "base_plan",  "priority",   "request_start", "meter",
        "alert_at",    "overage",   "limit_from", NULL};
    static const char *const if_missing[] = {"ip", "skip", "deny", NULL};
    const struct node *fields[FIELDS];
    load_fields(loader, node, "a rule", names, fields);
    if (!fields[NAME] && !loader->route)
        load_fail(loader, node->line, "this rule has no name; its counts are kept under one");
    *rule =
        (struct rule){.name = loader->route ? load_copy(loader, text_of(loader->route->name)).bytes
                                            : load_name(loader, fields[NAME]),
                      .line = node->line,
                      .cost = 1,
                      .refusal = loader->ruleset->refusal};
    if (fields[MATCH])
        rule->match = load_match(loader, fields[MATCH], "match");
    rule->unless = load_unless(loader, fields[UNLESS]);
    load_key(loader, fields[KEY], rule);
    if (fields[IF_MISSING])
        rule->if_missing = (enum if_missing)load_choice(
            loader, fields[IF_MISSING]->line, load_text(loader, fields[IF_MISSING], "if_missing"),
            "a value of if_missing", if_missing);
    rule->plan_source = load_source(loader, fields[PLAN], "plan");
    rule->billing_day = load_source(loader, fields[BILLING_DAY], "billing_day");
    rule->refund_on = load_statuses(loader, fields[REFUND_ON], "refund_on");
    rule->count_on = load_statuses(loader, fields[COUNT_ON], "count_on");
    rule->final_cost = load_final_cost(loader, fields[FINAL_COST]);
    if (rule->refund_on && rule->count_on)
        load_fail(loader, fields[COUNT_ON]->line,
                  "count_on takes nothing that refund_on could give back; keep one");
    loader->ruleset->need_ends |= rule_counts_by_response(rule);
    load_refusal(loader, fields[REFUSAL], "refusal", &rule->refusal);
    load_boolean(loader, fields[HIDDEN], "hidden", &rule->hidden);
    rule->on_error = load_on_error(loader, fields[ON_ERROR]);
    load_duration(loader, fields[WAIT], "wait", &rule->wait_ns);
    load_boolean(loader, fields[SHADOW], "shadow", &rule->shadow);
    load_boolean(loader, fields[IGNORE_CASE], "ignore_case", &rule->ignore_case);
    load_boolean(loader, fields[SHOW_KEY], "show_key", &rule->show_key);
    if (rule->show_key && rule_has_part_that(rule, source_is_credential))
        load_fail(loader, fields[SHOW_KEY]->line,
                  "this rule's key is a credential, which is never shown; remove show_key, or "
                  "count by customer:id");

    struct items overrides = items_of(fields[OVERRIDES]);
    if (overrides.count > OVERRIDES_MAX)
        load_fail(loader, node->line, "a rule may have %d overrides", OVERRIDES_MAX);
    rule->plans = load_allocate(loader, 1 + overrides.count, sizeof *rule->plans);
    load_limits(loader, node, fields[LIMIT], rule, &rule->plans[rule->plan_count++]);
    load_overage(loader, fields[OVERAGE], !overrides.count, rule, rule->plans);
    load_priority(loader, fields[PRIORITY], rule, rule->plans);
    load_request_start(loader, fields[REQUEST_START], rule);
    if (fields[BASE_PLAN])
        rule->plans->name = load_name(loader, fields[BASE_PLAN]);
    struct listed_keys listed[OVERRIDES_MAX];
    const struct node *item = overrides.first;
    for (size_t i = 0; i < overrides.count; i++, item = item->next)
        listed[i] = load_override(loader, item, fields[LIMIT], fields[OVERAGE], rule);
    if (overrides.count)
        load_plan_keys(loader, rule, listed);
    check_currency(loader, rule);
    load_cost(loader, fields[COST], rule);
    load_meter(loader, fields[METER], fields[ALERT_AT], rule);
    rule->limit_from = load_source(loader, fields[LIMIT_FROM], "limit_from");
    rule->varies_counts |= rule->limit_from != NULL;
    load_note_bodies(loader, rule);
}
