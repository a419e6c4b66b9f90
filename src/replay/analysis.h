/* How fast each client sent, and which limit would have let that through. */
#ifndef PENSTOCK_REPLAY_ANALYSIS_H
#define PENSTOCK_REPLAY_ANALYSIS_H

#include "replay/outcome.h"
#include "replay/traffic.h"

/* For each client, the greatest total cost in any span of `period_ns`. With an `outcome`, only
 * allowed requests count. The caller frees the array, which is NULL without memory. */
uint64_t *client_peaks(const struct traffic *traffic, int64_t period_ns,
                       const struct outcome *outcome);

/* Finds a token bucket that refuses nothing to `per_thousand` in 1000 of the clients. Its burst is
 * the smallest that does so at its rate. False without memory. */
bool suggest_limit(const struct traffic *traffic, unsigned per_thousand, penstock_limit *limit);

/* Rounds up to one of 1, 2, 3, 5, 10, 20, 30, 50 and so on. */
uint64_t round_up_to_nice(uint64_t number);

#endif
