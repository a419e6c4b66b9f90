/* The server's own metrics, which follow the engine's. */
#ifndef PENSTOCK_SERVER_METRICS_H
#define PENSTOCK_SERVER_METRICS_H

#include "server/shared.h"

void metrics_add_latency(struct worker_counters *counters, uint64_t ns);

/* Adds the text of /metrics. It may wait for the store. */
void metrics_write(struct buffer *out, const struct server *server);

#endif
