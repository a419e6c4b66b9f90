/* A request's life: its parts are queued at the nodes that have their slots, and it finishes when
 * the last part has been answered or has failed. Everything here needs the store's mutex. */
#ifndef PENSTOCK_REDIS_DISPATCH_H
#define PENSTOCK_REDIS_DISPATCH_H

#include "core/store.h"
#include "redis/config.h"
#include "redis/nodes.h"
#include "redis/request.h"

enum {
    KEPT_RELEASES_MAX = 4096
};

struct dispatcher {
    penstock_store *store; /* for its health and its hash key */
    const struct redis_config *config;
    struct node_pool *pool;
    struct problem_reporter *reporter;
    struct ban_cache *bans; /* Redis's answers go into these two */
    struct refusal_cache *refusals;

    /* Sees each request that finishes, before its caller does. May be NULL. */
    void (*on_finish)(void *context, const struct redis_request *request);
    void *on_finish_context;

    /* Releases of leases, to be sent when a node is up again. */
    struct redis_request *kept_releases[KEPT_RELEASES_MAX];
    size_t kept_count;
};

/* Frees what it has, once the nodes' threads have ended. */
void pk_dispatch_free(struct dispatcher *dispatcher);

void pk_dispatch_send_kept_releases(struct dispatcher *dispatcher);

/* Queues the request's parts. If one cannot be queued, the status becomes PENSTOCK_UNAVAILABLE. If
 * none is, `pending_parts` stays 0, and the request never finishes: it is still the caller's. */
void pk_dispatch_send(struct dispatcher *dispatcher, struct redis_request *request);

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

/* ---- Pipelines ------------------------------------------------------------------------------- */

/* The calls that are under way on one connection. Only the node's thread uses this. */

enum {
    IN_FLIGHT_MAX = 8192, /* checks that one node has sent and has no answer to */
    HEARTBEAT_NS = 1000000000,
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
    bool lacks_script;        /* Redis has said NOSCRIPT, so the next call carries the script */
    penstock_error rejection; /* why Redis has stopped running calls; all zeros until it does */

    uint64_t sent_ns, replied_ns; /* the last batch, and the last reply */
    uint64_t shrunk_ns;           /* when `batch_limit` last shrank */
    uint64_t heartbeat_due_ns, clock_check_due_ns;
    uint64_t resume_ns;        /* nothing is sent before this */
    uint64_t latency_ns;       /* of the last call */
    uint64_t least_latency_ns; /* on this connection, the probe's included */
};

/* Readies the pipeline for a new connection. */
void pk_pipeline_reset(struct pipeline *pipeline);

/* Reports in the store's health if the last heartbeat found another key secret. */
void pk_pipeline_report_secret(const struct pipeline *pipeline);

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
    DISCOVERY_RETRY_NS = 200000000,
};

/* A connection's step timeout after this many of the URL's hosts have failed. On the first pass,
 * each but the last gets a share of the time that callers wait, so a silent one leaves some. */
static inline int64_t seed_timeout_ns(const struct redis_config *config, size_t failures)
{
    int64_t whole_ns = config->one_shot ? config->timeout_ns : SETUP_TIMEOUT_NS;
    return failures + 1 < config->seed_count ? whole_ns / (int64_t)(config->seed_count + 1) : 0;
}

#endif
