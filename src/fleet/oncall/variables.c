#include "fleet/oncall/oncall.h"

bool read_scalar(const json_t *value, struct scalar *scalar)
{
    /* More digits would make 0.877348 a little more than was written, and a cost is rounded up. */
    if (json_is_real(value))
        snprintf(scalar->digits, sizeof scalar->digits, "%.15g", json_real_value(value));
    else
        snprintf(scalar->digits, sizeof scalar->digits, "%" JSON_INTEGER_FORMAT,
                 json_integer_value(value));
    scalar->text = json_is_number(value) ? text_of(scalar->digits) : text_in(value);
    return json_is_string(value) || json_is_number(value);
}

bool read_variables(json_t *object, struct variables *variables, penstock_error *error)
{
    size_t *count = &variables->list.count;
    bool ok = !object || (json_is_object(object) && json_object_size(object) <= VARIABLES_MAX);
    variables->list = (struct named_values){variables->items, 0};
    for (void *at = json_object_iter(object); ok && at; at = json_object_iter_next(object, at)) {
        if (json_is_null(json_object_iter_value(at)))
            continue;
        ok = read_scalar(json_object_iter_value(at), &variables->values[*count]);
        variables->items[*count] =
            (penstock_header){text_to_public(text_of(json_object_iter_key(at))),
                              text_to_public(variables->values[*count].text)};
        ++*count;
    }
    return ok ||
           pk_fail(error, PENSTOCK_INVALID,
                   "\"vars\" must be an object of up to %d strings or numbers", VARIABLES_MAX);
}
