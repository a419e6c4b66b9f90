#include "replay/run.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/random.h>

#include "core/error.h"
#include "core/numbers.h"
#include "rules/stores.h"

/* A store of this size holds every client at once. Only what is used of it takes memory. */
static penstock_store *open_store(const struct traffic *traffic, const struct run_options *options,
                                  penstock_error *error)
{
    uint64_t size = 4 << 20;
    for (size_t i = 0; i < options->limit_count; i++) {
        bool is_log = options->limits[i].algorithm == PENSTOCK_SLIDING_LOG;
        size += traffic->clients.count * UINT64_C(400) + (is_log ? traffic->count * 24 : 0);
    }
    char url[64];
    snprintf(url, sizeof url, "memory:?size=%" PRIu64, min_u64(size, UINT64_C(16) << 30));
    return store_open(options->store ? options->store : url, STORE_FOR_COMMAND, error);
}

static void write_decision(FILE *out, struct buffer *line, int64_t time_ns, struct text client,
                           uint64_t cost, const penstock_decision *decision)
{
    static const char *const verdicts[] = {
        [PENSTOCK_DENY] = "deny", [PENSTOCK_ALLOW] = "allow", [PENSTOCK_NEVER] = "never"};
    buffer_clear(line);
    buffer_add_seconds(line, time_ns);
    buffer_add_byte(line, '\t');
    buffer_add_printable(line, client);
    buffer_printf(line, "\t%" PRIu64 "\t%s\t%" PRIu64 "\t", cost, verdicts[decision->verdict],
                  decision->remaining);
    if (decision->verdict == PENSTOCK_NEVER)
        buffer_add_byte(line, '-');
    else
        buffer_add_seconds(line, decision->retry_after_ns);
    fprintf(out, "%s\n", buffer_string(line));
}

static penstock_status play(const struct traffic *traffic, const struct run_options *options,
                            penstock_check *checks, struct outcome *outcome)
{
    struct buffer line = {0};
    penstock_status status = PENSTOCK_OK;
    for (const struct hit *hit = traffic->hits; hit < traffic->hits + traffic->count; hit++) {
        uint64_t cost = traffic_cost(traffic, hit);
        for (size_t i = 0; i < options->limit_count; i++) {
            checks[i].key = &hit->client;
            checks[i].key_size = sizeof hit->client;
            checks[i].cost = cost;
        }
        penstock_decision decision;
        status = penstock_decide(PENSTOCK_TAKE, checks, options->limit_count, hit->time_ns,
                                 &decision, NULL);
        if (status != PENSTOCK_OK)
            break;
        struct tally *client = &outcome->clients[hit->client];
        bool denied = decision.verdict != PENSTOCK_ALLOW;
        outcome->clients_denied += denied && !client->denied;
        client->requests++;
        client->denied += denied;
        outcome->total.requests++;
        outcome->total.denied += denied;
        if (options->decisions)
            write_decision(options->decisions, &line, hit->time_ns,
                           catalog_text(&traffic->clients, hit->client), cost, &decision);
    }
    buffer_free(&line);
    return status;
}

static bool run_on(penstock_store *store, const struct traffic *traffic,
                   const struct run_options *options, struct outcome *outcome,
                   penstock_error *error)
{
    penstock_check checks[PENSTOCK_GROUP_MAX] = {0};
    penstock_stats before, after;
    uint64_t throwaway = 0;
    char name[32];
    bool ok = getentropy(&throwaway, sizeof throwaway) == 0 ||
              !pk_fail_plainly(error, PENSTOCK_UNAVAILABLE);
    snprintf(name, sizeof name, "replay:%016" PRIx64, throwaway);
    penstock_store_stats(store, &before);
    for (size_t i = 0; ok && i < options->limit_count; i++) {
        char text[PENSTOCK_LIMIT_TEXT_SIZE];
        checks[i].limiter = penstock_open(penstock_limit_format(&options->limits[i], text),
                                          &(penstock_options){.store = store, .name = name}, error);
        ok = checks[i].limiter;
    }
    penstock_status status = ok ? play(traffic, options, checks, outcome) : PENSTOCK_OK;
    if (status != PENSTOCK_OK && penstock_store_health(store, error) == PENSTOCK_OK)
        pk_fail_plainly(error, status);
    if (options->store)
        penstock_clear(checks[0].limiter);
    for (size_t i = 0; i < options->limit_count; i++)
        penstock_close(checks[i].limiter);
    penstock_store_stats(store, &after);
    outcome->inexact = after.evictions + after.merges + after.overflows >
                       before.evictions + before.merges + before.overflows;
    return ok && status == PENSTOCK_OK;
}

bool run_traffic(const struct traffic *traffic, const struct run_options *options,
                 struct outcome *outcome, penstock_error *error)
{
    *outcome = (struct outcome){.clients = calloc(traffic->clients.count, sizeof(struct tally))};
    if (!outcome->clients) {
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
        return false;
    }
    penstock_store *store = open_store(traffic, options, error);
    bool ok = store && run_on(store, traffic, options, outcome, error);
    penstock_store_close(store);
    if (!ok)
        free(outcome->clients);
    return ok;
}
