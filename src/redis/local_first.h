/*
 * Local-first mode, which the URL's `sync` turns on. A process decides from its own entries. At
 * every sync, each entry that was touched sends what it has admitted as a charge, and the reply
 * brings the entry up to date. An entry runs on the clock of the Redis that has its key, so that
 * all processes' windows line up. The arithmetic is in algorithm/local_usage.h.
 *
 * Everything here needs the store's mutex, apart from pk_local_first_run.
 */
#ifndef PENSTOCK_REDIS_LOCAL_FIRST_H
#define PENSTOCK_REDIS_LOCAL_FIRST_H

#include "redis/dispatch.h"
#include "redis/local_table.h"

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
