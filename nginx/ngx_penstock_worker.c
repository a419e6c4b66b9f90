/* A worker's own events: wake-ups from the engine, and the timer for its periodic work.
 *
 * The engine may wake a request from one of Redis's threads, where no call into nginx is safe. So
 * the wake-up is queued, and an eventfd tells the worker's loop. ngx_notify will not do: it has a
 * single handler, which thread pools use. */
#include "ngx_penstock.h"

#include <ngx_channel.h>
#include <pthread.h>
#include <sys/eventfd.h>

enum {
    TICK_MS = 1000
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static ngx_queue_t woken = {&woken, &woken};
static int woken_fd = -1;
static ngx_event_t tick_timer;

void ngx_penstock_wake(void *context)
{
    struct wakeup *wakeup = context;
    pthread_mutex_lock(&mutex);
    bool was_empty = ngx_queue_empty(&woken);
    if (!wakeup->is_queued) {
        ngx_queue_insert_tail(&woken, &wakeup->link);
    }
    wakeup->is_queued = true;
    pthread_mutex_unlock(&mutex);
    if (was_empty)
        eventfd_write(woken_fd, 1);
}

void ngx_penstock_cancel_wakeup(struct wakeup *wakeup)
{
    ngx_event_t *event = &wakeup->event;
    if (wakeup->is_queued) {
        pthread_mutex_lock(&mutex);
        ngx_queue_remove(&wakeup->link);
        pthread_mutex_unlock(&mutex);
    }
    if (event->timer_set)
        ngx_del_timer(event);
    if (event->posted) {
        ngx_delete_posted_event(event);
    }
}

static void post_woken_events(__attribute__((unused)) ngx_event_t *readable)
{
    eventfd_t count;
    eventfd_read(woken_fd, &count);
    pthread_mutex_lock(&mutex);
    for (ngx_queue_t *link = ngx_queue_head(&woken); link != &woken; link = ngx_queue_next(link)) {
        struct wakeup *wakeup = ngx_queue_data(link, struct wakeup, link);
        ngx_event_t *event = &wakeup->event;
        wakeup->is_queued = false;
        ngx_post_event(event, &ngx_posted_events);
    }
    ngx_queue_init(&woken);
    pthread_mutex_unlock(&mutex);
}

static void tick(ngx_event_t *timer)
{
    struct main_conf *conf =
        ngx_http_cycle_get_module_main_conf(ngx_cycle, ngx_http_penstock_module);
    int wait_ms = TICK_MS;
    for (struct instance *instance = conf ? conf->instances : NULL; instance;
         instance = instance->next) {
        int due_ms = penstock_rules_tick(instance->rules);
        wait_ms = ngx_min(wait_ms, due_ms);
    }
    timer->log = ngx_cycle->log;
    ngx_add_timer(timer, (ngx_msec_t)wait_ms);
}

ngx_event_t ngx_penstock_own_event(ngx_cycle_t *cycle, ngx_event_handler_pt handler)
{
    /* nginx's debug log takes an event's data for a connection. */
    static ngx_connection_t no_connection = {.fd = -1};
    return (ngx_event_t){
        .handler = handler, .data = &no_connection, .log = cycle->log, .cancelable = 1};
}

ngx_int_t ngx_penstock_start_worker(ngx_cycle_t *cycle)
{
    struct main_conf *conf = ngx_http_cycle_get_module_main_conf(cycle, ngx_http_penstock_module);
    if (!conf || !conf->instances || ngx_process == NGX_PROCESS_HELPER)
        return NGX_OK;
    woken_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (woken_fd < 0) {
        ngx_log_error(NGX_LOG_EMERG, cycle->log, ngx_errno, "penstock: eventfd() failed");
        return NGX_ERROR;
    }
    for (struct instance *instance = conf->instances; instance; instance = instance->next)
        if (ngx_penstock_start_watching(cycle, instance) != NGX_OK)
            return NGX_ERROR;
    tick_timer = ngx_penstock_own_event(cycle, tick);
    tick(&tick_timer); /* The first tick also has the worker connect to Redis. */
    return ngx_add_channel_event(cycle, woken_fd, NGX_READ_EVENT, post_woken_events);
}
