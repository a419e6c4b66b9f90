/* A replay's findings, as the JSON that --json prints. The summary and the page are drawn from it,
 * so the three always agree. All its strings are printable. */
#ifndef PENSTOCK_REPLAY_REPORT_H
#define PENSTOCK_REPLAY_REPORT_H

#include "replay/run.h"

/* For an outcome of `rules`, or with NULL for both, of no limit at all. NULL without memory. */
json_t *report_new(const struct traffic *traffic, const struct ruleset *ruleset,
                   const struct outcome *outcome);

bool report_add_comparison(json_t *report, const struct traffic *traffic,
                           const penstock_limit *limit, penstock_error *error);
bool report_add_suggestions(json_t *report, const struct traffic *traffic, penstock_error *error);

/* Adds "denied", "clients_denied" and the `most` clients refused most. False without memory. */
bool report_add_refusals(json_t *object, const struct traffic *traffic,
                         const struct outcome *outcome, size_t most);

void summary_print(FILE *out, const json_t *report, bool in_colour);
void page_write(FILE *out, const json_t *report);

/* For those two. */

static inline uint64_t number_in(const json_t *object, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(object, name));
}

static inline const char *string_in(const json_t *object, const char *name)
{
    return text_of(json_string_value(json_object_get(object, name))).bytes;
}

struct words {
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
};

/* "30,969", "3.3%" and "1995-08-01 06:00:00". A share is never rounded to none or to all. */
struct words grouped(uint64_t number);
struct words share(uint64_t part, uint64_t whole);
struct words utc(uint64_t seconds);

/* The tables that the summary and the page both show. */
struct report_table {
    const char *member, *title;
    struct report_column {
        const char *member, *title;
    } columns[8];
};

extern const struct report_table report_tables[5];

/* Adds a cell's text, and returns whether it is a number. */
bool report_cell(struct buffer *out, const json_t *row, const char *member);

#endif
