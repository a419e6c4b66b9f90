/* The engine may log with a lock held, or on a thread without the GIL. So its lines wait here until
 * a thread that runs Python code passes them on. */
#include "native.h"

struct log_line {
    struct log_line *next;
    penstock_log_level level;
    char text[];
};

static struct log_line *_Atomic newest;

void log_keep(void *Py_UNUSED(context), penstock_log_level level, const char *text)
{
    size_t size = strlen(text) + 1;
    struct log_line *line = malloc(sizeof *line + size);
    if (!line)
        return;
    *line = (struct log_line){atomic_load(&newest), level};
    memcpy(line->text, text, size);
    while (!atomic_compare_exchange_weak(&newest, &line->next, line))
        continue;
}

bool log_has_lines(void)
{
    return atomic_load(&newest);
}

/* Returns the oldest line, which leads to the others. */
static struct log_line *take_lines(void)
{
    struct log_line *oldest = NULL;
    struct log_line *rest = atomic_load(&newest) ? atomic_exchange(&newest, NULL) : NULL;
    while (rest) {
        struct log_line *line = rest;
        rest = line->next;
        line->next = oldest;
        oldest = line;
    }
    return oldest;
}

void log_deliver(PyObject *log)
{
    for (struct log_line *next, *line = take_lines(); line; line = next) {
        next = line->next;
        PyObject *result = PyObject_CallFunction(log, "iy", (int)line->level, line->text);
        if (!result)
            PyErr_WriteUnraisable(log);
        Py_XDECREF(result);
        free(line);
    }
}

PyObject *deliver_log(PyObject *Py_UNUSED(module), PyObject *log)
{
    log_deliver(log);
    Py_RETURN_NONE;
}

void log_reset(void)
{
    for (struct log_line *next, *line = take_lines(); line; line = next) {
        next = line->next;
        free(line);
    }
}
