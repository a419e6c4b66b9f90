/*
 * The lines in which a store's waiters stand, one for each key and limit that has any.
 *
 * A waiter for a group stands only in the lines that have held it up. Were it to stand in all of
 * them, a client stuck on its own limit would block everyone on a site-wide one. Lines are ordered
 * by ticket and a waiter defers only to older ones, so there are no cycles.
 */
#ifndef PENSTOCK_CORE_WAIT_QUEUE_H
#define PENSTOCK_CORE_WAIT_QUEUE_H

#include <penstock.h>
#include <stdatomic.h>

#include "base/numbers.h"

/* One check of a waiter, as the lines see it. */
struct queue_entry {
    uint64_t key_hash; /* its limiter_hash */
    uint64_t sequence; /* of its waiter: lower for an older one */
    penstock_wake *wake;
    void *context;
    struct wait_queue *queue; /* NULL while it stands in none */
    struct queue_entry *before, *after;
    uint64_t cost;
    uint64_t cost_ahead;      /* when it joined */
    uint64_t cost_departed;   /* the line's, when it joined */
    uint64_t times_overtaken; /* how often it was first, and found the room gone */
    int64_t due_ns;           /* when the head of a line expects to pass */
};

/* A key under one limit. */
struct wait_queue_id {
    uint64_t key_hash;
    int64_t period_ns;
    penstock_algorithm algorithm;
};

struct wait_queue {
    struct wait_queue_id id;
    struct wait_queue *next_in_chain;
    struct queue_entry *first, *last;
    uint128 cost;
    uint64_t cost_departed; /* of all that have left with others behind them; it stops at its top */
};

struct wait_queues {
    struct wait_queue **chains; /* allocated for the first waiter that has to wait */
    _Atomic uint64_t next_sequence;
    _Atomic uint64_t waiters;    /* those between lines included */
    _Atomic uint64_t wake_count; /* counts wake-ups, for the waiters that were between lines */
};

/* These need the store's mutex. */

/* Names the line for a key, given its limiter_hash. */
struct wait_queue_id pk_wait_queue_id(const penstock_limiter *limiter, uint64_t key_hash);

/* The key's line if an older waiter than `entry` heads it, else NULL. */
struct wait_queue *pk_wait_queue_ahead(struct wait_queues *queues, struct wait_queue_id id,
                                       const struct queue_entry *entry);

/* What the older waiters in a line will spend, at least. It is exact unless younger ones have left
 * from the middle, or older ones have joined. */
uint64_t pk_wait_queue_cost_ahead(const struct wait_queue *queue, const struct queue_entry *entry);

/* Moves a waiter to the key's line. False without memory. */
bool pk_wait_queue_join(struct wait_queues *queues, struct wait_queue_id id,
                        struct queue_entry *entry, uint64_t cost);

/* Takes a waiter out of its line, if any, and wakes the one whose turn it then is. */
void pk_wait_queue_leave(struct wait_queues *queues, struct queue_entry *entry);

/* These take the mutex themselves. */
void pk_wait_queues_wake_keys(penstock_store *store, const penstock_check *checks, size_t count);
void pk_wait_queues_wake_all(penstock_store *store);

void pk_wait_queues_free(struct wait_queues *queues);

#endif
