/*
 * Penstock: may this client do this now, and if not, when?
 *
 *     penstock_error error;
 *     penstock_limiter *api = penstock_open("100/min burst 20", NULL, &error);
 *     if (!api) { fprintf(stderr, "%s\n", error.message); return 1; }
 *     if (penstock_allow(api, client, strlen(client))) serve(); else refuse();
 *     penstock_close(api);
 *
 * What holds for every call:
 *
 * Results   The return value says whether the call worked, and a penstock_decision says what was
 *           decided: a refusal is not an error. A call that fails spends nothing.
 * Pointers  `error`, `options`, `decision` and `each` may be NULL. Any other NULL is
 *           PENSTOCK_INVALID, unless the call says otherwise. Nothing is kept past the call.
 * Keys      Any bytes, of any length. A limiter that needs no keys uses the empty one, (NULL, 0).
 * Time      Whole nanoseconds. An instant counts from the Unix epoch and is never negative.
 * Threads   Every call is thread-safe, except that a handle must not be in use while it is closed
 *           or freed. The library starts no thread, never prints or aborts, and allocates no
 *           memory to decide.
 * fork      A file store and its limiters work in both parent and child. Waiters stay with the
 *           parent. A memory store is copied, so the two then count separately. The child may use
 *           its copy only if no other thread was in a call during the fork.
 * Structs   Later versions give meaning to the `reserved` members. Leave them zero, as `= {0}`,
 *           C++'s `{}` and designated initializers do.
 */
#ifndef PENSTOCK_H
#define PENSTOCK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

#define PENSTOCK_VERSION "2.0.0"

/* The version of the library that is running, which may be later than PENSTOCK_VERSION. */
const char *penstock_version(void);

#define PENSTOCK_MILLISECOND INT64_C(1000000)
#define PENSTOCK_SECOND INT64_C(1000000000)
#define PENSTOCK_FOREVER INT64_MAX

/* ---- Errors --------------------------------------------------------------------------------- */

typedef enum penstock_status {
    PENSTOCK_OK = 0,
    PENSTOCK_PENDING = 1,      /* not an error: the answer comes later */
    PENSTOCK_INVALID = 2,      /* a wrong argument, limit or store URL */
    PENSTOCK_NO_MEMORY = 3,    /* an allocation failed; every handle stays usable */
    PENSTOCK_STOPPED = 4,      /* penstock_stop was called */
    PENSTOCK_TIMED_OUT = 5,    /* the wait cannot be admitted in time */
    PENSTOCK_CANCELLED = 6,    /* the wait was cancelled */
    PENSTOCK_TOO_COSTLY = 7,   /* the wait is for more than the limit's capacity */
    PENSTOCK_FULL = 8,         /* the store has no space for another limit or ban */
    PENSTOCK_UNAVAILABLE = 9,  /* the store cannot be opened, or did not answer in time */
    PENSTOCK_DAMAGED = 10,     /* the store holds something that this library did not write */
    PENSTOCK_MIXED_GROUP = 11, /* a group's limiters are on different stores or clocks */
    PENSTOCK_WRONG_CLOCK = 12, /* only as a problem: Redis's clock is not this machine's */
    PENSTOCK_EXPIRED = 13      /* the lease cannot be renewed, because it is no longer held */
} penstock_status;

/* A call that fails fills this in. A call that works leaves it alone. */
typedef struct penstock_error {
    penstock_status status;
    char message[508]; /* one line for people: the cause and, if there is one, the remedy */
} penstock_error;

/* A static description of a status. */
const char *penstock_status_text(penstock_status status);

/* ---- Limits --------------------------------------------------------------------------------- */

typedef enum penstock_algorithm {
    PENSTOCK_TOKEN_BUCKET = 0,
    PENSTOCK_FIXED_WINDOW = 1,
    PENSTOCK_SLIDING_LOG = 2,
    PENSTOCK_SLIDING_COUNTER = 3,
    PENSTOCK_CONCURRENT = 4 /* a cap on work in flight; see "Leases" below */
} penstock_algorithm;

/* The unit of a fixed window that follows the calendar. */
typedef enum penstock_calendar {
    PENSTOCK_CALENDAR_NONE = 0,
    PENSTOCK_CALENDAR_DAY = 1, /* only with a zone; a day in UTC is a plain period */
    PENSTOCK_CALENDAR_WEEK = 2,
    PENSTOCK_CALENDAR_MONTH = 3,
    PENSTOCK_CALENDAR_YEAR = 4
} penstock_calendar;

/*
 * The meaning of a limit's text, which has one of these forms:
 *
 *     COUNT/PERIOD [ALGORITHM] [burst N] [from DAY] [tz ZONE] [ban DURATION [to DURATION]]
 *     COUNT concurrent [lease DURATION]
 */
typedef struct penstock_limit {
    penstock_algorithm algorithm;
    uint64_t count;
    int64_t period_ns; /* 30 days for a month, 365 for a year, and for a cap its lease */
    uint64_t capacity; /* the most that can pass at once: a token bucket's burst, else count */
    int64_t ban_ns;    /* how long a refusal bans the key; 0 for no ban */
    penstock_calendar calendar;
    uint32_t billing_day; /* on which a month starts, from 2 to 31; 0 for the first */
    const char *zone;     /* NULL for UTC. The name lasts as long as the process */
    /* Each further ban of a key lasts twice as long, up to this. A key starts over once its last
     * ban has been over for this long. 0 if bans do not grow. */
    int64_t ban_max_ns;
} penstock_limit;

/* The size of a buffer for the canonical text of any limit or duration, with its NUL. */
#define PENSTOCK_LIMIT_TEXT_SIZE 96

penstock_status penstock_limit_parse(const char *text, penstock_limit *limit,
                                     penstock_error *error);

/* Writes the canonical text, which is the same for all spellings of a limit. Returns `text`. */
char *penstock_limit_format(const penstock_limit *limit, char text[PENSTOCK_LIMIT_TEXT_SIZE]);

/* Parse and format a duration such as "15min". It is whole milliseconds, from 1 ms to 366 days. */
penstock_status penstock_duration_parse(const char *text, int64_t *duration_ns,
                                        penstock_error *error);
char *penstock_duration_format(int64_t duration_ns, char text[PENSTOCK_LIMIT_TEXT_SIZE]);

/* Writes a limit in plain words, such as "100 every 1min, up to 20 at once". Returns `text`. The
 * wording is for people, and may change. */
char *penstock_limit_describe(const penstock_limit *limit, char text[PENSTOCK_LIMIT_TEXT_SIZE]);

/* Says how a valid limit is likely to surprise its user, and what to use instead. Returns a static
 * string, or NULL if there is nothing to say. */
const char *penstock_limit_warning(const penstock_limit *limit);

/* Whether two limits under one name share a key's usage, and so cannot apply to it together. */
bool penstock_limits_share_usage(const penstock_limit *limit, const penstock_limit *other);

/* For a fixed window that penstock_limit_parse has read: the start and the end of the window that
 * holds an instant. A `billing_day` other than 0 replaces that of a monthly limit. */
penstock_status penstock_limit_window(const penstock_limit *limit, unsigned billing_day,
                                      int64_t time_ns, int64_t *start_ns, int64_t *end_ns);

/* The name that a limit's text gives the algorithm, such as "sliding-log". */
const char *penstock_algorithm_name(penstock_algorithm algorithm);

/* ---- Stores --------------------------------------------------------------------------------- */

/* Where limiters keep their keys' usage. Limiters must have the same store to form a group or to
 * share state. A limiter that is opened without a store gets a private "memory:" store. */
typedef struct penstock_store penstock_store;

/*
 * Opens "memory:", for the threads of this process, or "file:PATH", for all the processes of this
 * machine. Returns NULL on failure.
 *
 * A store starts small and grows. Its ceiling is 64 MiB, or as an option says: "memory:?size=1GiB".
 * That may be from 256 KiB to 16 GiB. A file keeps its ceiling until it is given another.
 *
 * A file is created if need be, and one of an earlier format is converted. The store keeps up to
 * four descriptors, whose fcntl locks tell other processes that this one is alive, so the program
 * must not close them. Several copies of this library in one process may use the same file.
 *
 * While a file cannot be used, because an older release has it open or it was emptied, the store is
 * failing. By default it then counts apart, and adds those counts to the file afterwards.
 */
penstock_store *penstock_store_open(const char *url, penstock_error *error);

typedef struct penstock_store_options {
    /* No file is created or converted. One of an earlier format opens as a copy in memory. */
    bool must_exist;
    /* Unless it is all zeros, a file that is created gets this secret in place of a random one. */
    uint64_t secret[2];
    uint64_t reserved[6];
} penstock_store_options;

penstock_store *penstock_store_open_with(const char *url, const penstock_store_options *options,
                                         penstock_error *error);

enum {
    PENSTOCK_STORE_IS_NEW = 1, /* this process has created its file */
    PENSTOCK_STORE_IS_COPY = 2 /* see must_exist: its changes are not kept */
};

unsigned penstock_store_flags(const penstock_store *store);

/* Gives the secret with which a store in memory or in a file hashes its keys, or else zeros. Files
 * that have the same secret give a key the same fingerprint. */
void penstock_store_secret(const penstock_store *store, uint64_t secret[2]);

/* Changes the ceiling of a store in memory or in a file, for all that use it. 0 is the default,
 * which protected keys may exceed. Going below what is in use stops growth, and drops nothing. */
penstock_status penstock_store_set_size(penstock_store *store, uint64_t size_bytes,
                                        penstock_error *error);

/* The kernel writes a file to the disk when it likes. To bound what a power cut can lose, ask about
 * once a second whether a ban or the count of a quota, which is a fixed window of a day or more,
 * has changed, and if so sync. Only the second call waits. Over all the file's processes, the first
 * says yes at most every two seconds. */
bool penstock_store_needs_sync(penstock_store *store);
penstock_status penstock_store_sync(penstock_store *store, penstock_error *error);

/* Removes a state file that nobody has open, and in which everything has expired. Returns whether
 * it has. The files of its topics are left. */
bool penstock_store_remove_if_expired(const char *url);

/* Likewise, for a file whose meters you have copied. It removes the file, whatever else that holds,
 * if `used` of all its meters' periods adds up to `metered`, which is not 0. */
bool penstock_store_remove_if_copied(const char *url, uint64_t metered);

/* Opens a store in memory that this process shares with those that it forks afterwards. It works as
 * a file store does, but memory follows use, and the counts end with the last of the processes.
 * `size_bytes` is as for "memory:", or 0 for the default. */
penstock_store *penstock_store_open_shared(uint64_t size_bytes, penstock_error *error);

/* Checks a URL as penstock_store_open would, but opens nothing. If `size_bytes` is not NULL, it
 * receives the ceiling that the store has, or would get. */
penstock_status penstock_store_check_url(const char *url, uint64_t *size_bytes,
                                         penstock_error *error);

typedef enum penstock_store_kind {
    PENSTOCK_STORE_OTHER = 0, /* such as Redis, or a URL that names no store */
    PENSTOCK_STORE_MEMORY = 1,
    PENSTOCK_STORE_FILE = 2
} penstock_store_kind;

/* The kind of store that a URL's scheme names, in any spelling that penstock_store_open accepts. */
penstock_store_kind penstock_store_url_kind(const char *url);

/* Writes the path of the state file that a URL names, decoded, into `size` bytes. Returns false if
 * the URL names no file, or if the path does not fit. */
bool penstock_store_url_path(const char *url, char *path, size_t size);

/* Adds a reference to the store, and returns it. Each reference needs a penstock_store_close. */
penstock_store *penstock_store_retain(penstock_store *store);

/* Whether its decisions wait for the network, so that an event loop needs penstock_submit. */
bool penstock_store_is_remote(const penstock_store *store);

/* Drops one reference. The store stays open until its limiters are closed too. NULL is ignored. */
void penstock_store_close(penstock_store *store);

typedef struct penstock_stats {
    uint64_t keys;       /* states and bans, including expired ones not yet removed */
    uint64_t used_bytes; /* how much of the ceiling is in use */
    uint64_t size_bytes;
    uint64_t evictions; /* keys whose usage was forgotten to free a slot */
    uint64_t merges;    /* times that usage was rounded toward refusing, for lack of space */
    uint64_t overflows; /* new keys that were refused, because nothing could be evicted */
    uint64_t waiters;   /* this process's waits in progress */
    uint64_t degraded;  /* decisions made by on_error, because the store was failing */

    /* Refusals that started no ban, because bans already filled their share of the store. */
    uint64_t declined_bans;

    /* Takes that were refused because leases already filled their share of the store. */
    uint64_t declined_leases;

    uint64_t reserved[6];
} penstock_stats;

penstock_status penstock_store_stats(penstock_store *store, penstock_stats *stats);

#define PENSTOCK_PROBLEMS_MAX 8

/*
 * Lists the problems that keep the store from enforcing its limits exactly, and returns how many
 * there are. Each has a message and one of these statuses, and they come in this order:
 *
 *     PENSTOCK_UNAVAILABLE  decisions fail, or are made without Redis
 *     PENSTOCK_INVALID      the store is set up differently from others that share it
 *     PENSTOCK_DAMAGED      it holds something that this library did not write
 *     PENSTOCK_FULL         it lacks space: usage is forgotten or rounded, or bans do not start
 *     PENSTOCK_WRONG_CLOCK  Redis's clock is over 5 s from this machine's
 *
 * A problem that comes and goes is listed until it has stayed away for 5 s. Only this call notices
 * some problems, so make it about once a second. It never waits.
 */
size_t penstock_store_problems(penstock_store *store,
                               penstock_error problems[PENSTOCK_PROBLEMS_MAX]);

/* The first of those problems, or PENSTOCK_OK if there is none. */
penstock_status penstock_store_health(penstock_store *store, penstock_error *error);

/* ---- Limiters ------------------------------------------------------------------------------- */

typedef struct penstock_limiter penstock_limiter;

/* How a take or a peek is decided while the store is failing. */
typedef enum penstock_on_error {
    PENSTOCK_ON_ERROR_DEFAULT = 0, /* as a Redis URL says; fail on a file that is locked */
    PENSTOCK_ON_ERROR_LOCAL = 1,   /* by a count that this process or machine keeps */
    PENSTOCK_ON_ERROR_ALLOW = 2,
    PENSTOCK_ON_ERROR_DENY = 3, /* it refuses the whole group, whatever the others say */
    PENSTOCK_ON_ERROR_FAIL = 4
} penstock_on_error;

typedef struct penstock_options {
    penstock_store *store;

    /* A key's usage is kept for each name, algorithm and period. Its ban is kept for each name. So
     * limiters that differ only in count or burst share their usage, which lets a customer change
     * plan. The default name is the limit's canonical text. */
    const char *name;

    /* Replaces the store's clock. The thread that decides calls it, with no lock held. If this
     * clock is set back, the waits in a decision include the time that it needs to catch up. */
    int64_t (*clock)(void *context);
    void *clock_context;

    penstock_on_error on_error;
    uint32_t unused;
    uint64_t reserved[7];
} penstock_options;

/* Opens a limiter for a limit such as "5/s burst 3". Returns NULL on failure. */
penstock_limiter *penstock_open(const char *limit, const penstock_options *options,
                                penstock_error *error);

/* Frees the limiter, whose waits must have ended. Its keys stay in the store. NULL is ignored. */
void penstock_close(penstock_limiter *limiter);

/* Ends the limiter's waits, and makes later decisions fail, with PENSTOCK_STOPPED. */
void penstock_stop(penstock_limiter *limiter);

/* Changes the limit while it is in use. If only the count or burst changes, the keys keep their
 * usage. If the algorithm or period changes, they start afresh. Bans always stay. A new zone or
 * billing day applies from each key's next window. Changing a token bucket's count takes one pass
 * over the store. A cap can be changed only to another cap. */
penstock_status penstock_set_limit(penstock_limiter *limiter, const char *limit,
                                   penstock_error *error);
penstock_status penstock_get_limit(penstock_limiter *limiter, penstock_limit *limit);

/* Does penstock_set_limit for many limiters of one store, in a single pass over it. A wrong
 * argument changes nothing. If the store fails, the limits before the failure stay changed. */
penstock_status penstock_set_limits(penstock_limiter *const *limiters, const char *const *limits,
                                    size_t count, penstock_error *error);

typedef struct penstock_named_limit {
    const char *name; /* as in penstock_options, but never NULL */
    const char *limit;
} penstock_named_limit;

/*
 * A store holds a bounded number of limits. This call frees enough of them for `limits` to be
 * opened, for a program that replaces its whole set of limiters. It does nothing if they fit
 * already, if they can never fit, or while another process uses the file.
 *
 * It may remove any limit that no open limiter has, and the limits of the `outgoing` limiters.
 * First, an old limit passes its keys to a new one with the same name, algorithm and period. Then
 * the limits whose keys expire soonest are evicted, with their keys. No ban is lost.
 *
 * The outgoing limiters may be in use meanwhile. One whose keys were passed on gets the new count
 * and burst. One whose keys were evicted refuses only banned keys from then on.
 */
penstock_status penstock_store_make_room(penstock_store *store, const penstock_named_limit *limits,
                                         size_t count, penstock_limiter *const *outgoing,
                                         size_t outgoing_count, penstock_error *error);

/* Forgets every key and ban under the limiter's name, in one pass over the store. */
penstock_status penstock_clear(penstock_limiter *limiter);

/* The limiter's store, valid for as long as the limiter is open. The caller does not close it. */
penstock_store *penstock_get_store(penstock_limiter *limiter);

/* A key's count in a fixed window, or else its ban. */
typedef struct penstock_entry {
    uint64_t fingerprint; /* see penstock_fingerprint */
    uint64_t used;        /* 0 for a ban */
    int64_t left_ns;      /* until the window or the ban ends */
    bool is_protected;
    uint64_t reserved[4];
} penstock_entry;

/* Gives the bans under the limiter's name and, for a fixed window, its counts. Decisions go on
 * meanwhile. `visit` may run on another thread, and may get an entry twice. */
penstock_status penstock_list(penstock_limiter *limiter,
                              void (*visit)(void *context, const penstock_entry *entry),
                              void *context, penstock_error *error);

/* Reads the limiter's clock, or returns -1 for NULL. A store's clock is monotonic, and counts the
 * time that the machine is suspended. It is set by the wall clock once: when a memory store opens,
 * or at a file's first use after a boot. Windows follow later corrections of the wall clock by
 * themselves. */
int64_t penstock_now(penstock_limiter *limiter);

/* ---- Deciding ------------------------------------------------------------------------------- */

/* Compare with PENSTOCK_ALLOW: both of the others are refusals. */
typedef enum penstock_verdict {
    PENSTOCK_DENY = 0, /* not yet */
    PENSTOCK_ALLOW = 1,
    PENSTOCK_NEVER = 2 /* the cost exceeds the limit's capacity */
} penstock_verdict;

enum {
    PENSTOCK_FLAG_BANNED = 1,        /* a ban is running */
    PENSTOCK_FLAG_BAN_STARTED = 2,   /* this call started or lengthened it */
    PENSTOCK_FLAG_FOUND = 4,         /* a reset or unban had an effect; or the lease was held */
    PENSTOCK_FLAG_DEGRADED = 8,      /* the store was failing, and on_error decided this */
    PENSTOCK_FLAG_REMEMBERED = 16,   /* a cached refusal from Redis; its figures may be stale */
    PENSTOCK_FLAG_FAILED_CLOSED = 32 /* refused only because the store is failing or full */
};

/* Describes the key after the call. After a charge, refund, ban or reset, the verdict is the one
 * that a take of cost 0 would get. A denial then means that the key is banned or in debt. */
typedef struct penstock_decision {
    penstock_status status; /* unless PENSTOCK_OK, the rest is zero, which reads as a denial */
    penstock_verdict verdict;
    uint32_t flags;
    uint64_t remaining;     /* rounded down; 0 while banned */
    int64_t retry_after_ns; /* the least wait after which the same call passes; 0 on allow, and
                               PENSTOCK_FOREVER on never */
    int64_t next_ns;        /* the wait until `remaining` grows; 0 at capacity */
    int64_t reset_ns;       /* the wait until `remaining` equals the capacity */
    int64_t time_ns;        /* when this was decided */
    uint64_t lease;         /* the id of the lease that this take got, or 0 */
    int64_t banned_ns;      /* how long the key's ban has left to run, or 0 */
    uint64_t reserved[1];
} penstock_decision;

/* Takes a cost of 1. Returns false on a refusal, on an error, after penstock_stop, and for a cap.
 */
bool penstock_allow(penstock_limiter *limiter, const void *key, size_t key_size);

/* Decides, and spends the cost if it is allowed. A cost of 0 passes unless the key is banned or in
 * debt. */
penstock_status penstock_take(penstock_limiter *limiter, const void *key, size_t key_size,
                              uint64_t cost, penstock_decision *decision);

/* Gives the verdict that a take would get, and what the key has remaining. Changes nothing. */
penstock_status penstock_peek(penstock_limiter *limiter, const void *key, size_t key_size,
                              uint64_t cost, penstock_decision *decision);

/* Spends the cost even if that puts the key in debt. It is for a cost known only afterwards. */
penstock_status penstock_charge(penstock_limiter *limiter, const void *key, size_t key_size,
                                uint64_t cost, penstock_decision *decision);

/* Gives back up to `cost`. To refund a particular take, pass its decision's time_ns as `taken_ns`;
 * only what still counts of that take comes back. To refund the most recent usage, pass
 * PENSTOCK_LATEST. A refund lifts no ban. */
#define PENSTOCK_LATEST INT64_C(-1)
penstock_status penstock_refund(penstock_limiter *limiter, const void *key, size_t key_size,
                                uint64_t cost, int64_t taken_ns, penstock_decision *decision);

/* Bans the key under the limiter's name, for 100 years at most. It never shortens a running ban. */
penstock_status penstock_ban(penstock_limiter *limiter, const void *key, size_t key_size,
                             int64_t ban_ns, penstock_decision *decision);

/* Lifts the key's ban and forgets its past bans, but keeps its usage. PENSTOCK_FLAG_FOUND says that
 * a ban was running. */
penstock_status penstock_unban(penstock_limiter *limiter, const void *key, size_t key_size,
                               penstock_decision *decision);

/* Forgets what the key has used of this limit, its ban and its past bans. */
penstock_status penstock_reset(penstock_limiter *limiter, const void *key, size_t key_size,
                               penstock_decision *decision);

/* ---- Leases --------------------------------------------------------------------------------- */

/*
 * A cap such as "3 concurrent" limits how much work is in flight. A take or a wait that passes gets
 * one lease, whatever its cost above 0, and the decision has that lease's id. Release the lease
 * when the work ends. Otherwise it expires, after 60 s unless the limit says otherwise.
 *
 *     if (penstock_take(cap, key, size, 1, &taken) == PENSTOCK_OK && taken.lease) {
 *         work();
 *         penstock_release(cap, key, size, taken.lease, NULL);
 *     }
 *
 * A take with nowhere to put its decision is PENSTOCK_INVALID, and so is a charge or a refund of
 * more than 0. Every wait in a cap's decision is one second, since nobody knows when a lease will
 * be released. A waiter gets a released lease within 50 ms, whichever process released it.
 */

/* Ends a lease. If it is no longer held this does nothing, and PENSTOCK_FLAG_FOUND is not set. */
penstock_status penstock_release(penstock_limiter *limiter, const void *key, size_t key_size,
                                 uint64_t lease, penstock_decision *decision);

/* Makes a lease last for the limit's whole lease from now on, or returns PENSTOCK_EXPIRED. */
penstock_status penstock_renew(penstock_limiter *limiter, const void *key, size_t key_size,
                               uint64_t lease, penstock_decision *decision);

/* ---- Groups, batches and the caller's time -------------------------------------------------- */

typedef enum penstock_operation {
    PENSTOCK_TAKE = 0,
    PENSTOCK_PEEK = 1,
    PENSTOCK_CHARGE = 2,
    PENSTOCK_REFUND = 3,      /* of the most recent usage */
    PENSTOCK_REFUND_TAKE = 4, /* of the take at the check's taken_ns */
    PENSTOCK_BAN = 5,
    PENSTOCK_RESET = 6,
    /* These two leave a limit that is no cap alone. PENSTOCK_FLAG_FOUND says that they worked. */
    PENSTOCK_RELEASE = 7,
    PENSTOCK_RENEW = 8,
    PENSTOCK_UNBAN = 9
} penstock_operation;

enum {
    /* In a take: the cost has to fit, and a refusal bans as usual, but nothing is spent. */
    PENSTOCK_CHECK_NO_SPEND = 1,
    /* In a take: a refusal starts no ban. */
    PENSTOCK_CHECK_NO_BAN = 2,
    /* In PENSTOCK_REFUND_TAKE: a token bucket gives back all of the cost, up to its capacity,
     * however much has refilled since the take. */
    PENSTOCK_CHECK_WHOLE_REFUND = 4,
    /* In a refund by penstock_post: the take was degraded. Only what on_error has counted
     * comes back. Set it in all of the checks, or in none. */
    PENSTOCK_CHECK_DEGRADED = 8,
    /* The key is a uint64_t that penstock_fingerprint gave. Local-first mode leaves such a check
     * to Redis. */
    PENSTOCK_CHECK_FINGERPRINT = 16,
    /* In a charge: the cost is more of the take at `taken_ns`, and goes to that take's window. If
     * the window no longer counts, nothing is spent. A token bucket and a sliding log have no
     * windows, and spend it now. */
    PENSTOCK_CHECK_ADDS_TO_TAKE = 32,
    /* No client can invent the key, as with a customer's id. The store never evicts its usage. */
    PENSTOCK_CHECK_PROTECTED = 64,
    /* The program chose the key, and no client did. As for a protected key, Redis keeps its
     * quota's count without an expiry, so that no volatile-* policy evicts it. */
    PENSTOCK_CHECK_CALLERS_KEY = 128,
    /* Set by penstock_check_set_count. */
    PENSTOCK_CHECK_OWN_COUNT = 256
};

/* The store's own hash of the limiter's name and a key. It is the same in all that share the store,
 * and can stand for a key that is a secret. Returns 0 for a wrong argument. */
uint64_t penstock_fingerprint(const penstock_limiter *limiter, const void *key, size_t key_size);

typedef struct penstock_check {
    penstock_limiter *limiter;
    const void *key;
    size_t key_size;
    uint64_t cost;    /* one request is 1; a cost of 0 spends nothing */
    int64_t taken_ns; /* for PENSTOCK_REFUND_TAKE and PENSTOCK_CHECK_ADDS_TO_TAKE */
    int64_t ban_ns;   /* for PENSTOCK_BAN */
    uint64_t lease;   /* for PENSTOCK_RELEASE and PENSTOCK_RENEW */
    uint16_t flags;
    uint16_t billing_day; /* from 1 to 31, in place of a monthly limit's; or 0 */
    uint32_t reserved[1];
} penstock_check;

/* Gives a check a count in place of its limit's, which must not be 0. So one limiter can give every
 * key an amount of its own. A burst that the limit names stays. It is not for a release or a
 * renewal, as the count takes the place of `lease`. */
static inline void penstock_check_set_count(penstock_check *check, uint64_t count)
{
    check->flags |= PENSTOCK_CHECK_OWN_COUNT;
    check->lease = count;
}

#define PENSTOCK_GROUP_MAX 64
#define PENSTOCK_NOW INT64_C(-1)

/*
 * Applies an operation to a group of 1 to PENSTOCK_GROUP_MAX checks, all or nothing. A take spends
 * only if every check allows it, and no other caller sees half of it.
 *
 * The limiters must have the same store and clock. If a limiter and key appear twice, they count as
 * one check with the costs added. Different limits on one name and key must differ in algorithm or
 * period.
 *
 * `decision` receives the worst verdict, the least remaining and the longest retry-after. `each` is
 * an array of `count` results, one for each check. The leases that one take gets have the same id.
 *
 * `time_ns` is the time of the decision, or PENSTOCK_NOW for the limiter's clock. Time never runs
 * backward for a name: a time before the latest that the name has seen counts as that latest time.
 * A peek does not advance the name's time, so it can ask about the future.
 */
penstock_status penstock_decide(penstock_operation operation, const penstock_check *checks,
                                size_t count, int64_t time_ns, penstock_decision *decision,
                                penstock_decision *each);

/* Does what penstock_decide does, at PENSTOCK_NOW, but gives no result and never waits for the
 * network. It is for what follows a request: a charge, a refund, a ban, a release or a renewal.
 * If Redis fails, the operation reaches it when it is back. */
penstock_status penstock_post(penstock_operation operation, const penstock_check *checks,
                              size_t count);

/* Combines one or more decisions into one, as penstock_decide does for a group. */
penstock_decision penstock_combine(const penstock_decision *each, size_t count);

/* Makes `count` independent decisions in order, faster than separate calls would. `times_ns` has a
 * time for each, or is NULL for the limiters' clocks. Returns the status of the first failure. Each
 * result also has its own status. */
penstock_status penstock_batch(penstock_operation operation, const penstock_check *checks,
                               size_t count, const int64_t *times_ns, penstock_decision *each);

typedef struct penstock_key {
    const void *bytes;
    size_t size;
} penstock_key;

/* penstock_allow for each key, in order: the fastest way to decide. Returns how many passed. */
size_t penstock_allow_batch(penstock_limiter *limiter, const penstock_key *keys, size_t count,
                            bool *allowed);

/* ---- Waiting -------------------------------------------------------------------------------- */

/*
 * A wait is a take that may pass later. It spends nothing until it passes, and it starts no ban.
 * Waits on one store handle and key are served in order of arrival. A plain take does not queue
 * behind them. A wait ends with one of these:
 *
 *     PENSTOCK_OK          admitted, and the cost is spent
 *     PENSTOCK_TOO_COSTLY  the verdict is never
 *     PENSTOCK_TIMED_OUT   as soon as it is certain that the deadline cannot be met
 *     PENSTOCK_CANCELLED, PENSTOCK_STOPPED or an error
 *
 * The first three come with a decision, whose own status is then PENSTOCK_OK.
 */

/* Cancels any number of waits from another thread. Once triggered it stays so. */
typedef struct penstock_cancel penstock_cancel;

penstock_cancel *penstock_cancel_new(void); /* NULL without memory */
void penstock_cancel_trigger(penstock_cancel *cancel);
void penstock_cancel_free(penstock_cancel *cancel);

/* Waits for at most `timeout_ns`, which may be PENSTOCK_FOREVER. With a timeout of 0 or less, it
 * tries once. `cancel` may be NULL. */
penstock_status penstock_wait(penstock_limiter *limiter, const void *key, size_t key_size,
                              uint64_t cost, int64_t timeout_ns, penstock_cancel *cancel,
                              penstock_decision *decision);

/* The same for a group, until an instant on the clock of penstock_now. */
penstock_status penstock_wait_until(const penstock_check *checks, size_t count, int64_t deadline_ns,
                                    penstock_cancel *cancel, penstock_decision *decision,
                                    penstock_decision *each);

/* The same wait in steps, for event loops. A step is as quick as a take on memory or on a file, and
 * does not wait for the network. One thread at a time uses a waiter. */
typedef struct penstock_waiter penstock_waiter;

/*
 * The library calls this to ask for a step before the waiter is due. That happens when the waiter's
 * turn or the store's answer has come, after a refund or reset, and when its limiter is changed or
 * stopped.
 *
 * It runs on any thread, with a lock held. So it must only signal the waiter's own thread, and must
 * not call this library.
 */
typedef void penstock_wake(void *context);

/* Starts a wait, and copies the checks and their keys. Step the waiter at once. `wake` may be NULL,
 * but the waiter then needs more steps, and notices changes only when it is due. */
penstock_status penstock_waiter_start(const penstock_check *checks, size_t count,
                                      int64_t deadline_ns, penstock_wake *wake, void *context,
                                      penstock_waiter **waiter);

/* Starts a penstock_decide that does not block, for a store that answers over the network. The
 * waiter's last step gives that call's result. On other stores the first step is the last. */
penstock_status penstock_submit(penstock_operation operation, const penstock_check *checks,
                                size_t count, int64_t time_ns, penstock_wake *wake, void *context,
                                penstock_waiter **waiter);

/* Returns how the wait has ended, or PENSTOCK_PENDING. While it is pending, the decision is the
 * latest refusal, or has the status PENSTOCK_PENDING if the store has yet to answer. Stepping early
 * does no harm. */
penstock_status penstock_waiter_step(penstock_waiter *waiter, penstock_decision *decision,
                                     penstock_decision *each);

/* The instant at which a pending waiter needs its next step. PENSTOCK_FOREVER means that it needs
 * none until it is woken. */
int64_t penstock_waiter_due(const penstock_waiter *waiter);

/* The same as a timeout for poll or epoll_wait: milliseconds from now, rounded up, or -1. */
int penstock_waiter_timeout_ms(const penstock_waiter *waiter);

/* Frees a waiter, which cancels it if it is pending. `wake` is not called after this returns. */
void penstock_waiter_free(penstock_waiter *waiter);

/* ---- Meters --------------------------------------------------------------------------------- */

/*
 * A meter keeps what each key has used in each period, for a bill. Unlike a limiter it keeps the
 * key itself, and it keeps a period for at least 13 more of that length. Nothing evicts, resets or
 * clears it. The rules engine uses it for `meter` and `alert_at`.
 */
typedef struct penstock_meter penstock_meter;

#define PENSTOCK_METER_KEY_MAX 112
#define PENSTOCK_NO_LIMIT UINT64_MAX
#define PENSTOCK_PERIOD_KINDS (1 << 18)

/* A share of a limit is in hundredths of a percent. */
#define PENSTOCK_WHOLE_SHARE 10000

/* Its times are whole minutes on the wall clock. A key's periods are told apart by their ends and
 * their kinds. */
typedef struct penstock_period {
    int64_t start_ns, end_ns;
    int64_t next_end_ns; /* of the period that follows it */
    uint64_t limit;      /* or PENSTOCK_NO_LIMIT */
    uint64_t used;       /* up to 2^46 - 1 */
    uint32_t kind;       /* a number of yours, such as for its unit; below PENSTOCK_PERIOD_KINDS */
} penstock_period;

typedef struct penstock_usage {
    const void *key;
    size_t key_size;
    int64_t amount;  /* negative for a refund, which stops at 0 */
    int64_t time_ns; /* at which the work began, on the wall clock */

    /* Its `used` is ignored. If the period is new, it starts no earlier than the end of one of
     * its kind that was over by `time_ns`. Otherwise it only gets the limit. */
    penstock_period period;

    bool keeps_limit;   /* a period that is known keeps the limit that it has */
    bool must_be_known; /* a new period is PENSTOCK_EXPIRED; on Redis, one new to this machine */
    uint16_t flags;     /* PENSTOCK_CHECK_PROTECTED and PENSTOCK_CHECK_CALLERS_KEY */

    /* NULL, except to take over another store's total exactly once, which Redis cannot do. It is
     * another period of the key, and its `limit` is your number for that store. `amount` is then
     * the whole total. The receipt keeps it, and only its change since the last call is added. */
    const penstock_period *receipt;
    uint64_t reserved[3];
} penstock_usage;

/* On Redis these are what this machine knows. */
typedef struct penstock_reading {
    penstock_period period;
    uint32_t peak, earlier_peak; /* the highest share of its limit, after and before this call */
    uint64_t earlier_limit;      /* the period's limit before this call, unless the period is new */

    /* Redis has yet to answer, so a later call with an amount of 0 may find more. */
    bool is_pending;
    uint64_t reserved[3];
} penstock_reading;

/* The options need a store, and a name that no limiter has. Returns NULL on failure. */
penstock_meter *penstock_meter_open(const penstock_options *options, penstock_error *error);
void penstock_meter_close(penstock_meter *meter);

/* Adds to a key's period. It never waits for the network, and what it adds reaches Redis exactly
 * once. Keys that are not protected have a share of the store, past which a new one is
 * PENSTOCK_FULL. `reading` may be NULL. */
penstock_status penstock_meter_add(penstock_meter *meter, const penstock_usage *usage,
                                   penstock_reading *reading);

/* Starts fetching the key's memory, so that an addition a moment later is faster. */
void penstock_meter_prefetch(penstock_meter *meter, const void *key, size_t key_size);

/* Waits until Redis has all that was added, for as long as Redis answers. */
penstock_status penstock_meter_flush(penstock_meter *meter, penstock_error *error);

typedef struct penstock_account {
    penstock_key key;
    const penstock_period *periods; /* in no order */
    size_t period_count;
    uint64_t reserved[4];
} penstock_account;

typedef struct penstock_meter_query {
    const penstock_key *key; /* NULL for all */
    int64_t since_ns;        /* periods whose next one had ended by then are left out */
    void (*visit)(void *context, const penstock_account *account);
    void *context;
    uint64_t reserved[4];
} penstock_meter_query;

/* Gives each key with its periods, as penstock_list does. It fails if the store is failing. */
penstock_status penstock_meter_list(penstock_meter *meter, const penstock_meter_query *query,
                                    penstock_error *error);

/* ---- Topics --------------------------------------------------------------------------------- */

/*
 * A topic is a string of bytes that is kept with a store, for all that share the store. Anyone can
 * append to it, read what is new, or replace what they have read by a summary. The rules engine
 * keeps its record of activity and its grants in topics. They take no space from the counts.
 *
 * One thread at a time uses a handle. Each call has a start and a finish, so that an event loop
 * need not wait for Redis.
 */
typedef struct penstock_topic penstock_topic;

#define PENSTOCK_TOPIC_MAX_BYTES (12 << 20)

typedef enum penstock_topic_operation {
    /* Appends the bytes, all or nothing. It is PENSTOCK_FULL past PENSTOCK_TOPIC_MAX_BYTES. */
    PENSTOCK_TOPIC_APPEND = 0,
    /* Gives what has been appended since this handle's last read. */
    PENSTOCK_TOPIC_READ = 1,
    /* Replaces all that this handle has read by the bytes. It does nothing if another handle has
     * compacted the topic since that read. */
    PENSTOCK_TOPIC_COMPACT = 2
} penstock_topic_operation;

typedef struct penstock_topic_result {
    /* What a read gave. It lasts until the handle's next call. */
    const void *bytes;
    size_t size;
    bool is_from_start; /* it is the whole topic, and replaces all that was read before */

    /* The size of the topic's summary, and of what has been appended to that. */
    uint64_t summary_bytes, appended_bytes;
    uint64_t reserved[4];
} penstock_topic_result;

/*
 * A topic whose name ends in "log" is a stream, which may grow large. Redis never expires one.
 *
 * Each append becomes a piece, stamped with the store's time in microseconds. A stream's stamps
 * always rise. A read gives a page of whole pieces, each as this header and then its bytes. A read
 * that reaches the end finishes with an empty piece, which has the store's present time. A read is
 * from the start if it is the handle's first, or if the store has lost some of what was read.
 *
 * Compacting takes a uint64_t, and drops the pieces up to that stamp. It may stop after a page.
 */
typedef struct penstock_piece {
    uint64_t stamp_us;
    uint32_t size;
    uint32_t reserved;
} penstock_piece;

#define PENSTOCK_STREAM_SUFFIX "log"
#define PENSTOCK_STREAM_MAX_BYTES (1 << 30)
#define PENSTOCK_PIECE_MAX_BYTES (32 << 10)

/* The name has up to 15 lower-case letters. For a file store this opens or creates PATH.NAME, with
 * the state file's owner and mode. If that fails, each call tries again and reports the cause. */
penstock_topic *penstock_topic_open(penstock_store *store, const char *name, penstock_error *error);

/* Starts a call, and copies the bytes. It is PENSTOCK_INVALID while a call is unfinished. */
penstock_status penstock_topic_start(penstock_topic *topic, penstock_topic_operation operation,
                                     const void *bytes, size_t size);

/* Returns how the call ended. Unless `waits` is set, that may be PENSTOCK_PENDING; then finish it
 * again later. A call that waits takes a few seconds at most, and what it writes to a file is on
 * the disk afterwards. PENSTOCK_TIMED_OUT means that the call may or may not have had its effect.
 */
penstock_status penstock_topic_finish(penstock_topic *topic, bool waits,
                                      penstock_topic_result *result, penstock_error *error);

/* Makes the next read give the whole topic. It does nothing while a call is unfinished. */
void penstock_topic_rewind(penstock_topic *topic);

/* Frees the handle. An unfinished call may or may not have its effect. NULL is ignored. */
void penstock_topic_close(penstock_topic *topic);

/* ---- Keys for addresses --------------------------------------------------------------------- */

struct sockaddr;

#define PENSTOCK_ADDRESS_KEY_SIZE 52

/*
 * Writes the key of a client's address as text, such as "192.0.2.1" or "2001:db8:0:1::/64". The
 * port is dropped. An IPv4-mapped or NAT64 address counts as IPv4. An IPv6 address is cut to
 * `ipv6_prefix` bits, where 0 means 64.
 *
 * Returns the key's length, or 0 if the address is neither IPv4 nor IPv6 or the prefix is over 128.
 */
size_t penstock_address_key(const struct sockaddr *address, unsigned ipv6_prefix,
                            char key[PENSTOCK_ADDRESS_KEY_SIZE]);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif

#ifdef __cplusplus
}
#endif

#endif
