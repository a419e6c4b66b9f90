/* Resolving a host's name. getaddrinfo cannot be interrupted, so it runs on a thread that nobody
 * joins, and a store can close while the resolver is slow. */
#ifndef PENSTOCK_REDIS_LOOKUP_H
#define PENSTOCK_REDIS_LOOKUP_H

#include <netdb.h>
#include <stdatomic.h>

#include "redis/config.h"

struct lookup {
    struct host host;
    struct lookup *next;
    atomic_int references;
    int done_fd;              /* becomes readable once `done_ns` is set */
    _Atomic uint64_t done_ns; /* on clock_ns; 0 until the next two may be read */
    int failure;              /* getaddrinfo's result */
    struct addrinfo *addresses;
};

/* NULL if the process lacks the memory, a descriptor or a thread. */
struct lookup *pk_lookup_start(const struct host *host);
void pk_lookup_release(struct lookup *lookup);

#endif
