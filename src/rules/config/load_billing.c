/* Reading `overage`, `meter` and `alert_at`. */
#include "base/numbers.h"
#include "rules/config/config.h"
#include "rules/config/fields.h"
#include "rules/request/request.h"

enum {
    ALERTS_MAX = 16,
    SHARE_MAX = 10 * PENSTOCK_WHOLE_SHARE,
};

#define QUOTA_EXAMPLES "such as 1000/month or 1000/day fixed-window"

void load_overage(struct loader *loader, const struct node *node, bool needs_quota,
                  struct rule *rule, struct plan *plan)
{
    static const char *const names[] = {"deny", "allow", NULL};
    if (!node || !load_choice(loader, node->line, load_text(loader, node, "overage"),
                              "a value of overage", names))
        return;
    struct rule_limit *quota = plan_longest_quota(plan);
    if (!quota && needs_quota && !plan->is_unlimited)
        load_fail(loader, node->line, "overage is for a limit by the calendar, " QUOTA_EXAMPLES);
    if (quota)
        quota->allows_overage = rule->varies_counts = true;
}

static int compare_shares(const void *a, const void *b)
{
    return compare_u64(*(const uint32_t *)a, *(const uint32_t *)b);
}

static void load_alerts(struct loader *loader, const struct node *node, struct rule *rule)
{
    struct items items = items_of(node);
    if (!items.count || items.count > ALERTS_MAX)
        load_fail(loader, node->line, "alert_at has 1 to %d shares, as in [80%%, 100%%]",
                  ALERTS_MAX);
    uint32_t *shares = load_allocate(loader, items.count, sizeof *shares);
    const struct node *item = items.first;
    for (size_t i = 0; i < items.count; i++, item = item->next) {
        struct text rest = load_text(loader, item, "alert_at"), number = amount_cut(&rest);
        uint64_t share;
        if (!text_equal(text_trim(rest), TEXT("%")) || !decimal_parse_exactly(number, 2, &share) ||
            !share || share > SHARE_MAX)
            load_fail(loader, item->line,
                      "%s is no share of a limit; write one from 0.01%% to 1000%%, such as 80%%",
                      pk_quote(item->text.bytes).text);
        shares[i] = (uint32_t)share;
    }
    qsort(shares, items.count, sizeof *shares, compare_shares);
    rule->alert_shares = shares;
    rule->alert_count = items.count;
}

bool source_is_credential(const struct value_source *source)
{
    return source->kind == SOURCE_AUTH ||
           (source->kind == SOURCE_HEADER &&
            (text_equal_nocase(source->name, TEXT("Authorization")) ||
             text_equal_nocase(source->name, TEXT("Proxy-Authorization"))));
}

/* Returns how to make it no secret, or NULL if it is none. */
static const char *cure_for_secret(const struct ruleset *ruleset, const struct rule *rule,
                                   const struct value_source *source)
{
    if (source->kind == SOURCE_IP || source->kind == SOURCE_NETWORK || source->kind == SOURCE_MODEL)
        return NULL;
    bool is_secret =
        source->kind == SOURCE_CUSTOMER
            ? text_equal(source->name, TEXT("key")) || text_equal(source->name, TEXT("key_sha256"))
            : source_is_credential(source) ||
                  (ruleset->customers && customers_are_found_by(ruleset->customers, source));
    if (is_secret)
        return "count by customer:id";
    return rule->show_key || source->kind == SOURCE_CUSTOMER
               ? NULL
               : "count by customer:id, or add \"show_key: true\" if it is none";
}

static void check_key(struct loader *loader, unsigned line, const char *field,
                      const struct rule *rule)
{
    for (size_t i = 0; i < rule->key_parts; i++) {
        const char *cure = cure_for_secret(loader->ruleset, rule, &rule->key[i]);
        if (!cure)
            continue;
        source_describe(&rule->key[i], &loader->scratch);
        load_fail(loader, line, "%s stores each client's key, and the %s may be a secret; %s",
                  field, buffer_string(&loader->scratch), cure);
    }
}

static void check_billing(struct loader *loader, unsigned line, const struct rule *rule)
{
    const struct ruleset *ruleset = loader->ruleset;
    if (rule->if_missing == MISSING_BY_ADDRESS && !rule_has_part(rule, SOURCE_CALLER) &&
        rule_has_part_that(rule, source_is_optional))
        load_fail(loader, line,
                  "meter would bill the address of each request that lacks the key; add "
                  "\"if_missing: deny\" or \"if_missing: skip\"");
    if (!ruleset->name && !ruleset->names_store)
        load_fail(loader, line,
                  "meter needs a name or a store at the top of the file, or moving the file would "
                  "lose the bills; add one, as in \"name: api\"");
    if (ruleset->names_store && store_is_private(ruleset->store))
        load_warn(loader, line, "the store is memory:, so a restart loses the usage of rule %s",
                  rule->name);
}

/* A plan without a quota gets one that has no limit. It goes before the cap. */
static void add_quota(struct loader *loader, const struct rule *rule, struct plan *plan,
                      penstock_limit calendar)
{
    struct rule_limit *added = &plan->limits[plan->count - plan->has_cap];
    if (plan->count == PENSTOCK_GROUP_MAX)
        load_fail(loader, plan->line, "at most %d limits can apply together, and meter is one",
                  PENSTOCK_GROUP_MAX);
    added[plan->has_cap] = *added;
    calendar.count = calendar.capacity = PENSTOCK_NO_LIMIT;
    calendar.ban_ns = calendar.ban_max_ns = 0;
    buffer_printf(&loader->scratch, "%s%s", rule->name, plan->count++ ? "-quota" : "");
    *added = (struct rule_limit){calendar, load_copy_scratch(loader), .is_hidden = rule->hidden,
                                 .is_money = rule->currency};
}

static void choose_quotas(struct loader *loader, unsigned line, const char *field,
                          struct rule *rule)
{
    const struct rule_limit *first = NULL;
    for (size_t i = 0; i < rule->plan_count && !first; i++)
        first = plan_longest_quota(&rule->plans[i]);
    if (!first && !rule->plans->is_unlimited)
        load_fail(loader, line, "%s needs a limit by the calendar, " QUOTA_EXAMPLES "%s", field,
                  rule->is_billed ? "; or give it a rule of its own with \"limit: unlimited\""
                                  : "");
    penstock_limit calendar;
    if (first)
        calendar = first->limit;
    else
        penstock_limit_parse("1/month", &calendar, NULL);
    for (struct plan *plan = rule->plans; plan < rule->plans + rule->plan_count; plan++) {
        if (!plan_longest_quota(plan))
            add_quota(loader, rule, plan, calendar);
        plan->metered = plan_longest_quota(plan);
        if (rule->is_billed &&
            plan->metered->limit.period_ns != rule->plans->metered->limit.period_ns)
            load_warn(
                loader, plan->line,
                "this plan's period differs from that of rule %s, so export the usage once in "
                "each of the shorter periods",
                rule->name);
    }
}

void load_meter(struct loader *loader, const struct node *meter, const struct node *alert_at,
                struct rule *rule)
{
    load_boolean(loader, meter, "meter", &rule->is_billed);
    if (alert_at)
        load_alerts(loader, alert_at, rule);
    const struct node *node = rule->is_billed ? meter : alert_at;
    const char *field = rule->is_billed ? "meter" : "alert_at";
    if (!node)
        return;
    if (rule->shadow)
        load_fail(loader, node->line,
                  "%s cannot go with shadow; to count without refusing, write \"overage: allow\"",
                  field);
    check_key(loader, node->line, field, rule);
    if (rule->is_billed)
        check_billing(loader, node->line, rule);
    choose_quotas(loader, node->line, field, rule);
    rule->varies_counts = true;
}
