/*
 * The server. Its main thread accepts connections and deals them out to the workers, and handles
 * signals. Each worker is a thread with an event loop, and alone touches its connections.
 */
#ifndef PENSTOCK_SERVER_SERVER_H
#define PENSTOCK_SERVER_SERVER_H

#include "rules/ruleset.h"

struct server_config {
    /* Reads the rules, at the start and for each reload. NULL on failure. */
    struct ruleset *(*load)(const void *context, penstock_error *error);
    const void *context;
    const char *token; /* that /v1 demands; may be NULL */
};

/* Serves until SIGTERM or SIGINT. False if it could not start. */
bool server_run(const struct server_config *config, penstock_error *error);

#endif
