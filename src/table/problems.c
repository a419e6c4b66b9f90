#include "table/table.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "table/file.h"

static void check_locks(struct file_table *file)
{
    penstock_store *store = &file->table.store;
    if (pk_owner_register(file) != PENSTOCK_OK) {
        pk_health_note(store, PENSTOCK_UNAVAILABLE, HEALTH_QUIET_NS,
                       "this process has closed the descriptor of the state file");
        return;
    }
    pid_t process = pk_lock_stuck_process(file);
    if (process)
        pk_health_note(
            store, PENSTOCK_UNAVAILABLE, HEALTH_QUIET_NS,
            "process %d holds a lock in the state file and may be stopped; continue or kill it",
            process);
    else
        pk_health_clear(store, PENSTOCK_UNAVAILABLE);
}

static void count_shortages(struct table *table, uint64_t counts[SHORTAGE_KINDS])
{
    penstock_stats stats = {0};
    pk_table_stats(&table->store, &stats);
    counts[SHORTAGE_EVICTIONS] = stats.evictions;
    counts[SHORTAGE_MERGES] = stats.merges;
    counts[SHORTAGE_OVERFLOWS] = stats.overflows;
    counts[SHORTAGE_DECLINED_BANS] = stats.declined_bans;
    counts[SHORTAGE_DECLINED_LEASES] = stats.declined_leases;
}

void pk_table_ignore_past_shortages(struct table *table)
{
    uint64_t counts[SHORTAGE_KINDS];
    count_shortages(table, counts);
    for (size_t i = 0; i < SHORTAGE_KINDS; i++)
        table->shortages[i].count = counts[i];
}

/* The counters are in the table, so they also show what other processes have met. */
static void check_shortages(struct table *table)
{
    static const char *const effects[SHORTAGE_KINDS] = {
        [SHORTAGE_EVICTIONS] = "live keys are evicted",
        [SHORTAGE_MERGES] = "use is rounded toward refusing",
        [SHORTAGE_OVERFLOWS] = "some keys find only bans and get no slot",
        [SHORTAGE_DECLINED_BANS] = "bans have their whole share, so new ones do not start",
        [SHORTAGE_DECLINED_LEASES] = "leases have their whole share, so caps refuse early",
    };
    uint64_t counts[SHORTAGE_KINDS], now_ns = clock_ns();
    char recent[320] = "";
    size_t length = 0;
    bool rose = false;
    count_shortages(table, counts);
    for (size_t i = 0; i < SHORTAGE_KINDS; i++) {
        struct shortage_watch *watch = &table->shortages[i];
        if (atomic_exchange(&watch->count, counts[i]) != counts[i]) {
            watch->recent_until_ns = now_ns + HEALTH_QUIET_NS;
            rose = true;
        }
        if (watch->recent_until_ns > now_ns)
            length += (size_t)snprintf(recent + length, sizeof recent - length, "%s; ", effects[i]);
    }
    if (rose)
        pk_health_note(&table->store, PENSTOCK_FULL, HEALTH_QUIET_NS,
                       "the store is full: %sgive it a larger size than %" PRIu64 "KiB", recent,
                       table->size >> 10);
}

static void check_clock(struct table *table)
{
    int64_t error_ns = pk_table_clock_error_ns(table);
    if (!clock_is_wrong(error_ns))
        return;
    pk_health_note(
        &table->store, PENSTOCK_WRONG_CLOCK, HEALTH_QUIET_NS,
        "the store's clock is %lld s %s the system's, so windows end at the wrong times; %s",
        (llabs(error_ns) + PENSTOCK_SECOND / 2) / PENSTOCK_SECOND,
        error_ns > 0 ? "ahead of" : "behind",
        is_in_file(table) && !((struct file_table *)table)->is_anonymous
            ? "stop every process that uses the file, and start one with the store option "
              "clock=system, which keeps bans and counts"
            : "bans and other limits still hold. A restart sets the clock but empties a "
              "memory store, so let its bans end first; a file store can keep them");
}

void pk_table_check_health(penstock_store *store)
{
    struct table *table = (struct table *)store;
    if (is_in_file(table))
        check_locks((struct file_table *)table);
    check_shortages(table);
    check_clock(table);
}
