/* All the requests of some logs, in time order. */
#ifndef PENSTOCK_REPLAY_TRAFFIC_H
#define PENSTOCK_REPLAY_TRAFFIC_H

#include <penstock.h>

#include "text/catalog.h"

struct hit {
    int64_t time_ns;
    uint32_t client;
    uint32_t cost; /* its number among the distinct costs */
};

struct traffic {
    struct hit *hits;
    size_t count, capacity;
    struct catalog clients; /* as the server would count them */
    struct catalog costs;
    uint64_t skipped;
};

/* Adds a file's requests, and tells standard error of the first few lines that it skips. */
bool traffic_read(struct traffic *traffic, const char *path, penstock_error *error);

/* Puts the hits in time order, and those of one time in the order that they were read. */
bool traffic_sort(struct traffic *traffic, penstock_error *error);

uint64_t traffic_cost(const struct traffic *traffic, const struct hit *hit);

void traffic_free(struct traffic *traffic);

#endif
