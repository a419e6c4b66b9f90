/* Describing a request to the engine, which reads it from where nginx keeps it. The rules see it as
 * the client sent it, whatever rewrite and error_page have made of it since. */
#include "ngx_penstock.h"

struct reader {
    ngx_http_request_t *request;
    const struct instance *instance;
    const ngx_list_t *headers;
    const ngx_list_part_t *header_part; /* the one that the cursor is an index into */
};

static bool is_named(ngx_str_t name, penstock_text wanted)
{
    return name.len == wanted.size && ngx_memcmp(name.data, wanted.bytes, wanted.size) == 0;
}

static bool find_header(void *context, penstock_text name, size_t *cursor, penstock_text *value)
{
    struct reader *reader = context;
    if (!*cursor)
        reader->header_part = &reader->headers->part;
    for (; reader->header_part; reader->header_part = reader->header_part->next, *cursor = 0) {
        while (*cursor < reader->header_part->nelts) {
            const ngx_table_elt_t *header =
                (ngx_table_elt_t *)reader->header_part->elts + (*cursor)++;
            if (header->key.len == name.size &&
                ngx_strncasecmp(header->key.data, (u_char *)name.bytes, name.size) == 0) {
                *value = ngx_penstock_text(header->value);
                return true;
            }
        }
    }
    return false;
}

/* HTTP/2 and HTTP/3 send :authority in place of Host, and nginx may keep that out of the list. */
static bool find_request_header(void *context, penstock_text name, size_t *cursor,
                                penstock_text *value)
{
    const ngx_http_request_t *r = ((struct reader *)context)->request;
    if (r->headers_in.host || r->http_version < NGX_HTTP_VERSION_20 || !r->host_end ||
        !is_named((ngx_str_t)ngx_string("host"), name))
        return find_header(context, name, cursor, value);
    *value = (penstock_text){(const char *)r->host_start, (size_t)(r->host_end - r->host_start)};
    return !(*cursor)++;
}

static bool find_variable(void *context, penstock_text name, size_t *cursor, penstock_text *value)
{
    const struct reader *reader = context;
    const struct instance_variable *variables = reader->instance->variables.elts;
    while (*cursor < reader->instance->variables.nelts) {
        const struct instance_variable *variable = &variables[(*cursor)++];
        if (!is_named(variable->name, name))
            continue;
        const ngx_http_variable_value_t *found =
            ngx_http_get_flushed_variable(reader->request, variable->index);
        if (!found || found->not_found)
            return false;
        *value = (penstock_text){(const char *)found->data, found->len};
        return true;
    }
    return false;
}

/* error_page turns the method into GET, but leaves the request line alone. */
static ngx_str_t method_as_sent(const ngx_http_request_t *r)
{
    u_char *line = r->request_line.data;
    u_char *space = r->internal && line ? ngx_strlchr(line, line + r->request_line.len, ' ') : NULL;
    return space ? (ngx_str_t){(size_t)(space - line), line} : r->method_name;
}

/* The same as $host. */
static ngx_str_t host_of(ngx_http_request_t *r)
{
    const ngx_http_core_srv_conf_t *server = ngx_http_get_module_srv_conf(r, ngx_http_core_module);
    return r->headers_in.server.len ? r->headers_in.server : server->server_name;
}

/* The other end of the connection, whatever realip has read from a header. An address that realip
 * has from the PROXY protocol does count: such a proxy passes the client's headers on untouched. */
static penstock_text peer_of(ngx_http_request_t *r, const struct instance *instance)
{
    const ngx_connection_t *connection = r->connection;
    ngx_str_t peer = connection->addr_text;
    if (!connection->proxy_protocol ||
        !is_named(connection->proxy_protocol->src_addr, ngx_penstock_text(peer))) {
        const ngx_http_variable_value_t *own =
            ngx_http_get_indexed_variable(r, instance->peer_index);
        peer = own && !own->not_found ? (ngx_str_t){own->len, own->data} : peer;
    }
    bool is_unix =
        peer.len >= ngx_strlen("unix:") && !ngx_strncmp(peer.data, "unix:", ngx_strlen("unix:"));
    return is_unix ? (penstock_text){0} : ngx_penstock_text(peer);
}

static penstock_request describe(ngx_http_request_t *r, const struct instance *instance,
                                 struct reader *reader)
{
    *reader = (struct reader){r, instance, .headers = &r->headers_in.headers};
    penstock_request request = {.method = ngx_penstock_text(method_as_sent(r)),
                                .host = ngx_penstock_text(host_of(r)),
                                .target = ngx_penstock_text(r->unparsed_uri),
                                .peer = r->connection->sockaddr,
                                .forwarding = PENSTOCK_FORWARDING_NONE,
                                .flags = instance->auto_text ? 0
                                                             : PENSTOCK_REQUEST_DEFERS_SLOT |
                                                                   PENSTOCK_REQUEST_OFFERS_BODY,
                                .find_header = find_request_header,
                                .find_variable = find_variable,
                                .context = reader};
    if (instance->names_proxies) {
        request.peer = NULL;
        request.peer_text = peer_of(r, instance);
        request.forwarding = PENSTOCK_FORWARDING_CLIENT;
    }
    return request;
}

penstock_transaction *ngx_penstock_start(ngx_http_request_t *r, const struct instance *instance,
                                         struct wakeup *wakeup)
{
    struct reader reader;
    penstock_request request = describe(r, instance, &reader);
    return penstock_rules_start(instance->rules, &request, ngx_penstock_wake, wakeup);
}

void ngx_penstock_end_body(ngx_http_request_t *r, const struct decision *decision)
{
    struct reader reader;
    penstock_request request = describe(r, decision->instance, &reader);
    penstock_transaction_end_body(decision->transaction, &request);
}

/* The upstream's own headers are still there after proxy_hide_header. */
static bool find_response_header(void *context, penstock_text name, size_t *cursor,
                                 penstock_text *value)
{
    struct reader *reader = context;
    const ngx_http_request_t *r = reader->request;
    const ngx_list_t *lists[] = {&r->headers_out.headers, &r->headers_out.trailers,
                                 r->upstream ? &r->upstream->headers_in.headers : NULL};
    while (*cursor < sizeof lists / sizeof(ngx_list_t *)) {
        reader->headers = lists[(*cursor)++];
        if (reader->headers && find_header(reader, name, &(size_t){0}, value))
            return true;
    }
    return false;
}

void ngx_penstock_settle(ngx_http_request_t *r, const struct decision *decision)
{
    penstock_transaction_settle(
        decision->transaction,
        &(penstock_response){.status = (unsigned)r->headers_out.status,
                             .find_header = find_response_header,
                             .find_variable = find_variable,
                             .context =
                                 &(struct reader){.request = r, .instance = decision->instance}});
}
