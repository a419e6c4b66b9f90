/* The requests in flight that hold leases, which the engine renews until they end. */
#ifndef PENSTOCK_RULES_RENEWAL_H
#define PENSTOCK_RULES_RENEWAL_H

#include <penstock-rules.h>
#include <pthread.h>
#include <sys/queue.h>

/* One request's place in the list. All zeros is not in it. */
struct renewal {
    const penstock_transaction *transaction;
    uint64_t lease_ns;   /* the shortest that it holds */
    uint64_t renewed_ns; /* on clock_ns */
    LIST_ENTRY(renewal) link;
};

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

#endif
