#include "redis/connection.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"

enum {
    REPLY_MAX_BYTES = 16 << 20
};

void pk_connection_close(struct connection *connection)
{
    if (connection->reader) {
        pk_descriptor_close(connection->fd);
        redisReaderFree(connection->reader);
    }
    if (connection->tls) {
        pk_fork_block();
        SSL_free(connection->tls);
        pk_fork_unblock();
    }
    free(connection->out);
    connection->reader = NULL;
    connection->tls = NULL;
    connection->out = NULL;
    connection->out_size = connection->reply_size = 0;
    connection->send_events = connection->receive_events = 0;
    connection->out_failed = false;
}

bool pk_connection_fail(struct connection *connection, penstock_status status, const char *format,
                        ...)
{
    char cause[300];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    pk_fail(&connection->error, status, "Redis at %s: %s", pk_host_text(&connection->host).text,
            cause);
    pk_connection_close(connection);
    return false;
}

void pk_connection_fail_by_reply(struct connection *connection, const redisReply *reply)
{
    pk_reply_explain(reply, &connection->host, &connection->error);
    pk_connection_close(connection);
}

enum readiness {
    READY,
    TIMED_OUT,
    STORE_CLOSING,
};

static enum readiness await_fd(struct connection *connection, int fd, short events,
                               uint64_t deadline_ns)
{
    struct pollfd fds[] = {{fd, events, 0}, {connection->connector->stop_fd, POLLIN, 0}};
    int64_t left_ns = (int64_t)sub_floored(deadline_ns, clock_ns());
    struct timespec left = {left_ns / PENSTOCK_SECOND, left_ns % PENSTOCK_SECOND};
    if (ppoll(fds, COUNT_OF(fds), &left, NULL) <= 0)
        return TIMED_OUT;
    if (fds[1].revents)
        return STORE_CLOSING;
    atomic_store_explicit(&connection->last_activity_ns, clock_ns(), memory_order_relaxed);
    return READY;
}

static enum readiness await(struct connection *connection, short events, uint64_t deadline_ns)
{
    return await_fd(connection, connection->fd, events, deadline_ns);
}

bool pk_connection_is_readable(struct connection *connection, uint64_t wait_ns)
{
    return await(connection, POLLIN, clock_ns() + wait_ns) == READY;
}

/* For a call to OpenSSL that made no progress: returns the poll events to wait for before trying
 * again, or fails the connection and returns 0. */
static short tls_retry_events(struct connection *connection, int result)
{
    int cause = SSL_get_error(connection->tls, result);
    if (cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE)
        return cause == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
    if (SSL_get_verify_result(connection->tls) != X509_V_OK)
        pk_connection_fail(connection, PENSTOCK_INVALID, "its certificate does not verify: %s",
                           X509_verify_cert_error_string(SSL_get_verify_result(connection->tls)));
    else if (cause == SSL_ERROR_SSL &&
             ERR_GET_REASON(ERR_peek_error()) != SSL_R_UNEXPECTED_EOF_WHILE_READING)
        pk_connection_fail(connection, PENSTOCK_INVALID, "TLS failed: %s", pk_tls_cause());
    else
        pk_connection_fail(connection, PENSTOCK_UNAVAILABLE, "the connection was closed");
    ERR_clear_error();
    return 0;
}

enum direction {
    RECEIVE,
    SEND,
};

/* Moves what it can without waiting, and returns how many bytes that was. If none, it has either
 * set the poll events to wait for, or failed the connection. */
static size_t transfer(struct connection *connection, enum direction direction, char *bytes,
                       size_t size, short *events)
{
    ssize_t moved;
    if (connection->tls) {
        pk_fork_block();
        moved = direction == SEND ? SSL_write(connection->tls, bytes, (int)size)
                                  : SSL_read(connection->tls, bytes, (int)size);
        if (moved <= 0)
            *events = tls_retry_events(connection, (int)moved);
        pk_fork_unblock();
    } else {
        moved = direction == SEND ? send(connection->fd, bytes, size, MSG_NOSIGNAL)
                                  : recv(connection->fd, bytes, size, 0);
        if (moved < 0 && errno == EAGAIN)
            *events = direction == SEND ? POLLOUT : POLLIN;
        else if (moved <= 0)
            pk_connection_fail(connection, PENSTOCK_UNAVAILABLE, "the connection was closed");
    }
    return moved > 0 ? (size_t)moved : 0;
}

bool pk_connection_send(struct connection *connection)
{
    if (connection->out_failed)
        return pk_connection_fail(connection, PENSTOCK_UNAVAILABLE, "we are out of memory");
    size_t done = 0;
    connection->send_events = 0;
    while (connection->reader && done < connection->out_size && !connection->send_events)
        done += transfer(connection, SEND, connection->out + done, connection->out_size - done,
                         &connection->send_events);
    if (connection->reader && done) {
        connection->out_size -= done;
        memmove(connection->out, connection->out + done, connection->out_size);
    }
    return connection->reader;
}

/* The next reply, if all of it has arrived. */
static redisReply *take_reply(struct connection *connection)
{
    for (;;) {
        void *reply;
        char bytes[16 << 10];
        if (redisReaderGetReply(connection->reader, &reply) != REDIS_OK ||
            (!reply && connection->reply_size > REPLY_MAX_BYTES)) {
            pk_connection_fail(connection, PENSTOCK_UNAVAILABLE,
                               "it does not speak Redis's protocol");
            return NULL;
        }
        if (reply) {
            connection->reply_size = 0;
            connection->is_tls_unconfirmed = false;
            return reply;
        }
        size_t size =
            transfer(connection, RECEIVE, bytes, sizeof bytes, &connection->receive_events);
        if (!size)
            return NULL;
        redisReaderFeed(connection->reader, bytes, size);
        connection->reply_size += size;
    }
}

redisReply *pk_connection_receive(struct connection *connection, uint64_t deadline_ns)
{
    while (pk_connection_send(connection)) {
        redisReply *reply = take_reply(connection);
        if (reply || !connection->reader)
            return reply;
        switch (await(connection, (short)(connection->send_events | connection->receive_events),
                      deadline_ns)) {
        case READY:
            break;
        case TIMED_OUT:
            return NULL;
        case STORE_CLOSING:
            pk_connection_fail(connection, PENSTOCK_UNAVAILABLE, "the store is closing");
            break;
        }
    }
    return NULL;
}

redisReply *pk_connection_read(struct connection *connection, uint64_t deadline_ns)
{
    redisReply *reply = pk_connection_receive(connection, deadline_ns);
    if (!reply && connection->reader)
        pk_connection_fail(connection, PENSTOCK_UNAVAILABLE, "it did not answer in time");
    return reply;
}

void pk_connection_add(struct connection *connection, int count, const char **words,
                       const size_t *sizes)
{
    char *command = NULL;
    long long size = redisFormatCommandArgv(&command, count, words, sizes);
    char *out = size > 0 ? realloc(connection->out, connection->out_size + (size_t)size) : NULL;
    if (out) {
        memcpy(out + connection->out_size, command, (size_t)size);
        connection->out = out;
        connection->out_size += (size_t)size;
    }
    connection->out_failed |= !out;
    redisFreeCommand(command);
}

static uint64_t step_deadline_ns(const struct connection *connection)
{
    int64_t usual_ns = max_i64(SETUP_TIMEOUT_NS, connection->connector->config->timeout_ns);
    return clock_ns() +
           (uint64_t)(connection->step_timeout_ns ? connection->step_timeout_ns : usual_ns);
}

redisReply *pk_connection_await_reply(struct connection *connection)
{
    return pk_connection_read(connection, step_deadline_ns(connection));
}

redisReply *pk_connection_call(struct connection *connection, const char **words)
{
    int count = 0;
    while (words[count])
        count++;
    if (connection->reader)
        pk_connection_add(connection, count, words, NULL);
    return pk_connection_await_reply(connection);
}

redisReply *pk_connection_call_for(struct connection *connection, int type, const char **words)
{
    redisReply *reply = pk_connection_call(connection, words);
    if (!reply || reply->type == type)
        return reply;
    /* Redis's error can quote the command's arguments, so it is not passed on for AUTH. */
    if (strcmp(words[0], "AUTH") == 0 && pk_reply_is_wrong_login(reply))
        pk_connection_fail(connection, PENSTOCK_INVALID, "it refused the user or password");
    else
        pk_connection_fail_by_reply(connection, reply);
    freeReplyObject(reply);
    return NULL;
}

/* Returns 0 or an errno. */
static int connect_to(struct connection *connection, const struct addrinfo *address)
{
    connection->fd = pk_descriptor_socket(address->ai_family);
    if (connection->fd < 0)
        return errno;
    int cause = connect(connection->fd, address->ai_addr, address->ai_addrlen) == 0 ? 0 : errno;
    if (cause == EINPROGRESS && await(connection, POLLOUT, step_deadline_ns(connection)) != READY)
        cause = ETIMEDOUT;
    if (cause == EINPROGRESS)
        getsockopt(connection->fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    setsockopt(connection->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (cause) {
        pk_descriptor_close(connection->fd);
        connection->fd = -1;
    }
    return cause;
}

static bool connect_to_any(struct connection *connection, const struct addrinfo *addresses)
{
    int cause = 0;
    for (const struct addrinfo *address = addresses; address && connection->fd < 0;
         address = address->ai_next)
        cause = connect_to(connection, address);
    return connection->fd >= 0 ||
           pk_connection_fail(connection, PENSTOCK_UNAVAILABLE, "%s", pk_errno_text(cause));
}

static bool connect_by_path(struct connection *connection)
{
    struct sockaddr_un path = {.sun_family = AF_UNIX};
    memcpy(path.sun_path, connection->host.name,
           strnlen(connection->host.name, sizeof path.sun_path - 1));
    return connect_to_any(connection, &(struct addrinfo){.ai_family = AF_UNIX,
                                                         .ai_addr = (struct sockaddr *)&path,
                                                         .ai_addrlen = sizeof path});
}

static bool connect_by_name(struct connection *connection)
{
    struct dns_lookup *lookup = pk_connector_take_lookup(connection->connector, &connection->host);
    if (!lookup)
        return pk_connection_fail(connection, PENSTOCK_UNAVAILABLE,
                                  "we lack the resources to resolve its name");
    await_fd(connection, lookup->done_fd, POLLIN, step_deadline_ns(connection));
    if (!lookup->done_ns) {
        pk_connector_keep_lookup(connection->connector, lookup);
        return pk_connection_fail(connection, PENSTOCK_UNAVAILABLE,
                                  "its name was not resolved in time");
    }
    bool connected = lookup->failure ? pk_connection_fail(connection, PENSTOCK_UNAVAILABLE, "%s",
                                                          lookup->failure)
                                     : connect_to_any(connection, lookup->addresses);
    pk_dns_lookup_release(lookup);
    return connected;
}

static bool connect_socket(struct connection *connection)
{
    struct addrinfo *addresses, numeric = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    if (!*connection->host.port)
        return connect_by_path(connection);
    pk_fork_block();
    bool is_numeric =
        getaddrinfo(connection->host.name, connection->host.port, &numeric, &addresses) == 0;
    pk_fork_unblock();
    if (!is_numeric)
        return connect_by_name(connection);
    bool connected = connect_to_any(connection, addresses);
    freeaddrinfo(addresses);
    return connected;
}

/* A server that rejects us sends its reason and closes the connection, so our next write fails.
 * OpenSSL 3.5 would then not read the reason. This callback makes such a write seem to succeed. */
static long ignore_reset_on_write(BIO *bio, int event, const char *bytes, size_t size, int number,
                                  long more, int result, size_t *done)
{
    (void)bio, (void)bytes, (void)number, (void)more;
    if (event != (BIO_CB_WRITE | BIO_CB_RETURN) || result > 0 ||
        (errno != EPIPE && errno != ECONNRESET))
        return result;
    *done = size;
    return 1;
}

/* Needs fork() blocked. */
static bool set_up_tls(struct connection *connection)
{
    const struct redis_config *config = connection->connector->config;
    const char *name = *config->tls_name ? config->tls_name : connection->host.name;
    SSL *tls = connection->tls = pk_connector_new_tls(connection->connector);
    if (!tls || !SSL_set_fd(tls, connection->fd) ||
        (!X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), name) &&
         (!X509_VERIFY_PARAM_set1_host(SSL_get0_param(tls), name, 0) ||
          !SSL_set_tlsext_host_name(tls, name))))
        return pk_connection_fail(connection, PENSTOCK_UNAVAILABLE, "TLS failed: %s",
                                  pk_tls_cause());
    BIO_set_callback_ex(SSL_get_wbio(tls), ignore_reset_on_write);
    ERR_clear_error();
    return true;
}

/* Returns the poll events that the handshake waits for, or 0 once it has succeeded or failed. */
static short continue_handshake(struct connection *connection)
{
    short events = 0;
    pk_fork_block();
    int result = SSL_connect(connection->tls);
    if (result != 1)
        events = tls_retry_events(connection, result);
    pk_fork_unblock();
    return events;
}

static bool start_tls(struct connection *connection)
{
    /* If the last attempt got no reply, a certificate may have been renewed since it was read. The
     * handshake is no proof, as TLS 1.3 reports a rejected certificate only on the next read. */
    if (connection->is_tls_unconfirmed)
        pk_connector_reload_tls(connection->connector);
    connection->is_tls_unconfirmed = true;
    uint64_t deadline_ns = step_deadline_ns(connection);
    pk_fork_block();
    bool is_set_up = set_up_tls(connection);
    pk_fork_unblock();
    for (short events; is_set_up && (events = continue_handshake(connection));)
        if (await(connection, events, deadline_ns) != READY)
            return pk_connection_fail(connection, PENSTOCK_UNAVAILABLE,
                                      "it did not answer the TLS handshake; is this its TLS port?");
    return connection->reader;
}

bool pk_connection_open(struct connection *connection, const struct host *host,
                        const struct login *login)
{
    pk_connection_close(connection);
    connection->host = *host;
    connection->fd = -1;
    connection->reader = redisReaderCreate();
    if (!connection->reader)
        return pk_connection_fail(connection, PENSTOCK_UNAVAILABLE, "we are out of memory");
    if (!connect_socket(connection) ||
        (connection->connector->config->tls && !start_tls(connection)))
        return false;
    if (*login->password)
        freeReplyObject(
            pk_connection_call_for(connection, REDIS_REPLY_STATUS,
                                   (const char *[]){"AUTH", *login->user ? login->user : "default",
                                                    login->password, NULL}));
    return connection->reader;
}

bool pk_connection_open_database(struct connection *connection, const struct host *host)
{
    const struct redis_config *config = connection->connector->config;
    if (pk_connection_open(connection, host, &config->login) && *config->database)
        freeReplyObject(pk_connection_call_for(connection, REDIS_REPLY_STATUS,
                                               (const char *[]){"SELECT", config->database, NULL}));
    return connection->reader;
}
