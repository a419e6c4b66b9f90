/*
 * The queues of a store's waiters. There is one for each key and limit that has a waiter.
 *
 * A waiter for a group joins only the queues of the checks that have delayed it. If it joined all
 * of them, a client that waits on its own limit would block everyone on a site-wide limit.
 *
 * Queues are ordered by the waiters' age, and a waiter defers only to older ones. So waiters cannot
 * deadlock.
 */
#ifndef PENSTOCK_CORE_WAIT_QUEUE_H
#define PENSTOCK_CORE_WAIT_QUEUE_H

#include <penstock.h>
#include <stdatomic.h>

#include "base/numbers.h"

/* One check of a waiter. */
struct queue_entry {
    uint64_t key_hash; /* its limiter_hash */
    uint64_t sequence; /* of its waiter: lower for an older one */
    penstock_wake *wake;
    void *context;
    struct wait_queue *queue; /* NULL while it is in none */
    struct queue_entry *before, *after;
    uint64_t cost;
    uint64_t cost_ahead;      /* when it joined */
    uint64_t cost_departed;   /* the queue's, when it joined */
    uint64_t times_overtaken; /* how often it came first, and found that others had taken */
    int64_t due_ns;           /* when its waiter expects to pass */
};

/* A key under one limit. */
struct wait_queue_id {
    uint64_t key_hash;
    uint64_t period_ns;
    penstock_algorithm algorithm;
};

struct wait_queue {
    struct wait_queue_id id;
    struct wait_queue *next_in_chain;
    struct queue_entry *first, *last;
    uint128 cost;
    uint64_t cost_departed; /* of entries that left with others behind them; saturates */
};

struct wait_queues {
    struct wait_queue **chains; /* allocated for the first waiter that has to wait */
    _Atomic uint64_t next_sequence;
    _Atomic uint64_t waiters;    /* all of them, whether in a queue or not */
    _Atomic uint64_t wake_count; /* lets a waiter in no queue see that it missed a wake-up */
};

/* These need the store's mutex. */

/* `key_hash` is the key's limiter_hash. */
struct wait_queue_id pk_wait_queue_id(const penstock_limiter *limiter, uint64_t key_hash);

/* The queue with this id, if its first waiter is older than `entry`. Otherwise NULL. */
struct wait_queue *pk_wait_queue_ahead(struct wait_queues *queues, struct wait_queue_id id,
                                       const struct queue_entry *entry);

/* A lower bound on what the older waiters in a queue will spend. It is exact unless, since `entry`
 * joined, a younger waiter has left from the middle or an older one has joined. */
uint64_t pk_wait_queue_cost_ahead(const struct wait_queue *queue, const struct queue_entry *entry);

/* Moves an entry to the queue with this id. Returns false if memory runs out. */
bool pk_wait_queue_join(struct wait_queues *queues, struct wait_queue_id id,
                        struct queue_entry *entry, uint64_t cost);

/* Takes an entry out of its queue, if it is in one. If it was first, this wakes the next. */
void pk_wait_queue_leave(struct wait_queues *queues, struct queue_entry *entry);

/* These take the mutex themselves. */
void pk_wait_queues_wake_keys(penstock_store *store, const penstock_check *checks, size_t count);
void pk_wait_queues_wake_all(penstock_store *store);

void pk_wait_queues_free(struct wait_queues *queues);

#endif
