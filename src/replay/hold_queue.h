/* The requests that a replay is holding or has in flight, in the order in which they are due. */
#ifndef PENSTOCK_REPLAY_HOLD_QUEUE_H
#define PENSTOCK_REPLAY_HOLD_QUEUE_H

#include <stdint.h>

#include "base/array.h"

/* A request's entry in the queue. All zeros means that it is not queued. */
struct hold {
    int64_t due_ns;
    size_t request;  /* its index in the traffic, which is the order of arrival */
    size_t position; /* in the heap, counting from 1 */
};

struct hold_queue {
    ARRAY_OF(struct hold *) heap; /* by due_ns and then by arrival */
};

/* Makes room for one more. False without memory. */
bool hold_queue_reserve(struct hold_queue *queue);

/* Queues a request, after hold_queue_reserve, or moves a queued one to an earlier time. */
void hold_queue_schedule(struct hold_queue *queue, struct hold *hold, int64_t due_ns);

/* Takes the first off the queue, if it is due by `until_ns`. */
struct hold *hold_queue_take_due(struct hold_queue *queue, int64_t until_ns);

void hold_queue_free(struct hold_queue *queue);

#endif
