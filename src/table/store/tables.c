/*
 * Giving a store its table, and what happens to a shared one while it is open: a
 * fork, a file that is emptied, and a file that can be used again.
 */
#include <errno.h>

#include "table/store/import.h"
#include "table/store/state_file.h"
#include "table/store/store.h"

#define UPKEEP_INTERVAL_NS (250 * (uint64_t)PENSTOCK_MILLISECOND)
#define IMPORT_INTERVAL_NS (30 * (uint64_t)PENSTOCK_SECOND)

/* Guards the list, and every call that opens or closes a file. It is held across a fork. */
static pthread_mutex_t stores_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, local_store) stores;

static void lock_stores(void)
{
    pthread_mutex_lock(&stores_mutex);
}

static void unlock_stores(void)
{
    pthread_mutex_unlock(&stores_mutex);
}

/* A table's counters cover its whole life, and not only the present. */
static void ignore_past_shortages(struct local_store *store)
{
    uint64_t counts[SHORTAGE_KINDS];
    count_shortages(store->base.table, counts);
    for (size_t i = 0; i < SHORTAGE_KINDS; i++)
        store->shortages[i].count = counts[i];
}

struct local_store *pk_store_new(const struct store_ops *ops, struct table *table, const char *path,
                                 penstock_error *error)
{
    struct local_store *store = calloc(1, sizeof *store);
    if (!store || (path && !(store->path = strdup(path)))) {
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
        pk_table_free(table, NULL);
        free(store);
        return NULL;
    }
    store_init(&store->base.base, ops, table->header->superblock.hash_key);
    store->base.base.shared = table_is_shared(table);
    store->base.base.has_had_standby = table->is_standby;
    store->base.table = table;
    store->base.upkeep = pk_store_upkeep;
    ignore_past_shortages(store);
    return store;
}

/* ---- Standby -------------------------------------------------------------------------------- */

static struct table *new_in_shared_memory(const struct table_seed *seed, penstock_error *error)
{
    struct shared_file file;
    if (!pk_file_open_memory(&file, error))
        return NULL;
    struct table *table = pk_table_create(&file, seed);
    if (table && pk_owner_register(table))
        return table;
    pk_file_fail("create", "shared memory", errno, error);
    if (table)
        pk_table_free(table, NULL);
    pk_file_close(&file);
    return NULL;
}

static bool has_key(const struct table *table, struct hash_key key)
{
    return memcmp(&table->header->superblock.hash_key, &key, sizeof key) == 0;
}

/* While an older release has the file, all newer processes count together in PATH.standby. */
static struct table *open_standby(const char *path, const struct file_opening *failed,
                                  penstock_error *error)
{
    struct path beside = pk_path_beside(path, "standby");
    struct file_opening opening = {beside.text, .model = &failed->in_older_use,
                                   .seed = failed->seed, .has_seed = true};
    struct table *table = pk_state_file_open(&opening, NULL);
    pk_file_close(&opening.in_older_use);
    if (table && !has_key(table, failed->seed.hash_key)) {
        pk_state_file_close(table);
        table = NULL;
    }
    table = table ? table : new_in_shared_memory(&failed->seed, error);
    if (table)
        table->is_standby = true;
    return table;
}

/* Adds what processes have counted in PATH.standby, if they ended before they could do so. */
static void collect_standby(const char *path, struct table *table)
{
    struct path beside = pk_path_beside(path, "standby");
    struct file_opening opening = {beside.text, .must_exist = true};
    struct table *standby = pk_state_file_open(&opening, NULL);
    struct change common;
    if (!standby)
        return;
    if (!opening.flags && has_key(standby, table->header->superblock.hash_key) &&
        pk_begin_exclusive(standby, &common)) {
        pk_import_and_remove(table, standby);
        pk_end_exclusive(&common);
    }
    pk_state_file_close(standby);
    pk_state_file_remove_if_idle(beside.text, 0);
}

static void set_standby_cause(struct local_store *store, const penstock_error *cause)
{
    pthread_mutex_lock(&store->base.base.mutex);
    store->standby_cause = *cause;
    pthread_mutex_unlock(&store->base.base.mutex);
}

/* Limiters go on pointing to the old table until their next call, so it lasts as long as the store.
 */
static void change_table(struct local_store *store, struct table *table)
{
    struct table *old = store->base.table;
    table->next = old;
    store->base.base.has_had_standby = true;
    store->base.table = table;
    pk_table_abandon(old);
    ignore_past_shortages(store);
}

static struct table_seed seed_of(const struct local_store *store, uint64_t size_bytes)
{
    return (struct table_seed){store->base.base.hash_key, store->base.table->clock_offset,
                               size_bytes};
}

static void leave_emptied_file(struct local_store *store)
{
    struct table_seed seed = seed_of(store, store->base.table->size_bytes_seen);
    struct table *standby = new_in_shared_memory(&seed, NULL);
    standby = standby ? standby : pk_table_new(&seed, true, NULL);
    if (!standby)
        return;
    penstock_error cause;
    pk_fail(&cause, PENSTOCK_DAMAGED,
            "%s was emptied or overwritten while in use; reload or restart",
            pk_quote(store->path).text);
    set_standby_cause(store, &cause);
    standby->is_standby = true;
    change_table(store, standby);
}

static bool is_unsafe(const struct local_store *store, const struct table *table)
{
    return store->path && table_is_shared(table) && !table->file.is_memory &&
           !pk_state_file_is_intact(table);
}

static void return_to_file(struct local_store *store)
{
    struct table *standby = store->base.table;
    struct file_opening opening = {store->path, .is_retry = true,
                                   .seed = seed_of(store, standby->header->size_bytes),
                                   .has_seed = true};
    struct change common;
    penstock_error cause;
    struct table *table = pk_state_file_open(&opening, &cause);
    pk_file_close(&opening.in_older_use);
    if (!table && opening.has_imported)
        store->next_return_ns = clock_ns() + IMPORT_INTERVAL_NS;
    bool ok =
        table &&
        (has_key(table, store->base.base.hash_key) ||
         pk_fail(&cause, PENSTOCK_DAMAGED,
                 "%s is a new file that this process cannot join; restart it",
                 pk_quote(store->path).text)) &&
        (pk_begin_exclusive(standby, &common) || pk_fail_plainly(&cause, PENSTOCK_UNAVAILABLE));
    if (!ok) {
        if (table)
            pk_state_file_close(table);
        /* That this process may not open the file matters less than what happened to it. */
        if (store->standby_cause.status != PENSTOCK_DAMAGED || cause.status == PENSTOCK_DAMAGED)
            set_standby_cause(store, &cause);
        return;
    }
    pk_import_and_remove(table, standby);
    standby->header->generation++;
    store->device = table->file.device;
    store->inode = table->file.inode;
    /* The standby's locks are let go by giving up our owner id. Were they released first, one of
     * our own threads could be taking one as its table went away. */
    change_table(store, table);
    pk_state_file_remove_if_idle(pk_path_beside(store->path, "standby").text, 0);
}

/* Needs the list's mutex. */
static void check_file(struct local_store *store)
{
    if (is_unsafe(store, store->base.table))
        leave_emptied_file(store);
    if (store->base.table->is_standby)
        return_to_file(store);
}

struct table *pk_store_checked_table(struct local_store *store)
{
    if (is_unsafe(store, store->base.table)) {
        lock_stores();
        check_file(store);
        unlock_stores();
    }
    return store->base.table;
}

/* A failed import has held a call up for long. Another process may have done it since. */
static bool is_file_worth_trying(const struct local_store *store)
{
    struct shared_file failed = {.fd = -1, .device = store->device, .inode = store->inode};
    return clock_ns() >= store->next_return_ns || pk_file_has_left(&failed, store->path);
}

void pk_store_upkeep(struct table_store *base)
{
    struct local_store *store = (struct local_store *)base;
    struct table *table = base->table;
    table->upkeep_ns = table_now(table) + UPKEEP_INTERVAL_NS;
    if (pk_store_checked_table(store)->is_standby && pthread_mutex_trylock(&stores_mutex) == 0) {
        if (is_file_worth_trying(store))
            check_file(store);
        unlock_stores();
    }
    table = base->table;
    table->size_bytes_seen = table->header->size_bytes;
    pk_follow_wall_clock(table);
}

/* ---- Forking -------------------------------------------------------------------------------- */

/* The child gets an owner id at its first lock. It has none of the parent's waiters or threads. It
 * may be the successor of a worker that an emptied file has killed. */
static void start_child(void)
{
    for (struct local_store *store = LIST_FIRST(&stores); store; store = LIST_NEXT(store, link)) {
        struct table *table = store->base.table;
        memset(&store->base.base.queues, 0, sizeof store->base.base.queues);
        pthread_mutex_init(&store->base.base.mutex, NULL);
        for (struct table *old = table->next; old; old = old->next)
            pk_table_abandon(old);
        if (table_is_shared(table)) {
            table->owner_id = 0;
            pk_file_after_fork(&table->file);
        }
        if (is_unsafe(store, table))
            leave_emptied_file(store);
    }
    unlock_stores();
}

static void watch_forks(void)
{
    pthread_atfork(lock_stores, unlock_stores, start_child);
}

static void begin_opening(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    lock_stores();
}

/* ---- Opening and closing -------------------------------------------------------------------- */

/* False if its last reference has just gone, and it is about to be closed. */
static bool try_retain(penstock_store *store)
{
    size_t references = store->references;
    while (references &&
           !atomic_compare_exchange_weak(&store->references, &references, references + 1))
        continue;
    return references;
}

/* With one store for a file, the process maps it once and its waiters share their queues. */
static struct local_store *retain_if_open(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return NULL;
    for (struct local_store *store = LIST_FIRST(&stores); store; store = LIST_NEXT(store, link))
        if (store->path && store->device == status.st_dev && store->inode == status.st_ino &&
            try_retain(&store->base.base))
            return store;
    return NULL;
}

static struct local_store *add_store(const struct store_ops *ops, struct table *table,
                                     const char *path, penstock_error *error)
{
    struct shared_file file = table->file;
    struct local_store *store = pk_store_new(ops, table, path, error);
    if (!store)
        pk_file_close(&file);
    else if (store->base.base.shared)
        LIST_INSERT_HEAD(&stores, store, link);
    return store;
}

static struct local_store *open_anew(const struct store_ops *ops, const struct table_url *url,
                                     const penstock_store_options *options, penstock_error *error)
{
    struct file_opening opening = {url->path, url->size_bytes, options->must_exist,
                                   .secret = {options->secret[0], options->secret[1]}};
    penstock_error cause;
    struct table *table = pk_state_file_open(&opening, &cause);
    struct shared_file file = table ? table->file : opening.in_older_use;
    struct path path = pk_path_resolved(url->path);
    if (table && !options->must_exist)
        collect_standby(path.text, table);
    if (opening.in_older_use.fd >= 0)
        table = open_standby(path.text, &opening, &cause);
    pk_file_close(&opening.in_older_use);
    if (!table) {
        pk_report_outcome(false, &cause, error);
        return NULL;
    }
    table->size_bytes_seen = table->header->size_bytes;
    struct local_store *store = add_store(ops, table, path.text, error);
    if (store) {
        store->flags = opening.flags;
        store->device = file.device;
        store->inode = file.inode;
        if (table->is_standby)
            store->standby_cause = cause;
    }
    return store;
}

struct local_store *pk_store_open_file(const struct store_ops *ops, const struct table_url *url,
                                       const penstock_store_options *options, penstock_error *error)
{
    begin_opening();
    struct local_store *store = retain_if_open(url->path);
    if (store && !options->must_exist) {
        check_file(store);
        if (url->size_bytes)
            store->base.table->header->size_bytes = url->size_bytes;
    }
    store = store ? store : open_anew(ops, url, options, error);
    unlock_stores();
    return store;
}

struct local_store *pk_store_open_shared(const struct store_ops *ops, uint64_t size_bytes,
                                         penstock_error *error)
{
    struct table_seed seed;
    begin_opening();
    struct table *table =
        pk_table_seed(&seed, size_bytes, error) ? new_in_shared_memory(&seed, error) : NULL;
    struct local_store *store = table ? add_store(ops, table, NULL, error) : NULL;
    unlock_stores();
    return store;
}

bool pk_store_remove_if_idle(const char *path, uint64_t metered)
{
    begin_opening();
    bool is_removed = pk_state_file_remove_if_idle(path, metered);
    unlock_stores();
    return is_removed;
}

void pk_store_free_tables(struct local_store *store)
{
    if (!store->base.base.shared) {
        pk_table_free(store->base.table, NULL);
        return;
    }
    lock_stores();
    LIST_REMOVE(store, link);
    for (struct table *table = store->base.table, *next; table; table = next) {
        next = table->next;
        pk_state_file_close(table);
    }
    unlock_stores();
}
