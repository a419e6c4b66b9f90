/* A report's numbers and tables, as people read them. */
#include <inttypes.h>
#include <time.h>

#include "replay/report.h"

const struct report_table report_tables[] = {
    {"suggestions",
     "Suggested limits",
     {{"untouched", "Clients untouched"},
      {"limit", "Limit"},
      {"denied", "Refused"},
      {"clients_denied", "Clients refused"},
      {"most_denied_clients", "Whose"}}},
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
    {"most_denied_clients",
     "Clients refused most",
     {{"denied", "Refused"}, {"requests", "Requests"}, {"client", "Client"}}},
    {"most_denied_paths",
     "Paths refused most",
     {{"denied", "Refused"}, {"requests", "Requests"}, {"path", "Path"}}},
};

struct words grouped(uint64_t number)
{
    struct words words = {""};
    char digits[24];
    int count = snprintf(digits, sizeof digits, "%" PRIu64, number);
    for (int i = 0, at = 0; i < count; i++) {
        if (i && (count - i) % 3 == 0)
            words.text[at++] = ',';
        words.text[at++] = digits[i];
    }
    return words;
}

struct words share(uint64_t part, uint64_t whole)
{
    struct words words;
    double percent = part ? 100.0 * (double)part / (double)whole : 0;
    if (part && part < whole && (percent < 0.01 || percent > 99.9))
        snprintf(words.text, sizeof words.text, "%s", percent < 1 ? "under 0.01%" : "over 99.9%");
    else
        snprintf(words.text, sizeof words.text, "%.*f%%",
                 !part || part == whole ? 0
                 : percent < 1          ? 2
                                        : 1,
                 percent);
    return words;
}

struct words utc(uint64_t seconds)
{
    struct words words;
    struct tm civil;
    strftime(words.text, sizeof words.text, "%F %T", gmtime_r(&(time_t){(time_t)seconds}, &civil));
    return words;
}

bool report_cell(struct buffer *out, const json_t *row, const char *member)
{
    const json_t *value = json_object_get(row, member);
    buffer_clear(out);
    buffer_add(out, text_of(json_is_integer(value) ? grouped(number_in(row, member)).text
                                                   : string_in(row, member)));
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *item = json_array_get(value, i);
        if (json_is_string(item))
            buffer_printf(out, "%s%s", i ? ", " : "", json_string_value(item));
        else
            buffer_printf(out, "%s%s (%s)", i ? ", " : "", string_in(item, "client"),
                          grouped(number_in(item, "denied")).text);
    }
    return json_is_integer(value);
}
