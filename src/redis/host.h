/* The address of a Redis or a Sentinel. */
#ifndef PENSTOCK_REDIS_HOST_H
#define PENSTOCK_REDIS_HOST_H

#include <stdbool.h>
#include <stddef.h>

struct host {
    char name[256];
    char port[6]; /* empty if the name is a Unix socket's path */
};

struct host_text {
    char text[sizeof(struct host)];
};

/* "name:port", for messages. `pk_host_text(...).text` lasts to the end of the statement. */
struct host_text pk_host_text(const struct host *host);

bool pk_host_equals(const struct host *one, const struct host *other);

/* Sets the address to one that a server has sent. An empty name leaves the host's name as it is.
 * Returns false, and changes nothing, if the name or the port is not valid. */
bool pk_host_from_text(struct host *host, const char *name, size_t name_size, long long port);

#endif
