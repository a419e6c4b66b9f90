#include "redis/dns_lookup.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "redis/fork.h"
#include "redis/threads.h"

void pk_dns_lookup_release(struct dns_lookup *lookup)
{
    if (atomic_fetch_sub(&lookup->references, 1) > 1)
        return;
    if (lookup->addresses)
        freeaddrinfo(lookup->addresses);
    pk_descriptor_close(lookup->done_fd);
    free(lookup);
}

static void *resolve(void *argument)
{
    struct dns_lookup *lookup = argument;
    lookup->failure =
        getaddrinfo(lookup->host.name, lookup->host.port,
                    &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &lookup->addresses);
    lookup->done_ns = clock_ns();
    eventfd_write(lookup->done_fd, 1);
    pk_dns_lookup_release(lookup);
    return NULL;
}

struct dns_lookup *pk_dns_lookup_start(const struct host *host)
{
    struct dns_lookup *lookup = malloc(sizeof *lookup);
    pthread_t thread;
    if (!lookup)
        return NULL;
    *lookup = (struct dns_lookup){.host = *host, .references = 2, .done_fd = pk_descriptor_event()};
    if (lookup->done_fd < 0 || !pk_thread_start(&thread, resolve, lookup)) {
        lookup->references = 1;
        pk_dns_lookup_release(lookup);
        return NULL;
    }
    pthread_detach(thread);
    return lookup;
}
