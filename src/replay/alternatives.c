#include "replay/report.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"
#include "replay/simulation.h"

enum {
    CLIENTS_SHOWN = 3
};

static const penstock_algorithm compared[] = {PENSTOCK_TOKEN_BUCKET, PENSTOCK_FIXED_WINDOW,
                                              PENSTOCK_SLIDING_LOG, PENSTOCK_SLIDING_COUNTER};

/* The index in `compared` of the exact one, which the others are measured against. */
enum {
    REFERENCE = 2
};

static bool add_algorithm(json_t *list, const struct traffic *traffic, const penstock_limit *limit,
                          const struct outcome *outcome, const struct outcome *exact)
{
    uint64_t *peaks = client_peaks(traffic, limit->period_ns, outcome), peak = 0, differences = 0;
    for (uint32_t i = 0; peaks && i < traffic->clients.count; i++)
        peak = max_u64(peak, peaks[i]);
    for (size_t i = 0; i < traffic->requests.count; i++)
        differences += was_refused(outcome, i) != was_refused(exact, i);
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    json_t *record =
        peaks ? json_pack("{ss ss sI sI}", "algorithm", penstock_algorithm_name(limit->algorithm),
                          "limit", penstock_limit_format(limit, text), "most_in_a_period",
                          (json_int_t)peak, "differences", (json_int_t)differences)
              : NULL;
    free(peaks);
    return json_array_append_new(list, record) == 0 &&
           report_add_refusals(record, traffic, outcome, CLIENTS_SHOWN);
}

bool report_add_comparison(json_t *report, const struct traffic *traffic,
                           const penstock_limit *limit, penstock_error *error)
{
    struct outcome outcomes[COUNT_OF(compared)] = {0};
    penstock_limit limits[COUNT_OF(compared)];
    json_t *list = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(limits); i++) {
        /* A burst belongs to the algorithm that it was given for. */
        uint64_t capacity = compared[i] == limit->algorithm ? limit->capacity : limit->count;
        limits[i] =
            (penstock_limit){compared[i], limit->count, limit->period_ns, .capacity = capacity};
        ok = run_limit(traffic, &limits[i], &outcomes[i], error);
    }
    for (size_t i = 0; ok && i < COUNT_OF(limits); i++)
        ok = add_algorithm(list, traffic, &limits[i], &outcomes[i], &outcomes[REFERENCE]) ||
             pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    for (size_t i = 0; i < COUNT_OF(limits); i++)
        outcome_free(&outcomes[i]);
    return json_object_set_new(report, "comparison", list) == 0 && ok;
}

static json_t *suggestion_text(const penstock_limit *limit)
{
    return json_sprintf("%" PRIu64 "/min burst %" PRIu64, limit->count, limit->capacity);
}

/* A suggestion's figures come from replaying it. It is left out if it refuses more clients than it
 * should, which happens only if a request costs more than the largest possible burst. */
static bool add_suggestion(json_t *list, const struct traffic *traffic, unsigned per_thousand,
                           const char *untouched, penstock_error *error)
{
    penstock_limit limit;
    struct outcome outcome;
    if (!suggest_limit(traffic, per_thousand, &limit))
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    json_t *record = json_pack("{ss so}", "untouched", untouched, "limit", suggestion_text(&limit));
    if (traffic->keyed_by)
        json_object_set_new(record, "rule", json_string(traffic->keyed_by->name));
    bool ok = run_limit(traffic, &limit, &outcome, error) &&
              (report_add_refusals(record, traffic, &outcome, CLIENTS_SHOWN) ||
               pk_fail_plainly(error, PENSTOCK_NO_MEMORY));
    if (ok && report_number(record, "clients_denied") * 1000 <=
                  (uint64_t)traffic->clients.count * (1000 - per_thousand))
        json_array_append(list, record);
    json_decref(record);
    outcome_free(&outcome);
    return ok;
}

static bool add_suggestions(json_t *list, const struct traffic *traffic, penstock_error *error)
{
    return add_suggestion(list, traffic, 990, "99%", error) &&
           add_suggestion(list, traffic, 999, "99.9%", error) &&
           add_suggestion(list, traffic, 1000, "100%", error);
}

static bool add_for_each_rule(json_t *list, const struct traffic *traffic, penstock_error *error)
{
    bool ok = true;
    for (size_t i = 0; ok && i < traffic->ruleset->rule_count; i++) {
        struct traffic own = {0};
        ok = (traffic_of_rule(&own, traffic, &traffic->ruleset->rules[i]) ||
              pk_fail_plainly(error, PENSTOCK_NO_MEMORY)) &&
             (!own.requests.count || add_suggestions(list, &own, error));
        traffic_free(&own);
    }
    return ok;
}

/* The limit is the smallest that refuses nothing to the other networks. It is left out if it would
 * not refuse the busy ones either. */
static bool add_network_suggestion(json_t *list, const struct traffic *all,
                                   const struct traffic *others, struct prefix_lengths lengths,
                                   penstock_error *error)
{
    penstock_limit limit;
    struct outcome outcome;
    if (!suggest_limit(others, 1000, &limit))
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    json_t *key = lengths.ipv4 == DEFAULT_PREFIX_LENGTHS.ipv4
                      ? json_string("network")
                      : json_sprintf("network:%u/%u", lengths.ipv4, lengths.ipv6);
    json_t *record = json_pack("{so so}", "key", key, "limit", suggestion_text(&limit));
    bool ok = run_limit(all, &limit, &outcome, error) &&
              (report_add_refusals(record, all, &outcome, CLIENTS_SHOWN) ||
               pk_fail_plainly(error, PENSTOCK_NO_MEMORY));
    if (ok && outcome.denied)
        json_array_append(list, record);
    json_decref(record);
    outcome_free(&outcome);
    return ok;
}

static json_t *list_busy_networks(const struct traffic *traffic, const struct busy_networks *busy)
{
    json_t *list = json_array();
    for (const struct busy_network *at = busy->items; at < busy->items + busy->count; at++)
        json_array_append_new(
            list, json_pack("{ss sI sI ss}", "network", at->name.text, "clients",
                            (json_int_t)at->clients, "requests", (json_int_t)at->requests, "share",
                            format_percent(at->requests, traffic->requests.count).text));
    return list;
}

static bool add_busy_networks(json_t *report, const struct traffic *traffic, penstock_error *error)
{
    struct busy_networks busy;
    if (!find_busy_networks(traffic, &busy))
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    if (!busy.count)
        return true;
    struct traffic all = {0}, others = {0};
    json_t *list = json_array();
    bool ok = (traffic_by_network(&all, &others, traffic, &busy) ||
               pk_fail_plainly(error, PENSTOCK_NO_MEMORY)) &&
              (!others.requests.count ||
               add_network_suggestion(list, &all, &others, busy.lengths, error));
    traffic_free(&all);
    traffic_free(&others);
    int failed = json_object_set_new(report, "busy_networks", list_busy_networks(traffic, &busy));
    failed |= json_object_set_new(report, "network_suggestions", list);
    return ok && !failed;
}

bool report_add_suggestions(json_t *report, const struct traffic *traffic, penstock_error *error)
{
    json_t *list = json_array();
    bool ok = traffic->ruleset ? add_for_each_rule(list, traffic, error)
                               : add_suggestions(list, traffic, error);
    return json_object_set_new(report, traffic->ruleset ? "rule_suggestions" : "suggestions",
                               list) == 0 &&
           ok && add_busy_networks(report, traffic, error);
}
