#include "base/clock.h"

#include <fcntl.h>
#include <penstock.h>
#include <pthread.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/numbers.h"

enum {
    REACH_NS = 1000000,
    BASELINE_NS = 20000000, /* the counter's rate is measured over this long or longer */
    BLUR_CYCLES = 1000,     /* a reading of the kernel that took longer was interrupted */
    SLOWER_BY = 4096,       /* the count loses one part in this many */
};

struct clock_anchor pk_clock_anchor;

static atomic_bool counter_trusted;

/* Where the current measurement of the counter's rate began. Guarded by the anchor's version. */
static struct {
    uint64_t cycles, ns, scale;
} baseline;

static uint64_t kernel_ns(clockid_t clock)
{
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * PENSTOCK_SECOND + (uint64_t)now.tv_nsec;
}

static void ask_for_clock_source(void)
{
    char source[8] = "";
    int fd = open("/sys/devices/system/clocksource/clocksource0/current_clocksource",
                  O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    if (read(fd, source, sizeof source - 1) > 0)
        counter_trusted = strcmp(source, "tsc\n") == 0 && clock_cycles() != 0;
    close(fd);
}

void pk_clock_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, ask_for_clock_source);
}

/* A rate is used only when two measurements in a row agree. One that spans a suspension, or a move
 * to another machine, agrees with nothing, and the kernel is asked until the rate has settled. */
static void measure_rate(struct clock_anchor *anchor, uint64_t cycles, uint64_t ns)
{
    uint128 measured = ((uint128)(ns - baseline.ns) << 32) / max_u64(cycles - baseline.cycles, 1);
    uint64_t scale = (uint64_t)min_u128(measured, UINT64_MAX / 2);
    uint64_t slack = scale / SLOWER_BY;
    bool settled = slack && baseline.scale > scale - slack && baseline.scale < scale + slack;
    anchor->scale = scale - slack;
    anchor->reach = settled ? ((uint64_t)REACH_NS << 32) / scale : 0;
    baseline.cycles = cycles;
    baseline.ns = ns;
    baseline.scale = scale;
}

uint64_t pk_clock_ask_kernel(void)
{
    if (!atomic_load_explicit(&counter_trusted, memory_order_relaxed))
        return kernel_ns(CLOCK_BOOTTIME);

    struct clock_anchor *anchor = &pk_clock_anchor;
    uint64_t version = anchor->version;
    uint64_t before = clock_cycles();
    uint64_t ns = kernel_ns(CLOCK_BOOTTIME);
    uint64_t cycles = clock_cycles();
    if (cycles - before > BLUR_CYCLES || version % 2 ||
        !atomic_compare_exchange_strong(&anchor->version, &version, version + 1))
        return ns;
    if (ns - baseline.ns >= BASELINE_NS)
        measure_rate(anchor, cycles, ns);
    anchor->cycles = cycles;
    anchor->ns = ns;
    anchor->version = version + 2;
    return ns;
}

uint64_t pk_clock_epoch_offset(void)
{
    return kernel_ns(CLOCK_REALTIME) - kernel_ns(CLOCK_BOOTTIME);
}
