#include "redis/connection.h"

#include <signal.h>

#include "base/clock.h"
#include "base/event.h"
#include "base/numbers.h"

bool pk_thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

bool pk_monitor_sleep(struct monitor *monitor, uint64_t wait_ns)
{
    uint64_t until_ns = clock_ns() + wait_ns;
    for (; wait_ns && !monitor->stopping; wait_ns = sub_floored(until_ns, clock_ns()))
        condition_wait(&monitor->changed, &monitor->mutex, wait_ns);
    return !monitor->stopping;
}
