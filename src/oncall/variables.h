/* The "vars" of a caller's JSON. */
#ifndef PENSTOCK_ONCALL_VARIABLES_H
#define PENSTOCK_ONCALL_VARIABLES_H

#include "rules/request.h"
#include "json/fields.h"

enum {
    VARIABLES_MAX = 64
};

/* A string, or a number as text. */
struct scalar {
    struct text text;
    char digits[32];
};

bool read_scalar(const json_t *value, struct scalar *scalar);

/* It points into the JSON. */
struct variables {
    struct named_values list;
    penstock_header items[VARIABLES_MAX];
    struct scalar values[VARIABLES_MAX];
};

/* `object` may be NULL. */
bool read_variables(json_t *object, struct variables *variables, penstock_error *error);

#endif
