/* The engine's periodic work. */
#include "base/numbers.h"
#include "rules/engine/state.h"

static uint64_t renew_leases(penstock_rules *rules)
{
    struct version_reference reference = rules_acquire(rules, NULL);
    uint64_t lease_ns = (uint64_t)reference.version->ruleset->shortest_lease_ns;
    rules_release(rules, reference, NULL);
    return renewals_run(rules, lease_ns);
}

/* A process that also watches the webhook looks for grants a little less often, so that it still
 * sends Redis at most one command a second. */
static uint64_t poll_grants(penstock_rules *rules)
{
    uint64_t due_ns = rules->grant_poller.due_ns, wait_ns = grant_poller_step(rules, false);
    if (rules->events.is_watching && rules->grant_poller.due_ns != due_ns &&
        penstock_store_is_remote(penstock_rules_store(rules)))
        rules->grant_poller.due_ns += TOPIC_INTERVAL_NS / 8;
    return wait_ns;
}

int penstock_rules_tick(penstock_rules *rules)
{
    uint64_t wait_ns = rules ? min_u64(renew_leases(rules), PENSTOCK_SECOND) : PENSTOCK_SECOND;
    if (rules && penstock_rules_store(rules) && pthread_mutex_trylock(&rules->tick_mutex) == 0) {
        if (!rules->borrows_store) {
            health_log_changes(rules);
            disk_sync_step(&rules->storage.sync, penstock_rules_store(rules), &rules->log);
        }
        wait_ns = min_u64(wait_ns, poll_grants(rules));
        wait_ns = min_u64(wait_ns, deferred_bans_step(rules));
        wait_ns = min_u64(wait_ns, recorder_step(rules));
        auto_caps_tick(rules);
        wait_ns = min_u64(wait_ns, meters_step(rules));
        wait_ns = min_u64(wait_ns, events_step(rules));
        if (!rules->has_private_store)
            wait_ns = min_u64(wait_ns, route_lister_step(rules, false));
        shared_metrics_report(rules);
        pthread_mutex_unlock(&rules->tick_mutex);
    }
    return (int)div_up(max_u64(wait_ns, 1), PENSTOCK_MILLISECOND);
}
