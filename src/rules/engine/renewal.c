/* A lease is renewed when a quarter of it has passed, and is looked at twice as often. So two
 * renewals in a row can be lost without harm.
 *
 * A renewal works on a copy, so the request can end meanwhile. Renewing a lease that has been
 * released does nothing. */
#include "rules/engine/state.h"

#include "base/clock.h"
#include "base/numbers.h"

void renewals_add(penstock_transaction *transaction)
{
    struct renewals *renewals = &transaction->rules->renewals;
    struct renewal *renewal = &transaction->renewal;
    int64_t lease_ns = evaluation_shortest_lease_ns(&transaction->evaluation);
    if (lease_ns == PENSTOCK_FOREVER)
        return;
    *renewal = (struct renewal){transaction, (uint64_t)lease_ns, .renewed_ns = clock_ns()};
    pthread_mutex_lock(&renewals->mutex);
    LIST_INSERT_HEAD(&renewals->list, renewal, link);
    pthread_mutex_unlock(&renewals->mutex);
}

void renewals_remove(penstock_transaction *transaction)
{
    struct renewals *renewals = &transaction->rules->renewals;
    struct renewal *renewal = &transaction->renewal;
    if (!renewal->transaction)
        return;
    pthread_mutex_lock(&renewals->mutex);
    if (renewals->next == renewal)
        renewals->next = LIST_NEXT(renewal, link);
    LIST_REMOVE(renewal, link);
    pthread_mutex_unlock(&renewals->mutex);
    renewal->transaction = NULL;
}

/* Copies what evaluation_renew reads. False without memory. */
static bool copy_leases(struct evaluation *copy, const struct evaluation *evaluation)
{
    evaluation_begin(copy, PENSTOCK_RENEW, false);
    buffer_add(&copy->keys, buffer_text(&evaluation->keys));
    for (size_t i = 0; i < evaluation->matched_rules.count; i++)
        if (evaluation->matched_rules.items[i].decision.lease)
            array_add(&copy->matched_rules, evaluation->matched_rules.items[i]);
    return !evaluation_lacks_memory(copy);
}

/* Needs the mutex, and releases it while the store is called. */
static void renew(penstock_rules *rules, struct version_reference reference,
                  const struct evaluation *copy)
{
    rules_retain(rules, reference);
    pthread_mutex_unlock(&rules->renewals.mutex);
    evaluation_renew(copy);
    rules_release(rules, reference, NULL);
    pthread_mutex_lock(&rules->renewals.mutex);
}

uint64_t renewals_run(penstock_rules *rules, uint64_t shortest_lease_ns)
{
    struct renewals *renewals = &rules->renewals;
    struct evaluation copy = {0};
    bool is_late = false;
    pthread_mutex_lock(&renewals->mutex);
    uint64_t now_ns = clock_ns();
    renewals->next = LIST_FIRST(&renewals->list);
    for (struct renewal *each; (each = renewals->next);) {
        renewals->next = LIST_NEXT(each, link);
        uint64_t age_ns = sub_floored(now_ns, each->renewed_ns);
        shortest_lease_ns = min_u64(shortest_lease_ns, each->lease_ns);
        is_late |= age_ns >= each->lease_ns;
        if (age_ns >= each->lease_ns / 4 && copy_leases(&copy, &each->transaction->evaluation)) {
            each->renewed_ns = now_ns;
            renew(rules, each->transaction->reference, &copy);
        }
    }
    pthread_mutex_unlock(&renewals->mutex);
    evaluation_free(&copy);
    if (is_late && rules_log_may_warn(&rules->log, TEXT("renewal")))
        rules_log(&rules->log, PENSTOCK_LOG_WARNING,
                  "warning: a lease expired before it was renewed, so a cap may let more in; give "
                  "the cap a longer lease");
    return shortest_lease_ns / 8;
}
