/* One operation on a group of checks, on its way to Redis and back. A call of the script can reach
 * only one hash slot, so a request has a part for each slot that its checks are in. Outside a
 * cluster it has one part. */
#ifndef PENSTOCK_REDIS_REQUEST_H
#define PENSTOCK_REDIS_REQUEST_H

#include <sys/queue.h>

#include "limit/algorithm.h"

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

/* ---- The script's encoding ------------------------------------------------------------------- */

/* The script's arguments and results, as lua/group.lua packs them. Every number is a double, and
 * every time is in microseconds. No other C in this folder tells the algorithms apart. */

/* The script's times in microseconds, plus a century, must stay below 2^53. This is in 2150. */
#define TIME_MAX_NS INT64_C(5680000000000000000)

/* A group's argument is this, and then a struct script_check for each of its checks. */
struct script_group {
    double operation;
    double time_us; /* -1 for Redis's clock */
    double due_us;  /* -1 unless it is a waiter's take */
};

/* For a token bucket, the time that refills an amount: whole microseconds, and a fraction in units
 * of 1 / count of a microsecond. For the others, the amount itself and no fraction. */
struct script_amount {
    double whole, fraction;
};

struct script_check {
    double algorithm;
    double period_us, count;
    struct script_amount cost;
    struct script_amount tolerated; /* the greatest usage at which the cost still fits */
    struct script_amount usage_max; /* where debt stops growing */
    double ban_us;
    double taken_us; /* -1 for the most recent take */
};

/* Follows the struct script_check of a calendar window or a cap. */
union script_more {
    struct {
        double start_us, end_us;
    } window;
    struct {
        double id, duration_us;
    } lease;
};

/* A group's reply is one of these for each of its checks. */
struct script_result {
    double time_us;
    double banned_us;
    double flags;
    double report[4]; /* the algorithm's own; its Lua file says what they are */
};

struct script_group pk_script_encode_group(const struct request_part *part);
struct script_check pk_script_encode_check(const struct request_part *part,
                                           const struct redis_check *check);

/* Returns false if the check has no such part. */
bool pk_script_encode_more(const struct redis_check *check, union script_more *more);

/* Whether the script takes a second key for a check under this rate. */
bool pk_script_has_extra_key(const struct rate *rate);

/* Sets the check's result, and the part's `passed`. Returns false if a number is out of range. */
bool pk_script_decode_result(const struct script_result *result, struct request_part *part,
                             struct redis_check *check);

/* ---- Known bans ------------------------------------------------------------------------------ */

/* The bans that Redis has reported to this process, kept so that they still hold while Redis is
 * unreachable. Requests that give their own time are ignored. All but pk_ban_cache_new need the
 * store's mutex. */

enum {
    BAN_CACHE_SIZE = 65536
};

/* Returns NULL without memory. Release it with free(). */
struct ban_cache *pk_ban_cache_new(void);

/* Keeps the bans in Redis's answer to a part, and forgets those that it shows to be lifted. */
void pk_ban_cache_update(struct ban_cache *bans, const struct request_part *part);

/* For a request that is decided without Redis: sets `banned_ns` to the time left of each check's
 * ban, or 0. If the request lifts bans, it also forgets them. */
void pk_ban_cache_lookup(struct ban_cache *bans, const struct redis_request *request,
                         uint64_t *banned_ns);

/* Forgets every ban under a limiter's name. */
void pk_ban_cache_clear(struct ban_cache *bans, uint64_t name_hash);

/* ---- Known refusals -------------------------------------------------------------------------- */

/* Refusals are remembered for up to a second, and repeated without asking Redis, so that a flood
 * from one client does not reach it. All but pk_refusal_cache_new need the store's mutex. */

/* Returns NULL without memory. Release it with free(). */
struct refusal_cache *pk_refusal_cache_new(void);

/* Takes in Redis's answer to a request that was made at `asked_ns`, on clock_ns. The entries are
 * timed from then, so that none outlasts the refusal itself. */
void pk_refusal_cache_update(struct refusal_cache *cache, const struct redis_request *request,
                             uint64_t asked_ns);

/* If the request is a take that is known to be refused, sets its decisions and returns true.
 * `clock_offset` is what to add to clock_ns to get Redis's time. */
bool pk_refusal_cache_answer(const struct refusal_cache *cache, struct redis_request *request,
                             uint64_t clock_offset);

/* Forgets the refusals that this request may end. */
void pk_refusal_cache_invalidate(struct refusal_cache *cache, const struct redis_request *request);

void pk_refusal_cache_clear(struct refusal_cache *cache);

#endif
