/* What the engine counts. Each shard has its own counters, and the metrics add them up. */
#ifndef PENSTOCK_RULES_ENGINE_COUNTERS_H
#define PENSTOCK_RULES_ENGINE_COUNTERS_H

#include <penstock-rules.h>

#include "base/counter.h"
#include "fleet/fleet.h"
#include "rules/engine/evaluation.h"

enum {
    SHARDS_MAX = 64
};

struct rule_counters {
    _Alignas(64) atomic_counter verdicts[2][3]; /* by shadow, then verdict */
    atomic_counter bans[2];                     /* by shadow */
    atomic_counter holds, unknown_plans, unreadable_values;
    atomic_counter cut_responses, responses_without_usage;
    struct rule_counters *shared; /* see shared_metrics.c; may be NULL */

    /* For the recorder. */
    struct hitter_counter *refused;     /* since the last tick, or NULL; under the shard's mutex */
    uint64_t collected[2][RULE_TOTALS]; /* by shadow, for all shards; only the first has it */
};

struct request_counters {
    atomic_counter results[EVALUATION_RESULTS];
    atomic_counter
        takes[EVALUATION_RESULTS]; /* by calls that name their rules, which `results` lacks */
    atomic_counter ignored_forwarding, degraded;
    struct request_counters *shared; /* likewise */
};

/* These add to one of the counters in the struct, and to the same one among the shared. */
static inline void rule_counter_add(struct rule_counters *counters, atomic_counter *which,
                                    uint64_t amount)
{
    counter_add(which, amount);
    if (counters->shared)
        counter_add((atomic_counter *)counters->shared + (which - (atomic_counter *)counters),
                    amount);
}

static inline void request_counter_add(struct request_counters *counters, atomic_counter *which,
                                       uint64_t amount)
{
    counter_add(which, amount);
    if (counters->shared)
        counter_add((atomic_counter *)counters->shared + (which - (atomic_counter *)counters),
                    amount);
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

/* ---- Counters that processes share ----------------------------------------------------------- */

/*
 * Counters in memory that a host's processes share. A process adds to them whenever it adds to its
 * own, which the recorder still needs. So they are exact, and outlast any process.
 */

enum {
    HELD_REPORTS_MAX = 4096,
};

/* How many requests one process holds under one penstock_rules. A report that is not renewed ends,
 * so a process that dies drops out of the sum. */
struct held_report {
    _Atomic uint64_t until_ns; /* on clock_ns */
    atomic_counter count;
};

/* What a store counts for one process alone, as Redis's fallback does. */
enum store_counter {
    STORE_EVICTIONS,
    STORE_MERGES,
    STORE_DECLINED_BANS,
    STORE_DECLINED_LEASES,
    STORE_OVERFLOWS,
    STORE_COUNTERS
};

struct shared_totals {
    struct request_shard {
        _Alignas(64) struct request_counters counters;
    } shards[SHARDS_MAX];
    atomic_counter reloads, failed_reloads;
    atomic_counter of_stores[STORE_COUNTERS];
    struct held_report held[HELD_REPORTS_MAX];
};

/* What one penstock_rules has reported at its ticks. */
struct metrics_reporter {
    struct held_report *held;
    uint64_t held_until_ns;
    uint64_t of_store[STORE_COUNTERS];
};

struct shared_totals *shared_totals(const penstock_shared_metrics *metrics);

/* Links a rule's counters to the shared ones of its name. Returns false without memory. */
bool shared_metrics_link_rule(penstock_shared_metrics *metrics, const char *name,
                              struct rule_counters *counters, size_t shard_count);

/* For the tick: reports the held requests, and what the store counts for this process alone. */
void shared_metrics_report(penstock_rules *rules);

uint64_t shared_held_requests(const penstock_shared_metrics *metrics);

/* Whether each process has figures of its own for the rules' store. */
bool store_counts_by_process(const penstock_rules *rules);

void store_counters_add(uint64_t totals[STORE_COUNTERS], const penstock_stats *stats);

#endif
