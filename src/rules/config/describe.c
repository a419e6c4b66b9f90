#include "rules/config/config.h"

#include <inttypes.h>

#include "rules/request/request.h"

static void add_duration(struct buffer *out, const char *before, int64_t ns, const char *after)
{
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    buffer_printf(out, "%s%s%s", before, penstock_duration_format(ns, text), after);
}

static void add_networks(struct buffer *out, const char *before, const struct networks *networks)
{
    for (size_t i = 0; i < networks->count; i++) {
        buffer_add(out, text_of(i ? " or " : before));
        buffer_add(out, text_of(network_text(&networks->items[i]).text));
    }
}

static void add_choices(struct buffer *out, const char *before, const struct texts *texts)
{
    for (size_t i = 0; i < texts->count; i++) {
        buffer_add(out, text_of(i ? " or " : before));
        buffer_add_printable(out, texts->items[i].size ? texts->items[i] : TEXT("/"));
    }
}

static void add_match(struct buffer *out, const struct match *match)
{
    add_choices(out, "", &match->methods);
    buffer_add(out, match->methods.count ? TEXT(" requests") : TEXT("all requests"));
    add_choices(out, " for ", &match->paths);
    add_choices(out, " on ", &match->hosts);
    add_networks(out, " from ", &match->networks);
    for (size_t i = 0; i < match->header_count; i++) {
        buffer_printf(out, " %s %s", i ? "and" : "with", match->headers[i].name.bytes);
        add_choices(out, ": ", &match->headers[i].values);
    }
    for (size_t i = 0; i < match->variable_count; i++) {
        buffer_printf(out, " %s the variable %s", i || match->header_count ? "and" : "with",
                      match->variables[i].name.bytes);
        add_choices(out, ": ", &match->variables[i].values);
    }
    for (size_t i = 0; i < match->field_count; i++) {
        buffer_printf(out, " %s the field ",
                      i || match->header_count || match->variable_count ? "and" : "with");
        buffer_add_printable(out, match->fields[i].path);
        add_choices(out, ": ", &match->fields[i].values);
    }
}

static void add_unless(struct buffer *out, const char *before, const struct matches *unless)
{
    for (size_t i = 0; i < unless->count; i++) {
        buffer_add(out, text_of(before));
        add_match(out, &unless->items[i]);
        buffer_add(out, TEXT(".\n"));
    }
}

static void add_limit_set(struct buffer *out, const struct rule *rule, const struct plan *plan)
{
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    const char *before = "";
    for (size_t i = 0; i < plan->count; i++) {
        const struct rule_limit *limit = &plan->limits[i];
        if (limit->limit.count == PENSTOCK_NO_LIMIT)
            continue;
        buffer_printf(out, "%s%s%s", before,
                      limit->is_money ? rule_limit_format(rule, &limit->limit, text)
                                      : penstock_limit_describe(&limit->limit, text),
                      limit->allows_overage ? ", which may be exceeded" : "");
        before = "; and ";
    }
    bool has_share = rule_has_auto(rule) && !plan->is_unlimited;
    if (has_share)
        buffer_printf(out, "%sa fair share of the backend", before);
    buffer_add(out, *before || has_share ? TEXT(".\n") : TEXT("no limit.\n"));
}

static void add_source(struct buffer *out, const char *before, const struct value_source *source)
{
    buffer_add(out, text_of(before));
    source_describe(source, out);
}

static void add_sentence_with(struct buffer *out, const char *before,
                              const struct value_source *source)
{
    if (!source)
        return;
    add_source(out, before, source);
    buffer_add(out, TEXT(".\n"));
}

static void add_key(struct buffer *out, const struct rule *rule)
{
    buffer_add(out, rule->key_parts ? TEXT("  For each ") : TEXT("  For all clients together"));
    for (size_t i = 0; i < rule->key_parts; i++)
        add_source(out, i ? " and " : "", &rule->key[i]);
    buffer_add(out, rule->ignore_case ? TEXT(", with A-Z read as a-z: ") : TEXT(": "));
}

static void add_choice_list(struct buffer *out, const struct rule *rule, const char *indent,
                            struct choices choices, bool are_priorities)
{
    for (const struct choice *choice = choices.items;
         choices.count && choice < choices.items + choices.count; choice++) {
        buffer_printf(out, "%s%s ", indent, choice > choices.items ? "Otherwise, for" : "For");
        add_match(out, &choice->match);
        buffer_printf(out, " the %s is ", are_priorities ? "priority" : "cost");
        add_sentence_with(out, "the ", choice->source);
        if (!choice->source && are_priorities)
            buffer_printf(out, "%s.\n", priority_names[choice->value]);
        else if (choice->measure)
            buffer_printf(out, "the %s of the usage that the response states.\n",
                          measure_names[choice->measure]);
        else if (!choice->source)
            buffer_printf(
                out, "%s.\n",
                rule_cost_format(rule, choice->value, (char[PENSTOCK_LIMIT_TEXT_SIZE]){0}));
    }
}

static void add_auto(struct buffer *out, const struct rule *rule)
{
    struct auto_bounds bounds = rule->auto_bounds;
    if (bounds.min == bounds.max) {
        buffer_printf(out, "  At most %u requests are in flight on a machine.\n", bounds.max);
    } else {
        buffer_add(out, TEXT("  The cap on requests in flight follows what the backend can do"));
        if (bounds.min > 1)
            buffer_printf(out, ", and is at least %u", bounds.min);
        if (bounds.max < AUTO_CAP_MAX)
            buffer_printf(out, "%s at most %u", bounds.min > 1 ? " and" : ", and is", bounds.max);
        buffer_add(out, TEXT(".\n"));
    }
    add_choice_list(out, rule, "  ", rule->plans->priorities, true);
    add_sentence_with(out, "  The time at which a request reached a trusted proxy is its ",
                      rule->request_start);
}

static void add_overrides(struct buffer *out, const struct rule *rule)
{
    add_sentence_with(out, "  The plan is the ", rule->plan_source);
    if (rule->plans->name)
        buffer_printf(out, "  The rule's own limit is the plan %s.\n", rule->plans->name);
    for (size_t i = 1; i < rule->plan_count; i++) {
        const struct plan *plan_number = &rule->plans[i];
        bool is_plan = rule->plan_source && plan_number->name;
        buffer_add(out, TEXT("  For "));
        if (is_plan)
            buffer_printf(out, "the plan %s%s", plan_number->name,
                          plan_number->key_count ? " and " : "");
        if (!is_plan || plan_number->key_count)
            buffer_printf(out, "%zu listed key%s", plan_number->key_count,
                          plan_number->key_count == 1 ? "" : "s");
        if (!is_plan && plan_number->name)
            buffer_printf(out, " (%s)", plan_number->name);
        buffer_add(out, TEXT(": "));
        add_limit_set(out, rule, plan_number);
        if (plan_number->priorities.items != rule->plans->priorities.items)
            add_choice_list(out, rule, "    ", plan_number->priorities, true);
    }
    add_sentence_with(out, "  A month starts on the day that is the ", rule->billing_day);
    add_sentence_with(out, "  A client's own limit is the ", rule->limit_from);
}

static void add_statuses(struct buffer *out, const char *before, const struct status_set *set)
{
    for (unsigned status = STATUS_MIN; set && status <= STATUS_MAX; status++) {
        unsigned run = 0;
        while (run < 100 && status_set_has(set, status + run))
            run++;
        if (!run)
            continue;
        bool is_class = run == 100 && status % 100 == 0;
        buffer_printf(out, "%s%u%s", before, is_class ? status / 100 : status,
                      is_class ? "xx" : "");
        status += is_class ? 99 : 0;
        before = " or ";
    }
    buffer_add(out, set ? TEXT(".\n") : TEXT(""));
}

static void add_costs(struct buffer *out, const struct rule *rule)
{
    if (rule->cost != 1)
        buffer_printf(out, "  A request costs %s.\n",
                      rule_cost_format(rule, rule->cost, (char[PENSTOCK_LIMIT_TEXT_SIZE]){0}));
    add_choice_list(out, rule, "  ", rule->costs, false);
    add_statuses(out, "  The cost is given back if the status is ", rule->refund_on);
    add_statuses(out, "  A request counts only if its status is ", rule->count_on);
    add_sentence_with(out, "  After the response, the cost is corrected to its ", rule->final_cost);
}

static void add_meter(struct buffer *out, const struct rule *rule)
{
    char text[AMOUNT_TEXT_SIZE];
    if (rule->is_billed)
        buffer_add(out, TEXT("  Each client's usage is kept for 14 periods.\n"));
    for (size_t i = 0; i < rule->alert_count; i++)
        buffer_printf(
            out, "%s%s%%%s", i ? " and " : "  An event is raised at ",
            amount_format(rule->alert_shares[i] * (100 * AMOUNT_UNIT / PENSTOCK_WHOLE_SHARE), text),
            i + 1 < rule->alert_count ? "" : " of the limit.\n");
}

static void add_refusal(struct buffer *out, const struct rule *rule)
{
    static const char *const on_error[] = {
        [PENSTOCK_ON_ERROR_LOCAL] = "each process counts by itself",
        [PENSTOCK_ON_ERROR_ALLOW] = "the rule allows every request",
        [PENSTOCK_ON_ERROR_DENY] = "the rule refuses every request"};
    if (rule->refusal.status != 429 || rule->refusal.body.bytes)
        buffer_printf(out, "  A refusal has the status %" PRIu64 "%s.\n", rule->refusal.status,
                      rule->refusal.body.bytes ? " and the file's own body" : "");
    if (rule->hidden)
        buffer_add(out, TEXT("  The rule is never named to a client.\n"));
    if (rule->on_error)
        buffer_printf(out, "  While the store fails, %s.\n", on_error[rule->on_error]);
}

static void add_rule(struct buffer *out, const struct ruleset *ruleset, const struct rule *rule)
{
    static const char *const if_missing[] = {"is counted by its address", "is not counted"};
    bool by_caller = rule_has_part(rule, SOURCE_CALLER);
    buffer_printf(out, "\n%s%s: ", rule->name,
                  rule->shadow ? " (shadow: counted, never enforced)" : "");
    if (rule->is_for_envoy)
        buffer_add(out, TEXT("Envoy's calls"));
    else if (by_caller)
        buffer_add(out, TEXT("calls to the API only"));
    else
        add_match(out, &rule->match);
    buffer_add(out, TEXT(".\n"));
    add_unless(out, "  Except ", &rule->unless);
    if (rule->is_for_envoy && rule->plan_count > 1) {
        buffer_add(out, TEXT("  For a descriptor that brings its own limit: that limit.\n"));
        return;
    }
    add_key(out, rule);
    add_limit_set(out, rule, rule->plans);
    if (rule_has_auto(rule))
        add_auto(out, rule);
    add_overrides(out, rule);
    add_costs(out, rule);
    add_meter(out, rule);
    bool may_lack_key = !by_caller && rule_has_part_that(rule, source_is_optional);
    if (may_lack_key && rule->if_missing == MISSING_DENY)
        buffer_printf(out, "  A request without the key gets %u.\n",
                      missing_key_status(ruleset, rule));
    else if (may_lack_key)
        buffer_printf(out, "  A request without the key %s.\n", if_missing[rule->if_missing]);
    if (rule->wait_ns)
        add_duration(out, "  A request is held for up to ", rule->wait_ns,
                     " before it is refused.\n");
    add_refusal(out, rule);
}

static void add_default_store(struct buffer *out, const char *name)
{
    struct buffer folder = {0};
    penstock_error error;
    buffer_add(out, TEXT("Counts will be kept in "));
    if (state_folder_choose(&folder, NULL, &error)) {
        buffer_add_printable(out, buffer_text(&folder));
        buffer_printf(out, "/%s", name);
    } else {
        buffer_printf(out, "shared memory, since %s", error.message);
    }
    if (!text_equal(buffer_text(&folder), TEXT(SYSTEM_STATE_FOLDER)))
        buffer_add(out, TEXT(" (under nginx, in " SYSTEM_STATE_FOLDER ")"));
    buffer_add(out, TEXT(".\n"));
    buffer_free(&folder);
}

/* A store's URL is never shown, since it may hold a password. */
static void add_settings(struct buffer *out, const struct ruleset *ruleset)
{
    if (ruleset->client_header.size)
        buffer_printf(
            out,
            "The client's address is read from %s, unless the last hop of X-Forwarded-For "
            "is not trusted.\n",
            ruleset->client_header.bytes);
    if (ruleset->default_store)
        add_default_store(out, ruleset->default_store);
    if (ruleset->store_variable)
        buffer_printf(out, "The store's URL comes from the environment variable %s%s.\n",
                      ruleset->store_variable,
                      store_url_variable(ruleset->store).size ? ", which is not set here" : "");
    const struct customers *customers = ruleset->customers;
    if (customers) {
        buffer_printf(out, "%s lists %" PRIu32 " key%s of customers. ", customers->path,
                      customers->key_hashes.count, customers->key_hashes.count == 1 ? "" : "s");
        for (size_t i = 0; i < customers->by_count; i++)
            add_source(out, i ? ", or else its " : "A request's key is its ", &customers->by[i]);
        buffer_add(out, TEXT(".\n"));
    }
    if (ruleset->watch)
        buffer_add(out, TEXT("A server reloads these rules by itself when their files change.\n"));
    switch (ruleset->ratelimit_headers) {
    case RATELIMIT_DRAFT_10:
        break;
    case RATELIMIT_DRAFT_12:
        buffer_add(out, TEXT("Answers carry the RateLimit fields of draft 12.\n"));
        break;
    case RATELIMIT_NONE:
        buffer_add(out, TEXT("Answers carry no RateLimit or RateLimit-Policy field.\n"));
        break;
    }
    if (ruleset->x_ratelimit_headers)
        buffer_add(out, TEXT("Answers carry X-RateLimit-Limit, -Remaining and -Reset.\n"));
}

void ruleset_describe(const struct ruleset *ruleset, FILE *out)
{
    struct buffer text = {0};
    buffer_printf(&text, "%s has %zu rule%s.\n",
                  ruleset->path ? ruleset->path : "The configuration", ruleset->rule_count,
                  ruleset->rule_count == 1 ? "" : "s");
    add_networks(&text, "Forwarding headers are believed from ", &ruleset->trusted);
    buffer_add(&text,
               ruleset->trusted.count ? TEXT(".\n") : TEXT("No address is a trusted proxy.\n"));
    add_settings(&text, ruleset);
    if (ruleset->webhook) {
        buffer_add(&text, TEXT("penstock serve posts events to a webhook at "));
        buffer_add_printable(&text, webhook_host(text_of(ruleset->webhook)));
        buffer_add(&text, TEXT(".\n"));
    }
    add_unless(&text, "Exempt from every rule: ", &ruleset->unless);
    for (size_t i = 0; i < ruleset->rule_count; i++)
        add_rule(&text, ruleset, &ruleset->rules[i]);
    fputs(buffer_string(&text), out);
    buffer_free(&text);
}
