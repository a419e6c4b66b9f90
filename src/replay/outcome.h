/* What a replay decided. */
#ifndef PENSTOCK_REPLAY_OUTCOME_H
#define PENSTOCK_REPLAY_OUTCOME_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/array.h"

struct rule_result {
    uint64_t requests, denied, forbidden, held, bans;
};

struct outcome {
    uint8_t *refused; /* a bit for each request */
    uint64_t denied, held;
    struct rule_result *rule_results; /* one for each rule */
    ARRAY_OF(uint64_t) refusals; /* under rules: a rule's index times 2^32, plus a key_number */
    bool inexact;                /* the store ran out of room, or failed */
};

static inline bool was_refused(const struct outcome *outcome, size_t request)
{
    return outcome->refused[request / 8] >> request % 8 & 1;
}

static inline void outcome_free(struct outcome *outcome)
{
    array_free(&outcome->refusals);
    free(outcome->refused);
    free(outcome->rule_results);
}

#endif
