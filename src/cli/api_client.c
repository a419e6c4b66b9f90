#include "cli/oncall.h"

#include <errno.h>
#include <llhttp.h>
#include <netdb.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "server/settings.h"
#include "json/fields.h"

enum {
    TIMEOUT_S = 10,
    ANSWER_MAX_BYTES = 64 << 20
};

struct reply {
    unsigned status;
    struct buffer body;
    bool is_whole;
};

/* Returns -1 and sets errno on failure. */
static int connect_to(const struct sockaddr *address, socklen_t size)
{
    struct timeval timeout = {.tv_sec = TIMEOUT_S};
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0 &&
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0 &&
        connect(fd, address, size) == 0)
        return fd;
    int cause = errno == EINPROGRESS ? ETIMEDOUT : errno;
    if (fd >= 0)
        close(fd);
    errno = cause;
    return -1;
}

static int connect_by_name(const char *address, const char **cause)
{
    const char *colon = strrchr(address, ':');
    char *host = colon ? strndup(address, (size_t)(colon - address)) : NULL;
    struct addrinfo *found = NULL, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int fd = -1, failure = host ? getaddrinfo(host, colon + 1, &hints, &found) : 0;
    for (const struct addrinfo *each = found; each && fd < 0; each = each->ai_next)
        fd = connect_to(each->ai_addr, each->ai_addrlen);
    *cause = !host     ? "write HOST:PORT or unix:PATH"
             : failure ? gai_strerror(failure)
                       : strerror(errno);
    if (found)
        freeaddrinfo(found);
    free(host);
    return fd;
}

static int open_connection(const char *address, const char **cause)
{
    struct sockaddr_storage socket;
    socklen_t size = endpoint_parse(address, &socket, NULL);
    if (!size)
        return connect_by_name(address, cause);
    int fd = connect_to((struct sockaddr *)&socket, size);
    *cause = strerror(errno);
    return fd;
}

static void add_query(struct buffer *out, json_t *request)
{
    char separator = '?';
    for (void *at = json_object_iter(request); at;
         at = json_object_iter_next(request, at), separator = '&') {
        struct text value = text_in(json_object_iter_value(at));
        buffer_printf(out, "%c%s=", separator, json_object_iter_key(at));
        for (size_t i = 0; i < value.size; i++)
            buffer_printf(out, "%%%02X", (unsigned char)value.bytes[i]);
    }
}

static void write_request(struct buffer *out, const char *route, bool is_get, json_t *request)
{
    struct text token = text_trim(text_bare_line(text_of(getenv("PENSTOCK_API_TOKEN"))));
    struct buffer body = {0};
    buffer_printf(out, "%s /v1/%s", is_get ? "GET" : "POST", route);
    if (is_get)
        add_query(out, request);
    else
        buffer_add_json(&body, json_incref(request));
    buffer_printf(out,
                  " HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: %zu\r\n",
                  body.size);
    if (token.size && !text_has(token, '\n'))
        buffer_printf(out, "Authorization: Bearer %.*s\r\n", (int)token.size, token.bytes);
    buffer_printf(out, "\r\n%s", buffer_string(&body));
    out->failed |= body.failed;
    buffer_free(&body);
}

static int on_body(llhttp_t *parser, const char *bytes, size_t size)
{
    struct buffer *body = &((struct reply *)parser->data)->body;
    buffer_add(body, (struct text){bytes, size});
    return body->size > ANSWER_MAX_BYTES ? -1 : 0;
}

static int on_end(llhttp_t *parser)
{
    struct reply *answer = parser->data;
    answer->status = parser->status_code;
    answer->is_whole = true;
    return 0;
}

/* Returns the cause of a failure, or NULL. */
static const char *exchange(int fd, struct text request, struct reply *answer)
{
    static const llhttp_settings_t settings = {.on_body = on_body, .on_message_complete = on_end};
    llhttp_t parser;
    llhttp_init(&parser, HTTP_RESPONSE, &settings);
    parser.data = answer;
    if (send(fd, request.bytes, request.size, MSG_NOSIGNAL) != (ssize_t)request.size)
        return "it did not take the request";
    for (char bytes[16 << 10]; !answer->is_whole;) {
        ssize_t size = recv(fd, bytes, sizeof bytes, 0);
        if (size <= 0)
            return size && errno == EAGAIN ? "it did not answer in time"
                                           : "it closed the connection";
        if (llhttp_execute(&parser, bytes, (size_t)size) != HPE_OK)
            return "it does not speak HTTP";
    }
    return NULL;
}

static json_t *read_answer(const char *address, const struct reply *answer, penstock_error *error)
{
    json_t *json = parse_body(buffer_text(&answer->body), NULL);
    if (answer->status == 200 && json_is_object(json))
        return json;
    struct buffer detail = {0};
    buffer_add_printable(&detail, text_in(member(json, "detail")));
    if (answer->status == 401)
        pk_fail(error, PENSTOCK_INVALID, "the server at %s needs its token in PENSTOCK_API_TOKEN",
                pk_quote(address).text);
    else if (detail.size && (answer->status == 400 || answer->status == 503))
        pk_fail(error, PENSTOCK_UNAVAILABLE, "%s", buffer_string(&detail));
    else
        pk_fail(error, PENSTOCK_UNAVAILABLE,
                "%s is not the API of Penstock 1.1 or later, which is "
                "on port 4291 by default",
                pk_quote(address).text);
    buffer_free(&detail);
    json_decref(json);
    return NULL;
}

json_t *api_call(const char *address, const char *route, bool is_get, json_t *request,
                 penstock_error *error)
{
    struct buffer plain = {0}, out = {0};
    struct reply answer = {0};
    struct text url = text_of(address), scheme = TEXT("http://"),
                rest = text_from(url, scheme.size);
    buffer_add(&plain, text_starts_with(url, scheme) ? text_cut(&rest, '/') : url);
    write_request(&out, route, is_get, request);
    const char *cause = "out of memory";
    int fd = plain.failed || out.failed ? -1 : open_connection(buffer_string(&plain), &cause);
    if (fd >= 0) {
        cause = exchange(fd, buffer_text(&out), &answer);
        close(fd);
    }
    if (cause)
        pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot reach the server at %s: %s",
                pk_quote(address).text, cause);
    json_t *json = cause ? NULL : read_answer(address, &answer, error);
    buffer_free(&plain);
    buffer_free(&out);
    buffer_free(&answer.body);
    return json;
}
