#include "redis/nodes.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/event.h"

void pk_node_set_state(struct node *node, enum node_state state)
{
    node->state = state;
    pthread_cond_broadcast(&node->pool->monitor->changed);
}

struct request_part *pk_node_dequeue(struct node *node)
{
    struct request_part *part = TAILQ_FIRST(&node->queue);
    if (part) {
        TAILQ_REMOVE(&node->queue, part, link);
        node->queued--;
    }
    return part;
}

/* The offset moves only as far as this answer proves necessary, so that the time derived from it
 * does not jitter with the network. Redis rounds its time down to a microsecond. */
void pk_node_observe_time(struct node *node, uint64_t time_ns, uint64_t sent_ns)
{
    uint64_t least = time_ns - clock_ns(), most = time_ns + 1000 - sent_ns;
    node->clock_offset = min_u64(max_u64(node->clock_offset, least), most);
    node->pool->clock_offset = node->clock_offset;
}

void pk_node_enqueue(struct node *node, struct request_part *part)
{
    TAILQ_INSERT_TAIL(&node->queue, part, link);
    if (!node->queued++)
        pthread_cond_signal(&node->wakeup);
}

void pk_node_move(struct node *node, const struct host *host)
{
    if (pk_host_equals(&node->host, host))
        return;
    node->host = *host;
    node->has_moved = true;
    pk_node_set_state(node, NODE_CONNECTING);
    pthread_cond_signal(&node->wakeup);
}

void pk_node_assign_slot(struct node *node, uint16_t slot)
{
    struct node_pool *pool = node->pool;
    if (node_of(pool, slot) == node)
        return;
    uint16_t index = 0;
    while (pool->nodes[index] != node)
        index++;
    node_of(pool, slot)->slot_count--;
    pool->owners[slot] = index;
    if (!node->slot_count++)
        pthread_cond_signal(&node->wakeup);
}

int pk_node_any_slot(const struct node *node)
{
    if (node == node_of_key(node->pool, 0))
        return slot_of_key(node->pool, 0);
    for (int i = 0; node->slot_count && i < HASH_SLOTS; i++) {
        uint16_t slot = (uint16_t)((node->served_slot + i) % HASH_SLOTS);
        if (node_of(node->pool, slot) == node)
            return slot;
    }
    return NO_SLOT;
}

bool pk_node_start_thread(struct node *node)
{
    if (!node->has_thread)
        node->has_thread = pk_thread_start(&node->thread, node->pool->run_thread, node);
    return node->has_thread;
}

/* Sets what belongs to one process: a node with no thread, no connection and an empty queue. */
static void make_idle(struct node *node)
{
    node->has_thread = node->is_busy = node->is_connecting = node->wants_sweep = false;
    node->connection = (struct connection){.connector = node->pool->connector};
    TAILQ_INIT(&node->queue);
    node->queued = 0;
    condition_init(&node->wakeup);
}

struct node *pk_node_at(struct node_pool *pool, const struct host *host)
{
    struct node *spare = NULL;
    for (size_t i = 0; i < pool->node_count; i++) {
        struct node *node = pool->nodes[i];
        if (pk_host_equals(&node->host, host)) {
            /* A node without slots does not reconnect, so it may have recovered unseen. */
            if (!node->slot_count && node->state == NODE_DOWN)
                pk_node_set_state(node, NODE_CONNECTING);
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
        pool->node_count < NODES_MAX && !pool->monitor->stopping ? calloc(1, sizeof *node) : NULL;
    if (!node)
        return NULL;
    node->pool = pool;
    node->host = *host;
    make_idle(node);
    if (!pk_node_start_thread(node)) {
        free(node);
        return NULL;
    }
    return pool->nodes[pool->node_count++] = node;
}

bool pk_node_pool_start(struct node_pool *pool, const struct host *host)
{
    pool->clock_offset = pk_clock_epoch_offset();
    pool->is_sharded = pool->connector->config->topology == CLUSTER;
    struct node *first = pk_node_at(pool, host);
    if (first)
        first->slot_count = HASH_SLOTS;
    return first;
}

void pk_node_pool_wake(struct node_pool *pool)
{
    for (size_t i = 0; i < pool->node_count; i++)
        pthread_cond_signal(&pool->nodes[i]->wakeup);
}

void pk_node_pool_join(struct node_pool *pool)
{
    for (size_t i = 0; i < pool->node_count; i++)
        if (pool->nodes[i]->has_thread)
            pthread_join(pool->nodes[i]->thread, NULL);
}

void pk_node_pool_free(struct node_pool *pool)
{
    for (size_t i = 0; i < pool->node_count; i++) {
        pthread_cond_destroy(&pool->nodes[i]->wakeup);
        free(pool->nodes[i]);
    }
}

/* A connection's buffers are not freed, because the parent's thread may have been changing them. A
 * node that was up stays up, and its new thread connects as it does after an idle timeout. */
void pk_node_pool_enter_child(struct node_pool *pool)
{
    for (size_t i = 0; i < pool->node_count; i++)
        make_idle(pool->nodes[i]);
}

const penstock_error *pk_node_pool_outage(const struct node_pool *pool)
{
    for (size_t i = 0; i < pool->node_count; i++)
        if (pool->nodes[i]->slot_count && pool->nodes[i]->state == NODE_DOWN)
            return &pool->nodes[i]->error;
    return NULL;
}
