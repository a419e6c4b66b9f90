#include "redis/store.h"

#include <stdlib.h>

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
           (!redis->local_first.table ||
            start_background_thread(&redis->sync_thread, pk_local_first_run, &redis->local_first));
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
    redis->discovery_thread.is_running = redis->sync_thread.is_running = false;
    redis->topic_thread.is_running = false;
    pk_topic_queue_init(&redis->topics, &redis->pool);
    redis->needs_threads = true;
    redis->has_parents_usage = redis->local_first.table;
    redis->fork_depth++;
}

/* What cannot be started now is tried again at the next call. Until then its node is down. */
void pk_redis_resume_in_child(struct redis_store *redis)
{
    if (redis->has_parents_usage)
        pk_local_table_forget_unsent(redis->local_first.table);
    redis->has_parents_usage = false;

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

/* Returns false without memory. */
static bool init_modules(struct redis_store *redis)
{
    const struct redis_config *config = &redis->config;
    struct dispatcher *dispatcher = &redis->dispatcher;
    redis->pool.monitor = &redis->monitor;
    redis->pool.connector = &redis->connector;
    redis->pool.run_thread = pk_node_thread_run;
    redis->pool.thread_context = dispatcher;
    pk_topic_queue_init(&redis->topics, &redis->pool);
    redis->reporter = (struct problem_reporter){.store = &redis->base, .config = config};
    *dispatcher = (struct dispatcher){
        .store = &redis->base,
        .config = config,
        .pool = &redis->pool,
        .reporter = &redis->reporter,
        .bans = pk_ban_cache_new(),
        .refusals = pk_refusal_cache_new(),
    };
    if (config->sync_ns) {
        redis->local_first.dispatcher = dispatcher;
        redis->local_first.table = pk_local_table_new(config->sync_keys);
        dispatcher->on_finish = pk_local_first_on_finish;
        dispatcher->on_finish_context = &redis->local_first;
    }
    redis->fallback = penstock_store_open("memory:", NULL);
    return redis->fallback && dispatcher->bans && dispatcher->refusals &&
           (!config->sync_ns || redis->local_first.table);
}

static bool is_connecting(const struct node_pool *pool)
{
    for (size_t i = 0; i < pool->node_count; i++)
        if (pool->nodes[i]->slot_count && pool->nodes[i]->state == NODE_CONNECTING)
            return true;
    return false;
}

/* Waits for the first attempt to connect, so that wrong settings make the opening fail. */
static bool await_first_contact(struct redis_store *redis, penstock_error *error)
{
    uint64_t deadline_ns = clock_ns() + SETUP_TIMEOUT_NS + SETUP_TIMEOUT_NS / 10;
    for (uint64_t left_ns;
         is_connecting(&redis->pool) && (left_ns = sub_floored(deadline_ns, clock_ns()));)
        condition_wait(&redis->monitor.changed, &redis->monitor.mutex, left_ns);
    const penstock_error *outage = pk_node_pool_outage(&redis->pool);
    if (outage && outage->status == PENSTOCK_INVALID)
        return pk_fail(error, PENSTOCK_INVALID, "%s", outage->message);
    return true;
}

bool pk_redis_start(struct redis_store *redis, penstock_error *error)
{
    static const struct host not_yet_known;
    const struct redis_config *config = &redis->config;
    pthread_mutex_init(&redis->monitor.mutex, NULL);
    condition_init(&redis->monitor.changed);
    redis->fork_watcher = (struct fork_watcher){.lock = lock_for_fork,
                                                .unlock = unlock_after_fork,
                                                .enter_child = enter_child,
                                                .context = redis};
    pk_fork_watch(&redis->fork_watcher);
    if (!pk_connector_init(&redis->connector, config, error))
        return false;
    if (!init_modules(redis))
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);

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

/* Allows one `timeout` for the last sync and the refunds of cancelled takes to reach Redis. */
static void drain(struct redis_store *redis)
{
    uint64_t deadline_ns = clock_ns() + (uint64_t)redis->config.timeout_ns;
    while (clock_ns() < deadline_ns) {
        if (redis->local_first.table && !redis->has_parents_usage)
            pk_local_first_sync(&redis->local_first);
        if (!has_work(&redis->pool))
            return;
        pk_monitor_sleep(&redis->monitor, PENSTOCK_MILLISECOND / 10);
    }
}

void pk_redis_stop(penstock_store *store)
{
    struct redis_store *redis = (struct redis_store *)store;
    pthread_mutex_lock(&redis->monitor.mutex);
    drain(redis);
    redis->monitor.stopping = true;
    pk_connector_stop(&redis->connector);
    pthread_cond_broadcast(&redis->monitor.changed);
    pk_node_pool_wake(&redis->pool);
    pthread_mutex_unlock(&redis->monitor.mutex);

    if (redis->discovery_thread.is_running)
        pthread_join(redis->discovery_thread.id, NULL);
    if (redis->sync_thread.is_running)
        pthread_join(redis->sync_thread.id, NULL);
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
    penstock_store_close(redis->fallback);
    pthread_cond_destroy(&redis->monitor.changed);
    pthread_mutex_destroy(&redis->monitor.mutex);
    pk_dispatch_free(&redis->dispatcher);
    free(redis->local_first.table);
    explicit_bzero(&redis->config, sizeof redis->config);
    free(redis);
}
