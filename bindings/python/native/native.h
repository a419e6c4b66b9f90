/*
 * penstock._native: the C libraries as Python objects. The package's Python code adds the waiting.
 *
 * Only calls that can take long release the GIL, so the GIL guards everything here. Free-threaded
 * Python has a critical section for each object in its place, which is released at the same points.
 * An object that is closed while a call or a waiter uses it is freed when the last of those ends.
 */
#ifndef PENSTOCK_NATIVE_H
#define PENSTOCK_NATIVE_H

#include <Python.h>
#include <penstock-redis.h>
#include <penstock-rules.h>
#include <stdatomic.h>
#include <sys/queue.h>

extern PyType_Spec store_spec, limiter_spec, decision_spec, waiter_spec, renewal_spec, rules_spec,
    transaction_spec, response_spec;
extern PyTypeObject *store_type, *limiter_type, *decision_type, *waiter_type, *renewal_type,
    *rules_type, *transaction_type, *response_type;
extern PyObject *name_of_close;

/* A child of fork() has a higher number than its parent. */
extern unsigned fork_generation;

#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* LOCKED(function) is a method that runs in its object's critical section. */
#ifdef Py_GIL_DISABLED
#define BEGIN_LOCKED(object) Py_BEGIN_CRITICAL_SECTION((PyObject *)(object))
#define END_LOCKED() Py_END_CRITICAL_SECTION()
#else
#define BEGIN_LOCKED(object) {
#define END_LOCKED() }
#endif
#define LOCKED(function) function##_locked
#define DEFINE_LOCKED(function)                                             \
    static PyObject *LOCKED(function)(PyObject * self, PyObject * argument) \
    {                                                                       \
        PyObject *result;                                                   \
        BEGIN_LOCKED(self);                                                 \
        result = function((void *)self, argument);                          \
        END_LOCKED();                                                       \
        return result;                                                      \
    }

/* These set the exception that stands for a status, and return NULL. */
PyObject *raise_error(const penstock_error *error);
PyObject *raise_status(penstock_status status, penstock_store *store);

/* The last step of a type's deallocation. */
void free_object(PyObject *object);

/* ---- timers.c ---- */

/* A reload can take seconds, and must not delay a renewal. */
enum timer_thread_id {
    RENEWAL_THREAD,
    RELOAD_THREAD,
    TIMER_THREAD_COUNT
};

/* Runs without the GIL, and returns the nanoseconds until it wants to run again. */
typedef int64_t timer_function(void *context);

/* All zero is a stopped timer. In a child of fork(), every timer is stopped. */
struct timer {
    timer_function *run;
    void *context;
    struct timer_thread *thread;
    int64_t due_ns;
    unsigned fork_generation;
    LIST_ENTRY(timer) link;
};

/* Does nothing if the timer has started. Sets an exception if its thread cannot start. */
bool timer_start(struct timer *timer, enum timer_thread_id id, timer_function *run, void *context,
                 int64_t wait_ns);

bool timer_is_started(const struct timer *timer);

/* If the timer's function is running, this waits for it without the GIL. */
void timer_stop(struct timer *timer);

/* For the module's start, and for a child of fork(). */
void timers_reset(void);

/* Between these two the GIL is released, and a fork on another thread waits. */
PyThreadState *begin_long_call(void);
void end_long_call(PyThreadState *thread);

/* For os.register_at_fork. */
PyObject *before_fork(PyObject *module, PyObject *unused);
PyObject *after_fork_in_parent(PyObject *module, PyObject *unused);

/* ---- log.c ---- */

/* Any thread may keep a line, and needs no GIL for it. */
penstock_log log_keep;

bool log_has_lines(void);

/* Calls `log` with the level and the text of each line that has been kept. */
void log_deliver(PyObject *log);
PyObject *deliver_log(PyObject *module, PyObject *log);

/* For a child of fork(), which leaves the kept lines to its parent. */
void log_reset(void);

/* ---- store.c ---- */

struct store {
    PyObject ob_base;
    penstock_store *store;
};

/* ---- limiter.c ---- */

struct limiter {
    PyObject ob_base;
    penstock_limiter *limiter;
    size_t uses;
    bool is_open, is_remote, is_cap;
    bool warns_after_fork;
    unsigned fork_generation;
};

/* Fills in a check from a limiter, a key, a cost and an amount. The amount is what the operation
 * needs besides: a take's time, a ban's length or a lease. On success it counts a use of the
 * limiter, and returns a new reference to the object that has the key's bytes. */
PyObject *check_read(penstock_check *check, PyObject *const items[4]);

void limiter_end_use(struct limiter *limiter);

/* ---- decision.c ---- */

PyObject *decision_new(const penstock_decision *decision, const penstock_decision *each,
                       size_t count);

/* ---- pending.c ---- */

/* How a waiter or a transaction starts. When the library wakes it, its address goes into a pipe. */
struct pending {
    PyObject ob_base;
    PyObject *pipe; /* keeps the descriptor open */
    atomic_int descriptor;
    unsigned fork_generation;
};

struct pending *pending_new(PyTypeObject *type);
void pending_wake(void *pending);
PyObject *pending_wake_through(struct pending *self, PyObject *pipe);

/* What a parent had pending is not for its child to end. */
static inline bool pending_is_inherited(const struct pending *pending)
{
    return pending->fork_generation != fork_generation;
}

/* ---- waiter.c ---- */

PyObject *start_wait(PyObject *module, PyObject *arguments);
PyObject *submit(PyObject *module, PyObject *arguments);
PyObject *post(PyObject *module, PyObject *arguments);
PyObject *start_renewal(PyObject *module, PyObject *arguments);

/* ---- rules.c ---- */

struct rules {
    PyObject ob_base;
    penstock_rules *rules;
    PyObject *log;
    struct timer tick, watch;
    atomic_uint serving_generation; /* one more than the fork_generation in which the tick began */
    atomic_bool reads_user;         /* the file has, or once had, the source var:user */
};

/* ---- routes.c ---- */

extern _Thread_local bool is_adding_route;

PyObject *rules_add_route(struct rules *self, PyObject *arguments);
PyObject *check_route(PyObject *module, PyObject *arguments);

/* The bytes of a tuple's items. There are at most KEY_PARTS_MAX. */
enum {
    KEY_PARTS_MAX = 8
};
bool read_key_parts(PyObject *tuple, penstock_text parts[KEY_PARTS_MAX], size_t *count);

/* ---- request_decision.c ---- */

/* Gives the cells or None, the summary and the rules. Gives None for NULL. */
PyObject *request_decision_tuple(const penstock_request_decision *decision);

/* ---- request.c ---- */

/* What the engine looks names up in during one call. */
struct lookups {
    PyObject *headers;   /* a list of names with their values, or a WSGI environ */
    PyObject *variables; /* such a list */
    PyObject *kept;      /* a list of the objects that must outlast the call, or NULL */
};

penstock_lookup find_header, find_variable;

/* `description` has the method, host, target, peer and headers, and whether it can queue. */
bool read_request(PyObject *description, PyObject *variables, struct lookups *lookups,
                  penstock_request *request);

/* ---- transaction.c ---- */

PyObject *transaction_start(struct rules *rules, PyObject *const *arguments, Py_ssize_t count);
PyObject *transaction_start_check(struct rules *rules, PyObject *arguments);

/* Finishes it, with lists of the response's headers and of the variables. */
bool transaction_end(PyObject *transaction, unsigned status, PyObject *headers,
                     PyObject *variables);

/* ---- response.c ---- */

PyObject *plain_response(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

#endif
