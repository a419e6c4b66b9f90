/* Lines of JSON, under any of the names in field.c or under those that the user gives. */
#ifndef PENSTOCK_REPLAY_LOG_JSON_H
#define PENSTOCK_REPLAY_LOG_JSON_H

#include "replay/log/field.h"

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

#endif
