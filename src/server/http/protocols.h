/* The server's two uses of HTTP/1.1. */
#ifndef PENSTOCK_SERVER_HTTP_PROTOCOLS_H
#define PENSTOCK_SERVER_HTTP_PROTOCOLS_H

#include "server/protocol.h"

/* A proxy asks about each of its requests, as nginx's auth_request does. */
extern const struct protocol http_check_protocol;

/* The JSON API, the page, /metrics and /healthz. */
extern const struct protocol http_api_protocol;

#endif
