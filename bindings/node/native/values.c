/* Between JavaScript's values and C's. A call of Node-API fails only while its thread is ending, or
 * on a value of the wrong type. The result is then 0 or NULL, which every other call accepts. */
#include "addon.h"

void get_arguments(napi_env env, napi_callback_info call, napi_value *arguments, size_t count)
{
    napi_get_cb_info(env, call, &count, arguments, NULL, NULL);
}

void *handle_in(napi_env env, napi_value value)
{
    void *handle = NULL;
    napi_get_value_external(env, value, &handle);
    return handle;
}

double number_in(napi_env env, napi_value value)
{
    double number = 0;
    napi_get_value_double(env, value, &number);
    return number;
}

napi_value item_of(napi_env env, napi_value array, uint32_t index)
{
    napi_value item = NULL;
    napi_get_element(env, array, index, &item);
    return item;
}

uint32_t length_of(napi_env env, napi_value array)
{
    uint32_t length = 0;
    napi_get_array_length(env, array, &length);
    return length;
}

penstock_text copy_text(napi_env env, napi_value value, bool is_latin1)
{
    napi_status (*get)(napi_env, napi_value, char *, size_t, size_t *) =
        is_latin1 ? napi_get_value_string_latin1 : napi_get_value_string_utf8;
    size_t size = 0;
    void *array = NULL;
    bool is_string = get(env, value, NULL, 0, &size) == napi_ok;
    if (!is_string &&
        napi_get_typedarray_info(env, value, NULL, &size, &array, NULL, NULL) != napi_ok)
        return (penstock_text){0};
    char *bytes = calloc(size + 1, 1);
    if (bytes && is_string)
        get(env, value, bytes, size + 1, &size);
    else if (bytes && array)
        memcpy(bytes, array, size);
    return (penstock_text){bytes, bytes ? size : 0};
}

void free_text(penstock_text text)
{
    free((void *)text.bytes);
}

struct copy {
    struct copy *previous;
    void *memory;
};

/* Returns `memory`, or frees it and returns NULL. */
static void *keep(struct copies *copies, void *memory)
{
    struct copy *copy = memory ? malloc(sizeof *copy) : NULL;
    if (!copy) {
        copies->lacks_memory = true;
        free(memory);
        return NULL;
    }
    *copy = (struct copy){copies->last, memory};
    copies->last = copy;
    return memory;
}

penstock_text keep_text(struct copies *copies, napi_value value, bool is_latin1)
{
    penstock_text text = copy_text(copies->env, value, is_latin1);
    return keep(copies, (void *)text.bytes) ? text : (penstock_text){0};
}

const penstock_text *keep_texts(struct copies *copies, napi_value array, size_t *count)
{
    uint32_t length = length_of(copies->env, array);
    penstock_text *texts = length ? keep(copies, calloc(length, sizeof *texts)) : NULL;
    *count = texts ? length : 0;
    for (uint32_t i = 0; i < *count; i++)
        texts[i] = keep_text(copies, item_of(copies->env, array, i), false);
    return texts;
}

void free_copies(struct copies *copies)
{
    for (struct copy *copy = copies->last, *previous; copy; copy = previous) {
        previous = copy->previous;
        free(copy->memory);
        free(copy);
    }
}

napi_value new_handle(napi_env env, void *handle, napi_finalize finalize)
{
    napi_value value = NULL;
    if (napi_create_external(env, handle, finalize, NULL, &value) != napi_ok)
        finalize(env, handle, NULL);
    return value;
}

napi_value new_number(napi_env env, double number)
{
    napi_value value = NULL;
    napi_create_double(env, number, &value);
    return value;
}

napi_value new_boolean(napi_env env, bool value)
{
    napi_value boolean = NULL;
    napi_get_boolean(env, value, &boolean);
    return boolean;
}

napi_value new_string(napi_env env, const char *text)
{
    napi_value value = NULL;
    napi_create_string_utf8(env, text, NAPI_AUTO_LENGTH, &value);
    return value;
}

napi_value new_array(napi_env env, const napi_value *items, uint32_t count)
{
    napi_value array = NULL;
    napi_create_array(env, &array);
    for (uint32_t i = 0; i < count; i++)
        napi_set_element(env, array, i, items[i]);
    return array;
}

static const char *code_of(penstock_status status)
{
    switch (status) {
    case PENSTOCK_STOPPED:
        return "PENSTOCK_CLOSED";
    case PENSTOCK_TIMED_OUT:
        return "PENSTOCK_TIMED_OUT";
    case PENSTOCK_TOO_COSTLY:
        return "PENSTOCK_TOO_COSTLY";
    case PENSTOCK_NO_MEMORY:
    case PENSTOCK_FULL:
    case PENSTOCK_UNAVAILABLE:
    case PENSTOCK_DAMAGED:
    case PENSTOCK_WRONG_CLOCK:
        return "PENSTOCK_STORE";
    case PENSTOCK_OK:
    case PENSTOCK_PENDING:
    case PENSTOCK_INVALID:
    case PENSTOCK_CANCELLED:
    case PENSTOCK_MIXED_GROUP:
    case PENSTOCK_EXPIRED:
        break;
    }
    return "PENSTOCK_INVALID";
}

napi_value new_error(napi_env env, penstock_status status, const char *message)
{
    napi_value error = NULL;
    napi_create_error(env, new_string(env, code_of(status)), new_string(env, message), &error);
    return error;
}

napi_value throw_error(napi_env env, const penstock_error *error)
{
    napi_throw(env, new_error(env, error->status, error->message));
    return NULL;
}

napi_value throw_status(napi_env env, penstock_status status)
{
    const char *message =
        status == PENSTOCK_STOPPED ? "the limiter is closed" : penstock_status_text(status);
    napi_throw(env, new_error(env, status, message));
    return NULL;
}
