/* Finding out what keeps a store's decisions from being what their limits promise. */
#include <inttypes.h>
#include <stdio.h>

#include "table/store/store.h"

static void check_locks(penstock_store *store, struct table *table)
{
    if (!pk_owner_register(table)) {
        pk_health_note(store, PENSTOCK_UNAVAILABLE, HEALTH_QUIET_NS,
                       "this process has closed the descriptor of the state file");
        return;
    }
    pid_t process = pk_lock_stuck_process(table);
    if (process)
        pk_health_note(
            store, PENSTOCK_UNAVAILABLE, HEALTH_QUIET_NS,
            "process %d holds a lock in the state file and may be stopped; continue or kill it",
            process);
    else
        pk_health_clear(store, PENSTOCK_UNAVAILABLE);
}

static void note_standby(struct local_store *store)
{
    penstock_store *base = &store->base.base;
    pthread_mutex_lock(&base->mutex);
    penstock_error cause = store->standby_cause;
    pthread_mutex_unlock(&base->mutex);
    pk_health_note(base, cause.status == PENSTOCK_DAMAGED ? cause.status : PENSTOCK_UNAVAILABLE,
                   HEALTH_QUIET_NS, "%s", cause.message);
}

static void check_file(struct local_store *store, const struct table *table)
{
    if (table_is_shared(table) && pk_file_has_left(&table->file, store->path))
        pk_health_note(
            &store->base.base, PENSTOCK_DAMAGED, HEALTH_QUIET_NS,
            "%s was deleted or replaced, so this process counts apart from new ones; restart it",
            pk_quote(store->path).text);
    else if (table->header->incomplete_until_ns > table_now(table))
        pk_health_note(
            &store->base.base, PENSTOCK_DAMAGED, HEALTH_QUIET_NS,
            "%s was emptied, copied while in use or cut off by a crash; some counts may be missing",
            pk_quote(store->path).text);
}

/* The counters are in the table, so they also show what other processes have met. */
static void check_shortages(struct local_store *store, const struct table *table)
{
    static const char *const effects[SHORTAGE_KINDS] = {
        [SHORTAGE_EVICTIONS] = "live keys are evicted",
        [SHORTAGE_MERGES] = "use is rounded toward refusing",
        [SHORTAGE_DECLINED_KEYS] = "new keys are refused",
        [SHORTAGE_DECLINED_BANS] = "bans have their whole share, so new ones do not start",
        [SHORTAGE_DECLINED_LEASES] = "leases have their whole share, so caps refuse early",
    };
    uint64_t counts[SHORTAGE_KINDS], now_ns = clock_ns();
    char recent[320] = "";
    size_t length = 0;
    bool rose = false;
    count_shortages(table, counts);
    for (size_t i = 0; i < SHORTAGE_KINDS; i++) {
        struct shortage_watch *watch = &store->shortages[i];
        if (atomic_exchange(&watch->count, counts[i]) != counts[i]) {
            watch->recent_until_ns = now_ns + HEALTH_QUIET_NS;
            rose = true;
        }
        if (watch->recent_until_ns > now_ns)
            length += (size_t)snprintf(recent + length, sizeof recent - length, "%s; ", effects[i]);
    }
    int cause = table->header->growth_errno;
    if (rose && cause)
        pk_health_note(&store->base.base, PENSTOCK_FULL, HEALTH_QUIET_NS,
                       "the store cannot grow (%s): %sfree some space", pk_errno_text(cause),
                       recent);
    else if (rose)
        pk_health_note(&store->base.base, PENSTOCK_FULL, HEALTH_QUIET_NS,
                       "the store is full: %sgive it a larger size than %" PRIu64 "KiB", recent,
                       table_ceiling_bytes(table) >> 10);
}

void pk_store_check_health(penstock_store *base)
{
    struct local_store *store = (struct local_store *)base;
    pk_store_upkeep(&store->base);
    struct table *table = store->base.table;
    if (table->is_standby)
        note_standby(store);
    else if (table_is_shared(table))
        check_locks(base, table);
    if (store->path && !table->is_standby)
        check_file(store, table);
    check_shortages(store, table);
}
