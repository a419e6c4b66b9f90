#include <arpa/inet.h>
#include <nghttp2/nghttp2.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "server/grpc/grpc.h"

enum {
    STREAMS_MAX = 1024,
    UNFINISHED_MAX_BYTES = 1 << 20, /* of all a connection's requests that have partly arrived */
    GOAWAY_DELAY_MS = 60,           /* for the calls that were sent before the peer knew */

    /* Envoy resets the stream of each call that times out, so while the store is slow it may reset
     * all of them. nghttp2's own limit of 33 a second would then close its connections. These let
     * an Envoy worker cancel every call at its full speed, and still end a flood of bare resets. */
    RESETS_BURST = 100 * 1000,
    RESETS_PER_SECOND = 20 * 1000,
};

static int on_begin_headers(nghttp2_session *http2, const nghttp2_frame *frame, void *context)
{
    struct grpc_session *session = context;
    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    struct grpc_stream *stream = malloc(sizeof *stream);
    if (!stream)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    *stream = (struct grpc_stream){.connection = session->connection, .id = frame->hd.stream_id};
    LIST_INSERT_HEAD(&session->streams, stream, link);
    return nghttp2_session_set_stream_user_data(http2, stream->id, stream);
}

static int on_header(nghttp2_session *http2, const nghttp2_frame *frame, const uint8_t *name_bytes,
                     size_t name_size, const uint8_t *value_bytes, size_t value_size,
                     __attribute__((unused)) uint8_t flags, __attribute__((unused)) void *session)
{
    struct grpc_stream *stream = nghttp2_session_get_stream_user_data(http2, frame->hd.stream_id);
    struct text name = {(const char *)name_bytes, name_size},
                value = {(const char *)value_bytes, value_size};
    if (!stream || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    if (text_equal(name, TEXT(":path")))
        stream->method = grpc_find_method(value);
    else if (text_equal(name, TEXT(":method")))
        stream->is_post = text_equal(value, TEXT("POST"));
    else if (text_equal(name, TEXT("content-type")))
        stream->is_grpc = text_starts_with(value, TEXT("application/grpc"));
    return 0;
}

/* The size that the message says it has, once that has arrived. */
static size_t declared_size(const struct grpc_stream *stream)
{
    uint32_t size = 0;
    if (stream->bytes.size >= GRPC_PREFIX_BYTES)
        memcpy(&size, stream->bytes.bytes + 1, sizeof size);
    return ntohl(size);
}

static int on_data(nghttp2_session *http2, __attribute__((unused)) uint8_t flags, int32_t id,
                   const uint8_t *bytes, size_t size, void *context)
{
    struct grpc_session *session = context;
    struct grpc_stream *stream = nghttp2_session_get_stream_user_data(http2, id);
    if (!stream || stream->has_request)
        return 0;
    buffer_add(&stream->bytes, (struct text){(const char *)bytes, size});
    session->unfinished_bytes += stream->bytes.failed ? 0 : size;
    if (stream->bytes.failed)
        grpc_fail(stream, GRPC_UNAVAILABLE, "out of memory");
    else if (declared_size(stream) > GRPC_MESSAGE_MAX_BYTES)
        grpc_fail(stream, GRPC_RESOURCE_EXHAUSTED, "a message may have 64 KiB");
    else if (stream->bytes.size > GRPC_PREFIX_BYTES + declared_size(stream))
        grpc_fail(stream, GRPC_INTERNAL, "a call takes one message");
    else if (session->unfinished_bytes > UNFINISHED_MAX_BYTES)
        grpc_fail(stream, GRPC_RESOURCE_EXHAUSTED,
                  "a connection may have 1 MiB of unfinished calls");
    return 0;
}

static void call_method(struct grpc_stream *stream)
{
    end_request(stream);
    if (stream->bytes.size < GRPC_PREFIX_BYTES + declared_size(stream))
        grpc_fail(stream, GRPC_INTERNAL, "the message is cut short");
    else if (stream->bytes.bytes[0])
        grpc_fail(stream, GRPC_UNIMPLEMENTED, "compressed messages are not supported");
    else
        stream->method(stream, text_from(buffer_text(&stream->bytes), GRPC_PREFIX_BYTES));
}

static int on_frame(nghttp2_session *http2, const nghttp2_frame *frame,
                    __attribute__((unused)) void *session)
{
    struct grpc_stream *stream = nghttp2_session_get_stream_user_data(http2, frame->hd.stream_id);
    if (!stream || stream->has_request ||
        (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    if (!stream->is_post || !stream->is_grpc)
        grpc_fail(stream, GRPC_INTERNAL, "a call is a POST of application/grpc");
    else if (!stream->method)
        grpc_fail(
            stream, GRPC_UNIMPLEMENTED,
            "the methods are ShouldRateLimit of "
            "envoy.service.ratelimit.v3.RateLimitService, and Check of grpc.health.v1.Health");
    else if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
        call_method(stream);
    return 0;
}

/* A peer that is answered early is told to stop sending. After too many resets nghttp2 only says
 * GOAWAY, and would go on reading for as long as the peer keeps one stream open. */
static int on_frame_sent(nghttp2_session *http2, const nghttp2_frame *frame, void *context)
{
    struct grpc_session *session = context;
    if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code != NGHTTP2_NO_ERROR)
        connection_end(session->connection);
    if (frame->hd.type == NGHTTP2_HEADERS && frame->hd.flags & NGHTTP2_FLAG_END_STREAM &&
        nghttp2_session_get_stream_remote_close(http2, frame->hd.stream_id) == 0)
        nghttp2_submit_rst_stream(http2, NGHTTP2_FLAG_NONE, frame->hd.stream_id, NGHTTP2_NO_ERROR);
    return 0;
}

static void free_stream(struct grpc_stream *stream)
{
    end_request(stream);
    LIST_REMOVE(stream, link);
    envoy_call_free(&stream->call, stream->connection->phase != CONNECTION_CLOSED);
    buffer_free(&stream->bytes);
    free(stream);
}

static int on_stream_close(nghttp2_session *http2, int32_t id,
                           __attribute__((unused)) uint32_t code,
                           __attribute__((unused)) void *session)
{
    struct grpc_stream *stream = nghttp2_session_get_stream_user_data(http2, id);
    if (stream)
        free_stream(stream);
    return 0;
}

/* ---- The protocol --------------------------------------------------------------------------- */

static void open_session(void *context, struct connection *connection)
{
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, STREAMS_MAX},
        {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1}};
    struct grpc_session *session = context;
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *options;
    session->connection = connection;
    if (nghttp2_option_new(&options) != 0)
        return;
    if (nghttp2_session_callbacks_new(&callbacks) != 0) {
        nghttp2_option_del(options);
        return;
    }
    nghttp2_option_set_stream_reset_rate_limit(options, RESETS_BURST, RESETS_PER_SECOND);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    if (nghttp2_session_server_new2(&session->http2, callbacks, session, options) != 0)
        session->http2 = NULL;
    else if (nghttp2_submit_settings(session->http2, NGHTTP2_FLAG_NONE, settings,
                                     COUNT_OF(settings)) != 0 ||
             nghttp2_session_set_local_window_size(session->http2, NGHTTP2_FLAG_NONE, 0,
                                                   UNFINISHED_MAX_BYTES) != 0)
        nghttp2_session_terminate_session(session->http2, NGHTTP2_INTERNAL_ERROR);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
}

static size_t receive(void *context, struct text bytes)
{
    struct grpc_session *session = context;
    if (nghttp2_session_mem_recv(session->http2, (const uint8_t *)bytes.bytes, bytes.size) < 0) {
        counter_add(&session->connection->worker->counters->bad_requests, 1);
        nghttp2_session_terminate_session(session->http2, NGHTTP2_PROTOCOL_ERROR);
        connection_end(session->connection);
    }
    return bytes.size;
}

static void flush(void *context)
{
    struct grpc_session *session = context;
    const uint8_t *bytes;
    ssize_t size = -1;
    while (session->http2 && (size = nghttp2_session_mem_send(session->http2, &bytes)) > 0)
        buffer_add(connection_output(session->connection),
                   (struct text){(const char *)bytes, (size_t)size});
    if (size < 0 ||
        (!nghttp2_session_want_read(session->http2) && !nghttp2_session_want_write(session->http2)))
        connection_end(session->connection);
}

/* The first GOAWAY only warns. The second names the last call that will be answered. */
static bool drain(void *context)
{
    struct grpc_session *session = context;
    uint64_t now_ms = uv_now(&session->connection->worker->loop);
    if (!session->notice_ms) {
        session->notice_ms = now_ms;
        nghttp2_submit_shutdown_notice(session->http2);
        return true;
    }
    if (session->has_said_goaway || now_ms < session->notice_ms + GOAWAY_DELAY_MS)
        return false;
    nghttp2_submit_goaway(session->http2, NGHTTP2_FLAG_NONE,
                          nghttp2_session_get_last_proc_stream_id(session->http2), NGHTTP2_NO_ERROR,
                          NULL, 0);
    return session->has_said_goaway = true;
}

static void close_session(void *context)
{
    struct grpc_session *session = context;
    nghttp2_session_del(session->http2);
    for (struct grpc_stream *stream = LIST_FIRST(&session->streams), *next; stream; stream = next) {
        next = LIST_NEXT(stream, link);
        free_stream(stream);
    }
}

const struct protocol grpc_protocol = {
    .session_size = sizeof(struct grpc_session),
    .has_parallel_requests = true,
    .alpn = "h2",
    .open = open_session,
    .receive = receive,
    .flush = flush,
    .drain = drain,
    .close = close_session,
};
