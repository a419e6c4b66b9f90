/* One operation on a group of checks, on its way to Redis and back. A call of the script can reach
 * only one hash slot, so a request has a part for each slot that its checks are in. Outside a
 * cluster it has one part. */
#ifndef PENSTOCK_REDIS_REQUEST_H
#define PENSTOCK_REDIS_REQUEST_H

#include <sys/queue.h>

#include "redis/local/entry.h"

struct redis_check {
    uint64_t key_hash, name_hash;
    struct rate rate;
    uint64_t cost;
    uint64_t taken_ns; /* or MOST_RECENT */
    uint64_t ban_ns;   /* for PENSTOCK_BAN */
    uint64_t lease;    /* the one to take, release or renew */
    bool spends_nothing;
    bool is_lasting;         /* its key is protected, or a caller's */
    bool was_found_locally;  /* it names a lease that was given in an outage */
    bool skips_past_bans;    /* a ban that it starts is not added to them */
    bool counts_locally;     /* its on_error is local */
    struct time_span window; /* a quota's, at the time that we expect Redis to have */
    /* Checks on the same state are merged: the first of them gets their whole cost, and only it is
     * decided. This is its index, which is the check's own if it was not merged. */
    size_t merged_into;
    uint16_t slot;

    /* The result. */
    penstock_decision decision;
    struct usage usage;               /* as Redis has it; of a sliding log, only how much is used */
    struct availability availability; /* for `reported_cost`, and without the ban's wait */
    uint64_t reported_cost;
    uint64_t banned_ns; /* the time left of the key's ban */
    struct ban_times ban;
    uint64_t outcome;       /* see lua/group.lua */
    struct history history; /* this and the next are set for a quota */
    uint64_t reset_ns;
};

/* ---- Tasks ----------------------------------------------------------------------------------- */

/* A request of one check that a machine makes on its own account; see lua/tasks.lua. */

enum act_type {
    ACT_UNBAN = 1,
    ACT_RESET = 2,
    ACT_QUOTA_RESET = 3,
    ACT_WIPE = 4, /* of a name's keys, or of all if its hash is 0 */
    ACT_LOSS = 5, /* no act, but a machine has put something back, so the others verify too */
    ACT_BAN = 6,  /* by a command; its `state_kind` is when it ends */
};

/* Something that was done on purpose, as it lies in Redis's list of those. */
struct act {
    uint64_t type;
    uint64_t key_hash, name_hash, state_kind;
    uint64_t time_ns;
};

enum task_kind {
    TASK_REPORT,     /* a backlog; before that a reset, and a quota's count to put back */
    TASK_REPORT_BAN, /* a ban and an unban */
    TASK_RESOLVE,    /* asks whether an earlier call has run */
    TASK_ANNOUNCE,
    TASK_RELEASE,
    TASK_LABEL,
};

struct task {
    enum task_kind kind;
    struct entry_id call; /* in the local table; its type is ENTRY_FREE if it has none */
    bool restores;        /* it has what Redis may have lost */
    struct backlog backlog;
    uint64_t reset_ns;
    struct history history;
    struct ban_times ban;
    struct receipt asked;
    struct act act;
    struct label label;
};

/* ---- Requests -------------------------------------------------------------------------------- */

struct request_part {
    struct redis_request *request;
    TAILQ_ENTRY(request_part) link;
    uint16_t slot;
    penstock_operation operation;
    bool passed, has_answer;
    bool is_redirected; /* by ASK, which holds for one try only */
    bool is_migrating;  /* its slot is, so its call can name no key that is new */
    unsigned retries;

    /* The pipeline uses these while the part is in flight. */
    bool may_have_run;
    bool awaits_asking; /* the reply to ASKING comes before the part's own */
    size_t call_size;   /* set in the first part of a call: how many parts the call has */
    struct receipt receipt;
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
    struct task *task;   /* NULL for a caller's request */
    bool is_posted;      /* it is sent although nobody waits for it */
    bool is_abandoned;   /* its caller has gone, so it is freed when it finishes */
    bool is_cancelled;   /* and a take that has passed must be undone */
    bool is_undoing;     /* its pending parts are the refunds that do so */
    bool has_timed_out;  /* its caller was told that it failed, whatever Redis goes on to do */
    size_t pending_parts;
    penstock_status status;
    size_t part_count, count;
    struct request_part *parts;
    struct redis_check checks[];
};

/* A request for `count` checks at PENSTOCK_NOW, or NULL without memory. Release it with free(). */
struct redis_request *pk_request_new(size_t count);

/* The same, with one check and a task. */
struct redis_request *pk_task_new(enum task_kind kind);

/* A take that can never pass spends nothing and starts no ban, so it is only a peek. */
static inline penstock_operation operation_to_run(const struct redis_request *request)
{
    for (size_t i = 0; request->operation == PENSTOCK_TAKE && i < request->count; i++)
        if (request->checks[i].cost > request->checks[i].rate.capacity)
            return PENSTOCK_PEEK;
    return request->operation;
}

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

/* Does nothing unless the check's limit is a quota. */
static inline void set_quota_window(struct redis_check *check, uint64_t time_ns)
{
    const struct rate *rate = &check->rate;
    if (rate->calendar.unit)
        check->window = pk_calendar_window(&rate->calendar, 0, time_ns);
    else if (rate_is_quota(rate))
        check->window = plain_window(rate, time_ns);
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
    double taken_us;     /* -1 for the most recent take */
    double ban_max_us;   /* 0 unless the ban grows */
    double past_bans_us; /* how long they are kept once it has ended; 0 not to count it */
};

/* Follows the struct script_check of a quota or a cap. */
union script_more {
    struct {
        double start_us, end_us, is_lasting;
    } window;
    struct {
        double id, duration_us;
    } lease;
};

enum {
    SCRIPT_TASK_BYTES_MAX = 8 * sizeof(double) + PENSTOCK_METER_KEY_MAX /* a label is the largest */
};

/* How long Redis keeps a receipt. A sharded one has a receipt in each slot for each connection. */
static inline unsigned receipt_kept_seconds(const struct receipt *receipt)
{
    return receipt->slot == RECEIPT_IN_ANY_SLOT ? 6 * 3600 : 1800;
}

/* A group's reply is one of these for each of its checks, and may go on after each. */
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

/* Writes what follows the check of a task, and returns its size. */
size_t pk_script_encode_task(const struct redis_request *request, char *bytes);

/* What a record holds for one check's limit. */
struct stored_record {
    uint64_t banned_until_ns;
    struct fixed_window window;
    bool is_lasting;
};

/* Reads a record as Redis stores it. Returns false if it is none of ours. */
bool pk_script_decode_stored(const char *bytes, size_t size, const struct rate *rate,
                             struct stored_record *stored);

/* Reads one check's result, and sets the part's `passed`. Returns where the result ends, or NULL if
 * it makes no sense. */
const char *pk_script_decode_result(const char *at, const char *end, struct request_part *part,
                                    struct redis_check *check);

#endif
