/* The tables that both the summary and the page show. */
#ifndef PENSTOCK_REPLAY_TABLES_H
#define PENSTOCK_REPLAY_TABLES_H

#include "replay/report.h"

/* A table shows the array `member` of the report, and each column a member of its records. */
struct report_table {
    const char *member, *title;
    struct report_column {
        const char *member, *title;
    } columns[8]; /* up to the first whose member is NULL */
};

extern const struct report_table report_tables[7];

/* Sets `out` to how the requests of one item of the report's "formats" were read. */
void report_origin(struct buffer *out, const json_t *formats, size_t index);

/* Sets `out` to a cell's text, and returns whether the cell is a number. */
bool report_cell(struct buffer *out, const json_t *record, const char *member);

#endif
