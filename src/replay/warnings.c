#include "replay/report.h"

#include "base/numbers.h"

enum {
    MANY_SKIPPED_PERCENT = 5,
    COARSE_BELOW_SECONDS = 5,
    MAIN_CLIENT_REQUESTS = 1000,
    MAIN_CLIENT_PERCENT = 95,
    FIRST_WEB_LOG_SECONDS = 631152000,
};

static json_t *skipped_lines_warning(const struct traffic *traffic)
{
    uint64_t lines = traffic->skipped + traffic->requests.count;
    /* The line could hold a key that the rules treat as a secret. */
    struct text sample = traffic->ruleset ? TEXT("") : buffer_text(&traffic->first_skipped);
    if (traffic->skipped * 100 <= lines * MANY_SKIPPED_PERCENT)
        return NULL;
    return json_sprintf("%s of %s lines (%s) could not be read. If the log has a format of its "
                        "own, give it with --format.%s%.*s",
                        format_count(traffic->skipped).text, format_count(lines).text,
                        format_percent(traffic->skipped, lines).text,
                        sample.size ? " The first was: " : "", (int)sample.size, sample.bytes);
}

/* With whole-second times, all of a second's requests seem to arrive at once. That matters to a
 * limit whose capacity is only a few seconds' worth. */
static void warn_of_coarse_times(json_t *warnings, const struct plan *plan)
{
    for (size_t i = 0; i < plan->count; i++) {
        const penstock_limit *limit = &plan->limits[i].limit;
        char text[PENSTOCK_LIMIT_TEXT_SIZE];
        if (!plan->limits[i].is_cap &&
            (uint128)limit->capacity * (uint64_t)limit->period_ns <
                (uint128)limit->count * COARSE_BELOW_SECONDS * PENSTOCK_SECOND)
            json_array_append_new(warnings,
                                  json_sprintf("The log's times are whole seconds, which is too "
                                               "coarse to judge %s well. In nginx, log $msec.",
                                               penstock_limit_format(limit, text)));
    }
}

static void warn_of_missing_field(json_t *warnings, const struct traffic *traffic,
                                  const struct missing_field *field, const char *what,
                                  const char *name)
{
    if (field->requests)
        json_array_append_new(
            warnings,
            json_sprintf("%s%s was not judged for %s of the requests: the log lacks %s%.*s.", what,
                         name, format_percent(field->requests, traffic->requests.count).text,
                         field->description, (int)field->name.size, field->name.bytes));
}

static void warn_of_unknown_ends(json_t *warnings, const struct traffic *traffic,
                                 const struct rule *rule)
{
    if ((rule->refund_on || rule->count_on) && traffic->without_status)
        json_array_append_new(
            warnings,
            json_sprintf("The log has no status for %s of the requests, so rule %s %s. In nginx, "
                         "log $status.",
                         format_percent(traffic->without_status, traffic->requests.count).text,
                         rule->name,
                         rule->count_on ? "did not count them" : "refunded none of them"));
    if (rule_has_auto(rule))
        json_array_append_new(
            warnings,
            json_sprintf("Replay cannot judge auto in rule %s, because a log does not tell how the "
                         "backend would have done under a cap. Try the rule with shadow: true.",
                         rule->name));
    if (rule->has_cap && traffic->without_duration)
        json_array_append_new(
            warnings,
            json_sprintf("The log has no duration for %s of the requests, so they never filled the "
                         "cap of rule %s. In nginx, log $request_time, and see --format.",
                         format_percent(traffic->without_duration, traffic->requests.count).text,
                         rule->name));
    else if (rule->has_cap && !traffic->has_subsecond_times)
        json_array_append_new(warnings,
                              json_sprintf("The log's times are whole seconds, which is too coarse "
                                           "to judge the cap of rule %s well. In nginx, log $msec.",
                                           rule->name));
    if (rule->final_cost)
        json_array_append_new(
            warnings,
            json_sprintf("A log does not show the final_cost of rule %s, so its cost was used.",
                         rule->name));
}

static bool has_one_main_client(const struct traffic *traffic)
{
    size_t its_requests = 0;
    uint32_t client = 0;
    for (size_t i = 0, lead = 0; i < traffic->requests.count;
         i++) { /* Boyer and Moore's majority vote */
        client = lead ? client : traffic->requests.items[i].client;
        lead += traffic->requests.items[i].client == client ? 1 : SIZE_MAX;
    }
    for (size_t i = 0; i < traffic->requests.count; i++)
        its_requests += traffic->requests.items[i].client == client;
    return its_requests >= MAIN_CLIENT_REQUESTS &&
           its_requests * 100 >= traffic->requests.count * MAIN_CLIENT_PERCENT;
}

json_t *replay_warnings(const struct traffic *traffic, const struct ruleset *ruleset,
                        const struct outcome *outcome)
{
    json_t *warnings = json_array();
    json_array_append_new(warnings, skipped_lines_warning(traffic));
    if (outcome && outcome->inexact)
        json_array_append_new(warnings, json_string("The store ran out of room or failed, so some "
                                                    "decisions may differ from the limit's."));
    if (traffic->origins.list.count && strcmp(traffic->origins.list.items[0].format, "JSON") == 0 &&
        traffic->requests.items[0].time_ns < FIRST_WEB_LOG_SECONDS * PENSTOCK_SECOND)
        json_array_append_new(warnings,
                              json_string("Some times are before 1990, so the wrong field may have "
                                          "been read. See --field and --time-format."));
    const struct buffer *better = origins_better_field(&traffic->origins);
    if (better)
        json_array_append_new(
            warnings,
            json_sprintf(
                "Nearly all clients are private addresses or names, while the field %.*s holds "
                "public ones. If those are the clients, name the field with --format "
                "or --field, and their proxies with --trust.",
                (int)better->size, better->bytes));
    else if (traffic->has_log_lines && has_one_main_client(traffic))
        json_array_append_new(
            warnings, json_string("One client made nearly all of the requests. If it is a proxy, "
                                  "log X-Forwarded-For, and see --format and --trust."));
    if (outcome && outcome->denied && traffic->paths.count == PATHS_MAX)
        json_array_append_new(
            warnings, json_sprintf("Only the log's first %s distinct paths are reported on.",
                                   format_count(PATHS_MAX).text));
    warn_of_missing_field(warnings, traffic, &traffic->missing.client_header,
                          "The file's client_header", "");
    for (size_t i = 0; ruleset && i < ruleset->rule_count; i++) {
        const struct rule *rule = &ruleset->rules[i];
        if (traffic->ruleset) {
            warn_of_missing_field(warnings, traffic, &traffic->missing.rules[i].match_or_key,
                                  "Rule ", rule->name);
            warn_of_missing_field(warnings, traffic, &traffic->missing.rules[i].unless,
                                  "Part of the unless of rule ", rule->name);
            warn_of_missing_field(warnings, traffic, &traffic->missing.rules[i].terms,
                                  "The plan, billing day or cost of rule ", rule->name);
        }
        if (rule_was_evaluated(traffic, i))
            warn_of_unknown_ends(warnings, traffic, rule);
        if (!traffic->has_subsecond_times && rule_was_evaluated(traffic, i))
            warn_of_coarse_times(warnings, rule->plans);
    }

    warn_of_missing_field(warnings, traffic, &traffic->missing.file_unless,
                          "Part of the file's unless", "");
    return warnings;
}
