#include "json/fields.h"

#include <errno.h>

#include "base/numbers.h"

/* Jansson reports most failed allocations as syntax errors, and some not at all, so errno decides.
 */
json_t *parse_body(struct text body, penstock_error *error)
{
    json_error_t cause;
    errno = 0;
    json_t *json = json_loadb(body.size ? body.bytes : "", body.size,
                              JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &cause);
    if (errno == ENOMEM) {
        json_decref(json);
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
        return NULL;
    }
    if (!json)
        pk_fail(error, PENSTOCK_INVALID, "the body is not JSON: at byte %d, %s", cause.position,
                cause.text);
    return json;
}

bool has_only(json_t *object, const char *what, const char *names, penstock_error *error)
{
    if (!json_is_object(object))
        return pk_fail(error, PENSTOCK_INVALID, "%s must be an object with %s", what, names);
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        struct text rest = text_of(names), name = text_of(json_object_iter_key(at));
        bool known = false;
        while (rest.size && !known)
            known = text_equal(text_trim(text_cut(&rest, ',')), name);
        if (!known)
            return pk_fail(error, PENSTOCK_INVALID, "%s is not a field of %s, which has %s",
                           pk_quote(name.bytes).text, what, names);
    }
    return true;
}

bool read_duration(const json_t *value, const char *mistake, int64_t *ns, penstock_error *error)
{
    if (json_is_string(value))
        return penstock_duration_parse(json_string_value(value), ns, error) == PENSTOCK_OK;
    double seconds = json_number_value(value);
    if (seconds < 0.001 || seconds > 366 * 86400.0)
        return pk_fail(error, PENSTOCK_INVALID, "%s, or seconds, up to 366 days", mistake);
    *ns = (int64_t)(seconds * 1000 + 0.5) * PENSTOCK_MILLISECOND;
    return true;
}

json_t *printable_or_null(struct text text)
{
    struct buffer printable = {0};
    buffer_add_printable(&printable, text);
    json_t *json = !text.size         ? json_null()
                   : printable.failed ? NULL
                                      : json_string(buffer_string(&printable));
    buffer_free(&printable);
    return json;
}

json_t *seconds_or_null(int64_t ns)
{
    uint64_t ms = (uint64_t)div_up((uint64_t)ns, PENSTOCK_MILLISECOND);
    return ns == PENSTOCK_FOREVER ? json_null() : json_real((double)ms / 1000);
}

void add_item(json_t **array, json_t *item)
{
    if (json_array_append_new(*array, item) == 0)
        return;
    json_decref(*array);
    *array = NULL;
}

static int add_to_buffer(const char *bytes, size_t size, void *out)
{
    buffer_add(out, (struct text){bytes, size});
    return 0;
}

/* json_dumps would go on without an object's key that it had no memory for. */
void buffer_add_json(struct buffer *buffer, json_t *json)
{
    if (json_dump_callback(json, add_to_buffer, buffer,
                           JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)) != 0)
        buffer->failed = true;
    json_decref(json);
}
