/* The fields of a rules file that only the server uses, and the flags that override the file. */
#ifndef PENSTOCK_SERVER_SETTINGS_H
#define PENSTOCK_SERVER_SETTINGS_H

#include <penstock.h>
#include <sys/socket.h>

#include "rules/config/config.h"

enum {
    THREADS_MAX = 256
};

enum endpoint {
    ENDPOINT_CHECKS,
    ENDPOINT_API,
    ENDPOINT_GRPC,
    ENDPOINT_SPOE,
    ENDPOINTS,
};

/* The name of each one's field in the rules file, which is also its flag. */
extern const char *const endpoint_names[ENDPOINTS];

struct envoy_config;

struct server_settings {
    const char *endpoints[ENDPOINTS]; /* NULL if not served; they last as long as the ruleset */
    const char *envoy_path;
    struct envoy_config *envoy; /* NULL without that path */
    uint64_t threads;
    uint64_t max_connections; /* no more than the file descriptors allow */
    int64_t idle_timeout_ns, request_timeout_ns;
};

/* A member that is zero overrides nothing. */
struct server_overrides {
    const char *endpoints[ENDPOINTS];
    const char *envoy_path;
    uint64_t threads;
    struct networks trusted;
    uint64_t descriptors; /* how many files the process may have open */
};

/* Reads the settings while rules are loaded. `overrides` must outlast it. */
struct ruleset_extension server_extension(const struct server_overrides *overrides);

/* For rules that were loaded with that extension. */
static inline const struct server_settings *server_settings_of(const struct ruleset *ruleset)
{
    return ruleset->extension;
}

/* ---- Endpoints ------------------------------------------------------------------------------- */

/* Where to listen. */

/* Reads "127.0.0.1:4290", "[::1]:4290", "localhost:4290" or "unix:PATH". A bare port is on
 * loopback, and ":4290" on every IPv4 address. Returns the address's size, or 0. */
socklen_t endpoint_parse(const char *text, struct sockaddr_storage *socket, penstock_error *error);

#endif
