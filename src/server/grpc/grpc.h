/* gRPC's unary calls over HTTP/2 without TLS. nghttp2 does the framing, and session.c joins that to
 * the connection. methods.c has the calls that are served. */
#ifndef PENSTOCK_SERVER_GRPC_GRPC_H
#define PENSTOCK_SERVER_GRPC_GRPC_H

#include "server/envoy/call.h"
#include <nghttp2/nghttp2.h>

extern const struct protocol grpc_protocol;

enum {
    GRPC_PREFIX_BYTES = 5, /* of a message: whether it is compressed, and its size */
    GRPC_MESSAGE_MAX_BYTES = 64 << 10,
};

struct grpc_stream;

/* Answers the stream, now or later. The message is gone afterwards. */
typedef void grpc_method(struct grpc_stream *stream, struct text message);

struct grpc_stream {
    struct envoy_call call;
    struct connection *connection;
    int32_t id;
    grpc_method *method; /* NULL if it is not one of ours */
    bool is_post, is_grpc;
    bool has_request;    /* or wants no more of it */
    struct buffer bytes; /* of the request, and then of the response */
    size_t sent;
    LIST_ENTRY(grpc_stream) link;
};

struct grpc_session {
    struct connection *connection;
    nghttp2_session *http2; /* NULL without memory */
    LIST_HEAD(, grpc_stream) streams;
    size_t unfinished_bytes;
    uint64_t notice_ms; /* when it told the peer that the server is stopping; else 0 */
    bool has_said_goaway;
};

static inline struct grpc_session *session_of(const struct grpc_stream *stream)
{
    return (struct grpc_session *)stream->connection->session;
}

static inline void end_request(struct grpc_stream *stream)
{
    if (!stream->has_request)
        session_of(stream)->unfinished_bytes -= stream->bytes.size;
    stream->has_request = true;
}

/* NULL for an unknown path. */
grpc_method *grpc_find_method(struct text path);

void grpc_respond(struct grpc_stream *stream, const ProtobufCMessage *response);

/* `problem` is plain ASCII. */
void grpc_fail(struct grpc_stream *stream, enum grpc_code code, const char *problem);

#endif
