/* Short names for what protobuf-c makes of ratelimit.proto, and the units of its limits. */
#ifndef PENSTOCK_SERVER_ENVOY_CONFIG_MESSAGES_H
#define PENSTOCK_SERVER_ENVOY_CONFIG_MESSAGES_H

#include <ratelimit.pb-c.h>

typedef Envoy__Service__Ratelimit__V3__RateLimitRequest envoy_request;
typedef Envoy__Service__Ratelimit__V3__Descriptor envoy_descriptor;
typedef Envoy__Service__Ratelimit__V3__RateLimitResponse envoy_response;
typedef Envoy__Service__Ratelimit__V3__Status envoy_status;
typedef Envoy__Service__Ratelimit__V3__Entry envoy_entry;
typedef Envoy__Service__Ratelimit__V3__Limit envoy_limit;
typedef Envoy__Service__Ratelimit__V3__Duration envoy_duration;
typedef Envoy__Service__Ratelimit__V3__Unit envoy_unit;
typedef Envoy__Service__Ratelimit__V3__Struct envoy_struct;
typedef Envoy__Service__Ratelimit__V3__Field envoy_field;
typedef Envoy__Service__Ratelimit__V3__Value envoy_value;
typedef Envoy__Service__Ratelimit__V3__List envoy_list;

/* ENVOY(STATUS__INIT) is an empty status, ENVOY(CODE__OK) a code, and so on. */
#define ENVOY(name) ENVOY__SERVICE__RATELIMIT__V3__##name

enum {
    ENVOY_UNITS = ENVOY(UNIT__WEEK) + 1
};

/* Both are by envoy_unit. The names are in capitals, and end with NULL. */
extern const char *const envoy_unit_names[ENVOY_UNITS + 1];
extern const int64_t envoy_unit_seconds[ENVOY_UNITS];

#endif
