/* The entries of local-first mode. Everything here needs the store's mutex. */
#ifndef PENSTOCK_REDIS_LOCAL_TABLE_H
#define PENSTOCK_REDIS_LOCAL_TABLE_H

#include "algorithm/local_usage.h"

/* One key under one limit. */
struct local_entry {
    uint64_t id; /* the state_id; 0 once the entry is removed */
    uint64_t key_hash, name_hash;
    uint16_t slot;
    bool was_refused;
    unsigned syncs_in_flight; /* charges that are sent and not yet answered */
    uint64_t usage_in_flight; /* the sum of their costs */
    struct rate rate;
    struct local_usage usage; /* this and the ban are on the clock of the Redis that has the key */
    uint64_t banned_until_ns;
    uint64_t touched_ns; /* on clock_ns */
};

struct local_table;

/* Returns NULL without memory. Its pages are touched only as keys arrive. Use free() on it. */
struct local_table *pk_local_table_new(uint32_t capacity);

struct local_entry *pk_local_table_find(struct local_table *table, uint64_t id);

/* Adds an empty entry, touched at `now_ns`. In a full table it replaces an expired entry, or else
 * evicts one. It spares the entries touched at `now_ns`, which belong to the same group. */
struct local_entry *pk_local_table_add(struct local_table *table, uint64_t id, uint64_t now_ns,
                                       bool *evicted);

void pk_local_table_remove(struct local_table *table, struct local_entry *entry);
void pk_local_table_remove_name(struct local_table *table, uint64_t name_hash);

/* Empties the sync queue, and forgets what is unsent or in flight. That usage still counts. */
void pk_local_table_forget_unsent(struct local_table *table);

/* Says when, on clock_ns, the entry will have become the same as a new key's. */
void pk_local_table_set_expiry(struct local_table *table, struct local_entry *entry,
                               uint64_t expires_ns);

/* The entries for the next sync form a queue, in which each is at most once. */
void pk_local_table_enqueue(struct local_table *table, struct local_entry *entry);
size_t pk_local_table_queued(const struct local_table *table);
struct local_entry *pk_local_table_first_queued(struct local_table *table);
void pk_local_table_dequeue(struct local_table *table);

#endif
