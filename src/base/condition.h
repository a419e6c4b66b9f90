/* Condition variables whose waits are timed by the monotonic clock. */
#ifndef PENSTOCK_BASE_CONDITION_H
#define PENSTOCK_BASE_CONDITION_H

#include <penstock.h>
#include <pthread.h>
#include <time.h>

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

#endif
