#include "server/worker.h"

#include <unistd.h>

enum {
    TICK_MS = 250,
    STOPPING_TICK_MS = 20,
};

static void on_tick(uv_timer_t *tick)
{
    struct worker *worker = tick->data;
    connections_expire(worker);
    if (worker->stop_ms && !worker->connection_count) {
        uv_close((uv_handle_t *)&worker->tick, NULL);
        uv_unref((uv_handle_t *)&worker->bell);
    }
}

static void on_bell(uv_async_t *bell)
{
    struct worker *worker = bell->data;
    pthread_mutex_lock(&worker->mutex);
    struct buffer arrivals = worker->arrivals;
    struct edition *edition = worker->next_edition;
    bool must_stop = worker->must_stop;
    worker->arrivals = (struct buffer){0};
    worker->next_edition = NULL;
    pthread_mutex_unlock(&worker->mutex);

    if (edition) {
        edition_release(worker->desk.edition);
        worker->desk.edition = edition;
    }
    for (size_t i = 0; i < arrivals.size / sizeof(struct arrival); i++)
        connection_open(worker, ((struct arrival *)(void *)arrivals.bytes)[i]);
    buffer_free(&arrivals);
    connections_resume_woken(worker);
    if (must_stop && !worker->stop_ms) {
        worker->stop_ms = uv_now(&worker->loop);
        uv_timer_start(&worker->tick, on_tick, STOPPING_TICK_MS, STOPPING_TICK_MS);
    }
}

static void *run(void *worker)
{
    uv_run(&((struct worker *)worker)->loop, UV_RUN_DEFAULT);
    return NULL;
}

bool worker_start(struct worker *worker, struct server *server, size_t number,
                  struct edition *edition)
{
    if (uv_loop_init(&worker->loop) != 0 ||
        uv_async_init(&worker->loop, &worker->bell, on_bell) != 0)
        return false;
    uv_timer_init(&worker->loop, &worker->tick);
    uv_timer_start(&worker->tick, on_tick, TICK_MS, TICK_MS);
    worker->bell.data = worker->tick.data = worker;
    worker->desk =
        (struct desk){.server = server, .worker = number, .edition = edition_hold(edition)};
    TAILQ_INIT(&worker->connections);
    TAILQ_INIT(&worker->woken);
    pthread_mutex_init(&worker->mutex, NULL);
    return pthread_create(&worker->thread, NULL, run, worker) == 0;
}

static void unlock_and_ring(struct worker *worker)
{
    pthread_mutex_unlock(&worker->mutex);
    uv_async_send(&worker->bell);
}

void worker_give(struct worker *worker, struct arrival arrival)
{
    pthread_mutex_lock(&worker->mutex);
    buffer_add(&worker->arrivals, (struct text){(const char *)&arrival, sizeof arrival});
    if (worker->arrivals.failed)
        close(arrival.fd);
    unlock_and_ring(worker);
}

void worker_reload(struct worker *worker, struct edition *edition)
{
    pthread_mutex_lock(&worker->mutex);
    struct edition *unseen = worker->next_edition;
    worker->next_edition = edition_hold(edition);
    unlock_and_ring(worker);
    edition_release(unseen);
}

void worker_stop(struct worker *worker)
{
    pthread_mutex_lock(&worker->mutex);
    worker->must_stop = true;
    unlock_and_ring(worker);
}

void worker_join(struct worker *worker)
{
    pthread_join(worker->thread, NULL);
    uv_close((uv_handle_t *)&worker->bell, NULL);
    uv_run(&worker->loop, UV_RUN_DEFAULT);
    uv_loop_close(&worker->loop);
    edition_release(worker->desk.edition);
    edition_release(worker->next_edition);
    buffer_free(&worker->desk.headers);
    buffer_free(&worker->desk.scratch);
    buffer_free(&worker->desk.out);
    pthread_mutex_destroy(&worker->mutex);
}
