/*
 * This machine's state for one Redis: the local table (local/table.h), and what keeps it true.
 *
 *   local_decide.c   decides from it: in an outage, in local-first mode, and to repeat a refusal
 *   local_learn.c    takes in Redis's answers, and the calls that got none
 *   local_acts.c     takes in heartbeats: what others did on purpose, and whether Redis lost data
 *   local_tasks.c    makes the tasks that send Redis what it lacks; report.c sends them
 *
 * Each change reaches Redis exactly once. It is always in one place: an entry's backlog, a call
 * entry, or Redis. A call entry is removed only by its reply, or by asking Redis for the call's
 * receipt, which any of the machine's processes may do.
 *
 * Everything here needs the store's mutex, and takes the table's lock unless it says otherwise.
 */
#ifndef PENSTOCK_REDIS_LOCAL_STATE_H
#define PENSTOCK_REDIS_LOCAL_STATE_H

#include "base/clock.h"
#include "redis/local/table.h"
#include "redis/nodes.h"

/* What this process has put back since Redis lost it. */
struct put_back {
    uint64_t counts, units, bans;
    bool has_grants;
    uint64_t last_ns, reported_ns; /* on clock_ns */
};

struct local_state {
    struct local_table table;
    const struct redis_config *config;
    struct node_pool *pool;
    bool is_due;           /* there are tasks to make, and the reporting thread has been woken */
    bool awaits_heartbeat; /* before something can be put back */
    bool owes_wipes;       /* Redis may have lost the announcements of those in the table */
    uint64_t degraded;     /* decisions that local-first mode made during an outage */
    struct put_back put_back;
};

/* The time of the Redis that has this key, as far as it is known. It is never ahead. */
static inline uint64_t local_now_ns(const struct local_state *local, uint64_t key_hash)
{
    return clock_ns() + clock_offset_of(node_of_key(local->pool, key_hash));
}

static inline bool local_lock(struct local_state *local)
{
    return pk_local_lock(&local->table, clock_ns() + local->pool->clock_offset);
}

static inline void local_set_due(struct local_state *local)
{
    if (!local->is_due)
        pthread_cond_broadcast(&local->pool->monitor->changed);
    local->is_due = true;
}

/* Use that has been unsent for this long has waited through an outage. */
static inline bool local_is_overdue(const struct local_state *local, const struct backlog *backlog,
                                    uint64_t now_ns)
{
    return now_ns >
           backlog->since_ns + 3 * (uint64_t)(local->config->sync_ns + local->config->timeout_ns);
}

/* Whether a quota has a backlog at every sync. Those are not written to the disk, and make no
 * checkpoints in Redis, except in an outage. */
static inline bool local_syncs_quota(const struct local_state *local,
                                     const struct local_entry *entry)
{
    return local->config->sync_ns && !entry->is_calendar;
}

/* A command's own table ends with it, so the machines have to keep the bans that it sets. */
static inline bool local_announces_bans(const struct local_state *local)
{
    return local->config->one_shot && !*local->table.path;
}

static inline struct entry_id usage_id(const struct redis_check *check)
{
    return (struct entry_id){check->key_hash, check->name_hash, rate_state_kind(&check->rate),
                             ENTRY_USAGE, false};
}

static inline struct entry_id ban_id(const struct redis_check *check)
{
    return (struct entry_id){check->key_hash, check->name_hash, 0, ENTRY_BAN, false};
}

static inline struct entry_id lease_id(const struct redis_check *check)
{
    return (struct entry_id){check->key_hash, check->name_hash, check->lease, ENTRY_LEASE, false};
}

static inline struct entry_id label_id(uint64_t key_hash, uint64_t name_hash)
{
    return (struct entry_id){key_hash, name_hash, 0, ENTRY_LABEL, false};
}

static inline bool has_usage(const struct redis_check *check)
{
    return check->rate.count && !check->rate.is_cap;
}

/* The calls that are for an entry, one by one. Start with NULL. Needs the table's lock. */
static inline const struct local_entry *next_call_for(const struct local_table *table,
                                                      const struct local_entry *subject,
                                                      const struct local_entry *call)
{
    while ((call = pk_local_next(table, subject->key_hash, subject->name_hash, call)) &&
           (call->type != ENTRY_CALL || call->call.subject_type != subject->type ||
            call->call.subject_detail != subject->detail))
        continue;
    return call;
}

/* ---- Past bans ------------------------------------------------------------------------------- */

/* A record that counts past bans stays in Redis for days, so a flood of bans must not leave one for
 * each key. A machine may keep PAST_BANS_KEPT of them there on average, and run a week ahead of
 * that. Beyond that its bans still start, but are not counted. These need the table's lock. */
enum {
    PAST_BANS_KEPT = 100000
};

static inline bool local_skips_past_bans(const struct local_table *table,
                                         const struct redis_check *check)
{
    return check->rate.ban_max_ns && !check->is_lasting &&
           table->header->facts.past_bans_debt_ns > table->now_ns + 7 * (uint64_t)DAY_NS;
}

static inline void local_note_past_ban(struct local_table *table, const struct redis_check *check)
{
    uint64_t *debt_ns = &table->header->facts.past_bans_debt_ns;
    if (check->rate.ban_max_ns && !check->is_lasting && !check->skips_past_bans)
        *debt_ns = max_u64(*debt_ns, table->now_ns) +
                   (check->banned_ns + check->rate.ban_max_ns) / PAST_BANS_KEPT;
}

/* ---- Deciding -------------------------------------------------------------------------------- */

enum local_answer {
    LOCAL_DECIDED, /* the request has its decisions */
    LOCAL_ASK_REDIS,
    LOCAL_REPORT_AND_ASK, /* Redis lacks something for its keys, which should go first */
};

/* Sees every request before Redis does. */
enum local_answer pk_local_answer(struct local_state *local, struct redis_request *request);

/* Decides a request without Redis, which is told afterwards. Returns false if it cannot. */
bool pk_local_decide(struct local_state *local, struct redis_request *request);

/* Counts a take that on_error has allowed, under its quotas that do not count locally. */
void pk_local_count_allowed(struct local_state *local, const struct redis_request *request);

/* Whether a posted refund has to join its keys' backlogs, so as not to overtake them. */
bool pk_local_holds_back(struct local_state *local, const struct redis_request *request);

/* What a take that passes, a charge or a refund does to a check's state at `time_ns`. */
struct backlog pk_local_effect(const struct redis_check *check, penstock_operation operation,
                               uint64_t time_ns);

/* Applies changes that Redis has yet to get. The entry must have been advanced. Needs the lock. */
void pk_local_add(struct local_state *local, struct local_entry *entry, const struct rate *rate,
                  uint64_t now_ns, struct backlog changes);

/* ---- Learning -------------------------------------------------------------------------------- */

/* For each part that ends, also one that was never sent. */
void pk_local_finish_part(struct local_state *local, const struct request_part *part,
                          penstock_status status);

/* Takes back a charge or a refund that Redis has applied, but whose caller was told otherwise. */
void pk_local_cancel_part(struct local_state *local, const struct request_part *part);

/* Records the receipt of a task's call before that is sent. If another process has taken the task
 * over, this empties it. */
void pk_local_record_receipt(struct local_state *local, const struct request_part *part);

/* Adds a call entry for a subject, or returns NULL. This and the next need the table's lock. */
struct local_entry *pk_local_add_call(struct local_state *local, const struct local_entry *subject);

/* Removes a call entry. `ran_ns` is when Redis ran the call, or 0 if it never did. */
void pk_local_settle_call(struct local_state *local, const struct local_entry *settled,
                          uint64_t ran_ns);

/* ---- Deliberate acts and lost data ----------------------------------------------------------- */

/* The numbers of heartbeats wrap round, and leave out 0, which stands for none. */
static inline uint32_t next_heartbeat(const struct local_facts *facts)
{
    return (uint32_t)max_u64(facts->heartbeats_sent + 1U, 1);
}

static inline uint32_t later_heartbeat(uint32_t one, uint32_t other)
{
    return !other || (one && (int32_t)(one - other) > 0) ? one : other;
}

/* Says what the node's next heartbeat is to ask. */
void pk_local_start_heartbeat(struct local_state *local, struct heartbeat *heartbeat);
void pk_local_finish_heartbeat(struct local_state *local, struct node *node,
                               const struct heartbeat *heartbeat);

/* Forgets all that happened up to a wipe, and all that is on a caller's clock. With a time of 0 it
 * forgets only the latter. */
void pk_local_wipe(struct local_state *local, struct wipe what);

/* When the name's keys were last wiped, or 0. This and the next need the table's lock. */
uint64_t pk_local_wiped_ns(const struct local_state *local, uint64_t name_hash);

/* Whether this process may put back what was found missing before the heartbeat with this number.
 */
bool pk_local_may_restore(const struct local_state *local, uint32_t heartbeat);

/* ---- Tasks ----------------------------------------------------------------------------------- */

struct task_list {
    struct redis_request *requests[BATCH_CHECKS_MAX + WIPES_MAX];
    size_t count;
};

/* Makes the tasks for some of the next `*left` entries of the table's queue, and lowers that. It
 * stops once it has `enough`. */
void pk_local_tasks_from_queue(struct local_state *local, size_t *left, uint64_t enough,
                               struct task_list *tasks);

/* Makes the tasks for a request's own keys. */
void pk_local_tasks_for(struct local_state *local, const struct redis_request *request,
                        struct task_list *tasks);

/* The task that tells the other machines of an act, or NULL without memory. It takes no lock. */
struct redis_request *pk_announcement_new(struct act act);

#endif
