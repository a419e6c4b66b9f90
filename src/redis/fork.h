/*
 * What it takes for a store to survive fork(), at any moment.
 *
 * Only the thread that calls fork() exists in the child, so a lock that another thread held would
 * stay locked there for good. fork() therefore waits until it holds every store's mutexes, and
 * until no thread is in code whose locks we cannot reach: OpenSSL and the fallback store.
 *
 * The child then closes its copies of our descriptors straight away. If it waited until its first
 * decision, it would keep the parent's connections open, and the numbers might have been reused.
 */
#ifndef PENSTOCK_REDIS_FORK_H
#define PENSTOCK_REDIS_FORK_H

#include <stdbool.h>
#include <sys/queue.h>

struct fork_watcher {
    void (*lock)(void *context);        /* before the fork */
    void (*unlock)(void *context);      /* after it, in both processes */
    void (*enter_child)(void *context); /* in the child, before `unlock` */
    void *context;
    LIST_ENTRY(fork_watcher) link;
};

/* Call this before any of the others. Returns false without memory. */
bool pk_fork_init(void);

/* The caller must not hold what the watcher locks. */
void pk_fork_watch(struct fork_watcher *watcher);
void pk_fork_unwatch(struct fork_watcher *watcher);

/* A fork() on another thread waits from the first of these calls until the second. Pairs may nest.
 * Between them, do not wait for the network, and do not lock what a watcher locks. */
void pk_fork_block(void);
void pk_fork_unblock(void);

/* These make a descriptor that is closed on exec and in the child of a fork. The socket is a
 * non-blocking stream. They return -1 and set errno on failure. */
int pk_descriptor_socket(int family);
int pk_descriptor_event(void);

/* Closes such a descriptor. Does nothing for -1. */
void pk_descriptor_close(int fd);

#endif
