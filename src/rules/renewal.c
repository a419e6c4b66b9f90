/* A lease is renewed when a quarter of it has passed, and is looked at twice as often. So two
 * renewals in a row can be lost without harm. */
#include "rules/renewal.h"

#include "base/clock.h"
#include "base/numbers.h"

void renewals_add(struct renewals *renewals, struct renewal *renewal,
                  const struct evaluation *evaluation)
{
    int64_t lease_ns = evaluation_shortest_lease_ns(evaluation);
    if (lease_ns == PENSTOCK_FOREVER)
        return;
    *renewal = (struct renewal){evaluation, (uint64_t)lease_ns, .renewed_ns = clock_ns()};
    pthread_mutex_lock(&renewals->mutex);
    LIST_INSERT_HEAD(&renewals->list, renewal, link);
    pthread_mutex_unlock(&renewals->mutex);
}

void renewals_remove(struct renewals *renewals, struct renewal *renewal)
{
    if (!renewal->evaluation)
        return;
    pthread_mutex_lock(&renewals->mutex);
    LIST_REMOVE(renewal, link);
    pthread_mutex_unlock(&renewals->mutex);
    renewal->evaluation = NULL;
}

uint64_t renewals_run(struct renewals *renewals, uint64_t shortest_lease_ns,
                      const struct rules_log *log)
{
    bool is_late = false;
    pthread_mutex_lock(&renewals->mutex);
    uint64_t now_ns = clock_ns();
    for (struct renewal *each = LIST_FIRST(&renewals->list); each; each = LIST_NEXT(each, link)) {
        uint64_t age_ns = sub_floored(now_ns, each->renewed_ns);
        shortest_lease_ns = min_u64(shortest_lease_ns, each->lease_ns);
        is_late |= age_ns >= each->lease_ns;
        if (age_ns >= each->lease_ns / 4) {
            evaluation_renew(each->evaluation);
            each->renewed_ns = now_ns;
        }
    }
    pthread_mutex_unlock(&renewals->mutex);
    if (is_late && rules_log_may_warn(log, TEXT("renewal")))
        rules_log(log, PENSTOCK_LOG_WARNING,
                  "warning: a lease expired before it was renewed, so a cap may let more in; give "
                  "the cap a longer lease");
    return shortest_lease_ns / 8;
}
