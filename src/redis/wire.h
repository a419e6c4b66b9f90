/* One connection to a Redis or a Sentinel, with or without TLS. Its calls block, each until a
 * deadline on clock_ns, and are made only on the store's own threads. */
#ifndef PENSTOCK_REDIS_WIRE_H
#define PENSTOCK_REDIS_WIRE_H

#include <hiredis/hiredis.h>
#include <stdatomic.h>

#include "redis/dialer.h"

/* For connecting, and for whatever no decision is waiting on. */
#define PATIENCE_NS PENSTOCK_SECOND

/* All zeros but for `dialer` is a wire that is closed. */
struct wire {
    struct dialer *dialer;
    struct host host;
    int64_t patience_ns; /* for each step of connecting and asking; 0 for the usual */
    redisReader *reader; /* NULL while closed */
    int fd;
    SSL *tls;
    bool is_tls_unproven; /* no reply has followed its last handshake */
    char *out;
    size_t out_size;
    bool out_failed;
    short send_events, receive_events; /* what each is waiting for, as poll has them */
    size_t reply_size;                 /* bytes read since the last whole reply */
    _Atomic uint64_t heard_ns;         /* when a wait for the peer last succeeded, on clock_ns */
    /* Why it closed: PENSTOCK_INVALID if we are set up wrongly, else PENSTOCK_UNAVAILABLE. */
    penstock_error trouble;
};

/* A call that returns false or NULL has closed the wire, and set its trouble. */
bool pk_wire_open(struct wire *wire, const struct host *host, const struct login *login);

/* Adds a command to those that are to be sent. `sizes` is NULL for strings. */
void pk_wire_add(struct wire *wire, int count, const char **words, const size_t *sizes);

/* Sends as much as can be sent without waiting. */
bool pk_wire_send(struct wire *wire);

/* Both send the rest while they wait for the next reply. If none has come by the deadline, the
 * first leaves the wire open, and the second closes it. */
redisReply *pk_wire_receive(struct wire *wire, uint64_t deadline_ns);
redisReply *pk_wire_read(struct wire *wire, uint64_t deadline_ns);

/* pk_wire_read, with the patience for a reply that no decision is waiting on. */
redisReply *pk_wire_await_reply(struct wire *wire);

/* Both send the words, which end with NULL, and read the reply. The second needs it of this type.
 */
redisReply *pk_wire_call(struct wire *wire, const char **words);
redisReply *pk_wire_ask(struct wire *wire, int type, const char **words);

/* Whether something, or the end of the connection, arrives unasked within this time. */
bool pk_wire_stirs(struct wire *wire, uint64_t wait_ns);

__attribute__((format(printf, 3, 4))) bool pk_wire_fail(struct wire *wire, penstock_status status,
                                                        const char *format, ...);
void pk_wire_fail_by_reply(struct wire *wire, const redisReply *error);
void pk_wire_close(struct wire *wire);

/* Says what an unwanted reply means, and leaves the wire open. */
void pk_wire_explain(const struct wire *wire, const redisReply *reply, penstock_error *trouble);

/* Errors are told apart by their first word. */
bool pk_reply_is(const redisReply *reply, const char *word);

bool pk_reply_is_array(const redisReply *reply, size_t least_elements);

#endif
