/* The descriptors that this copy of the library has of a state file. Every call here but the two
 * queries needs the mutex of the list of open files. */
#ifndef PENSTOCK_STORE_DESCRIPTORS_H
#define PENSTOCK_STORE_DESCRIPTORS_H

#include <penstock.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <sys/types.h>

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

#endif
