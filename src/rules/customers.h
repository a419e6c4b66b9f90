/* The customers file, as it is kept: for each row, a hash of its key, and its cells. Those that the
 * rules read can be looked up. The others are only for the app, and take no more than their text.
 */
#ifndef PENSTOCK_RULES_CUSTOMERS_H
#define PENSTOCK_RULES_CUSTOMERS_H

#include <openssl/types.h>

#include "base/address.h"
#include "base/string_table.h"
#include "base/text.h"

/* ---- Sources --------------------------------------------------------------------------------- */

/* Where a rule gets a value from: a part of its key, a plan, a billing day or a cost. */

enum source_kind {
    SOURCE_IP,
    SOURCE_NETWORK,
    SOURCE_HEADER,
    SOURCE_COOKIE,
    SOURCE_QUERY,
    SOURCE_VARIABLE,
    SOURCE_HOST,
    SOURCE_PATH,
    SOURCE_GLOBAL,
    SOURCE_CALLER,
    SOURCE_AUTH,
    SOURCE_BASIC_USER,
    SOURCE_JSON,
    SOURCE_FORM,
    SOURCE_MODEL,
    SOURCE_CUSTOMER,
};

struct value_source {
    enum source_kind kind;
    uint32_t column;   /* among the customers' columns, or the ruleset's body_paths */
    struct text name;  /* of the header, cookie, query parameter, variable, scheme or column */
    const char *field; /* of the rules file, in which it is written */
    struct prefix_lengths lengths; /* of a network */
};

static inline bool source_is_of_body(const struct value_source *source)
{
    return source->kind == SOURCE_JSON || source->kind == SOURCE_FORM ||
           source->kind == SOURCE_MODEL;
}

static inline bool sources_are_equal(const struct value_source *a, const struct value_source *b)
{
    return a->kind == b->kind && text_equal_nocase(a->name, b->name);
}

/* From best to worst. */
enum value_result {
    VALUE_FOUND,
    VALUE_MISSING,
    VALUE_AMBIGUOUS, /* it was sent twice, with different values */
};

/* ---- Customers ------------------------------------------------------------------------------- */

#define NO_CUSTOMER NO_STRING

enum {
    SHA256_BYTES = 32,
    CUSTOMER_SOURCES_MAX = 8,
};

struct customers {
    const char *path;                             /* printable */
    struct value_source by[CUSTOMER_SOURCES_MAX]; /* the first that a request has applies */
    size_t by_count;
    struct string_table columns; /* the names of those that the rules read */
    uint32_t id_column;
    bool ends_in_newline;

    EVP_MD *sha256; /* NULL unless the file has key_sha256; every key is then looked up by that */
    struct hash_key hash_key;
    struct string_table key_hashes; /* numbered as the rows are */
    struct string_table texts;      /* of the cells, each once */
    ARRAY_OF(uint32_t) cells;       /* row by row: a number among `texts` */
    ARRAY_OF(uint32_t) rows_by_id;  /* for each of `texts`, the first row with that id, if any */

    struct string_table shown_columns; /* the names of all that the app may read */
    uint32_t *read_columns;            /* for each of those, its number in `columns` or NO_STRING */
    struct buffer other_cells;         /* row by row, each with a NUL after it */
    ARRAY_OF(uint32_t) other_starts;   /* of each row's; empty if the rules read every column */
};

/* The rows that share one rule's key, as an organisation's do. */
struct customer_group {
    uint32_t first_row;
    bool plans_differ, has_been_warned_of;
};

/* A group's name is made by customer_group_name. One whose plans differ has a further group for
 * each plan, whose name has that plan's number after it. All zeros is empty. */
struct customer_groups {
    struct string_table names;
    ARRAY_OF(struct customer_group) groups; /* numbered as the names are */
};

void customer_groups_free(struct customer_groups *groups);

/* What a key is kept and found by. A digest is a key's SHA-256. */
uint64_t customers_hash_key(const struct customers *customers, struct text key);
uint64_t customers_hash_digest(const struct customers *customers, const uint8_t *digest);

/* These return the number of a row, or NO_CUSTOMER. */
uint32_t customers_find(const struct customers *customers, struct text key);
uint32_t customers_find_id(const struct customers *customers, struct text id);

/* Whether the source gives a customer's own key. */
static inline bool customers_are_found_by(const struct customers *customers,
                                          const struct value_source *source)
{
    for (size_t i = 0; i < customers->by_count; i++)
        if (sources_are_equal(source, &customers->by[i]))
            return true;
    return false;
}

static inline uint32_t *customer_cells(const struct customers *customers, uint32_t row)
{
    return customers->cells.items + (size_t)row * customers->columns.count;
}

static inline struct text customer_cell(const struct customers *customers, uint32_t row,
                                        uint32_t column)
{
    return string_table_text(&customers->texts, customer_cells(customers, row)[column]);
}

/* Goes through the cells of a row that the app may read. Set only the first two members. */
struct customer_cursor {
    const struct customers *customers;
    uint32_t row; /* may be NO_CUSTOMER */
    uint32_t column;
    size_t offset;
};

bool customer_next_cell(struct customer_cursor *cursor, struct text *column, struct text *value);

/* Frees what it holds. NULL is ignored. */
void customers_free(struct customers *customers);

#endif
