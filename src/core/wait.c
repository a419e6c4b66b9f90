/* Waiting by sleeping between a waiter's steps, and cancelling that from another thread. */
#include <penstock.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/event.h"
#include "base/numbers.h"
#include "core/group.h"

struct sleeper {
    struct event woken;
    LIST_ENTRY(sleeper) link;
};

struct penstock_cancel {
    atomic_bool triggered;
    pthread_mutex_t mutex;
    LIST_HEAD(, sleeper) sleepers;
};

static void sleeper_init(struct sleeper *sleeper, penstock_cancel *cancel)
{
    event_init(&sleeper->woken);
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
    event_destroy(&sleeper->woken);
}

penstock_status penstock_wait_until(const penstock_check *checks, size_t count, int64_t deadline_ns,
                                    penstock_cancel *cancel, penstock_decision *decision,
                                    penstock_decision *each)
{
    struct sleeper sleeper;
    penstock_waiter *waiter;
    if (!decision && !each && pk_group_has_cap(checks, count))
        return PENSTOCK_INVALID;
    sleeper_init(&sleeper, cancel);
    penstock_status status =
        penstock_waiter_start(checks, count, deadline_ns, event_set, &sleeper.woken, &waiter);
    if (status != PENSTOCK_OK)
        pk_group_fail(status, count, decision, each);
    while (waiter) {
        status = cancel && cancel->triggered
                     ? pk_group_fail(PENSTOCK_CANCELLED, count, decision, each)
                     : penstock_waiter_step(waiter, decision, each);
        if (status != PENSTOCK_PENDING)
            break;
        event_wait(&sleeper.woken, penstock_waiter_due(waiter) - penstock_now(checks[0].limiter));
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
        event_set(&s->woken);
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
