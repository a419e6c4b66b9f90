/*
 * The response to a WSGI request that the file's rules have simply allowed, as most are. In Python
 * this would cost more than the decision does.
 *
 * The app calls it as its start_response, which adds our headers. The server iterates over it as
 * the body, which ends the request after the last part, or else when the server closes it.
 */
#include "native.h"

#include <structmember.h>

struct response {
    PyObject ob_base;
    PyObject *transaction; /* NULL once the request has ended */
    PyObject *ours, *start_response, *variables;
    PyObject *applied;         /* a list, which is emptied at the end */
    PyObject *undoes, *encode; /* functions, which are needed only if there are variables */
    PyObject *headers, *parts, *iterator;
    unsigned status;
};

enum {
    STATUS_OF_FAILURE = 500, /* what the server sends if the app fails before it responds */
    ARGUMENT_COUNT = 7
};

PyObject *plain_response(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count)
{
    if (count != ARGUMENT_COUNT || !Py_IS_TYPE(arguments[0], transaction_type) ||
        !PyDict_CheckExact(arguments[3]) || !PyList_CheckExact(arguments[4]))
        return PyErr_Format(PyExc_TypeError, "wrong arguments for plain_response()");
    struct response *self = (struct response *)PyType_GenericAlloc(response_type, 0);
    if (!self)
        return NULL;
    PyObject **members[ARGUMENT_COUNT] = {&self->transaction, &self->ours,    &self->start_response,
                                          &self->variables,   &self->applied, &self->undoes,
                                          &self->encode};
    for (size_t i = 0; i < ARGUMENT_COUNT; i++)
        *members[i] = Py_NewRef(arguments[i]);
    self->status = STATUS_OF_FAILURE;
    return &self->ob_base;
}

static bool read_status(PyObject *text, unsigned *status)
{
    const char *digits = PyUnicode_AsUTF8AndSize(text, NULL);
    if (!digits)
        return false;
    *status = 0;
    for (size_t i = 0; i < 3; i++) {
        if (digits[i] < '0' || digits[i] > '9')
            return PyErr_Format(PyExc_ValueError, "a status begins with three digits: %R", text);
        *status = *status * 10 + (unsigned)(digits[i] - '0');
    }
    return true;
}

/* Returns the app's headers and, unless a limit further in has refused the request, ours. */
static PyObject *all_headers(struct response *self, PyObject *theirs)
{
    PyObject *headers = PySequence_List(theirs);
    if (headers && self->transaction && PyDict_Size(self->variables)) {
        PyObject *is_undone = PyObject_CallFunction(self->undoes, "OIO", self->transaction,
                                                    self->status, self->variables);
        Py_XDECREF(is_undone);
        if (is_undone == Py_True)
            return headers;
        if (!is_undone)
            Py_CLEAR(headers);
    }
    if (headers && PyList_SetSlice(headers, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, self->ours) != 0)
        Py_CLEAR(headers);
    return headers;
}

static PyObject *response_call(struct response *self, PyObject *arguments, PyObject *keywords)
{
    static const char *names[] = {"status", "headers", "exc_info", NULL};
    PyObject *status, *theirs, *exc_info = Py_None, *headers = NULL;
    if (keywords
            ? !PyArg_ParseTupleAndKeywords(arguments, keywords, "OO|O", (char **)names, &status,
                                           &theirs, &exc_info)
            : !PyArg_UnpackTuple(arguments, "start_response", 2, 3, &status, &theirs, &exc_info))
        return NULL;
    BEGIN_LOCKED(self);
    if (read_status(status, &self->status) && (headers = all_headers(self, theirs))) {
        PyObject *old = self->headers;
        self->headers = Py_NewRef(headers);
        Py_XDECREF(old);
    }
    END_LOCKED();
    PyObject *write = headers ? PyObject_CallFunctionObjArgs(self->start_response, status, headers,
                                                             exc_info, NULL)
                              : NULL;
    Py_XDECREF(headers);
    return write;
}

static bool end(struct response *self)
{
    PyObject *transaction = self->transaction;
    if (!transaction)
        return true;
    self->transaction = NULL;
    PyObject *variables = PyDict_Size(self->variables)
                              ? PyObject_CallFunctionObjArgs(self->encode, self->variables, NULL)
                              : PyList_New(0);
    PyObject *headers = self->headers ? Py_NewRef(self->headers) : PyList_New(0);
    bool ok = variables && headers &&
              PyList_SetSlice(self->applied, 0, PY_SSIZE_T_MAX, NULL) == 0 &&
              transaction_end(transaction, self->status, headers, variables);
    Py_XDECREF(variables);
    Py_XDECREF(headers);
    Py_DECREF(transaction);
    return ok;
}

static PyObject *response_end(struct response *self, PyObject *Py_UNUSED(unused))
{
    return end(self) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *response_fail(struct response *self, PyObject *unused)
{
    self->status = STATUS_OF_FAILURE;
    return response_end(self, unused);
}

static PyObject *next_part(struct response *self, PyObject *Py_UNUSED(unused))
{
    if (!self->iterator && self->parts)
        self->iterator = PyObject_GetIter(self->parts);
    PyObject *part = self->iterator ? PyIter_Next(self->iterator) : NULL;
    if (!part && !PyErr_Occurred())
        end(self);
    return part;
}

/* The request ends even if the app's close() fails. */
static PyObject *response_close(struct response *self, PyObject *Py_UNUSED(unused))
{
    PyObject *close = self->parts ? PyObject_GetAttr(self->parts, name_of_close) : NULL;
    if (!close && PyErr_ExceptionMatches(PyExc_AttributeError))
        PyErr_Clear();
    Py_XDECREF(close ? PyObject_CallNoArgs(close) : NULL);
    Py_XDECREF(close);
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    bool ok = end(self);
    if (type)
        PyErr_Restore(type, value, traceback);
    return ok && !type ? Py_NewRef(Py_None) : NULL;
}

static int response_traverse(struct response *self, visitproc visit, void *arg)
{
    PyObject *members[] = {(PyObject *)Py_TYPE(&self->ob_base),
                           self->ours,
                           self->start_response,
                           self->variables,
                           self->applied,
                           self->undoes,
                           self->encode,
                           self->headers,
                           self->parts,
                           self->iterator};
    for (size_t i = 0; i < sizeof members / sizeof(PyObject *); i++)
        Py_VISIT(members[i]);
    return 0;
}

/* A generator of the parts may refer back to its start_response. */
static int response_clear(struct response *self)
{
    Py_CLEAR(self->parts);
    Py_CLEAR(self->iterator);
    return 0;
}

static void response_dealloc(struct response *self)
{
    PyObject_GC_UnTrack(self);
    response_clear(self);
    PyObject *members[] = {self->transaction, self->ours,   self->start_response, self->variables,
                           self->applied,     self->undoes, self->encode,         self->headers};
    for (size_t i = 0; i < sizeof members / sizeof(PyObject *); i++)
        Py_XDECREF(members[i]);
    free_object(&self->ob_base);
}

DEFINE_LOCKED(next_part)
DEFINE_LOCKED(response_end)
DEFINE_LOCKED(response_fail)
DEFINE_LOCKED(response_close)

static PyObject *response_next(PyObject *self)
{
    return LOCKED(next_part)(self, NULL);
}

static PyMethodDef methods[] = {
    {"end", LOCKED(response_end), METH_NOARGS, NULL},
    {"fail", LOCKED(response_fail), METH_NOARGS, NULL},
    {"close", LOCKED(response_close), METH_NOARGS, NULL},
    {0},
};

static PyMemberDef attributes[] = {
    {"parts", T_OBJECT_EX, offsetof(struct response, parts), 0, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_call, response_call},
                              {Py_tp_iter, PyObject_SelfIter},
                              {Py_tp_iternext, response_next},
                              {Py_tp_traverse, response_traverse},
                              {Py_tp_clear, response_clear},
                              {Py_tp_dealloc, response_dealloc},
                              {Py_tp_methods, methods},
                              {Py_tp_members, attributes},
                              {0}};

PyType_Spec response_spec = {
    "penstock._native.PlainResponse", sizeof(struct response), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
