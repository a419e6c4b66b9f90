/* Banning, unbanning and resetting by hand, from a command, the page or the API. Keys are reached
 * by their fingerprints, since that may be all that an operator knows. */
#include "base/clock.h"
#include "fleet/events.h"
#include "fleet/oncall/call.h"

struct subject subject_of(const struct ruleset *ruleset, const struct rule *rule, struct text key)
{
    struct subject subject = {
        rule, .client = {key_fingerprint(rule, key), .name = key_public_name(ruleset, rule, key)},
        .sharing = key_sharing(ruleset, rule, key),
        .has_billed_key = rule->is_billed && rule->meter && key.size <= PENSTOCK_METER_KEY_MAX};
    subject.billed_key_size = subject.has_billed_key ? key.size : 0;
    write_text(subject.billed_key, (struct text){key.bytes, subject.billed_key_size});
    return subject;
}

bool decide_in_store(penstock_operation operation, const penstock_check *checks, size_t count,
                     penstock_decision *each, penstock_error *error)
{
    penstock_decision all;
    penstock_status status = penstock_decide(operation, checks, count, PENSTOCK_NOW, &all, each);
    if (status == PENSTOCK_OK && !(all.flags & PENSTOCK_FLAG_DEGRADED))
        return true;
    store_describe_failure(penstock_get_store(checks->limiter),
                           status == PENSTOCK_OK ? PENSTOCK_UNAVAILABLE : status, error);
    error->status = status == PENSTOCK_OK && operation != PENSTOCK_PEEK ? PENSTOCK_PENDING
                                                                        : PENSTOCK_UNAVAILABLE;
    return false;
}

struct matched_rule subject_matched(const struct subject *subject, const struct plan *plan)
{
    return (struct matched_rule){.rule = subject->rule,
                                 .plan = plan,
                                 .limit_count = plan->count,
                                 .cost = subject->rule->cost,
                                 .check_flags = PENSTOCK_CHECK_FINGERPRINT,
                                 .billing_day = subject->billing_day,
                                 .own_limit = plan == subject->plan ? subject->own_limit
                                                                    : (struct own_limit){0},
                                 .is_protected = subject->is_protected};
}

bool subject_decide(const struct subject *subject, const struct plan *plan,
                    penstock_operation operation, penstock_decision *each, penstock_error *error)
{
    penstock_check checks[PENSTOCK_GROUP_MAX];
    struct text key = {(const char *)&subject->client.fingerprint, sizeof(uint64_t)};
    struct matched_rule matched = subject_matched(subject, plan);
    matched_write_checks_on(key, &matched, operation, checks);
    bool ok = !plan->count || decide_in_store(operation, checks, plan->count, each, error);
    if (ok && subject->rule->varies_counts)
        matched_correct_results(&matched, operation, each);
    size_t settled = operation == PENSTOCK_RESET && subject->rule->is_measured
                         ? matched_keep_settled(&matched, checks)
                         : 0;
    if (settled)
        penstock_decide(operation, checks, settled, PENSTOCK_NOW, NULL, NULL);
    return ok;
}

/* A ban is kept for the rule's name, so any one of its limiters reaches it. */
static bool change_ban(const struct change *change, struct subject *subject, penstock_error *error)
{
    bool bans = change->kind == ACTION_BAN;
    penstock_check check = check_for(subject->rule->limiter, &subject->client);
    check.flags |= subject->is_protected ? PENSTOCK_CHECK_PROTECTED : 0;
    check.ban_ns = change->duration_ns;
    penstock_decision decision;
    bool ok = decide_in_store(bans ? PENSTOCK_BAN : PENSTOCK_UNBAN, &check, 1, &decision, error);
    subject->has_changed =
        ok && decision.flags & (bans ? PENSTOCK_FLAG_BAN_STARTED : PENSTOCK_FLAG_FOUND);
    return ok;
}

/* A change that this machine has kept for a store that is away is made whole. */
static bool may_go_on(bool ok, const penstock_error *error)
{
    return ok || error->status == PENSTOCK_PENDING;
}

static bool reset(const struct change *change, struct subject *subject, penstock_error *error)
{
    const struct plan *plan = plan_in_force(change->grants, subject), *end = plan + 1;
    if (is_plan_unknown(change->grants, subject)) {
        plan = subject->rule->plans;
        end = plan + subject->rule->plan_count;
    }
    bool ok = true;
    for (penstock_decision each[PENSTOCK_GROUP_MAX]; may_go_on(ok, error) && plan < end; plan++) {
        ok &= subject_decide(subject, plan, PENSTOCK_RESET, each, error);
        subject->has_changed |=
            ok && plan->count && penstock_combine(each, plan->count).flags & PENSTOCK_FLAG_FOUND;
    }
    if (subject->has_changed && subject->has_billed_key) {
        struct matched_rule matched = subject_matched(subject, subject->plan);
        matched_meter_reset(NULL, &matched,
                            (struct text){subject->billed_key, subject->billed_key_size});
    }
    return ok;
}

void change_note(const struct change *change, struct subject *subject, const struct plan *plan,
                 action_array *done)
{
    struct action action = {subject->client, short_text_of(text_of(subject->rule->name)),
                            change->kind, wall_clock_ns(),
                            .duration_ns = (uint64_t)change->duration_ns};
    if (change->kind == ACTION_GRANT || change->kind == ACTION_REVOKE)
        action.time_ns = grants_next_time_ns(change->grants, subject->client.fingerprint);
    action.client.plan = short_text_of(plan_name(subject->rule, plan));
    if (!change->names_clients)
        action.client.name = (struct short_text){0};
    array_add(done, action);
    subject->has_changed = true;
}

static bool log_bans(penstock_store *store, const action_array *done, penstock_error *error)
{
    struct event_batch batch = {0};
    for (const struct action *action = done->items; action < done->items + done->count; action++)
        if (action->kind == ACTION_BAN)
            event_batch_add(&batch, &(struct logged_event){
                                        EVENT_BAN_STARTED, event_new_id(), action->time_ns,
                                        short_text(&action->rule), short_text(&action->client.name),
                                        .until_ns = action_until_ns(action)});
    return event_batch_append(&batch, store, error);
}

bool actions_announce(penstock_store *store, const action_array *done, penstock_error *error)
{
    if (done->failed || !done->count)
        return !done->failed || pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    ARRAY_OF(struct listed_ban) bans = {0};
    for (const struct action *action = done->items; action < done->items + done->count; action++)
        if (action->kind == ACTION_BAN)
            array_add(&bans,
                      (struct listed_ban){action->client, action->rule, action_until_ns(action)});
    bool ok = actions_publish(store, done->items, done->count, error);
    if (bans.failed)
        ok = pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    else if (bans.count)
        ok = bans_publish(store, bans.items, bans.count, error) && log_bans(store, done, error) &&
             ok;
    array_free(&bans);
    return ok;
}

bool oncall_change(const struct change *change, struct subject *subjects, size_t count,
                   penstock_error *error)
{
    action_array done = {0};
    penstock_error cause;
    bool ok = true;
    for (struct subject *subject = subjects; may_go_on(ok, error) && subject < subjects + count;
         subject++) {
        ok &= subject->is_spared ||
              (change->kind == ACTION_RESET ? reset : change_ban)(change, subject, error);
        if (subject->has_changed && !change->is_private)
            change_note(change, subject, subject->plan, &done);
    }
    if (!ok && error->status == PENSTOCK_PENDING) {
        cause = *error;
        pk_fail(error, PENSTOCK_UNAVAILABLE,
                "so far this is done only on this machine, which will tell the store when it is "
                "back: %s",
                cause.message);
    }
    penstock_store *store = penstock_get_store(subjects->rule->limiter);
    if (penstock_store_sync(store, &cause) != PENSTOCK_OK)
        pk_fail(change->warning, cause.status, "it is done, but a power cut may undo it: %s",
                cause.message);
    if (!actions_announce(store, &done, &cause))
        pk_fail(change->warning, cause.status, "it is done, but others are not told of it: %s",
                cause.message);
    array_free(&done);
    return ok;
}
