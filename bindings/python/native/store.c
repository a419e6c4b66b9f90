#include "native.h"

static PyObject *store_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    static const char *names[] = {"url", NULL};
    const char *url;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "s:Store", (char **)names, &url))
        return NULL;
    struct store *self = (struct store *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    penstock_error error;
    PyThreadState *thread = PyEval_SaveThread();
    self->store = penstock_store_open_any(url, NULL, &error);
    PyEval_RestoreThread(thread);
    if (self->store)
        return &self->ob_base;
    Py_DECREF(&self->ob_base);
    return raise_error(&error);
}

static void store_dealloc(struct store *self)
{
    penstock_store_close(self->store);
    free_object(&self->ob_base);
}

static PyObject *store_problems(struct store *self, PyObject *Py_UNUSED(unused))
{
    penstock_error problems[PENSTOCK_PROBLEMS_MAX];
    size_t count = penstock_store_problems(self->store, problems);
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *message = PyUnicode_FromFormat("%s", problems[i].message);
        if (!message || PyList_SetItem(list, (Py_ssize_t)i, message) != 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyMethodDef methods[] = {
    {"problems", METHOD(store_problems), METH_NOARGS,
     "Lists what keeps the store's decisions from being exact. It never waits."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, store_new}, {Py_tp_dealloc, store_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec store_spec = {"penstock._native.Store", sizeof(struct store), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
