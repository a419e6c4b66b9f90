/* A Redis that has some of the slots, and the thread that talks to it. */
#include <stdlib.h>

#include "base/error.h"
#include "redis/pipeline.h"

enum {
    PROBE_MIN_NS = 20000000,
    PROBE_MAX_NS = 2000000000,
};

static void set_state(struct node *node, enum node_state state)
{
    node->state = state;
    pthread_cond_broadcast(&node->redis->changed);
}

struct part *pk_node_dequeue(struct node *node)
{
    struct part *part = TAILQ_FIRST(&node->queue);
    if (part) {
        TAILQ_REMOVE(&node->queue, part, link);
        node->queued--;
    }
    return part;
}

/* The offset changes only as far as the answer proves it wrong, so that the time which is derived
 * from it does not jitter with the network. Redis rounds its time down to a microsecond. */
void pk_node_observe_time(struct node *node, uint64_t time_ns, uint64_t sent_ns)
{
    uint64_t least = time_ns - clock_ns(), most = time_ns + 1000 - sent_ns;
    node->clock_offset = min_u64(max_u64(node->clock_offset, least), most);
    node->redis->clock_offset = node->clock_offset;
}

void pk_node_enqueue(struct node *node, struct part *part)
{
    TAILQ_INSERT_TAIL(&node->queue, part, link);
    if (!node->queued++)
        pthread_cond_signal(&node->stirred);
}

void pk_node_fail(struct node *node, const penstock_error *trouble)
{
    node->trouble = *trouble;
    set_state(node, NODE_DOWN);
    if (node->slot_count || node->queued)
        pk_health_note(&node->redis->store, PENSTOCK_UNAVAILABLE, HEALTH_QUIET_NS, "%s",
                       trouble->message);
    for (struct part *part; (part = pk_node_dequeue(node));)
        pk_part_finish(node->redis, part, PENSTOCK_UNAVAILABLE);
}

void pk_node_move(struct node *node, const struct host *host)
{
    if (pk_host_equals(&node->host, host))
        return;
    node->host = *host;
    node->has_moved = true;
    set_state(node, NODE_CONNECTING);
    pthread_cond_signal(&node->stirred);
}

static uint16_t number_of(const struct node *node)
{
    uint16_t number = 0;
    while (node->redis->nodes[number] != node)
        number++;
    return number;
}

void pk_slot_assign(struct redis *redis, uint16_t slot, const struct node *node)
{
    if (node_of(redis, slot) == node)
        return;
    node_of(redis, slot)->slot_count--;
    redis->owners[slot] = number_of(node);
    if (!node_of(redis, slot)->slot_count++)
        pthread_cond_signal(&node_of(redis, slot)->stirred);
}

static bool open_and_probe(struct pipeline *pipeline, const struct host *host, int slot)
{
    struct wire *wire = &pipeline->node->wire;
    const struct redis_config *config = wire->dialer->config;
    if (pk_wire_open(wire, host, &config->login) && *config->database)
        freeReplyObject(pk_wire_ask(wire, REDIS_REPLY_STATUS,
                                    (const char *[]){"SELECT", config->database, NULL}));
    return wire->reader && pk_probe(&pipeline->probe, wire, slot);
}

static void reconnect(struct pipeline *pipeline)
{
    struct node *node = pipeline->node;
    struct host host = node->host;
    int slot = pk_probe_slot(node);
    node->has_moved = false;
    node->is_connecting = true;
    pk_pipeline_reset(pipeline);
    pthread_mutex_unlock(&node->redis->mutex);
    bool connected = open_and_probe(pipeline, &host, slot);
    pthread_mutex_lock(&node->redis->mutex);
    node->is_connecting = false;
    if (node->has_moved)
        return;
    if (connected) {
        pipeline->latency_ns = pipeline->least_latency_ns = pipeline->probe.latency_ns;
        pk_pipeline_note_secret(pipeline);
        set_state(node, NODE_UP);
    } else {
        pk_node_fail(node, &node->wire.trouble);
    }
}

/* A connection that Redis closed while it was idle is noticed before any decision is lost to it. */
static bool is_connected(struct node *node)
{
    pthread_mutex_unlock(&node->redis->mutex);
    bool is_open = node->wire.reader && !pk_wire_stirs(&node->wire, 0);
    pthread_mutex_lock(&node->redis->mutex);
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

static void *run(void *argument)
{
    struct node *node = argument;
    struct redis *redis = node->redis;
    struct pipeline pipeline = {.node = node};
    pipeline.probe.own_secret = pk_secret_fingerprint(redis->store.hash_key);
    uint64_t back_off_ns = PROBE_MIN_NS;
    pthread_mutex_lock(&redis->mutex);
    while (!redis->stopping) {
        if (!*node->host.name || (!node->slot_count && !node->queued)) {
            pthread_cond_wait(&node->stirred, &redis->mutex);
            continue;
        }
        node->is_busy = true;
        work(&pipeline);
        node->is_busy = false;
        uint64_t wait_ns = node->queued        ? sub_floored(pipeline.resume_ns, clock_ns())
                           : node->wire.reader ? sub_floored(pipeline.heartbeat_due_ns, clock_ns())
                                               : back_off_ns;
        back_off_ns = node->wire.reader ? PROBE_MIN_NS : min_u64(back_off_ns * 2, PROBE_MAX_NS);
        if (wait_ns && !node->has_moved && !redis->stopping)
            condition_wait(&node->stirred, &redis->mutex, wait_ns);
    }
    pk_fail(&node->wire.trouble, PENSTOCK_UNAVAILABLE, "the store is closing");
    pk_node_fail(node, &node->wire.trouble);
    pthread_mutex_unlock(&redis->mutex);
    pk_wire_close(&node->wire);
    return NULL;
}

struct node *pk_node_at(struct redis *redis, const struct host *host)
{
    struct node *spare = NULL;
    for (size_t i = 0; i < redis->node_count; i++) {
        struct node *node = redis->nodes[i];
        if (pk_host_equals(&node->host, host)) {
            if (!node->slot_count && node->state == NODE_DOWN) /* It was not being probed. */
                set_state(node, NODE_CONNECTING);
            return node;
        }
        if (!node->slot_count && !node->queued && !node->is_busy)
            spare = node;
    }
    if (spare) {
        pk_node_move(spare, host);
        return spare;
    }
    struct node *node =
        redis->node_count < NODES_MAX && !redis->stopping ? calloc(1, sizeof *node) : NULL;
    if (!node)
        return NULL;
    node->redis = redis;
    node->host = *host;
    node->wire.dialer = &redis->dialer;
    TAILQ_INIT(&node->queue);
    condition_init(&node->stirred);
    if (!pk_thread_start(&node->thread, run, node)) {
        free(node);
        return NULL;
    }
    return redis->nodes[redis->node_count++] = node;
}
