#include "replay/report.h"

#include "base/numbers.h"

struct styles {
    const char *bold, *red, *plain;
};

static void print_totals(FILE *out, const json_t *report)
{
    uint64_t requests = report_number(report, "requests"), denied = report_number(report, "denied");
    uint64_t clients = report_number(report, "clients"),
             clients_denied = report_number(report, "clients_denied");
    const json_t *limits = json_object_get(report, "limits");
    bool is_limited = limits || json_object_get(report, "rules");
    for (size_t i = 0; i < json_array_size(limits); i++)
        fprintf(out, "Limit     %s, for each client\n",
                json_string_value(json_array_get(limits, i)));
    fprintf(out, "Requests  %s", format_count(requests).text);
    if (is_limited)
        fprintf(out, ": %s allowed, %s refused (%s)", format_count(requests - denied).text,
                format_count(denied).text, format_percent(denied, requests).text);
    if (report_number(report, "held"))
        fprintf(out, "; %s held", format_count(report_number(report, "held")).text);
    fprintf(out, "\nClients   %s", format_count(clients).text);
    if (is_limited)
        fprintf(out, ": %s refused at least once (%s)", format_count(clients_denied).text,
                format_percent(clients_denied, clients).text);
    if (report_number(report, "skipped"))
        fprintf(out, "\nSkipped   %s unreadable line%s",
                format_count(report_number(report, "skipped")).text,
                report_number(report, "skipped") == 1 ? "" : "s");
    if (report_number(report, "ignored"))
        fprintf(out, "\nIgnored   %s %s", format_count(report_number(report, "ignored")).text,
                report_number(report, "ignored") == 1 ? "line that is not a request"
                                                      : "lines that are not requests");
    fputc('\n', out);
}

static void print_formats(FILE *out, const json_t *formats)
{
    struct buffer line = {0};
    for (size_t i = 0; i < json_array_size(formats); i++) {
        report_origin(&line, formats, i);
        fprintf(out, "Format    %s\n", buffer_string(&line));
    }
    buffer_free(&line);
}

static void print_sparkline(FILE *out, const json_t *timeline, const char *member,
                            const char *label, const char *colour, const char *plain)
{
    static const char *const bars[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    const json_t *bins = json_object_get(timeline, "bins");
    uint64_t most = 0;
    for (size_t i = 0; i < json_array_size(bins); i++)
        most = max_u64(most, report_number(json_array_get(bins, i), member));
    if (!most)
        return;
    fprintf(out, "%s, up to %s in %s\n%s", label, format_count(most).text,
            report_string(timeline, "step"), colour);
    for (size_t i = 0; i < json_array_size(bins); i++)
        fputs(
            bars[(size_t)div_up((uint128)report_number(json_array_get(bins, i), member) * 8, most)],
            out);
    fprintf(out, "%s\n", plain);
}

static void print_table(FILE *out, const struct report_table *table, const json_t *records,
                        struct styles styles)
{
    struct buffer cell = {0};
    int widths[COUNT_OF(table->columns)] = {0}; /* negative to align text to the left */
    size_t count = 0;
    for (; table->columns[count].member; count++) {
        size_t width = strlen(table->columns[count].title);
        bool is_number = false;
        for (size_t r = 0; r < json_array_size(records); r++) {
            is_number =
                report_cell(&cell, json_array_get(records, r), table->columns[count].member);
            width = max_u64(width, cell.size);
        }
        widths[count] = is_number ? (int)width : table->columns[count + 1].member ? -(int)width : 0;
    }
    fprintf(out, "\n%s%s%s\n", styles.bold, table->title, styles.plain);
    for (size_t r = 0; r <= json_array_size(records); r++) {
        for (size_t c = 0; c < count; c++) {
            report_cell(&cell, json_array_get(records, r - 1), table->columns[c].member);
            fprintf(out, "  %*s", widths[c], r ? buffer_string(&cell) : table->columns[c].title);
        }
        fputc('\n', out);
    }
    buffer_free(&cell);
}

void summary_print(FILE *out, const json_t *report, bool in_colour)
{
    struct styles styles =
        in_colour ? (struct styles){"\033[1m", "\033[31m", "\033[0m"} : (struct styles){"", "", ""};
    const json_t *timeline = json_object_get(report, "timeline"),
                 *warnings = json_object_get(report, "warnings");
    print_totals(out, report);
    print_formats(out, json_object_get(report, "formats"));
    fprintf(out, "Time      %s to %s UTC\n\n", format_utc(report_number(timeline, "first")).text,
            format_utc(report_number(timeline, "last")).text);
    print_sparkline(out, timeline, "requests", "Requests", "", "");
    print_sparkline(out, timeline, "denied", "Refused", styles.red, styles.plain);
    for (size_t i = 0; i < COUNT_OF(report_tables); i++)
        if (json_array_size(json_object_get(report, report_tables[i].member)))
            print_table(out, &report_tables[i], json_object_get(report, report_tables[i].member),
                        styles);
    for (size_t i = 0; i < json_array_size(warnings); i++)
        fprintf(out, "%s%s%sWarning:%s %s\n", i ? "" : "\n", styles.bold, styles.red, styles.plain,
                json_string_value(json_array_get(warnings, i)));
}
