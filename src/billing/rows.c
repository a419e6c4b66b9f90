/* A bill's rows as CSV and as JSON. A customer's text has been made printable already. */
#include <inttypes.h>
#include <stdio.h>

#include "base/date.h"
#include "billing/billing.h"
#include "json/fields.h"

static void write_time(char text[24], int64_t time_ns)
{
    int64_t seconds = time_ns / PENSTOCK_SECOND;
    struct date date = date_of(day_number_at(seconds));
    const int64_t parts[] = {date.year / 100,     date.year % 100,   date.month,  date.day,
                             seconds / 3600 % 24, seconds / 60 % 60, seconds % 60};
    const char *const after[] = {"", "-", "-", "T", ":", ":", "Z"};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        *text++ = (char)('0' + parts[i] / 10);
        *text++ = (char)('0' + parts[i] % 10);
        text = stpcpy(text, after[i]);
    }
}

static void write_amount(char text[AMOUNT_TEXT_SIZE], uint64_t amount, bool is_money)
{
    if (is_money)
        snprintf(text, AMOUNT_TEXT_SIZE, "%" PRIu64 ".%06" PRIu64, amount / AMOUNT_UNIT,
                 amount % AMOUNT_UNIT);
    else
        *write_decimal(text, amount) = '\0';
}

struct bill_cells bill_row_cells(const struct bill_row *row)
{
    struct bill_cells cells = {0};
    write_time(cells.from, row->from_ns);
    write_time(cells.to, row->to_ns);
    write_amount(cells.used, row->used, row->is_money);
    write_amount(cells.over, row->over, row->is_money);
    if (row->limit != PENSTOCK_NO_LIMIT && row->is_money)
        amount_format(row->limit, cells.limit);
    else if (row->limit != PENSTOCK_NO_LIMIT)
        write_amount(cells.limit, row->limit, false);
    return cells;
}

/* Whether a spreadsheet would show it as anything but itself: as a formula, as a truth value, or as
 * a number or a date that it writes in its own way. A plain whole number and an address come out
 * the same.
 */
static bool needs_apostrophe(const char *text)
{
    const size_t exact_digits = 11; /* more are shown with an exponent */
    size_t size = strlen(text), dots = 0;
    for (const char *at = text; (at = strchr(at, '.')); at++)
        dots++;
    if (strspn(text, "0123456789") == size)
        return size > exact_digits || (size > 1 && text[0] == '0');
    return strchr("=+-@'", text[strspn(text, " ")]) ||
           text_equal_nocase(text_of(text), TEXT("true")) ||
           text_equal_nocase(text_of(text), TEXT("false")) ||
           (strspn(text, "0123456789.,:/-+%$()eE ") == size && strpbrk(text, "0123456789") &&
            dots < 3);
}

static void add_csv_text(struct buffer *out, const char *text)
{
    bool is_quoted = strpbrk(text, ",;\" ");
    buffer_add(out, is_quoted ? TEXT("\"") : TEXT(""));
    buffer_add(out, needs_apostrophe(text) ? TEXT("'") : TEXT(""));
    for (; *text; text++)
        buffer_add(out, *text == '"' ? TEXT("\"\"") : (struct text){text, 1});
    buffer_add(out, is_quoted ? TEXT("\",") : TEXT(","));
}

void bill_row_add_csv(struct buffer *out, const struct bill_row *row)
{
    struct bill_cells cells = bill_row_cells(row);
    add_csv_text(out, row->rule);
    add_csv_text(out, row->customer);
    buffer_printf(out, "%s,%s,%s,%s,%s,%s\n", cells.from, cells.to, cells.used, cells.limit,
                  cells.over, row->unit);
}

/* jansson would write an amount as a double, with digits that it never had. */
void bill_row_add_json(struct buffer *out, const struct bill_row *row)
{
    struct bill_cells cells = bill_row_cells(row);
    buffer_printf(out, "{\"rule\":\"%s\",\"customer\":", row->rule);
    buffer_add_json(out, json_string(row->customer));
    buffer_printf(
        out, ",\"from\":\"%s\",\"to\":\"%s\",\"used\":%s,\"limit\":%s,\"over\":%s,\"unit\":\"%s\"}",
        cells.from, cells.to, cells.used, *cells.limit ? cells.limit : "null", cells.over,
        row->unit);
}
