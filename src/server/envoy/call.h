/* One call of ShouldRateLimit, whether it came over gRPC or as JSON. */
#ifndef PENSTOCK_SERVER_ENVOY_CALL_H
#define PENSTOCK_SERVER_ENVOY_CALL_H

#include <jansson.h>

#include "base/arena.h"
#include "server/connection.h"
#include "server/envoy/config/config.h"

enum {
    DESCRIPTORS_MAX = PENSTOCK_GROUP_MAX,
    ENTRIES_MAX = 64
};

enum grpc_code {
    GRPC_OK = 0,
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_NOT_FOUND = 5,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_UNIMPLEMENTED = 12,
    GRPC_INTERNAL = 13,
    GRPC_UNAVAILABLE = 14,
};

/* A call's descriptors are decided in up to three groups, in this order. */
enum envoy_group {
    GROUP_CHARGED,
    GROUP_TAKEN,
    GROUP_REFUNDED,
    GROUP_NONE
};

/* All zeros is ready to be given a request. */
struct envoy_call {
    struct arena arena; /* has the request and the response */
    const envoy_request *request;
    struct task *task; /* while it is pending */
    void (*on_done)(struct envoy_call *call);

    enum grpc_code code;
    const char *problem; /* unless the code is GRPC_OK; static, and plain ASCII */
    envoy_response response;

    struct descriptor_match *matches; /* one for each descriptor */
    enum envoy_group group;
    bool lacks_a_limit; /* a descriptor brought one for which there is no room */
    struct buffer keys;
};

/* Has protobuf-c allocate from the call's arena. */
ProtobufCAllocator envoy_call_allocator(struct envoy_call *call);

/* `on_done` runs before this returns if the answer is ready at once, and otherwise later. It must
 * use the response there and then, and must not free the call. */
void envoy_call_start(struct envoy_call *call, struct connection *connection);

/* Gives the call up, if its connection has not done so. It is all zeros afterwards. */
void envoy_call_free(struct envoy_call *call, bool is_connection_open);

/* ---- As JSON --------------------------------------------------------------------------------- */

/* The call in protobuf's JSON form, as POST /json has it. */

/* Sets the call's request. */
bool envoy_read_json(struct envoy_call *call, struct text body, penstock_error *error);

/* NULL without memory. */
json_t *envoy_response_json(const envoy_response *response);

#endif
