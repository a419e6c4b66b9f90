#include "cli/oncall.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>

#include "base/numbers.h"

enum {
    CELL_MAX_BYTES = 400
};

void table_add(struct text_table *table, const char *format, ...)
{
    char cell[CELL_MAX_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cell, sizeof cell, format, arguments);
    va_end(arguments);
    buffer_add_printable(&table->cells, text_of(cell));
    buffer_add_byte(&table->cells, '\0');
}

static size_t width_of(const char *cell)
{
    wchar_t wide[4 * CELL_MAX_BYTES];
    size_t count = mbstowcs(wide, cell, COUNT_OF(wide));
    return count <= COUNT_OF(wide) ? (size_t)max_i64(wcswidth(wide, count), 0) : strlen(cell);
}

/* Blanks are held back until more text follows, so that no line ends in them. */
static void print_row(const struct text_table *table, const size_t *widths,
                      const char *const *cells)
{
    size_t blanks = 0;
    for (size_t i = 0; table->headings[i]; i++) {
        size_t padding = widths[i] - width_of(cells[i]);
        bool is_right = table->headings[i][0] == '>';
        blanks += is_right ? padding : 0;
        if (*cells[i]) {
            printf("%*s%s", (int)blanks, "", cells[i]);
            blanks = 0;
        }
        blanks += (is_right ? 0 : padding) + 2;
    }
    putchar('\n');
}

void table_print(struct text_table *table)
{
    size_t widths[COLUMNS_MAX] = {0}, columns = 0;
    const char *row[COLUMNS_MAX] = {0};
    for (; table->headings[columns]; columns++) {
        row[columns] = table->headings[columns] + (table->headings[columns][0] == '>');
        widths[columns] = width_of(row[columns]);
    }
    struct text rest = table->cells.failed ? TEXT("") : buffer_text(&table->cells), all = rest;
    while (columns && rest.size)
        for (size_t i = 0; i < columns; i++)
            widths[i] = max_u64(widths[i], width_of(text_cut(&rest, '\0').bytes));
    for (print_row(table, widths, row); columns && all.size; print_row(table, widths, row))
        for (size_t i = 0; i < columns; i++)
            row[i] = text_cut(&all, '\0').bytes;
    buffer_free(&table->cells);
}
