/* What a local-first node knows of its keys. Everything here needs the store's mutex. */
#ifndef PENSTOCK_REDIS_LOCAL_TABLE_H
#define PENSTOCK_REDIS_LOCAL_TABLE_H

#include "algorithm/algorithm.h"

/* One key under one limit: the fleet's use as Redis last told it, plus what this node has admitted
 * since. */
struct local_entry {
    uint64_t id; /* the state_id; 0 once it is removed */
    uint64_t key_hash, name_hash;
    uint16_t slot;
    bool was_refused;
    unsigned syncs;   /* under way */
    uint64_t syncing; /* the use that they carry */
    struct rate rate;

    /* These times are on the clock of the Redis that has the key. */
    union {
        struct token_bucket bucket;
        struct fixed_window window;
        struct sliding_counter counter;
    };
    uint64_t banned_until_ns;
    uint64_t unsent, unsent_since_ns;
    uint64_t unsent_before; /* a sliding counter's, from the previous window */

    uint64_t touched_ns; /* on clock_ns */
};

struct local_table;

/* NULL without memory. Its pages are touched only as keys come. free() releases it. */
struct local_table *pk_local_table_new(uint32_t capacity);

struct local_entry *pk_local_table_find(struct local_table *table, uint64_t id);

/* Adds an empty entry that was touched at `now_ns`. In a full table it replaces one that has
 * expired or, if none has, evicts one, but not one that was touched at `now_ns`. */
struct local_entry *pk_local_table_add(struct local_table *table, uint64_t id, uint64_t now_ns,
                                       bool *evicted);

void pk_local_table_remove(struct local_table *table, struct local_entry *entry);
void pk_local_table_remove_name(struct local_table *table, uint64_t name_hash);

/* Says when, on clock_ns, the entry will have become the same as a new key's. */
void pk_local_table_set_expiry(struct local_table *table, struct local_entry *entry,
                               uint64_t expires_ns);

/* The entries for the next sync form a queue, in which each is at most once. */
void pk_local_table_enqueue(struct local_table *table, struct local_entry *entry);
size_t pk_local_table_queued(const struct local_table *table);
struct local_entry *pk_local_table_first_queued(struct local_table *table);
void pk_local_table_dequeue(struct local_table *table);

#endif
