/* What traffic asks of a limit. Each of these is one pass, and gives a number for each client that
 * the caller frees; NULL without memory. */
#ifndef PENSTOCK_REPLAY_ANALYSIS_H
#define PENSTOCK_REPLAY_ANALYSIS_H

#include "replay/run.h"

/* The most that a client asked for in any span of one period; with `outcome`, that it got. */
uint64_t *client_peaks(const struct traffic *traffic, int64_t period_ns,
                       const struct outcome *outcome);

/* The token bucket that leaves this many in 1000 of the clients untouched, with the least burst
 * that does so at its rate. False without memory. */
bool suggest_limit(const struct traffic *traffic, unsigned per_thousand, penstock_limit *limit);

/* The least of 1, 2, 3, 5, 10, 20, 30, 50... that is at least `number`. */
uint64_t round_number(uint64_t number);

#endif
