/* HTTP/1.1 on a connection: it answers its requests in order, one at a time. */
#ifndef PENSTOCK_SERVER_HTTP_SESSION_H
#define PENSTOCK_SERVER_HTTP_SESSION_H

#include "server/connection.h"
#include "server/http/http.h"
#include "server/protocol.h"

struct http_session;

/* Writes an answer and calls http_session_answered: now, or from a decision's callback. */
typedef void http_handler(struct http_session *session, penstock_request *request,
                          struct text body);

struct http_session {
    struct connection *connection;
    http_handler *handler;
    struct http_reader reader;
    struct http_framing framing; /* of the answer that is owed */
    struct job *job;             /* that is preparing it, if any */
    bool owes_answer;
    bool has_more_requests; /* behind that one */
};

void http_session_open(struct http_session *session, struct connection *connection,
                       http_handler *handler, bool reads_bodies);

/* These three serve in a struct protocol. */
size_t http_session_receive(void *context, struct text bytes);
void http_session_time_out(void *context);
void http_session_close(void *context);

/* How to frame the answer that is owed. */
struct http_framing http_session_framing(struct http_session *session);

void http_session_answered(struct http_session *session);

/* Writes a whole 200, or a 503 if the body has failed, and calls http_session_answered. */
void http_session_answer(struct http_session *session, struct text type, const struct buffer *body);

/* Writes a whole application/problem+json answer, and calls http_session_answered. */
void http_session_refuse(struct http_session *session, unsigned status, const char *detail);

/* ---- The protocols --------------------------------------------------------------------------- */

/* The server's two uses of HTTP/1.1. */

#define HTTP_PLAIN_TEXT_REFUSAL                                                        \
    "HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Type: "                  \
    "application/problem+json\r\n\r\n"                                                 \
    "{\"title\":\"Bad Request\",\"status\":400,\"detail\":\"this port needs TLS; use " \
    "https://\"}\n"

/* A proxy asks about each of its requests, as nginx's auth_request does. */
extern const struct protocol http_proxy_protocol;

/* The JSON API, the page, /metrics and /healthz. */
extern const struct protocol http_api_protocol;

#endif
