/* penstock_redis_open, and the store's calls other than deciding. */
#include <penstock-redis.h>

#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/event.h"
#include "redis/config.h"
#include "redis/nodes.h"
#include "redis/store.h"

static struct redis_store *redis_of(const penstock_limiter *limiter)
{
    return (struct redis_store *)limiter->store;
}

static bool attach(penstock_limiter *base, __attribute__((unused)) penstock_error *error)
{
    ((struct redis_limiter *)base)->rate = rate_of(&base->limit);
    return true;
}

static void detach(__attribute__((unused)) penstock_limiter *base)
{
}

static bool set_limits(const struct limit_change *changes, size_t count,
                       __attribute__((unused)) penstock_error *error)
{
    struct redis_store *redis = redis_of(changes[0].limiter);
    pthread_mutex_lock(&redis->monitor.mutex);
    for (size_t i = 0; i < count; i++) {
        ((struct redis_limiter *)changes[i].limiter)->rate = rate_of(&changes[i].limit);
        limiter_publish(changes[i].limiter, &changes[i].limit);
    }
    pthread_mutex_unlock(&redis->monitor.mutex);
    return true;
}

/* Redis and the local table hold any number of limits. */
static bool make_room(penstock_store *store, const penstock_named_limit *limits, size_t count,
                      penstock_limiter *const *outgoing, size_t outgoing_count,
                      penstock_error *error)
{
    (void)store, (void)limits, (void)count, (void)outgoing, (void)outgoing_count, (void)error;
    return true;
}

static void broadcast(void *monitor)
{
    pthread_cond_broadcast(&((struct monitor *)monitor)->changed);
}

/* Tells every machine of a wipe, this one too. Returns whether Redis has taken that. */
static bool announce_wipe(struct redis_store *redis, struct wipe wipe)
{
    struct redis_request *request = pk_announcement_new(
        (struct act){ACT_WIPE, .name_hash = wipe.name_hash, .time_ns = wipe.time_ns});
    if (!request)
        return false;
    request->wake = broadcast;
    request->context = &redis->monitor;
    uint64_t deadline_ns = request->deadline_ns =
        clock_ns() + max_u64((uint64_t)redis->config.timeout_ns, SETUP_TIMEOUT_NS);
    pk_dispatch_send(&redis->dispatcher, request);
    for (uint64_t left_ns;
         request->pending_parts && (left_ns = sub_floored(deadline_ns, clock_ns()));)
        condition_wait(&redis->monitor.changed, &redis->monitor.mutex, left_ns);
    bool ok = !request->pending_parts && request->status == PENSTOCK_OK;
    pk_dispatch_abandon(&redis->dispatcher, request, false);
    if (ok)
        pk_local_wipe(&redis->local, wipe);
    return ok;
}

/* The wipe is announced first, or the machines would put back what they found missing. It is
 * announced again at the end, which this machine takes in after the answers that came meanwhile. */
static penstock_status wipe_keys(struct redis_store *redis, uint64_t name_hash, bool announces)
{
    struct node_pool *pool = &redis->pool;
    struct wipe wipe = {.name_hash = name_hash};
    redis_lock_running(redis);
    pk_local_wipe(&redis->local, wipe);
    pk_redis_await_connections(redis);
    for (size_t i = 0; i < pool->node_count; i++)
        wipe.time_ns =
            max_u64(wipe.time_ns, whole_us_ns(clock_ns() + clock_offset_of(pool->nodes[i])));
    bool ok = !announces || announce_wipe(redis, wipe);
    pthread_mutex_unlock(&redis->monitor.mutex);
    penstock_status status = ok ? pk_redis_clear(pool, name_hash) : PENSTOCK_UNAVAILABLE;
    pthread_mutex_lock(&redis->monitor.mutex);
    if (status == PENSTOCK_OK && announces)
        announce_wipe(redis, wipe);
    pthread_mutex_unlock(&redis->monitor.mutex);
    return status;
}

/* No machine puts back what was counted on a caller's clock. */
static penstock_status clear(penstock_limiter *base)
{
    struct redis_store *redis = redis_of(base);
    pthread_mutex_lock(&redis->monitor.mutex);
    const struct redis_limiter *limiter = (struct redis_limiter *)base;
    bool announces = limiter->has_used_redis_clock || !limiter->has_used_callers_clock;
    pthread_mutex_unlock(&redis->monitor.mutex);
    return wipe_keys(redis, base->keyless_hash, announces && !base->clock);
}

static int64_t now(penstock_store *store)
{
    return (int64_t)(clock_ns() + ((struct redis_store *)store)->epoch_offset);
}

/* In exact mode, an eviction costs nothing unless the entry had something for Redis. */
static uint64_t evictions(const struct redis_store *redis)
{
    return redis->config.sync_ns ? redis->local.table.evictions : redis->local.table.losses;
}

static void stats(penstock_store *store, penstock_stats *out)
{
    struct redis_store *redis = (struct redis_store *)store;
    pthread_mutex_lock(&redis->monitor.mutex);
    out->degraded = redis->degraded + redis->local.degraded;
    out->evictions = evictions(redis);
    pthread_mutex_unlock(&redis->monitor.mutex);
}

static void check_local_table(struct redis_store *redis)
{
    penstock_store *store = &redis->base;
    struct local_table *table = &redis->local.table;
    if (table->problem.status)
        pk_health_note(store, table->problem.status, HEALTH_QUIET_NS, "%s", table->problem.message);
    if (table->is_stuck)
        pk_health_note(
            store, PENSTOCK_INVALID, HEALTH_QUIET_NS,
            "a process that is stopped holds the local table's lock; continue or end it");
    if (table->growth_problem.status)
        pk_health_note(store, PENSTOCK_FULL, HEALTH_QUIET_NS, "%s", table->growth_problem.message);
    else if (evictions(redis) != redis->reported_evictions)
        pk_health_note(store, PENSTOCK_FULL, HEALTH_QUIET_NS,
                       "this machine has more than %u keys in use and forgets some, which can then "
                       "pass again; raise sync_keys in the Redis URL",
                       redis->config.sync_keys);
    table->growth_problem.status = PENSTOCK_OK;
    redis->reported_evictions = evictions(redis);
}

static void check_health(penstock_store *store)
{
    struct redis_store *redis = (struct redis_store *)store;
    redis_lock_running(redis);
    const penstock_error *outage = pk_node_pool_outage(&redis->pool);
    if (outage)
        pk_health_note(store, PENSTOCK_UNAVAILABLE, HEALTH_QUIET_NS, "%s", outage->message);
    check_local_table(redis);
    pthread_mutex_unlock(&redis->monitor.mutex);
}

static const struct store_ops redis_ops = {
    .limiter_size = sizeof(struct redis_limiter),
    .attach = attach,
    .detach = detach,
    .set_limits = set_limits,
    .make_room = make_room,
    .decide = pk_redis_decide,
    .submit = pk_redis_submit,
    .collect = pk_redis_collect,
    .cancel = pk_redis_cancel,
    .post = pk_redis_post,
    .hash = pk_redis_hash,
    .topics = &pk_redis_topics,
    .meters = &pk_redis_meters,
    .list = pk_redis_list,
    .clear = clear,
    .now = now,
    .stats = stats,
    .check_health = check_health,
    .stop = pk_redis_stop,
    .destroy = pk_redis_destroy,
};

penstock_store *penstock_redis_open(const char *url, const penstock_redis_options *options,
                                    penstock_error *error)
{
    /* The two libraries share structs that are no part of the ABI. */
    if (strcmp(penstock_version(), PENSTOCK_VERSION) != 0) {
        pk_fail(error, PENSTOCK_INVALID,
                "libpenstock-redis %s needs the same version of libpenstock, not %s",
                PENSTOCK_VERSION, penstock_version());
        return NULL;
    }
    struct redis_store *redis = pk_fork_init() ? calloc(1, sizeof *redis) : NULL;
    if (!redis) {
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
        return NULL;
    }
    if (!pk_redis_config_parse(url, options, &redis->config, error)) {
        free(redis);
        return NULL;
    }
    store_init(&redis->base, &redis_ops, pk_secret_hash_key());
    redis->base.shared = true;
    pk_clock_init();
    if (pk_redis_start(redis, options ? options->local_folder : NULL, error))
        return &redis->base;
    penstock_store_close(&redis->base);
    return NULL;
}

penstock_status penstock_redis_clear(penstock_store *store)
{
    if (!store || store->ops != &redis_ops)
        return PENSTOCK_INVALID;
    return wipe_keys((struct redis_store *)store, 0, true);
}

penstock_store *penstock_store_open_any(const char *url, const penstock_redis_options *options,
                                        penstock_error *error)
{
    return penstock_redis_has_scheme(url) ? penstock_redis_open(url, options, error)
                                          : penstock_store_open(url, error);
}
