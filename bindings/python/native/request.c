/* Reading a request for the engine. Its texts are bytes, as in ASGI, or str that stands for bytes
 * in Latin-1, as in WSGI. */
#include "native.h"

enum {
    KNOWN_KEYS_MAX = 64
};

/* Takes the reference, which may be NULL. Returns the object, which lasts until the call ends. */
static PyObject *keep(struct lookups *lookups, PyObject *object)
{
    lookups->kept = lookups->kept || !object ? lookups->kept : PyList_New(0);
    bool is_kept = object && lookups->kept && PyList_Append(lookups->kept, object) == 0;
    Py_XDECREF(object);
    return is_kept ? object : NULL;
}

/* A str of ASCII needs no copy. */
static bool read_ascii(PyObject *object, penstock_text *text)
{
    Py_ssize_t size = 0;
    const char *bytes = PyUnicode_AsUTF8AndSize(object, &size);
    if (!bytes)
        PyErr_Clear();
    *text = (penstock_text){bytes, (size_t)size};
    return bytes && size == PyUnicode_GetLength(object);
}

static bool read_text(struct lookups *lookups, PyObject *object, penstock_text *text)
{
    if (PyUnicode_CheckExact(object) && read_ascii(object, text))
        return true;
    if (!PyBytes_Check(object))
        object = keep(lookups, PyUnicode_AsEncodedString(object, "latin-1", "backslashreplace"));
    if (object)
        *text = (penstock_text){PyBytes_AsString(object), (size_t)PyBytes_Size(object)};
    return object;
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

/* Such as HTTP_X_API_KEY for x-api-key. */
static PyObject *new_environ_key(penstock_text name)
{
    char key[512] = "HTTP_", *unprefixed = key + strlen(key);
    for (size_t i = 0; i < name.size && name.size < sizeof key - strlen("HTTP_"); i++)
        unprefixed[i] = (char)(name.bytes[i] == '-' ? '_' : ascii_upper(name.bytes[i]));
    bool has_prefix =
        strcmp(unprefixed, "CONTENT_TYPE") != 0 && strcmp(unprefixed, "CONTENT_LENGTH") != 0;
    return PyUnicode_DecodeLatin1(has_prefix ? key : unprefixed,
                                  (Py_ssize_t)strlen(has_prefix ? key : unprefixed), NULL);
}

struct known_key {
    PyObject *key;
    size_t size;
    char name[];
};

/* The rules ask for the same few names in every request, so the first ones keep their keys. */
static PyObject *environ_key(struct lookups *lookups, penstock_text name)
{
    static struct known_key *_Atomic known[KNOWN_KEYS_MAX];
    size_t at = 0;
    for (struct known_key *each; at < KNOWN_KEYS_MAX && (each = atomic_load(&known[at])); at++)
        if (each->size == name.size && memcmp(each->name, name.bytes, name.size) == 0)
            return each->key;
    PyObject *key = new_environ_key(name);
    struct known_key *new = key &&at < KNOWN_KEYS_MAX ? malloc(sizeof *new + name.size) : NULL;
    if (new) {
        *new = (struct known_key){key, name.size};
        memcpy(new->name, name.bytes, name.size);
        if (atomic_compare_exchange_strong(&known[at], &(struct known_key *){NULL}, new))
            return key;
    }
    free(new);
    return keep(lookups, key);
}

static bool find_in_environ(struct lookups *lookups, penstock_text name, penstock_text *value)
{
    PyObject *key = environ_key(lookups, name), *found = NULL;
#ifdef Py_GIL_DISABLED
    if (key && PyDict_GetItemRef(lookups->headers, key, &found) == 1)
        found = keep(lookups, found);
#else
    found = key ? PyDict_GetItemWithError(lookups->headers, key) : NULL;
#endif
    return found && read_text(lookups, found, value);
}

bool find_header(void *context, penstock_text name, size_t *cursor, penstock_text *value)
{
    struct lookups *lookups = context;
    if (PyDict_CheckExact(lookups->headers) || PyDict_Check(lookups->headers))
        return !PyErr_Occurred() && !(*cursor)++ && find_in_environ(lookups, name, value);
    return find_in_list(lookups, lookups->headers, name, compare_header_names, cursor, value);
}

bool find_variable(void *context, penstock_text name, size_t *cursor, penstock_text *value)
{
    struct lookups *lookups = context;
    return find_in_list(lookups, lookups->variables, name, strncmp, cursor, value);
}

bool read_request(PyObject *description, PyObject *variables, struct lookups *lookups,
                  penstock_request *request)
{
    if (!PyTuple_CheckExact(description) || PyTuple_Size(description) != 6 ||
        !PyList_CheckExact(variables))
        return PyErr_Format(PyExc_TypeError, "a request is a tuple of 6, and a list of variables");
    lookups->headers = PyTuple_GetItem(description, 4);
    lookups->variables = variables;
    if (!PyDict_Check(lookups->headers) && !PyList_Check(lookups->headers))
        return PyErr_Format(PyExc_TypeError, "the headers are a list of pairs, or a WSGI environ");
    bool can_queue = PyTuple_GetItem(description, 5) == Py_True;
    *request = (penstock_request){.find_header = find_header,
                                  .find_variable = find_variable,
                                  .context = lookups,
                                  .flags = PENSTOCK_REQUEST_OFFERS_BODY |
                                           (can_queue ? 0 : PENSTOCK_REQUEST_CANNOT_QUEUE)};
    return read_text(lookups, PyTuple_GetItem(description, 0), &request->method) &&
           read_text(lookups, PyTuple_GetItem(description, 1), &request->host) &&
           read_text(lookups, PyTuple_GetItem(description, 2), &request->target) &&
           read_text(lookups, PyTuple_GetItem(description, 3), &request->peer_text);
}
