/*
 * For a host whose workers each reload by themselves: see `is_prefork` in penstock-rules.h.
 *
 * A worker that is forked later has only its master's rules, and the files may be wrong by then. So
 * a worker that loads new files also puts a copy of them into shared memory. A process whose rules
 * are older than that copy loads it in place of the files.
 *
 * One thread of a process at a time makes these calls.
 */
#ifndef PENSTOCK_RULES_FILE_COPIES_H
#define PENSTOCK_RULES_FILE_COPIES_H

#include <stdio.h>

#include "rules/watch.h"

/* Which state of the files a load has read. */
struct files_read {
    uint64_t stamp; /* as in struct watch */
    uint64_t at_ns; /* on clock_ns */
};

/* All zeros is ready for the first load. */
struct file_copies {
    /* Each of these is a series of files, with their paths. */
    struct buffer rules_file; /* as the first load found it */
    struct buffer named_files;

    enum {
        COPIES_UNUSED,
        COPIES_RECORDING,
        COPIES_REPLAYING
    } mode;                 /* of `named_files` */
    struct buffer *growing; /* gets the file that is being read; may be NULL */
    size_t growing_at;      /* where that file starts in it */

    struct files_read loading, in_force;
    uint64_t seen_generation;
    struct shared_copy *shared; /* NULL until file_copies_share */
    int fds[2];
};

/* For the loader: opens the copy of a file, or else the file. NULL with errno on failure. */
FILE *file_copies_open(struct file_copies *copies, const char *path, struct watch *watch);

/* For the loader: takes the next bytes of that file. Returns false without memory. */
bool file_copies_add(struct file_copies *copies, struct text bytes);

/* Call it before the fork. Returns false with errno on failure. */
bool file_copies_share(struct file_copies *copies);

/* Whether another process has shared a copy that is newer than the rules in force. If so, loads
 * read that copy until file_copies_end_load. */
bool file_copies_fetch(struct file_copies *copies);

/* Call these around a reload. The second shares the files that were read, unless another process
 * has been quicker, and returns false with errno if it cannot. */
void file_copies_begin_load(struct file_copies *copies);
bool file_copies_put_in_force(struct file_copies *copies, struct watch *watch);
void file_copies_end_load(struct file_copies *copies);

void file_copies_free(struct file_copies *copies);

#endif
