/*
 * What is behind a penstock_rules: the ruleset in force, its store, and all that outlasts a reload.
 *
 * Every request holds the ruleset and updates counters. So that threads do not contend for those,
 * there is a shard for each processor, and a request uses only the one that it started on.
 */
#ifndef PENSTOCK_RULES_ENGINE_STATE_H
#define PENSTOCK_RULES_ENGINE_STATE_H

#include "base/event.h"
#include "rules/engine/counters.h"
#include "rules/engine/engine.h"

/* ---- The log --------------------------------------------------------------------------------- */

/* The lines that the engine gives its host to log. Those about requests are themselves rate
 * limited, so that a flood of requests is no flood of lines. */

struct rules_log {
    penstock_log *write; /* if it is NULL, so are the limiters */
    void *context;
    /* Shadow rules have their own, so that their lines crowd out no real refusal. */
    penstock_limiter *refusals_per_client[2], *refusals[2];
    penstock_limiter *bans, *warnings;
};

bool rules_log_open(struct rules_log *log, penstock_log *write, void *context,
                    penstock_error *error);
void rules_log_close(struct rules_log *log);

__attribute__((format(printf, 3, 4))) void
rules_log(const struct rules_log *log, penstock_log_level level, const char *format, ...);

/* Whether a warning on this topic may be logged, which it may once a minute. */
bool rules_log_may_warn(const struct rules_log *log, struct text topic);

/* Logs an evaluation's refusal, bans or failure. `client` is NULL if no request was evaluated, as
 * for a call to the API. */
void rules_log_evaluation(const struct rules_log *log, const struct evaluation *evaluation,
                          const struct address *client);

void rules_log_unreadable_value(const struct rules_log *log, const struct matched_rule *matched);

void rules_log_action(const struct rules_log *log, const struct action *action);

/* Warns of the first failure in a row of calls on a topic, unless the store's health tells of it.
 */
void rules_log_topic(const struct rules_log *log, penstock_store *store, const char *consequence,
                     const penstock_error *outcome, bool *has_warned);

void rules_log_ignored_forwarding(const struct rules_log *log, const struct address *peer);

/* The callback for ruleset_warn. It takes a struct rules_log. */
void rules_log_warning(void *log, const char *line);

/* ---- The store ------------------------------------------------------------------------------- */

/* One run of penstock_store_sync, on a thread of its own. */
struct disk_sync {
    penstock_store *store;
    pthread_t thread;
    pid_t process; /* that has to join the thread, or 0 */
    atomic_bool is_done;
    bool has_failed;
    penstock_error failure;
};

/* Starts to write the store to the disk if that is due. It does not wait for the disk. */
void disk_sync_step(struct disk_sync *sync, penstock_store *store, const struct rules_log *log);

/* Waits for the thread, if there is one. */
void disk_sync_finish(struct disk_sync *sync);

/* All zeros can be closed. */
struct storage {
    char *url;
    bool is_overridden;  /* the rules file's own store does not matter */
    uint64_t size_bytes; /* as store_url_size gives it for the rules in force */

    char *folder; /* the state folder; NULL if there is none, for the reason that follows */
    penstock_error folder_failure;
    mode_t folder_mode; /* if it has to be created */

    char *default_name;            /* NULL unless it is a default store */
    penstock_error fallback_cause; /* PENSTOCK_OK unless memory stands in for its file */
    bool has_unnamed_fallback;
    penstock_store *earlier_fallback; /* the unnamed one of the rules that these replace */
    bool is_announced;                /* those rules have logged where the counts are */

    struct disk_sync sync; /* under the tick mutex */
};

/* Settles which store it is, and creates nothing. */
bool storage_choose(struct storage *storage, const struct ruleset *ruleset,
                    const penstock_rules_options *options, penstock_error *error);

/* The caller owns the store. */
penstock_store *storage_open(struct storage *storage, const struct rules_log *log,
                             penstock_error *error);

/* What the names of automatic caps' files start with. False if the store is private, and so are
 * they. */
bool storage_path_for_caps(const struct storage *storage, struct buffer *path);

/* The field by which reloaded rules name another store, or NULL. */
const char *storage_changed_field(const struct storage *storage, const struct ruleset *ruleset);

/* Applies the size that reloaded rules give. */
bool storage_resize(struct storage *storage, penstock_store *store, const struct ruleset *ruleset,
                    penstock_error *error);

/* Removes some of this user's other default stores, if all in them has expired. */
void default_stores_sweep(const struct storage *storage);

/* For a state file that has just been removed. */
void default_store_remove_side_files(const char *path);

/* If the rules are open on a default store's file, adds its fallback's metered usage and events to
 * it. The fallback is then removed, unless it is in use or has the bills of other rules. */
void fallback_merge(const struct storage *storage, const struct ruleset *ruleset,
                    penstock_options options, const struct rules_log *log);

/* Waits until `store`, which may be NULL, is on the disk. */
void storage_close(struct storage *storage, penstock_store *store);

/* ---- Health ---------------------------------------------------------------------------------- */

struct health_log {
    uint64_t logged[HEALTH_CAUSES]; /* a hash of each cause's last message; 0 while it is absent */
};

/* Logs each problem that has started or ended since the last call. Needs the tick mutex. */
void health_log_changes(penstock_rules *rules);

/* ---- Recording ------------------------------------------------------------------------------- */

/*
 * Adds a process's activity to the store's record, about once a second.
 *
 * An allowed request does nothing for it, since the rules' counters have counted that already. A
 * refusal or a ban is noted in the request's shard. The tick collects all of that, and appends it.
 */

struct recorder {
    struct topic_writer writer;
    struct activity unsent;
    bool has_unsent, is_sending, has_warned;
    uint64_t collected_faults[FAULTS], collected_allowed, collected_refused;
    uint64_t due_ns; /* on clock_ns */
};

/* The bans that a shard's requests have started since the last tick. Under the shard's mutex. */
struct new_bans {
    ARRAY_OF(struct listed_ban) listed;
    uint64_t unlisted_until_ns;
};

/* Notes the refusals and bans of a transaction that the store has decided. */
void recorder_note(const penstock_transaction *transaction);

/* These are for rules that are open, and need their tick_mutex. A step returns the time until the
 * next. Flushing sends what is left, and waits for that. */
uint64_t recorder_step(penstock_rules *rules);
void recorder_flush(penstock_rules *rules);

void recorder_free(struct recorder *recorder);

/* ---- Grants ---------------------------------------------------------------------------------- */

/* Keeps a process's grants up to date, and logs what operators do. */

struct grant_poller {
    penstock_topic *topic;
    struct grants *grants; /* as last read, and never changed; NULL before the first read */
    uint64_t due_ns;       /* on clock_ns */
    bool is_reading, has_warned;
};

/* For rules that are open. Needs their tick_mutex. Returns the time until its next step. */
uint64_t grant_poller_step(penstock_rules *rules, bool waits);

void grant_poller_free(struct grant_poller *poller);

/* ---- Events ---------------------------------------------------------------------------------- */

/* Appends a process's events to the store's log, and watches whether they are being posted. */

struct event_outbox {
    pthread_mutex_t mutex; /* guards these two */
    struct event_batch raised;
    penstock_error problem;
    penstock_error logged_problem; /* only for the thread that sets the problem */

    /* The rest is under the tick mutex. */
    struct event_writer writers[EVENT_LANES];
    bool has_warned[EVENT_LANES];
    struct topic_writer notices; /* to the webhook's topic */
    bool owes_notice;
    penstock_topic *webhook_topic;
    struct webhook_state webhook;
    uint64_t notice_retry_ns, read_due_ns; /* on clock_ns */
    bool is_watching, is_reading;
};

/* For a ban or an overload. Any thread may call it. */
void events_raise(penstock_rules *rules, const struct ruleset *ruleset, struct logged_event event);

/* The workers of a pre-fork host may lack the right to open files, so its master opens the topics.
 * Other processes open each one when they first need it. */
void events_open(penstock_rules *rules, penstock_store *store);

/* As recorder_step and recorder_flush. */
uint64_t events_step(penstock_rules *rules);
void events_flush(penstock_rules *rules);

void events_free(struct event_outbox *outbox);

/* ---- Meters ---------------------------------------------------------------------------------- */

/* As recorder_step and recorder_flush. They look at the watched periods, and raise their alerts. */
uint64_t meters_step(penstock_rules *rules);
void meters_flush(penstock_rules *rules);

void meter_watch_free(struct meter_watch *watch);

/* ---- Renewals -------------------------------------------------------------------------------- */

/* The requests in flight that hold leases, which the engine renews until they end. */

struct renewals {
    pthread_mutex_t mutex; /* never held during a call to the store */
    LIST_HEAD(, renewal) list;
    struct renewal *next; /* the one that the run under way looks at next, or NULL */
};

/* Does nothing unless the transaction, which is decided, holds a lease. */
void renewals_add(penstock_transaction *transaction);

/* Does nothing unless it is in the list. */
void renewals_remove(penstock_transaction *transaction);

/* Renews the leases that are due. Returns how long it may be until the next call, if the shortest
 * lease that a new request can get is `shortest_lease_ns`. */
uint64_t renewals_run(penstock_rules *rules, uint64_t shortest_lease_ns);

/* ---- Deferred bans --------------------------------------------------------------------------- */

/*
 * A cost that may still be refunded must start no ban, or six right passwords at once would.
 *
 * So under such a rule, a limit with a ban keeps a second count: that of the settled costs, which a
 * request adds to when it ends. A take starts no ban. If it is refused, the evaluation looks at the
 * settled count, and bans the key only if that is used up too.
 *
 * Otherwise the requests in flight may yet turn out to be wrong guesses. The refusal is then listed
 * here, and the tick repeats it, spending nothing, until the key is banned or fits again. A refusal
 * that finds the list full is left out, and the key's next attempt starts its ban.
 */

enum {
    DEFERRED_BANS_MAX = 256,
    DEFERRED_KEY_MAX_BYTES = 4096
};

struct deferred_ban {
    struct buffer ticket;
    struct address client;
    uint64_t refused_ns, next_check_ns;
    penstock_transaction *check; /* while the store is being asked */
};

struct deferred_bans {
    pthread_mutex_t mutex; /* guards these; only the tick removes an item, or changes one */
    size_t count;
    uint64_t fingerprints[DEFERRED_BANS_MAX];
    struct deferred_ban *items[DEFERRED_BANS_MAX];
};

/* Needs the tick mutex. Returns the time until it wants to run again. */
uint64_t deferred_bans_step(penstock_rules *rules);

void deferred_bans_free(struct deferred_bans *bans);

/* ---- Automatic caps -------------------------------------------------------------------------- */

bool auto_caps_open(penstock_rules *rules, penstock_store *store, struct ruleset *ruleset,
                    penstock_error *error);
void auto_caps_tick(penstock_rules *rules);

/* Lists the slots that the transaction's rules need. `flags` are the request's. */
void slots_prepare(penstock_transaction *transaction, const struct request *request,
                   bool is_from_proxy, unsigned flags);

/* For an evaluation that is allowed. Returns whether it has all its slots, or has been shed. */
bool slots_step(penstock_transaction *transaction);

/* The one that it is queued for, or NULL. */
static inline struct slot_request *slots_awaited(const struct slots *slots)
{
    struct slot_request *request =
        slots->taken < slots->list.count ? &slots->list.items[slots->taken].request : NULL;
    return request && request->claim.state == CLAIM_QUEUED ? request : NULL;
}

/* Has the next step shed a request that is still queued. */
void slots_end_wait(penstock_transaction *transaction);

/* Gives up those that it has, and any that it has yet to get. */
void slots_release(penstock_transaction *transaction, enum ending_kind ending);

/* ---- Routes ---------------------------------------------------------------------------------- */

/* Tells the store of this process's routes. */
struct route_lister {
    struct topic_writer writer;
    atomic_bool is_due;
    bool may_be_lost; /* the store may have lost the routes that were listed */
    uint64_t due_ns;  /* on clock_ns */
};

/* Returns how soon it wants its next step. */
uint64_t route_lister_step(penstock_rules *rules, bool waits);
void route_lister_flush(penstock_rules *rules);

/* A copy of open rules with the routes' rules, which are open too. Any routes that `lender` has
 * must be the first of these. NULL on failure. */
struct ruleset *ruleset_with_routes(penstock_rules *rules, struct ruleset *lender,
                                    const route_array *routes, penstock_error *error);

/* ---- The rules ------------------------------------------------------------------------------- */

struct shard {
    _Alignas(64) pthread_mutex_t mutex;
    struct rules_version *version;           /* the one in force, which counts as a reference */
    penstock_transaction *idle_transactions; /* kept for their buffers */
    size_t idle_count;
    struct request_counters counters;
    struct new_bans new_bans;
    struct grants_in_force grants;
};

struct penstock_rules {
    struct load_options load_options;
    penstock_options limiter_options; /* its store is NULL until the rules are open */
    struct storage storage;
    ARRAY_OF(void *) copies; /* of what the caller passed in */

    pthread_mutex_t reload_mutex;
    struct counters_by_name counters_by_name; /* under reload_mutex */
    struct watch watch;                       /* likewise */
    struct file_copies file_copies;           /* likewise; used only for a pre-fork host */
    route_array routes;                       /* likewise */
    uint64_t learned_routes_hash;             /* likewise; of the topic, for routes_catch_up */
    bool was_cleared;                         /* likewise */
    atomic_counter reloads, failed_reloads;
    penstock_shared_metrics *shared_metrics; /* may be NULL */
    penstock_error reload_failure;           /* under the first shard's mutex */

    struct rules_log log;
    struct hold_counts holds;
    struct deferred_bans deferred_bans;
    struct renewals renewals;
    _Atomic unsigned proxy_kinds; /* that have asked */
    atomic_bool has_warned_of_no_queue;
    bool has_private_store; /* it is this process's memory */
    bool keeps_names;       /* in `names`, since its store may not have them */
    struct client_names names;
    bool borrows_store; /* from other rules, which report its health */
    struct event_outbox events;
    struct meter_watch meters;

    pthread_mutex_t tick_mutex; /* guards these five */
    struct route_lister route_lister;
    struct metrics_reporter reporter;
    struct health_log health_log;
    struct recorder recorder;
    struct grant_poller grant_poller;
    size_t shard_count; /* a power of two */
    struct shard shards[];
};

/* These add up a counter over the shards. */
static inline uint64_t rule_total(const penstock_rules *rules, const atomic_counter *in_first_shard)
{
    return counter_total(in_first_shard, rules->shard_count, sizeof(struct rule_counters));
}

static inline uint64_t request_total(const penstock_rules *rules,
                                     const atomic_counter *in_first_shard)
{
    return counter_total(in_first_shard, rules->shard_count, sizeof(struct shard));
}

/* Needs reload_mutex, under which every shard has the same version. */
static inline struct ruleset *ruleset_in_force(const penstock_rules *rules)
{
    return rules->shards[0].version->ruleset;
}

/* Counts one more use of a reference that is still held. */
void rules_retain(penstock_rules *rules, struct version_reference reference);

/* A rule's counters in the transaction's shard. */
static inline struct rule_counters *transaction_counters(const penstock_transaction *transaction,
                                                         const struct rule *rule)
{
    struct version_reference reference = transaction->reference;
    return &reference.version->counters[rule - transaction->ruleset->rules][reference.shard];
}

/* Steps a transaction that wakes `woken` until it is decided, destroys the event, and returns it.
 */
penstock_transaction *transaction_await(penstock_transaction *transaction, struct event *woken);

static inline void transaction_drop_body(penstock_transaction *transaction)
{
    if (transaction->body)
        body_free(transaction->body);
    transaction->body = NULL;
}

/* For a transaction that is finished. */
void transaction_free(penstock_transaction *transaction);

/* `previous` is as in penstock_rules_options. */
bool rules_load_first_version(penstock_rules *rules, penstock_rules *previous,
                              penstock_error *error);

/* A version that is not in force yet. It takes the ruleset over, also if it fails. */
struct rules_version *version_new(penstock_rules *rules, struct ruleset *ruleset,
                                  penstock_error *error);
void version_free(struct rules_version *version);

/* Puts a version in force in every shard. NULL only takes the old one away. */
void rules_publish(penstock_rules *rules, struct rules_version *version);

#endif
