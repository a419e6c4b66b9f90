/* One operation on a group of checks, on its way to Redis and back. A call of the script can reach
 * only one hash slot, so a request has a part for each slot that its checks are in. Outside a
 * cluster it has one part. */
#ifndef PENSTOCK_REDIS_REQUEST_H
#define PENSTOCK_REDIS_REQUEST_H

#include <sys/queue.h>

#include "algorithm/algorithm.h"

struct redis_check {
    uint64_t key_hash, name_hash;
    struct rate rate;
    uint64_t cost;
    uint64_t taken_ns; /* or MOST_RECENT */
    uint64_t ban_ns;   /* for PENSTOCK_BAN */
    uint64_t lease;    /* the one to take, release or renew */
    bool spends_nothing;
    bool counts_locally;     /* its on_error is local */
    struct time_span window; /* the calendar's, at the time that we expect Redis to have */
    /* Checks on the same state are merged: the first of them gets their whole cost, and only it is
     * decided. This is its index, which is the check's own if it was not merged. */
    size_t merged_into;
    uint16_t slot;

    /* The result. */
    penstock_decision decision;
    struct usage usage; /* as Redis has it; only its time is set unless rate_has_simple_state */
    uint64_t banned_ns; /* the time left of the key's ban */
};

struct request_part {
    struct redis_request *request;
    TAILQ_ENTRY(request_part) link;
    uint16_t slot;
    penstock_operation operation;
    bool passed;
    bool is_redirected; /* by ASK, which holds for one try only */
    unsigned retries;

    /* The pipeline uses these while the part is in flight. */
    bool may_have_run;
    bool awaits_asking; /* the reply to ASKING comes before the part's own */
    size_t call_size;   /* set in the first part of a call: how many parts the call has */
    uint64_t sent_ns;
};

TAILQ_HEAD(part_list, request_part);

struct redis_request {
    penstock_operation operation;
    bool waiting; /* this and the next two are as in struct store_request */
    int64_t time_ns, due_ns;
    uint64_t deadline_ns; /* the URL's `timeout` after the request was made, on clock_ns */
    penstock_wake *wake;
    void *context;
    unsigned fork_depth; /* the store's when it was submitted */
    bool needs_redis;    /* local-first mode may not answer it */
    bool is_sync;        /* a charge that local-first mode sends, which nobody waits for */
    bool is_posted;      /* it is sent although nobody waits for it */
    bool is_abandoned;   /* its caller has gone, so it is freed when it finishes */
    bool is_cancelled;   /* and a take that has passed must be undone */
    bool is_undoing;     /* its pending parts are the refunds that do so */
    bool may_have_run;   /* false while it is certain that Redis has run no part of it */
    size_t pending_parts;
    penstock_status status;
    size_t part_count, count;
    struct request_part *parts;
    struct redis_check checks[];
};

/* A request for `count` checks at PENSTOCK_NOW, or NULL without memory. Release it with free(). */
struct redis_request *pk_request_new(size_t count);

/* Identifies the state that a check reads and writes. */
static inline uint64_t state_id(const struct redis_check *check)
{
    return (check->key_hash ^ check->name_hash) + rate_state_kind(&check->rate);
}

/* What a take that passes, or a charge, records. */
static inline uint64_t cost_to_spend(const struct redis_check *check)
{
    return check->spends_nothing ? 0 : check->cost;
}

/* Does nothing unless the check's limit follows the calendar. */
static inline void set_calendar_window(struct redis_check *check, uint64_t time_ns)
{
    if (check->rate.calendar.unit)
        check->window = pk_calendar_window(&check->rate.calendar, 0, time_ns);
}

/* Whether the request's check at index `i` is sent in this part. */
static inline bool part_has_check(const struct request_part *part, size_t i)
{
    const struct redis_check *check = &part->request->checks[i];
    return check->merged_into == i && check->slot == part->slot;
}

/* The time at which Redis decided a part that it has answered. */
uint64_t pk_part_time_ns(const struct request_part *part);

#endif
