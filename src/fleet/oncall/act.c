/* The commands about one client: status, unban, ban, reset and grant. Each answers with the
 * client's status afterwards. */
#include "base/clock.h"
#include "fleet/oncall/call.h"

struct act {
    const struct call *call;
    struct grants grants;
    subject_array subjects;
    struct change change;
    action_array done; /* of grants */
    penstock_error warning;
};

/* ---- Status --------------------------------------------------------------------------------- */

static json_t *describe_limit(const struct subject *subject, const struct rule_limit *limit,
                              penstock_limit shown, const penstock_decision *decision)
{
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    return json_pack("{ss ss ss so so sb so so}", "name", limit->policy.bytes, "limit",
                     rule_limit_format(subject->rule, &shown, text), "verdict",
                     verdict_name(decision->verdict), "remaining",
                     limit->is_money ? json_real((double)decision->remaining / AMOUNT_UNIT)
                                     : json_integer(json_count(decision->remaining)),
                     "retry_after", seconds_or_null(decision->retry_after_ns), "banned",
                     (decision->flags & PENSTOCK_FLAG_BANNED) != 0, "next",
                     seconds_or_null(decision->next_ns), "reset",
                     seconds_or_null(decision->reset_ns));
}

static json_t *describe_grant(const struct act *act, const struct subject *subject)
{
    const struct action *grant = grants_find(&act->grants, subject->client.fingerprint);
    if (!grant || !rule_find_plan(subject->rule, short_text(&grant->client.plan)))
        return json_null();
    int64_t left_ns = capped_i64(sub_floored(action_until_ns(grant), wall_clock_ns()));
    return json_pack("{so so}", "plan", printable_or_null(short_text(&grant->client.plan)),
                     "remaining", seconds_or_null(left_ns));
}

static json_t *describe_sharing(struct sharing sharing)
{
    if (!sharing.is_shared)
        return json_null();
    return json_pack("{so}", "customers",
                     sharing.customers ? json_integer(json_count(sharing.customers)) : json_null());
}

static json_t *list_plans(const struct rule *rule)
{
    json_t *plans = json_array();
    for (size_t i = 0; rule->plan_count > 1 && i < rule->plan_count; i++)
        if (rule->plans[i].name)
            add_item(&plans, json_string(rule->plans[i].name));
    return plans;
}

static json_t *describe_limits(const struct act *act, const struct subject *subject,
                               const struct plan *set, bool *is_banned)
{
    penstock_decision each[PENSTOCK_GROUP_MAX];
    if (!subject_decide(subject, set, PENSTOCK_PEEK, each, act->call->error))
        return NULL;
    *is_banned |= set->count && each[0].flags & PENSTOCK_FLAG_BANNED;
    json_t *limits = json_array();
    struct matched_rule matched = subject_matched(subject, set);
    for (size_t i = 0; i < set->count; i++)
        if (matched_limit(&matched, i).count != PENSTOCK_NO_LIMIT)
            add_item(&limits, describe_limit(subject, &set->limits[i], matched_limit(&matched, i),
                                             &each[i]));
    return limits;
}

/* What the client has left under each plan that a request could name. */
static json_t *describe_each_plan(const struct act *act, const struct subject *subject,
                                  bool *is_banned)
{
    const struct rule *rule = subject->rule;
    json_t *plans = json_array();
    for (const struct plan *set = rule->plans; plans && set < rule->plans + rule->plan_count; set++)
        if (set->name || set == rule->plans)
            add_item(&plans, json_pack("{ss? so}", "plan", set->name, "limits",
                                       describe_limits(act, subject, set, is_banned)));
    return plans;
}

static json_t *describe(const struct act *act, const struct subject *subject)
{
    const struct plan *set = plan_in_force(&act->grants, subject);
    bool is_banned = false, is_unknown = is_plan_unknown(&act->grants, subject);
    json_t *limits = is_unknown ? json_array() : describe_limits(act, subject, set, &is_banned);
    json_t *by_plan = is_unknown ? describe_each_plan(act, subject, &is_banned) : json_null();
    return client_row(
        text_of(subject->rule->name), &subject->client,
        json_pack("{ss? sb so so sb so so so sb}", "plan", is_unknown ? NULL : set->name, "banned",
                  is_banned, "limits", limits, "by_plan", by_plan, "shadow", subject->rule->shadow,
                  "grant", describe_grant(act, subject), "plans", list_plans(subject->rule),
                  "shared", describe_sharing(subject->sharing), "changed", subject->has_changed));
}

static json_t *describe_all(const struct act *act)
{
    json_t *rows = json_array();
    for (size_t i = 0; rows && i < act->subjects.count; i++)
        add_item(&rows, describe(act, &act->subjects.items[i]));
    return json_pack("{so so*}", "rules", rows, "warning",
                     act->warning.status ? printable_or_null(text_of(act->warning.message)) : NULL);
}

/* ---- Acting --------------------------------------------------------------------------------- */

/* Unless its rule is named, an action spares shadow rules, and keys that other clients share. */
static bool is_meant(const struct act *act, const struct subject *subject)
{
    return member(act->call->request, "rule") || (!subject->rule->shadow && !subject->is_implied);
}

static bool is_spared(const struct act *act, const struct subject *subject)
{
    if (act->change.kind == ACTION_UNBAN && !subject->rule->shadow)
        return false;
    bool is_unlimited =
        !plan_in_force(&act->grants, subject)->count && !is_plan_unknown(&act->grants, subject);
    return !is_meant(act, subject) || (act->change.kind == ACTION_BAN && is_unlimited);
}

static bool change(struct act *act, enum action_kind kind)
{
    const struct call *call = act->call;
    bool is_dry_run, has_any = false;
    act->change.kind = kind;
    if (!call_flag(call, "dry_run", &is_dry_run) ||
        (kind == ACTION_BAN && !read_duration(member(call->request, "for"),
                                              "a ban needs \"for\": a duration such as \"15min\"",
                                              &act->change.duration_ns, call->error)))
        return false;
    for (size_t i = 0; i < act->subjects.count; i++) {
        struct subject *subject = &act->subjects.items[i];
        subject->is_spared = is_spared(act, subject);
        subject->has_changed = is_dry_run && !subject->is_spared;
        has_any |= !subject->is_spared;
    }
    if (kind == ACTION_BAN && !has_any)
        return pk_fail(call->error, PENSTOCK_INVALID,
                       "this client cannot be banned, since no rule "
                       "that is enforced limits them alone; name a rule");
    bool ok = is_dry_run ||
              oncall_change(&act->change, act->subjects.items, act->subjects.count, call->error);
    if (ok && !is_dry_run && !act->warning.status)
        grant_poller_catch_up(call->oncall->rules);
    return ok;
}

static bool fail_for_plan(const struct act *act, struct text plan)
{
    struct buffer known = {0};
    for (const struct subject *at = act->subjects.items;
         at < act->subjects.items + act->subjects.count; at++)
        for (size_t i = 1; i < at->rule->plan_count; i++)
            if (at->rule->plans[i].name)
                buffer_printf(&known, "%s%s (rule %s)", known.size ? ", " : "",
                              at->rule->plans[i].name, at->rule->name);
    pk_fail(act->call->error, PENSTOCK_INVALID,
            "none of this client's own rules has the plan %s; %s%s",
            pk_quote_part(plan.bytes, plan.size).text,
            known.size ? "there is " : "a plan is one of a rule's overrides that has a name",
            buffer_string(&known));
    buffer_free(&known);
    return false;
}

static bool note_grants(struct act *act)
{
    const struct call *call = act->call;
    struct text name = text_in(member(call->request, "plan"));
    size_t count = act->grants.granted.count;
    if (!name.size)
        return pk_fail(call->error, PENSTOCK_INVALID,
                       "a grant needs \"plan\", the name of an override");
    if (!read_duration(member(call->request, "for"),
                       "a grant needs \"for\": a duration such as \"2h\"", &act->change.duration_ns,
                       call->error))
        return false;
    for (size_t i = 0; i < act->subjects.count; i++) {
        struct subject *subject = &act->subjects.items[i];
        const struct plan *plan = rule_find_plan(subject->rule, name);
        if (!plan || !is_meant(act, subject))
            continue;
        change_note(&act->change, subject, plan, &act->done);
        count += !grants_find(&act->grants, subject->client.fingerprint);
    }
    if (count > GRANTS_MAX && count > act->grants.granted.count)
        return pk_fail(call->error, PENSTOCK_FULL,
                       "the list of grants is full, with %d; revoke "
                       "some, or put the plans in the customers file",
                       GRANTS_MAX);
    return act->done.count || act->done.failed || fail_for_plan(act, name);
}

static bool grant(struct act *act)
{
    const struct call *call = act->call;
    penstock_error cause;
    bool revokes;
    if (!call_flag(call, "revoke", &revokes))
        return false;
    act->change.kind = revokes ? ACTION_REVOKE : ACTION_GRANT;
    if (!revokes && !note_grants(act))
        return false;
    if (revokes && (member(call->request, "plan") || member(call->request, "for")))
        return pk_fail(call->error, PENSTOCK_INVALID,
                       "\"revoke\" ends a grant, so it takes no \"plan\" or \"for\"");
    for (size_t i = 0; revokes && i < act->subjects.count; i++) {
        struct subject *subject = &act->subjects.items[i];
        if (is_meant(act, subject) && grants_find(&act->grants, subject->client.fingerprint))
            change_note(&act->change, subject, subject->plan, &act->done);
    }
    if (!actions_announce(penstock_rules_store(call->oncall->rules), &act->done, &cause))
        return pk_fail(call->error, PENSTOCK_UNAVAILABLE, "the change %s been stored: %s",
                       cause.status == PENSTOCK_TIMED_OUT ? "may or may not have" : "has not",
                       cause.message);
    grant_poller_catch_up(call->oncall->rules);
    grants_free(&act->grants);
    return call_fetch_grants(call, &act->grants);
}

/* A ban must be possible to lift even if the grants cannot be read. */
static bool fetch_grants(struct act *act, enum oncall_command command)
{
    struct call lenient = *act->call;
    lenient.error = command == ONCALL_GRANT ? lenient.error : &act->warning;
    return call_fetch_grants(&lenient, &act->grants) || command != ONCALL_GRANT;
}

json_t *call_on_client(const struct call *call, enum oncall_command command)
{
    struct act act = {.call = call};
    act.change =
        (struct change){.grants = &act.grants,
                        .names_clients = rules_name_clients(call->oncall->rules, call->ruleset),
                        .warning = &act.warning};
    const char *fields = command == ONCALL_GRANT
                             ? "ip, key, fingerprint, rule, vars, plan, for, revoke"
                         : command == ONCALL_BAN ? "ip, key, fingerprint, rule, vars, for, dry_run"
                         : command == ONCALL_STATUS ? "ip, key, fingerprint, rule, vars, plan"
                                                    : "ip, key, fingerprint, rule, vars";
    const json_t *plan = command == ONCALL_STATUS ? member(call->request, "plan") : NULL;
    bool ok = has_only(call->request, "the body", fields, call->error) &&
              fetch_grants(&act, command) && find_subjects(call, &act.grants, plan, &act.subjects);
    struct client_names *names = rules_own_names(call->oncall->rules, call->ruleset);
    for (size_t i = 0; names && command != ONCALL_STATUS && i < act.subjects.count; i++)
        client_names_note(names, &act.subjects.items[i].client);
    ok = ok && (command != ONCALL_UNBAN || change(&act, ACTION_UNBAN)) &&
         (command != ONCALL_BAN || change(&act, ACTION_BAN)) &&
         (command != ONCALL_RESET || change(&act, ACTION_RESET)) &&
         (command != ONCALL_GRANT || grant(&act));
    json_t *answer = ok ? describe_all(&act) : NULL;
    grants_free(&act.grants);
    array_free(&act.subjects);
    array_free(&act.done);
    return answer;
}
