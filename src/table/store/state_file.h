/* Opening a state file, whatever has happened to it. docs/formats.md describes the file. */
#ifndef PENSTOCK_TABLE_STORE_STATE_FILE_H
#define PENSTOCK_TABLE_STORE_STATE_FILE_H

#include "table/table.h"

struct file_opening {
    const char *path;
    uint64_t size_bytes; /* its new ceiling, or 0 */
    bool must_exist;
    bool is_retry;                   /* it does not wait for another process that is opening it */
    const struct shared_file *model; /* if not NULL, a new file gets this one's owner and mode */

    /* For a new file. It is drawn at random unless `has_seed` is set. */
    struct table_seed seed;
    bool has_seed;
    struct hash_key secret; /* unless it is zeros, it replaces the one that is drawn */

    unsigned flags;    /* receives those of penstock_store_flags */
    bool has_imported; /* is set if it went through the keys, which can take long */

    /* After a failure because an older release has the file open, this is that file. The caller
     * closes it. `seed` is then the file's. Otherwise its `fd` is -1. */
    struct shared_file in_older_use;
};

/* The calls that open or close a file must not run in two threads at once, nor during a fork. */
struct table *pk_state_file_open(struct file_opening *opening, penstock_error *error);

/* Frees a table of any kind. The last to close a file marks it as closed. */
void pk_state_file_close(struct table *table);

/* False if the file was emptied, cut or overwritten, so that the mapping cannot be used. */
bool pk_state_file_is_intact(const struct table *table);

/* Removes a file that nobody has open. If `metered` is 0, all in it must have expired. Otherwise
 * its meters must add up to that. */
bool pk_state_file_remove_if_idle(const char *path, uint64_t metered);

/* The ceiling that a file was last given. 0 if it has the default, or is no state file. */
uint64_t pk_state_file_size_option(const char *path);

#endif
