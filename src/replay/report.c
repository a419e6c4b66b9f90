#include "replay/report.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "rules/config/config.h"

enum {
    MOST_REFUSED_SHOWN = 10,
    BINS_MAX = 72,
};

struct request_counts {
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

static json_t *list_most_refused(const struct traffic *traffic, const struct string_table *names,
                                 const struct request_counts *counts, const char *member,
                                 size_t most)
{
    uint32_t top[MOST_REFUSED_SHOWN + 1];
    size_t count = 0;
    for (uint32_t i = 0; i < names->count; i++) {
        size_t at = count;
        for (; at > 0 && counts[top[at - 1]].denied < counts[i].denied; at--)
            top[at] = top[at - 1];
        top[at] = i;
        count += counts[i].denied && count < most;
    }
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(
            list,
            json_pack("{so so so}", member,
                      traffic->keyed_by ? rule_key_name(traffic->keys_ruleset, traffic->keyed_by,
                                                        string_table_text(names, top[i]))
                                        : printable(string_table_text(names, top[i])),
                      "requests", integer(counts[top[i]].requests), "denied",
                      integer(counts[top[i]].denied)));
    return list;
}

bool report_add_refusals(json_t *object, const struct traffic *traffic,
                         const struct outcome *outcome, size_t most)
{
    struct request_counts *clients = calloc(traffic->clients.count, sizeof *clients);
    uint64_t clients_denied = 0;
    if (!clients)
        return false;
    for (size_t i = 0; outcome && outcome->denied && i < traffic->requests.count; i++) {
        struct request_counts *client = &clients[traffic->requests.items[i].client];
        client->requests++;
        clients_denied += was_refused(outcome, i) && !client->denied++;
    }
    bool ok =
        json_object_update_new(
            object,
            json_pack("{so so so}", "denied", integer(outcome ? outcome->denied : 0),
                      "clients_denied", integer(clients_denied), "most_denied_clients",
                      list_most_refused(traffic, &traffic->clients, clients, "client", most))) == 0;
    free(clients);
    return ok;
}

static json_t *most_refused_paths(const struct traffic *traffic, const struct outcome *outcome)
{
    struct request_counts *paths = calloc(traffic->paths.count + 1, sizeof *paths);
    for (size_t i = 0; paths && i < traffic->requests.count; i++) {
        struct request_counts *path = &paths[min_u64(
            details_of(traffic, &traffic->requests.items[i]).path, traffic->paths.count)];
        path->requests++;
        path->denied += was_refused(outcome, i);
    }
    json_t *list =
        paths ? list_most_refused(traffic, &traffic->paths, paths, "path", MOST_REFUSED_SHOWN)
              : NULL;
    free(paths);
    return list;
}

static json_t *timeline(const struct traffic *traffic, const struct outcome *outcome)
{
    static const int64_t steps[] = {1,    2,    5,    10,   30,    60,    120,   300,  600,
                                    1200, 1800, 3600, 7200, 10800, 21600, 43200, 86400};
    int64_t first = traffic->requests.items[0].time_ns / PENSTOCK_SECOND,
            last = traffic->requests.items[traffic->requests.count - 1].time_ns / PENSTOCK_SECOND;
    int64_t step = 1;
    for (size_t i = 1; last / step - first / step >= BINS_MAX; i++)
        step = i < COUNT_OF(steps) ? steps[i] : step * 2;
    json_t *bins = json_array();
    size_t i = 0;
    for (int64_t start = first / step * step; start <= last; start += step) {
        struct request_counts bin = {0};
        for (; i < traffic->requests.count &&
               traffic->requests.items[i].time_ns / PENSTOCK_SECOND < start + step;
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

/* A histogram of the clients' peak rates. One bin ends exactly at the limit's count, so that the
 * page can draw the limit between two bins. */
static json_t *peak_histogram(const struct traffic *traffic, const penstock_limit *limit,
                              const struct outcome *outcome)
{
    bool *was_denied = calloc(traffic->clients.count, sizeof *was_denied);
    for (size_t i = 0; was_denied && outcome && i < traffic->requests.count; i++)
        was_denied[traffic->requests.items[i].client] |= was_refused(outcome, i);
    int64_t period_ns = limit ? limit->period_ns : 60 * PENSTOCK_SECOND;
    uint64_t *peaks = client_peaks(traffic, period_ns, NULL),
             limit_count = limit ? limit->count : 0;
    json_t *bins = peaks && was_denied ? json_array() : NULL;
    for (uint64_t from = 0, counted = 0;
         bins && (counted < traffic->clients.count || from <= limit_count);) {
        uint64_t to = round_up_to_nice(from), clients = 0, denied = 0;
        to = to < from                            ? UINT64_MAX - 1
             : limit_count && from <= limit_count ? min_u64(to, limit_count)
                                                  : to;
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
                     "limit", penstock_limit_format(limit, text), "count", integer(limit_count),
                     "bins", bins);
}

static json_t *limits_of(const struct plan *plan)
{
    json_t *limits = json_array();
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    for (size_t i = 0; i < plan->count; i++)
        json_array_append_new(limits,
                              json_string(penstock_limit_format(&plan->limits[i].limit, text)));
    return limits;
}

static json_t *limits_of_rule(const struct rule *rule)
{
    json_t *limits = limits_of(rule->plans);
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    if (rule_has_auto(rule))
        json_array_append_new(limits, json_string(auto_bounds_format(rule->auto_bounds, text)));
    return limits;
}

static json_t *rule_results(const struct traffic *traffic, const struct outcome *outcome)
{
    json_t *list = json_array();
    for (size_t i = 0; i < traffic->ruleset->rule_count; i++) {
        const struct rule *rule = &traffic->ruleset->rules[i];
        const struct rule_result *result = &outcome->rule_results[i];
        const char *mode = !rule_was_evaluated(traffic, i) ? "not judged"
                           : rule->shadow                  ? "shadow"
                                                           : "enforced";
        json_array_append_new(list,
                              json_pack("{ss so ss so so so so so so}", "name", rule->name,
                                        "limits", limits_of_rule(rule), "mode", mode, "requests",
                                        integer(result->requests + result->forbidden), "denied",
                                        integer(result->denied + result->forbidden), "forbidden",
                                        integer(result->forbidden), "held", integer(result->held),
                                        "bans", integer(result->bans), "not_judged",
                                        integer(traffic->missing.rules[i].match_or_key.requests)));
    }
    return list;
}

static json_t *formats_of(const struct traffic *traffic)
{
    json_t *list = json_array();
    for (size_t i = 0; i < traffic->origins.list.count; i++) {
        const struct origin *origin = &traffic->origins.list.items[i];
        json_array_append_new(list, json_pack("{ss so so}", "format", origin->format,
                                              "client_field", printable(text_of(origin->field)),
                                              "requests", integer(origin->requests)));
    }
    return list;
}

/* The first limit that counts every request by its client, or NULL. */
static const penstock_limit *limit_for_histogram(const struct ruleset *ruleset)
{
    for (size_t i = 0; ruleset && i < ruleset->rule_count; i++) {
        const struct rule *rule = &ruleset->rules[i];
        if (rule_is_by_address(rule) && rule->plans[0].count && !rule->plans[0].limits[0].is_cap &&
            rule->cost == 1 && !rule_has_terms(rule) && !rule_counts_by_response(rule) &&
            match_is_empty(&rule->match))
            return &rule->plans[0].limits[0].limit;
    }
    return NULL;
}

json_t *report_new(const struct traffic *traffic, const struct ruleset *ruleset,
                   const struct outcome *outcome)
{
    json_t *report =
        json_pack("{so so so so so}", "requests", integer(traffic->requests.count), "allowed",
                  integer(traffic->requests.count - (outcome ? outcome->denied : 0)), "held",
                  integer(outcome ? outcome->held : 0), "skipped", integer(traffic->skipped),
                  "clients", integer(traffic->clients.count));
    int failed = !report || !report_add_refusals(report, traffic, outcome, MOST_REFUSED_SHOWN);
    failed |= json_object_set_new(report, "ignored", integer(traffic->ignored)) |
              json_object_set_new(report, "formats", formats_of(traffic));
    if (traffic->ruleset && outcome)
        failed |=
            json_object_set_new(report, "rules_file", json_string(traffic->ruleset->path)) |
            json_object_set_new(report, "rules", rule_results(traffic, outcome)) |
            json_object_set_new(report, "most_denied_keys", most_refused_keys(traffic, outcome));
    else if (ruleset)
        failed |= json_object_set_new(report, "limits", limits_of(ruleset->rules[0].plans));
    if (traffic->keeps_paths && outcome)
        failed |=
            json_object_set_new(report, "most_denied_paths", most_refused_paths(traffic, outcome));
    if (traffic->keeps_paths)
        failed |= json_object_set_new(
            report, "peaks", peak_histogram(traffic, limit_for_histogram(ruleset), outcome));
    failed |= json_object_set_new(report, "warnings", replay_warnings(traffic, ruleset, outcome));
    failed |= json_object_set_new(report, "timeline", timeline(traffic, outcome));
    if (failed)
        json_decref(report);
    return failed ? NULL : report;
}
