/* What the fields of a log mean, by their names: nginx's variables, the keys of JSON, and the
 * columns of a W3C log. A parser collects a line's values, and values_to_entry reads them. */
#ifndef PENSTOCK_REPLAY_LOG_FIELD_H
#define PENSTOCK_REPLAY_LOG_FIELD_H

#include "replay/log/entry.h"

enum role {
    ROLE_CLIENT,
    ROLE_FORWARDED_FOR,
    ROLE_DATE,
    ROLE_TIME,
    ROLE_END_TIME,
    ROLE_DURATION,
    ROLE_STATUS,
    ROLE_REQUEST,
    ROLE_METHOD,
    ROLE_PATH,
    ROLE_QUERY,
    ROLE_HOST,
    ROLE_LOGGER,
    ROLE_COUNT,
};

enum {
    FIELD_NGINX = 1,        /* a variable, and so known in --format */
    FIELD_PORT = 2,         /* an address that always ends in :PORT, even without brackets */
    FIELD_START = 4,        /* the time at which the request began; other times are its end */
    FIELD_NO_QUERY = 8,     /* a path that never has one */
    FIELD_WHOLE_MS = 16,    /* a duration that is in milliseconds if it has no point */
    FIELD_LARGE_IS_NS = 32, /* a time beside which a large whole duration is in nanoseconds */
    FIELD_OWN_LOGGER = 64,  /* Caddy's, which logs requests under other loggers too */
};

struct log_field {
    const char *name;
    enum role role;
    unsigned flags;
    int64_t unit_ns; /* of a duration; or for a time, of a duration beside it that has none */
};

/* NULL if the name means nothing. */
const struct log_field *log_field_find(struct text name);

/* The header that a field of this name holds, as the end of the name, or else empty. */
struct text log_field_header(struct text name);

/* The best value for each role. Set `recorded` and `present` to 0 to begin a line. */
struct values {
    unsigned recorded, present; /* a bit for each role that has a field; that has a value */
    struct value {
        const struct log_field *field;
        struct text text;
    } of[ROLE_COUNT];
};

/* Of several fields with one role, the first in the table that has a value is used. */
static inline void values_add(struct values *values, const struct log_field *field,
                              struct text text)
{
    struct value *best = &values->of[field->role];
    unsigned bit = 1U << field->role;
    bool is_empty = !text.size || (text.size == 1 && text.bytes[0] == '-');
    if (values->present & bit ? !is_empty && field <= best->field
                              : !is_empty || !(values->recorded & bit))
        *best = (struct value){field, text};
    values->recorded |= bit;
    values->present |= is_empty ? 0 : bit;
}

static inline bool values_have(const struct values *values, enum role role)
{
    return values->present >> role & 1;
}

/* Returns as a parser does. */
const char *values_to_entry(const struct values *values, struct entry *entry);

#endif
