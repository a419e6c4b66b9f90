/* Writing Prometheus's text format. Every name gets penstock_ in front. */
#ifndef PENSTOCK_RULES_METRICS_H
#define PENSTOCK_RULES_METRICS_H

#include "base/text.h"

void metric_describe(struct buffer *out, const char *name, const char *type, const char *help);

/* A whole metric without labels: a counter if its name has _total, else a gauge. */
void metric_add(struct buffer *out, const char *name, uint64_t value, const char *help);

#endif
