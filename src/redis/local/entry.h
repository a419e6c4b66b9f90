/*
 * What a machine knows of one key: what Redis last said, and what has happened here since. Entries
 * lie in the local table (table.h), so they hold numbers and no pointers.
 *
 * The functions here are arithmetic. All times are on the clock of the Redis that has the key.
 */
#ifndef PENSTOCK_REDIS_LOCAL_ENTRY_H
#define PENSTOCK_REDIS_LOCAL_ENTRY_H

#include "limit/algorithm.h"
#include "limit/meter.h"

/* Redis keeps times in whole ones. So does an entry, for all that is compared with Redis's. */
#define MICROSECOND_NS UINT64_C(1000)

static inline uint64_t whole_us_ns(uint64_t time_ns)
{
    return time_ns - time_ns % MICROSECOND_NS;
}

/* A machine that has not reached Redis for this long puts nothing back. */
#define CONTACT_MAX_NS (UINT64_C(3600) * PENSTOCK_SECOND)

/* So a reset or an unban is remembered for longer than that, as in lua/record.lua. */
#define ACT_KEPT_NS (2 * CONTACT_MAX_NS)

/* ---- The history of a quota's count --------------------------------------------------------- */

/* lua/history.lua explains segments. */

enum {
    SEGMENTS_MAX = 4
};

struct count_segment {
    uint64_t start_ns, last_ns;
    int64_t amount;
};

struct history {
    struct count_segment segments[SEGMENTS_MAX]; /* oldest first */
    uint8_t count;
    bool has_base;
};

/* The count, without the segments that a reset at `reset_ns` has ended. */
uint64_t pk_history_total(const struct history *history, uint64_t reset_ns);

void pk_history_reset(struct history *history, uint64_t reset_ns);

/* Merges `other` into `history`. Returns whether `other` had anything that was newer. */
bool pk_history_merge(struct history *history, const struct history *other);

/* ---- Backlogs -------------------------------------------------------------------------------- */

/* Changes to one state, as Redis is to apply them: first the refund, and then the use. All zeros is
 * an empty one. */
struct backlog {
    uint64_t refunded, spent;
    int64_t previous;           /* to a sliding counter's window before this one */
    uint64_t since_ns, last_ns; /* the first use, and the last change */
    uint64_t end_ns;            /* of their window, if the algorithm has windows */
};

static inline bool backlog_is_empty(const struct backlog *backlog)
{
    return !backlog->refunded && !backlog->spent && !backlog->previous;
}

/* A use or a refund of `cost` at `now_ns`, which corrects the take at `taken_ns` unless that is
 * MOST_RECENT. `window` is the calendar's, if the rate follows one. */
struct backlog pk_backlog_of(const struct rate *rate, bool refunds, uint64_t cost,
                             uint64_t taken_ns, uint64_t now_ns, struct time_span window);

/* The backlog that cancels one of those. */
static inline struct backlog backlog_inverse(struct backlog backlog)
{
    return (struct backlog){backlog.spent,    backlog.refunded, -backlog.previous,
                            backlog.since_ns, backlog.last_ns,  backlog.end_ns};
}

/* ---- Entries --------------------------------------------------------------------------------- */

enum entry_type {
    ENTRY_FREE,
    ENTRY_USAGE, /* of one limit */
    ENTRY_BAN,   /* under one name */
    ENTRY_LEASE, /* that was given here in an outage, or that Redis has yet to release */
    ENTRY_CALL,  /* something that has gone to Redis, and that Redis has not confirmed */
    ENTRY_LABEL, /* whose period a meter's count is; see meter.c */
    ENTRY_TYPES
};

struct entry_id {
    uint64_t key_hash, name_hash;
    uint64_t detail; /* a usage's rate_state_kind, a lease's id, a call's number, or 0 */
    uint8_t type;
    bool on_callers_clock; /* such an entry only serves an outage, and is never reported */
};

enum {
    RECEIPT_IN_ANY_SLOT = UINT16_MAX /* as Redis is not sharded */
};

/* Where Redis has noted what a group of a call did; see lua/prelude.lua. */
struct receipt {
    uint64_t session;  /* 0 if there is none */
    uint64_t sequence; /* of the call, in its session */
    uint16_t slot, index, group;
};

struct ban_times {
    uint64_t until_ns, banned_ns, lifted_ns;
};

enum {
    LOG_ITEMS = 6
};

struct local_usage {
    struct backlog backlog; /* that has not been sent */
    uint64_t reset_ns;      /* of the last reset, if that is known */
    /* What Redis last said, with every change since. */
    union {
        struct token_bucket bucket;
        struct {
            struct fixed_window window;
            struct history history; /* of a quota's count, as Redis has had it */
        };
        struct sliding_counter counter;
        /* Oldest first. When they are too many, two are joined toward refusing. */
        struct log_entry log[LOG_ITEMS];
    };
};

struct local_call {
    uint64_t subject_detail; /* this and the next, with the hashes, name the entry that it is for */
    uint8_t subject_type;
    /* A caller's own call, which was also decided here. If Redis ran it, `backlog` cancels that.
     * Otherwise it is a report, whose `backlog` is unsent again if Redis did not. */
    bool was_direct;
    struct backlog backlog;
    uint64_t reset_ns; /* this and the next are its subject's */
    struct ban_times ban;
    struct receipt receipt;
    uint64_t due_ns; /* on the wall clock: until then, its sender is waiting for the reply */
};

struct label {
    int64_t start_ns, end_ns, next_end_ns;
    uint64_t limit;
    int64_t opened_ns; /* when the work began that opened it */
    uint64_t limit_ns; /* when it was given its limit; 0 if any other machine knows better */
    uint32_t kind, peak;
    uint8_t key_size;
    char key[PENSTOCK_METER_KEY_MAX];
};

/* Without its count. */
static inline penstock_period label_period(const struct label *label)
{
    return (penstock_period){label->start_ns, label->end_ns, label->next_end_ns, label->limit,
                             .kind = label->kind};
}

static inline uint64_t label_kept_until_ns(const struct label *label)
{
    penstock_period period = label_period(label);
    return (uint64_t)period_kept_until_ns(&period);
}

struct local_entry {
    uint64_t key_hash, name_hash, detail;
    uint64_t seen_ns; /* when Redis last answered for it; on a caller's clock, its last use */
    uint64_t count, capacity;
    /* If it is not 0, Redis may have lost what is known here. That is put back once the heartbeat
     * with this number has shown that nobody removed it on purpose. */
    uint32_t restore_after;
    uint8_t type;
    bool on_callers_clock : 1;
    bool is_calendar : 1;
    bool is_lasting : 1;    /* it is never evicted, and its quota's count has no expiry in Redis */
    bool was_refused : 1;   /* by Redis at `seen_ns`, or here in local-first mode */
    bool is_unsent : 1;     /* it has a reset, a ban, an unban, a release or a label for Redis */
    bool must_announce : 1; /* its reset or unban, to the other machines */
    bool wants_total : 1;   /* local-first mode has used it since the last sync */
    bool was_put_back : 1;
    bool is_in_doubt : 1; /* a call whose receipt has been asked for */
    union {
        struct local_usage usage;
        struct ban_times ban;
        uint64_t lease_until_ns;
        struct local_call call;
        struct label label;
    };
};

_Static_assert(sizeof(struct local_entry) == 232, "it is stored");

static inline struct entry_id id_of(const struct local_entry *entry)
{
    return (struct entry_id){entry->key_hash, entry->name_hash, entry->detail, entry->type,
                             entry->on_callers_clock};
}

static inline struct entry_id subject_id(const struct local_entry *call)
{
    return (struct entry_id){call->key_hash, call->name_hash, call->call.subject_detail,
                             call->call.subject_type, false};
}

/* Whether it is a quota's usage, which has a history, or a call for one. */
bool pk_entry_is_of_quota(const struct local_entry *entry);

static inline bool entry_is_of_meter(const struct local_entry *entry)
{
    struct entry_id id = entry->type == ENTRY_CALL ? subject_id(entry) : id_of(entry);
    return id.type == ENTRY_LABEL ||
           (id.type == ENTRY_USAGE && id.detail == METER_PERIOD_NS + FIXED_WINDOW);
}

/* Whether something has happened here that has not been sent to Redis. */
static inline bool entry_is_ahead(const struct local_entry *entry)
{
    return !entry->on_callers_clock &&
           (entry->is_unsent ||
            (entry->type == ENTRY_USAGE && !backlog_is_empty(&entry->usage.backlog)));
}

static inline bool entry_has_work(const struct local_entry *entry)
{
    return entry->type == ENTRY_CALL || entry_is_ahead(entry) || entry->must_announce ||
           entry->restore_after || entry->wants_total;
}

/* From this time on, the entry is the same as none. */
uint64_t pk_entry_expiry_ns(const struct local_entry *entry);

/* The rate to send the entry under. Of a calendar, it only says that there is one. */
struct rate pk_entry_rate(const struct local_entry *entry);

/* Whether it has a quota's count, a ban, a reset, an unban or a label that Redis ought to have. */
bool pk_entry_is_restorable(const struct local_entry *entry, uint64_t now_ns);

/* ---- Usage ----------------------------------------------------------------------------------- */

/* Carries the entry over to this rate, and drops all that has stopped counting by `now_ns`. A new
 * calendar window ends at `calendar_end_ns`. Call it before any of the others. */
void pk_usage_advance(struct local_entry *entry, const struct rate *rate, uint64_t now_ns,
                      uint64_t calendar_end_ns);

/* Applies changes to the state alone. */
void pk_usage_apply(struct local_usage *usage, const struct rate *rate, uint64_t now_ns,
                    struct backlog changes);

/* Adds changes to the backlog alone, before or after those that it has. */
void pk_usage_defer(struct local_usage *usage, const struct rate *rate, uint64_t now_ns,
                    struct backlog changes, bool are_older);

/* Sets the state to Redis's, and applies the backlog to it. `waits` are Redis's, for `cost`. */
void pk_usage_adopt(struct local_usage *usage, const struct usage *reported,
                    const struct availability *waits, uint64_t cost, uint64_t now_ns);

/* Forgets the use up to a reset. A quota's history stays, as a late reset needs it. */
void pk_usage_reset(struct local_entry *entry, uint64_t now_ns, uint64_t reset_ns);

/* Takes the backlog out, for sending. After an outage, in which every machine has admitted the
 * whole limit, only what still counts is sent. The sum would otherwise be a long debt. */
struct backlog pk_usage_take_backlog(struct local_usage *usage, const struct rate *rate,
                                     uint64_t now_ns, bool is_overdue);

/* The time at which to record the take of a waiter that became due at `due_ns`. */
uint64_t pk_usage_spend_time(const struct local_usage *usage, const struct rate *rate,
                             uint64_t now_ns, uint64_t due_ns);

struct availability pk_usage_availability(const struct local_usage *usage, const struct rate *rate,
                                          uint64_t now_ns, uint64_t cost, bool is_banned);

/* ---- Bans ------------------------------------------------------------------------------------ */

/* Of a ban and an unban, the later stands. Returns whether `other` had anything that was newer. */
static inline bool ban_merge(struct ban_times *ban, struct ban_times other, uint64_t now_ns)
{
    bool lifts = other.lifted_ns > ban->lifted_ns;
    ban->lifted_ns = max_u64(ban->lifted_ns, other.lifted_ns);
    if (ban->banned_ns <= ban->lifted_ns)
        ban->until_ns = ban->banned_ns = 0;
    bool bans = other.banned_ns > ban->lifted_ns && other.until_ns > max_u64(ban->until_ns, now_ns);
    if (bans) {
        ban->until_ns = other.until_ns;
        ban->banned_ns = max_u64(ban->banned_ns, other.banned_ns);
    }
    return bans || (lifts && other.lifted_ns + CONTACT_MAX_NS > now_ns);
}

#endif
