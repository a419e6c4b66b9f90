#include "redis/local_state.h"

#include <stdlib.h>

enum {
    ENTRIES_A_TURN = 64,        /* under one hold of the lock; each makes three tasks at most */
    REPLY_WAIT_NS = 1000000000, /* beyond two timeouts, before another process takes a call over */
};

static struct redis_request *new_task(enum task_kind kind, const struct local_entry *entry)
{
    struct redis_request *request = pk_task_new(kind);
    if (!request)
        return NULL;
    request->operation = kind == TASK_RELEASE ? PENSTOCK_RELEASE : PENSTOCK_CHARGE;
    request->checks[0] = (struct redis_check){.key_hash = entry->key_hash,
                                              .name_hash = entry->name_hash,
                                              .rate = pk_entry_rate(entry),
                                              .is_lasting = entry->is_lasting,
                                              .taken_ns = MOST_RECENT};
    return request;
}

struct redis_request *pk_announcement_new(struct act act)
{
    struct redis_request *request = new_task(TASK_ANNOUNCE, &(struct local_entry){0});
    if (request)
        request->task->act = act;
    return request;
}

static uint64_t reply_wait_ns(const struct local_state *local)
{
    return 2 * (uint64_t)local->config->timeout_ns + REPLY_WAIT_NS;
}

/* Adds a task, with a call entry that keeps the subject's acts until Redis confirms them. Returns
 * that entry, or NULL if either cannot be made. */
static struct local_entry *add_with_call(struct local_state *local, struct task_list *tasks,
                                         struct redis_request *request,
                                         const struct local_entry *subject)
{
    struct local_entry *call = request ? pk_local_add_call(local, subject) : NULL;
    if (!call) {
        free(request);
        return NULL;
    }
    call->call.due_ns = wall_clock_ns() + reply_wait_ns(local);
    if (subject->type == ENTRY_USAGE)
        call->call.reset_ns = subject->usage.reset_ns;
    else if (subject->type == ENTRY_BAN)
        call->call.ban = subject->ban;
    request->task->call = id_of(call);
    tasks->requests[tasks->count++] = request;
    return call;
}

static void resolve(struct local_state *local, struct local_entry *call, struct task_list *tasks)
{
    uint64_t now_ns = wall_clock_ns();
    if (now_ns < call->call.due_ns && call->call.due_ns - now_ns < CONTACT_MAX_NS)
        return;
    if (!call->call.receipt.session) {
        pk_local_settle_call(local, call, 0);
        return;
    }
    struct redis_request *request = new_task(TASK_RESOLVE, call);
    if (!request)
        return;
    request->checks->window.end_ns = call->call.backlog.end_ns;
    request->task->call = id_of(call);
    request->task->asked = call->call.receipt;
    call->call.due_ns = now_ns + reply_wait_ns(local);
    call->is_in_doubt = true;
    tasks->requests[tasks->count++] = request;
}

static void release(struct local_state *local, const struct local_entry *lease,
                    struct task_list *tasks)
{
    struct redis_request *request = new_task(TASK_RELEASE, lease);
    if (request)
        request->checks->lease = lease->detail;
    struct local_entry *call = add_with_call(local, tasks, request, lease);
    if (!call)
        return;
    call->is_unsent = true;
    call->call.backlog.end_ns = lease->lease_until_ns;
    pk_local_remove(&local->table, lease);
}

static void add_act(struct local_state *local, struct local_entry *entry, struct task_list *tasks,
                    enum act_type type, uint64_t time_ns)
{
    struct act act = {type, entry->key_hash, entry->name_hash,
                      type == ACT_BAN ? entry->ban.until_ns : entry->detail, time_ns};
    struct local_entry *call = add_with_call(local, tasks, pk_announcement_new(act), entry);
    if (call) {
        call->must_announce = true;
        entry->must_announce = false;
    }
}

static void announce(struct local_state *local, struct local_entry *entry, struct task_list *tasks)
{
    if (entry->type == ENTRY_USAGE) {
        add_act(local, entry, tasks, pk_entry_is_of_quota(entry) ? ACT_QUOTA_RESET : ACT_RESET,
                entry->usage.reset_ns);
        return;
    }
    bool has_ban = entry->ban.until_ns && local_announces_bans(local);
    if (entry->ban.lifted_ns || !has_ban)
        add_act(local, entry, tasks, ACT_UNBAN, entry->ban.lifted_ns);
    if (has_ban)
        add_act(local, entry, tasks, ACT_BAN, entry->ban.banned_ns);
}

/* Until it is known whether an earlier call has run, nothing may overtake it. */
static bool is_in_doubt(const struct local_table *table, const struct local_entry *entry)
{
    const struct local_entry *call = NULL;
    while ((call = next_call_for(table, entry, call)) && call->call.due_ns && !call->is_in_doubt)
        continue;
    return call;
}

static void describe_usage(struct local_state *local, struct local_entry *entry,
                           struct redis_request *request)
{
    struct task *task = request->task;
    struct redis_check *check = request->checks;
    struct local_usage *usage = &entry->usage;
    uint64_t now_ns = local_now_ns(local, entry->key_hash);
    if (!check->rate.is_cap) {
        pk_usage_advance(entry, &check->rate, now_ns, 0);
        task->backlog = pk_usage_take_backlog(usage, &check->rate, now_ns,
                                              local_is_overdue(local, &usage->backlog, now_ns));
    }
    check->cost = task->backlog.spent;
    check->taken_ns = task->backlog.since_ns;
    task->reset_ns = entry->is_unsent || task->restores ? usage->reset_ns : 0;
    if (!rate_is_quota(&check->rate))
        return;
    check->window.end_ns = usage->window.end_ns;
    task->history = usage->history;
    if (local_syncs_quota(local, entry) && !local_is_overdue(local, &task->backlog, now_ns))
        check->taken_ns = 0; /* Redis then makes no checkpoint for it. */
}

static void report(struct local_state *local, struct local_entry *entry, struct task_list *tasks)
{
    bool is_usage = entry->type == ENTRY_USAGE;
    if (!local->config->restores && !local->config->one_shot)
        entry->restore_after = 0;
    bool restores = entry->restore_after && pk_local_may_restore(local, entry->restore_after);
    bool refund_must_wait =
        entry->restore_after && !restores && is_usage && entry->usage.backlog.refunded;
    local->awaits_heartbeat |= entry->restore_after && !restores;
    bool has_news = entry_is_ahead(entry) || restores;
    if ((!has_news && !entry->wants_total) || refund_must_wait || is_in_doubt(&local->table, entry))
        return;
    struct redis_request *request = new_task(is_usage ? TASK_REPORT : TASK_REPORT_BAN, entry);
    struct local_entry *call = has_news ? add_with_call(local, tasks, request, entry) : NULL;
    if (!request || (has_news && !call))
        return;
    if (!has_news)
        tasks->requests[tasks->count++] = request;
    request->task->restores = restores;
    if (is_usage)
        describe_usage(local, entry, request);
    else
        request->task->ban = entry->ban;
    if (call) {
        call->call.backlog = request->task->backlog;
        call->is_unsent = entry->is_unsent;
        call->restore_after = restores ? entry->restore_after : 0;
    }
    entry->restore_after = restores ? 0 : entry->restore_after;
    entry->is_unsent = entry->wants_total = false;
}

/* Nothing removes a label on purpose, so it is put back without waiting for a heartbeat. */
static void send_label(struct local_state *local, struct local_entry *entry,
                       struct task_list *tasks)
{
    entry->is_unsent |= entry->restore_after && local->config->restores;
    entry->restore_after = 0;
    struct redis_request *request = entry->is_unsent ? new_task(TASK_LABEL, entry) : NULL;
    if (!request)
        return;
    penstock_period period = label_period(&entry->label);
    request->checks->name_hash -= period_id(&period);
    request->task->label = entry->label;
    struct local_entry *call = add_with_call(local, tasks, request, entry);
    if (call) {
        call->is_unsent = true;
        entry->is_unsent = false;
    }
}

static bool can_send(const struct local_state *local, uint64_t key_hash)
{
    return node_of_key(local->pool, key_hash)->state != NODE_DOWN;
}

static void make_tasks(struct local_state *local, struct local_entry *entry,
                       struct task_list *tasks)
{
    if (entry->must_announce && entry->type != ENTRY_CALL && can_send(local, 0))
        announce(local, entry, tasks);
    if (!can_send(local, entry->key_hash))
        return;
    switch ((enum entry_type)entry->type) {
    case ENTRY_USAGE:
    case ENTRY_BAN:
        report(local, entry, tasks);
        break;
    case ENTRY_LEASE:
        if (entry->lease_until_ns <= local->table.now_ns)
            pk_local_remove(&local->table, entry);
        else if (entry->is_unsent)
            release(local, entry, tasks);
        break;
    case ENTRY_CALL:
        resolve(local, entry, tasks);
        break;
    case ENTRY_LABEL:
        send_label(local, entry, tasks);
        break;
    case ENTRY_FREE:
    case ENTRY_TYPES:
        break;
    }
}

static void announce_wipes(struct local_state *local, struct task_list *tasks)
{
    const struct wipe *wipes = local->table.header->facts.wipes;
    for (const struct wipe *wipe = wipes; wipe < wipes + WIPES_MAX; wipe++) {
        struct act act = {ACT_WIPE, .name_hash = wipe->name_hash, .time_ns = wipe->time_ns};
        struct redis_request *request =
            wipe->time_ns + ACT_KEPT_NS > local->table.now_ns ? pk_announcement_new(act) : NULL;
        if (request)
            tasks->requests[tasks->count++] = request;
    }
    local->owes_wipes = false;
}

void pk_local_tasks_from_queue(struct local_state *local, size_t *left, uint64_t enough,
                               struct task_list *tasks)
{
    struct local_table *table = &local->table;
    if (!local_lock(local)) {
        *left = 0;
        return;
    }
    if (local->owes_wipes && can_send(local, 0))
        announce_wipes(local, tasks);
    *left = min_u64(*left, min_u64(table->header->queued, table->reach));
    for (size_t i = 0; i < ENTRIES_A_TURN && *left && tasks->count < enough; i++, --*left) {
        struct local_entry *entry = pk_local_dequeue(table);
        if (entry)
            make_tasks(local, entry, tasks);
        pk_local_commit(table);
    }
    pk_local_unlock(table);
}

void pk_local_tasks_for(struct local_state *local, const struct redis_request *request,
                        struct task_list *tasks)
{
    struct local_table *table = &local->table;
    if (!local_lock(local))
        return;
    for (size_t i = 0; i < request->count; i++) {
        const struct redis_check *check = &request->checks[i];
        const struct entry_id ids[] = {usage_id(check), ban_id(check)};
        for (size_t n = 0; n < COUNT_OF(ids) && can_send(local, check->key_hash); n++) {
            const struct local_entry *entry = pk_local_find(table, ids[n]);
            if (entry && (entry_is_ahead(entry) || entry->restore_after))
                report(local, pk_local_edit(table, entry), tasks);
            pk_local_commit(table);
        }
    }
    pk_local_unlock(table);
}
