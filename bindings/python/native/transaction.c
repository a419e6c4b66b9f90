/* One request's way through the rules. Its texts are bytes, as in ASGI, or str that stands for
 * bytes in Latin-1, as in WSGI. */
#include "native.h"

struct transaction {
    struct pending pending;
    struct rules *rules; /* NULL once it is finished */
    penstock_transaction *transaction;
    penstock_request_decision *decision; /* once it has been read, or the transaction finished */
};

/* What the engine looks names up in during one call. */
struct lookups {
    PyObject *headers;   /* a list of names with their values, or a WSGI environ */
    PyObject *variables; /* such a list */
    PyObject *kept;      /* a list of the bytes that were encoded for the call, or NULL */
};

static bool read_text(struct lookups *lookups, PyObject *object, penstock_text *text)
{
    if (!PyBytes_Check(object)) {
        object = PyUnicode_AsEncodedString(object, "latin-1", "backslashreplace");
        lookups->kept = lookups->kept || !object ? lookups->kept : PyList_New(0);
        bool is_kept = object && lookups->kept && PyList_Append(lookups->kept, object) == 0;
        Py_XDECREF(object);
        if (!is_kept)
            return false;
    }
    *text = (penstock_text){PyBytes_AsString(object), (size_t)PyBytes_Size(object)};
    return true;
}

static bool find_in_list(struct lookups *lookups, PyObject *list, penstock_text name,
                         int (*compare)(const char *, const char *, size_t), size_t *cursor,
                         penstock_text *value)
{
    while (!PyErr_Occurred() && (Py_ssize_t)*cursor < PyList_Size(list)) {
        PyObject *pair = PyList_GetItem(list, (Py_ssize_t)(*cursor)++);
        PyObject *(*item)(PyObject *, Py_ssize_t) =
            PyList_Check(pair) ? PyList_GetItem : PyTuple_GetItem;
        PyObject *second = item(pair, 1);
        penstock_text found;
        if (second && read_text(lookups, item(pair, 0), &found) && found.size == name.size &&
            compare(found.bytes, name.bytes, name.size) == 0)
            return read_text(lookups, second, value);
    }
    return false;
}

static int ascii_upper(char c)
{
    return c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c;
}

/* strncasecmp follows the locale. */
static int compare_header_names(const char *a, const char *b, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (ascii_upper(a[i]) != ascii_upper(b[i]))
            return 1;
    return 0;
}

static bool find_in_environ(struct lookups *lookups, penstock_text name, penstock_text *value)
{
    char key[512] = "HTTP_", *unprefixed = key + strlen(key);
    if (name.size >= sizeof key - strlen(key))
        return false;
    for (size_t i = 0; i < name.size; i++)
        unprefixed[i] = (char)(name.bytes[i] == '-' ? '_' : ascii_upper(name.bytes[i]));
    bool has_prefix =
        strcmp(unprefixed, "CONTENT_TYPE") != 0 && strcmp(unprefixed, "CONTENT_LENGTH") != 0;
    PyObject *found = PyDict_GetItemString(lookups->headers, has_prefix ? key : unprefixed);
    return found && read_text(lookups, found, value);
}

static bool find_header(void *context, penstock_text name, size_t *cursor, penstock_text *value)
{
    struct lookups *lookups = context;
    if (PyDict_Check(lookups->headers))
        return !PyErr_Occurred() && !(*cursor)++ && find_in_environ(lookups, name, value);
    return find_in_list(lookups, lookups->headers, name, compare_header_names, cursor, value);
}

static bool find_variable(void *context, penstock_text name, size_t *cursor, penstock_text *value)
{
    struct lookups *lookups = context;
    return find_in_list(lookups, lookups->variables, name, strncmp, cursor, value);
}

/* Delivers the log even if a lookup has failed. Returns whether none has. */
static bool end_call(const struct rules *rules, struct lookups *lookups)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(lookups->kept);
    log_deliver(rules->log);
    PyErr_Restore(type, value, traceback);
    return !type;
}

/* The arguments are the method, host, target, peer, headers and variables, and whether the request
 * can queue. */
static bool read_request(PyObject *arguments, struct lookups *lookups, penstock_request *request)
{
    PyObject *method, *host, *target, *peer;
    int can_queue = true;
    if (!PyArg_ParseTuple(arguments, "OOOOOO!|p", &method, &host, &target, &peer, &lookups->headers,
                          &PyList_Type, &lookups->variables, &can_queue))
        return false;
    if (!PyList_Check(lookups->headers) && !PyDict_Check(lookups->headers))
        return PyErr_Format(PyExc_TypeError, "the headers are a list of pairs, or a WSGI environ");
    *request = (penstock_request){.find_header = find_header,
                                  .find_variable = find_variable,
                                  .context = lookups,
                                  .flags = PENSTOCK_REQUEST_OFFERS_BODY |
                                           (can_queue ? 0 : PENSTOCK_REQUEST_CANNOT_QUEUE)};
    return read_text(lookups, method, &request->method) &&
           read_text(lookups, host, &request->host) &&
           read_text(lookups, target, &request->target) &&
           read_text(lookups, peer, &request->peer_text);
}

PyObject *transaction_start(struct rules *rules, PyObject *arguments)
{
    struct lookups lookups = {0};
    penstock_request request;
    struct transaction *self = (struct transaction *)pending_new(transaction_type);
    if (self && read_request(arguments, &lookups, &request)) {
        self->rules = (struct rules *)Py_NewRef(&rules->ob_base);
        self->transaction = penstock_rules_start(rules->rules, &request, pending_wake, self);
    }
    if (!end_call(rules, &lookups))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static bool is_usable(const struct transaction *self)
{
    return self->rules && !pending_is_inherited(&self->pending);
}

static PyObject *str_of(penstock_text text)
{
    return PyUnicode_DecodeLatin1(text.bytes, (Py_ssize_t)text.size, NULL);
}

static PyObject *tuple_of(const penstock_answer *answer)
{
    size_t count = answer->header_count + (answer->content_type.size > 0);
    penstock_header type = {{"Content-Type", strlen("Content-Type")}, answer->content_type};
    PyObject *headers = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; headers && i < count; i++) {
        penstock_header header = i < answer->header_count ? answer->headers[i] : type;
        PyObject *pair = Py_BuildValue("(NN)", str_of(header.name), str_of(header.value));
        if (!pair || PyList_SetItem(headers, (Py_ssize_t)i, pair) != 0)
            Py_CLEAR(headers);
    }
    return Py_BuildValue(
        "(INNI)", answer->status, headers,
        PyBytes_FromStringAndSize(answer->body.bytes, (Py_ssize_t)answer->body.size),
        answer->flags);
}

/* Returns None, or the answer's status, headers, body and flags. */
static PyObject *transaction_step(struct transaction *self, PyObject *Py_UNUSED(unused))
{
    if (!is_usable(self))
        return PyErr_Format(PyExc_ValueError, "the request has ended, or is another process's");
    struct rules *rules = (struct rules *)Py_NewRef(&self->rules->ob_base);
    PyObject *result = penstock_transaction_step(self->transaction) == PENSTOCK_PENDING
                           ? Py_NewRef(Py_None)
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
    struct lookups lookups = {0};
    penstock_request request;
    if (!is_usable(self))
        Py_RETURN_NONE;
    if (read_request(arguments, &lookups, &request))
        penstock_transaction_end_body(self->transaction, &request);
    return end_call(self->rules, &lookups) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *transaction_edit(struct transaction *self, PyObject *Py_UNUSED(unused))
{
    static const penstock_answer none;
    const penstock_answer *answer =
        is_usable(self) ? penstock_transaction_answer(self->transaction) : NULL;
    answer = answer ? answer : &none;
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
    if (self->rules && !self->decision)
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

static void transaction_dealloc(struct transaction *self)
{
    if (self->rules && pending_is_inherited(&self->pending))
        return; /* The library's copy of the transaction still points here. */
    finish(self, 0, &(struct lookups){0});
    penstock_request_decision_free(self->decision);
    Py_XDECREF(self->pending.pipe);
    free_object(&self->pending.ob_base);
}

static PyMethodDef methods[] = {
    {"step", METHOD(transaction_step), METH_NOARGS, NULL},
    {"timeout_ms", METHOD(transaction_timeout_ms), METH_NOARGS, NULL},
    {"wake_through", METHOD(pending_wake_through), METH_O, NULL},
    {"is_held", METHOD(transaction_is_held), METH_NOARGS, NULL},
    {"report_upload", METHOD(transaction_report_upload), METH_O, NULL},
    {"report_status", METHOD(transaction_report_status), METH_VARARGS, NULL},
    {"undo", METHOD(transaction_undo), METH_NOARGS, NULL},
    {"add_body", METHOD(transaction_add_body), METH_VARARGS, NULL},
    {"end_body", METHOD(transaction_end_body), METH_VARARGS, NULL},
    {"edit", METHOD(transaction_edit), METH_NOARGS, NULL},
    {"pass_response", METHOD(transaction_pass_response), METH_VARARGS, NULL},
    {"decision", METHOD(transaction_decision), METH_NOARGS, NULL},
    {"finish", METHOD(transaction_finish), METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, transaction_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec transaction_spec = {"penstock._native.Transaction", sizeof(struct transaction), 0,
                                Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
