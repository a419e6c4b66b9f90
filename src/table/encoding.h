/*
 * How each algorithm's usage is kept in a slot's state.
 *
 *                      until_ns                     value
 *     token bucket     full_ns                      excess
 *     fixed window     the window's end             used
 *     sliding counter  the next window's end        current and previous, 23 bits each, or a chunk
 *     sliding log      the newest entry's expiry    see log.h
 *     cap              the last lease's expiry      see leases.h
 *
 * This module and the fast path, in fast_take.h and allow.c, are the only parts of the table that
 * tell algorithms apart. Functions that take a limit record switch on its stored id, and must cope
 * with any number.
 */
#ifndef PENSTOCK_TABLE_ENCODING_H
#define PENSTOCK_TABLE_ENCODING_H

#include "limit/algorithm.h"
#include "table/change.h"
#include "table/slots.h"

/* ---- Sliding logs ---------------------------------------------------------------------------- */

/*
 * Keeping a sliding log in a state. A log of one entry lies in the state itself: the value is its
 * cost, and `until_ns` its expiry. A longer log lies in chunks.
 *
 * The functions that write take an up-to-date view of the log. They change the state without saving
 * it in the journal, so pass a copy or save it first.
 */

/* The view of all the entries that a state holds, expired or not. */
static inline struct sliding_log log_view(const struct table *table, const struct state *state)
{
    struct sliding_log log = {.area = table->chunks};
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
void pk_log_trim(const struct change *change, uint32_t segment, struct state *state,
                 const struct sliding_log *log);

void pk_log_append(const struct change *change, uint32_t segment, struct state *state,
                   const struct sliding_log *log, struct log_entry entry);

/* Takes up to `cost` off the entry with this expiry, or off the newest ones with MOST_RECENT. */
void pk_log_refund(const struct change *change, uint32_t segment, struct state *state,
                   struct sliding_log *log, uint64_t cost, uint64_t expiry_ns);

/* ---- Leases ---------------------------------------------------------------------------------- */

/*
 * A key's leases under a cap. They lie in one state, which is marked as a ban so that no release
 * of Penstock evicts it.
 *
 * A single lease lies in the state itself: the value is its id, and `until_ns` its expiry. More lie
 * in chunks, in order of expiry. There an entry's `cost` is a lease's id, and the first chunk's
 * `used` is the number of leases. Unlike a log's entries, two never merge.
 *
 * The calls that write need the segment's lock, and commit.
 */

/* A real ban has no value. */
static inline bool state_has_leases(const struct state *state)
{
    return state->ban && state->value;
}

/* How many of a state's leases last beyond `now_ns`. */
uint64_t pk_leases_held(const struct table *table, const struct state *state, uint64_t now_ns);

/* A state, and what is needed to change its leases. */
struct lease_list {
    const struct change *change;
    uint32_t segment;
    struct state *state;
};

struct lease {
    uint64_t id, expiry_ns;
};

void pk_leases_drop_expired(struct lease_list list, uint64_t now_ns);

/* Returns false, having changed nothing, if leases have their whole share of the table. */
bool pk_leases_add(struct lease_list list, struct lease lease);

/* Returns whether the lease was there. */
bool pk_leases_remove(struct lease_list list, uint64_t id);

/* Moves a lease's expiry, but never to an earlier time. Returns PENSTOCK_EXPIRED if the lease is
 * not there, and PENSTOCK_FULL if the table has no space to move it. */
penstock_status pk_leases_extend(struct lease_list list, struct lease lease);

/* ---- The share of leases --------------------------------------------------------------------- */

/*
 * The share of a table that leases may take. They are never evicted, so without a bound they could
 * leave no space for anything else.
 *
 * The header counts their slots and chunks, each as a unit of 128 bytes. The count is only ever too
 * high: whatever removes an expired slot, release 1.0 included, does not lower it. So when it
 * reaches the share, the leases are counted afresh from the slots.
 */

enum {
    LEASE_SHARE = 4 /* one part in this many of the table's size */
};

static inline bool lease_share_is_full(const struct table *table)
{
    return atomic_load_explicit(&table->header->lease_units, memory_order_relaxed) >=
           (int64_t)(table->size / LEASE_SHARE / sizeof(struct chunk));
}

static inline void lease_share_add(struct table *table, int units)
{
    atomic_fetch_add_explicit(&table->header->lease_units, units, memory_order_relaxed);
}

/* Commits, and then allocates and counts a chunk. If sliding logs have all the chunks, one of them
 * is rounded toward refusing, to free its own. Returns 0 if there is still none. */
uint32_t pk_lease_share_take_chunk(const struct change *change, uint32_t segment);

/* After a take was declined at `now_ns`: frees the slots whose leases have all expired, and counts
 * the rest. It does so at most about once a second. No lock may be held. Returns whether another
 * try is worthwhile. */
bool pk_lease_share_recount(struct table *table, uint64_t now_ns);

/* ---- States ---------------------------------------------------------------------------------- */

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

/* ---- For deciding --------------------------------------------------------------------------- */

/* Decodes a state, which may have been written under another count. NULL stands for a new key. */
void pk_state_read(struct usage *usage, const struct table_limiter *limiter,
                   const struct state *state, uint64_t now_ns);

/* Writes the decision for a cost on a key that has a state and no ban. */
void pk_state_report(const struct table_limiter *limiter, const struct state *state,
                     uint64_t now_ns, uint64_t cost, penstock_decision *decision);

/* Whether spending this much could need a new chunk. */
bool pk_state_needs_chunk(const struct usage *usage, uint64_t cost);

/* Whether the state, from which `usage` was read, stores entries that have expired. */
static inline bool state_has_expired_entries(const struct table *table, const struct state *state,
                                             const struct usage *usage)
{
    switch (usage->rate->algorithm) {
    case PENSTOCK_SLIDING_LOG:
        return usage->log.used != log_view(table, state).used;
    case PENSTOCK_TOKEN_BUCKET:
    case PENSTOCK_FIXED_WINDOW:
    case PENSTOCK_SLIDING_COUNTER:
    case PENSTOCK_CONCURRENT:
        break;
    }
    return false;
}

/* The state that a usage was read from, and all that is needed to overwrite it. */
struct state_writer {
    const struct change *change;
    const struct table_limiter *limiter;
    uint32_t segment;
    struct state *state;
};

/* `due_ns` is the time now, or when a waiter became due. After these, read `usage` again. They are
 * not for caps, whose states leases.h writes. */
void pk_state_spend(struct state_writer writer, struct usage *usage, uint64_t cost,
                    uint64_t due_ns);
void pk_state_refund(struct state_writer writer, struct usage *usage, uint64_t cost,
                     uint64_t taken_ns);

/* Writes the same usage back, under the limiter's own count and without expired entries. */
void pk_state_rewrite(struct state_writer writer, struct usage *usage);

/* Converts a state that was written under `old_count` to `rate`, for which no limiter is open. */
void pk_state_convert(struct state *state, const struct rate *rate, uint64_t old_count,
                      uint64_t now_ns);

/* ---- For eviction, which is inlined because a flood evicts at every call -------------------- */

static inline double counter_estimate(const struct table *table, const struct state *state,
                                      double periods_left)
{
    struct sliding_counter counter = counter_in(&(struct rate){0}, 0, state->value);
    if (state->chunked) {
        counter.current = chunk_at(table->chunks, state->value)->entries[0].cost;
        counter.previous = chunk_at(table->chunks, state->value)->entries[1].cost;
    }
    return periods_left > 1
               ? (double)counter.current + (double)counter.previous * (periods_left - 1)
               : (double)counter.current * periods_left;
}

/* About how much a key has used. This only ranks keys, so floating point will do. */
static inline double state_estimate_usage(const struct table *table, const struct state *state,
                                          uint64_t now_ns)
{
    const struct limit_record *limit = limit_of(table, state);
    double periods_left =
        (double)(int64_t)sub_floored(state->until_ns, now_ns) / (double)(int64_t)limit->period_ns;
    switch ((enum algorithm_id)limit->algorithm_id) {
    case ALGORITHM_ID_TOKEN_BUCKET:
        return periods_left * (double)(int64_t)limit->count;
    case ALGORITHM_ID_SLIDING_COUNTER:
        return counter_estimate(table, state, periods_left);
    case ALGORITHM_ID_FIXED_WINDOW:
    case ALGORITHM_ID_SLIDING_LOG:
    case ALGORITHM_ID_CONCURRENT:
        break;
    }
    uint64_t total = state->chunked ? chunk_at(table->chunks, state->value)->used : state->value;
    return (double)(int64_t)total;
}

/* The word that grows with a key's usage, among the states of one limit that have no chunk. */
enum usage_word {
    USAGE_WORD_UNTIL,
    USAGE_WORD_VALUE,
    USAGE_WORD_NEITHER,
};

static inline enum usage_word usage_word_of(const struct limit_record *limit)
{
    switch ((enum algorithm_id)limit->algorithm_id) {
    case ALGORITHM_ID_TOKEN_BUCKET:
        return USAGE_WORD_UNTIL;
    case ALGORITHM_ID_FIXED_WINDOW:
    case ALGORITHM_ID_SLIDING_LOG:
        return USAGE_WORD_VALUE;
    case ALGORITHM_ID_SLIDING_COUNTER:
    case ALGORITHM_ID_CONCURRENT:
        break;
    }
    return USAGE_WORD_NEITHER;
}

/* ---- For repairing a file and setting its clock --------------------------------------------- */

/* Whether a state's chunks hold a log. Otherwise they hold leases, or there is one with a counter.
 */
bool pk_state_chunks_are_log(const struct table *table, const struct state *state);

/* Makes a state whose chunks are lost count as having used its whole limit. */
void pk_state_saturate(const struct table *table, struct state *state);

/* A clock that reads `from_ns` is set to read `to_ns`. */
struct clock_step {
    uint64_t from_ns, to_ns;
};

/* The instant that is as far from the new reading as `time_ns` was from the old. 0 stays 0. */
static inline uint64_t time_after_step(uint64_t time_ns, struct clock_step step)
{
    return time_ns ? sub_floored(add_capped(time_ns, step.to_ns), step.from_ns) : 0;
}

/* Moves the times in a state. `chunks_left` bounds the work on a damaged file. */
void pk_state_step_clock(const struct table *table, struct state *state, struct clock_step step,
                         uint64_t *chunks_left);

#endif
