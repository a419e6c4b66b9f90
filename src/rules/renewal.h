/* The requests in flight that hold leases, which the engine renews until they end. */
#ifndef PENSTOCK_RULES_RENEWAL_H
#define PENSTOCK_RULES_RENEWAL_H

#include <pthread.h>
#include <sys/queue.h>

#include "rules/log.h"

/* One request's place in the list. All zeros is not in it. */
struct renewal {
    const struct evaluation *evaluation;
    uint64_t lease_ns;   /* the shortest that it holds */
    uint64_t renewed_ns; /* on clock_ns */
    LIST_ENTRY(renewal) link;
};

struct renewals {
    pthread_mutex_t mutex;
    LIST_HEAD(, renewal) list;
};

/* Does nothing unless the evaluation, which is done, holds a lease. */
void renewals_add(struct renewals *renewals, struct renewal *renewal,
                  const struct evaluation *evaluation);

/* Does nothing unless it is in the list. */
void renewals_remove(struct renewals *renewals, struct renewal *renewal);

/* Renews the leases that are due. Returns how long it may be until the next call, if the shortest
 * lease that a new request can get is `shortest_lease_ns`. */
uint64_t renewals_run(struct renewals *renewals, uint64_t shortest_lease_ns,
                      const struct rules_log *log);

#endif
