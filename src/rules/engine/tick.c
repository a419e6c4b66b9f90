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

int penstock_rules_tick(penstock_rules *rules)
{
    uint64_t wait_ns = rules ? min_u64(renew_leases(rules), PENSTOCK_SECOND) : PENSTOCK_SECOND;
    if (rules && penstock_rules_store(rules) && pthread_mutex_trylock(&rules->tick_mutex) == 0) {
        if (!rules->borrows_store) {
            health_log_changes(rules);
            disk_sync_step(&rules->storage.sync, penstock_rules_store(rules), &rules->log);
        }
        wait_ns = min_u64(wait_ns, grant_poller_step(rules, false));
        wait_ns = min_u64(wait_ns, deferred_bans_step(rules));
        wait_ns = min_u64(wait_ns, recorder_step(rules));
        auto_caps_tick(rules);
        shared_metrics_report(rules);
        pthread_mutex_unlock(&rules->tick_mutex);
    }
    return (int)div_up(max_u64(wait_ns, 1), PENSTOCK_MILLISECOND);
}
