/* A listening socket. */
#ifndef PENSTOCK_SERVER_LISTENER_H
#define PENSTOCK_SERVER_LISTENER_H

#include <sys/socket.h>

#include "server/server.h"
#include "server/worker.h"

struct listener {
    int fd;
    const char *flag; /* that sets its endpoint, without the dashes */
    const struct protocol *protocol;
    struct sockaddr_storage address;
    socklen_t address_size;
    ino_t inode;    /* of a Unix socket's file */
    char name[128]; /* printable, with the port that it really got */
    uv_poll_t poll; /* the main thread's */
};

/* Reads the endpoint. The listener can be closed afterwards, whether or not that worked. */
bool listener_init(struct listener *listener, const struct listener_config *config,
                   const char *endpoint, penstock_error *error);

/* Whether only this machine can reach it. */
bool listener_is_local(const struct listener *listener);

bool listener_open(struct listener *listener, penstock_error *error);

/* False, with errno set, if there is no connection to be had now. */
bool listener_accept(const struct listener *listener, struct accepted_socket *socket);

void listener_close(struct listener *listener);

#endif
