/* The public calls that open a local store and manage it, and its side of struct store_ops. */
#include "table/store/store.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define SYNC_INTERVAL_NS (2 * (uint64_t)PENSTOCK_SECOND)

static struct table *checked_table(penstock_store *store)
{
    return pk_store_checked_table((struct local_store *)store);
}

/* ---- The operations ------------------------------------------------------------------------- */

/* A shared table fails while a stopped process has one of its locks. A limiter that is to count
 * locally meanwhile needs a copy in this process's memory. */
static bool open_fallback(penstock_limiter *limiter, penstock_error *error)
{
    struct local_store *store = (struct local_store *)limiter->store;
    pthread_mutex_lock(&limiter->store->mutex);
    if (!store->fallback)
        store->fallback = penstock_store_open("memory:", error);
    penstock_store *fallback = store->fallback;
    pthread_mutex_unlock(&limiter->store->mutex);

    char name[17];
    snprintf(name, sizeof name, "%016" PRIx64, limiter->keyless_hash);
    if (fallback)
        limiter->fallback =
            pk_limiter_open(fallback, &limiter->limit, &(penstock_options){.name = name}, error);
    return limiter->fallback;
}

static void detach(penstock_limiter *limiter)
{
    pk_table_detach(limiter);
    penstock_close(limiter->fallback);
}

static bool attach(penstock_limiter *limiter, penstock_error *error)
{
    bool needs_fallback = table_is_shared(checked_table(limiter->store)) &&
                          limiter->on_error == PENSTOCK_ON_ERROR_LOCAL;
    if (pk_table_attach(limiter, error) && (!needs_fallback || open_fallback(limiter, error)))
        return true;
    detach(limiter);
    return false;
}

static bool set_limits(const struct limit_change *changes, size_t count, penstock_error *error)
{
    checked_table(changes->limiter->store);
    return pk_table_set_limits(changes, count, error);
}

static bool make_room(penstock_store *store, const penstock_named_limit *limits, size_t count,
                      penstock_limiter *const *outgoing, size_t outgoing_count,
                      penstock_error *error)
{
    checked_table(store);
    return pk_table_make_room(store, limits, count, outgoing, outgoing_count, error);
}

static int64_t now(penstock_store *store)
{
    return capped_i64(table_now(((struct table_store *)store)->table));
}

static void read_stats(penstock_store *store, penstock_stats *stats)
{
    pk_table_stats(checked_table(store), stats);
    stats->degraded = ((struct table_store *)store)->degraded;
}

static void destroy(penstock_store *base)
{
    struct local_store *store = (struct local_store *)base;
    pk_store_free_tables(store);
    pk_topic_files_close(store);
    penstock_store_close(store->fallback);
    free(store->path);
    free(store);
}

static const struct store_ops table_ops = {
    .limiter_size = sizeof(struct table_limiter),
    .attach = attach,
    .detach = detach,
    .set_limits = set_limits,
    .make_room = make_room,
    .decide = pk_table_decide,
    .allow = pk_table_allow,
    .allow_batch = pk_table_allow_batch,
    .prefetch = pk_table_prefetch,
    .hash = limiter_hash,
    .topics = &pk_table_topics,
    .meters = &pk_table_meters,
    .list = pk_store_list,
    .clear = pk_table_clear,
    .now = now,
    .stats = read_stats,
    .check_health = pk_store_check_health,
    .destroy = destroy,
};

/* ---- Opening -------------------------------------------------------------------------------- */

static penstock_store *open_private(uint64_t size_bytes, bool may_grow_far, penstock_error *error)
{
    struct table_seed seed;
    struct table *table =
        pk_table_seed(&seed, size_bytes, error) ? pk_table_new(&seed, may_grow_far, error) : NULL;
    return table ? (penstock_store *)pk_store_new(&table_ops, table, NULL, error) : NULL;
}

penstock_store *penstock_store_open_with(const char *url, const penstock_store_options *options,
                                         penstock_error *error)
{
    struct table_url parsed;
    if (!pk_table_url_parse(url, &parsed, error))
        return NULL;
    if (!parsed.path[0])
        return open_private(parsed.size_bytes, true, error);
    return (penstock_store *)pk_store_open_file(
        &table_ops, &parsed, options ? options : &(penstock_store_options){0}, error);
}

penstock_store *penstock_store_open(const char *url, penstock_error *error)
{
    return penstock_store_open_with(url, NULL, error);
}

static bool check_size(uint64_t size_bytes, penstock_error *error)
{
    return !size_bytes || is_table_size(size_bytes) ||
           pk_fail(error, PENSTOCK_INVALID, "a store's size is from 256KiB to 16GiB");
}

penstock_store *penstock_store_open_shared(uint64_t size_bytes, penstock_error *error)
{
    if (!check_size(size_bytes, error))
        return NULL;
    return (penstock_store *)pk_store_open_shared(&table_ops, size_bytes - size_bytes % PAGE_BYTES,
                                                  error);
}

penstock_limiter *penstock_open(const char *limit, const penstock_options *options,
                                penstock_error *error)
{
    static const penstock_options defaults;
    penstock_limit parsed;
    if (penstock_limit_parse(limit, &parsed, error) != PENSTOCK_OK)
        return NULL;
    if (!options)
        options = &defaults;
    if (options->store)
        return pk_limiter_open(options->store, &parsed, options, error);

    /* A program may have thousands of these, so each reserves no more addresses than its ceiling.
     */
    penstock_store *own = open_private(0, false, error);
    penstock_limiter *limiter = own ? pk_limiter_open(own, &parsed, options, error) : NULL;
    penstock_store_close(own);
    return limiter;
}

/* ---- Managing ------------------------------------------------------------------------------- */

static struct local_store *as_local(const penstock_store *store)
{
    return store && store->ops == &table_ops ? (struct local_store *)store : NULL;
}

unsigned penstock_store_flags(const penstock_store *store)
{
    return as_local(store) ? as_local(store)->flags : 0;
}

void penstock_store_secret(const penstock_store *store, uint64_t secret[2])
{
    secret[0] = as_local(store) ? store->hash_key.k0 : 0;
    secret[1] = as_local(store) ? store->hash_key.k1 : 0;
}

penstock_status penstock_store_set_size(penstock_store *store, uint64_t size_bytes,
                                        penstock_error *error)
{
    if (!as_local(store))
        return pk_report(error, PENSTOCK_INVALID, "only a store in memory or in a file has a size");
    if (!check_size(size_bytes, error))
        return PENSTOCK_INVALID;
    checked_table(store)->header->size_bytes = size_bytes - size_bytes % PAGE_BYTES;
    return PENSTOCK_OK;
}

static struct table *table_on_disk(penstock_store *store)
{
    struct table *table = as_local(store) ? checked_table(store) : NULL;
    return table && table_is_shared(table) && !table->file.is_memory ? table : NULL;
}

bool penstock_store_needs_sync(penstock_store *store)
{
    struct table *table = table_on_disk(store);
    bool has_changed = false;
    for (uint32_t i = 0; table && i < table->stripe_count; i++)
        has_changed |= relaxed(&table->stripes[i].needs_sync);
    if (!has_changed)
        return false;
    uint64_t now_ns = table_now(table), synced_ns = table->header->synced_ns;
    return now_ns - synced_ns >= SYNC_INTERVAL_NS &&
           atomic_compare_exchange_strong(&table->header->synced_ns, &synced_ns, now_ns);
}

penstock_status penstock_store_sync(penstock_store *store, penstock_error *error)
{
    struct table *table = table_on_disk(store);
    if (!table)
        return store ? PENSTOCK_OK : pk_report(error, PENSTOCK_INVALID, "the store is NULL");
    for (uint32_t i = 0; i < table->stripe_count; i++)
        table->stripes[i].needs_sync = false;
    if (fdatasync(table->file.fd) == 0)
        return PENSTOCK_OK;
    pk_file_fail("write", as_local(store)->path, errno, error);
    table->stripes->needs_sync = true;
    return PENSTOCK_UNAVAILABLE;
}

static bool remove_if_idle(const char *url, uint64_t metered)
{
    struct table_url parsed;
    return pk_table_url_parse(url, &parsed, NULL) && parsed.path[0] &&
           pk_store_remove_if_idle(parsed.path, metered);
}

bool penstock_store_remove_if_expired(const char *url)
{
    return remove_if_idle(url, 0);
}

bool penstock_store_remove_if_copied(const char *url, uint64_t metered)
{
    return metered && remove_if_idle(url, metered);
}
