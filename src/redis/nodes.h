/* The Redis servers that a store knows, which of them has each hash slot, and what is queued for
 * each. A node is one server, with one connection and one thread. Everything here needs the store's
 * mutex, apart from pk_node_pool_join and pk_node_pool_free. */
#ifndef PENSTOCK_REDIS_NODES_H
#define PENSTOCK_REDIS_NODES_H

#include "redis/connection.h"
#include "redis/keys.h"
#include "redis/request.h"
#include "redis/threads.h"

enum {
    NODES_MAX = 512,
    QUEUE_MAX = 16384,      /* parts that may wait for one node */
    BATCH_CHECKS_MAX = 256, /* checks that leave a queue at one time */
    NO_SLOT = -1,
};

enum node_state {
    NODE_CONNECTING, /* parts are queued */
    NODE_UP,
    NODE_DOWN, /* parts fail at once, while the thread tries to connect again */
};

struct node {
    struct node_pool *pool;
    pthread_t thread;
    bool has_thread;       /* false after a fork, until it is started again */
    pthread_cond_t wakeup; /* for the thread */
    struct host host;      /* has no name until Sentinel or the cluster has given one */
    bool has_moved;        /* `host` has changed since the thread connected */
    enum node_state state;
    penstock_error error;  /* why it is down */
    uint64_t clock_offset; /* what to add to clock_ns to get its time; 0 until it has answered */
    size_t slot_count;
    uint16_t served_slot; /* one of the slots that the cluster's map last gave it */
    struct part_list queue;
    size_t queued;
    bool is_busy;       /* the thread is connecting, or has calls in flight */
    bool is_connecting; /* also true in NODE_UP, while a connection that was closed is replaced */
    struct connection connection; /* only the thread uses it, apart from `last_activity_ns` */
};

/* Set the first four members, and leave the rest zero. */
struct node_pool {
    struct monitor *monitor;
    struct connector *connector;
    void *(*run_thread)(void *node); /* what each node's thread runs */
    void *thread_context;            /* for that function */

    struct node *nodes[NODES_MAX];
    size_t node_count;
    uint16_t owners[HASH_SLOTS]; /* for each slot, an index into `nodes` */
    uint64_t clock_offset;       /* that of the node which answered last */
};

/* Adds the first node, which starts with every slot. Returns false if it cannot. */
bool pk_node_pool_start(struct node_pool *pool, const struct host *host);

/* To close: set the monitor's `stopping`, and call these three in turn. */
void pk_node_pool_wake(struct node_pool *pool);
void pk_node_pool_join(struct node_pool *pool);
void pk_node_pool_free(struct node_pool *pool);

/* In the child of a fork: keeps the addresses, slots and clocks, and drops the parent's threads,
 * connections and queued parts. */
void pk_node_pool_enter_child(struct node_pool *pool);

/* The error of a node that has slots and is down, or NULL if there is none. */
const penstock_error *pk_node_pool_outage(const struct node_pool *pool);

/* The node for this address. It is added if need be; NULL if it cannot be. */
struct node *pk_node_at(struct node_pool *pool, const struct host *host);

static inline struct node *node_of(const struct node_pool *pool, uint16_t slot)
{
    return pool->nodes[pool->owners[slot]];
}

void pk_node_assign_slot(struct node *node, uint16_t slot);

/* One of the node's slots, or NO_SLOT. */
int pk_node_any_slot(const struct node *node);

/* Starts the node's thread unless it has one. Returns false if it cannot. */
bool pk_node_start_thread(struct node *node);

void pk_node_set_state(struct node *node, enum node_state state);

/* Gives the node another address, to which its thread then connects. */
void pk_node_move(struct node *node, const struct host *host);

void pk_node_enqueue(struct node *node, struct request_part *part);

/* Returns NULL if the queue is empty. */
struct request_part *pk_node_dequeue(struct node *node);

/* Corrects the node's clock offset by a time that its Redis read between `sent_ns` and now. */
void pk_node_observe_time(struct node *node, uint64_t time_ns, uint64_t sent_ns);

static inline uint64_t clock_offset_of(const struct node *node)
{
    return node->clock_offset ? node->clock_offset : node->pool->clock_offset;
}

#endif
