/* Preloaded, this adds seconds to the wall clock and the time since boot, as a suspension does.
 * They are the first int64_t in the file that DATE_SHIFT_FILE names, so that a test can let days
 * pass for all its programs while they run. A second is added to the time since boot alone, which a
 * date in the past would otherwise make negative. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *shift_s;
static int (*libc_gettime)(clockid_t, struct timespec *); /* faster than the system call */

__attribute__((constructor)) static void map_shift(void)
{
    const char *path = getenv("DATE_SHIFT_FILE");
    int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    shift_s = mmap(NULL, 2 * sizeof *shift_s, PROT_READ, MAP_SHARED, fd, 0);
    if (shift_s == MAP_FAILED)
        abort();
    close(fd);
    *(void **)&libc_gettime = dlsym(RTLD_NEXT, "clock_gettime");
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result =
        libc_gettime ? libc_gettime(clock, now) : (int)syscall(SYS_clock_gettime, clock, now);
    if (shift_s && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
        now->tv_sec += shift_s[0];
    if (shift_s && clock == CLOCK_BOOTTIME)
        now->tv_sec += shift_s[0] + shift_s[1];
    return result;
}

int gettimeofday(struct timeval *restrict time, __attribute__((unused)) void *restrict zone)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    *time = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
    return 0;
}

time_t time(time_t *seconds)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return seconds ? *seconds = now.tv_sec : now.tv_sec;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
