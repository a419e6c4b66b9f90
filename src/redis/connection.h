/* One connection to a Redis or a Sentinel, with or without TLS. Its calls block, so only the
 * store's own threads make them. Deadlines are on clock_ns.
 *
 * Unless it says otherwise, a call that returns false or NULL has closed the connection and set its
 * `error`. On a closed connection a call fails at once, so a caller can check once, at the end. */
#ifndef PENSTOCK_REDIS_CONNECTION_H
#define PENSTOCK_REDIS_CONNECTION_H

#include <stdatomic.h>

#include "redis/connector.h"
#include "redis/reply.h"

/* The time allowed for each step of connecting, and for any reply that no decision waits for. */
#define SETUP_TIMEOUT_NS PENSTOCK_SECOND

/* Set `connector`, and leave the rest zero, to get a closed connection. */
struct connection {
    struct connector *connector;
    struct host host;
    int64_t step_timeout_ns; /* 0 for the longer of SETUP_TIMEOUT_NS and the URL's `timeout` */
    redisReader *reader;     /* NULL while closed */
    int fd;
    SSL *tls;
    bool is_tls_unconfirmed; /* no reply has come since the last handshake began */
    char *out;               /* commands that are not sent yet */
    size_t out_size;
    bool out_failed;                   /* there was no memory to add one */
    short send_events, receive_events; /* the poll events that each direction waits for */
    size_t reply_size;                 /* bytes read since the last whole reply */
    _Atomic uint64_t last_activity_ns; /* when a wait last succeeded; any thread may read it */
    /* Why it closed: PENSTOCK_INVALID if our settings are wrong, else PENSTOCK_UNAVAILABLE. */
    penstock_error error;
};

/* Connects and logs in. */
bool pk_connection_open(struct connection *connection, const struct host *host,
                        const struct login *login);

/* Connects to a Redis, logs in as the URL says, and selects the URL's database. */
bool pk_connection_open_database(struct connection *connection, const struct host *host);

void pk_connection_close(struct connection *connection);

/* Adds a command to those that are to be sent. `sizes` is NULL if the words are C strings. */
void pk_connection_add(struct connection *connection, int count, const char **words,
                       const size_t *sizes);

/* Sends as much as can be sent without waiting. */
bool pk_connection_send(struct connection *connection);

/* Waits for the next reply, and meanwhile sends what is left to send. At the deadline it returns
 * NULL, but leaves the connection open. */
redisReply *pk_connection_receive(struct connection *connection, uint64_t deadline_ns);

/* The same, but reaching the deadline is a failure. */
redisReply *pk_connection_read(struct connection *connection, uint64_t deadline_ns);

/* pk_connection_read with the step timeout. */
redisReply *pk_connection_await_reply(struct connection *connection);

/* Sends one command, whose words end with NULL, and awaits its reply. */
redisReply *pk_connection_call(struct connection *connection, const char **words);

/* The same, but a reply that is not of this type is a failure. */
redisReply *pk_connection_call_for(struct connection *connection, int type, const char **words);

/* Whether data, or the end of the connection, arrives within this time. It never closes. */
bool pk_connection_is_readable(struct connection *connection, uint64_t wait_ns);

/* These close the connection and set its `error`. The first returns false. */
__attribute__((format(printf, 3, 4))) bool
pk_connection_fail(struct connection *connection, penstock_status status, const char *format, ...);
void pk_connection_fail_by_reply(struct connection *connection, const redisReply *reply);

#endif
