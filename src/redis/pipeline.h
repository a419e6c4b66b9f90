/* The calls that are under way on one connection. Only the node's thread uses this. */
#ifndef PENSTOCK_REDIS_PIPELINE_H
#define PENSTOCK_REDIS_PIPELINE_H

#include "redis/dispatch.h"
#include "redis/probe.h"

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

#endif
