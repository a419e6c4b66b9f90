/* Topics in Redis. Their calls go over a connection and a thread of their own, so that a large one
 * holds up no decision. */
#ifndef PENSTOCK_REDIS_TOPIC_H
#define PENSTOCK_REDIS_TOPIC_H

#include "core/topic.h"
#include "redis/nodes.h"

extern const struct topic_ops pk_redis_topics;

/* A copy of a handle's call, which outlives the handle if that is closed first. */
struct topic_job {
    struct topic_call call;
    struct key_name key;
    penstock_error outcome; /* PENSTOCK_PENDING until it is done */
    bool is_abandoned;      /* so the thread frees it */
    TAILQ_ENTRY(topic_job) link;
};

/* Guarded by the store's mutex. */
struct topic_queue {
    struct node_pool *pool;
    TAILQ_HEAD(, topic_job) jobs;
};

void pk_topic_queue_init(struct topic_queue *queue, struct node_pool *pool);

/* What the thread runs, until the store closes. */
void *pk_topic_queue_run(void *argument);

void pk_topic_job_free(struct topic_job *job);

#endif
