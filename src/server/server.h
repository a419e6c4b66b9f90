/*
 * The server, in three layers:
 *
 *     transport   listener.c, worker.c, connection.c and tls/ move bytes, and know no protocol
 *     protocols   each has a folder, such as http/ or resp/, and turns bytes into requests
 *     decisions   task.c runs a transaction of the rules engine in a worker's event loop
 *
 * The main thread accepts connections, deals them out to the workers, and handles signals. Each
 * worker is a thread with an event loop, and alone touches its connections.
 */
#ifndef PENSTOCK_SERVER_SERVER_H
#define PENSTOCK_SERVER_SERVER_H

#include "rules/config/config.h"
#include "server/protocol.h"
#include "server/settings.h"

struct listener_config {
    enum endpoint endpoint;
    const struct protocol *protocol;
    bool is_privileged; /* without a token, only this machine may reach it */
};

struct server_config {
    const struct listener_config *listeners;
    size_t listener_count;
    struct load_options source;
    const char *store; /* in place of the rules' own; may be NULL */
    struct server_overrides overrides;
    const char *token; /* that /v1 and the Redis protocol demand; may be NULL */
};

/* Serves until SIGTERM or SIGINT. False if it could not start. */
bool server_run(const struct server_config *config, penstock_error *error);

#endif
