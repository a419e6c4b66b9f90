#include "replay/simulation.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"
#include "rules/config/config.h"
#include "rules/engine/engine.h"

static volatile sig_atomic_t interrupted;

static void interrupt(int number)
{
    interrupted = number;
}

/* A size at which a memory store evicts nothing. It allows for the algorithm that needs most, which
 * keeps an entry for each request. That costs only address space, because the store's pages take no
 * memory until they are used. */
static uint64_t ample_store_bytes(const struct traffic *traffic, const struct ruleset *ruleset)
{
    enum {
        BASE_BYTES = 4 << 20,
        BYTES_PER_LIMIT = 8192,
        BYTES_PER_STATE = 400,
        BYTES_PER_TAKE = 24,
    };
    uint64_t limits = 0, limits_per_key = 0;
    for (size_t r = 0; r < ruleset->rule_count; r++) {
        const struct rule *rule = &ruleset->rules[r];
        uint64_t largest_plan = 0; /* A key has only one of a rule's plans. */
        for (size_t s = 0; s < rule->plan_count; s++) {
            /* Such a rule may count the settled costs too. */
            uint64_t count = rule->plans[s].count * (rule_may_refund(rule) ? 2 : 1);
            limits += count;
            largest_plan = max_u64(largest_plan, count);
        }
        limits_per_key += largest_plan;
    }
    uint64_t keys = (uint64_t)traffic->clients.count + traffic->keys.count;
    uint64_t takes = traffic->requests.count * min_u64(limits_per_key, PENSTOCK_GROUP_MAX);
    uint64_t states = min_u64(keys * limits_per_key, takes);
    return min_u64(BASE_BYTES + limits * BYTES_PER_LIMIT + states * BYTES_PER_STATE +
                       takes * BYTES_PER_TAKE,
                   UINT64_C(16) << 30);
}

/* How often the store has had to decide other than exactly by the limit. */
static uint64_t inexact_events(penstock_store *store)
{
    penstock_stats stats;
    penstock_store_stats(store, &stats);
    return stats.evictions + stats.merges + stats.overflows + stats.declined_bans +
           stats.declined_leases + stats.degraded;
}

/* In a shared store, Ctrl-C or a closed pipe must not end the process before the replay's counts
 * are cleared. */
static void catch_signals(void (*handler)(int))
{
    signal(SIGINT, handler);
    signal(SIGTERM, handler);
    signal(SIGPIPE, handler);
}

static bool run_on(penstock_store *store, struct simulation *simulation, struct ruleset *ruleset,
                   bool is_shared, penstock_error *error)
{
    uint64_t random = 0, before = inexact_events(store);
    char name[32];
    if (getentropy(&random, sizeof random) != 0)
        return pk_fail_plainly(error, PENSTOCK_UNAVAILABLE);
    snprintf(name, sizeof name, "replay:%016" PRIx64 ":", random);
    ruleset->is_simulated = true;
    if (!ruleset_open(ruleset,
                      (penstock_options){.store = store,
                                         .name = name,
                                         .clock = simulation_clock,
                                         .clock_context = simulation},
                      error))
        return false;
    if (is_shared)
        catch_signals(interrupt);
    penstock_status status = simulation_run(simulation, &interrupted);
    if (status != PENSTOCK_OK)
        store_describe_failure(store, status, error);
    simulation->outcome->inexact = inexact_events(store) > before;
    if (is_shared) {
        ruleset_clear(ruleset);
        catch_signals(SIG_DFL);
    }
    if (interrupted)
        raise(interrupted);
    return status == PENSTOCK_OK;
}

bool run_rules(const struct traffic *traffic, struct ruleset *ruleset, struct run_options options,
               struct outcome *outcome, penstock_error *error)
{
    *outcome = (struct outcome){.refused = calloc(traffic->requests.count / 8 + 1, 1),
                                .rule_results =
                                    calloc(ruleset->rule_count + 1, sizeof *outcome->rule_results)};
    if (!outcome->refused || !outcome->rule_results)
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    struct simulation simulation = {.traffic = traffic,
                                    .ruleset = ruleset,
                                    .outcome = outcome,
                                    .decisions = {.traffic = traffic, .out = options.decisions}};
    penstock_store *store =
        options.store
            ? store_open(options.store, (struct store_options){.use = STORE_FOR_COMMAND}, error)
            : store_open_memory(ample_store_bytes(traffic, ruleset), error);
    bool ok = store && run_on(store, &simulation, ruleset, options.store, error);
    penstock_store_close(store);
    return ok;
}

bool run_limit(const struct traffic *traffic, const penstock_limit *limit, struct outcome *outcome,
               penstock_error *error)
{
    struct ruleset *ruleset =
        ruleset_load(&(struct load_options){.limits = limit, .limit_count = 1}, error);
    *outcome = (struct outcome){0};
    bool ok = ruleset && run_rules(traffic, ruleset, (struct run_options){0}, outcome, error);
    ruleset_free(ruleset);
    return ok;
}
