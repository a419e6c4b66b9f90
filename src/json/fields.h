/* Reading a caller's JSON with messages that name the mistake, and writing our own. */
#ifndef PENSTOCK_JSON_FIELDS_H
#define PENSTOCK_JSON_FIELDS_H

#include <jansson.h>

#include "base/error.h"
#include "base/text.h"

/* Empty unless it is a string. */
static inline struct text text_in(const json_t *string)
{
    return (struct text){json_string_value(string), json_string_length(string)};
}

/* A member that is null counts as absent. */
static inline json_t *member(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

/* NULL on failure, with PENSTOCK_INVALID or PENSTOCK_NO_MEMORY. */
json_t *parse_body(struct text body, penstock_error *error);

/* `names` is a list like "a, b, c". */
bool has_only(json_t *object, const char *what, const char *names, penstock_error *error);

/* Reads a text such as "15min", or a number of seconds. `mistake` starts the message. */
bool read_duration(const json_t *value, const char *mistake, int64_t *ns, penstock_error *error);

/* A string that is safe on a terminal, or null for empty text. */
json_t *printable_or_null(struct text text);

/* Rounded up to a millisecond, or null for PENSTOCK_FOREVER. */
json_t *seconds_or_null(int64_t ns);

/* Adds an item to an array. Without memory it releases both, and sets `*array` to NULL. */
void add_item(json_t **array, json_t *item);

/* Adds a document to a buffer, and releases it. NULL fails the buffer. */
void buffer_add_json(struct buffer *buffer, json_t *json);

#endif
