/* The call in protobuf's JSON form, as POST /json has it. */
#ifndef PENSTOCK_SERVER_ENVOY_JSON_H
#define PENSTOCK_SERVER_ENVOY_JSON_H

#include <jansson.h>

#include "server/envoy/call.h"

/* Sets the call's request. */
bool envoy_read_json(struct envoy_call *call, struct text body, penstock_error *error);

/* NULL without memory. */
json_t *envoy_response_json(const envoy_response *response);

#endif
