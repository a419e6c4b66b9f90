/*
 * A process may hold several copies of this library, each with its own descriptors of one file.
 * Linux has two kinds of fcntl lock, and each has a pitfall that this file avoids.
 *
 * A process loses all its process-wide locks on a file when it closes any descriptor of that file.
 * A copy of release 1.0 has no other kind. So descriptors are not closed while the process holds
 * such a lock. They are kept, to be used by the next open of that file or closed later.
 *
 * The locks of an open file description last for as long as anything refers to the description,
 * which includes a mapping and a child's inherited descriptor. A dead parent would then look alive.
 * So those locks have a description of their own, which is never mapped and which a child replaces.
 */
#include "table/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"

static LIST_HEAD(, descriptors) all_descriptors;

static bool is_of_file(const struct descriptors *descriptors, int fd)
{
    struct stat status;
    return fd >= 0 && fstat(fd, &status) == 0 && descriptors_refer_to(descriptors, &status);
}

bool pk_descriptors_are_open(const struct descriptors *descriptors)
{
    return is_of_file(descriptors, descriptors->fd);
}

int pk_descriptors_lock_fd(const struct descriptors *descriptors)
{
    bool is_usable =
        descriptors->lock_fd_process == getpid() && is_of_file(descriptors, descriptors->lock_fd);
    return is_usable ? descriptors->lock_fd : -1;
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
    int fd = open(path, flags | O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0600);
    int cause = errno;
    for (int stream = 0; stream <= STDERR_FILENO; stream++)
        if (is_filled[stream])
            close(stream);
    errno = cause;
    return fd;
}

/* This fails in a process that has lost the right to open the file, and on a system without such
 * locks. The process then relies on process-wide locks alone, as release 1.0 does. */
static void open_lock_fd(struct descriptors *descriptors)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptors->fd);
    bool can_lock = pk_descriptors_are_open(descriptors) &&
                    fcntl(descriptors->fd, F_OFD_GETLK, &(struct flock){.l_type = F_WRLCK}) == 0;
    descriptors->lock_fd = can_lock ? open_above_standard_streams(path, 0) : -1;
    descriptors->lock_fd_process = getpid();
}

static void close_now(struct descriptors *descriptors)
{
    if (is_of_file(descriptors, descriptors->lock_fd))
        close(descriptors->lock_fd);
    if (pk_descriptors_are_open(descriptors))
        close(descriptors->fd);
    LIST_REMOVE(descriptors, link);
    free(descriptors);
}

/* Whether this process has a process-wide lock on a byte in [start, end). The kernel reports any
 * one lock of a range, so the search goes on at both sides of each lock that is another's. */
static bool process_has_lock(int fd, off_t start, off_t end) /* NOLINT(misc-no-recursion) */
{
    while (start < end) {
        struct flock lock = {.l_type = F_WRLCK, .l_start = start, .l_len = end - start};
        if (fcntl(fd, F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK)
            return false;
        if (lock.l_pid == getpid() || process_has_lock(fd, start, lock.l_start))
            return true;
        start = lock.l_len ? lock.l_start + lock.l_len : end;
    }
    return false;
}

void pk_descriptors_close(struct descriptors *descriptors)
{
    descriptors->is_in_use = false;
    for (struct descriptors *each = LIST_FIRST(&all_descriptors), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        if (!each->is_in_use && !process_has_lock(each->fd, 0, INT64_MAX))
            close_now(each);
    }
}

static struct descriptors *find_unused(const char *path)
{
    struct stat status;
    if (LIST_EMPTY(&all_descriptors) || stat(path, &status) != 0)
        return NULL;
    for (struct descriptors *each = LIST_FIRST(&all_descriptors); each;
         each = LIST_NEXT(each, link))
        if (!each->is_in_use && descriptors_refer_to(each, &status) &&
            pk_descriptors_are_open(each))
            return each;
    return NULL;
}

static penstock_status open_anew(struct descriptors *descriptors, const char *path,
                                 penstock_error *error)
{
    struct stat status;
    descriptors->fd = open_above_standard_streams(path, O_CREAT);
    if (descriptors->fd < 0)
        return pk_report(error, PENSTOCK_UNAVAILABLE, "cannot open %s: %s", pk_quote(path).text,
                         errno == ENOENT ? "its folder does not exist" : pk_errno_text(errno));
    /* The descriptor stays open, because it may be of a file on which the process has a lock. */
    if (fstat(descriptors->fd, &status) != 0)
        return pk_report(error, PENSTOCK_UNAVAILABLE, "%s was replaced while it was being opened",
                         pk_quote(path).text);
    if (!S_ISREG(status.st_mode)) {
        close(descriptors->fd);
        return pk_report(error, PENSTOCK_INVALID, "%s is not a plain file", pk_quote(path).text);
    }
    descriptors->device = status.st_dev;
    descriptors->inode = status.st_ino;
    open_lock_fd(descriptors);
    LIST_INSERT_HEAD(&all_descriptors, descriptors, link);
    return PENSTOCK_OK;
}

struct descriptors *pk_descriptors_open(const char *path, penstock_error *error)
{
    struct descriptors *descriptors = find_unused(path);
    if (!descriptors) {
        descriptors = calloc(1, sizeof *descriptors);
        if (!descriptors)
            pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
        if (!descriptors || open_anew(descriptors, path, error) != PENSTOCK_OK) {
            free(descriptors);
            return NULL;
        }
    }
    descriptors->is_in_use = true;
    return descriptors;
}

/* A child inherits no process-wide lock, so closing is safe. It opens the file again at once, since
 * a worker may be about to give up the right to. */
void pk_descriptors_after_fork(void)
{
    for (struct descriptors *each = LIST_FIRST(&all_descriptors); each;
         each = LIST_NEXT(each, link)) {
        if (is_of_file(each, each->lock_fd))
            close(each->lock_fd);
        open_lock_fd(each);
    }
}
