#include "server/worker.h"

#include <unistd.h>

#include "server/connection.h"

enum {
    TICK_MS = 250,
    STOPPING_TICK_MS = 20,
};

static void on_tick(uv_timer_t *tick)
{
    struct worker *worker = tick->data;
    connections_expire(worker);
    if (worker->stop_ms && TAILQ_EMPTY(&worker->connections)) {
        tasks_free_idle(worker);
        uv_close((uv_handle_t *)&worker->tick, NULL);
        uv_unref((uv_handle_t *)&worker->wakeup);
    }
}

static void on_wakeup(uv_async_t *wakeup)
{
    struct worker *worker = wakeup->data;
    pthread_mutex_lock(&worker->mutex);
    accepted_socket_array accepted = worker->accepted;
    bool must_stop = worker->must_stop;
    worker->accepted = (accepted_socket_array){0};
    pthread_mutex_unlock(&worker->mutex);

    for (size_t i = 0; i < accepted.count; i++)
        connection_open(worker, &accepted.items[i]);
    array_free(&accepted);
    tasks_step_woken(worker);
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

bool worker_start(struct worker *worker, struct server *server, size_t number)
{
    if (uv_loop_init(&worker->loop) != 0 ||
        uv_async_init(&worker->loop, &worker->wakeup, on_wakeup) != 0)
        return false;
    uv_timer_init(&worker->loop, &worker->tick);
    uv_timer_start(&worker->tick, on_tick, TICK_MS, TICK_MS);
    worker->wakeup.data = worker->tick.data = worker;
    worker->server = server;
    worker->number = number;
    worker->counters = &server->counters[number];
    TAILQ_INIT(&worker->connections);
    TAILQ_INIT(&worker->idle_tasks);
    TAILQ_INIT(&worker->woken_tasks);
    pthread_mutex_init(&worker->mutex, NULL);
    return pthread_create(&worker->thread, NULL, run, worker) == 0;
}

void worker_give(struct worker *worker, struct accepted_socket socket)
{
    pthread_mutex_lock(&worker->mutex);
    array_add(&worker->accepted, socket);
    if (worker->accepted.failed)
        close(socket.fd);
    pthread_mutex_unlock(&worker->mutex);
    uv_async_send(&worker->wakeup);
}

void worker_stop(struct worker *worker)
{
    pthread_mutex_lock(&worker->mutex);
    worker->must_stop = true;
    pthread_mutex_unlock(&worker->mutex);
    uv_async_send(&worker->wakeup);
}

void worker_join(struct worker *worker)
{
    pthread_join(worker->thread, NULL);
    uv_close((uv_handle_t *)&worker->wakeup, NULL);
    uv_run(&worker->loop, UV_RUN_DEFAULT);
    uv_loop_close(&worker->loop);
    array_free(&worker->headers);
    buffer_free(&worker->scratch);
    buffer_free(&worker->decrypted);
    buffer_free(&worker->output);
    pthread_mutex_destroy(&worker->mutex);
}
