#include "native.h"

#include <poll.h>
#include <pthread.h>

PyTypeObject *store_type, *limiter_type, *decision_type, *waiter_type, *renewal_type, *rules_type,
    *transaction_type, *response_type;
PyObject *name_of_close;
unsigned fork_generation;

static PyObject *store_error;

static PyObject *exception_for(penstock_status status)
{
    switch (status) {
    case PENSTOCK_NO_MEMORY:
        return PyExc_MemoryError;
    case PENSTOCK_TIMED_OUT:
        return PyExc_TimeoutError;
    case PENSTOCK_FULL:
    case PENSTOCK_UNAVAILABLE:
    case PENSTOCK_DAMAGED:
    case PENSTOCK_WRONG_CLOCK:
        return store_error;
    case PENSTOCK_OK:
    case PENSTOCK_PENDING:
    case PENSTOCK_INVALID:
    case PENSTOCK_STOPPED:
    case PENSTOCK_CANCELLED:
    case PENSTOCK_TOO_COSTLY:
    case PENSTOCK_MIXED_GROUP:
    case PENSTOCK_EXPIRED:
        break;
    }
    return PyExc_ValueError;
}

PyObject *raise_error(const penstock_error *error)
{
    return PyErr_Format(exception_for(error->status), "%s", error->message);
}

/* A decision has only a status, but the store's health may know the cause. */
PyObject *raise_status(penstock_status status, penstock_store *store)
{
    penstock_error error;
    if (exception_for(status) == store_error && penstock_store_health(store, &error) == status)
        return raise_error(&error);
    PyErr_SetString(exception_for(status), status == PENSTOCK_STOPPED
                                               ? "the limiter is closed"
                                               : penstock_status_text(status));
    return NULL;
}

void free_object(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF((PyObject *)type);
}

static void enter_child(void)
{
    fork_generation++;
    timers_reset();
    log_reset();
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type)
{
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

static bool add_constants(PyObject *module)
{
    static const char *const operations[] = {
        [PENSTOCK_TAKE] = "TAKE",
        [PENSTOCK_PEEK] = "PEEK",
        [PENSTOCK_CHARGE] = "CHARGE",
        [PENSTOCK_REFUND] = "REFUND",
        [PENSTOCK_REFUND_TAKE] = "REFUND_TAKE",
        [PENSTOCK_BAN] = "BAN",
        [PENSTOCK_RESET] = "RESET",
        [PENSTOCK_RELEASE] = "RELEASE",
        [PENSTOCK_RENEW] = "RENEW",
        [PENSTOCK_UNBAN] = "UNBAN",
    };
    for (size_t i = 0; i < sizeof operations / sizeof *operations; i++)
        if (PyModule_AddIntConstant(module, operations[i], (long)i) != 0)
            return false;
    PyObject *unlimited = decision_new(
        &(penstock_decision){.verdict = PENSTOCK_ALLOW, .remaining = UINT64_MAX}, NULL, 0);
    bool has_unlimited = PyModule_AddObjectRef(module, "UNLIMITED", unlimited) == 0;
    Py_XDECREF(unlimited);
    return has_unlimited && PyModule_AddObjectRef(module, "IS_BUILT", Py_True) == 0 &&
           PyModule_AddIntConstant(module, "ANSWER_SHED", PENSTOCK_ANSWER_SHED) == 0 &&
           PyModule_AddIntConstant(module, "ANSWER_AUTO", PENSTOCK_ANSWER_AUTO) == 0 &&
           PyModule_AddIntConstant(module, "ANSWER_MEASURED", PENSTOCK_ANSWER_MEASURED) == 0 &&
           PyModule_AddStringConstant(module, "VERSION", penstock_version()) == 0;
}

/* Whether the store is in memory, and whether it is a file with a relative path. */
static PyObject *describe_url(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *url;
    char path[PATH_MAX];
    if (!PyArg_ParseTuple(arguments, "s", &url))
        return NULL;
    bool is_in_memory = penstock_store_url_kind(url) == PENSTOCK_STORE_MEMORY;
    bool is_relative = penstock_store_url_path(url, path, sizeof path) && *path != '/';
    return Py_BuildValue("NN", PyBool_FromLong(is_in_memory), PyBool_FromLong(is_relative));
}

/* Whether a socket's peer has closed it. gevent replaces Python's poll with one that cannot tell.
 */
static PyObject *has_hung_up(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct pollfd socket = {.events = POLLRDHUP};
    if (!PyArg_ParseTuple(arguments, "i", &socket.fd))
        return NULL;
    return PyBool_FromLong(poll(&socket, 1, 0) > 0 && socket.revents & POLLRDHUP);
}

static PyMethodDef functions[] = {
    {"has_hung_up", has_hung_up, METH_VARARGS, NULL},
    {"describe_url", describe_url, METH_VARARGS, NULL},
    {"start_wait", start_wait, METH_VARARGS, NULL},
    {"submit", submit, METH_VARARGS, NULL},
    {"post", post, METH_VARARGS, NULL},
    {"start_renewal", start_renewal, METH_VARARGS, NULL},
    {"plain_response", METHOD(plain_response), METH_FASTCALL, NULL},
    {"check_route", check_route, METH_VARARGS, NULL},
    {"deliver_log", deliver_log, METH_O, NULL},
    {"before_fork", before_fork, METH_NOARGS, NULL},
    {"after_fork_in_parent", after_fork_in_parent, METH_NOARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "penstock._native", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    /* Each interpreter of a process may come here. */
    static bool has_started;
    if (!has_started) {
        if (pthread_atfork(NULL, NULL, enter_child) != 0)
            return PyErr_NoMemory();
        timers_reset();
        has_started = true;
    }
    store_error = PyErr_NewExceptionWithDoc("penstock.StoreError",
                                            "The store cannot be opened, or cannot decide.",
                                            PyExc_OSError, NULL);
    name_of_close = store_error ? PyUnicode_InternFromString("close") : NULL;
    PyObject *module = name_of_close ? PyModule_Create(&definition) : NULL;
#ifdef Py_GIL_DISABLED
    if (module && PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED) != 0)
        Py_CLEAR(module);
#endif
    if (module && PyModule_AddObjectRef(module, "StoreError", store_error) == 0 &&
        add_type(module, &store_spec, &store_type) &&
        add_type(module, &limiter_spec, &limiter_type) &&
        add_type(module, &decision_spec, &decision_type) &&
        add_type(module, &waiter_spec, &waiter_type) &&
        add_type(module, &renewal_spec, &renewal_type) &&
        add_type(module, &rules_spec, &rules_type) &&
        add_type(module, &transaction_spec, &transaction_type) &&
        add_type(module, &response_spec, &response_type) && add_constants(module))
        return module;
    Py_XDECREF(module);
    return NULL;
}
