/* What the server's threads share. */
#ifndef PENSTOCK_SERVER_STATE_H
#define PENSTOCK_SERVER_STATE_H

#include <stdatomic.h>

#include "rules/evaluation.h"
#include "server/server.h"

enum {
    HOLD_COUNTERS = 1 << 16,
    LATENCY_BUCKETS = 14,
};

/* Each worker counts for itself, in its own cache lines, and /metrics adds them up. */
typedef _Atomic uint64_t counter;

struct rule_counts {
    _Alignas(64) counter verdicts[2][3]; /* by shadow, then verdict */
    counter bans[2];                     /* by shadow */
    counter holds;
};

enum check_result {
    CHECK_ALLOWED,
    CHECK_REFUSED,
    CHECK_FORBIDDEN,
    CHECK_FAILED,
    CHECK_RESULTS,
};

struct worker_counts {
    _Alignas(64) counter checks[CHECK_RESULTS];
    counter latencies[LATENCY_BUCKETS + 1], latency_ns;
    counter bad_requests, ignored_forwarding, shed_connections;
};

/* One version of the rules. Workers and waiting requests hold it until they are done with it. */
struct edition {
    atomic_size_t references;
    struct ruleset *ruleset;
    struct reloader *reloader; /* which frees it */
    struct edition *next_unused;
    struct rule_counts *counts[]; /* for each rule, one for each worker */
};

struct server {
    const struct server_config *config;
    penstock_store *store;
    size_t worker_count;
    size_t connections_max; /* that the file descriptors allow */
    struct worker_counts *counts;
    counter reloads, failed_reloads;
    _Atomic int64_t connections;

    /* Keys are counted by a hash, so two may rarely share a cap on held requests. */
    _Atomic uint64_t held;
    _Atomic uint32_t held_by_key[HOLD_COUNTERS];

    struct hash_key fingerprint_key;
    penstock_limiter *log_per_client, *log_refusals, *log_bans, *log_hints;
};

static inline void count_up(counter *count, uint64_t by)
{
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + by,
                          memory_order_relaxed);
}

static inline struct edition *edition_hold(struct edition *edition)
{
    edition->references++;
    return edition;
}

/* NULL is ignored. */
void edition_release(struct edition *edition);

void edition_free(struct edition *edition);

/* Counters outlast reloads: they are kept by the rule's name. For the reloader only. */
struct ledger {
    struct string_table names;
    struct buffer counts; /* a struct rule_counts * for each */
};

/* Opens the rules' limiters, and takes the rules over even if that fails. */
struct edition *edition_open(const struct server *server, struct ledger *ledger,
                             struct ruleset *ruleset, penstock_error *error);

void ledger_free(struct ledger *ledger);

/* Counts and logs a finished evaluation. `client` is NULL for a call to the API. */
void record_evaluation(struct server *server, size_t worker, const struct edition *edition,
                       const struct evaluation *evaluation, const struct address *client);

void record_latency(struct worker_counts *counts, uint64_t ns);
void record_ignored_forwarding(struct server *server, size_t worker, const struct address *peer);

/* The text of /metrics. */
void metrics_write(struct buffer *out, struct server *server, const struct edition *edition);

#endif
