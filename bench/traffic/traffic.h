/* What the backend and the load generator share. Times are seconds since START, which both are
 * given as a reading of the monotonic clock. They use loopback only. */
#ifndef PENSTOCK_BENCH_TRAFFIC_H
#define PENSTOCK_BENCH_TRAFFIC_H

#include <err.h>
#include <math.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum {
    SOCKETS_MAX = 1 << 16,
    EVENTS_MAX = 256
};

static inline double seconds_since(double start)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9 - start;
}

/* Above 0, and at most 1. */
static inline double uniform(void)
{
    return 1 - drand48();
}

/* Reads the number at `*text`, and moves past it and the comma after it. */
static inline double next_number(char **text)
{
    char *start = *text;
    double number = strtod(start, text);
    if (*text == start)
        errx(2, "expected a number at \"%s\"", start);
    *text += **text == ',';
    return number;
}

static inline struct sockaddr_in loopback(double port)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)port),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static inline void watch(int epoll, int operation, int fd, uint32_t events)
{
    if (fd < 0 || fd >= SOCKETS_MAX ||
        epoll_ctl(epoll, operation, fd, &(struct epoll_event){events, {.fd = fd}}) != 0)
        err(1, "cannot use another socket");
}

/* Closes a connection in the way that leaves no port in TIME_WAIT. */
static inline void reset(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(fd);
}

static inline int await_events(int epoll, struct epoll_event *events, double seconds)
{
    return epoll_wait(epoll, events, EVENTS_MAX, (int)ceil(fmin(fmax(seconds, 0), 0.05) * 1000));
}

#endif
