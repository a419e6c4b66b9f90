#include "server/http/session.h"

void http_session_open(struct http_session *session, struct connection *connection,
                       http_handler *handler, bool reads_bodies)
{
    session->connection = connection;
    session->handler = handler;
    http_reader_init(&session->reader, reads_bodies);
}

void http_session_close(void *context)
{
    http_reader_free(&((struct http_session *)context)->reader);
}

struct http_framing http_session_framing(struct http_session *session)
{
    if (connection_is_draining(session->connection) && !session->has_more_requests)
        session->framing.closes = true;
    return session->framing;
}

void http_session_answered(struct http_session *session)
{
    session->owes_answer = false;
    if (session->framing.closes)
        connection_end(session->connection);
}

void http_session_refuse(struct http_session *session, unsigned status, const char *detail)
{
    http_problem(connection_output(session->connection), http_session_framing(session), status,
                 detail);
    http_session_answered(session);
}

void http_session_answer(struct http_session *session, struct text type, const struct buffer *body)
{
    struct buffer *out = connection_output(session->connection);
    if (body->failed) {
        http_session_refuse(session, 503, "out of memory");
        return;
    }
    http_begin(out, 200);
    buffer_add(out, TEXT("X-Content-Type-Options: nosniff\r\n"));
    http_end(out, http_session_framing(session), type, buffer_text(body));
    http_session_answered(session);
}

static void refuse_bad_request(struct http_session *session, unsigned status, const char *detail)
{
    session->framing = session->reader.framing;
    session->framing.closes = true;
    counter_add(&session->connection->worker->counters->bad_requests, 1);
    http_session_refuse(session, status, detail);
}

void http_session_time_out(void *context)
{
    refuse_bad_request(context, 408, "the request did not arrive in time");
}

static void handle_request(struct http_session *session)
{
    struct worker *worker = session->connection->worker;
    const struct http_reader *reader = &session->reader;
    session->framing = reader->framing;
    session->owes_answer = true;
    array_clear(&worker->headers);
    if (!array_reserve(&worker->headers, reader->fields.count)) {
        http_session_refuse(session, 503, "out of memory");
        return;
    }
    penstock_request request = http_describe(reader, worker->headers.items);
    request.peer = &session->connection->peer.any;
    session->handler(session, &request, buffer_text(&reader->body));
}

size_t http_session_receive(void *context, struct text bytes)
{
    struct http_session *session = context;
    struct http_reader *reader = &session->reader;
    session->has_more_requests = true;
    if (session->owes_answer)
        return 0;
    switch (http_read(reader, bytes)) {
    case HTTP_INCOMPLETE:
        return 0;
    case HTTP_WANTS_CONTINUE:
        buffer_add(connection_output(session->connection), TEXT("HTTP/1.1 100 Continue\r\n\r\n"));
        return 0;
    case HTTP_REFUSED:
        refuse_bad_request(session, reader->status, reader->problem);
        return 0;
    case HTTP_COMPLETE:
        break;
    }
    size_t size = reader->size;
    session->has_more_requests = size < bytes.size;
    handle_request(session);
    http_reader_next(reader);
    return size;
}
