/* The calls that are under way on one connection. Only the node's thread uses this. */
#ifndef PENSTOCK_REDIS_PIPELINE_H
#define PENSTOCK_REDIS_PIPELINE_H

#include "redis/probe.h"

enum {
    HEARTBEAT_NS = 1000000000
};

struct pipeline {
    struct node *node;
    struct probe probe;
    struct parts in_flight; /* in the order of their replies */
    size_t questions_in_flight;
    size_t round_questions; /* the most in a round, which shrinks while Redis is busy */
    bool awaits_heartbeat;
    size_t parts_in_flight, parts_before_heartbeat;
    bool lacks_script;      /* so the next call carries it */
    penstock_error refusal; /* why Redis has stopped running calls; all zeros until it does */

    uint64_t sent_ns, replied_ns; /* the last time that each happened, on clock_ns */
    uint64_t shrunk_ns;           /* when `round_questions` last did */
    uint64_t heartbeat_due_ns, clock_check_due_ns;
    uint64_t resume_ns;        /* nothing is sent before this */
    uint64_t latency_ns;       /* of the last call */
    uint64_t least_latency_ns; /* on this connection, the probe's included */
};

/* Readies the pipeline for a new connection. */
void pk_pipeline_reset(struct pipeline *pipeline);

/* Notes in the store's health if the last heartbeat met another key secret. */
void pk_pipeline_note_secret(const struct pipeline *pipeline);

/* Sends what is queued, and a heartbeat if one is due, and goes on sending and delivering until
 * nothing is in flight. If Redis fails, the node is marked down and its wire is closed. Needs the
 * mutex, and lets go of it for I/O. */
void pk_pipeline_run(struct pipeline *pipeline);

#endif
