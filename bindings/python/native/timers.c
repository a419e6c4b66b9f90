/*
 * Threads for periodic work, and what makes them safe across fork().
 *
 * The threads run no Python code and never take the GIL. So they keep time whatever the app does,
 * even in uWSGI without threads, which keeps the GIL while it waits for a client.
 *
 * Only the thread that calls fork() exists in the child, so a lock of the libraries that another
 * thread held would stay locked there. A fork therefore waits until no thread is in a library
 * without the GIL. It waits in Python's hook and not in pthread_atfork's: by then the libraries'
 * own handlers may hold the locks that such a thread needs in order to finish.
 */
#include "native.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>

/* Timers that are this close to their time run too, so that many do not take a pass each. */
#define SLACK_NS (20 * PENSTOCK_MILLISECOND)

struct timer_thread {
    LIST_HEAD(, timer) timers;
    const struct timer *running;
    int64_t wakes_at_ns;
    pthread_cond_t has_earlier_timer;
    bool has_started;
};

/* It guards all that follows, and is never held during a call into a library or Python. */
static pthread_mutex_t mutex;
static pthread_cond_t call_or_fork_ended;
static struct timer_thread threads[TIMER_THREAD_COUNT];
static unsigned calls, forks;
static _Thread_local unsigned own_forks;

static int64_t monotonic_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * PENSTOCK_SECOND + now.tv_nsec;
}

/* A signal's handler may make a call on the very thread that is about to fork. */
static void await_forks(void)
{
    while (forks > own_forks)
        pthread_cond_wait(&call_or_fork_ended, &mutex);
}

PyThreadState *begin_long_call(void)
{
    PyThreadState *thread = PyEval_SaveThread();
    pthread_mutex_lock(&mutex);
    await_forks();
    calls++;
    pthread_mutex_unlock(&mutex);
    return thread;
}

void end_long_call(PyThreadState *thread)
{
    pthread_mutex_lock(&mutex);
    calls--;
    pthread_cond_broadcast(&call_or_fork_ended);
    pthread_mutex_unlock(&mutex);
    PyEval_RestoreThread(thread);
}

PyObject *before_fork(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    PyThreadState *thread = PyEval_SaveThread();
    pthread_mutex_lock(&mutex);
    while (calls)
        pthread_cond_wait(&call_or_fork_ended, &mutex);
    forks++;
    own_forks++;
    pthread_mutex_unlock(&mutex);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

PyObject *after_fork_in_parent(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    pthread_mutex_lock(&mutex);
    forks -= own_forks > 0;
    own_forks -= own_forks > 0;
    pthread_cond_broadcast(&call_or_fork_ended);
    pthread_mutex_unlock(&mutex);
    Py_RETURN_NONE;
}

void timers_reset(void)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    for (struct timer_thread *thread = threads; thread < threads + TIMER_THREAD_COUNT; thread++) {
        *thread = (struct timer_thread){.has_started = false};
        pthread_cond_init(&thread->has_earlier_timer, &monotonic);
    }
    pthread_condattr_destroy(&monotonic);
    pthread_cond_init(&call_or_fork_ended, NULL);
    pthread_mutex_init(&mutex, NULL);
    calls = forks = own_forks = 0;
}

/* The timer stays in its list meanwhile, because timer_stop waits for a timer that is running. */
static void run_timer(struct timer_thread *thread, struct timer *timer)
{
    thread->running = timer;
    calls++;
    pthread_mutex_unlock(&mutex);
    int64_t wait_ns = timer->run(timer->context);
    pthread_mutex_lock(&mutex);
    timer->due_ns = monotonic_ns() + wait_ns;
    calls--;
    thread->running = NULL;
    pthread_cond_broadcast(&call_or_fork_ended);
}

static void await_next_timer(struct timer_thread *thread)
{
    int64_t first_ns = monotonic_ns() + 3600 * PENSTOCK_SECOND;
    for (struct timer *each = LIST_FIRST(&thread->timers); each; each = LIST_NEXT(each, link))
        first_ns = each->due_ns < first_ns ? each->due_ns : first_ns;
    thread->wakes_at_ns = first_ns;
    struct timespec until = {first_ns / PENSTOCK_SECOND, first_ns % PENSTOCK_SECOND};
    pthread_cond_timedwait(&thread->has_earlier_timer, &mutex, &until);
}

static void *run_thread(void *argument)
{
    struct timer_thread *thread = argument;
    pthread_mutex_lock(&mutex);
    for (;;) {
        await_next_timer(thread);
        await_forks();
        int64_t soon_ns = monotonic_ns() + SLACK_NS;
        for (struct timer *each = LIST_FIRST(&thread->timers); each && !forks;
             each = LIST_NEXT(each, link))
            if (each->due_ns <= soon_ns)
                run_timer(thread, each);
    }
    return NULL;
}

/* Signals are for the app's threads. Returns an errno. */
static int start_thread(struct timer_thread *thread)
{
    sigset_t all, old;
    pthread_t id;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    int cause = pthread_create(&id, NULL, run_thread, thread);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    if (cause == 0)
        pthread_detach(id);
    thread->has_started = cause == 0;
    return cause;
}

bool timer_is_started(const struct timer *timer)
{
    return timer->thread && timer->fork_generation == fork_generation;
}

bool timer_start(struct timer *timer, enum timer_thread_id id, timer_function *run, void *context,
                 int64_t wait_ns)
{
    if (timer_is_started(timer))
        return true;
    struct timer_thread *thread = &threads[id];
    pthread_mutex_lock(&mutex);
    int cause = thread->has_started ? 0 : start_thread(thread);
    if (cause == 0) {
        *timer = (struct timer){run, context, thread, monotonic_ns() + wait_ns,
                                .fork_generation = fork_generation};
        LIST_INSERT_HEAD(&thread->timers, timer, link);
        if (timer->due_ns < thread->wakes_at_ns)
            pthread_cond_signal(&thread->has_earlier_timer);
    }
    pthread_mutex_unlock(&mutex);
    errno = cause;
    return cause == 0 || PyErr_SetFromErrno(PyExc_OSError);
}

void timer_stop(struct timer *timer)
{
    if (!timer_is_started(timer))
        return;
    struct timer_thread *thread = timer->thread;
    timer->thread = NULL;
    pthread_mutex_lock(&mutex);
    PyThreadState *waiting = thread->running == timer ? PyEval_SaveThread() : NULL;
    while (thread->running == timer)
        pthread_cond_wait(&call_or_fork_ended, &mutex);
    LIST_REMOVE(timer, link);
    pthread_mutex_unlock(&mutex);
    if (waiting)
        PyEval_RestoreThread(waiting);
}
