/*
 * A file that processes share, and the fcntl locks by which they see each other. It knows nothing
 * of what the file holds. docs/formats.md lists the locked bytes.
 */
#ifndef PENSTOCK_TABLE_FILE_FILE_H
#define PENSTOCK_TABLE_FILE_FILE_H

#include <limits.h>
#include <penstock.h>
#include <sys/stat.h>
#include <sys/types.h>

struct path {
    char text[PATH_MAX + 32];
};

/* PATH.SUFFIX. `pk_path_beside(...).text` lasts to the end of the statement. */
struct path pk_path_beside(const char *path, const char *suffix);

/* With its links followed, as far as that can be done. */
struct path pk_path_resolved(const char *path);

/* Gets the path's entry in its folder to the disk. */
void pk_path_sync_folder(const char *path);

struct shared_file {
    int fd;                /* for reading, writing, mapping and process-wide locks */
    int lock_fd;           /* a second open file description, for its locks; -1 if there is none */
    pid_t lock_fd_process; /* the process that opened `lock_fd` */
    dev_t device;
    ino_t inode;
    bool is_memory; /* it is on no disk, and has no name */
};

/* `flags` are added to those for reading and writing. */
bool pk_file_open(struct shared_file *file, const char *path, int flags, penstock_error *error);
bool pk_file_open_memory(struct shared_file *file, penstock_error *error);

/* It may be called again. A file that was never opened must have -1 for its descriptors. */
void pk_file_close(struct shared_file *file);

/* For a child process that has just been forked. */
void pk_file_after_fork(struct shared_file *file);

/* False if the program has closed `fd`, as a worker does that closes all it has inherited. */
bool pk_file_is_open(const struct shared_file *file);

/* Whether the path is known to lead elsewhere, or nowhere. A worker may have no right to look. */
bool pk_file_has_left(const struct shared_file *file, const char *path);

/* 0 if it cannot be told. */
uint64_t pk_file_size(const struct shared_file *file);

/* EFBIG if this process may write no file so large, which would raise SIGXFSZ. Otherwise 0. */
int pk_file_check_size(uint64_t size);

/* Gives the file disk space up to this size, since a page that found the disk full would raise
 * SIGBUS. Memory is left until it is used. Returns 0 or an errno. */
int pk_file_extend(const struct shared_file *file, uint64_t from, uint64_t size);

/* The same for a copy that has holes. On tmpfs, even reading one needs space. */
int pk_file_fill_holes(const struct shared_file *file);

/* Starts to read all of it from the disk. A mapping would ask for one page at a time. */
void pk_file_read_ahead(const struct shared_file *file);

/* Gives another file this one's owner, group and mode, as far as we may. */
void pk_file_copy_access(const struct shared_file *file, int fd);

/* Fails with a message such as "cannot write FILE: No space left on device". */
bool pk_file_fail(const char *what, const char *path, int cause, penstock_error *error);

/* ---- Locks ---------------------------------------------------------------------------------- */

/* The setup lock keeps others from opening the file. False, with errno set, if another has it. */
bool pk_file_try_setup_lock(const struct shared_file *file);
void pk_file_release_setup_lock(const struct shared_file *file);

/* Marks the file as in use, until this process and all that it forks have closed and unmapped it.
 */
void pk_file_mark_in_use(const struct shared_file *file);

/* Whether anyone has marked it through another `fd`, or has an owner id. */
bool pk_file_is_in_use(const struct shared_file *file);

/* Closes `fd`, which drops our mark unless a relative still has it. `lock_fd` takes its place. */
bool pk_file_drop_mark(struct shared_file *file);

/* An owner id is a process's own for as long as it lives, or until it gives the id up. */
bool pk_file_claim_owner_id(const struct shared_file *file, uint32_t id);
void pk_file_release_owner_id(const struct shared_file *file, uint32_t id);

/* The process that has one of `count` ids, or any id from `first` on if `count` is 0. It is 0 if
 * there is none, and -1 if its process id cannot be told from here. */
pid_t pk_file_owner(const struct shared_file *file, uint32_t first, uint32_t count);

#endif
