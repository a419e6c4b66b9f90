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
#ifndef PENSTOCK_STORE_ENCODING_H
#define PENSTOCK_STORE_ENCODING_H

#include "algorithm/algorithm.h"
#include "store/leases.h"
#include "store/log.h"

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
