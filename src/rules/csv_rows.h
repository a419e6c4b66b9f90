/* The rows of a CSV file, from its lines. libcsv does the parsing. */
#ifndef PENSTOCK_RULES_CSV_ROWS_H
#define PENSTOCK_RULES_CSV_ROWS_H

#include <csv.h>

#include "base/array.h"
#include "base/text.h"

/* All zeros is ready for csv_rows_begin. */
struct csv_rows {
    struct csv_parser parser;
    bool has_row;           /* the latest line completed one */
    size_t unfinished_size; /* the bytes so far of a row that has a line break inside quotes */
    struct buffer bytes;    /* of the row's cells, end to end */
    ARRAY_OF(size_t) ends;  /* of each cell */
};

/* Starts afresh. */
void csv_rows_begin(struct csv_rows *rows, char delimiter);

/* Takes one line, without its line break. False without memory. */
bool csv_rows_add_line(struct csv_rows *rows, struct text line);

/* A cell of the completed row, without the blanks around it. Past the last one it is empty. */
struct text csv_rows_cell(const struct csv_rows *rows, size_t index);

void csv_rows_free(struct csv_rows *rows);

#endif
