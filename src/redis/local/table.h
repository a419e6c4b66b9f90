/*
 * The local table: the entries of one machine for one Redis. It is a file that the machine's
 * processes map, or else memory that a process shares with those that it forks.
 *
 *   header | buckets | slots
 *
 * A key's entries under one name are in one chain. Those that have work for Redis are also in a
 * queue. The file grows at its end, as far as it needs to.
 *
 * One lock guards it all. A slot is copied to the undo log before it changes, so whatever is done
 * between a lock and a commit happens whole or not at all. When a process dies with the lock, and
 * when the first process opens the file, the links are made anew from the entries that are sound.
 */
#ifndef PENSTOCK_REDIS_LOCAL_TABLE_H
#define PENSTOCK_REDIS_LOCAL_TABLE_H

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "redis/local/entry.h"

enum {
    UNDO_MAX = 4 * PENSTOCK_GROUP_MAX,
    BLOCK_SLOTS = 64,
    EXPIRY_HINTS = 2048,
    WIPES_MAX = 16,
    SERVERS_MAX = 128,
};

/* Slots are numbered from 1. */
struct local_slot {
    _Alignas(256) struct local_entry entry;
    uint32_t checksum;    /* of the entry */
    uint32_t next;        /* in its chain, or among the free slots */
    uint32_t next_queued; /* 0 unless it is queued; the last has its own number */
};

/* A limiter's name, or everything if the hash is 0, was cleared on purpose. */
struct wipe {
    uint64_t name_hash, time_ns;
};

/* What the last heartbeat said of the Redis that has a marker. */
struct known_server {
    uint64_t marker, identity;
    int64_t evictions;
};

/* What the machine knows apart from its entries. Times are on the wall clock. */
struct local_facts {
    uint64_t contact_ns;   /* when the deliberate acts were last read */
    uint64_t forgotten_ns; /* what was known before this may not be put back */
    uint64_t acts_identity, last_act;
    uint32_t heartbeats_sent, acts_read_by; /* the numbers of heartbeats that read them */
    uint64_t synced_ns;                     /* in local-first mode */
    uint64_t last_call;                     /* for the numbers of calls */
    uint64_t verify_after_ns;               /* see local_acts.c */
    uint64_t past_bans_debt_ns;             /* when it is paid off; see local_state.h */
    uint64_t accounts_debt_ns;              /* likewise; see meter.c */
    bool wants_verifying;
    bool wants_flush; /* the disk lacks something that Redis lacks too */
    uint8_t verified_in_a_row;
    uint32_t next_audited;
    struct wipe wipes[WIPES_MAX]; /* on Redis's clock */
    struct known_server servers[SERVERS_MAX];
};

struct local_header {
    char magic[8];
    uint32_t bucket_count; /* a power of two */
    uint32_t slot_count;   /* that the file has room for */
    union {
        pthread_mutex_t mutex;
        char mutex_room[112];
    };
    uint32_t slots_used; /* no later slot has ever been handed out */
    uint32_t first_free;
    uint32_t evictable; /* entries, which the capacity is for */
    uint32_t first_queued, last_queued, queued;
    uint32_t next_victim, victim_rank, next_hint;
    /* No entry expires before these: in the whole table, and in every EXPIRY_HINTS-th block. */
    uint64_t earliest_expiry_ns, expiry_hints[EXPIRY_HINTS];
    struct local_facts facts;
    _Atomic uint32_t undo_count;
    uint32_t undo_numbers[UNDO_MAX];
    _Alignas(4096) struct local_slot undo[UNDO_MAX];
};

_Static_assert(sizeof(struct local_slot) == 256, "a slot must not straddle two sectors of a disk");

/* A process's view of the table. */
struct local_table {
    struct local_header *header;
    uint32_t *buckets;
    struct local_slot *slots;
    uint32_t bucket_count;
    uint32_t reach;             /* how many slots are mapped */
    uint32_t capacity;          /* of entries that may be evicted */
    uint64_t now_ns;            /* Redis's time, as of the lock */
    bool is_stuck;              /* the last wait for the lock was in vain */
    uint64_t grow_after_ns;     /* on clock_ns */
    uint64_t evictions, losses; /* by this process; a loss is an eviction of something unsent */
    int fd;
    int grants_fd; /* -1 if the copy of the grants has no file; it stays until the table closes */
    ino_t inode;
    char path[PATH_MAX];           /* empty for memory */
    penstock_error problem;        /* why its file is not used */
    penstock_error growth_problem; /* whoever reports it clears it */
};

/* ---- The file -------------------------------------------------------------------------------- */

/* Opens the file at `path`. If that is NULL or cannot be used, the table is in memory. Returns
 * false only if that fails too. Close the table either way. */
bool pk_local_open(struct local_table *table, const char *path, bool may_create, uint32_t capacity);
void pk_local_close(struct local_table *table);

/* Moves to memory if the file has been cut short. The store's threads call this before they use the
 * table, so that an idle process such as nginx's master gets no SIGBUS. Call it without the lock.
 */
void pk_local_check_file(struct local_table *table);

static inline size_t local_file_size(uint32_t bucket_count, uint32_t slot_count)
{
    return sizeof(struct local_header) + bucket_count * sizeof(uint32_t) +
           slot_count * sizeof(struct local_slot);
}

/* Gives the file its blocks up to this size, so that a full disk is an error and not a signal.
 * Returns 0 or an errno. */
int pk_local_allocate(const struct local_table *table, size_t from, size_t size);

/* ---- The grants ------------------------------------------------------------------------------ */

/* What changes whenever a topic does. All zeros is one that does not exist. */
struct topic_header {
    uint64_t generation, summary_bytes, appended_bytes;
};

/* The grants as they were last read, for an outage and for putting back. The local table's file has
 * a copy beside it, which outlasts the process. */
struct grants_copy {
    struct topic_header header;
    uint64_t read_ns; /* on the wall clock; 0 if there is no copy */
    char *bytes;
};

/* These take the table's `grants_fd`, and need no lock. */
void pk_grants_copy_load(struct grants_copy *copy, int fd);
void pk_grants_copy_save(const struct grants_copy *copy, int fd);

/* ---- Entries --------------------------------------------------------------------------------- */

/* Returns false if a stopped process holds the lock. All the calls below need the lock. */
bool pk_local_lock(struct local_table *table, uint64_t now_ns);
void pk_local_unlock(struct local_table *table);

/* Makes the changes so far stand. An entry must be edited again before it is changed again. */
void pk_local_commit(struct local_table *table);

/* The entries with this key and name, one by one. Start with NULL; it gives NULL at the end. */
const struct local_entry *pk_local_next(const struct local_table *table, uint64_t key_hash,
                                        uint64_t name_hash, const struct local_entry *previous);

const struct local_entry *pk_local_find(const struct local_table *table, struct entry_id id);

/* For a walk over the whole table, from 1 on. NULL past the end; the entry may be free. */
const struct local_entry *pk_local_at(const struct local_table *table, uint32_t number);

/* Allows an entry to be changed. The commit queues it if it then has work. NULL gives NULL. */
struct local_entry *pk_local_edit(struct local_table *table, const struct local_entry *entry);

/* Edits the entry with this id, which is added if need be. That may evict another, but none that is
 * being edited. Returns NULL if there is no room at all. */
struct local_entry *pk_local_obtain(struct local_table *table, struct entry_id id, bool is_lasting);

void pk_local_remove(struct local_table *table, const struct local_entry *entry);

/* Takes the first entry off the queue, and edits it. Returns NULL if it has been removed, or if the
 * queue is empty. */
struct local_entry *pk_local_dequeue(struct local_table *table);

/* Undoes what was not committed, and makes the links anew. */
void pk_local_rebuild(struct local_table *table);

#endif
