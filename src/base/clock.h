/*
 * The time since boot, suspension included.
 *
 * Asking the kernel costs more than the rest of a decision. Where the kernel itself keeps time by
 * the processor's cycle counter, we ask it once a millisecond and count cycles from there. The
 * count is scaled to run slightly slow, so each such anchor moves the time forward, not back, and
 * the reading trails the kernel's by less than a microsecond.
 */
#ifndef PENSTOCK_BASE_CLOCK_H
#define PENSTOCK_BASE_CLOCK_H

#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

struct clock_anchor {
    _Alignas(64) _Atomic uint64_t version; /* odd while the rest is being written */
    _Atomic uint64_t cycles;
    _Atomic uint64_t ns;
    _Atomic uint64_t scale; /* nanoseconds a cycle, times 2^32 */
    _Atomic uint64_t reach; /* how many cycles the anchor is good for; 0 without a counter */
};

extern __attribute__((visibility("hidden"))) struct clock_anchor pk_clock_anchor;

/* Finds out whether the cycle counter can be used. Until then the clock asks the kernel. */
void pk_clock_init(void);

/* The kernel's reading, which also renews the anchor. */
__attribute__((cold)) uint64_t pk_clock_ask_kernel(void);

/* The wall clock minus this clock: what to add to a reading to count from the Unix epoch. */
uint64_t pk_clock_epoch_offset(void);

/* Since the Unix epoch. Unlike our own clock it can jump, but other machines have it too. */
static inline uint64_t wall_clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline uint64_t clock_cycles(void)
{
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
}

static inline uint64_t clock_ns(void)
{
    struct clock_anchor *anchor = &pk_clock_anchor;
    uint64_t version = atomic_load_explicit(&anchor->version, memory_order_acquire);
    uint64_t reach = atomic_load_explicit(&anchor->reach, memory_order_acquire);
    if (!reach)
        return pk_clock_ask_kernel();
    uint64_t cycles = clock_cycles() - atomic_load_explicit(&anchor->cycles, memory_order_acquire);
    uint64_t scale = atomic_load_explicit(&anchor->scale, memory_order_acquire);
    uint64_t ns = atomic_load_explicit(&anchor->ns, memory_order_acquire);
    if (cycles >= reach ||
        atomic_load_explicit(&anchor->version, memory_order_relaxed) != (version & ~UINT64_C(1)))
        return pk_clock_ask_kernel();
    return ns + (cycles * scale >> 32);
}

#endif
