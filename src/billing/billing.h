/* What the meters say each customer has used, as rows of a bill. The command and the API share it.
 */
#ifndef PENSTOCK_BILLING_BILLING_H
#define PENSTOCK_BILLING_BILLING_H

#include "rules/engine/engine.h"

struct bill_query {
    struct text period; /* "current", "previous" or a date; empty for the first */
    struct text rule;   /* empty for all */
    struct texts key;   /* a customer's id, or the parts of a key; none for all */
    int64_t now_ns;
};

struct bill_row {
    const char *rule, *customer;
    int64_t from_ns, to_ns;
    uint64_t id; /* tells rows apart whose rule, customer and end look the same */
    uint64_t used, limit, over;
    bool is_money;
    char unit[4];
};

/* All zeros is empty. It does not refer to the rules. */
struct bill {
    ARRAY_OF(struct bill_row) rows; /* in the order of bill_row_compare */
    struct arena texts;
};

/* For rules that are open. It reads the whole store unless the query names one key. The status is
 * PENSTOCK_INVALID only for a mistake in the query. Free the bill even if this fails. */
bool bill_read(struct bill *bill, const struct ruleset *ruleset, const struct bill_query *query,
               penstock_error *error);

void bill_free(struct bill *bill);

/* By rule, customer, the period's end and the id. */
int bill_row_compare(const void *a, const void *b);

/* ---- Writing --------------------------------------------------------------------------------- */

#define BILL_CSV_HEADER "rule,customer,from,to,used,limit,over,unit\n"

/* A row's times and amounts as text. The limit is empty if there is none. */
struct bill_cells {
    char from[24], to[24];
    char used[AMOUNT_TEXT_SIZE], limit[AMOUNT_TEXT_SIZE], over[AMOUNT_TEXT_SIZE];
};

struct bill_cells bill_row_cells(const struct bill_row *row);

/* These add a line of CSV, and a JSON object. */
void bill_row_add_csv(struct buffer *out, const struct bill_row *row);
void bill_row_add_json(struct buffer *out, const struct bill_row *row);

/* ---- The API --------------------------------------------------------------------------------- */

/* The bill that a caller is paging through, so that the store is not read again for each page. */
struct bill_cache {
    pthread_mutex_t mutex;
    struct bill bill;
    struct buffer query; /* that gave it; empty if there is none */
};

void bill_cache_free(struct bill_cache *cache);

/* Adds the body of GET /v1/usage, and gives its type. Any thread may call it. It waits for the
 * store.
 */
bool bill_answer(penstock_rules *rules, struct bill_cache *cache, struct text query,
                 struct buffer *body, struct text *content_type, penstock_error *error);

#endif
