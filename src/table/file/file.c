/*
 * Linux has two kinds of fcntl lock, and each has a pitfall.
 *
 * A process loses all its process-wide locks on a file when it closes any descriptor of that file,
 * as a second copy of this library may. So those serve only to name a process in a message.
 *
 * The locks of an open file description last for as long as anything refers to the description,
 * which includes a mapping and a child's inherited descriptor. That suits the mark that the file is
 * in use. But a dead parent would look alive, so an owner id is locked through a description of its
 * own, which is never mapped and which a child replaces.
 */
#include "table/file/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/error.h"

/* Offsets that are locked. What the file holds at them plays no part. */
#define SETUP_BYTE 0
#define ORDERING_BYTE 1
#define IN_USE_BYTE 2
#define OWNER_BYTES (INT64_C(1) << 40) /* plus an owner id */

enum {
    READ_AHEAD_BYTES = 128 << 10 /* the kernel may cut a longer request short */
};

struct path pk_path_beside(const char *path, const char *suffix)
{
    struct path beside;
    snprintf(beside.text, sizeof beside.text, "%.*s.%.16s", PATH_MAX, path, suffix);
    return beside;
}

struct path pk_path_resolved(const char *path)
{
    struct path resolved;
    if (!realpath(path, resolved.text))
        snprintf(resolved.text, sizeof resolved.text, "%s", path);
    return resolved;
}

void pk_path_sync_folder(const char *path)
{
    int fd = open(dirname(pk_path_beside(path, "").text), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
}

static bool is_same(const struct shared_file *file, const struct stat *status)
{
    return file->device == status->st_dev && file->inode == status->st_ino;
}

static bool is_of_file(const struct shared_file *file, int fd)
{
    struct stat status;
    return fd >= 0 && fstat(fd, &status) == 0 && is_same(file, &status);
}

bool pk_file_is_open(const struct shared_file *file)
{
    return is_of_file(file, file->fd);
}

bool pk_file_has_left(const struct shared_file *file, const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0)
        return !is_same(file, &status);
    return errno == ENOENT || (fstat(file->fd, &status) == 0 && !status.st_nlink);
}

uint64_t pk_file_size(const struct shared_file *file)
{
    struct stat status;
    return fstat(file->fd, &status) == 0 && is_same(file, &status) ? (uint64_t)status.st_size : 0;
}

/* If the file took the number of a closed standard stream, whatever the program printed would land
 * in it. Moving it afterwards would mean closing a descriptor, so those numbers are filled first.
 */
static int open_above_standard_streams(const char *path, int flags)
{
    bool is_filled[STDERR_FILENO + 1] = {false};
    for (int stream = 0; stream <= STDERR_FILENO; stream++) {
        int filler = fcntl(stream, F_GETFD) < 0 ? open("/", O_PATH | O_CLOEXEC) : -1;
        if (filler > STDERR_FILENO)
            close(filler);
        else if (filler >= 0)
            is_filled[filler] = true;
    }
    int fd = path ? open(path, flags | O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0600)
                  : memfd_create("penstock", MFD_CLOEXEC);
    int cause = errno;
    for (int stream = 0; stream <= STDERR_FILENO; stream++)
        if (is_filled[stream])
            close(stream);
    errno = cause;
    return fd;
}

/* This fails in a process that has lost the right to open the file. The process then relies on
 * process-wide locks alone. */
static void open_lock_fd(struct shared_file *file)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file->fd);
    file->lock_fd = pk_file_is_open(file) ? open_above_standard_streams(path, 0) : -1;
    file->lock_fd_process = getpid();
}

static int usable_lock_fd(const struct shared_file *file)
{
    return file->lock_fd_process == getpid() && is_of_file(file, file->lock_fd) ? file->lock_fd
                                                                                : -1;
}

bool pk_file_fail(const char *what, const char *path, int cause, penstock_error *error)
{
    const char *cure = cause == ENOSPC || cause == EDQUOT ? "; free some space on its disk"
                       : cause == EACCES || cause == EROFS
                           ? "; let this user write to it and to its folder, or choose another path"
                           : "";
    return pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot %s %s: %s%s", what, pk_quote(path).text,
                   pk_errno_text(cause), cure);
}

bool pk_file_open(struct shared_file *file, const char *path, int flags, penstock_error *error)
{
    struct stat status;
    *file = (struct shared_file){open_above_standard_streams(path, flags), -1, .is_memory = !path};
    if (file->fd < 0 && errno == ENOENT && flags & O_CREAT)
        return pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot open %s: its folder does not exist",
                       pk_quote(path).text);
    if (file->fd < 0)
        return pk_file_fail("open", path ? path : "shared memory", errno, error);
    if (fstat(file->fd, &status) != 0 || !S_ISREG(status.st_mode)) {
        close(file->fd);
        file->fd = -1;
        return pk_fail(error, PENSTOCK_INVALID, "%s is not a plain file", pk_quote(path).text);
    }
    file->device = status.st_dev;
    file->inode = status.st_ino;
    open_lock_fd(file);
    return true;
}

bool pk_file_open_memory(struct shared_file *file, penstock_error *error)
{
    return pk_file_open(file, NULL, 0, error);
}

void pk_file_close(struct shared_file *file)
{
    if (is_of_file(file, file->lock_fd))
        close(file->lock_fd);
    if (pk_file_is_open(file))
        close(file->fd);
    file->fd = file->lock_fd = -1;
}

/* It opens the file again at once, since a worker may be about to give up the right to. */
void pk_file_after_fork(struct shared_file *file)
{
    if (is_of_file(file, file->lock_fd))
        close(file->lock_fd);
    open_lock_fd(file);
}

int pk_file_check_size(uint64_t size)
{
    struct rlimit most;
    return getrlimit(RLIMIT_FSIZE, &most) == 0 && size > most.rlim_cur ? EFBIG : 0;
}

int pk_file_extend(const struct shared_file *file, uint64_t from, uint64_t size)
{
    if (pk_file_check_size(size))
        return EFBIG;
    if (!pk_file_is_open(file))
        return EBADF;
    if (file->is_memory)
        return pk_file_size(file) >= size || ftruncate(file->fd, (off_t)size) == 0 ? 0 : errno;
    int cause;
    do
        cause = posix_fallocate(file->fd, (off_t)from, (off_t)(size - from));
    while (cause == EINTR);
    return cause;
}

int pk_file_fill_holes(const struct shared_file *file)
{
    struct stat status;
    bool has_holes = fstat(file->fd, &status) == 0 && status.st_blocks * 512 < status.st_size;
    return has_holes ? pk_file_extend(file, 0, (uint64_t)status.st_size) : 0;
}

void pk_file_read_ahead(const struct shared_file *file)
{
    for (uint64_t at = 0, size = pk_file_size(file); at < size; at += READ_AHEAD_BYTES)
        posix_fadvise(file->fd, (off_t)at, READ_AHEAD_BYTES, POSIX_FADV_WILLNEED);
}

void pk_file_copy_access(const struct shared_file *file, int fd)
{
    struct stat status;
    if (fstat(file->fd, &status) != 0)
        return;
    bool has_group =
        fchown(fd, status.st_uid, status.st_gid) == 0 || fchown(fd, (uid_t)-1, status.st_gid) == 0;
    fchmod(fd, status.st_mode & (has_group ? 0666 : 0606));
}

/* ---- Locks ---------------------------------------------------------------------------------- */

static bool set_lock(int fd, int command, short type, off_t byte)
{
    return fcntl(fd, command, &(struct flock){.l_type = type, .l_start = byte, .l_len = 1}) == 0;
}

/* Unlike F_GETLK, the query sees this process's own locks too, except those of `fd` itself. */
static pid_t holder_of(const struct shared_file *file, off_t first, off_t count)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = first, .l_len = count};
    if (fcntl(file->fd, F_OFD_GETLK, &lock) != 0)
        return -1;
    return lock.l_type == F_UNLCK ? 0 : lock.l_pid > 0 ? lock.l_pid : -1;
}

/* A process-wide lock would not keep out another copy of the library in this process. */
static bool set_setup_lock(const struct shared_file *file, short type)
{
    int lock_fd = usable_lock_fd(file);
    return lock_fd >= 0 ? set_lock(lock_fd, F_OFD_SETLK, type, SETUP_BYTE)
                        : set_lock(file->fd, F_SETLK, type, SETUP_BYTE);
}

/* The kernel lists a holder's new lock next to those that it has already. So the process takes a
 * shared lock of its own first, or the setup lock would upset the order that owner ids rely on. */
bool pk_file_try_setup_lock(const struct shared_file *file)
{
    set_lock(file->fd, F_SETLK, F_RDLCK, ORDERING_BYTE);
    if (set_setup_lock(file, F_WRLCK))
        return true;
    int cause = errno;
    set_lock(file->fd, F_SETLK, F_UNLCK, ORDERING_BYTE);
    errno = cause;
    return false;
}

void pk_file_release_setup_lock(const struct shared_file *file)
{
    set_setup_lock(file, F_UNLCK);
    set_lock(file->fd, F_SETLK, F_UNLCK, ORDERING_BYTE);
}

void pk_file_mark_in_use(const struct shared_file *file)
{
    set_lock(file->fd, F_OFD_SETLK, F_RDLCK, IN_USE_BYTE);
}

bool pk_file_is_in_use(const struct shared_file *file)
{
    return holder_of(file, IN_USE_BYTE, 0);
}

bool pk_file_drop_mark(struct shared_file *file)
{
    int lock_fd = usable_lock_fd(file);
    if (lock_fd < 0 || !pk_file_is_open(file))
        return false;
    close(file->fd);
    file->fd = lock_fd;
    return true;
}

void pk_file_release_owner_id(const struct shared_file *file, uint32_t id)
{
    int lock_fd = usable_lock_fd(file);
    if (lock_fd >= 0)
        set_lock(lock_fd, F_OFD_SETLK, F_UNLCK, OWNER_BYTES + id);
    if (pk_file_is_open(file))
        set_lock(file->fd, F_SETLK, F_UNLCK, OWNER_BYTES + id);
}

/* The exclusive lock proves that the id is free. The byte is then locked in both ways, with shared
 * locks. The process-wide one is taken first because the kernel reports the older of the two. */
bool pk_file_claim_owner_id(const struct shared_file *file, uint32_t id)
{
    int lock_fd = usable_lock_fd(file);
    if (!set_lock(file->fd, F_SETLK, F_WRLCK, OWNER_BYTES + id))
        return false;
    if (lock_fd < 0 || (set_lock(file->fd, F_SETLK, F_RDLCK, OWNER_BYTES + id) &&
                        set_lock(lock_fd, F_OFD_SETLK, F_RDLCK, OWNER_BYTES + id)))
        return true;
    pk_file_release_owner_id(file, id);
    return false;
}

pid_t pk_file_owner(const struct shared_file *file, uint32_t first, uint32_t count)
{
    return holder_of(file, OWNER_BYTES + first, count);
}
