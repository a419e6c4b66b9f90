/*
 * Waiting for a lock, and taking over from an owner that has died.
 *
 * A waiter spins briefly, then marks the lock and sleeps on it. Whoever releases a marked lock
 * wakes one waiter, which marks it again for the others. A running thread may take the lock ahead
 * of the sleepers, which is good for throughput, until one of them has waited too long.
 *
 * Every sleep has a timeout, because a wake-up may never come. The owner may die. Also, releasing
 * is not one atomic step, so it can miss a mark that is made in the middle of it.
 */
#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "table/change.h"

enum {
    SPIN_LOOKS = 10,
    PAUSES_PER_LOOK = 32, /* about a microsecond */
    FIRST_SLEEP_NS = 1000000,
    SLEEP_NS = 20000000,
    STARVING_NS = 100000000,
    YIELD_SLEEP_NS = 20000,
    YIELD_SLEEPS = 10,
    TIMEOUT_NS = 1000000000,

    LOCK_STARVING = OWNER_ID_MASK + 1, /* the next release lets a waiter go first */
    MARK_SHIFT = 25, /* marks differ, so a lock that looks the same has not been released */

    UNDO_ENTRIES_MAX = COMMON_JOURNAL_BYTES / 16,
};

#define ANY_OWNER 0

/* ---- Owners --------------------------------------------------------------------------------- */

bool pk_owner_register(struct table *table)
{
    if (!table->owner_id && !pk_file_is_open(&table->file))
        return false;
    /* An id can be taken already only once the counter has wrapped. */
    for (int tries = 0; tries < 1000 && !table->owner_id; tries++) {
        uint32_t id = ++table->header->last_owner_id & OWNER_ID_MASK, none = 0;
        if (id && pk_file_claim_owner_id(&table->file, id) &&
            !atomic_compare_exchange_strong(&table->owner_id, &none, id))
            pk_file_release_owner_id(&table->file, id); /* Another thread was quicker. */
    }
    return table->owner_id;
}

void pk_owner_unregister(struct table *table)
{
    if (table->owner_id && table_is_shared(table))
        pk_file_release_owner_id(&table->file, table->owner_id);
}

pid_t pk_owner_process(const struct table *table, uint32_t owner_id)
{
    return owner_id == table->owner_id ? getpid() : pk_file_owner(&table->file, owner_id, 1);
}

bool pk_table_has_other_owners(const struct table *table)
{
    uint32_t own = table->owner_id;
    return table_is_shared(table) &&
           (pk_file_owner(&table->file, 0, own) || pk_file_owner(&table->file, own + 1, 0));
}

/* ---- Recovery ------------------------------------------------------------------------------- */

/* If this is killed in turn, the next process does it again. That is safe, because undoing twice is
 * the same as once, and no lock is freed until every journal is empty. */
void pk_journal_undo(struct journal *journal, size_t capacity, struct restorable area)
{
    uint32_t starts[UNDO_ENTRIES_MAX];
    size_t count = 0, words = min_u64(journal->size, capacity - sizeof *journal) / 8;
    for (size_t at = 0; at < words && count < UNDO_ENTRIES_MAX;
         at += 1 + ((journal->words[at] & 0xffff) + 7) / 8)
        starts[count++] = (uint32_t)at;
    while (count--) {
        const uint64_t *entry = &journal->words[starts[count]];
        uint64_t offset = *entry >> 16, length = *entry & 0xffff;
        if (length <= (words - starts[count] - 1) * 8 && offset >= area.start &&
            offset + length <= (offset < area.resume ? area.gap : area.end))
            memcpy(area.base + offset, entry + 1, length);
    }
    if (journal->size)
        journal_set_size(journal, 0);
}

static bool is_owned_by(const table_lock *lock, uint32_t owner_id)
{
    return owner_id == ANY_OWNER ? *lock != 0 : (*lock & OWNER_ID_MASK) == owner_id;
}

static void recover(struct table *table, uint32_t owner_id)
{
    table_catch_up(table);
    char *base = (char *)table->header;
    uint64_t pool = (uint64_t)(table->pool - base);
    struct restorable area = {base, offsetof(struct table_header, pool),
                              (uint64_t)(table->journals - base), pool,
                              pool + (uint64_t)table->page_count * PAGE_BYTES};
    table_lock *common_lock = &table->header->common_lock;
    if (is_owned_by(common_lock, owner_id))
        pk_journal_undo(table->common_journal, COMMON_JOURNAL_BYTES, area);
    for (uint32_t i = 0; i < table->stripe_count; i++)
        if (is_owned_by(&table->stripes[i].lock, owner_id))
            pk_journal_undo(journal_of(table, i), JOURNAL_BYTES, area);
    table->header->rebuilds++;
    if (is_owned_by(common_lock, owner_id))
        lock_release(table, common_lock);
    for (uint32_t i = 0; i < table->stripe_count; i++)
        if (is_owned_by(&table->stripes[i].lock, owner_id))
            lock_release(table, &table->stripes[i].lock);
}

static void recover_unless_another_is(struct table *table, uint32_t dead_owner)
{
    table_lock *lock = &table->header->recovery_lock;
    uint32_t other = *lock;
    if ((other && pk_owner_process(table, other)) ||
        !atomic_compare_exchange_strong(lock, &other, table->owner_id))
        return;
    recover(table, dead_owner);
    *lock = 0;
}

void pk_recover_all(struct table *table, bool undoes)
{
    for (uint32_t i = 0; !undoes && i <= table->stripe_count; i++)
        journal_set_size(i < table->stripe_count ? journal_of(table, i) : table->common_journal, 0);
    recover(table, ANY_OWNER);
    table->header->recovery_lock = table->header->topic_lock = 0;
}

/* ---- Waiting -------------------------------------------------------------------------------- */

static long futex(const struct table *table, table_lock *lock, int operation, uint32_t value,
                  const struct timespec *timeout)
{
    return syscall(SYS_futex, lock,
                   table_is_shared(table) ? operation : operation | FUTEX_PRIVATE_FLAG, value,
                   timeout, NULL, 0);
}

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static bool take_if_free(const struct table *table, table_lock *lock, uint32_t mark)
{
    uint32_t free = 0;
    return !relaxed(lock) && atomic_compare_exchange_strong(lock, &free, table->owner_id | mark);
}

/* Each look takes the lock's cache line away from its owner, and each change of owner takes
 * several more. With a pause before each look, two busy threads take turns in long runs. */
static bool spin(const struct table *table, table_lock *lock, uint32_t mark)
{
    for (int look = 0; look < SPIN_LOOKS; look++) {
        for (int i = 0; i < PAUSES_PER_LOOK; i++)
            relax();
        if (take_if_free(table, lock, mark))
            return true;
    }
    return false;
}

void pk_lock_wake(const struct table *table, table_lock *lock, uint32_t waiters)
{
    if (futex(table, lock, FUTEX_WAKE, 1, NULL) <= 0 || !(waiters & LOCK_STARVING))
        return;
    for (int tries = 0; tries < YIELD_SLEEPS && !*lock; tries++)
        nanosleep(&(struct timespec){.tv_nsec = YIELD_SLEEP_NS}, NULL);
}

static bool is_unreleased(const table_lock *lock, uint32_t word)
{
    return (*lock | LOCK_STARVING) == (word | LOCK_STARVING);
}

/* The id of the owner that is known to be stuck, or 0. */
static uint32_t stuck_owner(struct table *table)
{
    uint32_t word = table->stuck_word;
    if (word && !is_unreleased(table->stuck_lock, word))
        table->stuck_word = word = 0;
    return word & OWNER_ID_MASK;
}

pid_t pk_lock_stuck_process(struct table *table)
{
    uint32_t owner_id = stuck_owner(table);
    return owner_id ? pk_owner_process(table, owner_id) : 0;
}

/* Whether to go on waiting for a lock that has held `word` for so long. An owner that has already
 * caused a timeout gets no more time, or every request to a server would wait for a second. */
static bool is_worth_waiting(struct table *table, table_lock *lock, uint32_t word, uint64_t kept_ns)
{
    uint32_t owner_id = word & OWNER_ID_MASK;
    if (!owner_id || !pk_owner_process(table, owner_id)) {
        if (owner_id)
            recover_unless_another_is(table, owner_id);
        else /* Only damage marks a lock that has no owner. */
            atomic_compare_exchange_strong(lock, &word, 0);
        if (!is_unreleased(lock, word))
            return true;
    }
    if (owner_id == stuck_owner(table))
        return false;
    if (kept_ns < TIMEOUT_NS)
        return true;
    table->stuck_lock = lock;
    table->stuck_word = word;
    return false;
}

static bool sleep_until_taken(struct table *table, table_lock *lock)
{
    uint64_t since_ns = clock_ns(), kept_ns = 0;
    for (long sleep_ns = FIRST_SLEEP_NS;;) {
        uint64_t now_ns = clock_ns();
        uint32_t mark = (uint32_t)(1 + now_ns / 64 % 127) << MARK_SHIFT, seen = *lock;
        uint32_t word = (seen > OWNER_ID_MASK ? seen : seen | mark) |
                        (sub_floored(now_ns, since_ns) >= STARVING_NS ? LOCK_STARVING : 0);
        if (!seen && take_if_free(table, lock, mark))
            return true;
        if (!seen || !atomic_compare_exchange_strong(lock, &seen, word))
            continue;
        bool timed_out =
            futex(table, lock, FUTEX_WAIT, word, &(struct timespec){.tv_nsec = sleep_ns}) != 0 &&
            errno == ETIMEDOUT;
        if (take_if_free(table, lock, mark) || (!timed_out && spin(table, lock, mark)))
            return true;
        bool is_kept = is_unreleased(lock, word);
        /* Time in which this process did not run says nothing about the owner. */
        kept_ns = is_kept
                      ? kept_ns + min_u64(sub_floored(clock_ns(), now_ns), 2 * (uint64_t)sleep_ns)
                      : 0;
        if (is_kept && table_is_shared(table) && !is_worth_waiting(table, lock, word, kept_ns))
            return take_if_free(table, lock, mark);
        sleep_ns =
            timed_out && is_kept ? (long)min_u64(2 * (uint64_t)sleep_ns, SLEEP_NS) : SLEEP_NS;
    }
}

bool pk_lock_wait(struct table *table, table_lock *lock)
{
    return pk_owner_register(table) && (spin(table, lock, 0) || sleep_until_taken(table, lock));
}

static void release_stripes(struct table *table, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        lock_release(table, &table->stripes[i].lock);
}

bool pk_lock_all(struct table *table)
{
    for (uint32_t i = 0; i < table->stripe_count; i++) {
        if (!lock_take(table, &table->stripes[i].lock)) {
            release_stripes(table, i);
            return false;
        }
    }
    return true;
}

void pk_release_all(struct table *table)
{
    release_stripes(table, table->stripe_count);
}
