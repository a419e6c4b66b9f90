/* Reporting in the store's health why decisions fail. A flood can fail many at once, so each kind
 * of report is written at most ten times a second. Everything here needs the store's mutex. */
#ifndef PENSTOCK_REDIS_PROBLEMS_H
#define PENSTOCK_REDIS_PROBLEMS_H

#include "redis/config.h"

struct problem_reporter {
    penstock_store *store;
    const struct redis_config *config;
    /* When each kind of report may next be written, on clock_ns. */
    uint64_t degraded_due_ns, damage_due_ns, eviction_due_ns;
};

/* A decision is made without the Redis at `host`, which has no name if it is not yet known. */
void pk_report_degraded(struct problem_reporter *reporter, const struct host *host,
                        const char *cause);

/* The same, for a call that was sent and failed with this error. */
void pk_report_lost_call(struct problem_reporter *reporter, const penstock_error *error);

/* Redis holds or has sent data that is not ours. `key` is NULL if it is not known. */
void pk_report_damage(struct problem_reporter *reporter, const struct host *host, const char *key);

/* Local-first mode has forgotten a key that still counted. */
void pk_report_local_eviction(struct problem_reporter *reporter);

#endif
