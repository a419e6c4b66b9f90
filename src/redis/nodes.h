/* The Redis servers that a store knows, which of them has each hash slot, and what is queued for
 * each. A node is one server, with one connection and one thread. Everything here needs the store's
 * mutex, apart from pk_node_pool_join and pk_node_pool_free. */
#ifndef PENSTOCK_REDIS_NODES_H
#define PENSTOCK_REDIS_NODES_H

#include "core/store.h"
#include "redis/config.h"
#include "redis/connection.h"
#include "redis/local/table.h"
#include "redis/request.h"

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
    uint64_t identity;     /* of its process and its data, as of the last heartbeat; or 0 */
    bool wants_heartbeat;  /* now, and not only when one is due */
    bool wants_sweep;
    uint64_t heartbeats_sent, heartbeats_answered;
    struct topic_header grants; /* as of the last heartbeat, if this node has the topics */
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
    bool is_sharded; /* a call may name the keys of one slot only; else all count as in slot 0 */
    bool wants_map;  /* a cluster has said that a slot has moved */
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

static inline uint16_t slot_of_key(const struct node_pool *pool, uint64_t key_hash)
{
    return pool->is_sharded ? pk_hash_slot(key_hash) : 0;
}

/* The topics and the acts are at the node of the hash 0. */
static inline struct node *node_of_key(const struct node_pool *pool, uint64_t key_hash)
{
    return pool->node_count == 1 ? pool->nodes[0] : node_of(pool, slot_of_key(pool, key_hash));
}

static inline void node_want_heartbeat(struct node *node)
{
    if (!node->wants_heartbeat && node->state == NODE_UP)
        pthread_cond_signal(&node->wakeup);
    node->wants_heartbeat = true;
}

static inline void node_pool_want_map(struct node_pool *pool)
{
    if (!pool->wants_map)
        pthread_cond_broadcast(&pool->monitor->changed);
    pool->wants_map = true;
}

void pk_node_assign_slot(struct node *node, uint16_t slot);

/* One of the node's slots, or NO_SLOT. It is that of the topics, if the node has that. */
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

/* ---- The script ------------------------------------------------------------------------------ */

/* Writing calls of the script in lua/, and reading its replies. Nothing here needs the mutex. */

/* The build makes these from lua/. */
extern const unsigned char pk_redis_script[], pk_redis_probe[], pk_redis_heartbeat[],
    pk_redis_topic[], pk_redis_stream[], pk_redis_sweep[];

/* Adds one call for `count` consecutive parts of a list, which are all in one slot and have one
 * receipt. If `sha` is
 * NULL the call carries the script's text. */
void pk_script_add_call(struct connection *connection, const char *sha, struct request_part *first,
                        size_t count);

/* Reads a part's reply into its checks. Returns false if the reply makes no sense, or reports a key
 * that holds data which is not ours. */
bool pk_script_read_reply(struct request_part *part, const redisReply *reply);

/* The name of that key, if the reply reports one; otherwise NULL. */
const char *pk_script_foreign_key(const redisReply *reply);

/* Whether the reply says that the ACL lacks a command for caps. The script has changed nothing. */
bool pk_script_lacks_permission(const redisReply *reply);

/* Whether the reply says that Redis's time, which it gives, is outside a quota's window.
 * The script has changed nothing. */
bool pk_script_missed_window(const redisReply *reply, uint64_t *time_ns);

/* ---- Probes ---------------------------------------------------------------------------------- */

/* Finding out whether a Redis can decide, and whether others use it with another key secret.
 * Nothing here needs the store's mutex.
 *
 * Each call names a key in `slot`, which is one of the node's own or NO_SLOT. A cluster that is
 * down rejects only calls that name a key, and some hosted services reject calls that name none. */

enum {
    AUDITED_MAX = 32
};

struct audited_record {
    uint64_t key_hash, name_hash;
    uint64_t start_ns; /* of a segment that it should have, or 0 */
};

/* A call of lua/heartbeat.lua; local_acts.c says what most of this is for. */
struct heartbeat {
    bool reads_acts; /* it goes to the node that has them */
    uint32_t number;
    uint64_t known_identity, last_act;
    struct audited_record audited[AUDITED_MAX];
    size_t audited_count;
    uint64_t marker; /* the number in its keys' names */
    uint64_t sent_ns;

    /* The answer. What is not given is zero. */
    uint64_t time_ns, identity;
    int64_t evictions;
    bool must_sweep, lacks_audited, has_more_acts, has_missed_acts, was_redirected;
    struct topic_header grants;
    const char *acts; /* in the reply */
    size_t acts_size;
};

struct probe {
    char sha[41];        /* of the script */
    uint64_t key_hash;   /* of the key that was last named */
    uint64_t latency_ns; /* of pk_probe's trial call */
    bool is_sharded;     /* although it has one address */
    struct heartbeat heartbeat;
    redisReply *reply; /* to pk_probe's heartbeat, for its caller to free */
    struct fingerprint own_secret;
    struct fingerprint other_secret; /* empty unless the last heartbeat found a conflict */
};

/* Loads the script on a new connection, tries it, and sends the heartbeat. Returns false if the
 * connection failed. */
bool pk_probe(struct probe *probe, struct connection *connection, int slot);

/* Adds the heartbeat's call, which Redis rejects whenever it would reject a decision. */
void pk_probe_add_heartbeat(struct probe *probe, struct connection *connection, int slot);

/* Reads a heartbeat's reply. Returns false if Redis rejected the call. */
bool pk_probe_read_heartbeat(struct probe *probe, const struct connection *connection,
                             const redisReply *reply);

/* Whether the last heartbeat found another key secret. If so, `conflict` gets the message. */
bool pk_probe_found_other_secret(const struct probe *probe, const struct connection *connection,
                                 penstock_error *conflict);

/* Whether this Redis accepts writes. Asking with ROLE would need another ACL permission. */
bool pk_probe_is_primary(struct connection *connection);

/* ---- Many keys ------------------------------------------------------------------------------- */

/* Going through many keys can take a while, so it has its own connections, and holds up no
 * decision. */

/* Gets a connection that is open, and returns false if that has failed. `number` is the one in the
 * name of the node's marker, which is 0 on the node that has the topics. */
typedef bool node_visitor(struct connection *connection, uint64_t number, void *context);

/* Visits each node that has slots, or only that of `key_hash` unless that is NULL. It blocks, and
 * goes on past a failure. Call it without the store's mutex. */
bool pk_visit_nodes(struct node_pool *pool, const uint64_t *key_hash, node_visitor *visit,
                    void *context, penstock_error *error);

/* The next page of SCAN, whose second element has the names. `cursor` is "0" at the start and at
 * the end. NULL if the connection has failed. */
redisReply *pk_scan_page(struct connection *connection, const char *pattern, char cursor[32],
                         const char *count);

/* What follows the record's own name in a client's key, or NULL if it is no such key. It also reads
 * the hash between the braces, unless `key_hash` is NULL. */
const char *pk_key_name_suffix(const char *name, uint64_t *key_hash);

/* Removes all the keys under a limiter's name. For a hash of 0 it removes those of every name, and
 * the grants, but no meter's. Blocks until it is done. Call it without the store's mutex. */
penstock_status pk_redis_clear(struct node_pool *pool, uint64_t name_hash);

/* A search for the records that have no expiry, and have ended. Set the connection's `connector`.
 */
struct sweep {
    struct connection connection;
    char cursor[32];
};

/* Does a little of the sweep that a node wants, with the mutex released. Returns whether it has. */
bool pk_sweep_step(struct sweep *sweep, struct node_pool *pool);

#endif
