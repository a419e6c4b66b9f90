/* A replay's outcome, for people and as JSON. */
#ifndef PENSTOCK_REPLAY_SUMMARY_H
#define PENSTOCK_REPLAY_SUMMARY_H

#include "replay/run.h"

void summary_print(FILE *out, const struct traffic *traffic, const struct run_options *options,
                   const struct outcome *outcome);

/* False without memory. */
bool summary_print_json(FILE *out, const struct traffic *traffic, const struct run_options *options,
                        const struct outcome *outcome);

#endif
