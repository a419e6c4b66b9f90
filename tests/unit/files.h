/* What the tests of state files and of the table's insides share. */
#ifndef PENSTOCK_TESTS_FILES_H
#define PENSTOCK_TESTS_FILES_H

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "table/limiter.h"

#include "support.h"

static inline struct table *table_in(penstock_store *store)
{
    return ((struct table_store *)store)->table;
}

static inline struct table *table_under(penstock_limiter *limiter)
{
    return table_in(limiter->store);
}

/* Recovers from dead processes, and checks the keys and all that the table has counted of them. */
void assert_sound(struct table *table);

/* The state file of the present test. It goes when the next starts, with those beside it. */
extern char path[64];
void new_path(void);

penstock_store *try_file(const char *query, penstock_error *error);
penstock_limiter *open_in_file(const char *query, const char *name, const char *limit);

struct file_image {
    size_t size;
    _Alignas(64) char bytes[4 << 20];
};

void read_file(struct file_image *image);
void write_file(const struct file_image *image);
void reseal(struct file_image *image);
void as_after_a_reboot(struct file_image *image);

static inline struct table_header *header_in(struct file_image *image)
{
    return (struct table_header *)image->bytes;
}

/* A child that outlives its test ends by itself. */
pid_t start_child(void);

/* Minus the signal, if one has ended it. */
int exit_status(pid_t child);
void kill_child(pid_t child);

/* A child calls this once it is at work. A kill that was timed from the fork could come before any
 * work is done, on a busy machine or under an emulator. */
void die_within(uint64_t us, uint64_t seed);

#endif
