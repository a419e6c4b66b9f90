/*
 * A connection answers its requests in order, one at a time. Bytes are parsed where they were read,
 * in the worker's buffer, and all the answers to one read go out in one write. Only what is left
 * over, a part of a request or the requests behind a waiting one, is copied to the connection.
 */
#include <stdlib.h>
#include <unistd.h>

#include "base/numbers.h"
#include "server/worker.h"

enum {
    BACKLOG_MAX_BYTES = 1 << 20, /* of requests behind one that waits */
    OUT_MAX_BYTES = 256 << 10,   /* of answers in one write */
    LINGER_MS = 2000,
    STOP_GRACE_MS = 5000,
};

enum phase {
    READING,
    WAITING,   /* for its exchange to be woken or due */
    LINGERING, /* after its last answer: closing on unread bytes would reset it and lose that */
    CLOSED,
};

struct connection {
    union {
        uv_stream_t stream;
        uv_tcp_t tcp;
        uv_pipe_t pipe;
    };
    uv_timer_t timer;
    uv_write_t write;
    struct worker *worker;
    struct origin origin;
    enum phase phase;
    bool peer_ended;
    int open_handles;
    uint64_t since_ms; /* when it fell idle, or its request, write or lingering began */
    struct buffer in;
    struct buffer unsent;   /* while it is not empty, nothing is read */
    struct buffer deferred; /* an answer that became ready behind those */
    struct http_reader reader;
    struct exchange exchange;
    TAILQ_ENTRY(connection) by_age;
    TAILQ_ENTRY(connection) among_woken;
    bool is_woken; /* guarded by the worker's mutex */
};

static void serve(struct connection *connection, struct text fresh);

static void restart_clock(struct connection *connection)
{
    struct worker *worker = connection->worker;
    connection->since_ms = uv_now(&worker->loop);
    TAILQ_REMOVE(&worker->connections, connection, by_age);
    TAILQ_INSERT_TAIL(&worker->connections, connection, by_age);
}

static void on_closed(uv_handle_t *handle)
{
    struct connection *connection = handle->data;
    if (--connection->open_handles)
        return;
    buffer_free(&connection->in);
    buffer_free(&connection->unsent);
    buffer_free(&connection->deferred);
    http_free(&connection->reader);
    free(connection);
}

static void close_now(struct connection *connection)
{
    struct worker *worker = connection->worker;
    if (connection->phase == CLOSED)
        return;
    connection->phase = CLOSED;
    buffer_clear(&worker->desk.out); /* Whatever it was not sent must reach no other client. */
    exchange_free(&connection->exchange, &worker->desk);
    pthread_mutex_lock(&worker->mutex);
    if (connection->is_woken)
        TAILQ_REMOVE(&worker->woken, connection, among_woken);
    pthread_mutex_unlock(&worker->mutex);
    TAILQ_REMOVE(&worker->connections, connection, by_age);
    worker->connection_count--;
    worker->desk.server->connections--;
    uv_close((uv_handle_t *)&connection->timer, on_closed);
    uv_close((uv_handle_t *)&connection->stream, on_closed);
}

static void lend_buffer(uv_handle_t *handle, __attribute__((unused)) size_t wanted,
                        uv_buf_t *buffer)
{
    *buffer = uv_buf_init(((struct connection *)handle->data)->worker->read_buffer, READ_BYTES);
}

/* A held request goes with its client. One that only awaits the store is still answered, for a
 * client that has closed its sending half. */
static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer)
{
    struct connection *connection = stream->data;
    bool waits = connection->phase == WAITING;
    if (size == UV_EOF && waits && !connection->exchange.hold)
        connection->peer_ended = true;
    else if (size < 0 || (waits && connection->in.size > BACKLOG_MAX_BYTES))
        close_now(connection);
    else if (waits)
        buffer_add(&connection->in, (struct text){buffer->base, (size_t)size});
    else if (size > 0 && connection->phase == READING)
        serve(connection, (struct text){buffer->base, (size_t)size});
}

static void after_sending(struct connection *connection)
{
    uv_os_fd_t fd;
    if (connection->peer_ended && (connection->phase != WAITING || connection->exchange.hold))
        close_now(connection);
    else if (connection->phase == LINGERING &&
             uv_fileno((uv_handle_t *)&connection->stream, &fd) == 0)
        shutdown(fd, SHUT_WR);
}

static void on_written(uv_write_t *write, int status)
{
    struct connection *connection = write->handle->data;
    if (status != 0 || connection->phase == CLOSED) {
        close_now(connection);
        return;
    }
    buffer_free(&connection->unsent);
    buffer_add(&connection->worker->desk.out, buffer_text(&connection->deferred));
    buffer_free(&connection->deferred);
    restart_clock(connection);
    uv_read_start(&connection->stream, lend_buffer, on_read);
    serve(connection, TEXT(""));
}

/* Sends the desk's answers. Returns whether they have all gone. */
static bool send_answers(struct connection *connection)
{
    struct buffer *out = &connection->worker->desk.out;
    uv_buf_t bytes = uv_buf_init(out->bytes, (unsigned)out->size);
    int sent = out->failed ? UV_ENOMEM
               : out->size ? uv_try_write(&connection->stream, &bytes, 1)
                           : 0;
    struct text rest = text_from(buffer_text(out), sent > 0 ? (size_t)sent : 0);
    buffer_clear(out);
    if (sent >= 0 && !rest.size)
        return true;
    buffer_add(&connection->unsent, rest);
    bytes = uv_buf_init(connection->unsent.bytes, (unsigned)connection->unsent.size);
    uv_read_stop(&connection->stream);
    if ((sent < 0 && sent != UV_EAGAIN) || connection->unsent.failed ||
        uv_write(&connection->write, &connection->stream, &bytes, 1, on_written) != 0)
        close_now(connection);
    return false;
}

static void on_due(uv_timer_t *timer)
{
    serve(timer->data, TEXT(""));
}

static void wake(void *context)
{
    struct connection *connection = context;
    struct worker *worker = connection->worker;
    pthread_mutex_lock(&worker->mutex);
    if (!connection->is_woken)
        TAILQ_INSERT_TAIL(&worker->woken, connection, among_woken);
    connection->is_woken = true;
    pthread_mutex_unlock(&worker->mutex);
    uv_async_send(&worker->bell);
}

static void note_progress(struct connection *connection, bool answered)
{
    restart_clock(connection);
    if (answered) {
        uv_timer_stop(&connection->timer);
        connection->phase = connection->exchange.manner.closes ? LINGERING : READING;
        return;
    }
    uint64_t wait_ns = (uint64_t)evaluation_time_to_step(&connection->exchange.evaluation);
    uv_update_time(&connection->worker->loop);
    uv_timer_start(&connection->timer, on_due,
                   (uint64_t)div_up(max_u64(wait_ns, 1), PENSTOCK_MILLISECOND), 0);
    connection->phase = WAITING;
}

static void refuse(struct connection *connection, unsigned status, const char *problem)
{
    struct desk *desk = &connection->worker->desk;
    connection->exchange.manner = connection->reader.manner;
    connection->exchange.manner.closes = true;
    count_up(&desk->server->counts[desk->worker].bad_requests, 1);
    http_problem(&desk->out, connection->exchange.manner, status, problem);
    note_progress(connection, true);
}

/* Starts the request at the front of `rest`, and takes it off. False if it has not all come. */
static bool start_request(struct connection *connection, struct text *rest)
{
    struct worker *worker = connection->worker;
    struct http_reader *reader = &connection->reader;
    if (!reader->size)
        connection->since_ms = uv_now(&worker->loop);
    enum http_result result = http_read(reader, *rest);
    if (result == HTTP_WANTS_CONTINUE)
        buffer_add(&worker->desk.out, TEXT("HTTP/1.1 100 Continue\r\n\r\n"));
    if (result == HTTP_REFUSED)
        refuse(connection, reader->status, reader->problem);
    if (result != HTTP_COMPLETE)
        return false;
    *rest = text_from(*rest, reader->size);
    reader->manner.closes |= worker->stop_ms && !rest->size;
    note_progress(connection, exchange_start(&connection->exchange, &worker->desk,
                                             &connection->origin, reader));
    http_next(reader);
    return true;
}

static void keep_for_later(struct connection *connection, struct text rest)
{
    struct buffer *in = &connection->in;
    if (!rest.size || connection->phase == LINGERING) {
        if (in->bytes)
            buffer_free(in);
    } else if (!in->size) {
        buffer_add(in, rest);
    } else if (rest.size < in->size) {
        memmove(in->bytes, rest.bytes, rest.size);
        in->size = rest.size;
    }
}

static void resume(struct connection *connection, bool has_more)
{
    connection->exchange.manner.closes |= connection->worker->stop_ms && !has_more;
    note_progress(connection, exchange_resume(&connection->exchange, &connection->worker->desk));
}

/* A held request takes its turn even if its client reads nothing, or those behind it would stall.
 */
static void resume_behind_unsent(struct connection *connection)
{
    struct buffer *out = &connection->worker->desk.out;
    uint64_t write_start_ms = connection->since_ms;
    resume(connection, connection->in.size);
    connection->since_ms = write_start_ms;
    buffer_add(&connection->deferred, buffer_text(out));
    if (out->failed || connection->deferred.failed)
        close_now(connection);
    buffer_clear(out);
}

/* Goes as far as it can with a waiting exchange, the bytes that were kept, and `fresh` ones. */
static void serve(struct connection *connection, struct text fresh)
{
    struct desk *desk = &connection->worker->desk;
    if (connection->unsent.size) {
        if (connection->phase == WAITING)
            resume_behind_unsent(connection);
        return;
    }
    if (connection->in.size)
        buffer_add(&connection->in, fresh);
    if (connection->in.failed) {
        close_now(connection);
        return;
    }
    struct text rest = connection->in.size ? buffer_text(&connection->in) : fresh;
    if (connection->phase == WAITING)
        resume(connection, rest.size);
    bool sent = true;
    while (sent && connection->phase == READING && rest.size && start_request(connection, &rest))
        sent = desk->out.size < OUT_MAX_BYTES || send_answers(connection);
    keep_for_later(connection, rest);
    if (sent && send_answers(connection))
        after_sending(connection);
    if (connection->in.failed)
        close_now(connection);
}

void connections_resume_woken(struct worker *worker)
{
    for (;;) {
        pthread_mutex_lock(&worker->mutex);
        struct connection *connection = TAILQ_FIRST(&worker->woken);
        if (connection) {
            TAILQ_REMOVE(&worker->woken, connection, among_woken);
            connection->is_woken = false;
        }
        pthread_mutex_unlock(&worker->mutex);
        if (!connection)
            return;
        if (connection->phase == WAITING)
            serve(connection, TEXT(""));
    }
}

/* At the cap, the connection that has been quiet longest makes way, so that idle or slow clients
 * cannot lock the others out. False if every connection has a request waiting. */
static bool make_way(struct worker *worker)
{
    struct server *server = worker->desk.server;
    uint64_t most =
        min_u64(worker->desk.edition->ruleset->server.max_connections, server->connections_max);
    if (worker->connection_count < max_u64(most / server->worker_count, 1))
        return true;
    count_up(&server->counts[worker->desk.worker].shed_connections, 1);
    struct connection *oldest = TAILQ_FIRST(&worker->connections);
    while (oldest && oldest->phase == WAITING)
        oldest = TAILQ_NEXT(oldest, by_age);
    if (oldest)
        close_now(oldest);
    return oldest;
}

void connection_open(struct worker *worker, struct arrival arrival)
{
    struct connection *connection = make_way(worker) ? calloc(1, sizeof *connection) : NULL;
    if (!connection) {
        close(arrival.fd);
        return;
    }
    connection->worker = worker;
    connection->origin = arrival.origin;
    connection->since_ms = uv_now(&worker->loop);
    connection->exchange.evaluation = (struct evaluation){.wake = wake, .context = connection};
    http_init(&connection->reader, arrival.origin.is_api);
    TAILQ_INSERT_TAIL(&worker->connections, connection, by_age);
    worker->connection_count++;
    worker->desk.server->connections++;

    int status;
    if (arrival.origin.is_unix) {
        uv_pipe_init(&worker->loop, &connection->pipe, 0);
        status = uv_pipe_open(&connection->pipe, arrival.fd);
    } else {
        uv_tcp_init(&worker->loop, &connection->tcp);
        uv_tcp_nodelay(&connection->tcp, 1);
        status = uv_tcp_open(&connection->tcp, arrival.fd);
    }
    uv_timer_init(&worker->loop, &connection->timer);
    connection->stream.data = connection->timer.data = connection;
    connection->open_handles = 2;
    if (status != 0)
        close(arrival.fd);
    if (status != 0 || uv_read_start(&connection->stream, lend_buffer, on_read) != 0)
        close_now(connection);
}

static void expire(struct connection *connection, uint64_t now_ms)
{
    struct worker *worker = connection->worker;
    const struct server_settings *settings = &worker->desk.edition->ruleset->server;
    int64_t age_ns = (int64_t)(now_ms - connection->since_ms) * PENSTOCK_MILLISECOND;
    uint64_t stopping_ms = worker->stop_ms ? now_ms - worker->stop_ms : 0;
    bool too_slow = age_ns > settings->request_timeout_ns || stopping_ms > STOP_GRACE_MS;
    if (connection->unsent.size) {
        if (too_slow)
            close_now(connection);
    } else if (connection->phase == WAITING) {
        if (stopping_ms > STOP_GRACE_MS) {
            evaluation_release(&connection->exchange.evaluation);
            serve(connection, TEXT(""));
        }
    } else if (connection->phase == READING && connection->reader.size) {
        if (too_slow) {
            refuse(connection, 408, "the request did not arrive in time");
            serve(connection, TEXT(""));
        }
    } else {
        /* When stopping, a moment's patience answers the requests that are already on their way. */
        int64_t patience_ns = worker->stop_ms                  ? 100 * PENSTOCK_MILLISECOND
                              : connection->phase == LINGERING ? LINGER_MS * PENSTOCK_MILLISECOND
                                                               : settings->idle_timeout_ns;
        if (age_ns > patience_ns)
            close_now(connection);
    }
}

void connections_expire(struct worker *worker)
{
    /* Serving one moves it to the end, so the count says when all have been seen. */
    struct connection *connection = TAILQ_FIRST(&worker->connections);
    for (size_t left = worker->connection_count; left && connection; left--) {
        struct connection *next = TAILQ_NEXT(connection, by_age);
        expire(connection, uv_now(&worker->loop));
        connection = next;
    }
}
