/* A listening socket. */
#ifndef PENSTOCK_SERVER_LISTENER_H
#define PENSTOCK_SERVER_LISTENER_H

#include <sys/socket.h>

#include "server/worker.h"

struct listener {
    int fd;
    bool is_api;
    struct sockaddr_storage address;
    socklen_t address_size;
    ino_t inode;    /* of a Unix socket's file */
    char name[128]; /* printable, with the port that it really got */
};

bool listener_parse(struct listener *listener, const char *text, bool is_api,
                    penstock_error *error);

/* Whether only this machine can reach it. */
bool listener_is_local(const struct listener *listener);

bool listener_open(struct listener *listener, penstock_error *error);

/* False, with errno set, if there is no connection to be had now. */
bool listener_accept(const struct listener *listener, struct arrival *arrival);

void listener_close(struct listener *listener);

#endif
