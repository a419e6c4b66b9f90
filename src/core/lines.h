/*
 * The lines in which a store's waiters stand, one for each key and limit that has any.
 *
 * A waiter for a group stands only in the lines that have held it up. Were it to stand in all of
 * them, a client stuck on its own limit would block everyone on a site-wide one. Lines are ordered
 * by ticket and a waiter defers only to older ones, so there are no cycles.
 */
#ifndef PENSTOCK_CORE_LINES_H
#define PENSTOCK_CORE_LINES_H

#include <penstock.h>
#include <stdatomic.h>

#include "base/numbers.h"

/* One check of a waiter, as the lines see it. */
struct place {
    uint64_t ticket;
    penstock_wake *wake;
    void *context;
    struct line *line; /* NULL while it stands in none */
    struct place *before, *after;
    uint64_t cost;
    uint64_t cost_ahead; /* when it joined */
    uint64_t cost_left;  /* the line's, when it joined */
    uint64_t outrun;     /* how often it was first, and found the room gone */
    int64_t due_ns;      /* when the head of a line expects to pass */
};

/* A key under one limit. */
struct line_id {
    uint64_t key_hash;
    int64_t period_ns;
    penstock_algorithm algorithm;
};

struct line {
    struct line_id id;
    struct line *next_in_chain;
    struct place *first, *last;
    uint128 cost;
    uint64_t cost_left; /* of all that have left with others behind them; it stops at its top */
};

struct lines {
    struct line **chains; /* allocated for the first waiter that has to wait */
    _Atomic uint64_t tickets;
    _Atomic uint64_t waiters; /* those between lines included */
    _Atomic uint64_t changes; /* counts wake-ups, for the waiters that were between lines */
};

/* These need the store's mutex. */

/* Names the line for a key, given its limiter_hash. */
struct line_id pk_line_id(const penstock_limiter *limiter, uint64_t key_hash);

/* The key's line if an older waiter than `place` heads it, else NULL. */
struct line *pk_lines_ahead(struct lines *lines, struct line_id id, const struct place *place);

/* What the older waiters in a line will spend, at least. It is exact unless younger ones have left
 * from the middle, or older ones have joined. */
uint64_t pk_line_cost_ahead(const struct line *line, const struct place *place);

/* Moves a waiter to the key's line. False without memory. */
bool pk_lines_join(struct lines *lines, struct line_id id, struct place *place, uint64_t cost);

/* Takes a waiter out of its line, if any, and wakes the one whose turn it then is. */
void pk_lines_leave(struct lines *lines, struct place *place);

/* These take the mutex themselves. */
void pk_lines_wake_after(penstock_store *store, penstock_operation operation,
                         const penstock_check *checks, size_t count);
void pk_lines_wake_all(penstock_store *store);

void pk_lines_free(struct lines *lines);

#endif
