#include <health.pb-c.h>

#include "server/grpc/grpc.h"

/* In the stream's arena. It answers the stream if it fails. */
static const void *unpack(struct grpc_stream *stream, const ProtobufCMessageDescriptor *type,
                          struct text bytes)
{
    ProtobufCAllocator allocator = envoy_call_allocator(&stream->call);
    const void *message =
        protobuf_c_message_unpack(type, &allocator, bytes.size, (const uint8_t *)bytes.bytes);
    if (!message)
        grpc_fail(stream, GRPC_INTERNAL, "the request is not a valid protobuf message");
    return message;
}

static void answer(struct envoy_call *call)
{
    struct grpc_stream *stream = (struct grpc_stream *)call;
    if (call->code == GRPC_OK)
        grpc_respond(stream, &call->response.base);
    else
        grpc_fail(stream, call->code, call->problem);
}

static void should_rate_limit(struct grpc_stream *stream, struct text message)
{
    stream->call.request =
        unpack(stream, &envoy__service__ratelimit__v3__rate_limit_request__descriptor, message);
    stream->call.on_done = answer;
    if (stream->call.request)
        envoy_call_start(&stream->call, stream->connection);
}

static void check_health(struct grpc_stream *stream, struct text message)
{
    const Grpc__Health__V1__HealthCheckRequest *request =
        unpack(stream, &grpc__health__v1__health_check_request__descriptor, message);
    Grpc__Health__V1__HealthCheckResponse response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    response.status = connection_is_draining(stream->connection)
                          ? GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__NOT_SERVING
                          : GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING;
    if (request && (!*request->service || strcmp(request->service, "ratelimit") == 0))
        grpc_respond(stream, &response.base);
    else if (request)
        grpc_fail(stream, GRPC_NOT_FOUND, "the only service is ratelimit");
}

grpc_method *grpc_find_method(struct text path)
{
    if (text_equal(path, TEXT("/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit")))
        return should_rate_limit;
    return text_equal(path, TEXT("/grpc.health.v1.Health/Check")) ? check_health : NULL;
}
