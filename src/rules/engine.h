/*
 * What is behind a penstock_rules: the ruleset in force, its store, and all that outlasts a reload.
 *
 * Every request holds the ruleset and updates counters. So that threads do not contend for those,
 * there is a shard for each processor, and a request uses only the one that it started on.
 */
#ifndef PENSTOCK_RULES_ENGINE_H
#define PENSTOCK_RULES_ENGINE_H

#include <penstock-rules.h>
#include <pthread.h>
#include <stdatomic.h>

#include "rules/counters.h"
#include "rules/deferred_bans.h"
#include "rules/grant_poller.h"
#include "rules/health.h"
#include "rules/holds.h"
#include "rules/load.h"
#include "rules/log.h"
#include "rules/recorder.h"
#include "rules/renewal.h"
#include "rules/ruleset.h"
#include "rules/shared_metrics.h"
#include "rules/unenforced.h"

/* The rules as one load or reload found them. It is freed when nothing refers to it any more. */
struct rules_version {
    struct ruleset *ruleset;
    struct rule_counters **counters; /* for each rule, an array with an item for each shard */
    atomic_size_t referring_shards;
    struct {
        _Alignas(64) size_t count; /* under that shard's mutex */
    } references[];
};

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
    struct ruleset_source source;
    penstock_options limiter_options; /* its store is NULL until the rules are open */
    const char *store_url;
    bool has_own_store_url;  /* it came from the options, so the file's does not matter */
    ARRAY_OF(void *) copies; /* of what the caller passed in */

    pthread_mutex_t reload_mutex;
    struct counters_by_name counters_by_name; /* under reload_mutex */
    struct watch watch;                       /* likewise */
    struct file_copies file_copies;           /* likewise; used only for a pre-fork host */
    counter reloads, failed_reloads;
    penstock_shared_metrics *shared_metrics; /* may be NULL */
    penstock_error reload_failure;           /* under the first shard's mutex */

    struct rules_log log;
    struct hold_counts holds;
    struct deferred_bans deferred_bans;
    struct renewals renewals;
    struct proxies_seen proxies;
    bool has_private_store; /* it is this process's memory */
    bool borrows_store;     /* from other rules, which report its health */

    pthread_mutex_t tick_mutex; /* guards these four */
    struct metrics_reporter reporter;
    struct health_log health_log;
    struct recorder recorder;
    struct grant_poller grant_poller;
    size_t shard_count; /* a power of two */
    struct shard shards[];
};

/* These add up a counter over the shards. */
static inline uint64_t rule_total(const penstock_rules *rules, const counter *in_first_shard)
{
    return counter_total(in_first_shard, rules->shard_count, sizeof(struct rule_counters));
}

static inline uint64_t request_total(const penstock_rules *rules, const counter *in_first_shard)
{
    return counter_total(in_first_shard, rules->shard_count, sizeof(struct shard));
}

/* Whether addresses and customers' ids may go into the store. */
static inline bool rules_name_clients(const penstock_rules *rules, const struct ruleset *ruleset)
{
    return ruleset->name_clients || rules->has_private_store;
}

/* What penstock_rules_load and penstock_rules_from_limits do, for any source. */
penstock_rules *rules_new(const struct ruleset_source *source,
                          const penstock_rules_options *options, penstock_error *error);

/* Why the latest reload failed. The status is PENSTOCK_OK if it did not. */
penstock_error rules_reload_failure(penstock_rules *rules);

/* A reference to a version, counted in one shard. */
struct version_reference {
    struct rules_version *version;
    size_t shard;
};

/* Refers to the version in force. If `idle` is not NULL, it receives one of the shard's idle
 * transactions, or NULL. */
struct version_reference rules_acquire(penstock_rules *rules, penstock_transaction **idle);

/* Counts one more use of a reference that is still held. */
void rules_retain(penstock_rules *rules, struct version_reference reference);

/* Drops a reference. If `idle` is not NULL, the shard may keep that transaction for reuse. Returns
 * whether it has. */
bool rules_release(penstock_rules *rules, struct version_reference reference,
                   penstock_transaction *idle);

/* A version that is not in force yet. It takes the ruleset over, also if it fails. */
struct rules_version *version_new(penstock_rules *rules, struct ruleset *ruleset,
                                  penstock_error *error);
void version_free(struct rules_version *version);

/* Puts a version in force in every shard. NULL only takes the old one away. */
void rules_publish(penstock_rules *rules, struct rules_version *version);

#endif
