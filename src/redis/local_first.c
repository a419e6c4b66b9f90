#include "redis/local_first.h"

#include <stdlib.h>

#include "base/clock.h"
#include "core/group.h"

/* Redis's time for an entry, when clock_ns reads `local_ns`. */
static uint64_t redis_time_ns(const struct local_first *local, const struct local_entry *entry,
                              uint64_t local_ns)
{
    return local_ns + clock_offset_of(node_of(local->dispatcher->pool, entry->slot));
}

/* Call this after every change to an entry's usage or ban. */
static void update_expiry(struct local_first *local, struct local_entry *entry)
{
    uint64_t ends_ns =
        max_u64(local_usage_expiry_ns(&entry->usage, &entry->rate), entry->banned_until_ns);
    uint64_t lasts_ns = sub_floored(ends_ns, redis_time_ns(local, entry, entry->touched_ns));
    pk_local_table_set_expiry(local->table, entry, entry->touched_ns + lasts_ns);
}

/* Finds or adds the entry for a check, and queues it for the next sync. */
static struct local_entry *touch(struct local_first *local, const struct redis_check *check,
                                 uint64_t local_ns)
{
    struct local_entry *entry = pk_local_table_find(local->table, state_id(check));
    if (!entry) {
        bool evicted;
        entry = pk_local_table_add(local->table, state_id(check), local_ns, &evicted);
        entry->key_hash = check->key_hash;
        entry->name_hash = check->name_hash;
        entry->slot = slot_of_key(local->dispatcher->config, check->key_hash);
        entry->rate = check->rate;
        if (evicted) {
            local->evictions++;
            pk_report_local_eviction(local->dispatcher->reporter);
        }
    }
    if (check->rate.count != entry->rate.count)
        local_usage_convert(&entry->usage, &check->rate, redis_time_ns(local, entry, local_ns),
                            entry->rate.count);
    entry->rate = check->rate;
    entry->touched_ns = local_ns;
    update_expiry(local, entry);
    pk_local_table_enqueue(local->table, entry);
    return entry;
}

/* Sends `*cost` and zeroes it, or returns false. Redis counts the charge from `since_ns`, so a
 * bucket keeps what has refilled since then. */
static bool send_charge(struct local_first *local, struct local_entry *entry, uint64_t *cost,
                        uint64_t since_ns)
{
    struct redis_request *request = pk_request_new(1);
    if (!request)
        return false;
    request->operation = PENSTOCK_CHARGE;
    request->is_sync = true;
    request->checks[0] = (struct redis_check){.key_hash = entry->key_hash,
                                              .name_hash = entry->name_hash,
                                              .rate = entry->rate,
                                              .cost = *cost,
                                              .taken_ns = since_ns};
    pk_dispatch_send(local->dispatcher, request);
    if (!request->pending_parts) {
        free(request);
        return false;
    }
    entry->syncs_in_flight++;
    entry->usage_in_flight = add_capped(entry->usage_in_flight, *cost);
    *cost = 0;
    return true;
}

/* Returns false if the entry cannot be sent now. */
static bool send_entry(struct local_first *local, struct local_entry *entry)
{
    const struct redis_config *config = local->dispatcher->config;
    const struct rate *rate = &entry->rate;
    struct local_usage *usage = &entry->usage;
    if (node_of(local->dispatcher->pool, entry->slot)->state != NODE_UP)
        return false;
    uint64_t now_ns = redis_time_ns(local, entry, clock_ns());
    /* Usage that has been unsent for this long has waited through an outage. */
    uint64_t overdue_ns = 3 * (uint64_t)(config->sync_ns + config->timeout_ns);
    local_usage_advance(usage, rate, now_ns);
    if (sub_floored(now_ns, usage->unsent_since_ns) > overdue_ns)
        local_usage_forgive_refilled(usage, rate, now_ns);
    return (!usage->unsent_previous || send_charge(local, entry, &usage->unsent_previous,
                                                   usage->unsent_since_ns - rate->period_ns)) &&
           send_charge(local, entry, &usage->unsent, usage->unsent_since_ns);
}

/* At most one batch is queued at a time, so that a caller's decision never waits behind more. */
void pk_local_first_sync(struct local_first *local)
{
    struct local_table *table = local->table;
    struct local_entry *entry;
    for (size_t left = pk_local_table_queued(table);
         left && (entry = pk_local_table_first_queued(table));) {
        const struct node *node = node_of(local->dispatcher->pool, entry->slot);
        if (node->state == NODE_UP && node->queued >= BATCH_CHECKS_MAX) {
            if (!pk_monitor_sleep(node->pool->monitor, PENSTOCK_MILLISECOND / 2))
                return;
            continue;
        }
        left--;
        pk_local_table_dequeue(table);
        if (entry->id && (entry->syncs_in_flight || !send_entry(local, entry)))
            pk_local_table_enqueue(table, entry);
    }
}

void *pk_local_first_run(void *argument)
{
    struct local_first *local = argument;
    struct monitor *monitor = local->dispatcher->pool->monitor;
    pthread_mutex_lock(&monitor->mutex);
    while (pk_monitor_sleep(monitor, (uint64_t)local->dispatcher->config->sync_ns))
        pk_local_first_sync(local);
    pthread_mutex_unlock(&monitor->mutex);
    return NULL;
}

static void update_entry(struct local_first *local, const struct redis_request *request,
                         const struct redis_check *check, struct local_entry *entry)
{
    uint64_t now_ns = redis_time_ns(local, entry, clock_ns());
    if (request->is_sync && entry->syncs_in_flight) {
        entry->syncs_in_flight--;
        entry->usage_in_flight =
            entry->syncs_in_flight ? sub_floored(entry->usage_in_flight, check->cost) : 0;
    }
    /* A failed charge is sent again only if it is certain that Redis did not count it. */
    if (request->is_sync && request->status == PENSTOCK_UNAVAILABLE && !request->may_have_run) {
        local_usage_restore_unsent(&entry->usage, &entry->rate, now_ns, check->cost,
                                   check->taken_ns);
        pk_local_table_enqueue(local->table, entry);
    }
    if (request->status != PENSTOCK_OK || check->rate.count != entry->rate.count)
        return;
    entry->banned_until_ns = check->banned_ns ? check->usage.now_ns + check->banned_ns : 0;
    /* If more syncs are in flight, the answer to the last of them will include this one's. */
    if (!request->is_sync || !entry->syncs_in_flight)
        local_usage_adopt(&entry->usage, &entry->rate, now_ns, &check->usage,
                          entry->usage_in_flight);
    update_expiry(local, entry);
}

void pk_local_first_on_finish(void *context, const struct redis_request *request)
{
    struct local_first *local = context;
    bool has_banned = request->operation == PENSTOCK_BAN && request->status == PENSTOCK_OK;
    for (size_t i = 0; i < request->count && request->time_ns == PENSTOCK_NOW; i++) {
        const struct redis_check *check = &request->checks[i];
        if (check->merged_into != i || !rate_has_simple_state(&check->rate))
            continue;
        struct local_entry *entry = has_banned ? touch(local, check, clock_ns())
                                               : pk_local_table_find(local->table, state_id(check));
        if (entry)
            update_entry(local, request, check, entry);
    }
}

void pk_local_first_apply_offline(struct local_first *local, const struct redis_request *request)
{
    uint64_t local_ns = clock_ns();
    if (request->operation != PENSTOCK_BAN && !operation_lifts_ban(request->operation))
        return;
    for (const struct redis_check *check = request->checks;
         check < request->checks + request->count; check++) {
        if (!rate_has_simple_state(&check->rate))
            continue;
        struct local_entry *entry = touch(local, check, local_ns);
        if (request->operation == PENSTOCK_RESET) {
            pk_local_table_remove(local->table, entry);
            continue;
        }
        uint64_t until_ns = redis_time_ns(local, entry, local_ns) + check->ban_ns;
        entry->banned_until_ns =
            request->operation == PENSTOCK_UNBAN ? 0 : max_u64(entry->banned_until_ns, until_ns);
        update_expiry(local, entry);
    }
}

/* In a cluster, one node's outage does not concern the keys of the others. */
static bool node_is_down(const struct local_first *local, const struct redis_check *check)
{
    const struct dispatcher *dispatcher = local->dispatcher;
    return node_of(dispatcher->pool, slot_of_key(dispatcher->config, check->key_hash))->state ==
           NODE_DOWN;
}

static bool charges_ended_window(const struct local_first *local, const struct redis_check *check)
{
    return check->taken_ns != MOST_RECENT && window_end(&check->rate, check->taken_ns) <=
                                                 clock_ns() + local->dispatcher->pool->clock_offset;
}

/* A group goes to Redis if any of its limits has a ban, or a state that cannot be copied. */
static bool can_be_local(const struct local_first *local, const struct redis_request *request)
{
    bool only_adds_usage =
        operation_asks_admission(request->operation) || request->operation == PENSTOCK_CHARGE;
    if (!only_adds_usage || request->needs_redis || request->time_ns != PENSTOCK_NOW)
        return false;
    for (const struct redis_check *check = request->checks;
         check < request->checks + request->count; check++)
        if (!rate_has_simple_state(&check->rate) || check->rate.ban_ns ||
            charges_ended_window(local, check) ||
            (!check->counts_locally && node_is_down(local, check)))
            return false;
    return true;
}

static penstock_decision decision_for(struct local_entry *entry, uint64_t now_ns, uint64_t cost)
{
    local_usage_advance(&entry->usage, &entry->rate, now_ns);
    struct usage usage = local_usage_state(&entry->usage, &entry->rate, now_ns);
    uint64_t banned_ns = sub_floored(entry->banned_until_ns, now_ns);
    return decision_from(&entry->rate, usage_availability(&usage, cost, banned_ns), cost, banned_ns,
                         now_ns);
}

static void decide(struct local_first *local, struct redis_request *request)
{
    struct local_entry *entries[PENSTOCK_GROUP_MAX];
    uint64_t local_ns = clock_ns();
    bool fits = true, degraded = false;
    for (size_t i = 0; i < request->count; i++) {
        struct redis_check *check = &request->checks[i];
        entries[i] = check->merged_into == i ? touch(local, check, local_ns) : NULL;
        if (!entries[i])
            continue;
        check->decision =
            decision_for(entries[i], redis_time_ns(local, entries[i], local_ns), check->cost);
        entries[i]->was_refused |= check->decision.verdict == PENSTOCK_DENY;
        fits = fits && check->decision.verdict == PENSTOCK_ALLOW;
    }
    bool spends =
        request->operation == PENSTOCK_CHARGE || (request->operation == PENSTOCK_TAKE && fits);
    for (size_t i = 0; i < request->count; i++) {
        struct redis_check *check = &request->checks[i];
        if (entries[i] && spends) {
            uint64_t now_ns = (uint64_t)check->decision.time_ns;
            local_usage_admit(&entries[i]->usage, &entries[i]->rate, now_ns, cost_to_spend(check),
                              request->waiting ? (uint64_t)request->due_ns : now_ns);
            update_expiry(local, entries[i]);
            check->decision = decision_for(entries[i], now_ns, 0);
        }
        if (node_is_down(local, check)) {
            check->decision.flags |= PENSTOCK_FLAG_DEGRADED;
            degraded = true;
        }
    }
    local->degraded += degraded;
}

bool pk_local_first_answer(struct local_first *local, struct redis_request *request)
{
    if (can_be_local(local, request)) {
        decide(local, request);
        return true;
    }
    for (size_t i = 0; i < request->count; i++) {
        struct local_entry *entry =
            pk_local_table_find(local->table, state_id(&request->checks[i]));
        if (entry && local_usage_has_unsent(&entry->usage))
            send_entry(local, entry);
    }
    return false;
}
