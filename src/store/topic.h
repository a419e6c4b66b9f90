/* A table's topics. Each is a file: beside the state file, or else one that has no name. */
#ifndef PENSTOCK_STORE_TOPIC_H
#define PENSTOCK_STORE_TOPIC_H

#include "core/topic.h"
#include "store/table.h"

extern const struct topic_ops pk_table_topics;

/* All of a process's handles on one topic share this, and it lasts as long as the store. */
struct topic_file {
    char name[TOPIC_NAME_BYTES];
    int fd;       /* -1 until it could be opened; changed under the table's topic_lock */
    pid_t opener; /* a private table's child must not write to its parent's file */
    struct topic_file *next;
};

/* Finds or adds the entry for a name. NULL without memory. */
struct topic_file *pk_topic_file_for(struct table *table, const char *name);

/* Opens the file unless it is open, and again if it has been removed or renamed. Needs the
 * topic_lock. */
penstock_status pk_topic_file_open(const struct table *table, struct topic_file *file,
                                   penstock_error *error);

/* Fails with a message that names the file. */
penstock_status pk_topic_file_fail(const struct table *table, const struct topic_file *file,
                                   penstock_status status, const char *cause,
                                   penstock_error *error);

void pk_topic_files_close(struct table *table);

#endif
