/* Where a rule gets a value from: a part of its key, a plan, a billing day or a cost. */
#ifndef PENSTOCK_RULES_VALUE_SOURCE_H
#define PENSTOCK_RULES_VALUE_SOURCE_H

#include "base/text.h"

enum source_kind {
    SOURCE_IP,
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
    SOURCE_CUSTOMER,
};

struct value_source {
    enum source_kind kind;
    uint32_t column;   /* among the customers' columns */
    struct text name;  /* of the header, cookie, query parameter, variable, scheme or column */
    const char *field; /* of the rules file, in which it is written */
};

/* From best to worst. */
enum value_result {
    VALUE_FOUND,
    VALUE_MISSING,
    VALUE_AMBIGUOUS, /* it was sent twice, with different values */
};

#endif
