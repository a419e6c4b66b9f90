#include "redis/store.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/event.h"
#include "redis/dispatch.h"

static bool start_background_thread(struct background_thread *thread, void *(*run)(void *),
                                    void *argument)
{
    if (!thread->is_running)
        thread->is_running = pk_thread_start(&thread->id, run, argument);
    return thread->is_running;
}

static bool start_discovery(struct redis_store *redis)
{
    switch (redis->config.topology) {
    case SENTINEL:
        return start_background_thread(&redis->discovery_thread, pk_follow_sentinel,
                                       &redis->dispatcher);
    case CLUSTER:
        return start_background_thread(&redis->discovery_thread, pk_follow_cluster,
                                       &redis->dispatcher);
    case STANDALONE:
        break;
    }
    return true;
}

static bool start_background_threads(struct redis_store *redis)
{
    return start_discovery(redis) &&
           (redis->config.one_shot ||
            start_background_thread(&redis->report_thread, pk_report_run, &redis->dispatcher));
}

bool pk_redis_start_topic_thread(struct redis_store *redis)
{
    return start_background_thread(&redis->topic_thread, pk_topic_queue_run, &redis->topics);
}

/* ---- fork ----------------------------------------------------------------------------------- */

static void lock_for_fork(void *context)
{
    struct redis_store *redis = context;
    pthread_mutex_lock(&redis->monitor.mutex);
    pthread_mutex_lock(&redis->base.mutex);
}

static void unlock_after_fork(void *context)
{
    struct redis_store *redis = context;
    pthread_mutex_unlock(&redis->base.mutex);
    pthread_mutex_unlock(&redis->monitor.mutex);
}

/* This runs in every child, also one that is about to call exec, so it does as little as it can. */
static void enter_child(void *context)
{
    struct redis_store *redis = context;
    memset(&redis->base.queues, 0, sizeof redis->base.queues); /* Waiters stay the parent's. */
    condition_init(&redis->monitor.changed);
    pk_connector_enter_child(&redis->connector);
    pk_node_pool_enter_child(&redis->pool);
    redis->discovery_thread.is_running = redis->report_thread.is_running = false;
    redis->topic_thread.is_running = false;
    pk_topic_queue_init(&redis->topics, &redis->local);
    redis->local.put_back = (struct put_back){0};
    redis->needs_threads = true;
    redis->fork_depth++;
}

/* What cannot be started now is tried again at the next call. Until then its node is down. */
void pk_redis_resume_in_child(struct redis_store *redis)
{
    pk_local_check_file(&redis->local.table);
    bool can_connect = pk_connector_resume(&redis->connector);
    redis->needs_threads = !can_connect || !start_background_threads(redis);
    for (size_t i = 0; i < redis->pool.node_count; i++) {
        struct node *node = redis->pool.nodes[i];
        if (can_connect && pk_node_start_thread(node))
            continue;
        penstock_error error;
        pk_fail(&error, PENSTOCK_UNAVAILABLE,
                "we lack the resources to connect to Redis after a fork");
        pk_dispatch_fail_node(&redis->dispatcher, node, &error);
        redis->needs_threads = true;
    }
}

/* ---- Opening -------------------------------------------------------------------------------- */

/* A one-shot command makes no file, as it may be run by another user than the servers. It takes the
 * first that it finds in a list of folders. */
static bool open_local_table(struct redis_store *redis, const char *folders)
{
    const struct redis_config *config = &redis->config;
    struct local_name name = pk_redis_local_name(config, redis->base.hash_key);
    char path[PATH_MAX];
    bool has_path = false;
    for (const char *folder = folders; folder && !has_path;) {
        size_t size = strcspn(folder, config->one_shot ? ":" : "");
        has_path = snprintf(path, sizeof path, "%.*s/%s", (int)size, folder, name.text) <
                       (int)sizeof path - 16 &&
                   (!config->one_shot || access(path, R_OK | W_OK) == 0);
        folder = folder[size] ? folder + size + 1 : NULL;
    }
    return pk_local_open(&redis->local.table, has_path ? path : NULL, !config->one_shot,
                         config->sync_keys);
}

static void init_modules(struct redis_store *redis)
{
    const struct redis_config *config = &redis->config;
    redis->pool.monitor = &redis->monitor;
    redis->pool.connector = &redis->connector;
    redis->pool.run_thread = pk_node_thread_run;
    redis->pool.thread_context = &redis->dispatcher;
    redis->reporter = (struct problem_reporter){.store = &redis->base, .config = config};
    redis->local = (struct local_state){
        .table = {.fd = -1, .grants_fd = -1}, .config = config, .pool = &redis->pool};
    redis->dispatcher = (struct dispatcher){.store = &redis->base,
                                            .config = config,
                                            .pool = &redis->pool,
                                            .reporter = &redis->reporter,
                                            .local = &redis->local,
                                            .task_credit = INT64_MAX};
    pk_topic_queue_init(&redis->topics, &redis->local);
    redis->epoch_offset = pk_clock_epoch_offset();
}

static bool is_connecting(const struct node_pool *pool)
{
    for (size_t i = 0; i < pool->node_count; i++)
        if (pool->nodes[i]->slot_count && pool->nodes[i]->state == NODE_CONNECTING)
            return true;
    return false;
}

void pk_redis_await_connections(struct redis_store *redis)
{
    uint64_t deadline_ns = clock_ns() + SETUP_TIMEOUT_NS + SETUP_TIMEOUT_NS / 10;
    for (uint64_t left_ns;
         is_connecting(&redis->pool) && (left_ns = sub_floored(deadline_ns, clock_ns()));)
        condition_wait(&redis->monitor.changed, &redis->monitor.mutex, left_ns);
}

/* Waits for the first attempt to connect, so that wrong settings make the opening fail. */
static bool await_first_contact(struct redis_store *redis, penstock_error *error)
{
    pk_redis_await_connections(redis);
    const penstock_error *outage = pk_node_pool_outage(&redis->pool);
    if (outage && outage->status == PENSTOCK_INVALID)
        return pk_fail(error, PENSTOCK_INVALID, "%s", outage->message);
    return true;
}

bool pk_redis_start(struct redis_store *redis, const char *local_folder, penstock_error *error)
{
    static const struct host not_yet_known;
    const struct redis_config *config = &redis->config;
    pthread_mutex_init(&redis->monitor.mutex, NULL);
    condition_init(&redis->monitor.changed);
    redis->fork_watcher = (struct fork_watcher){.lock = lock_for_fork,
                                                .unlock = unlock_after_fork,
                                                .enter_child = enter_child,
                                                .context = redis};
    init_modules(redis);
    pk_fork_watch(&redis->fork_watcher);
    if (!pk_connector_init(&redis->connector, config, error))
        return false;
    if (!open_local_table(redis, local_folder))
        return pk_fail(error, PENSTOCK_NO_MEMORY, "there is no room for the local table: %s",
                       pk_errno_text(errno));

    const struct host *first = config->topology == STANDALONE ? config->seeds : &not_yet_known;
    pthread_mutex_lock(&redis->monitor.mutex);
    bool ok = pk_node_pool_start(&redis->pool, first) && start_background_threads(redis)
                  ? config->one_shot || await_first_contact(redis, error)
                  : pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    pthread_mutex_unlock(&redis->monitor.mutex);
    return ok;
}

/* ---- Closing -------------------------------------------------------------------------------- */

static bool has_work(const struct node_pool *pool)
{
    for (size_t i = 0; i < pool->node_count; i++)
        if (pool->nodes[i]->state == NODE_UP && (pool->nodes[i]->queued || pool->nodes[i]->is_busy))
            return true;
    return false;
}

void pk_redis_drain(struct redis_store *redis)
{
    uint64_t deadline_ns =
        clock_ns() + max_u64((uint64_t)redis->config.timeout_ns, PENSTOCK_SECOND);
    redis->local.is_due |= !redis->config.one_shot;
    while (!redis->needs_threads && redis->pool.node_count && clock_ns() < deadline_ns) {
        if (redis->local.is_due)
            pk_report_all(&redis->dispatcher, deadline_ns);
        if (!has_work(&redis->pool) && !redis->local.is_due)
            return;
        pk_monitor_sleep(&redis->monitor, PENSTOCK_MILLISECOND / 10);
    }
}

void pk_redis_stop(penstock_store *store)
{
    struct redis_store *redis = (struct redis_store *)store;
    pthread_mutex_lock(&redis->monitor.mutex);
    pk_redis_drain(redis);
    redis->monitor.stopping = true;
    pk_connector_stop(&redis->connector);
    pthread_cond_broadcast(&redis->monitor.changed);
    pk_node_pool_wake(&redis->pool);
    pthread_mutex_unlock(&redis->monitor.mutex);

    if (redis->discovery_thread.is_running)
        pthread_join(redis->discovery_thread.id, NULL);
    if (redis->report_thread.is_running)
        pthread_join(redis->report_thread.id, NULL);
    if (redis->topic_thread.is_running)
        pthread_join(redis->topic_thread.id, NULL);
    pk_node_pool_join(&redis->pool);
    pk_fork_unwatch(&redis->fork_watcher);
}

void pk_redis_destroy(penstock_store *store)
{
    struct redis_store *redis = (struct redis_store *)store;
    pk_node_pool_free(&redis->pool);
    pk_connector_free(&redis->connector);
    pk_local_close(&redis->local.table);
    pthread_cond_destroy(&redis->monitor.changed);
    pthread_mutex_destroy(&redis->monitor.mutex);
    explicit_bzero(&redis->config, sizeof redis->config);
    free(redis);
}
