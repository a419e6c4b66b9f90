/* Opening and closing a Redis store, and its limiters. */
#include <penstock-redis.h>

#include <inttypes.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/error.h"
#include "redis/bans.h"
#include "redis/calls.h"
#include "redis/local_table.h"
#include "redis/secret.h"

static struct redis *redis_of(const penstock_limiter *limiter)
{
    return (struct redis *)limiter->store;
}

struct fallback_name {
    char text[17];
};

static struct fallback_name fallback_name(uint64_t name_hash)
{
    struct fallback_name name;
    snprintf(name.text, sizeof name.text, "%016" PRIx64, name_hash);
    return name;
}

static penstock_status attach(penstock_limiter *base, penstock_error *error)
{
    struct redis_limiter *limiter = (struct redis_limiter *)base;
    struct fallback_name name = fallback_name(base->keyless_hash);
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    limiter->rate = rate_of(&base->limit);
    limiter->twin = penstock_open(
        penstock_limit_format(&base->limit, text),
        &(penstock_options){.store = redis_of(base)->fallback, .name = name.text}, error);
    return limiter->twin ? PENSTOCK_OK : PENSTOCK_FULL;
}

static void detach(penstock_limiter *base)
{
    penstock_close(((struct redis_limiter *)base)->twin);
}

static penstock_status change(const struct limit_change *changes, size_t count,
                              penstock_error *error)
{
    struct redis *redis = redis_of(changes[0].limiter);
    struct limit_change *on_fallback = calloc(count, sizeof *on_fallback);
    if (!on_fallback)
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    for (size_t i = 0; i < count; i++)
        on_fallback[i] = (struct limit_change){((struct redis_limiter *)changes[i].limiter)->twin,
                                               changes[i].limit, PENSTOCK_NOW};
    penstock_status status = redis->fallback->ops->set_limits(on_fallback, count, error);
    free(on_fallback);
    if (status != PENSTOCK_OK)
        return status;
    pthread_mutex_lock(&redis->mutex);
    for (size_t i = 0; i < count; i++) {
        ((struct redis_limiter *)changes[i].limiter)->rate = rate_of(&changes[i].limit);
        limiter_publish(changes[i].limiter, &changes[i].limit);
    }
    pk_refusals_forget(redis, NULL);
    pthread_mutex_unlock(&redis->mutex);
    return PENSTOCK_OK;
}

/* Redis holds any number of limits. It is the fallback store that can run out. */
static penstock_status make_room(penstock_store *store, const penstock_named_limit *limits,
                                 size_t count, penstock_limiter *const *outgoing,
                                 size_t outgoing_count, penstock_error *error)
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
            limiters[i] = ((struct redis_limiter *)outgoing[i])->twin;
        status = penstock_store_make_room(((struct redis *)store)->fallback, renamed, count,
                                          limiters, outgoing_count, error);
    } else {
        pk_fail_plainly(error, status);
    }
    free(renamed);
    free(names);
    free(limiters);
    return status;
}

static penstock_status clear(penstock_limiter *base)
{
    struct redis *redis = redis_of(base);
    penstock_clear(((struct redis_limiter *)base)->twin);
    penstock_status status = pk_redis_clear(redis, base->keyless_hash);
    pthread_mutex_lock(&redis->mutex);
    pk_refusals_forget(redis, NULL);
    pk_bans_clear(redis->bans, base->keyless_hash);
    if (redis->local)
        pk_local_table_remove_name(redis->local, base->keyless_hash);
    pthread_mutex_unlock(&redis->mutex);
    return status;
}

static int64_t now(penstock_store *store)
{
    penstock_store *fallback = ((struct redis *)store)->fallback;
    return fallback->ops->now(fallback);
}

static void stats(penstock_store *store, penstock_stats *out)
{
    struct redis *redis = (struct redis *)store;
    redis->fallback->ops->stats(redis->fallback, out);
    pthread_mutex_lock(&redis->mutex);
    out->degraded = redis->degraded;
    out->evictions += redis->local_evictions;
    pthread_mutex_unlock(&redis->mutex);
}

static void check_health(penstock_store *store)
{
    struct redis *redis = (struct redis *)store;
    pthread_mutex_lock(&redis->mutex);
    const penstock_error *trouble = pk_redis_trouble(redis);
    if (trouble)
        pk_health_note(store, PENSTOCK_UNAVAILABLE, HEALTH_QUIET_NS, "%s", trouble->message);
    pthread_mutex_unlock(&redis->mutex);
}

/* Gives the last sync, and any undoing, one timeout to get through. */
static void drain(struct redis *redis)
{
    uint64_t deadline_ns = clock_ns() + (uint64_t)redis->config.timeout_ns;
    for (bool busy = true; busy && clock_ns() < deadline_ns;) {
        if (redis->local)
            pk_local_sync(redis);
        busy = false;
        for (size_t i = 0; i < redis->node_count; i++)
            busy = busy || (redis->nodes[i]->state == NODE_UP &&
                            (redis->nodes[i]->queued || redis->nodes[i]->is_busy));
        if (busy)
            pk_redis_pause(redis, PENSTOCK_MILLISECOND / 10);
    }
}

static void stop(penstock_store *store)
{
    struct redis *redis = (struct redis *)store;
    pthread_mutex_lock(&redis->mutex);
    drain(redis);
    redis->stopping = true;
    eventfd_write(redis->dialer.stop_fd, 1);
    pthread_cond_broadcast(&redis->changed);
    for (size_t i = 0; i < redis->node_count; i++)
        pthread_cond_signal(&redis->nodes[i]->stirred);
    pthread_mutex_unlock(&redis->mutex);

    for (size_t i = 0; i < redis->helper_count; i++)
        pthread_join(redis->helpers[i], NULL);
    for (size_t i = 0; i < redis->node_count; i++)
        pthread_join(redis->nodes[i]->thread, NULL);
}

static void destroy(penstock_store *store)
{
    struct redis *redis = (struct redis *)store;
    for (size_t i = 0; i < redis->node_count; i++) {
        pthread_cond_destroy(&redis->nodes[i]->stirred);
        free(redis->nodes[i]);
    }
    pk_dialer_free(&redis->dialer);
    penstock_store_close(redis->fallback);
    pthread_cond_destroy(&redis->changed);
    pthread_mutex_destroy(&redis->mutex);
    free(redis->refusals);
    free(redis->bans);
    free(redis->local);
    explicit_bzero(&redis->config, sizeof redis->config);
    free(redis);
}

static const struct store_ops redis_ops = {
    .limiter_size = sizeof(struct redis_limiter),
    .attach = attach,
    .detach = detach,
    .set_limits = change,
    .make_room = make_room,
    .decide = pk_redis_decide,
    .submit = pk_redis_submit,
    .collect = pk_redis_collect,
    .cancel = pk_redis_cancel,
    .clear = clear,
    .now = now,
    .stats = stats,
    .check_health = check_health,
    .stop = stop,
    .destroy = destroy,
};

static bool start_helper(struct redis *redis, void *(*run)(void *))
{
    bool started = pk_thread_start(&redis->helpers[redis->helper_count], run, redis);
    redis->helper_count += started;
    return started;
}

static bool start_threads(struct redis *redis)
{
    const struct redis_config *config = &redis->config;
    struct node *first =
        pk_node_at(redis, config->topology == STANDALONE ? config->seeds : &(struct host){"", ""});
    if (!first)
        return false;
    first->slot_count = HASH_SLOTS;
    return (config->topology != SENTINEL || start_helper(redis, pk_follow_sentinel)) &&
           (config->topology != CLUSTER || start_helper(redis, pk_follow_cluster)) &&
           (!redis->local || start_helper(redis, pk_local_sync_forever));
}

static bool is_connecting(const struct redis *redis)
{
    for (size_t i = 0; i < redis->node_count; i++)
        if (redis->nodes[i]->slot_count && redis->nodes[i]->state == NODE_CONNECTING)
            return true;
    return false;
}

/* Waits for the first attempt to connect, so that a wrong set-up fails the opening. */
static penstock_status await_first_contact(struct redis *redis, penstock_error *error)
{
    uint64_t deadline_ns = clock_ns() + PATIENCE_NS + PATIENCE_NS / 10;
    for (uint64_t left_ns;
         is_connecting(redis) && (left_ns = sub_floored(deadline_ns, clock_ns()));)
        condition_wait(&redis->changed, &redis->mutex, left_ns);
    const penstock_error *trouble = pk_redis_trouble(redis);
    if (trouble && trouble->status == PENSTOCK_INVALID)
        return pk_fail(error, PENSTOCK_INVALID, "%s", trouble->message);
    return PENSTOCK_OK;
}

static penstock_status start(struct redis *redis, penstock_error *error)
{
    penstock_status status = pk_dialer_init(&redis->dialer, &redis->config, error);
    if (status != PENSTOCK_OK)
        return status;
    redis->fallback = penstock_store_open("memory:", NULL);
    redis->refusals = pk_refusals_new();
    redis->local = redis->config.sync_ns ? pk_local_table_new(redis->config.sync_keys) : NULL;
    redis->bans = pk_bans_new();
    redis->clock_offset = pk_clock_epoch_offset();
    pthread_mutex_lock(&redis->mutex);
    if (!redis->fallback || !redis->refusals || !redis->bans ||
        (redis->config.sync_ns && !redis->local) || !start_threads(redis))
        status = pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    else if (!redis->config.one_shot)
        status = await_first_contact(redis, error);
    pthread_mutex_unlock(&redis->mutex);
    return status;
}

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
    struct redis *redis = calloc(1, sizeof *redis);
    if (!redis) {
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
        return NULL;
    }
    if (pk_redis_config_parse(url, options && options->one_shot, &redis->config, error) !=
        PENSTOCK_OK) {
        free(redis);
        return NULL;
    }
    store_init(&redis->store, &redis_ops, pk_secret_hash_key());
    redis->store.shared = true;
    pthread_mutex_init(&redis->mutex, NULL);
    condition_init(&redis->changed);
    pk_clock_init();
    if (start(redis, error) == PENSTOCK_OK)
        return &redis->store;
    penstock_store_close(&redis->store);
    return NULL;
}
