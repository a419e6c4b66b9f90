/*
 * What the transport asks of a protocol. A connection has one session, which is the protocol's own
 * state for it. The session writes with connection_output, and may have any number of tasks
 * under way.
 */
#ifndef PENSTOCK_SERVER_PROTOCOL_H
#define PENSTOCK_SERVER_PROTOCOL_H

#include "base/text.h"

struct connection;

struct protocol {
    size_t session_size;
    bool has_parallel_requests;
    bool has_long_pipelines; /* while tasks hold up its input, reading pauses */

    /* For TLS. Either may be NULL. */
    const char *alpn;
    const char *plain_text_refusal; /* what a client that starts no handshake is told */

    /* The session comes zeroed. */
    void (*open)(void *session, struct connection *connection);

    /* Handles the message at the front of `bytes`, and returns its size. It returns 0 if the
     * message is incomplete or has to wait, and is then given the same bytes again, and any that
     * follow, when more have arrived or a task has ended. The bytes may move between calls. */
    size_t (*receive)(void *session, struct text bytes);

    /* Adds the output that the session has held back, before the connection sends. May be NULL. */
    void (*flush)(void *session);

    /* It is called again and again while the server stops, and returns whether the session has more
     * to say. May be NULL. */
    bool (*drain)(void *session);

    /* Whether idle_timeout does not apply, as its clients do not expect that. May be NULL. */
    bool (*may_stay_idle)(const void *session);

    /* The rest of a message did not arrive in time. It should end the connection. It may be NULL
     * if `receive` takes all bytes. */
    void (*time_out)(void *session);

    /* The session's tasks have been cancelled by now. */
    void (*close)(void *session);
};

#endif
