/*
 * Between the table's states and the algorithms.
 *
 *                      until_ns                     value
 *     token bucket     full_ns                      less
 *     fixed window     the window's end             used
 *     sliding counter  the next window's end        current and previous, 23 bits each, or a chunk
 *     sliding log      the newest entry's expiry    see log.h
 */
#ifndef PENSTOCK_STORE_ENCODING_H
#define PENSTOCK_STORE_ENCODING_H

#include "algorithm/algorithm.h"
#include "store/log.h"

enum {
    COUNTER_BITS = 23,
    /* In a state, this stands for "at least the count": there was no chunk for the true number. */
    COUNTER_FULL = (1 << COUNTER_BITS) - 1,
};

static inline struct token_bucket bucket_in(struct state state)
{
    return (struct token_bucket){state.until_ns, state.value};
}

static inline struct fixed_window window_in(struct state state)
{
    return (struct fixed_window){state.until_ns, state.value};
}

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

/* Reads a state, which another count may have written. NULL is a new key's. */
void pk_state_read(struct usage *usage, const struct table_limiter *limiter,
                   const struct state *state, uint64_t now_ns);

/* Whether spending this much could need a new chunk. */
bool pk_state_needs_chunk(const struct usage *usage, uint64_t cost);

/* The state that a use was read from, and what is needed to write it. */
struct state_writer {
    const struct change *change;
    const struct table_limiter *limiter;
    uint32_t segment;
    struct state *state;
};

/* `due_ns` is the time now, or when a waiter became due. After these, `usage` must be read again.
 */
void pk_state_spend(struct state_writer writer, struct usage *usage, uint64_t cost,
                    uint64_t due_ns);
void pk_state_refund(struct state_writer writer, struct usage *usage, uint64_t cost,
                     uint64_t taken_ns);

/* Writes the same use back, under the limiter's own count and without expired entries. */
void pk_state_rewrite(struct state_writer writer, struct usage *usage);

#endif
