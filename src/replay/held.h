/* The requests that a replay is holding, in the order in which they are due. */
#ifndef PENSTOCK_REPLAY_HELD_H
#define PENSTOCK_REPLAY_HELD_H

#include <stdint.h>

#include "base/array.h"

/* A request's part in this. All zeros is one that is in no queue. */
struct hold {
    int64_t due_ns;
    size_t arrival;
    size_t place; /* in the heap, from 1 */
};

struct held {
    ARRAY_OF(struct hold *) heap; /* by due_ns and then by arrival */
};

/* Makes room for one more. False without memory. */
bool held_reserve(struct held *held);

/* Queues a request that there is room for, or moves one that is queued to an earlier time. */
void held_schedule(struct held *held, struct hold *hold, int64_t due_ns);

/* Takes the first off the queue, if it is due by `until_ns`. */
struct hold *held_take_due(struct held *held, int64_t until_ns);

void held_free(struct held *held);

#endif
