/* The API's routes, and who may use them. docs/openapi.json describes them. */
#include "base/numbers.h"
#include "server/http/api_json.h"
#include "server/http/protocols.h"
#include "server/http/session.h"
#include "server/metrics.h"

enum action {
    DECIDE,
    EXPLAIN,
    METRICS,
    HEALTH,
};

static const struct route {
    const char *method, *path;
    enum action action;
    penstock_operation operation;
} routes[] = {
    {"POST", "/v1/take", DECIDE, PENSTOCK_TAKE},
    {"POST", "/v1/peek", DECIDE, PENSTOCK_PEEK},
    {"POST", "/v1/charge", DECIDE, PENSTOCK_CHARGE},
    {"POST", "/v1/refund", DECIDE, PENSTOCK_REFUND},
    {"POST", "/v1/ban", DECIDE, PENSTOCK_BAN},
    {"POST", "/v1/reset", DECIDE, PENSTOCK_RESET},
    {"POST", "/v1/release", DECIDE, PENSTOCK_RELEASE},
    {"POST", "/v1/renew", DECIDE, PENSTOCK_RENEW},
    {"POST", "/v1/explain", EXPLAIN, PENSTOCK_PEEK},
    {"GET", "/metrics", METRICS, PENSTOCK_PEEK},
    {"GET", "/healthz", HEALTH, PENSTOCK_PEEK},
};

static const struct route *find_route(struct text target)
{
    target.size = text_find(target, '?');
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        if (text_equal(target, text_of(routes[i].path)))
            return &routes[i];
    return NULL;
}

static const char *list_routes(struct buffer *list)
{
    buffer_clear(list);
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        buffer_printf(list, "%s%s %s", i ? ", " : "the routes are ", routes[i].method,
                      routes[i].path);
    return buffer_string(list);
}

/* Takes the same time wherever a guess goes wrong. */
static bool has_token(const penstock_request *request, struct text token)
{
    struct text given = http_header(request, TEXT("Authorization"));
    if (!text_equal_nocase(text_cut_word(&given), TEXT("Bearer")))
        return false;
    given = text_trim(given);
    size_t difference = given.size ^ token.size;
    for (size_t i = 0; i < given.size; i++)
        difference |= (unsigned char)(given.bytes[i] ^ token.bytes[i % token.size]);
    return difference == 0;
}

/* A browser sends Origin with every POST that a page makes. A page that has pointed its own name at
 * this machine gets past that for a GET, but still sends that name as Host. */
static bool may_be_from_a_page(const penstock_request *request, struct buffer *host)
{
    struct address address;
    buffer_clear(host);
    host_normalized(host, text_from_public(request->host));
    return http_header(request, TEXT("Origin")).bytes ||
           (host->size && !text_equal(buffer_text(host), TEXT("localhost")) &&
            !address_parse(buffer_text(host), &address));
}

static bool needs_token(const struct route *route)
{
    return route->action == DECIDE || route->action == EXPLAIN;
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
        may_be_from_a_page(request, &worker->scratch))
        http_session_refuse(session, 403,
                            "without PENSTOCK_API_TOKEN the API takes no request that has an "
                            "Origin, or a Host other than localhost or an address");
    else if (!route)
        http_session_refuse(session, 404, list_routes(&worker->scratch));
    else if (token && needs_token(route) && !has_token(request, text_of(token)))
        refuse_with_header(session, 401, "WWW-Authenticate", "Bearer",
                           "send the API's token as Authorization: Bearer TOKEN");
    else if (!text_equal(text_of(route->method), method))
        refuse_with_header(session, 405, "Allow", route->method, list_routes(&worker->scratch));
    else
        return route;
    return NULL;
}

static void answer_with_body(struct http_session *session, struct text type,
                             const struct buffer *body)
{
    struct buffer *out = connection_output(session->connection);
    if (body->failed) {
        http_session_refuse(session, 503, "out of memory");
        return;
    }
    http_begin(out, 200);
    http_end(out, http_session_framing(session), type, buffer_text(body));
    http_session_answered(session);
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
    bool explains = route->action == EXPLAIN;
    penstock_rules *rules = session->connection->worker->server->rules;
    struct decision *decision =
        decision_new(session->connection, explains ? on_explained : on_decided, session);
    penstock_transaction *transaction =
        decision ? transaction_begin(rules, decision_wake, decision) : NULL;
    penstock_error error;
    if (transaction && (explains ? api_read_request(body, transaction, &error)
                                 : api_read_checks(body, route->operation, transaction, &error))) {
        decision_run(decision, transaction);
        return;
    }
    http_session_refuse(session, transaction ? 400 : 503,
                        transaction ? error.message : "out of memory");
    penstock_transaction_finish(transaction, NULL);
    if (decision)
        decision_cancel(decision);
}

static void handle(struct http_session *session, penstock_request *request, struct text body)
{
    struct worker *worker = session->connection->worker;
    const struct route *route = admit(session, request);
    if (!route)
        return;
    buffer_clear(&worker->scratch);
    switch (route->action) {
    case DECIDE:
    case EXPLAIN:
        decide(session, route, text_without_mark(body));
        break;
    case METRICS:
        metrics_write(&worker->scratch, worker->server);
        answer_with_body(session, TEXT("text/plain; version=0.0.4; charset=utf-8"),
                         &worker->scratch);
        break;
    case HEALTH: /* A server whose store is away still answers 200, so it stays in its load
                    balancer. */
        api_write_health(&worker->scratch, penstock_rules_store(worker->server->rules));
        answer_with_body(session, TEXT("application/json"), &worker->scratch);
        break;
    }
}

static void open_session(void *session, struct connection *connection)
{
    http_session_open(session, connection, handle, true);
}

const struct protocol http_api_protocol = {
    .session_size = sizeof(struct http_session),
    .open = open_session,
    .receive = http_session_receive,
    .time_out = http_session_time_out,
    .close = http_session_close,
};
