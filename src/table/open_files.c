/* The state files that this copy of the library has open. Opening one again gives the same store,
 * so that the process maps it once and its waiters share their queues. */
#include <sched.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/error.h"
#include "table/file.h"

/* Guards the list and every call that opens or closes a descriptor. It is held across fork. */
static pthread_mutex_t files_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, file_table) files;

static void lock_files(void)
{
    pthread_mutex_lock(&files_mutex);
}

static void unlock_files(void)
{
    pthread_mutex_unlock(&files_mutex);
}

/* The child gets an owner id at its first lock. It has none of the parent's waiters or threads. */
static void start_child(void)
{
    for (struct file_table *file = LIST_FIRST(&files), *next; file; file = next) {
        next = LIST_NEXT(file, link);
        file->table.owner_id = 0;
        memset(&file->table.store.queues, 0, sizeof file->table.store.queues);
        pthread_mutex_init(&file->table.store.mutex, NULL);
        if (!file->table.store.references)
            LIST_REMOVE(file, link);
    }
    pk_descriptors_after_fork();
    unlock_files();
}

static void watch_forks(void)
{
    pthread_atfork(lock_files, unlock_files, start_child);
}

static struct file_table *find_open(const struct stat *status)
{
    struct file_table *file = LIST_FIRST(&files);
    while (file && !descriptors_refer_to(file->descriptors, status))
        file = LIST_NEXT(file, link);
    return file;
}

/* False if its last reference has just gone, and it is about to be closed. */
static bool try_retain(struct file_table *file)
{
    size_t references = file->table.store.references;
    while (references && !atomic_compare_exchange_weak(&file->table.store.references, &references,
                                                       references + 1))
        continue;
    return references;
}

static struct file_table *retain_if_open(const char *path)
{
    for (struct stat status; stat(path, &status) == 0;) {
        struct file_table *file = find_open(&status);
        if (!file || try_retain(file))
            return file;
        unlock_files();
        sched_yield();
        lock_files();
    }
    return NULL;
}

static void close_descriptors(const struct file_table *file)
{
    pk_owner_unregister(file);
    pk_descriptors_close(file->descriptors);
}

static bool open_anew(struct file_table *file, const struct table_url *url,
                      const struct store_ops *ops, penstock_error *error)
{
    file->is_anonymous = url->is_anonymous;
    file->descriptors = pk_descriptors_open(url->path, error);
    if (!file->descriptors)
        return false;
    penstock_status status = pk_file_map(file, url, ops, error);
    if (status == PENSTOCK_OK && !url->is_anonymous)
        file->table.path = realpath(url->path, NULL);
    if (status == PENSTOCK_OK)
        LIST_INSERT_HEAD(&files, file, link);
    else
        close_descriptors(file);
    return status == PENSTOCK_OK;
}

penstock_store *pk_file_open(const struct table_url *url, const struct store_ops *ops,
                             penstock_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    lock_files();
    struct file_table *file = retain_if_open(url->path);
    if (!file) {
        file = calloc(1, sizeof *file);
        if (!file)
            pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
        if (file && !open_anew(file, url, ops, error)) {
            free(file);
            file = NULL;
        }
    }
    unlock_files();
    if (file && pk_file_check_size(url->path, file->table.size, url->size, error) != PENSTOCK_OK) {
        penstock_store_close(&file->table.store);
        return NULL;
    }
    return file ? &file->table.store : NULL;
}

void pk_file_close(struct file_table *file)
{
    lock_files();
    LIST_REMOVE(file, link);
    close_descriptors(file);
    unlock_files();
}
