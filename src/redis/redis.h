/*
 * The Redis store.
 *
 * A decision is a job, with a part for each hash slot that its checks are in: one, unless this is a
 * cluster. Parts queue at the node that has their slot. Each node has a thread, which sends what
 * is queued in rounds, so decisions that wait together travel together (pipeline.c). The caller
 * keeps its own deadline, so it is held up by nothing that a thread may block on.
 *
 * One mutex guards everything here. It is never held during I/O, and wake-up calls are made under
 * it.
 */
#ifndef PENSTOCK_REDIS_REDIS_H
#define PENSTOCK_REDIS_REDIS_H

#include <sys/queue.h>

#include "algorithm/algorithm.h"
#include "base/clock.h"
#include "base/condition.h"
#include "core/store.h"
#include "redis/wire.h"

enum {
    HASH_SLOTS = 16384,
    NODES_MAX = 512,
    QUEUE_MAX = 16384,              /* parts that wait for one node */
    ROUND_QUESTIONS = 256,          /* that leave the queue at one time */
    IN_FLIGHT_MAX = 8192,           /* questions that one node has sent and has no answers to */
    QUEUE_WAIT_MAX_NS = 1000000000, /* for a submitted decision, unless `timeout` is longer */
    KEY_NAME_BYTES = PREFIX_BYTES + 64,
};

/* One check, in the terms that Redis is asked in. */
struct question {
    uint64_t key_hash, name_hash;
    struct rate rate;
    uint64_t cost;
    uint64_t taken_ns; /* or MOST_RECENT */
    uint64_t ban_ns;
    size_t first; /* the first question for the same state, which has taken over this one's cost */
    uint16_t slot;

    penstock_decision answer;
    struct usage use; /* as Redis has it; nothing for a sliding log */
    uint64_t banned_ns;
};

struct part {
    struct job *job;
    TAILQ_ENTRY(part) link;
    uint16_t slot;
    penstock_operation operation;
    bool passed;
    bool is_redirected; /* by ASK, for this once */
    unsigned tries;

    /* The pipeline's, while the part is in flight. */
    bool may_have_run;
    bool awaits_asking; /* the reply to ASKING comes before its own */
    size_t call_size;   /* in a call's first part: how many share the call */
    uint64_t sent_ns;
};

TAILQ_HEAD(parts, part);

struct job {
    penstock_operation operation;
    bool waiting;
    int64_t time_ns, due_ns;
    uint64_t deadline_ns; /* `timeout` after it was asked, on clock_ns */
    penstock_wake *wake;
    void *context;
    bool is_sync; /* local-first mode's own, which nobody waits for */
    bool is_abandoned, is_cancelled, is_undoing;
    bool may_have_run; /* false while it is certain that Redis has run no part of it */
    size_t unanswered; /* parts */
    penstock_status status;
    size_t part_count, count;
    struct part *parts;
    struct question questions[];
};

enum node_state {
    NODE_CONNECTING, /* parts queue */
    NODE_UP,
    NODE_DOWN, /* parts fail at once, while the thread probes */
};

struct node {
    struct redis *redis;
    pthread_t thread;
    pthread_cond_t stirred;
    struct host host; /* with no name until Sentinel or the cluster has given one */
    bool has_moved;
    enum node_state state;
    penstock_error trouble;
    uint64_t clock_offset; /* from clock_ns to its clock; 0 until it has answered */
    size_t slot_count;
    uint16_t served_slot; /* one that the cluster's map gave it */
    struct parts queue;
    size_t queued;
    bool is_busy;       /* connecting, or with calls in flight */
    bool is_connecting; /* also when it is up, and Redis has closed an idle connection */
    struct wire wire;   /* its thread's own, apart from `heard_ns` */
};

struct redis {
    penstock_store store;
    struct redis_config config;
    struct dialer dialer;
    penstock_store *fallback; /* for on_error=local, and this machine's clock */

    pthread_mutex_t mutex;
    pthread_cond_t changed; /* a node's state, or `stopping` */
    bool stopping;
    struct node *nodes[NODES_MAX];
    size_t node_count;
    uint16_t owners[HASH_SLOTS]; /* each slot's place in `nodes` */
    pthread_t helpers[2];
    size_t helper_count;

    uint64_t clock_offset; /* that of the node which answered last */
    uint64_t degraded;
    uint64_t local_evictions;
    uint64_t degraded_note_due_ns, damage_note_due_ns, eviction_note_due_ns;
    struct refusal *refusals;
    struct known_bans *bans;
    struct local_table *local; /* NULL in exact mode */
};

/* Tells one state from all others. A period is whole milliseconds, so the sum is enough. */
static inline uint64_t state_id(const struct question *question)
{
    return (question->key_hash ^ question->name_hash) + question->rate.period_ns +
           question->rate.algorithm;
}

static inline bool is_asked_in(const struct part *part, size_t i)
{
    const struct question *question = &part->job->questions[i];
    return question->first == i && question->slot == part->slot;
}

/* Unless they say otherwise, the functions below need the mutex. */

/* threads.c */
bool pk_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

/* Sleeps until the time has passed, and returns true, or the store is closing. */
bool pk_redis_pause(struct redis *redis, uint64_t wait_ns);

/* node.c */
struct node *pk_node_at(struct redis *redis,
                        const struct host *host); /* NULL if none can be added */
void pk_node_move(struct node *node, const struct host *host);
void pk_node_fail(struct node *node, const penstock_error *trouble);
void pk_node_enqueue(struct node *node, struct part *part);
struct part *pk_node_dequeue(struct node *node); /* NULL if none is queued */
void pk_slot_assign(struct redis *redis, uint16_t slot, const struct node *node);

/* Sets a node's clock by a time that it read after `sent_ns` and before now. */
void pk_node_observe_time(struct node *node, uint64_t time_ns, uint64_t sent_ns);

static inline uint64_t clock_offset_of(const struct node *node)
{
    return node->clock_offset ? node->clock_offset : node->redis->clock_offset;
}

static inline struct node *node_of(const struct redis *redis, uint16_t slot)
{
    return redis->nodes[redis->owners[slot]];
}

/* sentinel.c and topology.c: threads that keep `owners` and the nodes' hosts up to date. */
void *pk_follow_sentinel(void *argument);
void *pk_follow_cluster(void *argument);
bool pk_host_from_text(struct host *host, const char *name, size_t name_size, long long port);

/* job.c */
struct job *pk_job_new(size_t count); /* needs no mutex */
void pk_job_send(struct redis *redis, struct job *job);
void pk_part_finish(struct redis *redis, struct part *part, penstock_status status);

/* Gives a job up. It is freed now, or when its answers are in. */
void pk_job_abandon(struct redis *redis, struct job *job, bool cancels);

/* refusals.c */
struct refusal *pk_refusals_new(void);
void pk_refusals_note(struct redis *redis, const struct job *job);
bool pk_refusals_answer(struct redis *redis, struct job *job);

/* Forgets what a job may change; with NULL, everything. */
void pk_refusals_forget(struct redis *redis, const struct job *job);

/* local.c */
void *pk_local_sync_forever(void *argument);

/* Sends every entry that was touched. It lets go of the mutex between rounds. */
void pk_local_sync(struct redis *redis);

/* Answers a job without Redis if local-first mode can; if not, first sends what it has of its keys.
 */
bool pk_local_answer(struct redis *redis, struct job *job);
void pk_local_learn(struct redis *redis, const struct job *job);

/* Makes a ban or reset that Redis could not be told of hold on this node. */
void pk_local_stand_in(struct redis *redis, const struct job *job);

/* problems.c: noting in the store's health why a decision has failed. Cheap enough for each one. */
void pk_note_degraded(const struct node *node, const char *cause);
void pk_note_local_eviction(struct redis *redis);
void pk_note_lost_call(const struct node *node, const penstock_error *trouble);
void pk_note_damage(const struct node *node, const char *key); /* NULL if the key is not known */

/* Why a node that has slots is down, or NULL. */
const penstock_error *pk_redis_trouble(const struct redis *redis);

/* clear.c. Needs no mutex. */
penstock_status pk_redis_clear(struct redis *redis, uint64_t name_hash);

#endif
