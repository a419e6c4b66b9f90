/* The requests that a replay is holding: which is due next, and how many wait on each key. */
#ifndef PENSTOCK_REPLAY_HELD_H
#define PENSTOCK_REPLAY_HELD_H

#include "base/string_table.h"

/* A request's part in this. All zeros is one that is in no queue. */
struct hold {
    int64_t due_ns;
    size_t arrival;
    size_t place; /* in the heap, from 1 */
    uint32_t key;
};

struct held {
    struct buffer heap; /* of struct hold *, by due_ns and then by arrival */
    struct string_table keys;
    struct buffer counts; /* of uint32_t, for each of `keys` */
    size_t count;
};

/* Counts a request against its key. False if that has `most` already, or without memory. */
bool held_admit(struct held *held, struct hold *hold, struct text key, uint64_t most);
void held_dismiss(struct held *held, const struct hold *hold);

/* Queues an admitted request, or moves one that is queued to an earlier time. */
void held_schedule(struct held *held, struct hold *hold, int64_t due_ns);

/* Takes the first off the queue, if it is due by `until_ns`. */
struct hold *held_take_due(struct held *held, int64_t until_ns);

void held_free(struct held *held);

#endif
