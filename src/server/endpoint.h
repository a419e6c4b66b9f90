/* Where to listen. */
#ifndef PENSTOCK_SERVER_ENDPOINT_H
#define PENSTOCK_SERVER_ENDPOINT_H

#include <penstock.h>
#include <sys/socket.h>

/* Reads "127.0.0.1:4290", "[::1]:4290", "localhost:4290" or "unix:PATH". A bare port is on
 * loopback, and ":4290" on every IPv4 address. Returns the address's size, or 0. */
socklen_t endpoint_parse(const char *text, struct sockaddr_storage *socket, penstock_error *error);

#endif
