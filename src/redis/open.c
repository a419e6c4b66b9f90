/* penstock_redis_open, and the store's calls other than deciding. */
#include <penstock-redis.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "redis/config.h"
#include "redis/nodes.h"
#include "redis/store.h"

static struct redis_store *redis_of(const penstock_limiter *limiter)
{
    return (struct redis_store *)limiter->store;
}

/* A limiter keeps only the hash of its name, so on the fallback store it is named by that. */
struct fallback_name {
    char text[17];
};

static struct fallback_name fallback_name(uint64_t name_hash)
{
    struct fallback_name name;
    snprintf(name.text, sizeof name.text, "%016" PRIx64, name_hash);
    return name;
}

static bool attach(penstock_limiter *base, penstock_error *error)
{
    struct redis_limiter *limiter = (struct redis_limiter *)base;
    struct fallback_name name = fallback_name(base->keyless_hash);
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    limiter->rate = rate_of(&base->limit);
    pk_fork_block();
    base->fallback = penstock_open(
        penstock_limit_format(&base->limit, text),
        &(penstock_options){.store = redis_of(base)->fallback, .name = name.text}, error);
    pk_fork_unblock();
    return base->fallback;
}

static void detach(penstock_limiter *base)
{
    pk_fork_block();
    penstock_close(base->fallback);
    pk_fork_unblock();
}

static bool set_limits(const struct limit_change *changes, size_t count, penstock_error *error)
{
    struct redis_store *redis = redis_of(changes[0].limiter);
    struct limit_change *on_fallback = calloc(count, sizeof *on_fallback);
    if (!on_fallback)
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    for (size_t i = 0; i < count; i++)
        on_fallback[i] =
            (struct limit_change){changes[i].limiter->fallback, changes[i].limit, PENSTOCK_NOW};
    pk_fork_block();
    bool ok = redis->fallback->ops->set_limits(on_fallback, count, error);
    pk_fork_unblock();
    free(on_fallback);
    if (!ok)
        return false;
    pthread_mutex_lock(&redis->monitor.mutex);
    for (size_t i = 0; i < count; i++) {
        ((struct redis_limiter *)changes[i].limiter)->rate = rate_of(&changes[i].limit);
        limiter_publish(changes[i].limiter, &changes[i].limit);
    }
    pk_refusal_cache_clear(redis->dispatcher.refusals);
    pthread_mutex_unlock(&redis->monitor.mutex);
    return true;
}

/* Redis holds any number of limits, so only the fallback store needs room. */
static bool make_room(penstock_store *store, const penstock_named_limit *limits, size_t count,
                      penstock_limiter *const *outgoing, size_t outgoing_count,
                      penstock_error *error)
{
    penstock_named_limit *renamed = calloc(count, sizeof *renamed);
    struct fallback_name *names = calloc(count, sizeof *names);
    penstock_limiter **limiters = calloc(outgoing_count + 1, sizeof(penstock_limiter *));
    penstock_status status = PENSTOCK_NO_MEMORY;
    if (renamed && names && limiters) {
        for (size_t i = 0; i < count; i++) {
            names[i] = fallback_name(siphash(store_name_key(store, limits[i].name), "", 0));
            renamed[i] = (penstock_named_limit){names[i].text, limits[i].limit};
        }
        for (size_t i = 0; i < outgoing_count; i++)
            limiters[i] = outgoing[i]->fallback;
        pk_fork_block();
        status = penstock_store_make_room(((struct redis_store *)store)->fallback, renamed, count,
                                          limiters, outgoing_count, error);
        pk_fork_unblock();
    } else {
        pk_fail_plainly(error, status);
    }
    free(renamed);
    free(names);
    free(limiters);
    return status == PENSTOCK_OK;
}

static penstock_status clear(penstock_limiter *base)
{
    struct redis_store *redis = redis_of(base);
    pk_fork_block();
    penstock_clear(base->fallback);
    pk_fork_unblock();
    redis_lock_running(redis);
    pthread_mutex_unlock(&redis->monitor.mutex);
    penstock_status status = pk_redis_clear(&redis->pool, base->keyless_hash);
    pthread_mutex_lock(&redis->monitor.mutex);
    pk_refusal_cache_clear(redis->dispatcher.refusals);
    pk_ban_cache_clear(redis->dispatcher.bans, base->keyless_hash);
    if (redis->local_first.table)
        pk_local_table_remove_name(redis->local_first.table, base->keyless_hash);
    pthread_mutex_unlock(&redis->monitor.mutex);
    return status;
}

static int64_t now(penstock_store *store)
{
    penstock_store *fallback = ((struct redis_store *)store)->fallback;
    return fallback->ops->now(fallback);
}

static void stats(penstock_store *store, penstock_stats *out)
{
    struct redis_store *redis = (struct redis_store *)store;
    pk_fork_block();
    redis->fallback->ops->stats(redis->fallback, out);
    pk_fork_unblock();
    pthread_mutex_lock(&redis->monitor.mutex);
    out->degraded = redis->degraded + redis->local_first.degraded;
    out->evictions += redis->local_first.evictions;
    pthread_mutex_unlock(&redis->monitor.mutex);
}

static void check_health(penstock_store *store)
{
    struct redis_store *redis = (struct redis_store *)store;
    redis_lock_running(redis);
    const penstock_error *outage = pk_node_pool_outage(&redis->pool);
    if (outage)
        pk_health_note(store, PENSTOCK_UNAVAILABLE, HEALTH_QUIET_NS, "%s", outage->message);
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
    if (pk_redis_start(redis, error))
        return &redis->base;
    penstock_store_close(&redis->base);
    return NULL;
}

penstock_store *penstock_store_open_any(const char *url, const penstock_redis_options *options,
                                        penstock_error *error)
{
    return penstock_redis_has_scheme(url) ? penstock_redis_open(url, options, error)
                                          : penstock_store_open(url, error);
}
