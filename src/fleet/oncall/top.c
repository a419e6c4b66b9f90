/* Each rule's traffic, and its most refused clients. */
#include <stdlib.h>

#include "fleet/oncall/call.h"
#include "rules/config/config.h"

enum {
    CLIENTS_MAX = 10000
};

struct refused_client {
    struct hitter hitter;
    const struct rule_activity *rule;
    uint64_t at_most;
};

struct top {
    const struct ruleset *ruleset;
    struct activity *activity;
    struct text only_rule;
    bool is_shadow, has_history;
    bool has_unlisted; /* clients were refused whom `clients` lacks */
    json_t *rules;
    ARRAY_OF(struct refused_client) clients;
};

/* A client that was seen far less often than it may have been missed is only there by chance, and
 * is left out unless it may have 1% of the refusals. */
static void add_clients(struct top *top, struct rule_activity *rule)
{
    struct heavy_hitters all = {0};
    for (uint64_t ago = 0; ago < HITTER_MINUTES; ago++)
        heavy_hitters_merge(
            &all, activity_hitters(top->activity, rule, activity_minute(top->activity) - ago));
    heavy_hitters_trim(&all, HITTERS_MAX);
    for (size_t i = 0; i < all.listed.count; i++) {
        const struct hitter *hitter = &all.listed.items[i];
        uint64_t at_most = hitter_at_most(&all, hitter);
        if (hitter->seen >= at_most / 2 || at_most >= all.total / 100)
            array_add(&top->clients, (struct refused_client){*hitter, rule, at_most});
    }
    top->has_unlisted |= all.floor > 0;
    array_free(&all.listed);
}

static json_t *limits_of(const struct rule *rule)
{
    json_t *limits = json_array();
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    for (size_t i = 0; rule && i < rule->plans->count; i++)
        add_item(&limits,
                 json_string(rule_limit_format(rule, &rule->plans->limits[i].limit, text)));
    if (rule && rule_has_auto(rule))
        add_item(&limits, json_string(auto_bounds_format(rule->auto_bounds, text)));
    return limits;
}

/* NULL for a rule without an automatic cap. */
static json_t *caps_of(const struct top *top, const struct rule_activity *rule)
{
    const struct rule *own = ruleset_find(top->ruleset, short_text(&rule->name));
    struct cap_totals totals = activity_caps(top->activity, rule);
    if (!totals.machines && !(own && rule_has_auto(own)))
        return NULL;
    return json_pack("{sI sI so sI sI so}", "machines", json_count(totals.machines), "limiting",
                     json_count(totals.limiting), "cap",
                     totals.cap ? json_integer(json_count(totals.cap)) : json_null(), "in_flight",
                     json_count(totals.in_flight), "queued", json_count(totals.queued), "latency",
                     totals.latency_ns ? json_real((double)totals.latency_ns / 1e9) : json_null());
}

static void add_rule(struct top *top, struct rule_activity *rule)
{
    uint64_t allowed = 0, refused = 0;
    json_t *history = top->has_history ? json_array() : NULL;
    for (uint64_t ago = COUNTED_MINUTES; ago-- > 0;) {
        const struct minute_counts *counts =
            activity_counts(top->activity, rule, activity_minute(top->activity) - ago);
        if (history)
            add_item(&history,
                     json_pack("[II]", json_count(counts->allowed), json_count(counts->refused)));
        allowed = add_capped(allowed, ago < HITTER_MINUTES ? counts->allowed : 0);
        refused = add_capped(refused, ago < HITTER_MINUTES ? counts->refused : 0);
    }
    struct text name = short_text(&rule->name);
    add_item(&top->rules,
             json_pack("{so sb so sI sI so* so*}", "rule", printable_or_null(name), "shadow",
                       rule->is_shadow, "limits", limits_of(ruleset_find(top->ruleset, name)),
                       "allowed", json_count(allowed), "refused", json_count(refused), "history",
                       history, "auto", caps_of(top, rule)));
    add_clients(top, rule);
}

static bool is_wanted(const struct top *top, struct text name, bool is_shadow)
{
    return is_shadow == top->is_shadow &&
           (!top->only_rule.bytes || text_equal(name, top->only_rule));
}

/* Our own rules come first and in their order, even if they are idle. Then come other nodes'. */
static void add_rules(struct top *top)
{
    const struct ruleset *ruleset = top->ruleset;
    for (const struct rule *own = ruleset->rules; own < ruleset->rules + ruleset->rule_count;
         own++) {
        struct rule_activity *rule =
            activity_find_rule(top->activity, text_of(own->name), own->shadow);
        struct rule_activity idle = {short_text_of(text_of(own->name)), .is_shadow = own->shadow};
        if (is_wanted(top, text_of(own->name), own->shadow))
            add_rule(top, rule ? rule : &idle);
    }
    for (size_t i = 0; i < top->activity->rules.count; i++) {
        struct rule_activity *rule = top->activity->rules.items[i];
        const struct rule *own = ruleset_find(ruleset, short_text(&rule->name));
        if (is_wanted(top, short_text(&rule->name), rule->is_shadow) &&
            (!own || own->shadow != rule->is_shadow) &&
            rule->last_minute + COUNTED_MINUTES > activity_minute(top->activity))
            add_rule(top, rule);
    }
}

static int most_refused_first(const void *a, const void *b)
{
    const struct refused_client *first = a, *second = b;
    return first->at_most == second->at_most ? client_compare(a, b)
                                             : compare_u64(second->at_most, first->at_most);
}

static json_t *list_clients(struct top *top, uint64_t limit)
{
    json_t *rows = top->clients.failed ? NULL : json_array();
    if (top->clients.count)
        qsort(top->clients.items, top->clients.count, sizeof *top->clients.items,
              most_refused_first);
    for (size_t i = 0; i < min_u64(top->clients.count, limit); i++) {
        const struct refused_client *client = &top->clients.items[i];
        uint64_t at_least = min_u64(client->hitter.seen, client->at_most);
        uint64_t idle_s =
            sub_floored(top->activity->now_ns / PENSTOCK_SECOND, client->hitter.last_s);
        add_item(&rows,
                 client_row(short_text(&client->rule->name), &client->hitter.client,
                            json_pack("{sI sb sI sI}", "refused", json_count(client->at_most),
                                      "exact", at_least == client->at_most, "at_least",
                                      json_count(at_least), "last_refused", json_count(idle_s))));
    }
    return rows;
}

static json_t *count_requests(struct activity *activity)
{
    uint64_t allowed = 0, refused = 0;
    for (uint64_t ago = 0; ago < HITTER_MINUTES; ago++) {
        const struct minute_counts *counts =
            activity_requests(activity, activity_minute(activity) - ago);
        allowed = add_capped(allowed, counts->allowed);
        refused = add_capped(refused, counts->refused);
    }
    return json_pack("{sI sI}", "allowed", json_count(allowed), "refused", json_count(refused));
}

static json_t *describe(const struct call *call, struct top *top, uint64_t limit)
{
    const struct rule *own = ruleset_find(call->ruleset, top->only_rule);
    struct rule_activity *enforced = activity_find_rule(top->activity, top->only_rule, false);
    if (top->only_rule.bytes && !own && !enforced &&
        !activity_find_rule(top->activity, top->only_rule, true)) {
        pk_fail(call->error, PENSTOCK_INVALID, "there is no rule %s",
                pk_quote_part(top->only_rule.bytes, top->only_rule.size).text);
        return NULL;
    }
    top->is_shadow |= top->only_rule.bytes && (own ? own->shadow : !enforced);
    top->rules = json_array();
    add_rules(top);
    uint64_t now_s = top->activity->now_ns / PENSTOCK_SECOND;
    return json_pack("{so sI sb so so sb sI sI sb sb sb sb}", "clients", list_clients(top, limit),
                     "more", json_count(sub_floored(top->clients.count, limit)), "unlisted",
                     top->has_unlisted, "requests", count_requests(top->activity), "rules",
                     top->rules, "shadow", top->is_shadow, "time", json_count(now_s), "window",
                     json_count((HITTER_MINUTES - 1) * UINT64_C(60) + now_s % 60), "recording",
                     call->ruleset->record_activity, "name_clients",
                     rules_name_clients(call->oncall->rules, call->ruleset) ||
                         rules_own_names(call->oncall->rules, call->ruleset),
                     "metering", ruleset_is_billed(call->ruleset), "complete",
                     !call->oncall->is_damaged && !top->activity->lacks_rules);
}

json_t *call_top(const struct call *call)
{
    struct top top = {call->ruleset, .only_rule = text_in(member(call->request, "rule"))};
    uint64_t limit;
    if (!has_only(call->request, "the query", "rule, shadow, history, limit", call->error) ||
        !call_flag(call, "shadow", &top.is_shadow) ||
        !call_flag(call, "history", &top.has_history) || !call_limit(call, &limit))
        return NULL;
    top.activity = activity_lock(call->oncall, call->error);
    if (!top.activity)
        return NULL;
    json_t *answer = describe(call, &top, min_u64(limit, CLIENTS_MAX));
    activity_unlock(call->oncall);
    array_free(&top.clients);
    return answer;
}
