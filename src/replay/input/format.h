/* Lines that a format describes. A format is fixed text and variables, as nginx's log_format is,
 * and each variable's value runs up to the next fixed text. */
#ifndef PENSTOCK_REPLAY_INPUT_FORMAT_H
#define PENSTOCK_REPLAY_INPUT_FORMAT_H

#include <stddef.h>

#include "replay/input/entry.h"

/* ---- Fields ---------------------------------------------------------------------------------- */

/* What the fields of a log mean, by their names: nginx's variables, the keys of JSON, and the
 * columns of a W3C log. A parser collects a line's values, and values_to_entry reads them. */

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

/* ---- JSON lines ------------------------------------------------------------------------------ */

/* Lines of JSON, under any of the names in field.c or under those that the user gives. */

/* What --field has named for each role. A NULL name leaves the role to the usual fields. */
struct named_fields {
    struct log_field of[ROLE_COUNT];
};

/* Reads "client=a.b" or "duration=took:ms", and keeps a pointer into it, which it may change. */
bool named_fields_add(struct named_fields *named, char *text, penstock_error *error);

/* Set `named`, and zero the rest. */
struct json_reader {
    const struct named_fields *named;
    struct string_table paths;      /* of every key that was seen */
    ARRAY_OF(struct json_key) keys; /* numbered as `paths` is */
    struct buffer path;
};

/* Adds the object's values to those that the line has given so far. */
const char *json_add_values(struct json_reader *reader, struct text object, struct values *values,
                            struct entry *entry);

const char *entry_from_json(struct json_reader *reader, struct text line, struct entry *entry);
void json_reader_free(struct json_reader *reader);

/* ---- Formats --------------------------------------------------------------------------------- */

enum format_kind {
    FORMAT_NGINX,  /* a variable is one of nginx's, or else means nothing */
    FORMAT_FIELDS, /* a variable is any name in field.c, in braces unless it is one word */
    FORMAT_W3C,    /* the same, with that format's escaping */

    /* As FORMAT_FIELDS, for a format that a line is only suspected of having. The line must have a
     * real address, time and status, and fit these variables too: $word has no blank, $number is
     * one, $level is a word such as "info", and $json is an object with more fields. */
    FORMAT_STRICT,
    FORMAT_OTHER, /* the same, for a line that is not a request */
};

struct log_format;

/* The name must last. On failure it returns NULL, and sets `cause`. */
struct log_format *log_format_new(const char *name, const char *text, enum format_kind kind,
                                  const char **cause);
void log_format_free(struct log_format *format);

/* The reason for a line that does not have the format. */
extern const char does_not_fit[];

const char *entry_from_format(const struct log_format *format, struct json_reader *json,
                              struct text line, struct entry *entry);

/* ---- A format that the user gives ------------------------------------------------------------ */

/* Formats as others write them: for --format, and in the #Fields line of a W3C log. */

/* Reads nginx's log_format or Apache's LogFormat. If the latter says how its time is written, that
 * is added to `time_pattern`. NULL on failure. */
struct log_format *log_format_from_option(const char *text, struct buffer *time_pattern,
                                          penstock_error *error);

/* For the names after "#Fields:". NULL if they lack a client or a time. */
struct log_format *log_format_from_w3c(struct text names, char separator);

/* ---- The common log format ------------------------------------------------------------------- */

/* Lines in the common and combined log formats, with the fields that some programs add before or
 * after them: [HOST] CLIENT IDENT USER [TIME] "REQUEST" ... */

/* The reason for a line that is nothing like it. */
extern const char has_no_time_and_request[];

const char *entry_from_common(struct text line, struct entry *entry);

/* ---- Traces ---------------------------------------------------------------------------------- */

/* Lines of a trace: SECONDS KEY [COST]. */

extern const char trace_format[]; /* its name */

#endif
