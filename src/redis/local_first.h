/*
 * Local-first mode, which the URL's `sync` turns on. A process decides from its own entries. At
 * every sync, each entry that was touched sends what it has admitted as a charge, and the reply
 * brings the entry up to date. An entry runs on the clock of the Redis that has its key, so that
 * all processes' windows line up. The arithmetic is in limit/local_usage.h.
 *
 * Everything here needs the store's mutex, apart from pk_local_first_run.
 */
#ifndef PENSTOCK_REDIS_LOCAL_FIRST_H
#define PENSTOCK_REDIS_LOCAL_FIRST_H

#include "limit/local_usage.h"
#include "redis/dispatch.h"

/* ---- The local table ------------------------------------------------------------------------- */

/* The entries of local-first mode. Everything here needs the store's mutex. */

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

/* ---- Deciding locally ------------------------------------------------------------------------ */

struct local_first {
    struct dispatcher *dispatcher;
    struct local_table *table; /* NULL in exact mode, where none of these calls may be made */
    uint64_t degraded;         /* decisions that it made during an outage */
    uint64_t evictions;
};

/* Sets the request's decisions and returns true, if it can be decided here. If it cannot, this
 * sends what is unsent for its keys, so that Redis has counted that when it gets the request. */
bool pk_local_first_answer(struct local_first *local, struct redis_request *request);

/* Applies a ban, an unban or a reset to the entries, when it could not be sent to Redis. */
void pk_local_first_apply_offline(struct local_first *local, const struct redis_request *request);

/* Sends every entry that was touched. It may release the mutex between batches. */
void pk_local_first_sync(struct local_first *local);

/* The thread that syncs until the store closes. It takes the struct local_first. */
void *pk_local_first_run(void *argument);

/* For the dispatcher's `on_finish`: updates the entries from a request's results. */
void pk_local_first_on_finish(void *context, const struct redis_request *request);

#endif
