/* The caps on held requests: max_held in all, and max_held_per_key for one key of one rule. */
#ifndef PENSTOCK_RULES_HOLDS_H
#define PENSTOCK_RULES_HOLDS_H

#include <pthread.h>

#include "base/counter.h"
#include "rules/evaluation.h"

enum {
    HOLD_CHAINS = 1024
};

struct hold_counts {
    pthread_mutex_t mutex;
    counter total;
    struct hash_key hash_key;
    struct key_holds *chains[HOLD_CHAINS];
};

void hold_counts_init(struct hold_counts *counts);
void hold_counts_destroy(struct hold_counts *counts);

/* Steps an evaluation, and keeps it within the caps: one that there is no room to hold is decided
 * at once. `*place` starts as NULL, and is not NULL while the request counts as held. Returns
 * whether the evaluation is done. */
bool hold_counts_step(struct hold_counts *counts, const struct ruleset *ruleset,
                      struct evaluation *evaluation, struct key_holds **place);

/* For a request that is given up. It does nothing if `*place` is NULL. */
void hold_counts_leave(struct hold_counts *counts, struct key_holds **place);

#endif
