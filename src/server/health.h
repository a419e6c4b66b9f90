/* The store's problems, as /healthz, /metrics and the log show them. */
#ifndef PENSTOCK_SERVER_HEALTH_H
#define PENSTOCK_SERVER_HEALTH_H

#include "server/state.h"

enum {
    HEALTH_CAUSES = 5
};

struct health_cause {
    penstock_status status;
    const char *name;
};

extern const struct health_cause health_causes[HEALTH_CAUSES];

/* For each cause, the store's problem; its status is PENSTOCK_OK if there is none. */
struct health_report {
    penstock_error problems[HEALTH_CAUSES];
    size_t count;
};

void health_read(penstock_store *store, struct health_report *report);

/* Adds the body of /healthz. */
void health_write_json(struct buffer *out, const struct health_report *report);

/* What the log last said of each cause: a hash of its message, or 0 for nothing. */
struct health_log {
    uint64_t logged[HEALTH_CAUSES];
};

/* Logs each problem that has begun, changed or ended since the last call. */
void health_log_changes(struct health_log *log, const struct server *server);

#endif
