/* Reasons not to take a replay's result at face value. */
#ifndef PENSTOCK_REPLAY_WARNINGS_H
#define PENSTOCK_REPLAY_WARNINGS_H

#include <jansson.h>

#include "replay/outcome.h"
#include "replay/traffic.h"

/* An array of sentences. The arguments are those of report_new. */
json_t *replay_warnings(const struct traffic *traffic, const struct ruleset *ruleset,
                        const struct outcome *outcome);

#endif
