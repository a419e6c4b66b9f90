/* A thread with an event loop, and its connections. */
#ifndef PENSTOCK_SERVER_WORKER_H
#define PENSTOCK_SERVER_WORKER_H

#include <pthread.h>
#include <sys/queue.h>
#include <uv.h>

#include "server/exchange.h"

enum {
    READ_BYTES = 64 << 10
};

struct arrival {
    int fd;
    struct origin origin;
};

struct connection;
TAILQ_HEAD(connections, connection);

struct worker {
    pthread_t thread;
    uv_loop_t loop;
    uv_async_t bell;
    uv_timer_t tick;
    struct desk desk;
    struct connections connections; /* the one that has been quiet longest comes first */
    size_t connection_count;
    uint64_t stop_ms; /* when it was told to stop, on the loop's clock; else 0 */

    /* What other threads leave for it, before they ring the bell. */
    pthread_mutex_t mutex;
    struct buffer arrivals;
    struct edition *next_edition;
    struct connections woken;
    bool must_stop;

    char read_buffer[READ_BYTES];
};

/* These are for the main thread, and the reloader. */
bool worker_start(struct worker *worker, struct server *server, size_t number,
                  struct edition *edition);
void worker_give(struct worker *worker, struct arrival arrival);
void worker_reload(struct worker *worker, struct edition *edition);
void worker_stop(struct worker *worker);
void worker_join(struct worker *worker);

/* These are for the worker's own. */
void connection_open(struct worker *worker, struct arrival arrival);

/* Steps the connections that other threads have woken. */
void connections_resume_woken(struct worker *worker);

/* Closes the connections whose time is up, and winds them all down if the worker is stopping. */
void connections_expire(struct worker *worker);

#endif
