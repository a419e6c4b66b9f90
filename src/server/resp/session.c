#include "server/resp/resp.h"

enum {
    WAITING_MAX_BYTES = 16 << 10 /* of commands whose replies wait; past this, further ones wait */
};

/* Returns the next one. */
static struct resp_reply *drop_reply(struct resp_session *session, struct resp_reply *reply)
{
    struct resp_reply *next = TAILQ_NEXT(reply, link);
    TAILQ_REMOVE(&session->replies, reply, link);
    session->waiting_bytes -= reply->command_bytes;
    throttle_limit_release(reply->limit);
    buffer_free(&reply->own);
    buffer_free(&reply->following);
    free(reply);
    return next;
}

static void flush(void *context)
{
    struct resp_session *session = context;
    struct buffer *out = connection_output(session->connection);
    for (struct resp_reply *reply = TAILQ_FIRST(&session->replies); reply && !reply->task;) {
        buffer_add(out, buffer_text(&reply->own));
        buffer_add(out, buffer_text(&reply->following));
        out->failed |= reply->own.failed || reply->following.failed;
        reply = drop_reply(session, reply);
    }
}

static void refuse(struct resp_session *session, const char *problem)
{
    resp_write_error(resp_output(session), "ERR Protocol error: %s", problem);
    counter_add(&session->connection->worker->counters->bad_requests, 1);
    connection_end(session->connection);
}

static size_t receive(void *context, struct text bytes)
{
    struct resp_session *session = context;
    struct resp_command command;
    flush(session);
    if (session->waiting_bytes > WAITING_MAX_BYTES)
        return 0;
    switch (resp_read(bytes, &command)) {
    case RESP_INCOMPLETE:
        return 0;
    case RESP_REFUSED:
        refuse(session, command.problem);
        return 0;
    case RESP_COMPLETE:
        break;
    }
    if (command.count)
        resp_run(session, &command, (struct text){bytes.bytes, command.size});
    resp_count_waiting(session, command.size);
    return command.size;
}

static void open_session(void *context, struct connection *connection)
{
    static _Atomic uint64_t last_id;
    struct resp_session *session = context;
    session->connection = connection;
    session->id = ++last_id;
    TAILQ_INIT(&session->replies);
}

static void time_out(void *session)
{
    refuse(session, "the command did not arrive in time");
}

static bool may_stay_idle(const void *session)
{
    return resp_is_admitted(session);
}

static void close_session(void *context)
{
    struct resp_session *session = context;
    for (struct resp_reply *reply = TAILQ_FIRST(&session->replies); reply;)
        reply = drop_reply(session, reply);
    buffer_free(&session->name);
    buffer_free(&session->multi.commands);
}

const struct protocol resp_protocol = {
    .session_size = sizeof(struct resp_session),
    .has_parallel_requests = true,
    .has_long_pipelines = true,
    .plain_text_refusal = "-ERR this port needs TLS\r\n",
    .open = open_session,
    .receive = receive,
    .flush = flush,
    .may_stay_idle = may_stay_idle,
    .time_out = time_out,
    .close = close_session,
};
