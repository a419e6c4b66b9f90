/*
 * Adding to a meter on Redis.
 *
 * Each period of a key is a quota's count of its own, whose window is the time for which the
 * period is kept. Its name's hash is the meter's plus the period's id. An addition only joins that
 * count's backlog in the local table. So it outlasts a kill and an outage, reaches Redis exactly
 * once, and is put back if Redis loses it, all as other counts are.
 *
 * A label in the local table says whose period it is. A task copies that into the key's account:
 *
 *   "M1", and the time until which its last period is kept
 *   a byte with the size of the key, and the key
 *   for each period: its start, its end, the next one's end, the time until which it is kept, its
 *   limit or -1, when it got that limit, and its kind
 *
 * The numbers are doubles, and the times microseconds.
 */
#include "base/error.h"
#include "redis/store.h"

/* Another machine may have changed a period's limit, so one that is in use is sent this often. */
#define LIMIT_RESEND_NS (10 * (uint64_t)MINUTE_NS)

static const struct rate meter_rate = {
    .algorithm = FIXED_WINDOW,
    .count = USAGE_MAX,
    .period_ns = METER_PERIOD_NS,
    .capacity = USAGE_MAX,
    .usage_max = USAGE_MAX,
    .calendar.unit = PENSTOCK_CALENDAR_YEAR,
};

/* Redis has no ceiling of ours. So in each period a machine takes on only as many keys that clients
 * can invent as its table has room for. A key that it had in the last period is not new. */
static bool admits(struct local_table *table, const penstock_usage *usage, uint64_t key_hash,
                   uint64_t meter_hash)
{
    uint64_t *debt_ns = &table->header->facts.accounts_debt_ns;
    uint64_t length_ns = (uint64_t)(usage->period.end_ns - usage->period.start_ns);
    if (usage->flags & (PENSTOCK_CHECK_PROTECTED | PENSTOCK_CHECK_CALLERS_KEY) ||
        pk_local_find(table, label_id(key_hash, meter_hash + (uint64_t)usage->period.start_ns +
                                                    usage->period.kind)))
        return true;
    if (*debt_ns >= table->now_ns + length_ns) {
        pk_fail(&table->growth_problem, PENSTOCK_FULL,
                "this machine meters %u new keys in a period, and refuses more; raise sync_keys in "
                "the Redis URL",
                table->capacity);
        return false;
    }
    *debt_ns = max_u64(*debt_ns, table->now_ns) + length_ns / table->capacity;
    return true;
}

static void write_label(struct local_entry *entry, const penstock_usage *usage, uint64_t now_ns)
{
    struct label *label = &entry->label;
    const penstock_period *period = &usage->period;
    if (!label->end_ns) {
        *label = (struct label){period->start_ns,
                                period->end_ns,
                                period->next_end_ns,
                                period->limit,
                                usage->time_ns,
                                .kind = period->kind,
                                .key_size = (uint8_t)usage->key_size};
        if (usage->key_size)
            memcpy(label->key, usage->key, usage->key_size);
        entry->is_unsent = true;
    }
    if (usage->keeps_limit ||
        (label->limit == period->limit && now_ns < label->limit_ns + LIMIT_RESEND_NS))
        return;
    label->limit = period->limit;
    label->limit_ns = max_u64(now_ns, label->limit_ns + MICROSECOND_NS);
    entry->is_unsent = true;
}

static penstock_status add_locked(struct local_state *local, uint64_t key_hash, uint64_t meter_hash,
                                  const penstock_usage *usage, penstock_reading *reading)
{
    struct local_table *table = &local->table;
    uint64_t name_hash = meter_hash + period_id(&usage->period),
             now_ns = local_now_ns(local, key_hash);
    bool is_known = pk_local_find(table, label_id(key_hash, name_hash));
    if (!is_known && usage->must_be_known)
        return PENSTOCK_EXPIRED;
    struct entry_id id = {key_hash, name_hash, rate_state_kind(&meter_rate), ENTRY_USAGE, false};
    /* The label is queued first, so that Redis never has a new count under an old limit. */
    struct local_entry *labelled = is_known || admits(table, usage, key_hash, meter_hash)
                                       ? pk_local_obtain(table, label_id(key_hash, name_hash), true)
                                       : NULL;
    struct local_entry *count = labelled ? pk_local_obtain(table, id, true) : NULL;
    if (labelled && !count && !is_known)
        pk_local_remove(table, labelled);
    if (!count)
        return PENSTOCK_FULL;
    uint64_t earlier_limit = labelled->label.limit;
    write_label(labelled, usage, now_ns);
    penstock_period period = label_period(&labelled->label);
    uint64_t until_ns = (uint64_t)period_kept_until_ns(&period);
    uint64_t amount = min_u64((uint64_t)llabs(usage->amount), USAGE_MAX);
    pk_usage_advance(count, &meter_rate, now_ns, until_ns);
    /* No reset ends a meter's count. Without a `since_ns`, Redis makes no checkpoint for one. */
    struct backlog change = {usage->amount < 0 ? amount : 0, usage->amount < 0 ? 0 : amount,
                             .last_ns = now_ns, .end_ns = until_ns};
    if (amount)
        pk_local_add(local, count, &meter_rate, now_ns, change);
    period.used = count->usage.window.used;
    *reading = reading_of(period, labelled->label.peak, earlier_limit);
    reading->is_pending = entry_is_ahead(count) || next_call_for(table, count, NULL);
    labelled->label.peak = reading->peak;
    if ((amount || labelled->is_unsent) && node_of_key(local->pool, key_hash)->state != NODE_DOWN)
        local_set_due(local);
    return PENSTOCK_OK;
}

static penstock_status add(penstock_limiter *meter, const penstock_usage *usage,
                           penstock_reading *reading)
{
    struct redis_store *redis = (struct redis_store *)meter->store;
    uint64_t key_hash = pk_redis_hash(meter, usage->key, usage->key_size);
    penstock_status status = PENSTOCK_UNAVAILABLE;
    redis_lock_running(redis);
    if (local_lock(&redis->local)) {
        status = add_locked(&redis->local, key_hash, meter->keyless_hash, usage, reading);
        pk_local_unlock(&redis->local.table);
    }
    pthread_mutex_unlock(&redis->monitor.mutex);
    return status;
}

/* A command that runs once puts nothing back, so its own table need not keep what Redis has. */
static bool has_unsent(struct local_state *local)
{
    struct local_table *table = &local->table;
    if (!local_lock(local))
        return true;
    const struct local_entry *entry;
    bool is_unsent = false;
    for (uint32_t number = 1; (entry = pk_local_at(table, number)) && !is_unsent; number++)
        is_unsent =
            entry_is_of_meter(entry) && (entry->type == ENTRY_CALL || entry_is_ahead(entry));
    for (uint32_t number = 1;
         !is_unsent && local->config->one_shot && (entry = pk_local_at(table, number)); number++) {
        if (entry_is_of_meter(entry))
            pk_local_remove(table, entry);
        pk_local_commit(table);
    }
    pk_local_unlock(table);
    return is_unsent;
}

/* The machine's table may never be without unsent usage, so a command waits only for its own calls.
 * The servers send what is left. */
static bool flush_beside_servers(struct redis_store *redis, penstock_error *error)
{
    redis->local.is_due = true;
    pk_redis_drain(redis);
    const penstock_error *outage = pk_node_pool_outage(&redis->pool);
    return !outage || pk_fail(error, PENSTOCK_UNAVAILABLE, "%s", outage->message);
}

static bool flush_all(struct redis_store *redis, penstock_error *error)
{
    const penstock_error *outage = NULL;
    bool is_unsent;
    while ((is_unsent = has_unsent(&redis->local)) &&
           !(outage = pk_node_pool_outage(&redis->pool)) && !redis->local.table.is_stuck) {
        pk_report_all(&redis->dispatcher, UINT64_MAX);
        pk_monitor_sleep(&redis->monitor, PENSTOCK_MILLISECOND);
    }
    if (is_unsent)
        pk_fail(error, PENSTOCK_UNAVAILABLE, "%s",
                outage ? outage->message
                       : "a process that is stopped holds the local table's lock");
    return !is_unsent;
}

static bool flush(penstock_limiter *meter, penstock_error *error)
{
    struct redis_store *redis = (struct redis_store *)meter->store;
    redis_lock_running(redis);
    pk_redis_await_connections(redis);
    bool ok = redis->config.one_shot && *redis->local.table.path
                  ? flush_beside_servers(redis, error)
                  : flush_all(redis, error);
    pthread_mutex_unlock(&redis->monitor.mutex);
    return ok;
}

const struct meter_ops pk_redis_meters = {add, flush, pk_redis_list_accounts};
