/*
 * Telling a lock's dead owner from a slow one.
 *
 * Each user of a file has an owner id, which it writes into the table's locks when it takes them.
 * It also keeps an fcntl lock on the byte at OWNER_BYTES plus that id. The kernel releases that
 * lock when the process dies, and every other user can see this, also from another container.
 *
 * The byte is locked twice, with shared locks so that the two do not conflict:
 *
 * - The lock of an open file description is the one to rely on. It survives when another part of
 *   the process, such as a second copy of this library, closes a descriptor of the file.
 * - The process-wide lock carries the process id, so that a message can name a stopped process.
 *
 * Release 1.0 asks whether any lock is on the byte, so it sees either.
 */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "table/file.h"

static bool set_lock(int fd, int command, short type, off_t byte)
{
    return fcntl(fd, command, &(struct flock){.l_type = type, .l_start = byte, .l_len = 1}) == 0;
}

static void unlock_id(const struct descriptors *descriptors, uint32_t id)
{
    int lock_fd = pk_descriptors_lock_fd(descriptors);
    if (lock_fd >= 0)
        set_lock(lock_fd, F_OFD_SETLK, F_UNLCK, OWNER_BYTES + id);
    set_lock(descriptors->fd, F_SETLK, F_UNLCK, OWNER_BYTES + id);
}

/* The exclusive lock proves that the id is free. The process-wide lock is taken first because the
 * kernel reports the older of the two. */
static bool lock_id(const struct descriptors *descriptors, uint32_t id)
{
    int lock_fd = pk_descriptors_lock_fd(descriptors);
    if (!set_lock(descriptors->fd, F_SETLK, F_WRLCK, OWNER_BYTES + id))
        return false;
    if (lock_fd < 0 || (set_lock(descriptors->fd, F_SETLK, F_RDLCK, OWNER_BYTES + id) &&
                        set_lock(lock_fd, F_OFD_SETLK, F_RDLCK, OWNER_BYTES + id)))
        return true;
    unlock_id(descriptors, id);
    return false;
}

penstock_status pk_owner_register(struct file_table *file)
{
    if (!file->table.owner_id && !pk_descriptors_are_open(file->descriptors))
        return PENSTOCK_UNAVAILABLE;
    /* An id can be taken already only once the counter has wrapped, after 2^32 users. */
    for (int tries = 0; tries < 1000 && !file->table.owner_id; tries++) {
        uint32_t id = ++file->table.header->last_owner_id, none = 0;
        file->table.header->filtering_owners++;
        if (id && lock_id(file->descriptors, id) &&
            !atomic_compare_exchange_strong(&file->table.owner_id, &none, id))
            unlock_id(file->descriptors, id); /* Another thread was quicker. */
    }
    return file->table.owner_id ? PENSTOCK_OK : PENSTOCK_UNAVAILABLE;
}

void pk_owner_unregister(const struct file_table *file)
{
    if (file->table.owner_id && pk_descriptors_are_open(file->descriptors))
        unlock_id(file->descriptors, file->table.owner_id);
}

/* The process that has a lock on one of `count` ids, as pk_owner_process gives it. A count of 0
 * means every id from `first` on. Unlike F_GETLK, the query sees this process's own locks too. */
static pid_t process_with_id(const struct file_table *file, off_t first, off_t count)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = OWNER_BYTES + first, .l_len = count};
    if (fcntl(file->descriptors->fd, F_OFD_GETLK, &lock) != 0)
        return -1;
    return lock.l_type == F_UNLCK ? 0 : lock.l_pid > 0 ? lock.l_pid : -1;
}

pid_t pk_owner_process(const struct file_table *file, uint32_t owner_id)
{
    return owner_id == file->table.owner_id ? getpid() : process_with_id(file, owner_id, 1);
}

bool pk_file_is_unused(const struct file_table *file)
{
    return !process_with_id(file, 0, 0);
}

bool pk_file_has_other_users(const struct file_table *file)
{
    off_t own = file->table.owner_id;
    return process_with_id(file, 0, own) || process_with_id(file, own + 1, 0);
}

/* A process-wide lock would not keep out another copy of the library in this process. */
static bool set_setup_lock(const struct file_table *file, short type)
{
    int lock_fd = pk_descriptors_lock_fd(file->descriptors);
    return lock_fd >= 0 ? set_lock(lock_fd, F_OFD_SETLK, type, SETUP_BYTE)
                        : set_lock(file->descriptors->fd, F_SETLK, type, SETUP_BYTE);
}

/* The kernel lists a holder's new lock next to those that it has already. So the process takes a
 * shared lock of its own first, or the setup lock would upset the order that lock_id relies on. */
bool pk_file_try_setup_lock(const struct file_table *file)
{
    set_lock(file->descriptors->fd, F_SETLK, F_RDLCK, ORDERING_BYTE);
    if (set_setup_lock(file, F_WRLCK))
        return true;
    int cause = errno;
    set_lock(file->descriptors->fd, F_SETLK, F_UNLCK, ORDERING_BYTE);
    errno = cause;
    return false;
}

void pk_file_release_setup_lock(const struct file_table *file)
{
    set_setup_lock(file, F_UNLCK);
    set_lock(file->descriptors->fd, F_SETLK, F_UNLCK, ORDERING_BYTE);
}
