/* The Redis protocol on a connection. session.c reads the commands and keeps the replies in order,
 * decide.c has the two commands that limit, and commands.c has the others. */
#ifndef PENSTOCK_SERVER_RESP_RESP_H
#define PENSTOCK_SERVER_RESP_RESP_H

#include "server/connection.h"
#include "server/resp/wire.h"
#include "server/throttle.h"

extern const struct protocol resp_protocol;

/* The reply to a command that may have to wait for the store. */
struct resp_reply {
    struct task *task; /* NULL once `own` is written */
    struct buffer own;
    struct buffer following; /* the replies to later commands that did not have to wait */
    size_t command_bytes;    /* of all those commands */

    struct throttle_limit *limit; /* these two are for CL.THROTTLE */
    struct throttle_call call;

    TAILQ_ENTRY(resp_reply) link;
};

/* The commands between MULTI and EXEC. */
struct resp_multi {
    bool is_open, has_failed;
    size_t count;
    struct buffer commands;
};

struct resp_session {
    struct connection *connection;
    TAILQ_HEAD(resp_replies, resp_reply) replies;
    size_t waiting_bytes; /* of their commands */

    bool is_authenticated, speaks_resp3;
    uint8_t database;
    uint64_t id;
    struct buffer name;
    struct resp_multi multi;
};

/* Where the reply to the present command goes, if it is known at once. */
static inline struct buffer *resp_output(struct resp_session *session)
{
    return TAILQ_EMPTY(&session->replies) ? connection_output(session->connection)
                                          : &TAILQ_LAST(&session->replies, resp_replies)->following;
}

/* Counts commands that have just been run, if their replies have to wait. */
static inline void resp_count_waiting(struct resp_session *session, size_t command_bytes)
{
    if (TAILQ_EMPTY(&session->replies))
        return;
    TAILQ_LAST(&session->replies, resp_replies)->command_bytes += command_bytes;
    session->waiting_bytes += command_bytes;
}

static inline bool resp_is_admitted(const struct resp_session *session)
{
    return session->is_authenticated || !session->connection->worker->server->token;
}

/* Runs a command that has at least one word, and gives it one reply. `bytes` is all of it. */
void resp_run(struct resp_session *session, const struct resp_command *command, struct text bytes);

/* Each gets the words that follow its name, in a number that it takes. */
void resp_throttle(struct resp_session *session, const struct text *words, size_t count);
void resp_take(struct resp_session *session, const struct text *words, size_t count);

#endif
