/* The interface between the core and a store. Each kind of store extends struct penstock_store and
 * struct penstock_limiter, by making them the first members of its own structs. */
#ifndef PENSTOCK_CORE_STORE_H
#define PENSTOCK_CORE_STORE_H

#include <penstock.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/siphash.h"
#include "core/wait_queue.h"
#include "limit/rate.h"

/* ---- Health ---------------------------------------------------------------------------------- */

/* What is wrong with a store. A store notes a problem each time it meets it. The problem stays
 * listed for a while after the last note, so that one which comes and goes does not flap. */

/* How long a problem that comes and goes must stay away to be over. */
#define HEALTH_QUIET_NS (5 * PENSTOCK_SECOND)

struct problem {
    uint64_t until_ns; /* on clock_ns; 0 if there is none */
    penstock_error error;
};

/* At most one problem for each cause. Guarded by the store's mutex. */
struct health {
    struct problem problems[PENSTOCK_PROBLEMS_MAX];
};

/* Lists a problem for the next `lasts_ns`, in place of any other with this cause. The causes are
 * those of penstock_store_problems. All the calls here take the store's mutex. */
__attribute__((format(printf, 4, 5))) void pk_health_note(penstock_store *store,
                                                          penstock_status cause, int64_t lasts_ns,
                                                          const char *format, ...);

/* Ends the problem with this cause at once, for a store that can tell that it is over. */
void pk_health_clear(penstock_store *store, penstock_status cause);

/* Copies out the problems that have not ended, and returns how many there are. */
size_t pk_health_list(penstock_store *store, penstock_error problems[PENSTOCK_PROBLEMS_MAX]);

/* ---- Stores and limiters --------------------------------------------------------------------- */

/* A group whose arguments the core has checked. */
struct store_request {
    penstock_operation operation;
    const penstock_check *checks;
    size_t count;
    int64_t time_ns; /* PENSTOCK_NOW for the store's clock */
    bool waiting;    /* a waiter's take starts no ban, and may be dated back to due_ns */
    int64_t due_ns;
    penstock_decision *each; /* receives `count` results */
};

struct limit_change {
    penstock_limiter *limiter;
    penstock_limit limit;
    int64_t time_ns; /* PENSTOCK_NOW for the store's clock */
};

struct topic_ops;

typedef void entry_visitor(void *context, const penstock_entry *entry);

/* A meter is a limiter of its own kind; see limit/meter.h. These are the public calls on it, whose
 * arguments the core has checked. `flush` may be NULL. */
struct meter_ops {
    penstock_status (*add)(penstock_limiter *meter, const penstock_usage *usage,
                           penstock_reading *reading);
    bool (*flush)(penstock_limiter *meter, penstock_error *error);
    bool (*list)(penstock_limiter *meter, const penstock_meter_query *query, penstock_error *error);
};

struct store_ops {
    size_t limiter_size;

    /* Prepares a new limiter for its limit. */
    bool (*attach)(penstock_limiter *limiter, penstock_error *error);

    void (*detach)(penstock_limiter *limiter);

    /* Changes one or more limits, and calls limiter_publish as it changes each. */
    bool (*set_limits)(const struct limit_change *changes, size_t count, penstock_error *error);

    /* penstock_store_make_room, for one or more limits. */
    bool (*make_room)(penstock_store *store, const penstock_named_limit *limits, size_t count,
                      penstock_limiter *const *outgoing, size_t outgoing_count,
                      penstock_error *error);

    penstock_status (*decide)(penstock_store *store, const struct store_request *request);

    /* The non-blocking form of `decide`, for a remote store. Other stores leave these NULL. After
     * PENSTOCK_PENDING, call `collect` when woken or once `wait_ns` has passed, or else
     * `cancel`. */
    penstock_status (*submit)(penstock_store *store, const struct store_request *request,
                              penstock_wake *wake, void *context, void **call);
    penstock_status (*collect)(penstock_store *store, const struct store_request *request,
                               void *call, int64_t *wait_ns);
    void (*cancel)(penstock_store *store, void *call);

    /* penstock_post, for a remote store. Other stores leave it NULL. */
    penstock_status (*post)(penstock_store *store, const struct store_request *request);

    /* Fast paths for takes of cost 1 on the store's clock. A store may leave them NULL. */
    bool (*allow)(penstock_limiter *limiter, const void *key, size_t key_size);
    size_t (*allow_batch)(penstock_limiter *limiter, const penstock_key *keys, size_t count,
                          bool *allowed);

    /* Says that a check is about to be decided. May be NULL. */
    void (*prefetch)(const penstock_check *check);

    /* The hash by which the store finds a key. */
    uint64_t (*hash)(const penstock_limiter *limiter, const void *key, size_t key_size);

    const struct topic_ops *topics;
    const struct meter_ops *meters;

    bool (*list)(penstock_limiter *limiter, entry_visitor *visit, void *context,
                 penstock_error *error);

    penstock_status (*clear)(penstock_limiter *limiter);
    int64_t (*now)(penstock_store *store);
    void (*stats)(penstock_store *store, penstock_stats *stats);

    /* Notes the problems that the store has now, with pk_health_note. */
    void (*check_health)(penstock_store *store);

    /* Ends the store's threads, before the core frees anything that they use. May be NULL. */
    void (*stop)(penstock_store *store);

    /* Frees the store, after the core has released its part. */
    void (*destroy)(penstock_store *store);
};

struct penstock_store {
    const struct store_ops *ops;
    struct hash_key hash_key;
    bool shared; /* other processes can change it, and cannot wake our waiters when they do */
    atomic_bool has_had_standby; /* which counts degraded takes, in place of the fallbacks */
    atomic_size_t references;
    /* Guards `queues`, `health` and each limiter's `limit`. Wake-up calls are made under it. */
    pthread_mutex_t mutex;
    struct wait_queues queues;
    struct health health;
};

struct penstock_limiter {
    penstock_store *store;
    struct hash_key name_key; /* hashes its keys; see store_name_key */
    uint64_t keyless_hash;
    int64_t (*clock)(void *context);
    void *clock_context;
    atomic_bool stopped;
    bool is_cap;        /* this never changes, so it needs no lock */
    bool has_fast_path; /* the store's `allow` can decide for it */
    penstock_on_error on_error;
    penstock_limiter *fallback; /* the same limit in this process's memory; see on_error.c */
    penstock_limit limit;
};

/* Opens a limiter on `store`, in place of the store in the options. penstock_open is built on this
 * in table/store, because its default is a memory store, of which the core knows nothing. */
penstock_limiter *pk_limiter_open(penstock_store *store, const penstock_limit *limit,
                                  const penstock_options *options, penstock_error *error);

static inline void store_init(penstock_store *store, const struct store_ops *ops,
                              struct hash_key hash_key)
{
    store->ops = ops;
    store->hash_key = hash_key;
    atomic_init(&store->references, 1);
    pthread_mutex_init(&store->mutex, NULL);
}

static inline bool store_is_remote(const penstock_store *store)
{
    return store->ops->submit;
}

/* Derives a name's own hash key from the store's. */
static inline struct hash_key store_name_key(const penstock_store *store, const char *name)
{
    struct hash_key key = store->hash_key, other = {key.k0, ~key.k1};
    return (struct hash_key){siphash(key, name, strlen(name)), siphash(other, name, strlen(name))};
}

/* The identity of a key under the limiter's name. */
__attribute__((always_inline)) static inline uint64_t limiter_hash(const penstock_limiter *limiter,
                                                                   const void *key, size_t key_size)
{
    return key_size ? siphash(limiter->name_key, key, key_size) : limiter->keyless_hash;
}

/* A fingerprint is a key's hash plus its name's. So under another name it finds no key's state. */
static inline uint64_t hash_in_fingerprint(const penstock_check *check)
{
    return load_bytes(check->key, sizeof(uint64_t)) - check->limiter->keyless_hash;
}

/* A take holds one lease of a cap, whatever its cost. */
static inline uint64_t limiter_cost(const penstock_limiter *limiter, uint64_t cost)
{
    return limiter->is_cap ? cost > 0 : cost;
}

/* What penstock_check_set_count has stored. */
static inline uint64_t own_count_of(const penstock_check *check)
{
    return check->lease;
}

/* The rate of a limiter's limit, as one check wants it applied. */
static inline struct rate rate_of_check(const penstock_limit *limit, const penstock_check *check)
{
    return check->flags & PENSTOCK_CHECK_OWN_COUNT
               ? rate_with_count(rate_of(limit), own_count_of(check))
               : rate_of(limit);
}

/* Checks on one state can be merged only if they agree in all but their costs and bans. */
static inline bool checks_agree(const penstock_check *a, const penstock_check *b)
{
    return a->flags == b->flags && a->billing_day == b->billing_day && a->lease == b->lease;
}

static inline void limiter_publish(penstock_limiter *limiter, const penstock_limit *limit)
{
    pthread_mutex_lock(&limiter->store->mutex);
    limiter->limit = *limit;
    pthread_mutex_unlock(&limiter->store->mutex);
}

/* ---- Deciding without the store -------------------------------------------------------------- */

/* Deciding while the store is failing. Each check follows its limiter's on_error, or else the
 * store's. A store gives `fallback` to every limiter that may have to count locally. */

static inline penstock_on_error limiter_on_error(const penstock_limiter *limiter,
                                                 penstock_on_error stores)
{
    return limiter->on_error ? limiter->on_error : stores;
}

/* Sets the request's results, and marks them as degraded. Returns false if the call is to fail
 * instead. `now_ns` is this machine's time. */
bool pk_decide_on_error(const struct store_request *request, penstock_on_error stores,
                        int64_t now_ns,
                        penstock_status (*decide_locally)(const struct store_request *request));

/* Applies a request to the fallbacks of its limiters, all of which must have one. */
penstock_status pk_decide_on_fallback(const struct store_request *request);

static inline bool refunds_degraded_take(const struct store_request *request)
{
    return (request->operation == PENSTOCK_REFUND || request->operation == PENSTOCK_REFUND_TAKE) &&
           request->checks->flags & PENSTOCK_CHECK_DEGRADED;
}

/* Does such a refund, in the limiters that have a fallback. */
void pk_refund_on_fallback(const struct store_request *request);

/* ---- Topics ---------------------------------------------------------------------------------- */

/* The interface between the core and a store's topics. Each kind of store extends struct
 * penstock_topic, by making it the first member of its own struct. */

enum {
    TOPIC_NAME_BYTES = 16
};

/* How far a handle has read. */
struct topic_cursor {
    uint64_t generation; /* changes when the topic is compacted; 0 before the first read */
    uint64_t connection; /* to a remote store, over which it was read */
    uint64_t position;   /* in the store's own unit */
};

struct topic_call {
    penstock_topic_operation operation;
    char *bytes; /* what is to be written; after a read, what was read */
    size_t size;
    struct topic_cursor cursor;
    bool is_from_start;
    uint64_t summary_bytes, appended_bytes;
};

struct penstock_topic {
    penstock_store *store;
    char name[TOPIC_NAME_BYTES];
    bool is_unfinished;
    struct topic_call call;
};

struct topic_ops {
    size_t topic_size;
    penstock_status (*open)(penstock_topic *topic);

    /* Begins to carry out the topic's `call`. May be NULL. */
    penstock_status (*start)(penstock_topic *topic);

    /* Fills in the topic's `call` if it returns PENSTOCK_OK. `error` is not NULL. */
    penstock_status (*finish)(penstock_topic *topic, bool waits, penstock_error *error);

    /* Gives up an unfinished call. May be NULL. */
    void (*abandon)(penstock_topic *topic);
};

#endif
