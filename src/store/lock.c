#include "store/lock.h"

#include <time.h>

enum {
    SPINS = 200,
    NAP_MIN_NS = 10000,
    NAP_MAX_NS = 500000,
};

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static bool spin(struct table *table, table_lock *lock)
{
    for (int i = 0; i < SPINS; i++) {
        if (!atomic_load_explicit(lock, memory_order_relaxed) && lock_try(table, lock))
            return true;
        relax();
    }
    return false;
}

penstock_status pk_lock_wait(struct table *table, table_lock *lock)
{
    for (long nap_ns = NAP_MIN_NS; !spin(table, lock); nap_ns = min_i64(nap_ns * 2, NAP_MAX_NS))
        nanosleep(&(struct timespec){.tv_nsec = nap_ns}, NULL);
    return PENSTOCK_OK;
}

static void release_segments(struct table *table, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        lock_release(&table->segments[i].lock);
}

penstock_status pk_lock_all(struct table *table)
{
    for (uint32_t i = 0; i <= table->segment_count; i++) {
        penstock_status status =
            lock_take(table, i < table->segment_count ? &table->segments[i].lock
                                                      : &table->header->common_lock);
        if (status != PENSTOCK_OK) {
            release_segments(table, i);
            return status;
        }
    }
    return PENSTOCK_OK;
}

void pk_release_all(struct table *table)
{
    lock_release(&table->header->common_lock);
    release_segments(table, table->segment_count);
}
