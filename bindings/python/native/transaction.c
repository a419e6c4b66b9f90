/* One request's way through the rules, or one decision by a rule and a key. */
#include "native.h"

struct transaction {
    struct pending pending;
    struct rules *rules; /* NULL once it is finished */
    penstock_transaction *transaction;
    penstock_request_decision *decision; /* once it has been read, or the transaction finished */
    bool is_check;
};

/* Delivers the log even if a lookup has failed. Returns whether none has. */
static bool end_call(const struct rules *rules, struct lookups *lookups)
{
    if (!lookups->kept && !log_has_lines())
        return !PyErr_Occurred();
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(lookups->kept);
    log_deliver(rules->log);
    PyErr_Restore(type, value, traceback);
    return !type;
}

static bool is_usable(const struct transaction *self)
{
    return self->rules && !pending_is_inherited(&self->pending);
}

static struct transaction *transaction_new(struct rules *rules)
{
    struct transaction *self = (struct transaction *)pending_new(transaction_type);
    if (self)
        self->rules = (struct rules *)Py_NewRef(&rules->ob_base);
    return self;
}

/* `route` has the route's number, its key, and the request's first transaction or None. */
static void start_route(struct transaction *self, penstock_request request, PyObject *route)
{
    unsigned long long number;
    PyObject *key, *first;
    penstock_text parts[KEY_PARTS_MAX];
    penstock_route_call call = {.key = parts};
    if (!PyArg_Parse(route, "(KO!O)", &number, &PyTuple_Type, &key, &first) ||
        !read_key_parts(key, parts, &call.key_parts))
        return;
    call.number = number;
    request.route = &call;
    BEGIN_LOCKED(first);
    struct transaction *earlier = (struct transaction *)first;
    if (Py_IS_TYPE(first, transaction_type) && is_usable(earlier)) {
        request.earlier = (const penstock_transaction *const *)&earlier->transaction;
        request.earlier_count = 1;
    }
    self->transaction = penstock_rules_start(self->rules->rules, &request, pending_wake, self);
    END_LOCKED();
}

/* The arguments are those of read_request, and then perhaps a route. */
PyObject *transaction_start(struct rules *rules, PyObject *const *arguments, Py_ssize_t count)
{
    if (count != 2 && count != 3)
        return PyErr_Format(PyExc_TypeError, "start() takes 2 or 3 arguments");
    struct lookups lookups = {0};
    penstock_request request;
    struct transaction *self = transaction_new(rules);
    if (self && read_request(arguments[0], arguments[1], &lookups, &request)) {
        if (count == 3)
            start_route(self, request, arguments[2]);
        else
            self->transaction = penstock_rules_start(rules->rules, &request, pending_wake, self);
    }
    if (!end_call(rules, &lookups))
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* The variables are a tuple of bytes, in which each name is followed by its value. */
static penstock_header *read_variables(PyObject *tuple, size_t *count)
{
    *count = (size_t)PyTuple_Size(tuple) / 2;
    penstock_header *variables = PyMem_Calloc(*count + 1, sizeof *variables);
    if (!variables)
        PyErr_NoMemory();
    for (size_t i = 0; variables && i < 2 * *count; i++) {
        PyObject *item = PyTuple_GetItem(tuple, (Py_ssize_t)i);
        *(i % 2 ? &variables[i / 2].value : &variables[i / 2].name) =
            (penstock_text){PyBytes_AsString(item), (size_t)PyBytes_Size(item)};
    }
    return variables;
}

/* The arguments are the operation, rule, key, address, plan, variables and cost, and the time that
 * the operation needs: a take's wait, a ban's length or a refunded take's time. */
PyObject *transaction_start_check(struct rules *rules, PyObject *arguments)
{
    int operation;
    const char *rule, *address, *plan;
    PyObject *key, *given, *cost;
    long long time_ns;
    penstock_text parts[KEY_PARTS_MAX];
    penstock_rule_check check = {.key = parts};
    if (!PyArg_ParseTuple(arguments, "isO!zzO!OL", &operation, &rule, &PyTuple_Type, &key, &address,
                          &plan, &PyTuple_Type, &given, &cost, &time_ns) ||
        !read_key_parts(key, parts, &check.key_parts))
        return NULL;
    check.rule = (penstock_text){rule, strlen(rule)};
    check.address = (penstock_text){address, address ? strlen(address) : 0};
    check.plan = (penstock_text){plan, plan ? strlen(plan) : 0};
    check.has_cost = cost != Py_None;
    check.cost = check.has_cost ? PyLong_AsUnsignedLongLong(cost) : 0;
    check.wait_ns = operation == PENSTOCK_TAKE ? time_ns : 0;
    check.taken_ns = operation == PENSTOCK_REFUND_TAKE ? time_ns : 0;
    check.ban_ns = time_ns;
    penstock_header *variables = read_variables(given, &check.variable_count);
    check.variables = variables;
    struct transaction *self = PyErr_Occurred() ? NULL : transaction_new(rules);
    penstock_error error;
    if (self) {
        self->is_check = true;
        self->transaction = penstock_rules_start_checks(rules->rules, (penstock_operation)operation,
                                                        &check, 1, pending_wake, self, &error);
    }
    PyMem_Free(variables);
    if (!self || self->transaction)
        return (PyObject *)self;
    Py_DECREF(&self->pending.ob_base);
    return raise_error(&error);
}

static PyObject *str_of(penstock_text text)
{
    return PyUnicode_DecodeLatin1(text.bytes, (Py_ssize_t)text.size, NULL);
}

/* Takes the references to both, either of which may be NULL. */
static PyObject *pair_of(PyObject *first, PyObject *second)
{
    PyObject *pair = first && second ? PyTuple_Pack(2, first, second) : NULL;
    Py_XDECREF(first);
    Py_XDECREF(second);
    return pair;
}

static PyObject *tuple_of(const penstock_answer *answer)
{
    size_t count = answer->header_count + (answer->content_type.size > 0);
    penstock_header type = {{"Content-Type", strlen("Content-Type")}, answer->content_type};
    PyObject *headers = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; headers && i < count; i++) {
        penstock_header header = i < answer->header_count ? answer->headers[i] : type;
        PyObject *pair = pair_of(str_of(header.name), str_of(header.value));
        if (!pair || PyList_SetItem(headers, (Py_ssize_t)i, pair) != 0)
            Py_CLEAR(headers);
    }
    PyObject *status = PyLong_FromLong(answer->status), *flags = PyLong_FromLong(answer->flags);
    PyObject *body = PyBytes_FromStringAndSize(answer->body.bytes, (Py_ssize_t)answer->body.size);
    PyObject *tuple =
        status && headers && body && flags ? PyTuple_Pack(4, status, headers, body, flags) : NULL;
    Py_XDECREF(status);
    Py_XDECREF(headers);
    Py_XDECREF(body);
    Py_XDECREF(flags);
    return tuple;
}

static PyObject *decision_of(const struct transaction *self)
{
    penstock_decision decision;
    penstock_status status = penstock_transaction_decision(self->transaction, &decision, NULL, 0);
    return status == PENSTOCK_OK ? decision_new(&decision, NULL, 0)
                                 : raise_status(status, penstock_rules_store(self->rules->rules));
}

/* Returns None, or a check's Decision, or the answer's status, headers, body and flags. */
static PyObject *transaction_step(struct transaction *self, PyObject *Py_UNUSED(unused))
{
    if (!is_usable(self))
        return PyErr_Format(PyExc_ValueError, "the request has ended, or is another process's");
    struct rules *rules = (struct rules *)Py_NewRef(&self->rules->ob_base);
    PyObject *result = penstock_transaction_step(self->transaction) == PENSTOCK_PENDING
                           ? Py_NewRef(Py_None)
                       : self->is_check ? decision_of(self)
                                        : tuple_of(penstock_transaction_answer(self->transaction));
    end_call(rules, &(struct lookups){0});
    Py_DECREF(&rules->ob_base);
    return result;
}

static PyObject *transaction_timeout_ms(struct transaction *self, PyObject *Py_UNUSED(unused))
{
    return PyLong_FromLong(is_usable(self) ? penstock_transaction_timeout_ms(self->transaction)
                                           : 0);
}

static PyObject *transaction_is_held(struct transaction *self, PyObject *Py_UNUSED(unused))
{
    return PyBool_FromLong(is_usable(self) && penstock_transaction_is_held(self->transaction));
}

static PyObject *transaction_report_upload(struct transaction *self, PyObject *is_under_way)
{
    if (is_usable(self))
        penstock_transaction_report_upload(self->transaction, is_under_way == Py_True);
    Py_RETURN_NONE;
}

static PyObject *transaction_report_status(struct transaction *self, PyObject *arguments)
{
    unsigned status;
    if (!PyArg_ParseTuple(arguments, "I", &status))
        return NULL;
    if (is_usable(self))
        penstock_transaction_report_status(self->transaction, status);
    Py_RETURN_NONE;
}

static PyObject *transaction_undo(struct transaction *self, PyObject *Py_UNUSED(unused))
{
    if (is_usable(self))
        penstock_transaction_undo(self->transaction);
    Py_RETURN_NONE;
}

static PyObject *transaction_add_body(struct transaction *self, PyObject *arguments)
{
    PyObject *piece;
    if (!PyArg_ParseTuple(arguments, "S", &piece))
        return NULL;
    penstock_text bytes = {PyBytes_AsString(piece), (size_t)PyBytes_Size(piece)};
    return PyBool_FromLong(is_usable(self) &&
                           penstock_transaction_add_body(self->transaction, bytes));
}

static PyObject *transaction_end_body(struct transaction *self, PyObject *arguments)
{
    PyObject *description, *variables;
    struct lookups lookups = {0};
    penstock_request request;
    if (!PyArg_ParseTuple(arguments, "OO", &description, &variables))
        return NULL;
    if (!is_usable(self))
        Py_RETURN_NONE;
    if (read_request(description, variables, &lookups, &request))
        penstock_transaction_end_body(self->transaction, &request);
    return end_call(self->rules, &lookups) ? Py_NewRef(Py_None) : NULL;
}

static const penstock_answer *answer_of(const struct transaction *self)
{
    static const penstock_answer none;
    const penstock_answer *answer =
        is_usable(self) ? penstock_transaction_answer(self->transaction) : NULL;
    return answer ? answer : &none;
}

/* The refusing rule's name, and the seconds of Retry-After. */
static PyObject *transaction_refusal(struct transaction *self, PyObject *Py_UNUSED(unused))
{
    const penstock_answer *answer = answer_of(self);
    return Py_BuildValue("(zK)", answer->rule, (unsigned long long)answer->retry_after_s);
}

static PyObject *transaction_edit(struct transaction *self, PyObject *Py_UNUSED(unused))
{
    const penstock_answer *answer = answer_of(self);
    return Py_BuildValue(
        "(KKN)", (unsigned long long)answer->edit_offset, (unsigned long long)answer->edit_size,
        PyBytes_FromStringAndSize(answer->edit_text.bytes, (Py_ssize_t)answer->edit_text.size));
}

static PyObject *transaction_pass_response(struct transaction *self, PyObject *arguments)
{
    PyObject *piece;
    int is_last;
    if (!PyArg_ParseTuple(arguments, "Sp", &piece, &is_last))
        return NULL;
    penstock_text bytes = {PyBytes_AsString(piece), (size_t)PyBytes_Size(piece)};
    penstock_text sent = is_usable(self)
                             ? penstock_transaction_pass_response(self->transaction, bytes, is_last)
                             : bytes;
    return sent.bytes == bytes.bytes && sent.size == bytes.size
               ? Py_NewRef(piece)
               : PyBytes_FromStringAndSize(sent.bytes, (Py_ssize_t)sent.size);
}

static void keep_decision(struct transaction *self)
{
    if (self->rules && !self->decision && !self->is_check)
        self->decision = penstock_transaction_copy_decision(self->transaction);
}

static PyObject *transaction_decision(struct transaction *self, PyObject *Py_UNUSED(unused))
{
    keep_decision(self);
    return request_decision_tuple(self->decision);
}

static bool finish(struct transaction *self, unsigned status, struct lookups *lookups)
{
    if (!is_usable(self))
        return true;
    struct rules *rules = self->rules;
    keep_decision(self);
    self->rules = NULL;
    penstock_response response = {.status = status,
                                  .find_header = find_header,
                                  .find_variable = find_variable,
                                  .context = lookups};
    penstock_transaction_finish(self->transaction, status ? &response : NULL);
    bool ok = end_call(rules, lookups);
    Py_DECREF(&rules->ob_base);
    Py_CLEAR(self->pending.pipe);
    return ok;
}

/* A status of 0 stands for no response. */
static PyObject *transaction_finish(struct transaction *self, PyObject *arguments)
{
    unsigned status;
    struct lookups lookups = {0};
    if (!PyArg_ParseTuple(arguments, "IO!O!", &status, &PyList_Type, &lookups.headers, &PyList_Type,
                          &lookups.variables))
        return NULL;
    return finish(self, status, &lookups) ? Py_NewRef(Py_None) : NULL;
}

bool transaction_end(PyObject *transaction, unsigned status, PyObject *headers, PyObject *variables)
{
    bool ok;
    BEGIN_LOCKED(transaction);
    ok = finish((struct transaction *)transaction, status,
                &(struct lookups){headers, variables, NULL});
    END_LOCKED();
    return ok;
}

static void transaction_dealloc(struct transaction *self)
{
    if (self->rules && pending_is_inherited(&self->pending))
        return; /* The library's copy of the transaction still points here. */
    finish(self, 0, &(struct lookups){0});
    penstock_request_decision_free(self->decision);
    Py_XDECREF(self->pending.pipe);
    free_object(&self->pending.ob_base);
}

DEFINE_LOCKED(transaction_step)
DEFINE_LOCKED(transaction_timeout_ms)
DEFINE_LOCKED(pending_wake_through)
DEFINE_LOCKED(transaction_is_held)
DEFINE_LOCKED(transaction_report_upload)
DEFINE_LOCKED(transaction_report_status)
DEFINE_LOCKED(transaction_undo)
DEFINE_LOCKED(transaction_add_body)
DEFINE_LOCKED(transaction_end_body)
DEFINE_LOCKED(transaction_refusal)
DEFINE_LOCKED(transaction_edit)
DEFINE_LOCKED(transaction_pass_response)
DEFINE_LOCKED(transaction_decision)
DEFINE_LOCKED(transaction_finish)

static PyMethodDef methods[] = {
    {"step", LOCKED(transaction_step), METH_NOARGS, NULL},
    {"timeout_ms", LOCKED(transaction_timeout_ms), METH_NOARGS, NULL},
    {"wake_through", LOCKED(pending_wake_through), METH_O, NULL},
    {"is_held", LOCKED(transaction_is_held), METH_NOARGS, NULL},
    {"report_upload", LOCKED(transaction_report_upload), METH_O, NULL},
    {"report_status", LOCKED(transaction_report_status), METH_VARARGS, NULL},
    {"undo", LOCKED(transaction_undo), METH_NOARGS, NULL},
    {"add_body", LOCKED(transaction_add_body), METH_VARARGS, NULL},
    {"end_body", LOCKED(transaction_end_body), METH_VARARGS, NULL},
    {"refusal", LOCKED(transaction_refusal), METH_NOARGS, NULL},
    {"edit", LOCKED(transaction_edit), METH_NOARGS, NULL},
    {"pass_response", LOCKED(transaction_pass_response), METH_VARARGS, NULL},
    {"decision", LOCKED(transaction_decision), METH_NOARGS, NULL},
    {"finish", LOCKED(transaction_finish), METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, transaction_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec transaction_spec = {"penstock._native.Transaction", sizeof(struct transaction), 0,
                                Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
