/* What a replay decided. */
#ifndef PENSTOCK_REPLAY_OUTCOME_H
#define PENSTOCK_REPLAY_OUTCOME_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

struct rule_result {
    uint64_t requests, denied, forbidden, held, bans;
};

struct outcome {
    uint8_t *refused; /* a bit for each request */
    uint64_t denied, held;
    struct rule_result *rule_results; /* one for each rule */
    bool inexact;                     /* the store ran out of room, or failed */
};

static inline bool was_refused(const struct outcome *outcome, size_t request)
{
    return outcome->refused[request / 8] >> request % 8 & 1;
}

static inline void outcome_free(struct outcome *outcome)
{
    free(outcome->refused);
    free(outcome->rule_results);
}

#endif
