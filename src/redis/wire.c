#include "redis/wire.h"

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
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"

enum {
    REPLY_MAX_BYTES = 16 << 20
};

void pk_wire_close(struct wire *wire)
{
    if (wire->reader && wire->fd >= 0)
        close(wire->fd);
    if (wire->reader)
        redisReaderFree(wire->reader);
    SSL_free(wire->tls);
    free(wire->out);
    wire->reader = NULL;
    wire->tls = NULL;
    wire->out = NULL;
    wire->out_size = wire->reply_size = 0;
    wire->send_events = wire->receive_events = 0;
    wire->out_failed = false;
}

bool pk_wire_fail(struct wire *wire, penstock_status status, const char *format, ...)
{
    char cause[300];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    pk_fail(&wire->trouble, status, "Redis at %s: %s", pk_host_text(&wire->host).text, cause);
    pk_wire_close(wire);
    return false;
}

bool pk_reply_is(const redisReply *reply, const char *word)
{
    return reply->type == REDIS_REPLY_ERROR && strcspn(reply->str, " ") == strlen(word) &&
           strncmp(reply->str, word, strlen(word)) == 0;
}

bool pk_reply_is_array(const redisReply *reply, size_t least_elements)
{
    return reply->type == REDIS_REPLY_ARRAY && reply->elements >= least_elements;
}

static bool error_has(const redisReply *reply, const char *text)
{
    return pk_reply_is(reply, "ERR") && strstr(reply->str, text);
}

/* Redis says this in place of any first reply, even that to AUTH. */
static bool has_too_many_clients(const redisReply *reply)
{
    return error_has(reply, "max number of clients");
}

/* Before Redis 7 a script could not start with "#!", and before Redis 6 AUTH took no user. */
static bool is_too_old(const redisReply *reply)
{
    return error_has(reply, "unexpected symbol near '#'") ||
           error_has(reply, "wrong number of arguments for 'auth'");
}

/* What is wrong with our set-up, for the errors whose own words do not say; or NULL. */
static const char *wrong_setup_in(const redisReply *reply)
{
    if (pk_reply_is(reply, "NOAUTH"))
        return "it needs a password";
    if (pk_reply_is(reply, "CROSSSLOT") || pk_reply_is(reply, "MOVED"))
        return "it is part of a cluster; write redis+cluster://";
    return is_too_old(reply) ? "it is too old; Penstock needs Redis 7 or later, or Valkey" : NULL;
}

void pk_wire_explain(const struct wire *wire, const redisReply *reply, penstock_error *trouble)
{
    struct host_text host = pk_host_text(&wire->host);
    bool is_our_fault =
        pk_reply_is(reply, "NOPERM") || (pk_reply_is(reply, "ERR") && !has_too_many_clients(reply));
    if (reply->type != REDIS_REPLY_ERROR)
        pk_fail(trouble, PENSTOCK_UNAVAILABLE, "Redis at %s: its reply makes no sense", host.text);
    else if (wrong_setup_in(reply))
        pk_fail(trouble, PENSTOCK_INVALID, "Redis at %s: %s", host.text, wrong_setup_in(reply));
    else
        pk_fail(trouble, is_our_fault ? PENSTOCK_INVALID : PENSTOCK_UNAVAILABLE,
                "Redis at %s: it says %s", host.text, pk_quote(reply->str).text);
}

void pk_wire_fail_by_reply(struct wire *wire, const redisReply *error)
{
    pk_wire_explain(wire, error, &wire->trouble);
    pk_wire_close(wire);
}

enum readiness {
    READY,
    TIMED_OUT,
    STORE_CLOSING,
};

static enum readiness await_fd(struct wire *wire, int fd, short events, uint64_t deadline_ns)
{
    struct pollfd fds[] = {{fd, events, 0}, {wire->dialer->stop_fd, POLLIN, 0}};
    int64_t left_ns = (int64_t)sub_floored(deadline_ns, clock_ns());
    struct timespec left = {left_ns / PENSTOCK_SECOND, left_ns % PENSTOCK_SECOND};
    if (ppoll(fds, COUNT_OF(fds), &left, NULL) <= 0)
        return TIMED_OUT;
    if (fds[1].revents)
        return STORE_CLOSING;
    atomic_store_explicit(&wire->heard_ns, clock_ns(), memory_order_relaxed);
    return READY;
}

static enum readiness await(struct wire *wire, short events, uint64_t deadline_ns)
{
    return await_fd(wire, wire->fd, events, deadline_ns);
}

bool pk_wire_stirs(struct wire *wire, uint64_t wait_ns)
{
    return await(wire, POLLIN, clock_ns() + wait_ns) == READY;
}

/* After a call on the socket or on TLS has returned `result`, which is no progress: the events that
 * make it worth repeating, or 0 if the wire has failed. `usual` is those for a plain socket. */
static short events_for_retry(struct wire *wire, ssize_t result, short usual)
{
    int cause = wire->tls ? SSL_get_error(wire->tls, (int)result) : 0;
    if (cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE)
        return cause == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
    if (!wire->tls && result < 0 && errno == EAGAIN)
        return usual;
    if (wire->tls && SSL_get_verify_result(wire->tls) != X509_V_OK)
        pk_wire_fail(wire, PENSTOCK_INVALID, "its certificate does not verify: %s",
                     X509_verify_cert_error_string(SSL_get_verify_result(wire->tls)));
    else if (cause == SSL_ERROR_SSL &&
             ERR_GET_REASON(ERR_peek_error()) != SSL_R_UNEXPECTED_EOF_WHILE_READING)
        pk_wire_fail(wire, PENSTOCK_INVALID, "TLS failed: %s", pk_tls_cause());
    else
        pk_wire_fail(wire, PENSTOCK_UNAVAILABLE, "the connection was closed");
    ERR_clear_error();
    return 0;
}

bool pk_wire_send(struct wire *wire)
{
    if (wire->out_failed)
        return pk_wire_fail(wire, PENSTOCK_UNAVAILABLE, "we are out of memory");
    size_t done = 0;
    wire->send_events = 0;
    while (wire->reader && done < wire->out_size && !wire->send_events) {
        size_t size = wire->out_size - done;
        ssize_t sent = wire->tls ? SSL_write(wire->tls, wire->out + done, (int)size)
                                 : send(wire->fd, wire->out + done, size, MSG_NOSIGNAL);
        if (sent > 0)
            done += (size_t)sent;
        else
            wire->send_events = events_for_retry(wire, sent, POLLOUT);
    }
    if (wire->reader && done) {
        wire->out_size -= done;
        memmove(wire->out, wire->out + done, wire->out_size);
    }
    return wire->reader;
}

/* The next reply, if all of it has arrived. */
static redisReply *take_reply(struct wire *wire)
{
    for (;;) {
        void *reply;
        char bytes[16 << 10];
        if (redisReaderGetReply(wire->reader, &reply) != REDIS_OK ||
            (!reply && wire->reply_size > REPLY_MAX_BYTES)) {
            pk_wire_fail(wire, PENSTOCK_UNAVAILABLE, "it does not speak Redis's protocol");
            return NULL;
        }
        if (reply) {
            wire->reply_size = 0;
            wire->is_tls_unproven = false;
            return reply;
        }
        ssize_t size = wire->tls ? SSL_read(wire->tls, bytes, sizeof bytes)
                                 : recv(wire->fd, bytes, sizeof bytes, 0);
        if (size <= 0) {
            wire->receive_events = events_for_retry(wire, size, POLLIN);
            return NULL;
        }
        redisReaderFeed(wire->reader, bytes, (size_t)size);
        wire->reply_size += (size_t)size;
    }
}

redisReply *pk_wire_receive(struct wire *wire, uint64_t deadline_ns)
{
    while (pk_wire_send(wire)) {
        redisReply *reply = take_reply(wire);
        if (reply || !wire->reader)
            return reply;
        switch (await(wire, (short)(wire->send_events | wire->receive_events), deadline_ns)) {
        case READY:
            break;
        case TIMED_OUT:
            return NULL;
        case STORE_CLOSING:
            pk_wire_fail(wire, PENSTOCK_UNAVAILABLE, "the store is closing");
            break;
        }
    }
    return NULL;
}

redisReply *pk_wire_read(struct wire *wire, uint64_t deadline_ns)
{
    redisReply *reply = pk_wire_receive(wire, deadline_ns);
    if (!reply && wire->reader)
        pk_wire_fail(wire, PENSTOCK_UNAVAILABLE, "it did not answer in time");
    return reply;
}

void pk_wire_add(struct wire *wire, int count, const char **words, const size_t *sizes)
{
    char *command = NULL;
    long long size = redisFormatCommandArgv(&command, count, words, sizes);
    char *out = size > 0 ? realloc(wire->out, wire->out_size + (size_t)size) : NULL;
    if (out) {
        memcpy(out + wire->out_size, command, (size_t)size);
        wire->out = out;
        wire->out_size += (size_t)size;
    }
    wire->out_failed |= !out;
    redisFreeCommand(command);
}

static uint64_t patient_deadline(const struct wire *wire)
{
    int64_t usual_ns = max_i64(PATIENCE_NS, wire->dialer->config->timeout_ns);
    return clock_ns() + (uint64_t)(wire->patience_ns ? wire->patience_ns : usual_ns);
}

redisReply *pk_wire_await_reply(struct wire *wire)
{
    return pk_wire_read(wire, patient_deadline(wire));
}

redisReply *pk_wire_call(struct wire *wire, const char **words)
{
    int count = 0;
    while (words[count])
        count++;
    if (wire->reader)
        pk_wire_add(wire, count, words, NULL);
    return pk_wire_await_reply(wire);
}

redisReply *pk_wire_ask(struct wire *wire, int type, const char **words)
{
    redisReply *reply = pk_wire_call(wire, words);
    if (!reply || reply->type == type)
        return reply;
    /* An error can quote the command's arguments. */
    if (strcmp(words[0], "AUTH") == 0 && !has_too_many_clients(reply) && !is_too_old(reply) &&
        (pk_reply_is(reply, "WRONGPASS") || pk_reply_is(reply, "ERR")))
        pk_wire_fail(wire, PENSTOCK_INVALID, "it refused the user or password");
    else
        pk_wire_fail_by_reply(wire, reply);
    freeReplyObject(reply);
    return NULL;
}

/* Returns 0 or an errno. */
static int connect_to(struct wire *wire, const struct addrinfo *address)
{
    wire->fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (wire->fd < 0)
        return errno;
    int cause = connect(wire->fd, address->ai_addr, address->ai_addrlen) == 0 ? 0 : errno;
    if (cause == EINPROGRESS && await(wire, POLLOUT, patient_deadline(wire)) != READY)
        cause = ETIMEDOUT;
    if (cause == EINPROGRESS)
        getsockopt(wire->fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    setsockopt(wire->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (cause) {
        close(wire->fd);
        wire->fd = -1;
    }
    return cause;
}

static bool connect_to_any(struct wire *wire, const struct addrinfo *addresses)
{
    int cause = 0;
    for (const struct addrinfo *address = addresses; address && wire->fd < 0;
         address = address->ai_next)
        cause = connect_to(wire, address);
    return wire->fd >= 0 || pk_wire_fail(wire, PENSTOCK_UNAVAILABLE, "%s", strerror(cause));
}

static bool dial_path(struct wire *wire)
{
    struct sockaddr_un path = {.sun_family = AF_UNIX};
    memcpy(path.sun_path, wire->host.name, strnlen(wire->host.name, sizeof path.sun_path - 1));
    return connect_to_any(wire, &(struct addrinfo){.ai_family = AF_UNIX,
                                                   .ai_addr = (struct sockaddr *)&path,
                                                   .ai_addrlen = sizeof path});
}

static bool dial_name(struct wire *wire)
{
    struct lookup *lookup = pk_dialer_take_lookup(wire->dialer, &wire->host);
    if (!lookup)
        return pk_wire_fail(wire, PENSTOCK_UNAVAILABLE,
                            "we lack the resources to resolve its name");
    await_fd(wire, lookup->done_fd, POLLIN, patient_deadline(wire));
    if (!lookup->done_ns) {
        pk_dialer_keep_lookup(wire->dialer, lookup);
        return pk_wire_fail(wire, PENSTOCK_UNAVAILABLE, "its name was not resolved in time");
    }
    bool connected = lookup->failure ? pk_wire_fail(wire, PENSTOCK_UNAVAILABLE, "%s",
                                                    gai_strerror(lookup->failure))
                                     : connect_to_any(wire, lookup->addresses);
    pk_lookup_release(lookup);
    return connected;
}

static bool dial(struct wire *wire)
{
    struct addrinfo *addresses, numeric = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    if (!*wire->host.port)
        return dial_path(wire);
    if (getaddrinfo(wire->host.name, wire->host.port, &numeric, &addresses) != 0)
        return dial_name(wire);
    bool connected = connect_to_any(wire, addresses);
    freeaddrinfo(addresses);
    return connected;
}

/* A peer that has turned us away has left its reason to be read, but OpenSSL 3.5 reads no more
 * after a failed write. So such a write counts as done. */
static long overlook_reset(BIO *bio, int event, const char *bytes, size_t size, int number,
                           long more, int result, size_t *done)
{
    (void)bio, (void)bytes, (void)number, (void)more;
    if (event != (BIO_CB_WRITE | BIO_CB_RETURN) || result > 0 ||
        (errno != EPIPE && errno != ECONNRESET))
        return result;
    *done = size;
    return 1;
}

static bool start_tls(struct wire *wire)
{
    const struct redis_config *config = wire->dialer->config;
    const char *name = *config->tls_name ? config->tls_name : wire->host.name;
    /* The files may have been renewed. In TLS 1.3, a refused certificate shows only on reading. */
    if (wire->is_tls_unproven)
        pk_dialer_reload_tls(wire->dialer);
    wire->is_tls_unproven = true;
    uint64_t deadline_ns = patient_deadline(wire);
    wire->tls = pk_dialer_new_tls(wire->dialer);
    if (!wire->tls || !SSL_set_fd(wire->tls, wire->fd) ||
        (!X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(wire->tls), name) &&
         (!SSL_set1_host(wire->tls, name) || !SSL_set_tlsext_host_name(wire->tls, name))))
        return pk_wire_fail(wire, PENSTOCK_UNAVAILABLE, "TLS failed: %s", pk_tls_cause());
    BIO_set_callback_ex(SSL_get_wbio(wire->tls), overlook_reset);
    ERR_clear_error();
    for (int result; (result = SSL_connect(wire->tls)) != 1;) {
        short events = events_for_retry(wire, result, POLLIN);
        if (!events)
            return false;
        if (await(wire, events, deadline_ns) != READY)
            return pk_wire_fail(wire, PENSTOCK_UNAVAILABLE,
                                "it did not answer the TLS handshake; is this its TLS port?");
    }
    return true;
}

bool pk_wire_open(struct wire *wire, const struct host *host, const struct login *login)
{
    pk_wire_close(wire);
    wire->host = *host;
    wire->fd = -1;
    wire->reader = redisReaderCreate();
    if (!wire->reader)
        return pk_wire_fail(wire, PENSTOCK_UNAVAILABLE, "we are out of memory");
    if (!dial(wire) || (wire->dialer->config->tls && !start_tls(wire)))
        return false;
    if (*login->password)
        freeReplyObject(pk_wire_ask(wire, REDIS_REPLY_STATUS,
                                    (const char *[]){"AUTH", *login->user ? login->user : "default",
                                                     login->password, NULL}));
    return wire->reader;
}
