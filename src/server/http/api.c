/* The API's routes, and who may use them. docs/openapi.json describes them. */
#include "server/http/api.h"
#include "base/numbers.h"
#include "server/http/session.h"

enum handler {
    DECIDE,
    EXPLAIN,
    ON_CALL,
    USAGE,
    ENVOY_CALL,
    ENVOY_HEALTH,
    METRICS,
    HEALTH,
    PAGE,
};

static const struct route {
    const char *method, *path;
    enum handler handler;
    penstock_operation operation;
    enum oncall_command command;
} routes[] = {
    {"POST", "/v1/take", DECIDE, .operation = PENSTOCK_TAKE},
    {"POST", "/v1/peek", DECIDE, .operation = PENSTOCK_PEEK},
    {"POST", "/v1/charge", DECIDE, .operation = PENSTOCK_CHARGE},
    {"POST", "/v1/refund", DECIDE, .operation = PENSTOCK_REFUND},
    {"POST", "/v1/ban", DECIDE, .operation = PENSTOCK_BAN},
    {"POST", "/v1/reset", DECIDE, .operation = PENSTOCK_RESET},
    {"POST", "/v1/release", DECIDE, .operation = PENSTOCK_RELEASE},
    {"POST", "/v1/renew", DECIDE, .operation = PENSTOCK_RENEW},
    {"POST", "/v1/explain", EXPLAIN, .operation = PENSTOCK_PEEK},
    {"GET", "/v1/top", ON_CALL, .command = ONCALL_TOP},
    {"GET", "/v1/bans", ON_CALL, .command = ONCALL_BANS},
    {"GET", "/v1/grants", ON_CALL, .command = ONCALL_GRANTS},
    {"GET", "/v1/usage", .handler = USAGE},
    {"POST", "/v1/status", ON_CALL, .command = ONCALL_STATUS},
    {"POST", "/v1/unban", ON_CALL, .command = ONCALL_UNBAN},
    {"POST", "/v1/grant", ON_CALL, .command = ONCALL_GRANT},
    {"POST", "/json", .handler = ENVOY_CALL},
    {"GET", "/healthcheck", .handler = ENVOY_HEALTH},
    {"GET", "/metrics", .handler = METRICS},
    {"GET", "/healthz", .handler = HEALTH},
};

static const struct route page_route = {"GET", .handler = PAGE};

static const struct route *find_route(struct text target)
{
    target.size = text_find(target, '?');
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        if (text_equal(target, text_of(routes[i].path)))
            return &routes[i];
    return page_has_file(target) ? &page_route : NULL;
}

static const char *list_routes(struct buffer *list)
{
    buffer_clear(list);
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        buffer_printf(list, "%s%s %s", i ? ", " : "the routes are ", routes[i].method,
                      routes[i].path);
    return buffer_string(list);
}

static bool has_token(const penstock_request *request, const struct server *server)
{
    struct text given = http_header(request, TEXT("Authorization"));
    return text_equal_nocase(text_cut_word(&given), TEXT("Bearer")) &&
           server_has_token(server, text_trim(given));
}

/* A browser sends Origin with every POST that a page makes, and with every GET whose answer another
 * site's page could read. A page that has pointed its own name at this machine gets past that, but
 * still sends that name as Host. */
static bool may_be_from_another_site(const penstock_request *request, bool has_tls,
                                     struct buffer *host)
{
    struct address address;
    struct text origin = http_header(request, TEXT("Origin"));
    struct text scheme = has_tls ? TEXT("https://") : TEXT("http://");
    bool is_own = text_starts_with(origin, scheme) && request->host.size &&
                  text_equal(text_from(origin, scheme.size), text_from_public(request->host));
    buffer_clear(host);
    host_normalized(host, text_from_public(request->host));
    return (origin.bytes && !is_own) ||
           (host->size && !text_equal(buffer_text(host), TEXT("localhost")) &&
            !address_parse(buffer_text(host), &address));
}

static bool needs_token(const struct route *route)
{
    return route->handler == DECIDE || route->handler == EXPLAIN || route->handler == ON_CALL ||
           route->handler == USAGE || route->handler == ENVOY_CALL;
}

static void refuse_with_header(struct http_session *session, unsigned status, const char *name,
                               const char *value, const char *detail)
{
    struct buffer *out = connection_output(session->connection);
    http_begin(out, status);
    buffer_printf(out, "%s: %s\r\n", name, value);
    http_end_with_problem(out, http_session_framing(session), status, detail);
    http_session_answered(session);
}

/* The request's route, or NULL if the request has been refused. */
static const struct route *admit(struct http_session *session, const penstock_request *request)
{
    struct worker *worker = session->connection->worker;
    const char *token = worker->server->token;
    const struct route *route = find_route(text_from_public(request->target));
    struct text method = session->framing.is_head ? TEXT("GET") : text_from_public(request->method);
    if (!token && request->peer->sa_family != AF_UNIX &&
        may_be_from_another_site(request, session->connection->tls, &worker->scratch))
        http_session_refuse(
            session, 403,
            "without PENSTOCK_API_TOKEN the API takes no request that has another site's "
            "Origin, or a Host other than localhost or an address");
    else if (!route)
        http_session_refuse(session, 404, list_routes(&worker->scratch));
    else if (token && needs_token(route) && !has_token(request, worker->server))
        refuse_with_header(session, 401, "WWW-Authenticate", "Bearer",
                           "send the API's token as Authorization: Bearer TOKEN");
    else if (!text_equal(text_of(route->method), method))
        refuse_with_header(session, 405, "Allow", route->method, list_routes(&worker->scratch));
    else
        return route;
    return NULL;
}

static void write_answer(struct http_session *session, const struct evaluation *evaluation,
                         const struct address *client)
{
    api_write_answer(connection_output(session->connection), http_session_framing(session),
                     evaluation, client, &session->connection->worker->scratch);
    http_session_answered(session);
}

static void on_decided(void *session, penstock_transaction *transaction)
{
    write_answer(session, &transaction->evaluation, NULL);
}

static void on_explained(void *session, penstock_transaction *transaction)
{
    write_answer(session, &transaction->evaluation, &transaction->client);
}

static void decide(struct http_session *session, const struct route *route, struct text body)
{
    bool explains = route->handler == EXPLAIN;
    penstock_rules *rules = session->connection->worker->server->rules;
    struct task *task =
        task_new(session->connection, explains ? on_explained : on_decided, session);
    penstock_transaction *transaction = task ? transaction_begin(rules, task_wake, task) : NULL;
    penstock_error error;
    if (transaction && (explains ? api_read_request(body, transaction, &error)
                                 : api_read_checks(body, route->operation, transaction, &error))) {
        task_run(task, transaction);
        return;
    }
    http_session_refuse(session, transaction ? 400 : 503,
                        transaction ? error.message : "out of memory");
    penstock_transaction_finish(transaction, NULL);
    if (task)
        task_cancel(task);
}

static void handle(struct http_session *session, penstock_request *request, struct text body)
{
    struct worker *worker = session->connection->worker;
    const struct route *route = admit(session, request);
    if (!route)
        return;
    struct text target = text_from_public(request->target), path = text_cut(&target, '?');
    body = text_without_mark(body);
    buffer_clear(&worker->scratch);
    switch (route->handler) {
    case DECIDE:
    case EXPLAIN:
        if (route->operation == PENSTOCK_BAN && api_names_one_client(body))
            api_run_command(session, ONCALL_BAN, body);
        else if (route->operation == PENSTOCK_RESET && api_names_one_client(body))
            api_run_command(session, ONCALL_RESET, body);
        else
            decide(session, route, body);
        break;
    case ON_CALL:
        api_run_command(session, route->command, oncall_only_lists(route->command) ? target : body);
        break;
    case USAGE:
        api_run_usage(session, target);
        break;
    case ENVOY_CALL:
        api_call_envoy((struct api_session *)session, body);
        break;
    case ENVOY_HEALTH:
        buffer_add(&worker->scratch, TEXT("OK"));
        http_session_answer(session, TEXT("text/plain"), &worker->scratch);
        break;
    case METRICS:
        api_run_metrics(session);
        break;
    case HEALTH:
        /* A server whose store is away still answers 200, so it stays in its load balancer. */
        api_write_health(&worker->scratch, worker->server,
                         !worker->server->token || has_token(request, worker->server));
        http_session_answer(session, TEXT("application/json"), &worker->scratch);
        break;
    case PAGE:
        page_write_file(connection_output(session->connection), http_session_framing(session),
                        path);
        http_session_answered(session);
        break;
    }
}

static void open_session(void *session, struct connection *connection)
{
    http_session_open(session, connection, handle, true);
}

static void close_session(void *context)
{
    struct api_session *session = context;
    envoy_call_free(&session->call, false);
    http_session_close(&session->http);
}

const struct protocol http_api_protocol = {
    .session_size = sizeof(struct api_session),
    .alpn = "http/1.1",
    .plain_text_refusal = HTTP_PLAIN_TEXT_REFUSAL,
    .open = open_session,
    .receive = http_session_receive,
    .time_out = http_session_time_out,
    .close = close_session,
};
