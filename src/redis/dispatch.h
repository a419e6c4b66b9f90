/* A request's life: its parts are queued at the nodes that have their slots, and it finishes when
 * the last part has been answered or has failed. Everything here needs the store's mutex. */
#ifndef PENSTOCK_REDIS_DISPATCH_H
#define PENSTOCK_REDIS_DISPATCH_H

#include "core/store.h"
#include "redis/config.h"
#include "redis/local_state.h"
#include "redis/nodes.h"
#include "redis/request.h"

struct dispatcher {
    penstock_store *store; /* for its health and its hash key */
    const struct redis_config *config;
    struct node_pool *pool;
    struct problem_reporter *reporter;
    struct local_state *local; /* sees each part that ends */
    uint64_t task_credit;      /* how many more tasks may be sent now; see report.c */
};

/* Queues the request's parts. If one cannot be queued, the status becomes PENSTOCK_UNAVAILABLE. If
 * none is, `pending_parts` stays 0, and the request never finishes: it is still the caller's. */
void pk_dispatch_send(struct dispatcher *dispatcher, struct redis_request *request);

/* Queues the node's requests anew, once its Redis has turned out to be sharded. */
void pk_dispatch_split_queue(struct dispatcher *dispatcher, struct node *node);

/* Ends a part that has left its queue. With PENSTOCK_OK, its checks have Redis's results. */
void pk_dispatch_finish_part(struct dispatcher *dispatcher, struct request_part *part,
                             penstock_status status);

/* Marks a node as down, and fails the parts that are queued for it. */
void pk_dispatch_fail_node(struct dispatcher *dispatcher, struct node *node,
                           const penstock_error *error);

/* Gives a request up. It is freed now, or when it finishes. With `cancels`, a take that has passed,
 * or goes on to pass, is refunded. */
void pk_dispatch_abandon(struct dispatcher *dispatcher, struct redis_request *request,
                         bool cancels);

/* ---- Reporting ------------------------------------------------------------------------------- */

/* Sends what Redis lacks for a request's keys, so that it has that when it gets the request. */
void pk_report_keys(struct dispatcher *dispatcher, const struct redis_request *request);

/* Sends all that the local table has for Redis. It releases the mutex between batches. What is
 * left at the deadline stays due. */
void pk_report_all(struct dispatcher *dispatcher, uint64_t deadline_ns);

/* The thread that does so until the store closes. It takes the struct dispatcher. */
void *pk_report_run(void *argument);

/* ---- Pipelines ------------------------------------------------------------------------------- */

/* The calls that are under way on one connection. Only the node's thread uses this. */

enum {
    IN_FLIGHT_MAX = 8192, /* checks that one node has sent and has no answer to */
    /* Reading the grants starts a heartbeat, so a process that does so once a second has no other.
     */
    HEARTBEAT_NS = 1250000000,
    BATCH_GAP_MIN_NS = 2000000,
    /* A call fits TCP's initial window, so even a connection that was idle answers in one trip. */
    CALL_CHECKS_MAX = 64,
    RECEIPT_MAPS = 1024,
};

/* The times are on clock_ns. */
struct pipeline {
    struct dispatcher *dispatcher;
    struct node *node;
    struct probe probe;
    struct part_list in_flight; /* in the order of their replies */
    size_t checks_in_flight;
    size_t batch_limit; /* the most checks in a batch; it shrinks while Redis is busy */
    bool awaits_heartbeat;
    size_t parts_in_flight, parts_before_heartbeat;
    uint64_t session, sequence;             /* for receipts */
    uint64_t receipts_in_use[RECEIPT_MAPS]; /* a bit for each index, by the slot */
    bool lacks_script;        /* Redis has said NOSCRIPT, so the next call carries the script */
    penstock_error rejection; /* why Redis has stopped running calls; all zeros until it does */

    uint64_t sent_ns, replied_ns; /* the last batch, and the last reply */
    uint64_t shrunk_ns;           /* when `batch_limit` last shrank */
    uint64_t heartbeat_due_ns, clock_check_due_ns;
    uint64_t resume_ns;        /* nothing is sent before this */
    uint64_t latency_ns;       /* of the last call */
    uint64_t least_latency_ns; /* on this connection, the probe's included */
};

static inline uint64_t pipeline_timeout_ns(const struct pipeline *pipeline)
{
    return (uint64_t)pipeline->dispatcher->config->timeout_ns;
}

static inline bool pipeline_is_empty(const struct pipeline *pipeline)
{
    return TAILQ_EMPTY(&pipeline->in_flight) && !pipeline->awaits_heartbeat;
}

/* How long a batch that is not full waits for the replies to earlier ones. */
uint64_t pk_pipeline_batch_gap_ns(const struct pipeline *pipeline);

/* Sends the batches and the heartbeat that are due. It releases the mutex meanwhile. */
void pk_pipeline_send(struct pipeline *pipeline);

/* Readies the pipeline for a new connection. */
void pk_pipeline_reset(struct pipeline *pipeline);

/* What comes before and after a heartbeat, which is the probe's or the pipeline's own. */
void pk_pipeline_start_heartbeat(struct pipeline *pipeline, int slot);
void pk_pipeline_finish_heartbeat(struct pipeline *pipeline);

/* Sends what is queued, and a heartbeat if one is due, and goes on sending and delivering until
 * nothing is in flight. If Redis fails, the node is marked down and its connection is closed. Needs
 * the mutex, and releases it during I/O. */
void pk_pipeline_run(struct pipeline *pipeline);

/* ---- Discovery ------------------------------------------------------------------------------- */

/* The threads that find out where the Redis servers are, and keep the node pool up to date. Each
 * takes the struct dispatcher, and runs until the store closes. Until a thread has its first
 * answer, the pool's first node has every slot and no address. */

void *pk_follow_sentinel(void *argument); /* in sentinel.c */
void *pk_follow_cluster(void *argument);  /* in cluster.c */

enum {
    DISCOVERY_REFRESH_NS = 1000000000,
    MAP_REFRESH_SECONDS = 600,
    DISCOVERY_RETRY_NS = 200000000,
};

/* A connection's step timeout after this many of the URL's hosts have failed. On the first pass,
 * each but the last gets a share of the time that callers wait, so a silent one leaves some. */
static inline int64_t seed_timeout_ns(const struct redis_config *config, size_t failures)
{
    int64_t whole_ns = config->one_shot ? config->timeout_ns : SETUP_TIMEOUT_NS;
    return failures + 1 < config->seed_count ? whole_ns / (int64_t)(config->seed_count + 1) : 0;
}

/* ---- Topics ---------------------------------------------------------------------------------- */

/* Topics in Redis. Their calls go over a connection and a thread of their own, so that a large one
 * holds up no decision. */

extern const struct topic_ops pk_redis_topics;

/* A copy of a handle's call, which outlives the handle if that is closed first. */
struct topic_job {
    struct topic_call call;
    struct key_name key;
    bool is_grants, is_stream;
    penstock_error outcome; /* PENSTOCK_PENDING until it is done */
    bool is_abandoned;      /* so the thread frees it */
    TAILQ_ENTRY(topic_job) link;
};

/* Guarded by the store's mutex. */
struct topic_queue {
    struct node_pool *pool;
    struct local_state *local;
    TAILQ_HEAD(, topic_job) jobs;
};

void pk_topic_queue_init(struct topic_queue *queue, struct local_state *local);

/* What the thread runs, until the store closes. */
void *pk_topic_queue_run(void *argument);

void pk_topic_job_free(struct topic_job *job);

#endif
