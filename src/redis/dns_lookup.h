/* Resolving a host's name. getaddrinfo cannot be interrupted, so it runs on a detached thread.
 * That lets a store close while the resolver is slow. */
#ifndef PENSTOCK_REDIS_DNS_LOOKUP_H
#define PENSTOCK_REDIS_DNS_LOOKUP_H

#include <netdb.h>
#include <stdatomic.h>
#include <stdint.h>

#include "redis/host.h"

struct dns_lookup {
    struct host host;
    struct dns_lookup *next;
    atomic_int references;
    int done_fd;              /* becomes readable once `done_ns` is set */
    _Atomic uint64_t done_ns; /* on clock_ns; 0 until the next two may be read */
    const char *failure;      /* why the name was not resolved, or NULL */
    struct addrinfo *addresses;
};

/* Returns NULL if the process lacks the memory, a descriptor or a thread. */
struct dns_lookup *pk_dns_lookup_start(const struct host *host);
void pk_dns_lookup_release(struct dns_lookup *lookup);

#endif
