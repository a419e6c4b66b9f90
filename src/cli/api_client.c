#include "cli/oncall.h"

#include <stdlib.h>
#include <sys/un.h>

#include "server/events/libcurl.h"
#include "json/fields.h"

enum {
    TIMEOUT_S = 10,
    ANSWER_MAX_BYTES = 64 << 20
};

struct call {
    struct buffer url, body, authorization; /* a GET has no body */
    struct buffer destination;              /* a socket's path, or as CURLOPT_CONNECT_TO takes it */
    bool is_unix;
    struct text https_host; /* with any port; empty without TLS */
    char failure[CURL_ERROR_SIZE];
    long status;
    struct buffer answer, cause;
};

/* It takes the forms that the server's --api takes, a host's name, and an http or https URL. */
static bool set_destination(struct call *call, struct text address)
{
    if (text_starts_with(address, TEXT("https://"))) {
        call->https_host = webhook_host(address);
        return call->https_host.size;
    }
    if (text_starts_with(address, TEXT("http://"))) {
        address = text_from(address, strlen("http://"));
        address.size = text_find(address, '/');
    }
    call->is_unix = text_starts_with(address, TEXT("unix:"));
    if (call->is_unix) {
        buffer_add(&call->destination, text_from(address, strlen("unix:")));
        return call->destination.size < sizeof((struct sockaddr_un){0}.sun_path) &&
               call->destination.size;
    }
    const char *colon = memrchr(address.bytes, ':', address.size);
    struct text host = {address.bytes, colon ? (size_t)(colon - address.bytes) : 0};
    uint64_t port = 0;
    bool ok = text_to_u64(text_from(address, host.size + !!colon), &port) && port <= UINT16_MAX;
    if (!host.size || text_equal_nocase(host, TEXT("localhost")))
        host = TEXT("127.0.0.1");
    bool is_bare_ipv6 = text_has(host, ':') && host.bytes[0] != '[';
    buffer_printf(&call->destination, is_bare_ipv6 ? "::[%.*s]:%d" : "::%.*s:%d", (int)host.size,
                  host.bytes, (int)port);
    return ok;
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

/* Without TLS the host is localhost, the one name that a server without a token answers to. */
static void set_request(struct call *call, const char *route, bool is_get, json_t *request)
{
    struct text token = text_trim(text_bare_line(text_of(getenv("PENSTOCK_API_TOKEN"))));
    buffer_add(&call->url, call->https_host.size ? TEXT("https://") : TEXT("http://localhost"));
    buffer_add(&call->url, call->https_host);
    buffer_printf(&call->url, "/v1/%s", route);
    if (is_get)
        add_query(&call->url, request);
    else
        buffer_add_json(&call->body, json_incref(request));
    if (token.size && !text_has(token, '\n'))
        buffer_printf(&call->authorization, "Authorization: Bearer %.*s", (int)token.size,
                      token.bytes);
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context)
{
    struct buffer *answer = context;
    buffer_add(answer, (struct text){bytes, size * count});
    return answer->failed || answer->size > ANSWER_MAX_BYTES ? 0 : size * count;
}

static const char *cause_of(CURLcode code, long os_errno)
{
    if (code == CURLE_COULDNT_CONNECT && os_errno)
        return strerror((int)os_errno);
    if (code == CURLE_OPERATION_TIMEDOUT)
        return "it did not answer in time";
    if (code == CURLE_GOT_NOTHING || code == CURLE_RECV_ERROR || code == CURLE_PARTIAL_FILE)
        return "it closed the connection";
    if (code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_WEIRD_SERVER_REPLY)
        return "it does not speak HTTP";
    return code == CURLE_SEND_ERROR    ? "it did not take the request"
           : code == CURLE_WRITE_ERROR ? "its answer is too large"
                                       : libcurl.easy_strerror(code);
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static CURLcode set_up_tls(CURL *easy)
{
    const char *ca = variable("PENSTOCK_API_TLS_CA");
    if (ca)
        libcurl.easy_setopt(easy, CURLOPT_CAPATH, NULL);
    CURLcode code = ca ? libcurl.easy_setopt(easy, CURLOPT_CAINFO, ca) : CURLE_OK;
    code =
        code ? code : libcurl.easy_setopt(easy, CURLOPT_SSLCERT, variable("PENSTOCK_API_TLS_CERT"));
    code =
        code ? code : libcurl.easy_setopt(easy, CURLOPT_SSLKEY, variable("PENSTOCK_API_TLS_KEY"));
    return code ? code
                : libcurl.easy_setopt(easy, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
}

static CURLcode set_route(CURL *easy, struct call *call, struct curl_slist *host_and_port)
{
    if (call->https_host.size)
        return set_up_tls(easy);
    return call->is_unix ? libcurl.easy_setopt(easy, CURLOPT_UNIX_SOCKET_PATH,
                                               buffer_string(&call->destination))
                         : libcurl.easy_setopt(easy, CURLOPT_CONNECT_TO, host_and_port);
}

/* What to do about a failure over TLS, or NULL if TLS is not its cause. */
static const char *tls_remedy(const struct call *call, CURLcode code)
{
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        return "use a name in its certificate, and give its CA's file in PENSTOCK_API_TLS_CA";
    if (code == CURLE_SSL_CONNECT_ERROR)
        return "check that its API has TLS";
    bool is_cut_off = code == CURLE_RECV_ERROR || code == CURLE_SEND_ERROR;
    return code == CURLE_SSL_CERTPROBLEM || (call->https_host.size && is_cut_off)
               ? "give a client certificate that it accepts in PENSTOCK_API_TLS_CERT and "
                 "PENSTOCK_API_TLS_KEY"
               : NULL;
}

static const char *describe_failure(struct call *call, CURLcode code, long os_errno)
{
    const char *remedy = tls_remedy(call, code);
    if (!remedy)
        return cause_of(code, os_errno);
    buffer_add_printable(&call->cause, text_of(call->failure));
    buffer_printf(&call->cause, "; %s", remedy);
    return buffer_string(&call->cause);
}

/* Returns the cause of a failure, or NULL. No proxy or redirect may take the token elsewhere. */
static const char *perform(struct call *call)
{
    struct curl_slist authorization = {call->authorization.bytes, NULL};
    struct curl_slist host_and_port = {call->destination.bytes, NULL};
    bool has_memory = !(call->url.failed || call->body.failed || call->authorization.failed ||
                        call->destination.failed);
    CURL *easy = has_memory ? libcurl.easy_init() : NULL;
    if (!easy)
        return "out of memory";
    libcurl.easy_setopt(easy, CURLOPT_URL, buffer_string(&call->url));
    libcurl.easy_setopt(easy, CURLOPT_HTTPHEADER, authorization.data ? &authorization : NULL);
    if (call->body.size)
        libcurl.easy_setopt(easy, CURLOPT_POSTFIELDS, buffer_string(&call->body));
    libcurl.easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    libcurl.easy_setopt(easy, CURLOPT_WRITEDATA, &call->answer);
    libcurl.easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, (long)TIMEOUT_S);
    libcurl.easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, (long)TIMEOUT_S);
    libcurl.easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, 1L);
    libcurl.easy_setopt(easy, CURLOPT_ERRORBUFFER, call->failure);
    CURLcode code = set_route(easy, call, &host_and_port);
    code = code ? code : libcurl.easy_setopt(easy, CURLOPT_PROXY, "");
    code = code ? code : libcurl.easy_perform(easy);
    long os_errno = 0;
    libcurl.easy_getinfo(easy, CURLINFO_OS_ERRNO, &os_errno);
    libcurl.easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &call->status);
    libcurl.easy_cleanup(easy);
    return code ? describe_failure(call, code, os_errno) : NULL;
}

static json_t *read_answer(const char *address, const struct call *call, penstock_error *error)
{
    json_t *json = parse_body(buffer_text(&call->answer), NULL);
    if (call->status == 200 && json_is_object(json))
        return json;
    struct buffer detail = {0};
    buffer_add_printable(&detail, text_in(member(json, "detail")));
    if (call->status == 401)
        pk_fail(error, PENSTOCK_INVALID, "the server at %s needs its token in PENSTOCK_API_TOKEN",
                pk_quote(address).text);
    else if (detail.size && (call->status == 400 || call->status == 503))
        pk_fail(error, PENSTOCK_UNAVAILABLE, "%s", buffer_string(&detail));
    else
        pk_fail(error, PENSTOCK_UNAVAILABLE,
                "%s is not the API of Penstock, which is on port 4291 by default",
                pk_quote(address).text);
    buffer_free(&detail);
    json_decref(json);
    return NULL;
}

json_t *api_call(const char *address, const char *route, bool is_get, json_t *request,
                 penstock_error *error)
{
    struct call call = {0};
    const char *cause =
        set_destination(&call, text_of(address)) ? libcurl_load() : "write HOST:PORT or unix:PATH";
    set_request(&call, route, is_get, request);
    cause = cause ? cause : perform(&call);
    if (cause)
        pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot reach the server at %s: %s",
                pk_quote(address).text, cause);
    json_t *json = cause ? NULL : read_answer(address, &call, error);
    buffer_free(&call.url);
    buffer_free(&call.body);
    buffer_free(&call.authorization);
    buffer_free(&call.destination);
    buffer_free(&call.answer);
    buffer_free(&call.cause);
    return json;
}
