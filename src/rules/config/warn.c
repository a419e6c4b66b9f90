#include "rules/config/config.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/numbers.h"
#include "rules/config/coverage.h"
#include "rules/request/request.h"

/* The shipped proxy configurations give up on a check after this long, and let the request in. */
#define PROXY_TIMEOUT_NS (2 * PENSTOCK_SECOND)

struct checker {
    const struct ruleset *ruleset;
    void (*warn)(void *context, const char *line);
    void *context;
    struct coverage *coverage;
};

__attribute__((format(printf, 3, 4))) static void
add_warning(const struct checker *checker, unsigned line, const char *format, ...)
{
    char cause[600];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    struct buffer text = {0};
    if (checker->ruleset->path && line)
        buffer_printf(&text, "%s:%u: ", checker->ruleset->path, line);
    buffer_printf(&text, "warning: %s", cause);
    checker->warn(checker->context, buffer_string(&text));
    buffer_free(&text);
}

static void check_unless(const struct checker *checker, unsigned line, const struct matches *unless)
{
    for (size_t i = 0; i < unless->count; i++) {
        const struct match *match = &unless->items[i];
        if (match->header_count && !match->networks.count && !match->methods.count &&
            !match->paths.count && !match->variable_count)
            add_warning(
                checker, line,
                "any client that sends the header %s is exempt, unless its value is a secret",
                match->headers[0].name.bytes);
    }
}

static uint64_t greatest_cost(const struct rule *rule)
{
    uint64_t cost = rule->cost;
    for (size_t i = 0; i < rule->costs.count; i++)
        cost = max_u64(cost, rule->costs.items[i].value);
    return cost;
}

static void check_limit_set(const struct checker *checker, const struct rule *rule,
                            const struct plan *plan)
{
    const struct plan *own = rule->plans;
    bool shares_a_count = !plan->count || !own->count || own->is_unlimited;
    for (size_t i = 0; i < plan->count; i++) {
        const penstock_limit *limit = &plan->limits[i].limit;
        shares_a_count |= limit->count == PENSTOCK_NO_LIMIT;
        char text[PENSTOCK_LIMIT_TEXT_SIZE];
        rule_limit_format(rule, limit, text);
        if (limit->count && !plan->limits[i].is_cap && !plan->limits[i].allows_overage &&
            greatest_cost(rule) > limit->capacity)
            add_warning(checker, plan->line, "rule %s costs more than %s can ever allow",
                        rule->name, text);
        const char *warning = penstock_limit_warning(limit);
        if (warning)
            add_warning(checker, plan->line, "under %s %s", text, warning);
        for (size_t j = 0; j < own->count; j++)
            shares_a_count =
                shares_a_count || penstock_limits_share_usage(limit, &own->limits[j].limit);
        const struct rule *same_name = ruleset_find(checker->ruleset, plan->limits[i].policy);
        if (same_name && same_name != rule)
            add_warning(
                checker, plan->line,
                "the RateLimit fields call %s of rule %s by the name of rule %s; rename that one",
                text, rule->name, same_name->name);
    }
    if (!shares_a_count)
        add_warning(checker, plan->line,
                    "this override has another algorithm or period than rule %s, so a key that "
                    "changes plan starts afresh",
                    rule->name);
}

static void check_coverage(const struct checker *checker, const struct rule *rule)
{
    switch (coverage_of(checker->coverage, &rule->match)) {
    case COVERED:
        break;
    case NOT_COVERED:
        add_warning(
            checker, rule->line,
            "a client can dodge rule %s by inventing keys; add a rule by ip for the same requests",
            rule->name);
        break;
    case COVERAGE_UNKNOWN:
        add_warning(
            checker, rule->line,
            "there are too many patterns to tell whether a rule by ip covers rule %s; without one, "
            "a client can dodge it by inventing keys",
            rule->name);
        break;
    }
}

static bool names_a_scheme(const struct header_match *header)
{
    for (size_t i = 0; is_authorization(header->name) && i < header->values.count; i++)
        if (!text_starts_with(header->values.items[i], TEXT("*")))
            return true;
    return false;
}

static void check_spellings(const struct checker *checker, const struct rule *rule)
{
    for (size_t i = 0; i < rule->key_parts; i++)
        if (rule->key[i].kind == SOURCE_HEADER && is_authorization(rule->key[i].name))
            add_warning(
                checker, rule->line,
                "rule %s reads Bearer and Basic in any spelling, but other schemes are compared "
                "exactly, so each spelling of those has its own quota",
                rule->name);
    for (size_t i = 0; i < rule->match.header_count; i++)
        if (names_a_scheme(&rule->match.headers[i]))
            add_warning(checker, rule->line,
                        "rule %s matches %s exactly, so another spelling of the scheme escapes it; "
                        "start the value with * in place of the scheme",
                        rule->name, rule->match.headers[i].name.bytes);
    if (rule->ignore_case && !rule_has_part_that(rule, source_is_optional) &&
        !rule_has_part(rule, SOURCE_CALLER))
        add_warning(checker, rule->line,
                    "ignore_case does nothing in rule %s; it is for header, cookie, query, var and "
                    "caller keys",
                    rule->name);
}

static void check_source(const struct checker *checker, const struct rule *rule, const char *what,
                         const struct value_source *source)
{
    if (source && source_comes_from_client(source))
        add_warning(
            checker, rule->line,
            "a client can set the %s of rule %s, unless a proxy in front replaces what it sends",
            what, rule->name);
}

static void check_terms(const struct checker *checker, const struct rule *rule)
{
    bool has_plans = false, has_months = false;
    for (const struct plan *set = rule->plans; set < rule->plans + rule->plan_count; set++) {
        has_plans |= set->name && set != rule->plans;
        for (size_t i = 0; i < set->count; i++)
            has_months |= set->limits[i].limit.calendar == PENSTOCK_CALENDAR_MONTH;
    }
    if (rule->plan_source && !has_plans)
        add_warning(checker, rule->line, "rule %s reads a plan, but has no override with a name",
                    rule->name);
    if (rule->billing_day && !has_months)
        add_warning(checker, rule->line,
                    "rule %s reads a billing day, but has no limit by the month", rule->name);
    check_source(checker, rule, "plan", rule->plan_source);
    check_source(checker, rule, "billing day", rule->billing_day);
    check_source(checker, rule, "limit", rule->limit_from);
    struct choice_cursor cursor = {0};
    for (const struct choice *choice; (choice = rule_next_choice(rule, &cursor));)
        check_source(checker, rule, cursor.list ? "priority" : "cost", choice->source);
    if (rule->final_cost && rule->final_cost->kind == SOURCE_VARIABLE)
        check_source(checker, rule, "final cost", rule->final_cost);
}

static void check_wait(const struct checker *checker, const struct rule *rule)
{
    if (rule->wait_ns >= PROXY_TIMEOUT_NS)
        add_warning(
            checker, rule->line,
            "rule %s waits 2s or more; raise the proxy's timeout past that, or it takes Penstock "
            "for dead and lets requests in",
            rule->name);
}

static void check_rule(const struct checker *checker, const struct rule *rule)
{
    if (rule_has_part(rule, SOURCE_CALLER)) {
        if (rule->wait_ns || rule->unless.count || !match_is_empty(&rule->match))
            add_warning(checker, rule->line,
                        "rule %s is for the API only, which ignores match, unless and wait",
                        rule->name);
    } else if (rule_has_part_that(rule, source_is_client_chosen)) {
        check_coverage(checker, rule);
    }
    check_spellings(checker, rule);
    check_terms(checker, rule);
    if (!checker->ruleset->is_in_host)
        check_wait(checker, rule);
    check_unless(checker, rule->line, &rule->unless);
    for (size_t i = 0; i < rule->plan_count; i++)
        check_limit_set(checker, rule, &rule->plans[i]);
}

void ruleset_warn(const struct ruleset *ruleset, void (*warn)(void *context, const char *line),
                  void *context)
{
    struct coverage coverage;
    struct checker checker = {ruleset, warn, context, &coverage};
    for (uint32_t i = 0; i < ruleset->warnings.count; i++)
        warn(context, string_table_text(&ruleset->warnings, i).bytes);
    for (size_t i = 0; i < ruleset->trusted.count; i++) {
        const struct network *network = &ruleset->trusted.items[i];
        if (network->bits == (address_is_ipv4(&network->base) ? 96 : 0))
            add_warning(&checker, 0,
                        "every address is a trusted proxy, so a client can claim to be anyone");
    }
    if (!ruleset->rule_count && ruleset->path && !ruleset->is_of_app)
        add_warning(&checker, 0, "there are no rules, so every request is allowed");
    check_unless(&checker, 0, &ruleset->unless);
    coverage_begin(&coverage, ruleset);
    for (size_t i = 0; i < ruleset->rule_count && !ruleset->rules[i].is_for_envoy; i++)
        check_rule(&checker, &ruleset->rules[i]);
    coverage_free(&coverage);
}

void ruleset_warn_of_proxies(const struct ruleset *ruleset, unsigned kinds,
                             void (*warn)(void *context, const char *line), void *context)
{
    const struct checker checker = {ruleset, warn, context, NULL};
    struct buffer reason = {0};
    for (uint32_t i = 0; kinds & PROXY_OVER_HTTP && i < ruleset->variable_names.count; i++) {
        struct text name = string_table_text(&ruleset->variable_names, i);
        add_warning(&checker, 0,
                    "the rules read var:%.*s, which only HAProxy and calls to the API can give; "
                    "have any other proxy send a header instead",
                    (int)name.size, name.bytes);
    }
    for (size_t i = 0; kinds && i < ruleset->rule_count; i++) {
        const struct rule *rule = &ruleset->rules[i];
        buffer_clear(&reason);
        unenforced_explain(unenforced_parts(ruleset, rule, kinds), &reason);
        if (reason.size)
            add_warning(&checker, rule->line, "rule %s is not enforced as written: %s", rule->name,
                        buffer_string(&reason));
        if (!rule_is_only_called(rule))
            check_wait(&checker, rule);
    }
    buffer_free(&reason);
}
