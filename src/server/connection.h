/* A client's socket: its bytes in both directions, its timeouts, and its end. */
#ifndef PENSTOCK_SERVER_CONNECTION_H
#define PENSTOCK_SERVER_CONNECTION_H

#include <stddef.h>

#include "server/worker.h"

enum connection_phase {
    CONNECTION_HANDSHAKING,
    CONNECTION_OPEN,
    CONNECTION_LINGERING, /* after its last answer: closing on unread bytes would lose that */
    CONNECTION_CLOSED,
};

struct connection {
    union {
        uv_stream_t stream;
        uv_tcp_t tcp;
        uv_pipe_t pipe;
    };
    uv_write_t write;
    struct worker *worker;
    const struct protocol *protocol;
    union peer_address peer;
    enum connection_phase phase;
    enum endpoint endpoint;
    struct tls *tls; /* NULL without TLS */
    bool peer_has_ended;
    bool is_paused;          /* see has_long_pipelines */
    uint64_t since_ms;       /* when it fell idle, or a message, write or lingering began */
    struct buffer unhandled; /* bytes that the protocol has left for later */
    struct buffer unsent;    /* while it is not empty, nothing is read */
    struct buffer deferred;  /* output that became ready behind `unsent` */
    struct tasks tasks;      /* that are pending */
    void (*on_progress)(struct connection *connection); /* one of those has taken a step */
    TAILQ_ENTRY(connection) by_age;
    max_align_t session[];
};

/* ---- For protocols and tasks ---- */

/* Where to add bytes for the client, in any call from the transport or from a task. */
static inline struct buffer *connection_output(const struct connection *connection)
{
    return &connection->worker->output;
}

/* Whether the server is stopping, so that the protocol should take its leave. */
static inline bool connection_is_draining(const struct connection *connection)
{
    return connection->worker->stop_ms;
}

/* Closes the connection once its output has been sent. No more bytes are handed over. */
void connection_end(struct connection *connection);

/* ---- For the worker ---- */

void connection_open(struct worker *worker, const struct accepted_socket *socket);

/* Closes the connections whose time is up, and winds them all down if the worker is stopping. */
void connections_expire(struct worker *worker);

/* ---- Tasks ------------------------------------------------------------------------------- */

/*
 * A transaction of the rules engine, stepped by a worker's event loop. A protocol uses it so:
 *
 *     struct task *task = task_new(connection, write_answer, request_state);
 *     task_run(task, penstock_rules_start(rules, &request, task_wake, task));
 *
 * A connection may have any number under way, and they end in any order.
 */

/* Adds the answer to the connection's output. The transaction is finished afterwards. */
typedef void task_callback(void *context, penstock_transaction *transaction);

struct job;

struct task {
    uv_timer_t timer;
    struct worker *worker;
    struct connection *connection;
    task_callback *on_decided;
    void *context;

    /* It may begin another evaluation in the transaction, and returns whether it has. Set it after
     * task_new, or leave it NULL. */
    bool (*goes_on)(void *context, penstock_transaction *transaction);
    uint64_t request_id[2]; /* for a protocol that keeps nothing else of a request */

    penstock_transaction *transaction;
    struct job *job; /* this or the next may be in place of a transaction */
    penstock_waiter *waiter;
    penstock_decision decision; /* the waiter's */
    uint64_t start_ns;
    TAILQ_ENTRY(task) link; /* among the connection's pending ones, or the worker's idle ones */
    TAILQ_ENTRY(task) among_woken;
    bool is_woken; /* guarded by the worker's mutex */
};

/* NULL without memory. It has to be run or cancelled before the protocol returns. */
struct task *task_new(struct connection *connection, task_callback *on_decided, void *context);

/* The penstock_wake for its transaction, with the task as its context. */
void task_wake(void *context);

/* Takes the transaction over. The callback runs before this returns if the answer is ready at once,
 * and otherwise later, unless the connection closes first. The task is then gone. */
void task_run(struct task *task, penstock_transaction *transaction);

/* The same for a waiter. The callback gets no transaction, and reads the task's `decision`. */
void task_run_waiter(struct task *task, penstock_waiter *waiter);

/* Work that may wait for the store, and so is done on another thread. */
struct job {
    uv_work_t work;
    void (*run)(struct job *job); /* on that thread; it is skipped if the client has left */
    void (*free)(struct job *job);
    struct task *task; /* NULL once that is cancelled */
};

/* As task_run. The callback gets no transaction, and the job is freed after it. */
void task_run_job(struct task *task, struct job *job);

/* Gives it up without its callback. A request that is held spends nothing. */
void task_cancel(struct task *task);

bool tasks_have_a_hold(const struct tasks *tasks);

/* Has the held ones among them decided at their next step, which comes soon. */
void tasks_end_holds(const struct tasks *tasks);

/* For the worker. */
void tasks_step_woken(struct worker *worker);
void tasks_free_idle(struct worker *worker);

#endif
