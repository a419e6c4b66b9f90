/* The fields of a rules file that only the server uses, and the flags that override the file. */
#ifndef PENSTOCK_SERVER_SETTINGS_H
#define PENSTOCK_SERVER_SETTINGS_H

#include <penstock.h>
#include <sys/socket.h>

#include "rules/config/config.h"
#include "server/tls/tls.h"

enum {
    THREADS_MAX = 256
};

enum endpoint {
    ENDPOINT_CHECKS,
    ENDPOINT_API,
    ENDPOINT_GRPC,
    ENDPOINT_SPOE,
    ENDPOINT_RESP,
    ENDPOINTS,
};

/* The name of each one's field in the rules file, which is also its flag; and then NULL. */
extern const char *const endpoint_names[ENDPOINTS + 1];

struct envoy_config;

struct listener_tls {
    struct tls_files files;
    SSL_CTX *context; /* NULL if the listener has no TLS */
};

struct server_settings {
    const char *endpoints[ENDPOINTS]; /* NULL if not served; they last as long as the ruleset */
    struct listener_tls tls[ENDPOINTS];
    const char *tls_problem; /* why a listener has kept its earlier context, or NULL */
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
    struct tls_files tls;
    const char *tls_listeners; /* their names, with commas; NULL for all */
    bool reads_certificates;   /* a check of the rules does not, as it may run elsewhere */
    uint64_t descriptors;      /* how many files the process may have open */
};

/* Reads the settings while rules are loaded. `overrides` must outlast it. */
struct ruleset_extension server_extension(const struct server_overrides *overrides);

/* For rules that were loaded with that extension. */
static inline const struct server_settings *server_settings_of(const struct ruleset *ruleset)
{
    return ruleset->extension;
}

/* ---- TLS ------------------------------------------------------------------------------------- */

/* Call it once the endpoints are known. */
void settings_load_tls(struct loader *loader, const struct node *node,
                       const struct server_overrides *overrides, struct server_settings *settings);

void settings_free_tls(struct server_settings *settings);

/* Fails if the latest files were wrong, or a certificate in force has expired. */
bool settings_tls_is_healthy(const struct server_settings *settings, penstock_error *problem);

/* ---- Endpoints ------------------------------------------------------------------------------- */

/* Where to listen. */

/* Reads "127.0.0.1:4290", "[::1]:4290", "localhost:4290" or "unix:PATH". A bare port is on
 * loopback, and ":4290" on every IPv4 address. Returns the address's size, or 0. */
socklen_t endpoint_parse(const char *text, struct sockaddr_storage *socket, penstock_error *error);

#endif
