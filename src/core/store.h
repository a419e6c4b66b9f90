/* The interface between the core and a store. Each kind of store extends struct penstock_store and
 * struct penstock_limiter, by making them the first members of its own structs. */
#ifndef PENSTOCK_CORE_STORE_H
#define PENSTOCK_CORE_STORE_H

#include <penstock.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/siphash.h"
#include "core/health.h"
#include "core/wait_queue.h"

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

struct store_ops {
    size_t limiter_size;

    /* Prepares a new limiter for its limit. */
    penstock_status (*attach)(penstock_limiter *limiter, penstock_error *error);

    void (*detach)(penstock_limiter *limiter);

    /* Changes one or more limits, and calls limiter_publish as it changes each. */
    penstock_status (*set_limits)(const struct limit_change *changes, size_t count,
                                  penstock_error *error);

    /* penstock_store_make_room, for one or more limits. */
    penstock_status (*make_room)(penstock_store *store, const penstock_named_limit *limits,
                                 size_t count, penstock_limiter *const *outgoing,
                                 size_t outgoing_count, penstock_error *error);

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
    penstock_limiter *fallback; /* the same limit in this process's memory; see on_error.h */
    penstock_limit limit;
};

/* Opens a limiter on `store`, in place of the store in the options. penstock_open is built on this
 * in store/open.c, because its default is a memory store, of which the core knows nothing. */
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

#endif
