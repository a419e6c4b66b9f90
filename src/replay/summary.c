/* A report, for a terminal. */
#include "base/numbers.h"
#include "replay/report.h"

struct styles {
    const char *bold, *red, *plain;
};

static void print_totals(FILE *out, const json_t *report)
{
    uint64_t requests = number_in(report, "requests"), denied = number_in(report, "denied");
    uint64_t clients = number_in(report, "clients"),
             clients_denied = number_in(report, "clients_denied");
    const json_t *limits = json_object_get(report, "limits");
    bool is_limited = limits || json_object_get(report, "rules");
    for (size_t i = 0; i < json_array_size(limits); i++)
        fprintf(out, "Limit     %s, for each client\n",
                json_string_value(json_array_get(limits, i)));
    fprintf(out, "Requests  %s", grouped(requests).text);
    if (is_limited)
        fprintf(out, ": %s allowed, %s refused (%s)", grouped(requests - denied).text,
                grouped(denied).text, share(denied, requests).text);
    if (number_in(report, "held"))
        fprintf(out, "; %s held", grouped(number_in(report, "held")).text);
    fprintf(out, "\nClients   %s", grouped(clients).text);
    if (is_limited)
        fprintf(out, ": %s refused at least once (%s)", grouped(clients_denied).text,
                share(clients_denied, clients).text);
    if (number_in(report, "skipped"))
        fprintf(out, "\nSkipped   %s unreadable line%s", grouped(number_in(report, "skipped")).text,
                number_in(report, "skipped") == 1 ? "" : "s");
    fputc('\n', out);
}

static void print_chart_row(FILE *out, const json_t *timeline, const char *member,
                            const char *label, const char *colour, const char *plain)
{
    static const char *const bars[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    const json_t *bins = json_object_get(timeline, "bins");
    uint64_t most = 0;
    for (size_t i = 0; i < json_array_size(bins); i++)
        most = max_u64(most, number_in(json_array_get(bins, i), member));
    if (!most)
        return;
    fprintf(out, "%s, up to %s in %s\n%s", label, grouped(most).text, string_in(timeline, "step"),
            colour);
    for (size_t i = 0; i < json_array_size(bins); i++)
        fputs(bars[(size_t)div_up((uint128)number_in(json_array_get(bins, i), member) * 8, most)],
              out);
    fprintf(out, "%s\n", plain);
}

static void print_table(FILE *out, const struct report_table *table, const json_t *rows,
                        struct styles styles)
{
    struct buffer cell = {0};
    int widths[COUNT_OF(table->columns)] = {0}; /* negative for text, which is set to the left */
    size_t count = 0;
    for (; table->columns[count].member; count++) {
        size_t width = strlen(table->columns[count].title);
        bool is_number = false;
        for (size_t r = 0; r < json_array_size(rows); r++) {
            is_number = report_cell(&cell, json_array_get(rows, r), table->columns[count].member);
            width = max_u64(width, cell.size);
        }
        widths[count] = is_number ? (int)width : table->columns[count + 1].member ? -(int)width : 0;
    }
    fprintf(out, "\n%s%s%s\n", styles.bold, table->title, styles.plain);
    for (size_t r = 0; r <= json_array_size(rows); r++) {
        for (size_t c = 0; c < count; c++) {
            report_cell(&cell, json_array_get(rows, r - 1), table->columns[c].member);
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
    fprintf(out, "Time      %s to %s UTC\n\n", utc(number_in(timeline, "first")).text,
            utc(number_in(timeline, "last")).text);
    print_chart_row(out, timeline, "requests", "Requests", "", "");
    print_chart_row(out, timeline, "denied", "Refused", styles.red, styles.plain);
    for (size_t i = 0; i < COUNT_OF(report_tables); i++)
        if (json_array_size(json_object_get(report, report_tables[i].member)))
            print_table(out, &report_tables[i], json_object_get(report, report_tables[i].member),
                        styles);
    for (size_t i = 0; i < json_array_size(warnings); i++)
        fprintf(out, "%s%s%sWarning:%s %s\n", i ? "" : "\n", styles.bold, styles.red, styles.plain,
                json_string_value(json_array_get(warnings, i)));
}
