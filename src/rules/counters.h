/* What the engine counts. Each shard has its own counters, and the metrics add them up. */
#ifndef PENSTOCK_RULES_COUNTERS_H
#define PENSTOCK_RULES_COUNTERS_H

#include "base/counter.h"
#include "rules/activity.h"
#include "rules/evaluation.h"

enum {
    SHARDS_MAX = 64
};

struct rule_counters {
    _Alignas(64) counter verdicts[2][3]; /* by shadow, then verdict */
    counter bans[2];                     /* by shadow */
    counter holds, unknown_plans, unreadable_values;
    struct rule_counters *shared; /* see shared_metrics.h; may be NULL */

    /* For the recorder. */
    struct hitter_counter *refused;     /* since the last tick, or NULL; under the shard's mutex */
    uint64_t collected[2][RULE_TOTALS]; /* by shadow, for all shards; only the first has it */
};

struct request_counters {
    counter results[EVALUATION_RESULTS];
    counter takes[EVALUATION_RESULTS]; /* by calls that name their rules, which `results` lacks */
    counter ignored_forwarding, degraded;
    struct request_counters *shared; /* likewise */
};

/* These add to one of the counters in the struct, and to the same one among the shared. */
static inline void rule_counter_add(struct rule_counters *counters, counter *which, uint64_t amount)
{
    counter_add(which, amount);
    if (counters->shared)
        counter_add((counter *)counters->shared + (which - (counter *)counters), amount);
}

static inline void request_counter_add(struct request_counters *counters, counter *which,
                                       uint64_t amount)
{
    counter_add(which, amount);
    if (counters->shared)
        counter_add((counter *)counters->shared + (which - (counter *)counters), amount);
}

/* A rule's counters are kept by its name, so that they outlast reloads. */
struct counters_by_name {
    struct string_table names;
    ARRAY_OF(struct rule_counters *) counters; /* numbered as the names are */
};

/* A new array that has, for each rule, its `shard_count` counters. NULL without memory. */
struct rule_counters **counters_for_rules(struct counters_by_name *by_name,
                                          const struct ruleset *ruleset, size_t shard_count);

void counters_by_name_free(struct counters_by_name *by_name, size_t shard_count);

/* Counts what one rule said in an evaluation that the store has decided. */
void count_matched_rule(struct rule_counters *counters, const struct evaluation *evaluation,
                        const struct matched_rule *matched);

#endif
