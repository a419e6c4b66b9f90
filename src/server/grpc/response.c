/* Answering a call. */
#include <arpa/inet.h>

#include "base/numbers.h"
#include "server/grpc/grpc.h"

/* Both texts are static. */
static nghttp2_nv header(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value),
                        NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE};
}

static void submit(struct grpc_stream *stream, const nghttp2_nv *headers, size_t count,
                   const nghttp2_data_provider *body)
{
    nghttp2_session *http2 = session_of(stream)->http2;
    if (nghttp2_submit_response(http2, stream->id, headers, count, body) != 0)
        nghttp2_session_terminate_session(http2, NGHTTP2_INTERNAL_ERROR);
}

void grpc_fail(struct grpc_stream *stream, enum grpc_code code, const char *problem)
{
    char digits[DECIMAL_SIZE_MAX + 1];
    *write_decimal(digits, code) = '\0';
    nghttp2_nv headers[] = {header(":status", !stream->is_post  ? "405"
                                              : stream->is_grpc ? "200"
                                                                : "415"),
                            header("content-type", "application/grpc"),
                            header("grpc-status", digits), header("grpc-message", problem)};
    headers[2].flags = NGHTTP2_NV_FLAG_NONE;
    end_request(stream);
    buffer_free(&stream->bytes);
    submit(stream, headers, COUNT_OF(headers), NULL);
}

static ssize_t read_response(nghttp2_session *http2, int32_t id, uint8_t *into, size_t room,
                             uint32_t *flags, nghttp2_data_source *source,
                             __attribute__((unused)) void *session)
{
    struct grpc_stream *stream = source->ptr;
    size_t size = min_u64(room, stream->bytes.size - stream->sent);
    memcpy(into, stream->bytes.bytes + stream->sent, size);
    stream->sent += size;
    if (stream->sent < stream->bytes.size)
        return (ssize_t)size;
    nghttp2_nv trailer = header("grpc-status", "0");
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    return nghttp2_submit_trailer(http2, id, &trailer, 1) == 0
               ? (ssize_t)size
               : NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

void grpc_respond(struct grpc_stream *stream, const ProtobufCMessage *response)
{
    uint32_t size = (uint32_t)protobuf_c_message_get_packed_size(response), size_sent = htonl(size);
    buffer_clear(&stream->bytes);
    char *at = buffer_reserve(&stream->bytes, GRPC_PREFIX_BYTES + size);
    if (!at) {
        grpc_fail(stream, GRPC_UNAVAILABLE, "out of memory");
        return;
    }
    *at = 0;
    memcpy(at + 1, &size_sent, sizeof size_sent);
    stream->bytes.size =
        GRPC_PREFIX_BYTES + protobuf_c_message_pack(response, (uint8_t *)at + GRPC_PREFIX_BYTES);
    nghttp2_nv headers[] = {header(":status", "200"), header("content-type", "application/grpc")};
    submit(stream, headers, COUNT_OF(headers),
           &(nghttp2_data_provider){{.ptr = stream}, read_response});
}
