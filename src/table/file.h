/* A table in a file, shared by processes. docs/formats.md describes the format. */
#ifndef PENSTOCK_TABLE_FILE_H
#define PENSTOCK_TABLE_FILE_H

#include <penstock.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <sys/types.h>

#include "table/table.h"

/* ---- Descriptors ----------------------------------------------------------------------------- */

/* The descriptors that this copy of the library has of a state file. Every call here but the two
 * queries needs the mutex of the list of open files. */

struct descriptors {
    int fd;                /* for reading, writing, mapping and process-wide locks */
    int lock_fd;           /* a second open file description, for its locks; -1 if there is none */
    pid_t lock_fd_process; /* the process that opened `lock_fd` */
    dev_t device;
    ino_t inode;
    bool is_in_use; /* false while they only wait until it is safe to close them */
    LIST_ENTRY(descriptors) link;
};

/* Opens the file, and creates it if need be. Returns NULL on failure. */
struct descriptors *pk_descriptors_open(const char *path, penstock_error *error);

/* Closes and frees them, or puts that off while it would drop a lock that this process holds. The
 * caller has released its own locks. */
void pk_descriptors_close(struct descriptors *descriptors);

/* For a child process that has just been forked. */
void pk_descriptors_after_fork(void);

/* False if the program has closed `fd`, as a worker does that closes all it has inherited. */
bool pk_descriptors_are_open(const struct descriptors *descriptors);

/* Returns `lock_fd` if this process can still use it, and otherwise -1. */
int pk_descriptors_lock_fd(const struct descriptors *descriptors);

static inline bool descriptors_refer_to(const struct descriptors *descriptors,
                                        const struct stat *status)
{
    return descriptors->device == status->st_dev && descriptors->inode == status->st_ino;
}

/* ---- The file -------------------------------------------------------------------------------- */

/* Offsets that are locked with fcntl. What the file holds at them plays no part. */
#define SETUP_BYTE 0                   /* held while the file is opened or compacted */
#define ORDERING_BYTE 1                /* see pk_file_try_setup_lock */
#define OWNER_BYTES (INT64_C(1) << 40) /* plus an owner id: held while that owner has the file */

struct file_table {
    struct table table;
    struct descriptors *descriptors;
    LIST_ENTRY(file_table) link;
    bool is_anonymous; /* it is memory that forked processes share, and on no disk */

    /* The owner that last made a wait time out, and the lock that it held. */
    _Atomic uint32_t stuck_owner;
    _Atomic(table_lock *) stuck_lock;
    _Atomic uint32_t stuck_releases; /* that lock's count of releases at the time */
};

static inline bool is_in_file(const struct table *table)
{
    return table->store.shared;
}

/* Maps the open file, which it sets up if it is empty. */
penstock_status pk_file_map(struct file_table *file, const struct table_url *url,
                            const struct store_ops *ops, penstock_error *error);

/* The setup lock keeps others from opening the file. False, with errno set, if another has it. */
bool pk_file_try_setup_lock(const struct file_table *file);
void pk_file_release_setup_lock(const struct file_table *file);

/* Fails unless `wanted` is 0 or the size that the file has. */
penstock_status pk_file_check_size(const char *path, uint64_t has, uint64_t wanted,
                                   penstock_error *error);

/* Opens a file's store, or returns the one that this process has open on it already. */
penstock_store *pk_file_open(const struct table_url *url, const struct store_ops *ops,
                             penstock_error *error);
void pk_file_close(struct file_table *file);

/* Gives this process an owner id, unless it has one. A child has none after a fork. */
penstock_status pk_owner_register(struct file_table *file);
void pk_owner_unregister(const struct file_table *file);

/* The id of an owner's process. It is 0 if the owner is gone, and -1 if the owner is alive but its
 * process id cannot be told from here. */
pid_t pk_owner_process(const struct file_table *file, uint32_t owner_id);

/* Whether nobody has an owner id, the caller included. */
bool pk_file_is_unused(const struct file_table *file);

/* Whether another process, or another copy of the library in this one, has an owner id. */
bool pk_file_has_other_users(const struct file_table *file);

/* The process that made a wait for a lock time out, if it still has that lock. Otherwise 0. */
pid_t pk_lock_stuck_process(struct file_table *file);

/* Undoes a dead owner's unfinished change and frees its locks, unless another is doing so. */
void pk_recover_from(struct file_table *file, uint32_t dead_owner);

/* The same for every owner. No process may be using the file. */
void pk_recover_all(struct table *table);

/* Repairs a table whose pages reached the disk at different times. No process may be using it.
 * Returns how many keys it had to move, drop or round up, or -1 if memory runs out. */
int64_t pk_repair(struct table *table);

/* ---- Its clock ------------------------------------------------------------------------------- */

/* Comparing a table's clock with the system's, and setting it by that. */

/* How far the table's clock is ahead of the system's; negative if it is behind. */
int64_t pk_table_clock_error_ns(const struct table *table);

static inline bool clock_is_wrong(int64_t error_ns)
{
    return error_ns > 5 * PENSTOCK_SECOND || error_ns < -5 * PENSTOCK_SECOND;
}

/* Records a table's new clock_offset. False, with errno set, if it cannot. */
typedef bool clock_saver(void *context, uint64_t clock_offset);

/* Sets the clock of a file that is being opened and has no other user. Bans, buckets and logs keep
 * the time that they had left. A window's usage moves to the window of the new time. Returns false,
 * with errno set, if it fails. */
bool pk_table_set_clock(struct table *table, clock_saver *save, void *context);

#endif
