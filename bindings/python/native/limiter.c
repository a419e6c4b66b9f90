#include "native.h"

static PyObject *raise_closed(void)
{
    return raise_status(PENSTOCK_STOPPED, NULL);
}

static bool begin_use(struct limiter *self)
{
    bool warns, is_open;
    BEGIN_LOCKED(self);
    warns = self->warns_after_fork && self->fork_generation != fork_generation;
    if (warns)
        self->warns_after_fork = false;
    is_open = self->is_open;
    self->uses += is_open;
    END_LOCKED();
    if (!is_open)
        return raise_closed();
    if (!warns ||
        PyErr_WarnEx(PyExc_RuntimeWarning,
                     "this limiter's memory store was copied by fork(), so each process now "
                     "allows the whole limit; use store=\"file:PATH\" to share it",
                     1) == 0)
        return true;
    limiter_end_use(self);
    return false;
}

void limiter_end_use(struct limiter *limiter)
{
    BEGIN_LOCKED(limiter);
    if (!--limiter->uses && !limiter->is_open) {
        penstock_close(limiter->limiter);
        limiter->limiter = NULL;
    }
    END_LOCKED();
}

/* Returns a new reference to the object that has the bytes. */
static PyObject *read_key(PyObject *key, penstock_check *check)
{
    PyObject *owner = PyLong_CheckExact(key) ? PyObject_Str(key) : Py_NewRef(key);
    Py_ssize_t size = 0;
    char *bytes = NULL;
    check->key = NULL;
    if (!owner)
        return NULL;
    if (PyUnicode_CheckExact(owner) || PyUnicode_Check(owner))
        check->key = PyUnicode_AsUTF8AndSize(owner, &size);
    else if (!PyBytes_Check(owner))
        PyErr_Format(PyExc_TypeError, "a key is a str, bytes or an int, not %R", Py_TYPE(key));
    else if (PyBytes_AsStringAndSize(owner, &bytes, &size) == 0)
        check->key = bytes;
    check->key_size = (size_t)size;
    if (!check->key)
        Py_CLEAR(owner);
    return owner;
}

static bool read_number(PyObject *object, const char *what, uint64_t *number)
{
    *number = PyLong_AsUnsignedLongLong(object);
    if (*number != UINT64_MAX || !PyErr_Occurred())
        return true;
    PyErr_Clear();
    return PyErr_Format(PyLong_Check(object) ? PyExc_ValueError : PyExc_TypeError,
                        "%s is a whole number from 0 to 2**64 - 1", what);
}

/* A float or a Decimal is rounded up by its own type, since a double could lose digits of it. */
static bool read_cost(PyObject *object, uint64_t *cost)
{
    if (PyLong_Check(object))
        return read_number(object, "a cost", cost);
    double roughly = PyFloat_AsDouble(object);
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_TypeError)) {
        PyErr_Clear();
        return PyErr_Format(PyExc_TypeError, "a cost is a number, not %R", Py_TYPE(object));
    }
    if (!(roughly >= 0 && roughly <= (double)UINT64_MAX)) {
        PyErr_Clear();
        return PyErr_Format(PyExc_ValueError, "a cost is a number from 0 to 2**64 - 1, not %R",
                            object);
    }
    PyObject *math = PyImport_ImportModule("math");
    PyObject *whole = math ? PyObject_CallMethod(math, "ceil", "(O)", object) : NULL;
    bool ok = whole && read_number(whole, "a cost", cost);
    Py_XDECREF(whole);
    Py_XDECREF(math);
    return ok;
}

PyObject *check_read(penstock_check *check, PyObject *const items[4])
{
    *check = (penstock_check){0};
    if (!PyObject_TypeCheck(items[0], limiter_type))
        return PyErr_Format(PyExc_TypeError, "a check needs a Limiter, not %R", Py_TYPE(items[0]));
    if (!read_cost(items[2], &check->cost) ||
        !read_number(items[3], "a time or a lease", &check->lease))
        return NULL;
    check->taken_ns = check->ban_ns = check->lease > INT64_MAX ? INT64_MAX : (int64_t)check->lease;
    struct limiter *limiter = (struct limiter *)items[0];
    PyObject *key = read_key(items[1], check);
    if (key && !begin_use(limiter))
        Py_CLEAR(key);
    check->limiter = key ? limiter->limiter : NULL;
    return key;
}

/* Ends the use that the check has. Other threads run while Redis is asked. */
static bool decide(struct limiter *self, penstock_operation operation, const penstock_check *check,
                   penstock_decision *decision)
{
    PyThreadState *thread = self->is_remote ? PyEval_SaveThread() : NULL;
    penstock_status status = penstock_decide(operation, check, 1, PENSTOCK_NOW, decision, NULL);
    if (thread)
        PyEval_RestoreThread(thread);
    if (status != PENSTOCK_OK)
        raise_status(status, penstock_get_store(self->limiter));
    limiter_end_use(self);
    return status == PENSTOCK_OK;
}

static PyObject *limiter_decide(struct limiter *self, PyObject *const *arguments, Py_ssize_t count)
{
    if (count != 4)
        return PyErr_Format(PyExc_TypeError, "_decide() takes 4 arguments");
    uint64_t operation;
    if (!read_number(arguments[0], "an operation", &operation))
        return NULL;
    penstock_check check;
    penstock_decision decision;
    PyObject *key = check_read(
        &check, (PyObject *[]){&self->ob_base, arguments[1], arguments[2], arguments[3]});
    bool ok = key && decide(self, (penstock_operation)operation, &check, &decision);
    Py_XDECREF(key);
    return ok ? decision_new(&decision, NULL, 0) : NULL;
}

static PyObject *limiter_allow(struct limiter *self, PyObject *const *arguments, Py_ssize_t count)
{
    if (count > 1)
        return PyErr_Format(PyExc_TypeError, "allow() takes only a key; for a cost, use take()");
    if (self->is_cap)
        return PyErr_Format(PyExc_ValueError, "allow() cannot release a cap's slot; use hold()");
    penstock_check check = {.cost = 1};
    PyObject *key = count ? read_key(arguments[0], &check) : Py_NewRef(Py_None);
    penstock_decision decision;
    bool ok = key && begin_use(self), allowed = false;
    check.limiter = ok ? self->limiter : NULL;
    if (ok && self->is_remote) {
        ok = decide(self, PENSTOCK_TAKE, &check, &decision);
        allowed = decision.verdict == PENSTOCK_ALLOW;
    } else if (ok) {
        allowed = penstock_allow(check.limiter, check.key, check.key_size);
        limiter_end_use(self);
    }
    Py_XDECREF(key);
    return ok ? Py_NewRef(allowed ? Py_True : Py_False) : NULL;
}

static PyObject *limiter_open(struct limiter *self, PyObject *arguments)
{
    const char *text;
    struct store *store;
    int on_error, is_in_memory;
    penstock_options options = {0};
    if (!PyArg_ParseTuple(arguments, "sO!zip:Limiter", &text, store_type, &store, &options.name,
                          &on_error, &is_in_memory))
        return NULL;
    if (self->limiter)
        return PyErr_Format(PyExc_ValueError, "the limiter is open already");
    options.store = store->store;
    options.on_error = (penstock_on_error)on_error;
    penstock_error error;
    penstock_limit limit;
    self->limiter = penstock_open(text, &options, &error);
    if (!self->limiter)
        return raise_error(&error);
    penstock_get_limit(self->limiter, &limit);
    self->is_open = true;
    self->is_cap = limit.algorithm == PENSTOCK_CONCURRENT;
    self->is_remote = penstock_store_is_remote(store->store);
    self->warns_after_fork = is_in_memory;
    self->fork_generation = fork_generation;
    Py_RETURN_NONE;
}

static PyObject *limiter_set_limit(struct limiter *self, PyObject *arguments)
{
    const char *text;
    if (!PyArg_ParseTuple(arguments, "s:set_limit", &text) || !begin_use(self))
        return NULL;
    penstock_error error;
    PyThreadState *thread = begin_long_call();
    penstock_status status = penstock_set_limit(self->limiter, text, &error);
    end_long_call(thread);
    limiter_end_use(self);
    return status == PENSTOCK_OK ? Py_NewRef(Py_None) : raise_error(&error);
}

static PyObject *limiter_close(struct limiter *self, PyObject *Py_UNUSED(unused))
{
    if (self->is_open) {
        self->is_open = false;
        self->uses++;
        penstock_stop(self->limiter);
        limiter_end_use(self);
    }
    Py_RETURN_NONE;
}

static bool get_limit(struct limiter *self, penstock_limit *limit)
{
    penstock_status status;
    BEGIN_LOCKED(self);
    status = penstock_get_limit(self->limiter, limit);
    END_LOCKED();
    return status == PENSTOCK_OK;
}

static PyObject *limiter_limit(struct limiter *self, void *Py_UNUSED(unused))
{
    penstock_limit limit;
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    if (!get_limit(self, &limit))
        return raise_closed();
    return PyUnicode_FromString(penstock_limit_format(&limit, text));
}

static PyObject *limiter_lease_ns(struct limiter *self, void *Py_UNUSED(unused))
{
    penstock_limit limit;
    bool has_leases = self->is_cap && get_limit(self, &limit);
    return PyLong_FromLongLong(has_leases ? limit.period_ns : 0);
}

static void limiter_dealloc(struct limiter *self)
{
    penstock_close(self->limiter);
    free_object(&self->ob_base);
}

DEFINE_LOCKED(limiter_close)
DEFINE_LOCKED(limiter_open)

static PyMethodDef methods[] = {
    {"allow", METHOD(limiter_allow), METH_FASTCALL,
     "allow($self, key='', /)\n--\n\nTakes a cost of 1, and returns whether that was allowed."},
    {"set_limit", METHOD(limiter_set_limit), METH_VARARGS,
     "set_limit($self, limit, /)\n--\n\nChanges the limit. Usage stays unless the algorithm or "
     "the period changes."},
    {"close", LOCKED(limiter_close), METH_NOARGS,
     "close($self, /)\n--\n\nEnds the limiter's waits. A slot that is still held then stays full "
     "until its lease expires."},
    {"_open", LOCKED(limiter_open), METH_VARARGS, NULL},
    {"_decide", METHOD(limiter_decide), METH_FASTCALL, NULL},
    {0},
};

static PyGetSetDef attributes[] = {
    {"limit", (getter)limiter_limit, NULL, "The limit's canonical text.", NULL},
    {"_lease_ns", (getter)limiter_lease_ns, NULL, NULL, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_new, PyType_GenericNew},
                              {Py_tp_dealloc, limiter_dealloc},
                              {Py_tp_methods, methods},
                              {Py_tp_getset, attributes},
                              {0}};

PyType_Spec limiter_spec = {"penstock._native.Limiter", sizeof(struct limiter), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
