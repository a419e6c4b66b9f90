/*
 * The files that this process has open, and its seat in each.
 *
 * A seat is a number that a process writes into the locks it holds, and a byte that it keeps locked
 * with fcntl. The kernel frees that byte when the process dies, which is how the others tell death
 * from slowness, across containers too. A process-wide fcntl lock is not inherited by a child, as
 * we want, but it is lost when any descriptor of the file is closed; so no file is opened twice.
 */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "store/file.h"

static pthread_mutex_t files_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, file_table) files;

static struct flock seat_byte(uint32_t owner_id)
{
    return (struct flock){.l_type = F_WRLCK, .l_start = OWNER_BYTES + owner_id, .l_len = 1};
}

/* A worker that closes every descriptor after a fork may have another file under this number. */
static bool has_its_descriptor(const struct file_table *file)
{
    struct stat status;
    return fstat(file->fd, &status) == 0 && status.st_dev == file->device &&
           status.st_ino == file->inode;
}

penstock_status pk_owner_register(struct file_table *file)
{
    if (!file->table.owner_id && !has_its_descriptor(file))
        return PENSTOCK_UNAVAILABLE;
    /* A seat is taken already only when the numbers have come round, after 2^32 processes. */
    for (int tries = 0; tries < 1000 && !file->table.owner_id; tries++) {
        uint32_t owner_id = ++file->table.header->last_owner_id, none = 0;
        struct flock byte = seat_byte(owner_id);
        file->table.header->filtering_owners++;
        if (owner_id && fcntl(file->fd, F_SETLK, &byte) == 0)
            atomic_compare_exchange_strong(&file->table.owner_id, &none, owner_id);
    }
    return file->table.owner_id ? PENSTOCK_OK : PENSTOCK_UNAVAILABLE;
}

/* Unlike F_GETLK, this sees the locks of another copy of the library in the same process. */
static pid_t holder_of(const struct file_table *file, struct flock bytes)
{
    if (fcntl(file->fd, F_OFD_GETLK, &bytes) != 0)
        return -1;
    return bytes.l_type == F_UNLCK ? 0 : bytes.l_pid > 0 ? bytes.l_pid : -1;
}

pid_t pk_owner_process(const struct file_table *file, uint32_t owner_id)
{
    return owner_id == file->table.owner_id ? getpid() : holder_of(file, seat_byte(owner_id));
}

bool pk_file_is_unused(const struct file_table *file)
{
    return !holder_of(file, (struct flock){.l_type = F_WRLCK, .l_start = OWNER_BYTES});
}

bool pk_file_has_other_users(const struct file_table *file)
{
    uint32_t own = file->table.owner_id;
    return holder_of(file,
                     (struct flock){.l_type = F_WRLCK, .l_start = OWNER_BYTES, .l_len = own}) ||
           holder_of(file, (struct flock){.l_type = F_WRLCK, .l_start = OWNER_BYTES + own + 1});
}

static void lock_files(void)
{
    pthread_mutex_lock(&files_mutex);
}

static void unlock_files(void)
{
    pthread_mutex_unlock(&files_mutex);
}

/* The child takes a seat at its first lock. The parent's waiters and threads are not here. */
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
    unlock_files();
}

static void watch_forks(void)
{
    pthread_atfork(lock_files, unlock_files, start_child);
}

static struct file_table *find_open(const struct stat *status)
{
    struct file_table *file = LIST_FIRST(&files);
    while (file && (file->device != status->st_dev || file->inode != status->st_ino))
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

/* In a process that has closed a standard stream, whatever it printed would land in the file. */
static int above_standard_streams(int fd)
{
    if (fd > STDERR_FILENO)
        return fd;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
    return moved;
}

static penstock_status open_anew(struct file_table *file, const struct table_url *url,
                                 const struct store_ops *ops, penstock_error *error)
{
    const char *path = url->path;
    struct stat status;
    file->fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0600);
    if (file->fd < 0)
        return pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot open %s: %s", pk_quote(path).text,
                       errno == ENOENT ? "its folder does not exist" : strerror(errno));
    /* A descriptor is closed only if the file is known not to be one that we have a seat in. */
    if (fstat(file->fd, &status) != 0 || find_open(&status))
        return pk_fail(error, PENSTOCK_UNAVAILABLE, "%s was replaced while it was being opened",
                       pk_quote(path).text);
    file->fd = above_standard_streams(file->fd);
    file->device = status.st_dev;
    file->inode = status.st_ino;
    penstock_status outcome =
        S_ISREG(status.st_mode)
            ? pk_file_map(file, url, ops, error)
            : pk_fail(error, PENSTOCK_INVALID, "%s is not a plain file", pk_quote(path).text);
    if (outcome == PENSTOCK_OK)
        LIST_INSERT_HEAD(&files, file, link);
    else
        close(file->fd);
    return outcome;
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
        if ((file ? open_anew(file, url, ops, error)
                  : pk_fail_plainly(error, PENSTOCK_NO_MEMORY)) != PENSTOCK_OK) {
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
    close(file->fd);
    unlock_files();
}
