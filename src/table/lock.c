/*
 * Waiting for a lock.
 *
 * A waiter spins briefly, then marks the lock's wait_word and sleeps on it. Whoever releases a
 * marked lock clears the mark and wakes one waiter, which marks the word again for the others. A
 * running thread may take the lock ahead of the sleepers, which is good for throughput, until one
 * of them has waited too long.
 *
 * Every sleep has a timeout, because a wake-up may never come. The holder may die, and release 1.0
 * wakes nobody. Also, releasing has no fence, so it can miss a mark made at the same instant.
 */
#include "table/change.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "table/file.h"

enum {
    SPIN_LOOKS = 10,
    PAUSES_PER_LOOK = 32, /* about a microsecond */
    SLEEP_NS = 900000,    /* with the kernel's slack, under a millisecond */
    /* For a waiter that has seen another one woken, since that one looks again soon. */
    LONG_SLEEP_NS = 20000000,
    STARVING_NS = 100000000,
    YIELD_SLEEP_NS = 20000,
    YIELD_SLEEPS = 10,
    HOLD_TIMEOUT_NS = 1000000000,
    /* For an owner that has already caused a timeout and still has that lock. Otherwise every
     * request to a server would wait for the full timeout. */
    STUCK_TIMEOUT_NS = SLEEP_NS,
    /* The most that one sleep counts toward the timeout. A waiter that was not running cannot tell
     * whether a process of release 1.0 released the lock meanwhile. */
    UNWATCHED_NS = 20000000,
};

/* One unbroken hold of a lock, as far as a waiter can tell. */
struct hold {
    uint32_t owner_id;
    uint32_t releases;
    uint64_t held_ns;
};

static wait_word *wait_word_of(const struct table *table, const table_lock *lock)
{
    if (lock == &table->header->common_lock)
        return &table->header->common_waiters;
    return &extension_of(table, (uint32_t)((const struct segment *)lock - table->segments))
                ->waiters;
}

static long futex(const struct table *table, wait_word *word, int operation, uint32_t value,
                  const struct timespec *timeout)
{
    return syscall(SYS_futex, word, is_in_file(table) ? operation : operation | FUTEX_PRIVATE_FLAG,
                   value, timeout, NULL, 0);
}

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Each look takes the lock's cache line away from its holder, and each change of holder takes
 * several more. With a pause before each look, two busy threads take turns in long runs. */
static bool spin(struct table *table, table_lock *lock)
{
    for (int look = 0; look < SPIN_LOOKS; look++) {
        for (int i = 0; i < PAUSES_PER_LOOK; i++)
            relax();
        if (!atomic_load_explicit(lock, memory_order_relaxed) && lock_try(table, lock))
            return true;
    }
    return false;
}

void pk_lock_wake(const struct table *table, const table_lock *lock)
{
    wait_word *word = wait_word_of(table, lock);
    uint32_t seen = *word;
    do {
        if (!(seen & WAIT_SLEEPING))
            return;
    } while (!atomic_compare_exchange_weak(word, &seen, (seen / WAIT_RELEASE + 1) * WAIT_RELEASE));
    table->header->contended_locks--;
    if (futex(table, word, FUTEX_WAKE, 1, NULL) <= 0 || !(seen & WAIT_STARVING))
        return;
    /* Let the starving waiter run. It marks the word again whether or not it gets the lock. */
    for (int tries = 0; tries < YIELD_SLEEPS && !(*word & WAIT_SLEEPING); tries++)
        nanosleep(&(struct timespec){.tv_nsec = YIELD_SLEEP_NS}, NULL);
}

/* Returns the word with the flags set. The count is raised first, so that dying here can only leave
 * it too high, which is harmless. */
static uint32_t mark(const struct table *table, wait_word *word, uint32_t flags)
{
    uint32_t seen = *word;
    if ((seen & flags) == flags)
        return seen;
    table->header->contended_locks++;
    seen = atomic_fetch_or(word, flags);
    if (seen & WAIT_SLEEPING)
        table->header->contended_locks--;
    return seen | flags;
}

void pk_lock_forget_waiters(struct table *table)
{
    if (!table->header->contended_locks)
        return;
    table->header->common_waiters = 0;
    for (uint32_t i = 0; i < table->segment_count; i++)
        extension_of(table, i)->waiters = 0;
    table->header->contended_locks = 0;
}

/* The id of the owner that is known to be stuck, or 0. */
static uint32_t stuck_owner_of(struct file_table *file)
{
    uint32_t owner_id = file->stuck_owner;
    const table_lock *lock = file->stuck_lock;
    if (owner_id && (*lock != owner_id ||
                     *wait_word_of(&file->table, lock) / WAIT_RELEASE != file->stuck_releases))
        file->stuck_owner = owner_id = 0;
    return owner_id;
}

/* Whether to go on waiting for a lock that another process may hold. `hold` is what the waiter saw
 * `slept_ns` ago, and is brought up to date. */
static bool is_worth_waiting(struct file_table *file, table_lock *lock, struct hold *hold,
                             uint64_t slept_ns)
{
    struct hold current = {*lock, *wait_word_of(&file->table, lock) / WAIT_RELEASE, 0};
    if (!current.owner_id || current.owner_id != hold->owner_id ||
        current.releases != hold->releases) {
        *hold = current;
        return true;
    }
    if (!pk_owner_process(file, hold->owner_id))
        pk_recover_from(file, hold->owner_id);
    hold->held_ns += min_u64(slept_ns, UNWATCHED_NS);
    if (hold->owner_id == stuck_owner_of(file))
        return hold->held_ns < STUCK_TIMEOUT_NS;
    if (hold->held_ns < HOLD_TIMEOUT_NS)
        return true;
    file->stuck_lock = lock;
    file->stuck_releases = hold->releases;
    file->stuck_owner = hold->owner_id;
    return false;
}

static bool sleep_until_taken(struct table *table, table_lock *lock)
{
    wait_word *word = wait_word_of(table, lock);
    struct hold hold = {*lock, *word / WAIT_RELEASE, 0};
    uint64_t since_ns = clock_ns(), now_ns = since_ns;
    for (long sleep_ns = SLEEP_NS;;) {
        bool starving = sub_floored(now_ns, since_ns) >= STARVING_NS;
        uint32_t marked = mark(table, word, WAIT_SLEEPING | (starving ? WAIT_STARVING : 0));
        if (lock_try(table, lock))
            return true;
        bool timed_out =
            futex(table, word, FUTEX_WAIT, marked, &(struct timespec){.tv_nsec = sleep_ns}) != 0 &&
            errno == ETIMEDOUT;
        bool another_was_woken = timed_out && *word / WAIT_RELEASE != marked / WAIT_RELEASE;
        if (lock_try(table, lock) || (!timed_out && spin(table, lock))) {
            mark(table, word, WAIT_SLEEPING);
            return true;
        }
        sleep_ns = another_was_woken ? LONG_SLEEP_NS : SLEEP_NS;
        uint64_t before_ns = now_ns;
        now_ns = clock_ns();
        if (is_in_file(table) && !is_worth_waiting((struct file_table *)table, lock, &hold,
                                                   sub_floored(now_ns, before_ns)))
            return lock_try(table, lock);
    }
}

penstock_status pk_lock_wait(struct table *table, table_lock *lock)
{
    struct file_table *file = is_in_file(table) ? (struct file_table *)table : NULL;
    if (file && pk_owner_register(file) != PENSTOCK_OK)
        return PENSTOCK_UNAVAILABLE;
    if (!spin(table, lock) && !sleep_until_taken(table, lock))
        return PENSTOCK_UNAVAILABLE;
    if (file)
        stuck_owner_of(file); /* Forgets a stuck owner that has let go. */
    return PENSTOCK_OK;
}

pid_t pk_lock_stuck_process(struct file_table *file)
{
    uint32_t owner_id = stuck_owner_of(file);
    return owner_id ? pk_owner_process(file, owner_id) : 0;
}

static void release_segments(struct table *table, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        lock_release(table, &table->segments[i].lock);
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
    lock_release(table, &table->header->common_lock);
    release_segments(table, table->segment_count);
}
