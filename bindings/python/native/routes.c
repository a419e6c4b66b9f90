/* Limits that are written beside routes. */
#include "native.h"

_Thread_local bool is_adding_route;

static penstock_text text_of(const char *string)
{
    return (penstock_text){string, strlen(string)};
}

/* The arguments are the method, the pattern, the name, the fields, whether it has a key and,
 * if it is not the route's first limit, its ordinal. */
static bool read_route(PyObject *arguments, penstock_route *route)
{
    const char *method, *pattern, *name, *fields;
    int has_key;
    unsigned ordinal = 1;
    if (!PyArg_ParseTuple(arguments, "ssssp|I", &method, &pattern, &name, &fields, &has_key,
                          &ordinal))
        return false;
    *route = (penstock_route){text_of(method), text_of(pattern),   text_of(name),
                              text_of(fields), .has_key = has_key, .ordinal = ordinal};
    return true;
}

PyObject *rules_add_route(struct rules *self, PyObject *arguments)
{
    penstock_route route;
    if (!read_route(arguments, &route))
        return NULL;
    uint64_t number;
    penstock_error error;
    PyThreadState *thread = begin_long_call();
    is_adding_route = true;
    penstock_status status = penstock_rules_add_route(self->rules, &route, &number, &error);
    is_adding_route = false;
    end_long_call(thread);
    log_deliver(self->log);
    return status == PENSTOCK_OK ? PyLong_FromUnsignedLongLong(number) : raise_error(&error);
}

/* A view is decorated before its app's rules are open, so this tries it on rules of its own. */
PyObject *check_route(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    penstock_route route;
    if (!read_route(arguments, &route))
        return NULL;
    uint64_t number;
    penstock_error error;
    PyThreadState *thread = begin_long_call();
    penstock_rules *rules = penstock_rules_for_app(
        "check", &(penstock_rules_options){.store = "memory:?size=1MiB"}, &error);
    bool ok = rules && penstock_rules_open(rules, NULL, &error) == PENSTOCK_OK &&
              penstock_rules_add_route(rules, &route, &number, &error) == PENSTOCK_OK;
    penstock_rules_close(rules);
    end_long_call(thread);
    return ok ? Py_NewRef(Py_None) : raise_error(&error);
}

bool read_key_parts(PyObject *tuple, penstock_text parts[KEY_PARTS_MAX], size_t *count)
{
    Py_ssize_t size = PyTuple_Size(tuple);
    if (size > KEY_PARTS_MAX)
        return PyErr_Format(PyExc_ValueError, "a key has at most %d parts", KEY_PARTS_MAX);
    for (*count = 0; (Py_ssize_t)*count < size; ++*count) {
        char *bytes;
        Py_ssize_t length;
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(tuple, (Py_ssize_t)*count), &bytes, &length))
            return false;
        parts[*count] = (penstock_text){bytes, (size_t)length};
    }
    return size >= 0;
}
