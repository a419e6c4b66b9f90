/* The store's problems, as the metrics and the log tell them. */
#ifndef PENSTOCK_RULES_HEALTH_H
#define PENSTOCK_RULES_HEALTH_H

#include <pthread.h>

#include "rules/log.h"

enum {
    HEALTH_CAUSES = 5
};

struct health_cause {
    penstock_status status;
    const char *name;
};

extern const struct health_cause health_causes[HEALTH_CAUSES];

struct health_report {
    size_t count;
    penstock_error problems[HEALTH_CAUSES]; /* for each cause; PENSTOCK_OK where there is none */
};

void health_read(penstock_store *store, struct health_report *report);

struct health_log {
    uint64_t logged[HEALTH_CAUSES]; /* a hash of each cause's last message; 0 while it is absent */
};

/* Logs each problem that has started or ended since the last call. */
void health_log_changes(struct health_log *state, penstock_store *store,
                        const struct rules_log *log);

#endif
