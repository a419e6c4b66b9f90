/* `watch: true`. In each worker, a thread for each such rules file reloads the files that it names.
 * nginx's log is not for other threads, so a thread's lines wait for the worker's loop. */
#include "ngx_penstock.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

enum {
    WATCH_INTERVAL_MS = 200
};

struct watcher {
    penstock_rules *rules;
    pthread_t thread;
    int stop_fd;
};

struct deferred_line {
    ngx_queue_t link;
    ngx_uint_t level;
    char text[];
};

static _Thread_local bool is_watcher, holds_log;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static ngx_queue_t deferred = {&deferred, &deferred};
static struct wakeup log_wakeup;

void ngx_penstock_hold_log(bool holds)
{
    holds_log = holds;
}

bool ngx_penstock_defer_log(ngx_uint_t level, const char *text)
{
    struct deferred_line *line =
        is_watcher || holds_log ? malloc(sizeof *line + ngx_strlen(text) + 1) : NULL;
    if (!line)
        return is_watcher;
    line->level = level;
    ngx_memcpy(line->text, text, ngx_strlen(text) + 1);
    pthread_mutex_lock(&mutex);
    ngx_queue_insert_tail(&deferred, &line->link);
    pthread_mutex_unlock(&mutex);
    if (is_watcher)
        ngx_penstock_wake(&log_wakeup);
    return true;
}

void ngx_penstock_write_deferred_lines(ngx_log_t *log)
{
    pthread_mutex_lock(&mutex);
    for (ngx_queue_t *link = ngx_queue_head(&deferred); link != &deferred;) {
        struct deferred_line *line = ngx_queue_data(link, struct deferred_line, link);
        link = ngx_queue_next(link);
        ngx_log_error(line->level, log, 0, "penstock: %s", line->text);
        free(line);
    }
    ngx_queue_init(&deferred);
    pthread_mutex_unlock(&mutex);
}

static void write_deferred_lines(__attribute__((unused)) ngx_event_t *event)
{
    ngx_penstock_write_deferred_lines(ngx_cycle->log);
}

static void *watch(void *data)
{
    const struct watcher *watcher = data;
    struct pollfd stop = {.fd = watcher->stop_fd, .events = POLLIN};
    is_watcher = true;
    while (poll(&stop, 1, WATCH_INTERVAL_MS) <= 0)
        penstock_rules_reload_if_changed(watcher->rules, NULL);
    return NULL;
}

/* Returns an errno. The thread blocks every signal, since nginx's are meant for the loop. */
static int start_thread(struct watcher *watcher)
{
    sigset_t all, usual;
    watcher->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (watcher->stop_fd < 0)
        return errno;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    int failure = pthread_create(&watcher->thread, NULL, watch, watcher);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    return failure;
}

ngx_int_t ngx_penstock_start_watching(ngx_cycle_t *cycle, struct instance *instance)
{
    if (!(penstock_rules_flags(instance->rules) & PENSTOCK_RULES_WATCH))
        return NGX_OK;
    struct watcher *watcher = ngx_palloc(cycle->pool, sizeof *watcher);
    if (!watcher)
        return NGX_ERROR;
    if (!log_wakeup.event.handler)
        log_wakeup.event = ngx_penstock_own_event(cycle, write_deferred_lines);

    /* A worker that replaces a dead one must not answer from the master's older files. */
    penstock_rules_reload_if_changed(instance->rules, NULL);
    watcher->rules = instance->rules;
    int failure = start_thread(watcher);
    if (failure) {
        ngx_log_error(NGX_LOG_EMERG, cycle->log, failure, "penstock: cannot start watching %s",
                      instance->path);
        return NGX_ERROR;
    }
    instance->watcher = watcher;
    return NGX_OK;
}

void ngx_penstock_stop_watching(struct instance *instance)
{
    if (!instance->watcher)
        return;
    eventfd_write(instance->watcher->stop_fd, 1);
    pthread_join(instance->watcher->thread, NULL);
    close(instance->watcher->stop_fd);
    instance->watcher = NULL;
}
