/* Playing traffic against limits. */
#ifndef PENSTOCK_REPLAY_RUN_H
#define PENSTOCK_REPLAY_RUN_H

#include <stdio.h>

#include "replay/traffic.h"

struct tally {
    uint64_t requests, denied;
};

struct outcome {
    struct tally total;
    struct tally *clients;
    uint64_t clients_denied;
    bool inexact; /* the store ran out of room */
};

struct run_options {
    const penstock_limit *limits; /* they apply together to each client */
    size_t limit_count;
    const char *store; /* NULL for memory that is large enough */
    FILE *decisions;   /* gets a line a request, unless NULL */
};

/* On success the caller frees outcome->clients. */
bool run_traffic(const struct traffic *traffic, const struct run_options *options,
                 struct outcome *outcome, penstock_error *error);

#endif
