/* What the operators' commands are made of. */
#ifndef PENSTOCK_CLI_ONCALL_H
#define PENSTOCK_CLI_ONCALL_H

#include <jansson.h>
#include <penstock.h>

#include "base/text.h"
#include "fleet/oncall/oncall.h"

/* ---- Asking a server ------------------------------------------------------------------------- */

/* Calling a running server's API. */

/* Calls /v1/ROUTE at HOST:PORT or unix:PATH, with the token in PENSTOCK_API_TOKEN. For a GET, the
 * request's members are strings, and become the query. NULL on failure. */
json_t *api_call(const char *address, const char *route, bool is_get, json_t *request,
                 penstock_error *error);

/* ---- Printing -------------------------------------------------------------------------------- */

/* The answers to an operator's commands, as text for people. */

void print_answer(enum oncall_command command, const json_t *request, const json_t *answer);

/* Fills no more than this many lines. */
void print_top(const json_t *answer, size_t lines);

/* ---- Tables ---------------------------------------------------------------------------------- */

/* Text in columns. Any text is made printable. */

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
