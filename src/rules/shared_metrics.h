/*
 * Counters in memory that a host's processes share. A process adds to them whenever it adds to its
 * own, which the recorder still needs. So they are exact, and outlast any process.
 */
#ifndef PENSTOCK_RULES_SHARED_METRICS_H
#define PENSTOCK_RULES_SHARED_METRICS_H

#include <penstock-rules.h>

#include "rules/counters.h"

enum {
    HELD_REPORTS_MAX = 4096,
};

/* How many requests one process holds under one penstock_rules. A report that is not renewed ends,
 * so a process that dies drops out of the sum. */
struct held_report {
    _Atomic uint64_t until_ns; /* on clock_ns */
    counter count;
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
    counter reloads, failed_reloads;
    counter of_stores[STORE_COUNTERS];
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
