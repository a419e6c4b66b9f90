/* Opening the file of a topic. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "table/store/state_file.h"
#include "table/store/store.h"

static struct path path_of(const struct local_store *store, const struct topic_file *file)
{
    return pk_path_beside(store->path ? store->path : "memory", file->name);
}

bool pk_topic_file_fail(const struct local_store *store, const struct topic_file *file,
                        penstock_status status, const char *cause, penstock_error *error)
{
    return pk_fail(error, status, "%s: %s", pk_quote(path_of(store, file).text).text, cause);
}

struct topic_file *pk_topic_file_for(struct local_store *store, const char *name)
{
    pthread_mutex_lock(&store->base.base.mutex);
    struct topic_file *file = store->topic_files;
    while (file && strcmp(file->name, name) != 0)
        file = file->next;
    if (!file && (file = malloc(sizeof *file))) {
        *file = (struct topic_file){.fd = -1, .next = store->topic_files};
        snprintf(file->name, sizeof file->name, "%s", name);
        store->topic_files = file;
    }
    pthread_mutex_unlock(&store->base.base.mutex);
    return file;
}

/* Whoever may use the state file may use this one, as far as we can arrange that. Root may be
 * working in a folder that others can write to, so no link is followed. */
static int open_beside_state_file(const struct local_store *store, const struct table *table,
                                  const struct topic_file *file)
{
    struct path path = path_of(store, file);
    int flags = O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    if (!store_may_write_topics(store, table))
        return open(path.text, flags);
    int fd = open(path.text, flags | O_CREAT | O_EXCL, 0600);
    if (fd < 0)
        return errno == EEXIST ? open(path.text, flags) : -1;
    pk_file_copy_access(&table->file, fd);
    return fd;
}

static bool is_current(const struct local_store *store, const struct topic_file *file)
{
    struct stat ours, named;
    if (!store->path)
        return store->base.base.shared || file->opener == getpid();
    if (stat(path_of(store, file).text, &named) != 0)
        return errno != ENOENT; /* A worker may have no right to look. */
    return fstat(file->fd, &ours) == 0 && ours.st_dev == named.st_dev &&
           ours.st_ino == named.st_ino;
}

bool pk_topic_file_open(const struct local_store *store, const struct table *table,
                        struct topic_file *file, penstock_error *error)
{
    if (file->fd >= 0 && is_current(store, file))
        return true;
    if (file->fd >= 0)
        close(file->fd);
    file->opener = getpid();
    file->fd = store->path ? open_beside_state_file(store, table, file)
                           : memfd_create(file->name, MFD_CLOEXEC);
    return file->fd >= 0 || (errno == ENOENT && !store_may_write_topics(store, table)) ||
           pk_topic_file_fail(store, file, PENSTOCK_UNAVAILABLE, pk_errno_text(errno), error);
}

void pk_topic_files_close(struct local_store *store)
{
    for (struct topic_file *file; (file = store->topic_files); free(file)) {
        store->topic_files = file->next;
        if (file->fd >= 0)
            close(file->fd);
    }
}
