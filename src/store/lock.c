#include "store/lock.h"

#include <time.h>

#include "core/error.h"
#include "store/file.h"

enum {
    SPINS = 200,
    NAP_MIN_NS = 10000,
    NAP_MAX_NS = 500000,
    PATIENCE_NS = 1000000000,
    /* For a process that has used up the full patience and still has that lock, so that a server
     * is not held up for that long by every request. */
    SHORT_PATIENCE_NS = 1000000,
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

/* The process that is known to be stuck, or 0. */
static uint32_t stuck_seat_of(struct file_table *file)
{
    uint32_t seat = file->stuck_seat;
    if (seat && *file->stuck_lock != seat)
        file->stuck_seat = seat = 0;
    return seat;
}

/* Whether to go on waiting for a lock that another process may hold. */
static bool is_worth_waiting(struct file_table *file, table_lock *lock, uint64_t since_ns)
{
    uint32_t holder = *lock;
    if (!holder)
        return true;
    if (!pk_seat_occupant(file, holder))
        pk_recover_from(file, holder);
    uint64_t waited_ns = sub_floored(clock_ns(), since_ns);
    if (holder == stuck_seat_of(file))
        return waited_ns < SHORT_PATIENCE_NS;
    if (waited_ns < PATIENCE_NS)
        return true;
    file->stuck_lock = lock;
    file->stuck_seat = holder;
    return false;
}

penstock_status pk_lock_wait(struct table *table, table_lock *lock)
{
    struct file_table *file = is_in_file(table) ? (struct file_table *)table : NULL;
    if (file && pk_seat_take(file) != PENSTOCK_OK)
        return PENSTOCK_UNAVAILABLE;
    uint64_t since_ns = 0;
    for (long nap_ns = NAP_MIN_NS; !spin(table, lock); nap_ns = min_i64(nap_ns * 2, NAP_MAX_NS)) {
        since_ns = since_ns ? since_ns : clock_ns();
        if (file && !is_worth_waiting(file, lock, since_ns))
            return lock_try(table, lock) ? PENSTOCK_OK : PENSTOCK_UNAVAILABLE;
        nanosleep(&(struct timespec){.tv_nsec = nap_ns}, NULL);
    }
    if (file)
        stuck_seat_of(file); /* Now is the time to see that it has let go. */
    return PENSTOCK_OK;
}

pid_t pk_lock_stuck_process(struct file_table *file)
{
    uint32_t seat = stuck_seat_of(file);
    return seat ? pk_seat_occupant(file, seat) : 0;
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
