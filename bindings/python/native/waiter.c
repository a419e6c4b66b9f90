/* Groups, and the calls on them that end later or are repeated. */
#include "native.h"

/* While it has checks, it keeps their limiters and keys alive and in use. */
struct group {
    size_t count;
    struct limiter *limiters[PENSTOCK_GROUP_MAX];
    PyObject *keys[PENSTOCK_GROUP_MAX];
};

struct waiter {
    struct pending pending;
    penstock_waiter *waiter;
    struct group group;
};

/* Renews a group's lease for as long as it exists. */
struct renewal {
    PyObject ob_base;
    struct timer timer;
    int64_t interval_ns;
    struct group group;
    penstock_check *checks;
};

static void group_clear(struct group *group)
{
    while (group->count) {
        size_t i = --group->count;
        limiter_end_use(group->limiters[i]);
        Py_DECREF(&group->limiters[i]->ob_base);
        Py_DECREF(group->keys[i]);
    }
}

/* `tuples` has a tuple for each check, with the four items of check_read. */
static bool group_read(struct group *group, PyObject *tuples, penstock_check *checks)
{
    Py_ssize_t count = PyTuple_Size(tuples);
    if (count < 1 || count > PENSTOCK_GROUP_MAX)
        return PyErr_Format(PyExc_ValueError, "a group has 1 to %d checks", PENSTOCK_GROUP_MAX);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *items[4];
        if (!PyArg_Parse(PyTuple_GetItem(tuples, i), "(OOOO)", items, items + 1, items + 2,
                         items + 3))
            return false;
        group->keys[i] = check_read(&checks[i], items);
        if (!group->keys[i])
            return false;
        group->limiters[group->count++] = (struct limiter *)Py_NewRef(items[0]);
    }
    return true;
}

static PyObject *raise_for(const struct group *group, penstock_status status)
{
    return raise_status(status, penstock_get_store(group->limiters[0]->limiter));
}

static struct waiter *waiter_new(PyObject *tuples, penstock_check *checks)
{
    struct waiter *self = (struct waiter *)pending_new(waiter_type);
    if (self && !group_read(&self->group, tuples, checks))
        Py_CLEAR(self);
    return self;
}

static PyObject *started(struct waiter *self, penstock_status status)
{
    if (status != PENSTOCK_OK) {
        raise_for(&self->group, status);
        Py_CLEAR(self);
    }
    return (PyObject *)self;
}

PyObject *start_wait(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *tuples;
    long long timeout_ns;
    penstock_check checks[PENSTOCK_GROUP_MAX];
    if (!PyArg_ParseTuple(arguments, "O!L", &PyTuple_Type, &tuples, &timeout_ns))
        return NULL;
    struct waiter *self = waiter_new(tuples, checks);
    if (!self)
        return NULL;
    int64_t deadline_ns;
    if (__builtin_add_overflow(penstock_now(self->group.limiters[0]->limiter), timeout_ns,
                               &deadline_ns))
        deadline_ns = PENSTOCK_FOREVER;
    return started(self, penstock_waiter_start(checks, self->group.count, deadline_ns, pending_wake,
                                               self, &self->waiter));
}

PyObject *submit(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int operation;
    PyObject *tuples;
    penstock_check checks[PENSTOCK_GROUP_MAX];
    if (!PyArg_ParseTuple(arguments, "iO!", &operation, &PyTuple_Type, &tuples))
        return NULL;
    struct waiter *self = waiter_new(tuples, checks);
    if (!self)
        return NULL;
    return started(self, penstock_submit((penstock_operation)operation, checks, self->group.count,
                                         PENSTOCK_NOW, pending_wake, self, &self->waiter));
}

/* Returns whether the store took it. A closed limiter is no error, since its leases just expire. */
PyObject *post(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int operation;
    PyObject *tuples;
    penstock_check checks[PENSTOCK_GROUP_MAX];
    if (!PyArg_ParseTuple(arguments, "iO!", &operation, &PyTuple_Type, &tuples))
        return NULL;
    struct group group = {0};
    bool ok = group_read(&group, tuples, checks) &&
              penstock_post((penstock_operation)operation, checks, group.count) == PENSTOCK_OK;
    if (PyErr_ExceptionMatches(PyExc_ValueError))
        PyErr_Clear();
    group_clear(&group);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(ok);
}

static void end(struct waiter *self)
{
    if (pending_is_inherited(&self->pending))
        return;
    penstock_waiter_free(self->waiter);
    self->waiter = NULL;
    group_clear(&self->group);
    Py_CLEAR(self->pending.pipe);
}

static PyObject *waiter_step(struct waiter *self, PyObject *Py_UNUSED(unused))
{
    if (!self->waiter || pending_is_inherited(&self->pending))
        return PyErr_Format(PyExc_ValueError, "the wait has ended, or is another process's");
    penstock_decision decision, each[PENSTOCK_GROUP_MAX];
    penstock_status status = penstock_waiter_step(self->waiter, &decision, each);
    if (status == PENSTOCK_PENDING)
        Py_RETURN_NONE;
    if (status != PENSTOCK_OK)
        return raise_for(&self->group, status);
    return decision_new(&decision, each, self->group.count > 1 ? self->group.count : 0);
}

static PyObject *waiter_timeout_ms(struct waiter *self, PyObject *Py_UNUSED(unused))
{
    bool is_ours = self->waiter && !pending_is_inherited(&self->pending);
    return PyLong_FromLong(is_ours ? penstock_waiter_timeout_ms(self->waiter) : 0);
}

static PyObject *waiter_close(struct waiter *self, PyObject *Py_UNUSED(unused))
{
    end(self);
    Py_RETURN_NONE;
}

static void waiter_dealloc(struct waiter *self)
{
    if (pending_is_inherited(&self->pending))
        return; /* The library's copy of the waiter still points here. */
    end(self);
    free_object(&self->pending.ob_base);
}

DEFINE_LOCKED(waiter_step)
DEFINE_LOCKED(waiter_timeout_ms)
DEFINE_LOCKED(pending_wake_through)
DEFINE_LOCKED(waiter_close)

static PyMethodDef methods[] = {
    {"step", LOCKED(waiter_step), METH_NOARGS, NULL},
    {"timeout_ms", LOCKED(waiter_timeout_ms), METH_NOARGS, NULL},
    {"wake_through", LOCKED(pending_wake_through), METH_O, NULL},
    {"close", LOCKED(waiter_close), METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, waiter_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec waiter_spec = {"penstock._native.Waiter", sizeof(struct waiter), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};

/* If the store fails or a limiter is closed, the lease just expires. */
static int64_t renew(void *renewal)
{
    const struct renewal *self = renewal;
    penstock_post(PENSTOCK_RENEW, self->checks, self->group.count);
    return self->interval_ns;
}

PyObject *start_renewal(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *tuples;
    long long interval_ns;
    if (!PyArg_ParseTuple(arguments, "O!L", &PyTuple_Type, &tuples, &interval_ns))
        return NULL;
    struct renewal *self = (struct renewal *)PyType_GenericAlloc(renewal_type, 0);
    if (!self)
        return NULL;
    self->interval_ns = interval_ns;
    self->checks = PyMem_Calloc((size_t)PyTuple_Size(tuples), sizeof *self->checks);
    if (!self->checks)
        PyErr_NoMemory();
    if (!self->checks || !group_read(&self->group, tuples, self->checks) ||
        !timer_start(&self->timer, RENEWAL_THREAD, renew, self, interval_ns))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void renewal_dealloc(struct renewal *self)
{
    timer_stop(&self->timer);
    group_clear(&self->group);
    PyMem_Free(self->checks);
    free_object(&self->ob_base);
}

static PyType_Slot renewal_slots[] = {{Py_tp_dealloc, renewal_dealloc}, {0}};

PyType_Spec renewal_spec = {"penstock._native.Renewal", sizeof(struct renewal), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, renewal_slots};
