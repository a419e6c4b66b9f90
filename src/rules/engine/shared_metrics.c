#include "rules/engine/counters.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"
#include "rules/config/config.h"
#include "rules/engine/state.h"

#define HELD_REPORT_NS (3 * PENSTOCK_SECOND)

/* Shared memory for rules' counters. Its pages are given as they are first used. */
struct counter_block {
    atomic_size_t used;
    struct rule_counters counters[128 * SHARDS_MAX];
};

struct penstock_shared_metrics {
    struct shared_totals *totals;
    pthread_mutex_t mutex; /* guards the rest, of which each process has its own */
    struct counters_by_name by_name;
    ARRAY_OF(struct counter_block *) blocks;
};

static void *map_shared(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

penstock_shared_metrics *penstock_shared_metrics_new(penstock_error *error)
{
    penstock_shared_metrics *metrics = calloc(1, sizeof *metrics);
    if (metrics)
        metrics->totals = map_shared(sizeof *metrics->totals);
    if (metrics && metrics->totals) {
        pthread_mutex_init(&metrics->mutex, NULL);
        return metrics;
    }
    free(metrics);
    pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    return NULL;
}

void penstock_shared_metrics_free(penstock_shared_metrics *metrics)
{
    if (!metrics)
        return;
    for (size_t i = 0; i < metrics->blocks.count; i++)
        munmap(metrics->blocks.items[i], sizeof(struct counter_block));
    munmap(metrics->totals, sizeof *metrics->totals);
    array_free(&metrics->blocks);
    array_free(&metrics->by_name.counters);
    string_table_free(&metrics->by_name.names);
    pthread_mutex_destroy(&metrics->mutex);
    free(metrics);
}

struct shared_totals *shared_totals(const penstock_shared_metrics *metrics)
{
    return metrics->totals;
}

/* ---- Rules ---------------------------------------------------------------------------------- */

static struct rule_counters *take_counters(struct counter_block *block, size_t count)
{
    size_t first = atomic_fetch_add(&block->used, count);
    return first + count <= COUNT_OF(block->counters) ? &block->counters[first] : NULL;
}

static struct rule_counters *allocate_counters(penstock_shared_metrics *metrics, size_t count)
{
    size_t blocks = metrics->blocks.count;
    struct rule_counters *counters =
        blocks ? take_counters(metrics->blocks.items[blocks - 1], count) : NULL;
    if (counters)
        return counters;
    metrics->blocks.failed = false;
    struct counter_block *block =
        array_reserve(&metrics->blocks, 1) ? map_shared(sizeof *block) : NULL;
    if (!block)
        return NULL;
    array_add(&metrics->blocks, block);
    return take_counters(block, count);
}

static struct rule_counters *find_or_add(penstock_shared_metrics *metrics, struct text name,
                                         size_t shard_count)
{
    struct counters_by_name *by_name = &metrics->by_name;
    uint32_t number = string_table_find(&by_name->names, name);
    if (number != NO_STRING)
        return by_name->counters.items[number];
    by_name->counters.failed = false;
    struct rule_counters *counters = allocate_counters(metrics, shard_count);
    if (!counters || !array_reserve(&by_name->counters, 1) ||
        string_table_add(&by_name->names, name) == NO_STRING)
        return NULL;
    array_add(&by_name->counters, counters);
    return counters;
}

bool shared_metrics_link_rule(penstock_shared_metrics *metrics, const char *name,
                              struct rule_counters *counters, size_t shard_count)
{
    if (counters->shared)
        return true;
    pthread_mutex_lock(&metrics->mutex);
    struct rule_counters *shared = find_or_add(metrics, text_of(name), shard_count);
    pthread_mutex_unlock(&metrics->mutex);
    for (size_t i = 0; shared && i < shard_count; i++)
        counters[i].shared = &shared[i];
    return shared;
}

/* ---- At the tick ---------------------------------------------------------------------------- */

static void report_held(struct shared_totals *totals, struct metrics_reporter *reporter,
                        uint64_t count)
{
    uint64_t now_ns = clock_ns(), until_ns = count ? now_ns + HELD_REPORT_NS : 0;
    struct held_report *report = reporter->held;
    if (report &&
        !atomic_compare_exchange_strong(&report->until_ns, &reporter->held_until_ns, until_ns))
        report = NULL;
    for (size_t i = 0; count && !report && i < HELD_REPORTS_MAX; i++) {
        uint64_t old_ns = totals->held[i].until_ns;
        if (old_ns < now_ns &&
            atomic_compare_exchange_strong(&totals->held[i].until_ns, &old_ns, until_ns))
            report = &totals->held[i];
    }
    reporter->held = count ? report : NULL;
    reporter->held_until_ns = until_ns;
    if (reporter->held)
        reporter->held->count = count;
}

uint64_t shared_held_requests(const penstock_shared_metrics *metrics)
{
    uint64_t total = 0, now_ns = clock_ns();
    for (size_t i = 0; i < HELD_REPORTS_MAX; i++)
        if (metrics->totals->held[i].until_ns >= now_ns)
            total += metrics->totals->held[i].count;
    return total;
}

bool store_counts_by_process(const penstock_rules *rules)
{
    return rules->has_private_store ||
           penstock_store_url_kind(rules->storage.url) == PENSTOCK_STORE_OTHER;
}

void store_counters_add(uint64_t totals[STORE_COUNTERS], const penstock_stats *stats)
{
    totals[STORE_EVICTIONS] += stats->evictions;
    totals[STORE_MERGES] += stats->merges;
    totals[STORE_DECLINED_BANS] += stats->declined_bans;
    totals[STORE_DECLINED_LEASES] += stats->declined_leases;
    totals[STORE_OVERFLOWS] += stats->overflows;
}

void shared_metrics_report(penstock_rules *rules)
{
    if (!rules->shared_metrics)
        return;
    struct shared_totals *totals = rules->shared_metrics->totals;
    report_held(totals, &rules->reporter, rules->holds.total);
    penstock_stats stats;
    if (rules->borrows_store || !store_counts_by_process(rules) ||
        penstock_store_stats(rules->limiter_options.store, &stats) != PENSTOCK_OK)
        return;
    uint64_t counts[STORE_COUNTERS] = {0}, *reported = rules->reporter.of_store;
    store_counters_add(counts, &stats);
    for (size_t i = 0; i < STORE_COUNTERS; i++) {
        counter_add(&totals->of_stores[i], sub_floored(counts[i], reported[i]));
        reported[i] = counts[i];
    }
}
