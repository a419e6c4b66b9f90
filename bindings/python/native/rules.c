#include "native.h"

#define WATCH_INTERVAL_NS (200 * PENSTOCK_MILLISECOND)

static bool names_memory(const penstock_rules *rules)
{
    return penstock_store_url_kind(penstock_rules_store_url(rules)) == PENSTOCK_STORE_MEMORY;
}

/* A memory store is shared with the workers that are forked afterwards. */
static bool open_store(penstock_rules *rules, penstock_error *error)
{
    if (!names_memory(rules))
        return penstock_rules_open(rules, NULL, error) == PENSTOCK_OK;
    const char *url = penstock_rules_store_url(rules);
    uint64_t size = 0; /* the default; a URL of memory has no option but its size */
    if (strchr(url, '=') && penstock_store_check_url(url, &size, error) != PENSTOCK_OK)
        return false;
    penstock_store *store = penstock_store_open_shared(size, error);
    bool ok = store && penstock_rules_open(rules, store, error) == PENSTOCK_OK;
    penstock_store_close(store);
    return ok;
}

/* Finding a Django request's user takes queries, which most rules have no need of. */
static bool note_variable(void *rules, penstock_text name)
{
    if (!is_adding_route && name.size == strlen("user") &&
        memcmp(name.bytes, "user", name.size) == 0)
        atomic_store(&((struct rules *)rules)->reads_user, true);
    return true;
}

/* The first argument is a file's path or, if the second is true, an app's name. */
static PyObject *rules_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    const char *path;
    PyObject *log;
    int is_app;
    penstock_rules_options options = {.log = log_keep, .declare_variable = note_variable};
    if (!PyArg_ParseTuple(arguments, "ypzO:Rules", &path, &is_app, &options.store, &log))
        return NULL;
    struct rules *self = (struct rules *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->log = Py_NewRef(log);
    options.variable_context = self;
    penstock_error error;
    PyThreadState *thread = PyEval_SaveThread();
    self->rules = (is_app ? penstock_rules_for_app : penstock_rules_load)(path, &options, &error);
    bool ok = self->rules && open_store(self->rules, &error) &&
              penstock_rules_share_reloads(self->rules, &error) == PENSTOCK_OK;
    PyEval_RestoreThread(thread);
    log_deliver(self->log);
    if (ok)
        return &self->ob_base;
    Py_DECREF(&self->ob_base);
    return raise_error(&error);
}

static void rules_dealloc(struct rules *self)
{
    timer_stop(&self->tick);
    timer_stop(&self->watch);
    penstock_rules_close(self->rules);
    Py_XDECREF(self->log);
    free_object(&self->ob_base);
}

static PyObject *call_slowly(struct rules *self,
                             penstock_status (*call)(penstock_rules *, penstock_error *))
{
    penstock_error error;
    PyThreadState *thread = begin_long_call();
    penstock_status status = call(self->rules, &error);
    end_long_call(thread);
    log_deliver(self->log);
    return status == PENSTOCK_OK ? Py_NewRef(Py_None) : raise_error(&error);
}

static PyObject *rules_reload(struct rules *self, PyObject *Py_UNUSED(unused))
{
    return call_slowly(self, penstock_rules_reload);
}

static PyObject *rules_clear(struct rules *self, PyObject *Py_UNUSED(unused))
{
    return call_slowly(self, penstock_rules_clear);
}

static int64_t tick(void *rules)
{
    return penstock_rules_tick(rules) * PENSTOCK_MILLISECOND;
}

/* The engine logs a failure itself. */
static int64_t watch(void *rules)
{
    penstock_rules_reload_if_changed(rules, NULL);
    return WATCH_INTERVAL_NS;
}

/* It first reads what has changed while nobody watched: the copy that other workers have made, and
 * then any files that are newer still. */
static bool start_watching(struct rules *self)
{
    if (timer_is_started(&self->watch))
        return true;
    if (penstock_rules_flags(self->rules) & PENSTOCK_RULES_WATCH) {
        PyThreadState *thread = begin_long_call();
        watch(self->rules);
        watch(self->rules);
        end_long_call(thread);
    }
    return timer_start(&self->watch, RELOAD_THREAD, watch, self->rules, 0);
}

static PyObject *rules_start_timers(struct rules *self, PyObject *Py_UNUSED(unused))
{
    bool ok =
        start_watching(self) && timer_start(&self->tick, RENEWAL_THREAD, tick, self->rules, 0);
    if (ok)
        atomic_store(&self->serving_generation, fork_generation + 1);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *rules_is_serving(struct rules *self, PyObject *Py_UNUSED(unused))
{
    return Py_NewRef(atomic_load(&self->serving_generation) == fork_generation + 1 ? Py_True
                                                                                   : Py_False);
}

static PyObject *rules_reads_user(struct rules *self, PyObject *Py_UNUSED(unused))
{
    return PyBool_FromLong(atomic_load(&self->reads_user));
}

/* It does nothing unless the rules say `watch: true`. */
static PyObject *rules_start_watching(struct rules *self, PyObject *Py_UNUSED(unused))
{
    bool ok = !(penstock_rules_flags(self->rules) & PENSTOCK_RULES_WATCH) || start_watching(self);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *rules_stop_watching(struct rules *self, PyObject *Py_UNUSED(unused))
{
    timer_stop(&self->watch);
    Py_RETURN_NONE;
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

DEFINE_LOCKED(rules_start_timers)
DEFINE_LOCKED(rules_start_watching)
DEFINE_LOCKED(rules_stop_watching)

static PyMethodDef methods[] = {
    {"start", METHOD(transaction_start), METH_FASTCALL, NULL},
    {"start_check", METHOD(transaction_start_check), METH_VARARGS, NULL},
    {"add_route", METHOD(rules_add_route), METH_VARARGS, NULL},
    {"clear", METHOD(rules_clear), METH_NOARGS, NULL},
    {"is_serving", METHOD(rules_is_serving), METH_NOARGS, NULL},
    {"reads_user", METHOD(rules_reads_user), METH_NOARGS, NULL},
    {"reload", METHOD(rules_reload), METH_NOARGS, NULL},
    {"start_timers", LOCKED(rules_start_timers), METH_NOARGS, NULL},
    {"start_watching", LOCKED(rules_start_watching), METH_NOARGS, NULL},
    {"stop_watching", LOCKED(rules_stop_watching), METH_NOARGS, NULL},
    {"metrics", METHOD(rules_metrics), METH_NOARGS, NULL},
    {"is_in_memory", METHOD(rules_is_in_memory), METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, rules_new}, {Py_tp_dealloc, rules_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec rules_spec = {"penstock._native.Rules", sizeof(struct rules), 0, Py_TPFLAGS_DEFAULT,
                          slots};
