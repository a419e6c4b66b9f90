/* A request's life: its parts are queued at the nodes that have their slots, and it finishes when
 * the last part has been answered or has failed. Everything here needs the store's mutex. */
#ifndef PENSTOCK_REDIS_DISPATCH_H
#define PENSTOCK_REDIS_DISPATCH_H

#include "core/store.h"
#include "redis/ban_cache.h"
#include "redis/nodes.h"
#include "redis/problems.h"
#include "redis/refusal_cache.h"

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

#endif
