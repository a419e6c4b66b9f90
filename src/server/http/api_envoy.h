/* POST /json, which envoyproxy/ratelimit also has. */
#ifndef PENSTOCK_SERVER_HTTP_API_ENVOY_H
#define PENSTOCK_SERVER_HTTP_API_ENVOY_H

#include "server/envoy/call.h"
#include "server/http/session.h"

struct api_session {
    struct http_session http;
    struct envoy_call call; /* the latest */
};

void api_call_envoy(struct api_session *session, struct text body);

#endif
