#include "native.h"

#include <math.h>
#include <structmember.h>

struct decision {
    PyObject ob_base;
    char allowed, banned, found, degraded;
    unsigned long long remaining, lease;
    double retry_after, reset_after, banned_for;
    long long time_ns;
    PyObject *each;
};

static double seconds_of(int64_t duration_ns)
{
    return duration_ns == PENSTOCK_FOREVER ? INFINITY : (double)duration_ns / PENSTOCK_SECOND;
}

/* Its `each` has `count` items, which are yet to be set. */
static struct decision *allocate(const penstock_decision *decision, size_t count)
{
    struct decision *self = PyObject_New(struct decision, decision_type);
    if (!self)
        return NULL;
    *self = (struct decision){
        .ob_base = self->ob_base,
        .allowed = (char)(decision->verdict == PENSTOCK_ALLOW),
        .banned = (char)!!(decision->flags & PENSTOCK_FLAG_BANNED),
        .found = (char)!!(decision->flags & PENSTOCK_FLAG_FOUND),
        .degraded = (char)!!(decision->flags & PENSTOCK_FLAG_DEGRADED),
        .remaining = decision->remaining,
        .lease = decision->lease,
        .retry_after = seconds_of(decision->retry_after_ns),
        .reset_after = seconds_of(decision->reset_ns),
        .banned_for = seconds_of(decision->banned_ns),
        .time_ns = decision->time_ns,
        .each = PyTuple_New((Py_ssize_t)count),
    };
    if (!self->each)
        Py_CLEAR(self);
    return self;
}

PyObject *decision_new(const penstock_decision *decision, const penstock_decision *each,
                       size_t count)
{
    struct decision *self = allocate(decision, count);
    for (size_t i = 0; self && i < count; i++) {
        PyObject *item = (PyObject *)allocate(&each[i], 0);
        if (!item || PyTuple_SetItem(self->each, (Py_ssize_t)i, item) != 0)
            Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static int decision_bool(const struct decision *self)
{
    return self->allowed;
}

static PyObject *decision_repr(const struct decision *self)
{
    PyObject *retry_after = PyFloat_FromDouble(self->retry_after);
    if (!retry_after)
        return NULL;
    PyObject *text =
        PyUnicode_FromFormat("Decision(allowed=%s, remaining=%llu, retry_after=%R)",
                             self->allowed ? "True" : "False", self->remaining, retry_after);
    Py_DECREF(retry_after);
    return text;
}

static void decision_dealloc(struct decision *self)
{
    Py_XDECREF(self->each);
    free_object(&self->ob_base);
}

#define MEMBER(name, type, doc)                                     \
    {                                                               \
#name, type, offsetof(struct decision, name), READONLY, doc \
    }

static PyMemberDef members[] = {
    MEMBER(allowed, T_BOOL, "Whether the call may go ahead. This is also the decision's truth."),
    MEMBER(remaining, T_ULONGLONG, "How much the key has left."),
    MEMBER(retry_after, T_DOUBLE, "Seconds until the same call passes; inf if it never can."),
    MEMBER(reset_after, T_DOUBLE, "Seconds until the key has its full capacity again."),
    MEMBER(banned, T_BOOL, "Whether the key is banned."),
    MEMBER(banned_for, T_DOUBLE, "Seconds until the key's ban ends, or 0."),
    MEMBER(found, T_BOOL, "Whether a reset or unban had an effect, or the lease was held."),
    MEMBER(degraded, T_BOOL, "Whether the store was failing, so that on_error decided."),
    MEMBER(lease, T_ULONGLONG, "The id of the lease that a take got under a cap, or 0."),
    MEMBER(time_ns, T_LONGLONG, "When this was decided, in nanoseconds since the epoch."),
    MEMBER(each, T_OBJECT, "For a group of several checks, the decision of each."),
    {0},
};

static PyType_Slot slots[] = {{Py_nb_bool, decision_bool},
                              {Py_tp_repr, decision_repr},
                              {Py_tp_dealloc, decision_dealloc},
                              {Py_tp_members, members},
                              {0}};

PyType_Spec decision_spec = {"penstock.Decision", sizeof(struct decision), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
