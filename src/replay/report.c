#include "replay/report.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "replay/analysis.h"

enum {
    WORST_SHOWN = 10,
    BINS_MAX = 72,
    MANY_SKIPPED_PERCENT = 5,
    COARSE_BELOW_SECONDS = 5,
    MAIN_CLIENT_REQUESTS = 1000,
    MAIN_CLIENT_PERCENT = 95,
};

struct tally {
    uint64_t requests, denied;
};

static json_t *integer(uint64_t number)
{
    return json_integer(capped_i64(number));
}

static json_t *printable(struct text text)
{
    struct buffer shown = {0};
    buffer_add_printable(&shown, text);
    json_t *string = json_string(buffer_string(&shown));
    buffer_free(&shown);
    return string;
}

static json_t *list_worst(const struct string_table *names, const struct tally *tallies,
                          const char *what, size_t most)
{
    uint32_t worst[WORST_SHOWN + 1];
    size_t count = 0;
    for (uint32_t i = 0; i < names->count; i++) {
        size_t at = count;
        for (; at > 0 && tallies[worst[at - 1]].denied < tallies[i].denied; at--)
            worst[at] = worst[at - 1];
        worst[at] = i;
        count += tallies[i].denied && count < most;
    }
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_pack("{so so so}", what,
                                              printable(string_table_text(names, worst[i])),
                                              "requests", integer(tallies[worst[i]].requests),
                                              "denied", integer(tallies[worst[i]].denied)));
    return list;
}

bool report_add_refusals(json_t *object, const struct traffic *traffic,
                         const struct outcome *outcome, size_t most)
{
    struct tally *clients = calloc(traffic->clients.count, sizeof *clients);
    uint64_t clients_denied = 0;
    if (!clients)
        return false;
    for (size_t i = 0; outcome && outcome->denied && i < traffic->count; i++) {
        struct tally *client = &clients[traffic->hits[i].client];
        client->requests++;
        clients_denied += was_refused(outcome, i) && !client->denied++;
    }
    bool ok =
        json_object_update_new(
            object, json_pack("{so so so}", "denied", integer(outcome ? outcome->denied : 0),
                              "clients_denied", integer(clients_denied), "most_denied_clients",
                              list_worst(&traffic->clients, clients, "client", most))) == 0;
    free(clients);
    return ok;
}

static json_t *worst_paths(const struct traffic *traffic, const struct outcome *outcome)
{
    struct tally *paths = calloc(traffic->paths.count + 1, sizeof *paths);
    for (size_t i = 0; paths && i < traffic->count; i++) {
        struct tally *path =
            &paths[min_u64(kind_of(traffic, &traffic->hits[i])->path, traffic->paths.count)];
        path->requests++;
        path->denied += was_refused(outcome, i);
    }
    json_t *list = paths ? list_worst(&traffic->paths, paths, "path", WORST_SHOWN) : NULL;
    free(paths);
    return list;
}

static json_t *timeline(const struct traffic *traffic, const struct outcome *outcome)
{
    static const int64_t steps[] = {1,    2,    5,    10,   30,    60,    120,   300,  600,
                                    1200, 1800, 3600, 7200, 10800, 21600, 43200, 86400};
    int64_t first = traffic->hits[0].time_ns / PENSTOCK_SECOND,
            last = traffic->hits[traffic->count - 1].time_ns / PENSTOCK_SECOND;
    int64_t step = 1;
    for (size_t i = 1; last / step - first / step >= BINS_MAX; i++)
        step = i < COUNT_OF(steps) ? steps[i] : step * 2;
    json_t *bins = json_array();
    size_t i = 0;
    for (int64_t start = first / step * step; start <= last; start += step) {
        struct tally bin = {0};
        for (; i < traffic->count && traffic->hits[i].time_ns / PENSTOCK_SECOND < start + step;
             i++) {
            bin.requests++;
            bin.denied += outcome && was_refused(outcome, i);
        }
        json_array_append_new(bins,
                              json_pack("{sI so so}", "time", (json_int_t)start, "requests",
                                        integer(bin.requests), "denied", integer(bin.denied)));
    }
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    return json_pack("{ss sI sI so}", "step",
                     penstock_duration_format(step * PENSTOCK_SECOND, text), "first",
                     (json_int_t)first, "last", (json_int_t)last, "bins", bins);
}

/* How many clients peak at each rate. One bin ends at the limit's count, where the mark goes. */
static json_t *spread_of_peaks(const struct traffic *traffic, const penstock_limit *limit,
                               const struct outcome *outcome)
{
    bool *was_denied = calloc(traffic->clients.count, sizeof *was_denied);
    for (size_t i = 0; was_denied && outcome && i < traffic->count; i++)
        was_denied[traffic->hits[i].client] |= was_refused(outcome, i);
    int64_t period_ns = limit ? limit->period_ns : 60 * PENSTOCK_SECOND;
    uint64_t *peaks = client_peaks(traffic, period_ns, NULL), mark = limit ? limit->count : 0;
    json_t *bins = peaks && was_denied ? json_array() : NULL;
    for (uint64_t from = 0, counted = 0;
         bins && (counted < traffic->clients.count || from <= mark);) {
        uint64_t to = round_number(from), clients = 0, denied = 0;
        to = to < from ? UINT64_MAX - 1 : mark && from <= mark ? min_u64(to, mark) : to;
        for (uint32_t i = 0; i < traffic->clients.count; i++) {
            bool is_in = peaks[i] >= from && min_u64(peaks[i], UINT64_MAX - 1) <= to;
            clients += is_in;
            denied += is_in && was_denied[i];
        }
        json_array_append_new(bins, json_pack("{so so so so}", "from", integer(max_u64(from, 1)),
                                              "to", integer(to), "clients", integer(clients),
                                              "clients_denied", integer(denied)));
        counted += clients;
        from = to + 1;
    }
    free(peaks);
    free(was_denied);
    char period[PENSTOCK_LIMIT_TEXT_SIZE], text[PENSTOCK_LIMIT_TEXT_SIZE];
    return json_pack("{ss ss* so so}", "period", penstock_duration_format(period_ns, period),
                     "limit", penstock_limit_format(limit, text), "count", integer(mark), "bins",
                     bins);
}

static json_t *skipped_lines(const struct traffic *traffic)
{
    uint64_t lines = traffic->skipped + traffic->count;
    struct text sample = buffer_text(&traffic->first_skipped);
    if (traffic->skipped * 100 <= lines * MANY_SKIPPED_PERCENT)
        return NULL;
    return json_sprintf("%s of %s lines (%s) could not be read. If the log has a format of its "
                        "own, give it with --format. The first was: %.*s",
                        grouped(traffic->skipped).text, grouped(lines).text,
                        share(traffic->skipped, lines).text, (int)sample.size, sample.bytes);
}

/* A second's requests all seem to come at once, which matters if a limit has little more to go on.
 */
static void warn_of_coarse_times(json_t *warnings, const struct limit_set *limit_set)
{
    for (size_t i = 0; i < limit_set->count; i++) {
        const penstock_limit *limit = &limit_set->limits[i].limit;
        char text[PENSTOCK_LIMIT_TEXT_SIZE];
        if ((uint128)limit->capacity * (uint64_t)limit->period_ns <
            (uint128)limit->count * COARSE_BELOW_SECONDS * PENSTOCK_SECOND)
            json_array_append_new(warnings,
                                  json_sprintf("The log's times are whole seconds, which is too "
                                               "coarse to judge %s well. In nginx, log $msec.",
                                               penstock_limit_format(limit, text)));
    }
}

static void warn_of_gap(json_t *warnings, const struct traffic *traffic, const struct gap *gap,
                        const char *what, const char *name)
{
    if (gap->requests)
        json_array_append_new(
            warnings,
            json_sprintf("%s%s was not judged for %s of the requests: the log lacks %s%.*s.", what,
                         name, share(gap->requests, traffic->count).text, gap->field,
                         (int)gap->name.size, gap->name.bytes));
}

static bool is_judged(const struct traffic *traffic, size_t rule)
{
    return !traffic->gaps || traffic->gaps[rule].rule.requests < traffic->count;
}

static bool has_one_main_client(const struct traffic *traffic)
{
    size_t its_requests = 0;
    uint32_t client = 0;
    for (size_t i = 0, lead = 0; i < traffic->count; i++) { /* Boyer and Moore's majority vote */
        client = lead ? client : traffic->hits[i].client;
        lead += traffic->hits[i].client == client ? 1 : SIZE_MAX;
    }
    for (size_t i = 0; i < traffic->count; i++)
        its_requests += traffic->hits[i].client == client;
    return its_requests >= MAIN_CLIENT_REQUESTS &&
           its_requests * 100 >= traffic->count * MAIN_CLIENT_PERCENT;
}

static json_t *warnings_for(const struct traffic *traffic, const struct ruleset *ruleset,
                            const struct outcome *outcome)
{
    json_t *warnings = json_array();
    json_array_append_new(warnings, skipped_lines(traffic));
    if (outcome && outcome->inexact)
        json_array_append_new(warnings, json_string("The store ran out of room or failed, so some "
                                                    "decisions may differ from the limit's."));
    if (traffic->has_log_lines && has_one_main_client(traffic))
        json_array_append_new(
            warnings, json_string("One client made nearly all of the requests. If it is a proxy, "
                                  "log X-Forwarded-For, and see --format and --trust."));
    if (outcome && outcome->denied && traffic->paths.count == PATHS_MAX)
        json_array_append_new(
            warnings, json_sprintf("Only the log's first %s distinct paths are reported on.",
                                   grouped(PATHS_MAX).text));
    warn_of_gap(warnings, traffic, &traffic->client_header_gap, "The file's client_header", "");
    for (size_t i = 0; ruleset && i < ruleset->rule_count; i++) {
        const struct rule *rule = &ruleset->rules[i];
        if (traffic->gaps) {
            warn_of_gap(warnings, traffic, &traffic->gaps[i].rule, "Rule ", rule->name);
            warn_of_gap(warnings, traffic, &traffic->gaps[i].unless, "Part of the unless of rule ",
                        rule->name);
        }
        if (!traffic->has_fractions && is_judged(traffic, i))
            warn_of_coarse_times(warnings, rule->limit_sets);
    }
    if (ruleset && traffic->gaps)
        warn_of_gap(warnings, traffic, &traffic->gaps[ruleset->rule_count].unless,
                    "Part of the file's unless", "");
    return warnings;
}

static json_t *limits_of(const struct limit_set *limit_set)
{
    json_t *limits = json_array();
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    for (size_t i = 0; i < limit_set->count; i++)
        json_array_append_new(
            limits, json_string(penstock_limit_format(&limit_set->limits[i].limit, text)));
    return limits;
}

static json_t *rule_results(const struct traffic *traffic, const struct outcome *outcome)
{
    json_t *list = json_array();
    for (size_t i = 0; i < traffic->ruleset->rule_count; i++) {
        const struct rule *rule = &traffic->ruleset->rules[i];
        const struct rule_tally *tally = &outcome->ruleset[i];
        const char *mode = !is_judged(traffic, i) ? "not judged"
                           : rule->shadow         ? "shadow"
                                                  : "enforced";
        json_array_append_new(list,
                              json_pack("{ss so ss so so so so so so}", "name", rule->name,
                                        "limits", limits_of(rule->limit_sets), "mode", mode,
                                        "requests", integer(tally->requests + tally->forbidden),
                                        "denied", integer(tally->denied + tally->forbidden),
                                        "forbidden", integer(tally->forbidden), "held",
                                        integer(tally->held), "bans", integer(tally->bans),
                                        "not_judged", integer(traffic->gaps[i].rule.requests)));
    }
    return list;
}

/* The first limit that is on every request of each client. */
static const penstock_limit *limit_to_mark(const struct ruleset *ruleset)
{
    for (size_t i = 0; ruleset && i < ruleset->rule_count; i++) {
        const struct rule *rule = &ruleset->rules[i];
        const struct match *match = &rule->match;
        if (rule_is_by_address(rule) && rule->limit_sets[0].count && rule->cost == 1 &&
            !(match->paths.count + match->methods.count + match->hosts.count +
              match->networks.count + match->header_count))
            return &rule->limit_sets[0].limits[0].limit;
    }
    return NULL;
}

json_t *report_new(const struct traffic *traffic, const struct ruleset *ruleset,
                   const struct outcome *outcome)
{
    json_t *report =
        json_pack("{so so so so so}", "requests", integer(traffic->count), "allowed",
                  integer(traffic->count - (outcome ? outcome->denied : 0)), "held",
                  integer(outcome ? outcome->held : 0), "skipped", integer(traffic->skipped),
                  "clients", integer(traffic->clients.count));
    int failed = !report || !report_add_refusals(report, traffic, outcome, WORST_SHOWN);
    if (traffic->ruleset && outcome)
        failed |= json_object_set_new(report, "rules_file", json_string(traffic->ruleset->path)) |
                  json_object_set_new(report, "rules", rule_results(traffic, outcome));
    else if (ruleset)
        failed |= json_object_set_new(report, "limits", limits_of(ruleset->rules[0].limit_sets));
    if (traffic->keeps_paths && outcome)
        failed |= json_object_set_new(report, "most_denied_paths", worst_paths(traffic, outcome));
    if (traffic->keeps_paths)
        failed |= json_object_set_new(report, "peaks",
                                      spread_of_peaks(traffic, limit_to_mark(ruleset), outcome));
    failed |= json_object_set_new(report, "warnings", warnings_for(traffic, ruleset, outcome));
    failed |= json_object_set_new(report, "timeline", timeline(traffic, outcome));
    if (failed)
        json_decref(report);
    return failed ? NULL : report;
}
