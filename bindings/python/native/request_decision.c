/* The library's copy of a request's decision, as tuples. */
#include "native.h"

/* A customers file may be in any encoding. */
static PyObject *str_of(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
}

static PyObject *optional_str_of(const char *text)
{
    return text ? str_of(text) : Py_NewRef(Py_None);
}

static PyObject *cells_of(const penstock_request_decision *decision)
{
    if (!decision->customer)
        Py_RETURN_NONE;
    PyObject *cells = PyList_New((Py_ssize_t)decision->cell_count);
    for (size_t i = 0; cells && i < decision->cell_count; i++) {
        penstock_cell cell = decision->customer[i];
        PyObject *pair = Py_BuildValue("(NN)", str_of(cell.column), str_of(cell.value));
        if (!pair || PyList_SetItem(cells, (Py_ssize_t)i, pair) != 0)
            Py_CLEAR(cells);
    }
    return cells;
}

static PyObject *rules_of(const penstock_request_decision *decision)
{
    PyObject *rules = PyList_New((Py_ssize_t)decision->rule_count);
    for (size_t i = 0; rules && i < decision->rule_count; i++) {
        penstock_rule_decision rule = decision->rules[i];
        PyObject *pair = Py_BuildValue("(s(Nzz))", rule.name, optional_str_of(rule.plan),
                                       rule.remaining, rule.currency);
        if (!pair || PyList_SetItem(rules, (Py_ssize_t)i, pair) != 0)
            Py_CLEAR(rules);
    }
    return rules;
}

PyObject *request_decision_tuple(const penstock_request_decision *decision)
{
    if (!decision)
        Py_RETURN_NONE;
    return Py_BuildValue("(N(Nzz)N)", cells_of(decision), optional_str_of(decision->plan),
                         decision->remaining, decision->currency, rules_of(decision));
}
