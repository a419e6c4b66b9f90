/* A table in a file, shared by processes. docs/file-format.md describes the format. */
#ifndef PENSTOCK_STORE_FILE_H
#define PENSTOCK_STORE_FILE_H

#include <sys/queue.h>
#include <sys/types.h>

#include "store/descriptors.h"
#include "store/open.h"
#include "store/table.h"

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

#endif
