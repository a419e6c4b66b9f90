/*
 * The store that is built on a table: in private memory, in shared memory, or in a state file.
 *
 * A store whose file cannot be used counts in a standby table, and keeps trying the file. When that
 * opens again, the standby's counts are added to it.
 */
#ifndef PENSTOCK_TABLE_STORE_STORE_H
#define PENSTOCK_TABLE_STORE_STORE_H

#include <limits.h>
#include <sys/queue.h>

#include "table/limiter.h"

enum shortage {
    SHORTAGE_EVICTIONS,
    SHORTAGE_MERGES,
    SHORTAGE_DECLINED_KEYS,
    SHORTAGE_DECLINED_BANS,
    SHORTAGE_DECLINED_LEASES,
    SHORTAGE_KINDS
};

/* What this process last saw of one of the table's counters. */
struct shortage_watch {
    _Atomic uint64_t count;
    _Atomic uint64_t recent_until_ns; /* on clock_ns */
};

struct local_store {
    struct table_store base;
    char *path;     /* of its state file, resolved; otherwise NULL */
    unsigned flags; /* see penstock_store_flags */
    struct shortage_watch shortages[SHORTAGE_KINDS];

    /* Under the store's mutex. */
    penstock_error standby_cause;
    struct topic_file *topic_files;
    penstock_store *fallback; /* for limiters that count locally while a lock is stuck */

    /* Under the mutex of the list of shared stores. */
    LIST_ENTRY(local_store) link;
    dev_t device;
    ino_t inode;
    uint64_t next_return_ns; /* on clock_ns; until then its upkeep imports nothing */
};

/* Takes the table over. NULL, with the table freed, if memory runs out. */
struct local_store *pk_store_new(const struct store_ops *ops, struct table *table, const char *path,
                                 penstock_error *error);

/* ---- URLs ----------------------------------------------------------------------------------- */

struct table_url {
    char path[PATH_MAX]; /* empty for memory */
    uint64_t size_bytes; /* 0 if it gives none */
};

bool pk_table_url_parse(const char *text, struct table_url *url, penstock_error *error);

/* ---- Stores that processes share ------------------------------------------------------------ */

/* A file that this process has open already gives the same store again. */
struct local_store *pk_store_open_file(const struct store_ops *ops, const struct table_url *url,
                                       const penstock_store_options *options,
                                       penstock_error *error);
struct local_store *pk_store_open_shared(const struct store_ops *ops, uint64_t size_bytes,
                                         penstock_error *error);
bool pk_store_remove_if_idle(const char *path, uint64_t metered);

void pk_store_free_tables(struct local_store *store);

/* The store's table, having made sure that touching it raises no signal. It costs a system call. */
struct table *pk_store_checked_table(struct local_store *store);

/* As struct table_store describes it. */
void pk_store_upkeep(struct table_store *base);

/* ---- Listing --------------------------------------------------------------------------------- */

/* As struct store_ops describes them. */
bool pk_store_list(penstock_limiter *limiter, entry_visitor *visit, void *context,
                   penstock_error *error);
extern const struct meter_ops pk_table_meters;

/* ---- Problems ------------------------------------------------------------------------------- */

/* As struct store_ops describes it. */
void pk_store_check_health(penstock_store *base);

static inline void count_shortages(const struct table *table, uint64_t counts[SHORTAGE_KINDS])
{
    penstock_stats stats = {0};
    pk_table_stats(table, &stats);
    counts[SHORTAGE_EVICTIONS] = stats.evictions;
    counts[SHORTAGE_MERGES] = stats.merges;
    counts[SHORTAGE_DECLINED_KEYS] = stats.overflows;
    counts[SHORTAGE_DECLINED_BANS] = stats.declined_bans;
    counts[SHORTAGE_DECLINED_LEASES] = stats.declined_leases;
}

/* ---- Topics --------------------------------------------------------------------------------- */

/* Each topic is a file: beside the state file, or else one that has no name. */
extern const struct topic_ops pk_table_topics;

/* All of a process's handles on one topic share this, and it lasts as long as the store. */
struct topic_file {
    char name[TOPIC_NAME_BYTES];
    int fd;       /* -1 until it could be opened; changed under the table's topic_lock */
    pid_t opener; /* a private table's child must not write to its parent's file */
    struct topic_file *next;
};

/* The topics of a file that the store cannot use belong to those who can. */
static inline bool store_may_write_topics(const struct local_store *store,
                                          const struct table *table)
{
    return !table->is_standby && !(store->flags & PENSTOCK_STORE_IS_COPY);
}

/* Finds or adds the entry for a name. NULL without memory. */
struct topic_file *pk_topic_file_for(struct local_store *store, const char *name);

/* Opens the file unless it is open, and again if it has been removed or renamed. A store that may
 * not write it does not create it either, and then leaves `fd` at -1. Needs the topic_lock. */
bool pk_topic_file_open(const struct local_store *store, const struct table *table,
                        struct topic_file *file, penstock_error *error);

/* Fails with a message that names the file. */
bool pk_topic_file_fail(const struct local_store *store, const struct topic_file *file,
                        penstock_status status, const char *cause, penstock_error *error);

/* Carries out a call on a stream whose file has been opened. Needs the topic_lock. */
bool pk_stream_call(const struct local_store *store, const struct table *table,
                    const struct topic_file *file, struct topic_call *call, bool is_durable,
                    penstock_error *error);

void pk_topic_files_close(struct local_store *store);

#endif
