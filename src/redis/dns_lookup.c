#include "redis/connection.h"

#include <locale.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/clock.h"

void pk_dns_lookup_release(struct dns_lookup *lookup)
{
    if (atomic_fetch_sub(&lookup->references, 1) > 1)
        return;
    if (lookup->addresses)
        freeaddrinfo(lookup->addresses);
    pk_descriptor_close(lookup->done_fd);
    free(lookup);
}

/* What gai_strerror gives, but in English whatever the program's locale. */
static const char *failure_text(int code)
{
    locale_t c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!c_locale)
        return "Unknown error";
    locale_t before = uselocale(c_locale);
    const char *text = gai_strerror(code);
    uselocale(before);
    freelocale(c_locale);
    return text;
}

static void *resolve(void *argument)
{
    struct dns_lookup *lookup = argument;
    int code = getaddrinfo(lookup->host.name, lookup->host.port,
                           &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &lookup->addresses);
    lookup->failure = code ? failure_text(code) : NULL;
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
