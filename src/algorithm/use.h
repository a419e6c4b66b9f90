/* The four algorithms behind one face, and the decision that follows from any of them. */
#ifndef PENSTOCK_ALGORITHM_USE_H
#define PENSTOCK_ALGORITHM_USE_H

#include "algorithm/fixed_window.h"
#include "algorithm/sliding_counter.h"
#include "algorithm/sliding_log.h"
#include "algorithm/token_bucket.h"

/* What a key has used of a limit, as of `now`. */
struct use {
    const struct rate *rate;
    uint64_t now;
    union {
        struct token_bucket bucket;
        struct fixed_window window;
        struct sliding_counter counter;
        struct sliding_log log;
    };
};

/* Takes a cost no greater than the capacity. */
bool pk_use_fits(const struct use *use, uint64_t cost);

/* The room, and the waits until the cost fits, until the room grows, and until it is full. */
struct standing {
    uint64_t remaining, retry_ns, next_ns, reset_ns;
};

/* For a key that is banned, `next_ns` is the wait for a room of 1. */
struct standing pk_use_standing(const struct use *use, uint64_t cost, bool banned);

/* The decision for this cost, under a ban with `banned_ns` left to run. */
penstock_decision pk_standing_report(const struct rate *rate, struct standing standing,
                                     uint64_t cost, uint64_t banned_ns, uint64_t now);

#endif
