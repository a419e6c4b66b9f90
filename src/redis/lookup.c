#include "redis/lookup.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "redis/redis.h"

void pk_lookup_release(struct lookup *lookup)
{
    if (atomic_fetch_sub(&lookup->references, 1) > 1)
        return;
    if (lookup->addresses)
        freeaddrinfo(lookup->addresses);
    if (lookup->done_fd >= 0)
        close(lookup->done_fd);
    free(lookup);
}

static void *resolve(void *argument)
{
    struct lookup *lookup = argument;
    lookup->failure =
        getaddrinfo(lookup->host.name, lookup->host.port,
                    &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &lookup->addresses);
    lookup->done_ns = clock_ns();
    eventfd_write(lookup->done_fd, 1);
    pk_lookup_release(lookup);
    return NULL;
}

struct lookup *pk_lookup_start(const struct host *host)
{
    struct lookup *lookup = malloc(sizeof *lookup);
    pthread_t thread;
    if (!lookup)
        return NULL;
    *lookup = (struct lookup){.host = *host, .references = 2, .done_fd = eventfd(0, EFD_CLOEXEC)};
    if (lookup->done_fd < 0 || !pk_thread_start(&thread, resolve, lookup)) {
        lookup->references = 1;
        pk_lookup_release(lookup);
        return NULL;
    }
    pthread_detach(thread);
    return lookup;
}
