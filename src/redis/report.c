/*
 * Sending Redis the tasks of the local table, and the thread that does so in the background.
 *
 * A slow Redis may take longer than `timeout` for a batch of tasks, and would do so again on every
 * new connection. So once tasks have gone unanswered, only a few are sent at a time. Each reply
 * gives credit for another, and a prompt one for two.
 */
#include "redis/dispatch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/event.h"

enum {
    UPKEEP_NS = 1000000000,
    ROUND_GAP_MIN_NS = 2000000,
    PUT_BACK_QUIET_NS = 200000000, /* after which what has been put back is taken to be all */
};

static void send_tasks(struct dispatcher *dispatcher, const struct task_list *tasks)
{
    dispatcher->task_credit = sub_floored(dispatcher->task_credit, tasks->count);
    for (size_t i = 0; i < tasks->count; i++) {
        struct redis_request *request = tasks->requests[i];
        request->deadline_ns = clock_ns() + (uint64_t)dispatcher->config->timeout_ns;
        pk_dispatch_send(dispatcher, request);
        pk_dispatch_abandon(dispatcher, request, false);
    }
}

void pk_report_keys(struct dispatcher *dispatcher, const struct redis_request *request)
{
    struct task_list tasks;
    tasks.count = 0;
    pk_local_tasks_for(dispatcher->local, request, &tasks);
    send_tasks(dispatcher, &tasks);
}

static bool has_node(const struct node_pool *pool, size_t least_queued)
{
    for (size_t i = 0; i < pool->node_count; i++)
        if (pool->nodes[i]->state == NODE_UP && pool->nodes[i]->queued >= least_queued)
            return true;
    return false;
}

/* At most one batch is queued at a time, so that a caller's decision never waits behind more. */
void pk_report_all(struct dispatcher *dispatcher, uint64_t deadline_ns)
{
    struct node_pool *pool = dispatcher->pool;
    dispatcher->local->is_due = false;
    /* A task that fails unsent gives no credit back, so the wait for credit has to end. */
    uint64_t credit_deadline_ns = 0;
    for (size_t left = SIZE_MAX; left && has_node(pool, 0);) {
        if (clock_ns() >= deadline_ns) {
            local_set_due(dispatcher->local);
            return;
        }
        if (has_node(pool, BATCH_CHECKS_MAX) ||
            (!dispatcher->task_credit && clock_ns() < credit_deadline_ns)) {
            if (!pk_monitor_sleep(pool->monitor, PENSTOCK_MILLISECOND / 2))
                return;
            continue;
        }
        struct task_list tasks;
        tasks.count = 0;
        pk_local_tasks_from_queue(dispatcher->local, &left, max_u64(dispatcher->task_credit, 1),
                                  &tasks);
        send_tasks(dispatcher, &tasks);
        if (tasks.count)
            credit_deadline_ns = clock_ns() + (uint64_t)dispatcher->config->timeout_ns;
        pthread_mutex_unlock(&pool->monitor->mutex);
        pthread_mutex_lock(&pool->monitor->mutex);
    }
}

/* In local-first mode the machine's processes take turns, so that it syncs once an interval. */
static bool claim_sync(struct local_state *local)
{
    if (!local->config->sync_ns)
        return true;
    if (!local_lock(local))
        return false;
    uint64_t *synced_ns = &local->table.header->facts.synced_ns, now_ns = wall_clock_ns();
    bool is_ours = now_ns - *synced_ns >= (uint64_t)local->config->sync_ns / 8 * 7;
    if (is_ours)
        *synced_ns = now_ns;
    pk_local_unlock(&local->table);
    return is_ours;
}

static void tell_of_put_back(struct dispatcher *dispatcher)
{
    struct put_back *put_back = &dispatcher->local->put_back;
    uint64_t now_ns = clock_ns();
    if (put_back->last_ns <= put_back->reported_ns &&
        now_ns > put_back->reported_ns + HEALTH_QUIET_NS)
        *put_back = (struct put_back){0};
    if (put_back->last_ns <= put_back->reported_ns ||
        now_ns < put_back->last_ns + PUT_BACK_QUIET_NS)
        return;
    put_back->reported_ns = now_ns;
    struct task_list tasks = {{pk_announcement_new((struct act){
                                  ACT_LOSS, .time_ns = local_now_ns(dispatcher->local, 0)})},
                              1};
    if (*tasks.requests)
        send_tasks(dispatcher, &tasks);
    pk_health_note(dispatcher->store, PENSTOCK_DAMAGED, HEALTH_QUIET_NS,
                   "Redis has lost data, and this machine has put back %" PRIu64
                   " units in %" PRIu64 " count%s, and %" PRIu64 " ban%s%s",
                   put_back->units, put_back->counts, put_back->counts == 1 ? "" : "s",
                   put_back->bans, put_back->bans == 1 ? "" : "s",
                   put_back->has_grants ? ", and the grants" : "");
}

/* So that a power cut during an outage loses only the last second's quotas' counts and bans. */
static void flush_file(struct local_state *local)
{
    if (!*local->table.path || !local_lock(local))
        return;
    bool is_wanted = local->table.header->facts.wants_flush;
    int fd = local->table.fd;
    if (is_wanted)
        local->table.header->facts.wants_flush = false;
    pk_local_unlock(&local->table);
    if (!is_wanted)
        return;
    pthread_mutex_unlock(&local->pool->monitor->mutex);
    fdatasync(fd);
    pthread_mutex_lock(&local->pool->monitor->mutex);
}

void *pk_report_run(void *argument)
{
    struct dispatcher *dispatcher = argument;
    struct local_state *local = dispatcher->local;
    struct monitor *monitor = dispatcher->pool->monitor;
    struct sweep sweep = {.connection.connector = dispatcher->pool->connector};
    uint64_t interval_ns = local->config->sync_ns ? (uint64_t)local->config->sync_ns : UPKEEP_NS;
    uint64_t sync_ns = clock_ns() + interval_ns, upkeep_ns = clock_ns() + UPKEEP_NS;
    pthread_mutex_lock(&monitor->mutex);
    while (!monitor->stopping) {
        uint64_t started_ns = clock_ns();
        bool is_time = started_ns >= sync_ns;
        sync_ns = is_time ? started_ns + interval_ns : sync_ns;
        if (local->is_due || is_time)
            pk_local_check_file(&local->table);
        if (local->is_due || (is_time && claim_sync(local))) {
            pk_report_all(dispatcher, started_ns + UPKEEP_NS);
            /* In a cluster's partial outage, most of a round is spent on what cannot be sent. */
            uint64_t busy_ns = pk_node_pool_outage(dispatcher->pool) ? clock_ns() - started_ns : 0;
            pk_monitor_sleep(monitor, min_u64(max_u64(4 * busy_ns, ROUND_GAP_MIN_NS),
                                              sub_floored(sync_ns, clock_ns())));
        }
        if (clock_ns() >= upkeep_ns) {
            pk_local_check_file(&local->table);
            flush_file(local);
            upkeep_ns = clock_ns() + UPKEEP_NS;
        }
        tell_of_put_back(dispatcher);
        uint64_t wait_ns = sub_floored(min_u64(sync_ns, upkeep_ns), clock_ns());
        if (pk_sweep_step(&sweep, dispatcher->pool) ||
            local->put_back.last_ns > local->put_back.reported_ns)
            wait_ns = min_u64(wait_ns, 10 * PENSTOCK_MILLISECOND);
        if (wait_ns && !local->is_due && !monitor->stopping)
            condition_wait(&monitor->changed, &monitor->mutex, wait_ns);
    }
    pthread_mutex_unlock(&monitor->mutex);
    pk_connection_close(&sweep.connection);
    pk_connector_end_thread(dispatcher->pool->connector);
    return NULL;
}
