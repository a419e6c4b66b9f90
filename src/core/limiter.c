/* Opening, changing and closing limiters, and the calls that every kind of store shares. */
#include <penstock.h>

#include <stdlib.h>

#include "base/error.h"
#include "core/group.h"
#include "core/store.h"
#include "limit/algorithm.h"

void penstock_store_close(penstock_store *store)
{
    if (!store || atomic_fetch_sub(&store->references, 1) > 1)
        return;
    if (store->ops->stop)
        store->ops->stop(store);
    pk_wait_queues_free(&store->queues);
    pthread_mutex_destroy(&store->mutex);
    store->ops->destroy(store);
}

penstock_store *penstock_store_retain(penstock_store *store)
{
    if (store)
        store->references++;
    return store;
}

bool penstock_store_is_remote(const penstock_store *store)
{
    return store && store_is_remote(store);
}

penstock_status penstock_store_stats(penstock_store *store, penstock_stats *stats)
{
    if (!store || !stats)
        return PENSTOCK_INVALID;
    *stats = (penstock_stats){.waiters = store->queues.waiters};
    store->ops->stats(store, stats);
    return PENSTOCK_OK;
}

size_t penstock_store_problems(penstock_store *store,
                               penstock_error problems[PENSTOCK_PROBLEMS_MAX])
{
    if (!store || !problems)
        return 0;
    store->ops->check_health(store);
    return pk_health_list(store, problems);
}

penstock_status penstock_store_health(penstock_store *store, penstock_error *error)
{
    penstock_error problems[PENSTOCK_PROBLEMS_MAX];
    if (!store)
        return pk_report(error, PENSTOCK_INVALID, "the store is NULL");
    if (!penstock_store_problems(store, problems))
        return PENSTOCK_OK;
    return pk_report(error, problems[0].status, "%s", problems[0].message);
}

penstock_status penstock_store_make_room(penstock_store *store, const penstock_named_limit *limits,
                                         size_t count, penstock_limiter *const *outgoing,
                                         size_t outgoing_count, penstock_error *error)
{
    bool is_valid = store && (limits || !count) && (outgoing || !outgoing_count);
    for (size_t i = 0; is_valid && i < count; i++)
        is_valid = limits[i].name;
    for (size_t i = 0; is_valid && i < outgoing_count; i++)
        is_valid = outgoing[i] && outgoing[i]->store == store;
    if (!is_valid)
        return pk_report(error, PENSTOCK_INVALID,
                         "a store, name or limiter is NULL, or a limiter is on another store");
    penstock_error cause;
    return pk_report_outcome(
        !count || store->ops->make_room(store, limits, count, outgoing, outgoing_count, &cause),
        &cause, error);
}

penstock_limiter *pk_limiter_open(penstock_store *store, const penstock_limit *limit,
                                  const penstock_options *options, penstock_error *error)
{
    if ((unsigned)options->on_error > PENSTOCK_ON_ERROR_FAIL) {
        pk_fail(error, PENSTOCK_INVALID, "the option on_error is no penstock_on_error");
        return NULL;
    }
    penstock_limiter *limiter = calloc(1, store->ops->limiter_size);
    if (!limiter) {
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
        return NULL;
    }
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    const char *name = options->name ? options->name : penstock_limit_format(limit, text);
    limiter->store = store;
    limiter->name_key = store_name_key(store, name);
    limiter->keyless_hash = siphash(limiter->name_key, "", 0);
    limiter->clock = options->clock;
    limiter->clock_context = options->clock_context;
    limiter->limit = *limit;
    limiter->on_error = options->on_error;
    limiter->is_cap = limit_is_cap(limit);
    limiter->has_fast_path =
        store->ops->allow && !limiter->clock && !limiter->is_cap && !limiter->on_error;
    if (!store->ops->attach(limiter, error)) {
        free(limiter);
        return NULL;
    }
    store->references++;
    return limiter;
}

void penstock_close(penstock_limiter *limiter)
{
    if (!limiter)
        return;
    limiter->store->ops->detach(limiter);
    penstock_store_close(limiter->store);
    free(limiter);
}

void penstock_stop(penstock_limiter *limiter)
{
    if (!limiter)
        return;
    limiter->stopped = true;
    pk_wait_queues_wake_all(limiter->store);
}

static bool read_change(penstock_limiter *limiter, const char *limit, const penstock_limiter *first,
                        struct limit_change *change, penstock_error *error)
{
    if (!limiter)
        return pk_fail(error, PENSTOCK_INVALID, "the limiter is NULL");
    if (limiter->stopped)
        return pk_fail_plainly(error, PENSTOCK_STOPPED);
    if (limiter->store != first->store)
        return pk_fail_plainly(error, PENSTOCK_MIXED_GROUP);
    *change = (struct limit_change){.limiter = limiter, .time_ns = pk_custom_clock_ns(limiter)};
    if (penstock_limit_parse(limit, &change->limit, error) != PENSTOCK_OK)
        return false;
    if (limit_is_cap(&change->limit) != limiter->is_cap)
        return pk_fail(
            error, PENSTOCK_INVALID,
            "a cap and a rate limit cannot be changed into each other; open a new limiter");
    return true;
}

penstock_status penstock_set_limits(penstock_limiter *const *limiters, const char *const *limits,
                                    size_t count, penstock_error *error)
{
    if (!count)
        return PENSTOCK_OK;
    if (!limiters || !limits)
        return pk_report(error, PENSTOCK_INVALID, "the limiters or their limits are NULL");
    struct limit_change *changes = calloc(count, sizeof *changes);
    penstock_error cause;
    bool ok = changes || pk_fail_plainly(&cause, PENSTOCK_NO_MEMORY);
    for (size_t i = 0; ok && i < count; i++)
        ok = read_change(limiters[i], limits[i], limiters[0], &changes[i], &cause);
    if (ok) {
        ok = limiters[0]->store->ops->set_limits(changes, count, &cause);
        pk_wait_queues_wake_all(limiters[0]->store);
    }
    free(changes);
    return pk_report_outcome(ok, &cause, error);
}

penstock_status penstock_set_limit(penstock_limiter *limiter, const char *limit,
                                   penstock_error *error)
{
    return penstock_set_limits(&limiter, &limit, 1, error);
}

penstock_status penstock_get_limit(penstock_limiter *limiter, penstock_limit *limit)
{
    if (!limiter || !limit)
        return PENSTOCK_INVALID;
    pthread_mutex_lock(&limiter->store->mutex);
    *limit = limiter->limit;
    pthread_mutex_unlock(&limiter->store->mutex);
    return PENSTOCK_OK;
}

penstock_status penstock_clear(penstock_limiter *limiter)
{
    if (!limiter)
        return PENSTOCK_INVALID;
    if (limiter->stopped)
        return PENSTOCK_STOPPED;
    penstock_status status = limiter->store->ops->clear(limiter);
    pk_wait_queues_wake_all(limiter->store);
    return status;
}

penstock_status penstock_list(penstock_limiter *limiter, entry_visitor *visit, void *context,
                              penstock_error *error)
{
    if (!limiter || !visit)
        return pk_report(error, PENSTOCK_INVALID, "the limiter or the function is NULL");
    penstock_error cause;
    return pk_report_outcome(limiter->store->ops->list(limiter, visit, context, &cause), &cause,
                             error);
}

uint64_t penstock_fingerprint(const penstock_limiter *limiter, const void *key, size_t key_size)
{
    if (!limiter || (!key && key_size))
        return 0;
    return limiter->store->ops->hash(limiter, key, key_size) + limiter->keyless_hash;
}

penstock_store *penstock_get_store(penstock_limiter *limiter)
{
    return limiter ? limiter->store : NULL;
}

int64_t penstock_now(penstock_limiter *limiter)
{
    if (!limiter)
        return -1;
    return limiter->clock ? pk_custom_clock_ns(limiter) : limiter->store->ops->now(limiter->store);
}
