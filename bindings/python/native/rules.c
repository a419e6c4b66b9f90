#include "native.h"

/* The engine may log with a lock held, or without the GIL. So no Python code runs until the call
 * has returned, and the lines wait here. */
struct log_line {
    struct log_line *next;
    penstock_log_level level;
    char text[];
};

static _Thread_local struct log_line *first_line, *last_line;

static void keep_line(void *Py_UNUSED(context), penstock_log_level level, const char *text)
{
    size_t size = strlen(text) + 1;
    struct log_line *line = malloc(sizeof *line + size);
    if (!line)
        return;
    *line = (struct log_line){.level = level};
    memcpy(line->text, text, size);
    *(first_line ? &last_line->next : &first_line) = line;
    last_line = line;
}

void rules_deliver_log(const struct rules *rules)
{
    while (first_line) {
        struct log_line *line = first_line;
        first_line = line->next;
        PyObject *result = PyObject_CallFunction(rules->log, "iy", (int)line->level, line->text);
        if (!result)
            PyErr_WriteUnraisable(rules->log);
        Py_XDECREF(result);
        free(line);
    }
}

static bool names_memory(const penstock_rules *rules)
{
    return strncmp(penstock_rules_store_url(rules), "memory:", strlen("memory:")) == 0;
}

/* A memory store is shared with the workers that are forked afterwards. */
static bool open_store(penstock_rules *rules, penstock_error *error)
{
    if (!names_memory(rules))
        return penstock_rules_open(rules, NULL, error) == PENSTOCK_OK;
    uint64_t size;
    if (penstock_store_check_url(penstock_rules_store_url(rules), &size, error) != PENSTOCK_OK)
        return false;
    penstock_store *store = penstock_store_open_shared(size, error);
    bool ok = store && penstock_rules_open(rules, store, error) == PENSTOCK_OK;
    penstock_store_close(store);
    return ok;
}

static PyObject *rules_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    const char *path;
    PyObject *log;
    penstock_rules_options options = {.log = keep_line};
    if (!PyArg_ParseTuple(arguments, "yzO:Rules", &path, &options.store, &log))
        return NULL;
    struct rules *self = (struct rules *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->log = Py_NewRef(log);
    penstock_error error;
    PyThreadState *thread = PyEval_SaveThread();
    self->rules = penstock_rules_load(path, &options, &error);
    bool ok = self->rules && open_store(self->rules, &error);
    PyEval_RestoreThread(thread);
    rules_deliver_log(self);
    if (ok)
        return &self->ob_base;
    Py_DECREF(&self->ob_base);
    return raise_error(&error);
}

static void rules_dealloc(struct rules *self)
{
    penstock_rules_close(self->rules);
    Py_XDECREF(self->log);
    free_object(&self->ob_base);
}

static penstock_status reload_by(penstock_status (*reload)(penstock_rules *, penstock_error *),
                                 struct rules *self, penstock_error *error)
{
    PyThreadState *thread = PyEval_SaveThread();
    penstock_status status = reload(self->rules, error);
    PyEval_RestoreThread(thread);
    rules_deliver_log(self);
    return status;
}

static PyObject *rules_reload(struct rules *self, PyObject *Py_UNUSED(unused))
{
    penstock_error error;
    bool ok = reload_by(penstock_rules_reload, self, &error) == PENSTOCK_OK;
    return ok ? Py_NewRef(Py_None) : raise_error(&error);
}

/* The engine logs a failure itself. */
static PyObject *rules_reload_if_changed(struct rules *self, PyObject *Py_UNUSED(unused))
{
    reload_by(penstock_rules_reload_if_changed, self, NULL);
    Py_RETURN_NONE;
}

static PyObject *rules_tick(struct rules *self, PyObject *Py_UNUSED(unused))
{
    int timeout_ms = penstock_rules_tick(self->rules);
    rules_deliver_log(self);
    return PyLong_FromLong(timeout_ms);
}

static void keep_text(void *result, penstock_text text)
{
    *(PyObject **)result = PyUnicode_DecodeUTF8(text.bytes, (Py_ssize_t)text.size, "replace");
}

static PyObject *rules_metrics(struct rules *self, PyObject *Py_UNUSED(unused))
{
    PyObject *text = NULL;
    penstock_status status = penstock_rules_metrics(self->rules, keep_text, &text);
    return status == PENSTOCK_OK ? text : raise_status(status, penstock_rules_store(self->rules));
}

static PyObject *rules_is_in_memory(struct rules *self, PyObject *Py_UNUSED(unused))
{
    return PyBool_FromLong(names_memory(self->rules));
}

static PyMethodDef methods[] = {
    {"start", METHOD(transaction_start), METH_VARARGS, NULL},
    {"reload", METHOD(rules_reload), METH_NOARGS, NULL},
    {"reload_if_changed", METHOD(rules_reload_if_changed), METH_NOARGS, NULL},
    {"tick", METHOD(rules_tick), METH_NOARGS, NULL},
    {"metrics", METHOD(rules_metrics), METH_NOARGS, NULL},
    {"is_in_memory", METHOD(rules_is_in_memory), METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, rules_new}, {Py_tp_dealloc, rules_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec rules_spec = {"penstock._native.Rules", sizeof(struct rules), 0, Py_TPFLAGS_DEFAULT,
                          slots};
