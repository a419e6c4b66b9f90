/* Starting a store's threads, and the lock that they share with its callers. */
#ifndef PENSTOCK_REDIS_THREADS_H
#define PENSTOCK_REDIS_THREADS_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* A store has one. The mutex is never held during I/O. It is held for penstock_wake calls. */
struct monitor {
    pthread_mutex_t mutex;
    pthread_cond_t changed; /* broadcast when a node's state or `stopping` changes */
    bool stopping;          /* the store is closing */
};

/* Sleeps for this long, with the mutex released. Returns false as soon as the store is closing. */
bool pk_monitor_sleep(struct monitor *monitor, uint64_t wait_ns);

/* The thread blocks all signals: the program's are not for it, and TLS can raise SIGPIPE. */
bool pk_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

#endif
