/* Which version of the rules is in force, and when an earlier one can be freed. */
#include <sched.h>

#include "base/error.h"
#include "rules/engine/state.h"

enum {
    IDLE_TRANSACTIONS_MAX = 256 /* in one shard */
};

struct rules_version *version_new(penstock_rules *rules, struct ruleset *ruleset,
                                  penstock_error *error)
{
    struct rules_version *version =
        cache_lines_new(sizeof *version + rules->shard_count * sizeof *version->references);
    if (!version) {
        ruleset_free(ruleset);
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
        return NULL;
    }
    version->ruleset = ruleset;
    version->counters = counters_for_rules(&rules->counters_by_name, ruleset, rules->shard_count);
    bool ok = version->counters;
    for (size_t i = 0; ok && rules->shared_metrics && i < ruleset->rule_count; i++)
        ok = shared_metrics_link_rule(rules->shared_metrics, ruleset->rules[i].name,
                                      version->counters[i], rules->shard_count);
    if (ok)
        return version;
    version_free(version);
    pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    return NULL;
}

void version_free(struct rules_version *version)
{
    ruleset_free(version->ruleset);
    free(version->counters);
    free(version);
}

struct version_reference rules_acquire(penstock_rules *rules, penstock_transaction **idle)
{
    struct version_reference reference = {.shard =
                                              (unsigned)sched_getcpu() & (rules->shard_count - 1)};
    struct shard *shard = &rules->shards[reference.shard];
    pthread_mutex_lock(&shard->mutex);
    reference.version = shard->version;
    reference.version->references[reference.shard].count++;
    if (idle) {
        *idle = shard->idle_transactions;
        shard->idle_transactions = *idle ? (*idle)->next_idle : NULL;
        shard->idle_count -= *idle != NULL;
    }
    pthread_mutex_unlock(&shard->mutex);
    return reference;
}

void rules_retain(penstock_rules *rules, struct version_reference reference)
{
    struct shard *shard = &rules->shards[reference.shard];
    pthread_mutex_lock(&shard->mutex);
    reference.version->references[reference.shard].count++;
    pthread_mutex_unlock(&shard->mutex);
}

bool rules_release(penstock_rules *rules, struct version_reference reference,
                   penstock_transaction *idle)
{
    struct shard *shard = &rules->shards[reference.shard];
    pthread_mutex_lock(&shard->mutex);
    bool was_shards_last = !--reference.version->references[reference.shard].count;
    bool is_kept = idle && shard->idle_count < IDLE_TRANSACTIONS_MAX;
    if (is_kept) {
        idle->next_idle = shard->idle_transactions;
        shard->idle_transactions = idle;
        shard->idle_count++;
    }
    pthread_mutex_unlock(&shard->mutex);
    if (was_shards_last && atomic_fetch_sub(&reference.version->referring_shards, 1) == 1)
        version_free(reference.version);
    return is_kept;
}

void rules_publish(penstock_rules *rules, struct rules_version *version)
{
    if (version)
        version->referring_shards = rules->shard_count;
    for (size_t i = 0; i < rules->shard_count; i++) {
        struct shard *shard = &rules->shards[i];
        pthread_mutex_lock(&shard->mutex);
        struct version_reference old = {shard->version, i};
        shard->version = version;
        if (version)
            version->references[i].count = 1;
        pthread_mutex_unlock(&shard->mutex);
        if (old.version)
            rules_release(rules, old, NULL);
    }
}

penstock_store *penstock_rules_store(const penstock_rules *rules)
{
    return rules ? rules->limiter_options.store : NULL;
}

unsigned proxies_seen(const penstock_rules *rules)
{
    return rules->proxy_kinds;
}

struct client_names *rules_own_names(penstock_rules *rules, const struct ruleset *ruleset)
{
    return rules->keeps_names && !ruleset->name_clients ? &rules->names : NULL;
}

bool rules_name_clients(const penstock_rules *rules, const struct ruleset *ruleset)
{
    return ruleset->name_clients || rules->has_private_store;
}
