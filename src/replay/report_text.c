#include "replay/report.h"
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

struct number_text format_count(uint64_t number)
{
    struct number_text result = {""};
    char digits[24];
    int count = snprintf(digits, sizeof digits, "%" PRIu64, number);
    for (int i = 0, at = 0; i < count; i++) {
        if (i && (count - i) % 3 == 0)
            result.text[at++] = ',';
        result.text[at++] = digits[i];
    }
    return result;
}

struct number_text format_percent(uint64_t part, uint64_t whole)
{
    struct number_text result;
    double percent = part ? 100.0 * (double)part / (double)whole : 0;
    if (part && part < whole && (percent < 0.01 || percent > 99.9))
        snprintf(result.text, sizeof result.text, "%s", percent < 1 ? "under 0.01%" : "over 99.9%");
    else
        snprintf(result.text, sizeof result.text, "%.*f%%",
                 !part || part == whole ? 0
                 : percent < 1          ? 2
                                        : 1,
                 percent);
    return result;
}

struct number_text format_utc(uint64_t seconds)
{
    struct number_text result;
    struct tm civil;
    strftime(result.text, sizeof result.text, "%F %T",
             gmtime_r(&(time_t){(time_t)seconds}, &civil));
    return result;
}

const struct report_table report_tables[] = {
    {"suggestions",
     "Suggested limits",
     {{"untouched", "Clients untouched"},
      {"limit", "Limit"},
      {"denied", "Refused"},
      {"clients_denied", "Clients refused"},
      {"most_denied_clients", "Whose"}}},
    {"rule_suggestions",
     "Suggested limits, for each rule's own key",
     {{"rule", "Rule"},
      {"untouched", "Keys untouched"},
      {"limit", "Limit"},
      {"denied", "Refused"},
      {"clients_denied", "Keys refused"},
      {"most_denied_clients", "Whose"}}},
    {"busy_networks",
     "Networks that send much of the traffic from many addresses",
     {{"network", "Network"},
      {"clients", "Addresses"},
      {"requests", "Requests"},
      {"share", "Share"}}},
    {"network_suggestions",
     "Suggested limit by network, which leaves all other networks untouched",
     {{"key", "Key"}, {"limit", "Limit"}, {"denied", "Refused"}, {"most_denied_clients", "Whose"}}},
    {"comparison",
     "The four algorithms",
     {{"limit", "Limit"},
      {"denied", "Refused"},
      {"clients_denied", "Clients refused"},
      {"most_in_a_period", "Most in a period"},
      {"differences", "Differ from sliding log"}}},
    {"rules",
     "By rule",
     {{"name", "Rule"},
      {"mode", "Mode"},
      {"requests", "Requests"},
      {"denied", "Refused"},
      {"held", "Held"},
      {"bans", "Bans"},
      {"limits", "Limits"}}},
    {"most_denied_keys",
     "Keys refused most",
     {{"rule", "Rule"},
      {"mode", "Mode"},
      {"denied", "Refused"},
      {"requests", "Requests"},
      {"first_client", "First client"},
      {"key", "Key"}}},
    {"most_denied_clients",
     "Clients refused most",
     {{"denied", "Refused"}, {"requests", "Requests"}, {"client", "Client"}}},
    {"most_denied_paths",
     "Paths refused most",
     {{"denied", "Refused"}, {"requests", "Requests"}, {"path", "Path"}}},
};

void report_origin(struct buffer *out, const json_t *formats, size_t index)
{
    const json_t *origin = json_array_get(formats, index);
    buffer_clear(out);
    buffer_printf(out, "%s, with the client from %s", report_string(origin, "format"),
                  report_string(origin, "client_field"));
    if (json_array_size(formats) > 1)
        buffer_printf(out, " (%s)", format_count(report_number(origin, "requests")).text);
}

bool report_cell(struct buffer *out, const json_t *record, const char *member)
{
    const json_t *value = json_object_get(record, member);
    buffer_clear(out);
    buffer_add(out,
               text_of(json_is_integer(value) ? format_count(report_number(record, member)).text
                                              : report_string(record, member)));
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *item = json_array_get(value, i);
        if (json_is_string(item))
            buffer_printf(out, "%s%s", i ? ", " : "", json_string_value(item));
        else
            buffer_printf(out, "%s%s (%s)", i ? ", " : "", report_string(item, "client"),
                          format_count(report_number(item, "denied")).text);
    }
    return json_is_integer(value);
}
