/* Lets one thread sleep until another wakes it. A wake-up that comes first is not lost. */
#ifndef PENSTOCK_BASE_EVENT_H
#define PENSTOCK_BASE_EVENT_H

#include <penstock.h>
#include <pthread.h>
#include <stdbool.h>
#include <time.h>

#include "base/numbers.h"

/* glibc and musl cannot share a mutex. So a file that holds one has this in its name's hash, and
 * containers that share a folder share the file only if they have the same C library. */
#ifdef __GLIBC__
#define MUTEX_LAYOUT 0
#else
#define MUTEX_LAYOUT 1
#endif

/* ---- Conditions ------------------------------------------------------------------------------ */

/* Condition variables whose waits are timed by the monotonic clock. */

static inline void condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

/* It may return early, as any wait on a condition may. */
static inline void condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                  uint64_t wait_ns)
{
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    int64_t ns = until.tv_nsec + (int64_t)wait_ns;
    until = (struct timespec){until.tv_sec + ns / PENSTOCK_SECOND, ns % PENSTOCK_SECOND};
    pthread_cond_timedwait(condition, mutex, &until);
}

/* ---- Events ---------------------------------------------------------------------------------- */

/* A sleep does not count time spent suspended and knows nothing of a caller's clock, so none is
 * longer than this. */
#define EVENT_WAIT_MAX_NS INT64_C(1000000000)

struct event {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool is_set;
};

static inline void event_init(struct event *event)
{
    pthread_mutex_init(&event->mutex, NULL);
    condition_init(&event->changed);
    event->is_set = false;
}

static inline void event_destroy(struct event *event)
{
    pthread_cond_destroy(&event->changed);
    pthread_mutex_destroy(&event->mutex);
}

/* Takes a struct event, and so can serve as a penstock_wake. */
static inline void event_set(void *context)
{
    struct event *event = context;
    pthread_mutex_lock(&event->mutex);
    event->is_set = true;
    pthread_cond_signal(&event->changed);
    pthread_mutex_unlock(&event->mutex);
}

/* Sleeps until the event is set, for at most this long, and then clears it. */
static inline void event_wait(struct event *event, int64_t duration_ns)
{
    pthread_mutex_lock(&event->mutex);
    if (!event->is_set && duration_ns > 0)
        condition_wait(&event->changed, &event->mutex,
                       (uint64_t)min_i64(duration_ns, EVENT_WAIT_MAX_NS));
    event->is_set = false;
    pthread_mutex_unlock(&event->mutex);
}

#endif
