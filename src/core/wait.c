/* Waiting by sleeping between a waiter's steps, and cancelling that from another thread. */
#include <penstock.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/condition.h"
#include "base/numbers.h"
#include "core/group.h"

/* A sleep does not count time spent suspended and knows nothing of a caller's clock, so none is
 * longer than this. */
#define SLEEP_MAX_NS PENSTOCK_SECOND

struct sleeper {
    pthread_mutex_t mutex;
    pthread_cond_t alarm;
    bool woken;
    LIST_ENTRY(sleeper) link;
};

struct penstock_cancel {
    atomic_bool triggered;
    pthread_mutex_t mutex;
    LIST_HEAD(, sleeper) sleepers;
};

static void wake_sleeper(void *context)
{
    struct sleeper *sleeper = context;
    pthread_mutex_lock(&sleeper->mutex);
    sleeper->woken = true;
    pthread_cond_signal(&sleeper->alarm);
    pthread_mutex_unlock(&sleeper->mutex);
}

static void sleeper_init(struct sleeper *sleeper, penstock_cancel *cancel)
{
    condition_init(&sleeper->alarm);
    pthread_mutex_init(&sleeper->mutex, NULL);
    sleeper->woken = false;
    if (cancel) {
        pthread_mutex_lock(&cancel->mutex);
        LIST_INSERT_HEAD(&cancel->sleepers, sleeper, link);
        pthread_mutex_unlock(&cancel->mutex);
    }
}

static void sleeper_destroy(struct sleeper *sleeper, penstock_cancel *cancel)
{
    if (cancel) {
        pthread_mutex_lock(&cancel->mutex);
        LIST_REMOVE(sleeper, link);
        pthread_mutex_unlock(&cancel->mutex);
    }
    pthread_cond_destroy(&sleeper->alarm);
    pthread_mutex_destroy(&sleeper->mutex);
}

static void sleep_for(struct sleeper *sleeper, int64_t duration_ns)
{
    pthread_mutex_lock(&sleeper->mutex);
    if (!sleeper->woken && duration_ns > 0)
        condition_wait(&sleeper->alarm, &sleeper->mutex,
                       (uint64_t)min_i64(duration_ns, SLEEP_MAX_NS));
    sleeper->woken = false;
    pthread_mutex_unlock(&sleeper->mutex);
}

penstock_status penstock_wait_until(const penstock_check *checks, size_t count, int64_t deadline_ns,
                                    penstock_cancel *cancel, penstock_decision *decision,
                                    penstock_decision *each)
{
    struct sleeper sleeper;
    penstock_waiter *waiter;
    sleeper_init(&sleeper, cancel);
    penstock_status status =
        penstock_waiter_start(checks, count, deadline_ns, wake_sleeper, &sleeper, &waiter);
    if (status != PENSTOCK_OK)
        pk_group_fail(status, count, decision, each);
    while (waiter) {
        status = cancel && cancel->triggered
                     ? pk_group_fail(PENSTOCK_CANCELLED, count, decision, each)
                     : penstock_waiter_step(waiter, decision, each);
        if (status != PENSTOCK_PENDING)
            break;
        sleep_for(&sleeper, penstock_waiter_due(waiter) - penstock_now(checks[0].limiter));
    }
    penstock_waiter_free(waiter);
    sleeper_destroy(&sleeper, cancel);
    return status;
}

penstock_status penstock_wait(penstock_limiter *limiter, const void *key, size_t key_size,
                              uint64_t cost, int64_t timeout_ns, penstock_cancel *cancel,
                              penstock_decision *decision)
{
    if (!limiter)
        return pk_group_fail(PENSTOCK_INVALID, 0, decision, NULL);
    penstock_check check = {.limiter = limiter, .key = key, .key_size = key_size, .cost = cost};
    int64_t deadline_ns = later_by(penstock_now(limiter), max_i64(timeout_ns, 0));
    return penstock_wait_until(&check, 1, deadline_ns, cancel, decision, NULL);
}

penstock_cancel *penstock_cancel_new(void)
{
    penstock_cancel *cancel = calloc(1, sizeof *cancel);
    if (cancel)
        pthread_mutex_init(&cancel->mutex, NULL);
    return cancel;
}

void penstock_cancel_trigger(penstock_cancel *cancel)
{
    if (!cancel)
        return;
    pthread_mutex_lock(&cancel->mutex);
    cancel->triggered = true;
    for (struct sleeper *s = LIST_FIRST(&cancel->sleepers); s; s = LIST_NEXT(s, link))
        wake_sleeper(s);
    pthread_mutex_unlock(&cancel->mutex);
}

void penstock_cancel_free(penstock_cancel *cancel)
{
    if (!cancel)
        return;
    /* A wait can see the trigger and end before penstock_cancel_trigger has returned. */
    pthread_mutex_lock(&cancel->mutex);
    pthread_mutex_unlock(&cancel->mutex);
    pthread_mutex_destroy(&cancel->mutex);
    free(cancel);
}
