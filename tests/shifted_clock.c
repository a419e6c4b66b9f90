/* Preloaded into a Redis, this shifts its wall clock by CLOCK_SHIFT_MS. libfaketime would do, but
 * it deadlocks with Redis's allocator. */
#include <stdint.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int gettimeofday(struct timeval *restrict time, __attribute__((unused)) void *restrict zone)
{
    const char *shift_ms = getenv("CLOCK_SHIFT_MS");
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t us = now.tv_sec * 1000000 + now.tv_nsec / 1000 +
                 (shift_ms ? strtoll(shift_ms, NULL, 10) * 1000 : 0);
    *time = (struct timeval){us / 1000000, us % 1000000};
    return 0;
}
