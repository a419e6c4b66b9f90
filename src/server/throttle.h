/*
 * Where CL.THROTTLE counts.
 *
 * Its callers choose both its limits and its keys. So it has a store of its own beside the rules'
 * store, and no flood of either can evict a rule's keys, use up the room for limits, or fill the
 * queue to Redis.
 */
#ifndef PENSTOCK_SERVER_THROTTLE_H
#define PENSTOCK_SERVER_THROTTLE_H

#include "rules/ruleset.h"

struct throttle_call {
    struct text key;
    uint8_t database;
    uint64_t capacity; /* max_burst + 1 */
    uint64_t count, period_s;
    int64_t quantity; /* a negative one gives back */
};

struct throttle;

/* `store` replaces the ruleset's own, and may be NULL. If the file beside a default store cannot be
 * used, it counts in memory, and sets `warning`. */
struct throttle *throttle_open(const struct ruleset *ruleset, const char *store,
                               size_t worker_count, penstock_error *warning, penstock_error *error);

/* NULL is ignored. */
void throttle_close(struct throttle *throttle);

/* Fails if its counts are not exact at present. */
bool throttle_is_healthy(struct throttle *throttle, penstock_error *problem);

/* An open limit. It belongs to one worker. */
struct throttle_limit;

/* Fills in the check for a call whose capacity is above 0. The check's key is in `scratch`, and its
 * limiter lasts until the result is released. NULL on failure. */
struct throttle_limit *throttle_prepare(struct throttle *throttle, size_t worker,
                                        const struct throttle_call *call, struct buffer *scratch,
                                        penstock_check *check, penstock_error *error);

/* NULL is ignored. */
void throttle_limit_release(struct throttle_limit *limit);

#endif
