#include "replay/report.h"

#include <math.h>

#include "base/numbers.h"

extern const unsigned char page_style[];

static void put_escaped(FILE *out, const char *text)
{
    struct buffer html = {0};
    buffer_add_html(&html, text_of(text));
    fputs(buffer_string(&html), out);
    buffer_free(&html);
}

static void put_figure(FILE *out, const char *label, uint64_t number, uint64_t whole)
{
    fprintf(out, "<div%s><b>%s</b>%s", whole && number ? " class=bad" : "",
            format_count(number).text, label);
    if (whole)
        fprintf(out, " (%s)", format_percent(number, whole).text);
    fputs("</div>", out);
}

static void put_head(FILE *out, const json_t *report)
{
    const json_t *timeline = json_object_get(report, "timeline"),
                 *warnings = json_object_get(report, "warnings");
    struct buffer subject = {0};
    report_cell(&subject, report, json_object_get(report, "rules") ? "rules_file" : "limits");
    fprintf(out,
            "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
            "<meta name=viewport content='width=device-width, initial-scale=1'>\n"
            "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src "
            "'unsafe-inline'\">\n"
            "<title>Penstock replay</title>\n<style>\n%s</style>\n<main>\n<h1>",
            (const char *)page_style);
    fputs(subject.size ? "What <code>" : "Limits for this traffic", out);
    put_escaped(out, buffer_string(&subject));
    fputs(subject.size ? "</code> would have done" : "", out);
    fprintf(out, "</h1>\n<p>%s to %s UTC</p>\n<div class=figures>",
            format_utc(report_number(timeline, "first")).text,
            format_utc(report_number(timeline, "last")).text);
    put_figure(out, "requests", report_number(report, "requests"), 0);
    if (subject.size)
        put_figure(out, "refused", report_number(report, "denied"),
                   report_number(report, "requests"));
    put_figure(out, "clients", report_number(report, "clients"), 0);
    if (subject.size)
        put_figure(out, "clients refused", report_number(report, "clients_denied"),
                   report_number(report, "clients"));
    fputs("</div>\n", out);
    for (size_t i = 0; i < json_array_size(json_object_get(report, "formats")); i++) {
        report_origin(&subject, json_object_get(report, "formats"), i);
        fputs("<p>Format: ", out);
        put_escaped(out, buffer_string(&subject));
        fputs("</p>\n", out);
    }
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        fputs("<p class=warning>", out);
        put_escaped(out, json_string_value(json_array_get(warnings, i)));
        fputs("</p>\n", out);
    }
    buffer_free(&subject);
}

static uint64_t most_in(const json_t *bins, const char *member)
{
    uint64_t most = 1;
    for (size_t i = 0; i < json_array_size(bins); i++)
        most = max_u64(most, report_number(json_array_get(bins, i), member));
    return most;
}

static void put_bar(FILE *out, const char *class, const char *side, double percent)
{
    if (percent > 0)
        fprintf(out, "<i class=%s style='%s:%.2f%%'></i>", class, side, percent);
}

static void put_timeline(FILE *out, const json_t *timeline)
{
    const json_t *bins = json_object_get(timeline, "bins");
    uint64_t most = most_in(bins, "requests"), first = report_number(timeline, "first"),
             last = report_number(timeline, "last");
    fprintf(out,
            "<section class=wide><h2>Traffic over time</h2><p>Each bar is %s. <i class='swatch "
            "good'></i> allowed "
            "<i class='swatch bad'></i> refused</p><div class=scale>%s</div><div class=timeline "
            "role=img aria-label='Requests over time'>\n",
            report_string(timeline, "step"), format_count(most).text);
    for (size_t i = 0; i < json_array_size(bins); i++) {
        const json_t *bin = json_array_get(bins, i);
        uint64_t denied = report_number(bin, "denied"),
                 allowed = report_number(bin, "requests") - denied;
        fprintf(out, "<div title='%s: %s allowed, %s refused'>",
                format_utc(report_number(bin, "time")).text, format_count(allowed).text,
                format_count(denied).text);
        put_bar(out, "bad", "height", 100.0 * (double)denied / (double)most);
        put_bar(out, "good", "height", 100.0 * (double)allowed / (double)most);
        fputs("</div>\n", out);
    }
    fprintf(out,
            "</div><div "
            "class=axis><span>%.16s</span><span>%.16s</span><span>%.16s</span></div></section>\n",
            format_utc(first).text, format_utc((first + last) / 2).text, format_utc(last).text);
}

static void put_peaks(FILE *out, const json_t *peaks)
{
    const json_t *bins = json_object_get(peaks, "bins");
    double most = log1p((double)most_in(bins, "clients"));
    bool has_limit = json_object_get(peaks, "limit"), limit_is_drawn = false;
    fprintf(out,
            "<section class=wide><h2>Clients by their peak rate</h2><p>The most that each client "
            "asked for in any %s. "
            "The bars count clients, on a logarithmic scale, and the red share was refused at "
            "least once. "
            "A small burst can refuse a client that stays below the line.</p><div class=peaks>\n",
            report_string(peaks, "period"));
    for (size_t i = 0; i <= json_array_size(bins); i++) {
        const json_t *bin = json_array_get(bins, i);
        uint64_t from = report_number(bin, "from"), to = report_number(bin, "to"),
                 clients = report_number(bin, "clients");
        if (has_limit && !limit_is_drawn && (!bin || from > report_number(peaks, "count"))) {
            fprintf(out, "<div class=limit>the limit: %s</div>\n", report_string(peaks, "limit"));
            limit_is_drawn = true;
        }
        if (!bin)
            break;
        uint64_t denied = report_number(bin, "clients_denied");
        double width_per_client =
            clients ? log1p((double)clients) / most * 70 / (double)clients : 0;
        fprintf(out, "<span>%s%s%s</span><div>", format_count(from).text,
                to > from ? "&ndash;" : "", to > from ? format_count(to).text : "");
        put_bar(out, "good", "width", width_per_client * (double)(clients - denied));
        put_bar(out, "bad", "width", width_per_client * (double)denied);
        fprintf(out, "&nbsp;%s", format_count(clients).text);
        if (denied)
            fprintf(out, " (%s refused)", format_count(denied).text);
        fputs("</div>\n", out);
    }
    fputs("</div></section>\n", out);
}

static void put_table(FILE *out, const struct report_table *table, const json_t *records)
{
    struct buffer cell = {0};
    fprintf(out, "<section%s><h2>%s</h2><div class=scroll><table id=%s>\n",
            table->columns[3].member ? " class=wide" : "", table->title, table->member);
    for (size_t r = 0; r <= json_array_size(records); r++) {
        fputs("<tr>", out);
        for (const struct report_column *column = table->columns; column->member; column++) {
            bool is_number =
                report_cell(&cell, json_array_get(records, r ? r - 1 : 0), column->member);
            fprintf(out, "<%s class=%s data-title='%s'>", r ? "td" : "th",
                    is_number ? "number" : column->member, column->title);
            put_escaped(out, r ? buffer_string(&cell) : column->title);
        }
        fputs("</tr>\n", out);
    }
    fputs("</table></div></section>\n", out);
    buffer_free(&cell);
}

void page_write(FILE *out, const json_t *report)
{
    put_head(out, report);
    fputs("<div class=sections>\n", out);
    put_timeline(out, json_object_get(report, "timeline"));
    put_peaks(out, json_object_get(report, "peaks"));
    for (size_t i = 0; i < COUNT_OF(report_tables); i++)
        if (json_array_size(json_object_get(report, report_tables[i].member)))
            put_table(out, &report_tables[i], json_object_get(report, report_tables[i].member));
    fprintf(out,
            "</div>\n<p>Made by <code>penstock replay</code> %s, with the code that its server "
            "decides with. "
            "Real clients that are refused may retry or give up, which a log cannot "
            "show.</p>\n</main></html>\n",
            penstock_version());
}
