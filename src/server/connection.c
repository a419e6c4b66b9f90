/*
 * The protocol parses bytes where they were read, in the worker's buffer, and all the output for
 * one read goes out in one write. Only what is left over, such as a part of a message, is copied to
 * the connection.
 */
#include "server/connection.h"

#include <unistd.h>

#include "base/numbers.h"

enum {
    UNHANDLED_MAX_BYTES = 1 << 20,
    OUTPUT_MAX_BYTES = 256 << 10, /* in one write */
    KEEPALIVE_S = 300,
    LINGER_MS = 2000,
    STOP_GRACE_MS = 5000,
    STOPPING_IDLE_MS = 100, /* enough for the requests that are already on their way */
};

static void serve(struct connection *connection, struct text fresh);

static void resume(struct connection *connection);

static void restart_clock(struct connection *connection)
{
    struct worker *worker = connection->worker;
    connection->since_ms = uv_now(&worker->loop);
    TAILQ_REMOVE(&worker->connections, connection, by_age);
    TAILQ_INSERT_TAIL(&worker->connections, connection, by_age);
}

static bool is_deciding(const struct connection *connection)
{
    return !TAILQ_EMPTY(&connection->tasks);
}

static void on_closed(uv_handle_t *handle)
{
    struct connection *connection = handle->data;
    connection->protocol->close(connection->session);
    tls_free(connection->tls);
    buffer_free(&connection->unhandled);
    buffer_free(&connection->unsent);
    buffer_free(&connection->deferred);
    free(connection);
}

/* For a connection's last few bytes, which are not worth waiting for. */
static void try_to_send(struct connection *connection, struct text text)
{
    uv_buf_t bytes = uv_buf_init((char *)text.bytes, (unsigned)text.size);
    if (text.size)
        uv_try_write(&connection->stream, &bytes, 1);
}

static void end_tls(struct connection *connection)
{
    if (connection->tls && !connection->unsent.size)
        try_to_send(connection, tls_close_notify(connection->tls));
}

static void close_now(struct connection *connection)
{
    struct worker *worker = connection->worker;
    if (connection->phase == CONNECTION_CLOSED)
        return;
    connection->phase = CONNECTION_CLOSED;
    end_tls(connection);
    buffer_clear(&worker->output); /* Whatever it was not sent must reach no other client. */
    while (is_deciding(connection))
        task_cancel(TAILQ_FIRST(&connection->tasks));
    TAILQ_REMOVE(&worker->connections, connection, by_age);
    worker->counters->connections--;
    uv_close((uv_handle_t *)&connection->stream, on_closed);
}

void connection_end(struct connection *connection)
{
    if (connection->phase == CONNECTION_OPEN)
        connection->phase = CONNECTION_LINGERING;
}

/* A held request goes with its client. One that only awaits the store is still answered, for a
 * client that has closed just its sending half. */
static bool owes_an_answer(const struct connection *connection)
{
    return is_deciding(connection) && !tasks_have_a_hold(&connection->tasks);
}

static void lend_buffer(uv_handle_t *handle, __attribute__((unused)) size_t wanted,
                        uv_buf_t *buffer)
{
    *buffer = uv_buf_init(((struct connection *)handle->data)->worker->read_buffer, READ_BYTES);
}

static void on_end_of_input(struct connection *connection)
{
    if (owes_an_answer(connection))
        connection->peer_has_ended = true;
    else
        close_now(connection);
}

static void receive(struct connection *connection, struct text fresh)
{
    if (!connection->unhandled.size)
        connection->since_ms = uv_now(&connection->worker->loop);
    serve(connection, fresh);
}

static void receive_encrypted(struct connection *connection, struct text received);

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer)
{
    struct connection *connection = stream->data;
    if (size == UV_EOF)
        on_end_of_input(connection);
    else if (size < 0 || connection->unhandled.size > UNHANDLED_MAX_BYTES)
        close_now(connection);
    else if (size > 0 && connection->phase != CONNECTION_LINGERING)
        (connection->tls ? receive_encrypted : receive)(connection,
                                                        (struct text){buffer->base, (size_t)size});
}

static void on_written(uv_write_t *write, int status)
{
    struct connection *connection = write->handle->data;
    if (status != 0 || connection->phase == CONNECTION_CLOSED) {
        close_now(connection);
        return;
    }
    buffer_free(&connection->unsent);
    buffer_add(connection_output(connection), buffer_text(&connection->deferred));
    buffer_free(&connection->deferred);
    uv_read_start(&connection->stream, lend_buffer, on_read);
    resume(connection);
}

static void flush_session(struct connection *connection)
{
    if (connection->protocol->flush && connection->phase != CONNECTION_HANDSHAKING)
        connection->protocol->flush(connection->session);
}

/* Returns whether all the output has gone. If not, the rest is on its way or the connection closed.
 */
static bool send_output(struct connection *connection)
{
    struct buffer *output = connection_output(connection);
    if (connection->tls)
        tls_encrypt(connection->tls, output);
    uv_buf_t bytes = uv_buf_init(output->bytes, (unsigned)output->size);
    int sent = output->failed ? UV_ENOMEM
               : output->size ? uv_try_write(&connection->stream, &bytes, 1)
                              : 0;
    struct text rest = text_from(buffer_text(output), sent > 0 ? (size_t)sent : 0);
    buffer_clear(output);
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

static void after_sending(struct connection *connection)
{
    uv_os_fd_t fd;
    if (connection->peer_has_ended && !owes_an_answer(connection)) {
        close_now(connection);
    } else if (connection->phase == CONNECTION_LINGERING && !is_deciding(connection) &&
               uv_fileno((uv_handle_t *)&connection->stream, &fd) == 0) {
        end_tls(connection);
        shutdown(fd, SHUT_WR);
    }
}

/* Without a `cause`, the client has sent plain text. Each kind is logged once a minute. */
static void refuse_tls(struct connection *connection, const char *cause)
{
    const struct server *server = connection->worker->server;
    const char *listener = endpoint_names[connection->endpoint];
    char topic[128];
    struct address address;
    struct address_text peer = {.text = "a local client"};
    if (address_from_socket(&connection->peer.any, &address))
        peer = address_key(&address, 128);
    snprintf(topic, sizeof topic, "tls %s %s", listener, cause ? cause : "");
    bool may_log = rules_may_warn(server->rules, text_of(topic));
    if (may_log && cause)
        server->log("warning: TLS with %s failed on --%s: %s", peer.text, listener, cause);
    else if (may_log)
        server->log("warning: %s sent plain text to --%s, which needs TLS", peer.text, listener);
    if (!cause)
        try_to_send(connection, text_of(connection->protocol->plain_text_refusal));
    counter_add(&connection->worker->counters->bad_requests, 1);
    connection->phase = CONNECTION_LINGERING;
    restart_clock(connection);
    if (send_output(connection))
        after_sending(connection);
}

static void receive_encrypted(struct connection *connection, struct text received)
{
    struct buffer *plain = &connection->worker->decrypted;
    const char *cause = NULL;
    buffer_clear(plain);
    enum tls_state state = tls_decrypt(connection->tls, received, plain, &cause);
    switch (state) {
    case TLS_HANDSHAKING:
        send_output(connection);
        break;
    case TLS_GOT_PLAIN_TEXT:
    case TLS_FAILED:
        refuse_tls(connection, cause);
        break;
    case TLS_OPEN:
    case TLS_PEER_HAS_ENDED:
        connection->phase = CONNECTION_OPEN;
        (plain->size ? receive : serve)(connection, buffer_text(plain));
        if (state == TLS_PEER_HAS_ENDED && connection->unsent.size)
            connection->peer_has_ended = true;
        else if (state == TLS_PEER_HAS_ENDED)
            on_end_of_input(connection);
        break;
    }
}

static void pause_or_go_on(struct connection *connection)
{
    bool must_pause = is_deciding(connection) && connection->unhandled.size > READ_BYTES;
    if (must_pause)
        uv_read_stop(&connection->stream);
    else if (connection->is_paused && !connection->unsent.size)
        uv_read_start(&connection->stream, lend_buffer, on_read);
    connection->is_paused = must_pause;
}

static void keep_for_later(struct connection *connection, struct text rest)
{
    struct buffer *unhandled = &connection->unhandled;
    if (!rest.size || connection->phase != CONNECTION_OPEN) {
        if (unhandled->bytes)
            buffer_free(unhandled);
    } else if (!unhandled->size) {
        buffer_add(unhandled, rest);
    } else if (rest.size < unhandled->size) {
        memmove(unhandled->bytes, rest.bytes, rest.size);
        unhandled->size = rest.size;
    }
}

/* Hands the protocol the bytes that were kept, and then `fresh` ones, for as long as it takes any.
 */
static void serve(struct connection *connection, struct text fresh)
{
    struct buffer *unhandled = &connection->unhandled;
    if (unhandled->size)
        buffer_add(unhandled, fresh);
    struct text rest = unhandled->size ? buffer_text(unhandled) : fresh;
    size_t offered = rest.size;
    bool can_send = !unhandled->failed;
    while (can_send && connection->phase == CONNECTION_OPEN && rest.size) {
        size_t handled = connection->protocol->receive(connection->session, rest);
        if (!handled)
            break;
        rest = text_from(rest, handled);
        can_send =
            connection_output(connection)->size < OUTPUT_MAX_BYTES || send_output(connection);
    }
    if (connection->phase == CONNECTION_CLOSED)
        return;
    if (can_send)
        flush_session(connection);
    if (rest.size < offered || connection->phase == CONNECTION_LINGERING)
        restart_clock(connection);
    if (!unhandled->failed)
        keep_for_later(connection, rest);
    if (can_send && send_output(connection))
        after_sending(connection);
    if (unhandled->failed)
        close_now(connection);
    if (connection->protocol->has_long_pipelines && connection->phase != CONNECTION_CLOSED)
        pause_or_go_on(connection);
}

/* Tasks go on while their client reads nothing, or the requests held behind them would stall.
 */
static void defer_output(struct connection *connection)
{
    struct buffer *output = connection_output(connection);
    flush_session(connection);
    buffer_add(&connection->deferred, buffer_text(output));
    if (output->failed || connection->deferred.failed)
        close_now(connection);
    buffer_clear(output);
}

/* At the cap, the connection that has been quiet longest is closed, so that idle or slow clients
 * cannot lock the others out. False if every connection has a task pending. */
static bool make_room(struct worker *worker)
{
    uint64_t most = server_settings_now(worker->server).max_connections;
    if (worker->counters->connections < max_u64(most / worker->server->worker_count, 1))
        return true;
    counter_add(&worker->counters->shed_connections, 1);
    struct connection *oldest = TAILQ_FIRST(&worker->connections);
    while (oldest && is_deciding(oldest))
        oldest = TAILQ_NEXT(oldest, by_age);
    if (oldest)
        close_now(oldest);
    return oldest;
}

static int open_stream(struct connection *connection, int fd)
{
    if (connection->peer.any.sa_family == AF_UNIX) {
        uv_pipe_init(&connection->worker->loop, &connection->pipe, 0);
        return uv_pipe_open(&connection->pipe, fd);
    }
    uv_tcp_init(&connection->worker->loop, &connection->tcp);
    uv_tcp_nodelay(&connection->tcp, 1);
    int status = uv_tcp_open(&connection->tcp, fd);
    if (status == 0 && connection->protocol->may_stay_idle)
        uv_tcp_keepalive(&connection->tcp, 1, KEEPALIVE_S);
    return status;
}

static bool start_tls(struct connection *connection)
{
    penstock_rules *rules = connection->worker->server->rules;
    struct version_reference reference = rules_acquire(rules, NULL);
    const struct server_settings *settings = server_settings_of(reference.version->ruleset);
    connection->tls =
        tls_new(settings->tls[connection->endpoint].context, connection->protocol->alpn);
    rules_release(rules, reference, NULL);
    return connection->tls;
}

/* Sends the output, and offers the unhandled bytes again. */
static void resume(struct connection *connection)
{
    if (connection->unsent.size) {
        defer_output(connection);
    } else {
        restart_clock(connection);
        serve(connection, TEXT(""));
    }
}

void connection_open(struct worker *worker, const struct accepted_socket *socket)
{
    struct connection *connection =
        make_room(worker) ? calloc(1, sizeof *connection + socket->protocol->session_size) : NULL;
    if (!connection) {
        close(socket->fd);
        return;
    }
    connection->worker = worker;
    connection->protocol = socket->protocol;
    connection->peer = socket->peer;
    connection->endpoint = socket->endpoint;
    connection->phase = socket->has_tls ? CONNECTION_HANDSHAKING : CONNECTION_OPEN;
    connection->since_ms = uv_now(&worker->loop);
    TAILQ_INIT(&connection->tasks);
    connection->on_progress = resume;
    TAILQ_INSERT_TAIL(&worker->connections, connection, by_age);
    worker->counters->connections++;

    int status = open_stream(connection, socket->fd);
    connection->stream.data = connection;
    connection->protocol->open(connection->session, connection);
    if (status != 0)
        close(socket->fd);
    if (status != 0 || (socket->has_tls && !start_tls(connection)) ||
        uv_read_start(&connection->stream, lend_buffer, on_read) != 0)
        close_now(connection);
    else
        serve(connection, TEXT(""));
}

static int64_t longest_silence_ns(const struct connection *connection,
                                  const struct server_settings *settings)
{
    if (connection_is_draining(connection))
        return STOPPING_IDLE_MS * PENSTOCK_MILLISECOND;
    if (connection->phase == CONNECTION_LINGERING)
        return LINGER_MS * PENSTOCK_MILLISECOND;
    const struct protocol *protocol = connection->protocol;
    return protocol->may_stay_idle && protocol->may_stay_idle(connection->session)
               ? PENSTOCK_FOREVER
               : settings->idle_timeout_ns;
}

static void expire(struct connection *connection, const struct server_settings *settings)
{
    const struct worker *worker = connection->worker;
    uint64_t now_ms = uv_now(&worker->loop);
    int64_t age_ns = (int64_t)(now_ms - connection->since_ms) * PENSTOCK_MILLISECOND;
    bool is_past_grace = worker->stop_ms && now_ms - worker->stop_ms > STOP_GRACE_MS;
    bool is_too_slow = age_ns > settings->request_timeout_ns || is_past_grace;
    if (connection->unsent.size || connection->phase == CONNECTION_HANDSHAKING) {
        if (is_too_slow)
            close_now(connection);
    } else if (worker->stop_ms && connection->phase == CONNECTION_OPEN &&
               connection->protocol->drain && connection->protocol->drain(connection->session)) {
        resume(connection);
    } else if (is_deciding(connection)) {
        if (is_past_grace) {
            tasks_end_holds(&connection->tasks);
            if (connection->protocol->has_parallel_requests)
                connection_end(connection); /* Otherwise new ones could keep it open for good. */
        }
    } else if (connection->unhandled.size) {
        if (is_too_slow) {
            connection->protocol->time_out(connection->session);
            resume(connection);
        }
    } else if (is_past_grace || age_ns > longest_silence_ns(connection, settings)) {
        close_now(connection);
    }
}

void connections_expire(struct worker *worker)
{
    struct server_settings settings = server_settings_now(worker->server);
    /* Serving one moves it to the end, so the count says when all have been seen. */
    struct connection *connection = TAILQ_FIRST(&worker->connections);
    for (uint64_t left = worker->counters->connections; left && connection; left--) {
        struct connection *next = TAILQ_NEXT(connection, by_age);
        expire(connection, &settings);
        connection = next;
    }
}
