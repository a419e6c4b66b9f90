/*
 * The Redis store: its modules put together, and the life of its threads.
 *
 * A decision becomes a request (request.h), which queues at the node that has its keys (nodes.h).
 * Each node's thread sends what is queued in batches, so decisions that wait together travel
 * together (pipeline.c). The caller keeps its own deadline, so it is never held up by anything
 * that a thread blocks on.
 *
 * Each module has its own state, and points only to modules that are declared before it here. One
 * mutex, the monitor's, guards them all.
 *
 * The child of a fork gets a copy of the store that has no threads and no connections (fork.c). Its
 * first use starts new ones, so a child that never decides never connects.
 */
#ifndef PENSTOCK_REDIS_STORE_H
#define PENSTOCK_REDIS_STORE_H

#include "core/store.h"
#include "redis/connection.h"
#include "redis/dispatch.h"
#include "redis/nodes.h"

/* A thread besides the nodes' own. */
struct background_thread {
    pthread_t id;
    bool is_running;
};

struct redis_store {
    penstock_store base;
    struct redis_config config;
    struct connector connector;
    struct monitor monitor;
    bool needs_threads;  /* this is the child of a fork, and not all its threads have started */
    unsigned fork_depth; /* how many forks lie between the opening process and this one */
    struct node_pool pool;
    struct problem_reporter reporter;
    struct local_state local;
    struct dispatcher dispatcher;
    struct topic_queue topics;
    struct background_thread discovery_thread, report_thread;
    struct background_thread topic_thread; /* started by the first call on a topic */
    struct fork_watcher fork_watcher;

    uint64_t epoch_offset;       /* from clock_ns to this machine's time */
    uint64_t degraded;           /* decisions that on_error has made */
    uint64_t reported_evictions; /* in the store's health */
};

struct redis_limiter {
    penstock_limiter base;
    struct rate rate;  /* this and the next are guarded by the mutex */
    int64_t latest_ns; /* the latest time that a caller has given */
    bool has_used_redis_clock, has_used_callers_clock;
};

/* Starts a store whose `base` and `config` are set. Unless it is one-shot, this waits for the first
 * attempt to connect. Stop and free the store even if this fails. */
bool pk_redis_start(struct redis_store *redis, const char *local_folder, penstock_error *error);

/* Waits for the attempts to connect that are under way. Needs the mutex. */
void pk_redis_await_connections(struct redis_store *redis);

/* Lets the backlog and the refunds of cancelled takes reach Redis, for as long as Redis answers and
 * for a second at most. What is left stays in the local table. Needs the mutex. */
void pk_redis_drain(struct redis_store *redis);

/* Needs the mutex. Returns whether the thread runs. */
bool pk_redis_start_topic_thread(struct redis_store *redis);

/* For struct store_ops. */
void pk_redis_stop(penstock_store *store);
void pk_redis_destroy(penstock_store *store);

__attribute__((cold)) void pk_redis_resume_in_child(struct redis_store *redis);

/* Takes the mutex for a call that needs the store's threads. */
static inline void redis_lock_running(struct redis_store *redis)
{
    pthread_mutex_lock(&redis->monitor.mutex);
    if (redis->needs_threads)
        pk_redis_resume_in_child(redis);
}

/* ---- Deciding -------------------------------------------------------------------------------- */

/* Deciding: from the local table or on Redis, and by `on_error` if
 * Redis fails. struct store_ops describes these calls. */

penstock_status pk_redis_submit(penstock_store *store, const struct store_request *input,
                                penstock_wake *wake, void *context, void **call);
penstock_status pk_redis_collect(penstock_store *store, const struct store_request *input,
                                 void *call, int64_t *wait_ns);
void pk_redis_cancel(penstock_store *store, void *call);
penstock_status pk_redis_post(penstock_store *store, const struct store_request *input);
/* It leaves the name out, so that all limits on one key are in one slot. */
uint64_t pk_redis_hash(const penstock_limiter *limiter, const void *key, size_t key_size);

penstock_status pk_redis_decide(penstock_store *store, const struct store_request *input);

/* ---- Meters and listing ---------------------------------------------------------------------- */

/* As struct store_ops and struct meter_ops describe them. */

extern const struct meter_ops pk_redis_meters;

bool pk_redis_list(penstock_limiter *limiter, entry_visitor *visit, void *context,
                   penstock_error *error);
bool pk_redis_list_accounts(penstock_limiter *meter, const penstock_meter_query *query,
                            penstock_error *error);

/* ---- A node's thread ------------------------------------------------------------------------- */

/* A node's thread: it connects, runs the pipeline, and connects again when Redis fails. */

/* For a pool's `run_thread`. The pool's `thread_context` must be the struct dispatcher. */
void *pk_node_thread_run(void *argument);

#endif
