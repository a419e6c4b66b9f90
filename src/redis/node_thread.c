#include "redis/store.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/event.h"
#include "redis/dispatch.h"

/* The wait before connecting again doubles from the first of these to the second. */
enum {
    BACK_OFF_MIN_NS = 20000000,
    BACK_OFF_MAX_NS = 2000000000,
};

static void reconnect(struct pipeline *pipeline)
{
    struct node *node = pipeline->node;
    struct host host = node->host;
    int slot = pk_node_any_slot(node);
    const struct redis_config *config = pipeline->dispatcher->config;
    /* At first, a local-first process leaves the reporting to its interval. */
    bool was_lost = !config->one_shot && (!config->sync_ns || node->heartbeats_sent);
    node->has_moved = false;
    node->is_connecting = true;
    pk_pipeline_reset(pipeline);
    pk_pipeline_start_heartbeat(pipeline, slot);
    pthread_mutex_unlock(&node->pool->monitor->mutex);
    bool connected = pk_connection_open_database(&node->connection, &host) &&
                     pk_probe(&pipeline->probe, &node->connection, slot);
    pthread_mutex_lock(&node->pool->monitor->mutex);
    node->is_connecting = false;
    if (connected && !node->has_moved) {
        pipeline->latency_ns = pipeline->least_latency_ns = pipeline->probe.latency_ns;
        bool must_split = pipeline->probe.is_sharded && !node->pool->is_sharded;
        node->pool->is_sharded |= must_split;
        pk_pipeline_finish_heartbeat(pipeline);
        pk_node_set_state(node, NODE_UP);
        if (must_split)
            pk_dispatch_split_queue(pipeline->dispatcher, node);
        if (was_lost)
            local_set_due(pipeline->dispatcher->local);
    } else if (!node->has_moved) {
        pk_dispatch_fail_node(pipeline->dispatcher, node, &node->connection.error);
    }
    freeReplyObject(pipeline->probe.reply);
    pipeline->probe.reply = NULL;
}

/* Redis may have closed the connection while it was idle. Looking first saves losing a decision. */
static bool is_connected(struct node *node)
{
    pthread_mutex_unlock(&node->pool->monitor->mutex);
    bool is_open = node->connection.reader && !pk_connection_is_readable(&node->connection, 0);
    pthread_mutex_lock(&node->pool->monitor->mutex);
    return is_open && !node->has_moved && node->state == NODE_UP;
}

static void work(struct pipeline *pipeline)
{
    struct node *node = pipeline->node;
    if (!is_connected(node))
        reconnect(pipeline);
    if (node->state == NODE_UP)
        pk_pipeline_run(pipeline);
}

void *pk_node_thread_run(void *argument)
{
    struct node *node = argument;
    struct monitor *monitor = node->pool->monitor;
    struct dispatcher *dispatcher = node->pool->thread_context;
    struct pipeline pipeline = {.dispatcher = dispatcher, .node = node};
    pipeline.probe.own_secret = pk_secret_fingerprint(dispatcher->store->hash_key);
    uint64_t back_off_ns = BACK_OFF_MIN_NS;
    pthread_mutex_lock(&monitor->mutex);
    while (!monitor->stopping) {
        if (!*node->host.name || (!node->slot_count && !node->queued)) {
            pthread_cond_wait(&node->wakeup, &monitor->mutex);
            continue;
        }
        node->is_busy = true;
        work(&pipeline);
        node->is_busy = false;
        uint64_t wait_ns = node->queued ? sub_floored(pipeline.resume_ns, clock_ns())
                           : node->connection.reader
                               ? sub_floored(pipeline.heartbeat_due_ns, clock_ns())
                               : back_off_ns;
        back_off_ns =
            node->connection.reader ? BACK_OFF_MIN_NS : min_u64(back_off_ns * 2, BACK_OFF_MAX_NS);
        bool owes_heartbeat = node->wants_heartbeat && node->connection.reader;
        if (wait_ns && !owes_heartbeat && !node->has_moved && !monitor->stopping)
            condition_wait(&node->wakeup, &monitor->mutex, wait_ns);
    }
    pk_fail(&node->connection.error, PENSTOCK_UNAVAILABLE, "the store is closing");
    pk_dispatch_fail_node(dispatcher, node, &node->connection.error);
    pthread_mutex_unlock(&monitor->mutex);
    pk_connection_close(&node->connection);
    pk_connector_end_thread(node->pool->connector);
    return NULL;
}
