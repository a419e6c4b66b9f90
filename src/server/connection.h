/* A client's socket: its bytes in both directions, its timeouts, and its end. */
#ifndef PENSTOCK_SERVER_CONNECTION_H
#define PENSTOCK_SERVER_CONNECTION_H

#include <stddef.h>

#include "server/worker.h"

enum connection_phase {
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
    bool peer_has_ended;
    uint64_t since_ms;          /* when it fell idle, or a message, write or lingering began */
    struct buffer unhandled;    /* bytes that the protocol has left for later */
    struct buffer unsent;       /* while it is not empty, nothing is read */
    struct buffer deferred;     /* output that became ready behind `unsent` */
    struct decisions decisions; /* that are pending */
    TAILQ_ENTRY(connection) by_age;
    max_align_t session[];
};

/* ---- For protocols and decisions ---- */

/* Where to add bytes for the client, in any call from the transport or from a decision. */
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

/* For after a decision's step: sends the output, and offers the unhandled bytes again. */
void connection_resume(struct connection *connection);

/* ---- For the worker ---- */

void connection_open(struct worker *worker, const struct accepted_socket *socket);

/* Closes the connections whose time is up, and winds them all down if the worker is stopping. */
void connections_expire(struct worker *worker);

#endif
