/* Text in columns. Any text is made printable. */
#ifndef PENSTOCK_CLI_TABLE_H
#define PENSTOCK_CLI_TABLE_H

#include "base/text.h"

enum {
    COLUMNS_MAX = 8
};

struct text_table {
    const char *headings[COLUMNS_MAX + 1]; /* one that starts with ">" is aligned to the right */
    struct buffer cells;                   /* row by row, each with a NUL after it */
};

__attribute__((format(printf, 2, 3))) void table_add(struct text_table *table, const char *format,
                                                     ...);

/* Prints the headings and the rows, and frees the cells. */
void table_print(struct text_table *table);

#endif
