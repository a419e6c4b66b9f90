#include <signal.h>

#include "redis/redis.h"

/* The program's signals are not for our threads, and TLS would raise SIGPIPE in them. */
bool pk_thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

bool pk_redis_pause(struct redis *redis, uint64_t wait_ns)
{
    uint64_t until_ns = clock_ns() + wait_ns;
    for (; wait_ns && !redis->stopping; wait_ns = sub_floored(until_ns, clock_ns()))
        condition_wait(&redis->changed, &redis->mutex, wait_ns);
    return !redis->stopping;
}
