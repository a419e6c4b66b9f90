#include "redis/local_state.h"

#include "core/group.h"

/* An answer that is older than the last by more than this comes from a clock that was set back. */
#define OVERTAKEN_MAX_NS (5 * (uint64_t)PENSTOCK_SECOND)

/* ---- Calls ---------------------------------------------------------------------------------- */

struct local_entry *pk_local_add_call(struct local_state *local, const struct local_entry *subject)
{
    struct local_table *table = &local->table;
    struct entry_id id = {subject->key_hash, subject->name_hash, ++table->header->facts.last_call,
                          ENTRY_CALL, false};
    while (pk_local_find(table, id))
        id.detail = ++table->header->facts.last_call;
    struct local_entry *call = pk_local_obtain(table, id, subject->is_lasting);
    if (!call)
        return NULL;
    call->seen_ns = table->now_ns;
    call->count = subject->count;
    call->capacity = subject->capacity;
    call->is_calendar = subject->is_calendar;
    call->call.subject_detail = subject->detail;
    call->call.subject_type = subject->type;
    return call;
}

static uint64_t wiped_ns_of(const struct local_state *local, const struct local_entry *entry)
{
    return entry_is_of_meter(entry) ? 0 : pk_local_wiped_ns(local, entry->name_hash);
}

static void settle_usage(struct local_state *local, const struct local_entry *call,
                         struct local_entry *entry, uint64_t ran_ns)
{
    uint64_t now_ns = local_now_ns(local, call->key_hash);
    struct backlog backlog = call->call.backlog;
    bool is_new = !entry->count;
    struct rate rate = pk_entry_rate(is_new ? call : entry);
    pk_usage_advance(entry, &rate, now_ns, backlog.end_ns > now_ns ? backlog.end_ns : 0);
    pk_usage_reset(entry, now_ns, call->call.reset_ns);
    if (call->call.was_direct)
        backlog.last_ns = ran_ns;
    if (backlog.last_ns <= max_u64(entry->usage.reset_ns, wiped_ns_of(local, call)))
        return;
    if (call->call.was_direct || is_new)
        pk_local_add(local, entry, &rate, now_ns, backlog);
    else
        pk_usage_defer(&entry->usage, &rate, now_ns, backlog, true);
}

void pk_local_settle_call(struct local_state *local, const struct local_entry *settled,
                          uint64_t ran_ns)
{
    const struct local_entry call = *settled;
    pk_local_remove(&local->table, settled);
    local->table.header->facts.wants_flush |=
        pk_entry_is_of_quota(&call) && (!local_syncs_quota(local, &call) ||
                                        local_is_overdue(local, &call.call.backlog, call.seen_ns));
    struct local_entry *entry =
        call.call.was_direct == !!ran_ns
            ? pk_local_obtain(&local->table, subject_id(&call), call.is_lasting)
            : NULL;
    if (!entry)
        return;
    if (entry->type == ENTRY_USAGE)
        settle_usage(local, &call, entry, ran_ns);
    else if (entry->type == ENTRY_BAN)
        ban_merge(&entry->ban, call.call.ban, local_now_ns(local, call.key_hash));
    else if (entry->type == ENTRY_LEASE)
        entry->lease_until_ns = call.call.backlog.end_ns;
    entry->is_unsent |= call.is_unsent;
    entry->must_announce |= call.must_announce;
    entry->restore_after = later_heartbeat(entry->restore_after, call.restore_after);
}

void pk_local_record_receipt(struct local_state *local, const struct request_part *part)
{
    struct task *task = part->request->task;
    if (!task || task->kind != TASK_REPORT || !task->call.type)
        return;
    bool is_locked = local_lock(local);
    struct local_entry *call =
        is_locked ? pk_local_edit(&local->table, pk_local_find(&local->table, task->call)) : NULL;
    if (call) {
        call->call.receipt = part->receipt;
    } else {
        *task = (struct task){.kind = TASK_REPORT};
        part->request->checks->cost = 0;
    }
    if (is_locked)
        pk_local_unlock(&local->table);
}

/* ---- Answers -------------------------------------------------------------------------------- */

/* Whether another process has had a later answer. */
static bool is_overtaken(const struct local_entry *entry, const struct redis_check *check)
{
    return check->usage.now_ns < entry->seen_ns &&
           entry->seen_ns - check->usage.now_ns < OVERTAKEN_MAX_NS;
}

static bool has_unsent_act(const struct local_table *table, const struct local_entry *entry)
{
    const struct local_entry *call = NULL;
    while ((call = next_call_for(table, entry, call)) && !call->is_unsent)
        continue;
    return entry->is_unsent || call;
}

/* What one key has lost, others may have lost too. */
static void note_loss(struct local_state *local, struct local_entry *entry)
{
    struct local_facts *facts = &local->table.header->facts;
    if (entry->restore_after)
        return;
    entry->restore_after = next_heartbeat(facts);
    facts->wants_verifying = local->awaits_heartbeat = true;
    node_want_heartbeat(node_of_key(local->pool, 0));
}

static void learn_history(struct local_state *local, struct local_entry *entry,
                          const struct redis_check *check, const struct task *task)
{
    struct local_usage *usage = &entry->usage;
    uint64_t now_ns = local_now_ns(local, check->key_hash);
    uint64_t wiped_ns = wiped_ns_of(local, entry);
    struct history history = check->history;
    pk_history_reset(&history, max_u64(wiped_ns, usage->reset_ns));
    if (check->usage.window.end_ns <= now_ns)
        history.count = 0;
    else if (history.count || (!task && !usage->history.count && !entry_is_ahead(entry)))
        usage->window.end_ns = check->usage.window.end_ns;
    if (check->reset_ns > wiped_ns)
        pk_usage_reset(entry, now_ns, check->reset_ns);

    bool lacks_reset = usage->reset_ns >= check->reset_ns + MICROSECOND_NS &&
                       usage->reset_ns + CONTACT_MAX_NS > now_ns;
    if (lacks_reset && has_unsent_act(&local->table, entry))
        return;
    if (!local->config->restores && !is_overtaken(entry, check)) {
        usage->history = check->usage.window.end_ns > now_ns ? check->history : history;
        usage->reset_ns = check->reset_ns;
        return;
    }
    bool is_lost = lacks_reset;
    if (!lacks_reset) {
        pk_history_reset(&usage->history, usage->reset_ns);
        pk_history_reset(&history, usage->reset_ns);
        is_lost = pk_history_merge(&history, &usage->history);
        usage->history = history;
    }
    if (is_lost && !is_overtaken(entry, check) && !(task && task->restores))
        note_loss(local, entry);
}

/* A Redis that has lost the count that was known here may have lost its label too. */
static void check_label(struct local_state *local, const struct local_entry *entry,
                        const struct redis_check *check)
{
    struct history history = check->history;
    struct local_entry *label =
        pk_history_merge(&history, &entry->usage.history)
            ? pk_local_edit(&local->table, pk_local_find(&local->table, label_id(entry->key_hash,
                                                                                 entry->name_hash)))
            : NULL;
    if (label) {
        label->is_unsent = true;
        local_set_due(local);
    }
}

static void learn_usage(struct local_state *local, const struct request_part *part,
                        const struct redis_check *check)
{
    struct local_table *table = &local->table;
    const struct rate *rate = &check->rate;
    const struct task *task = part->request->task;
    uint64_t now_ns = local_now_ns(local, check->key_hash);
    struct local_entry *entry = task ? pk_local_edit(table, pk_local_find(table, usage_id(check)))
                                     : pk_local_obtain(table, usage_id(check), check->is_lasting);
    if (!entry || (task && entry->count != rate->count))
        return;
    struct local_usage *usage = &entry->usage;
    pk_usage_advance(entry, rate, now_ns, check->usage.window.end_ns);
    if (part->operation == PENSTOCK_RESET) {
        pk_usage_reset(entry, now_ns, rate_is_quota(rate) ? check->reset_ns : check->usage.now_ns);
        entry->must_announce = true;
    }
    if (entry_is_of_meter(entry))
        check_label(local, entry, check);
    if (rate_is_quota(rate))
        learn_history(local, entry, check, task);
    else if (is_overtaken(entry, check) || has_unsent_act(table, entry))
        return;
    pk_usage_adopt(usage, &check->usage, &check->availability, check->reported_cost, now_ns);
    const struct local_entry *call = NULL;
    bool is_behind = entry->restore_after || entry_is_ahead(entry);
    while ((call = next_call_for(table, entry, call))) {
        is_behind = true;
        if (!call->call.was_direct && call->call.backlog.last_ns > usage->reset_ns)
            pk_usage_apply(usage, rate, now_ns, call->call.backlog);
    }
    /* Redis could not give back all of a refund, as it does not have the take yet. */
    if (!task && is_behind && rate_is_quota(rate) && check->outcome)
        pk_local_add(local, entry, rate, now_ns,
                     pk_backlog_of(rate, true, check->outcome, MOST_RECENT, now_ns, check->window));
    if (!is_overtaken(entry, check))
        entry->seen_ns = check->usage.now_ns;
    if (!task && part->operation != PENSTOCK_PEEK)
        entry->was_refused =
            part->operation == PENSTOCK_TAKE && check->decision.verdict == PENSTOCK_DENY;
}

static bool is_announced(const struct local_state *local, penstock_operation operation)
{
    return operation_lifts_ban(operation) ||
           (operation == PENSTOCK_BAN && local_announces_bans(local));
}

static void learn_ban(struct local_state *local, const struct request_part *part,
                      const struct redis_check *check)
{
    struct local_table *table = &local->table;
    const struct task *task = part->request->task;
    uint64_t now_ns = local_now_ns(local, check->key_hash);
    struct ban_times ban = check->ban;
    if (part->operation == PENSTOCK_TAKE && check->decision.flags & PENSTOCK_FLAG_BAN_STARTED)
        local_note_past_ban(table, check);
    const struct local_entry *known = pk_local_find(table, ban_id(check));
    if (!known && !ban.until_ns && !operation_lifts_ban(part->operation))
        return;
    struct local_entry *entry = pk_local_obtain(table, ban_id(check), check->is_lasting);
    if (!entry)
        return;
    /* Release 1.1 does not say when it has set a ban. */
    uint64_t wiped_ns = pk_local_wiped_ns(local, check->name_hash);
    if (ban.until_ns && ban.banned_ns <= ban.lifted_ns)
        ban.banned_ns = max_u64(ban.lifted_ns, wiped_ns) + MICROSECOND_NS;
    if (max_u64(ban.banned_ns, ban.lifted_ns) <= wiped_ns)
        ban = (struct ban_times){0};
    bool is_current = !is_overtaken(entry, check), is_unsent = has_unsent_act(table, entry);
    bool is_lost = (local->config->restores || !is_current || is_unsent) &&
                   ban_merge(&ban, entry->ban, now_ns);
    entry->ban = ban;
    entry->must_announce |= is_announced(local, part->operation);
    if (!is_current)
        return;
    if (is_lost && !is_unsent && !(task && task->restores))
        note_loss(local, entry);
    entry->seen_ns = check->usage.now_ns;
    if (!task && part->operation != PENSTOCK_PEEK)
        entry->was_refused = part->operation == PENSTOCK_TAKE;
}

static void learn(struct local_state *local, const struct request_part *part)
{
    const struct redis_request *request = part->request;
    for (size_t i = 0; i < request->count; i++) {
        if (!part_has_check(part, i))
            continue;
        if (has_usage(&request->checks[i]))
            learn_usage(local, part, &request->checks[i]);
        learn_ban(local, part, &request->checks[i]);
    }
    if (is_announced(local, part->operation))
        local_set_due(local);
}

/* ---- Calls without an answer ---------------------------------------------------------------- */

static void release_later(struct local_state *local, const struct redis_check *check)
{
    struct local_entry *lease = pk_local_obtain(&local->table, lease_id(check), false);
    if (lease) {
        lease->is_unsent = true;
        lease->lease_until_ns = local_now_ns(local, check->key_hash) + check->rate.lease_ns;
    }
}

static void add_later(struct local_state *local, const struct redis_check *check,
                      struct backlog changes)
{
    uint64_t now_ns = local_now_ns(local, check->key_hash);
    struct local_entry *entry = pk_local_obtain(&local->table, usage_id(check), check->is_lasting);
    if (!entry)
        return;
    pk_usage_advance(entry, &check->rate, now_ns, check->window.end_ns);
    pk_local_add(local, entry, &check->rate, now_ns, changes);
}

static void doubt(struct local_state *local, const struct request_part *part,
                  const struct redis_check *check, struct backlog effect)
{
    struct entry_id id = usage_id(check);
    struct local_entry subject = {id.key_hash,
                                  id.name_hash,
                                  id.detail,
                                  .type = ENTRY_USAGE,
                                  .count = check->rate.count,
                                  .capacity = check->rate.capacity,
                                  .is_calendar = check->rate.calendar.unit,
                                  .is_lasting = check->is_lasting};
    struct local_entry *call = pk_local_add_call(local, &subject);
    if (call) {
        call->call.was_direct = true;
        call->call.backlog = backlog_inverse(effect);
        call->call.receipt = part->receipt;
    }
}

/* A lease that nobody holds would fill its slot until it expires. That comes of a release that has
 * failed, and of a take that Redis may have run although its caller never got the lease. */
static void note_failure(struct local_state *local, const struct request_part *part,
                         const struct redis_check *check)
{
    const struct redis_request *request = part->request;
    bool may_have_taken = part->operation == PENSTOCK_TAKE && part->may_have_run;
    if (check->lease && !check->was_found_locally &&
        (part->operation == PENSTOCK_RELEASE || may_have_taken || request->is_undoing))
        release_later(local, check);
    if (!has_usage(check) || !(may_have_taken || operation_adjusts_usage(part->operation)))
        return;
    uint64_t time_ns = local_now_ns(local, check->key_hash) -
                       (part->may_have_run ? sub_floored(clock_ns(), part->sent_ns) : 0);
    struct backlog effect = pk_local_effect(check, part->operation, time_ns);
    if (request->is_undoing)
        add_later(local, check, effect);
    if (part->may_have_run && part->receipt.session && !backlog_is_empty(&effect))
        doubt(local, part, check, effect);
}

void pk_local_cancel_part(struct local_state *local, const struct request_part *part)
{
    const struct redis_request *request = part->request;
    if (request->time_ns != PENSTOCK_NOW || !local_lock(local))
        return;
    for (size_t i = 0; i < request->count; i++) {
        const struct redis_check *check = &request->checks[i];
        if (part_has_check(part, i) && has_usage(check))
            add_later(
                local, check,
                backlog_inverse(pk_local_effect(check, part->operation, check->usage.now_ns)));
    }
    pk_local_unlock(&local->table);
    local_set_due(local);
}

/* ---- Tasks ---------------------------------------------------------------------------------- */

/* If Redis had lost a reset or an unban, some machine may have missed its announcement too. */
static void note_put_back(struct local_state *local, const struct task *task,
                          const struct redis_check *check)
{
    struct put_back *put_back = &local->put_back;
    bool is_ban = task->kind == TASK_REPORT_BAN;
    bool had_lost_act = check->decision.flags & PENSTOCK_FLAG_FOUND;
    if (check->outcome) {
        put_back->last_ns = clock_ns();
        put_back->bans += is_ban;
        put_back->counts += !is_ban;
        put_back->units += is_ban ? 0 : check->outcome;
    }
    const struct local_entry *found =
        check->outcome || had_lost_act
            ? pk_local_find(&local->table, is_ban ? ban_id(check) : usage_id(check))
            : NULL;
    struct local_entry *entry = pk_local_edit(&local->table, found);
    if (!entry)
        return;
    entry->was_put_back |= check->outcome > 0;
    entry->must_announce |= had_lost_act;
    if (had_lost_act)
        local_set_due(local);
}

/* What is sent for a key that holds foreign data is dropped, as Redis would never take it. */
static void finish_task(struct local_state *local, const struct request_part *part,
                        penstock_status status)
{
    const struct task *task = part->request->task;
    const struct redis_check *check = part->request->checks;
    const struct local_entry *call =
        task->call.type ? pk_local_find(&local->table, task->call) : NULL;
    if (!call ||
        (task->kind == TASK_RESOLVE && call->call.receipt.sequence != task->asked.sequence))
        return;
    if (status == PENSTOCK_DAMAGED) {
        pk_local_remove(&local->table, call);
    } else if (status == PENSTOCK_OK && task->kind == TASK_RESOLVE) {
        pk_local_settle_call(local, call, check->outcome * MICROSECOND_NS);
        local_set_due(local);
    } else if (status == PENSTOCK_OK) {
        if (task->restores && !call->is_unsent)
            note_put_back(local, task, check);
        pk_local_settle_call(local, call, check->usage.now_ns);
    } else if (task->kind == TASK_RESOLVE || (part->may_have_run && call->call.receipt.session)) {
        pk_local_edit(&local->table, call)->call.due_ns = 0;
    } else {
        pk_local_settle_call(local, call, 0);
    }
}

void pk_local_finish_part(struct local_state *local, const struct request_part *part,
                          penstock_status status)
{
    const struct redis_request *request = part->request;
    const struct task *task = request->task;
    bool has_no_trace = !task && status != PENSTOCK_OK && !part->may_have_run &&
                        !request->is_undoing && part->operation != PENSTOCK_RELEASE;
    if (request->time_ns != PENSTOCK_NOW || has_no_trace || !local_lock(local))
        return;
    if (task)
        finish_task(local, part, status);
    if (status == PENSTOCK_OK && !(task && task->kind == TASK_ANNOUNCE))
        learn(local, part);
    for (size_t i = 0; !task && status == PENSTOCK_UNAVAILABLE && i < request->count; i++)
        if (part_has_check(part, i))
            note_failure(local, part, &request->checks[i]);
    pk_local_unlock(&local->table);
}
