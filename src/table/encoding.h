/*
 * How usage and leases are kept in a slot's state.
 *
 *                    until_ns                    value
 *   token bucket     full_ns                     excess
 *   fixed window     the window's end            used
 *   sliding counter  the next window's end       current and previous, 23 bits each, or a chunk
 *   sliding log      the newest entry's expiry   that entry's cost, or the first of its chunks
 *   leases           the last one's expiry       that lease's id, or the first of their chunks
 *
 * This module and the fast path are the only parts of the table that tell algorithms apart.
 */
#ifndef PENSTOCK_TABLE_ENCODING_H
#define PENSTOCK_TABLE_ENCODING_H

#include "table/slots.h"

/* ---- Usage ---------------------------------------------------------------------------------- */

enum {
    COUNTER_BITS = 23,
    /* In a state, this means "at least the count". The true number needed a chunk, and got none. */
    COUNTER_FULL = (1 << COUNTER_BITS) - 1,
};

/* For a state without a chunk. */
static inline struct sliding_counter counter_in(const struct rate *rate, uint64_t until_ns,
                                                uint64_t value)
{
    return (struct sliding_counter){sub_floored(until_ns, rate->period_ns), value & COUNTER_FULL,
                                    value >> COUNTER_BITS};
}

static inline uint64_t counter_value(struct sliding_counter counter)
{
    return min_u64(counter.previous, COUNTER_FULL) << COUNTER_BITS |
           min_u64(counter.current, COUNTER_FULL);
}

/* Decodes a state, which may have been written under another count. NULL stands for a new key. */
void pk_state_read(struct usage *usage, const struct table *table, const struct rate *rate,
                   const struct state *state, uint64_t now_ns);

/* Writes the decision for a cost on a key that has a state and no ban. */
void pk_state_report(const struct table *table, const struct rate *rate, const struct state *state,
                     uint64_t now_ns, uint64_t cost, penstock_decision *decision);

/* Whether spending this much could need a new chunk. */
bool pk_state_needs_chunk(const struct usage *usage, uint64_t cost);

/* The state that a usage was read from, and all that is needed to overwrite it. */
struct state_writer {
    const struct change *change;
    uint32_t stripe, limit_index;
    struct state *state;
};

/* `due_ns` is the time now, or when a waiter became due. After these, read `usage` again. */
void pk_state_spend(struct state_writer writer, struct usage *usage, uint64_t cost,
                    uint64_t due_ns);
void pk_state_refund(struct state_writer writer, struct usage *usage, uint64_t cost,
                     uint64_t taken_ns);

/* Writes the usage back, under the writer's own limit and without expired entries. */
void pk_state_rewrite(struct state_writer writer, struct usage *usage);

/* About how much a key has used. This only ranks keys, so floating point will do. */
static inline double state_estimate_usage(const struct table *table, const struct state *state,
                                          uint64_t now_ns)
{
    const struct limit_record *limit = limit_of(table, state);
    const struct chunk *chunk = state->chunked ? chunk_at(chunks_of(table), state->value) : NULL;
    if (state->until_ns <= now_ns)
        return 0;
    double periods_left =
        (double)(int64_t)(state->until_ns - now_ns) / (double)(int64_t)limit->period_ns;
    if (limit->algorithm_id == TOKEN_BUCKET)
        return periods_left * (double)(int64_t)limit->count;
    if (limit->algorithm_id != SLIDING_COUNTER)
        return (double)(int64_t)(chunk ? chunk->used : state->value);
    double current = (double)(chunk ? chunk->entries[0].cost : state->value & COUNTER_FULL);
    double previous =
        (double)(chunk ? chunk->entries[1].cost : (uint64_t)state->value >> COUNTER_BITS);
    return periods_left > 1 ? current + previous * (periods_left - 1) : current * periods_left;
}

/* ---- Windows, when the wall clock steps ----------------------------------------------------- */

/*
 * A step that is shorter than the period leaves a key's usage in the window that it was counted in.
 * After a longer one, that window says nothing, and the usage is carried to the window of the new
 * time. Only a limiter knows its zone and billing day. So a fixed window is just marked, by an odd
 * end from which the time of the step follows.
 */
static inline bool window_is_carried(uint64_t until_ns)
{
    return until_ns % 2;
}

/* Longer than any calendar window of this period. */
static inline uint64_t carried_ns(uint64_t period_ns)
{
    return period_ns + period_ns / 8;
}

/* The `until_ns` that a state of usage has after the clock's latest step. */
uint64_t pk_state_until_after_step(const struct limit_record *limit, uint64_t until_ns,
                                   const struct wall_clock *clock);

static inline uint64_t window_phase_ns(int64_t shift_ns, uint64_t period_ns)
{
    return (uint64_t)(shift_ns % (int64_t)period_ns + (int64_t)period_ns) % period_ns;
}

/* ---- Sliding logs --------------------------------------------------------------------------- */

/* The functions that write take an up-to-date view of the log. They change the state without saving
 * it in the journal, so pass a copy or save it first. */

/* The view of all the entries that a state holds, expired or not. */
static inline struct sliding_log log_view(const struct table *table, const struct state *state)
{
    struct sliding_log log = {.area = chunks_of(table)};
    if (!state->chunked) {
        log.used = state->value;
        log.only = (struct log_entry){state->until_ns, state->value};
        return log;
    }
    const struct chunk *first = chunk_at(log.area, state->value);
    log.used = first->used;
    log.oldest = (struct log_position){(uint32_t)state->value, first->begin};
    log.newest =
        (struct log_position){first->previous, chunk_at(log.area, first->previous)->end - 1U};
    return log;
}

/* Whether one more entry would need a new chunk. */
static inline bool log_is_full(const struct sliding_log *log)
{
    return log->used && (!log->newest.chunk || log->newest.index + 1 >= CHUNK_ENTRIES);
}

/* Drops the entries that the view leaves out. */
void pk_log_trim(const struct change *change, uint32_t stripe, struct state *state,
                 const struct sliding_log *log);

void pk_log_append(const struct change *change, uint32_t stripe, struct state *state,
                   const struct sliding_log *log, struct log_entry entry);

/* Takes up to `cost` off the entry with this expiry, or off the newest ones with MOST_RECENT. */
void pk_log_refund(const struct change *change, uint32_t stripe, struct state *state,
                   struct sliding_log *log, uint64_t cost, uint64_t expiry_ns);

/* ---- Leases --------------------------------------------------------------------------------- */

/*
 * Leases in chunks are in order of expiry. An entry's `cost` is a lease's id, and the first chunk's
 * `used` is the number of leases. Unlike a log's entries, two never merge.
 *
 * The calls that write commit.
 */

/* How many of a state's leases last beyond `now_ns`. It may be NULL. */
uint64_t pk_leases_count(const struct table *table, const struct state *state, uint64_t now_ns);

/* A state, and what is needed to change its leases. */
struct lease_list {
    const struct change *change;
    uint32_t stripe;
    struct state *state;
};

struct lease {
    uint64_t id, expiry_ns;
};

void pk_leases_drop_expired(struct lease_list list, uint64_t now_ns);

/* Whether adding a lease with this expiry, or extending one to it, takes a chunk. */
bool pk_leases_need_chunk(struct lease_list list, uint64_t expiry_ns);

/* Returns false, having changed nothing, if it needs a chunk and the stripe has none. */
bool pk_leases_add(struct lease_list list, struct lease lease);

/* Returns whether the lease was there. */
bool pk_leases_remove(struct lease_list list, uint64_t id);

/* Moves a lease's expiry, but never to an earlier time. Returns PENSTOCK_EXPIRED if the lease is
 * not there, and PENSTOCK_FULL if it needs a chunk and the stripe has none. */
penstock_status pk_leases_extend(struct lease_list list, struct lease lease);

#endif
