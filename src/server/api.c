/* The API's routes, and who may use them. docs/openapi.json describes them. */
#include "base/numbers.h"
#include "server/calls.h"
#include "server/exchange.h"
#include "server/health.h"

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
static bool has_token(const struct request *request, struct text token)
{
    const struct header *header = request_header(request, TEXT("Authorization"));
    struct text given = header ? header->value : TEXT("");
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
static bool may_be_from_a_page(const struct request *request, struct buffer *host)
{
    struct address address;
    buffer_clear(host);
    host_normalized(host, request->host);
    return request_header(request, TEXT("Origin")) ||
           (host->size && !text_equal(buffer_text(host), TEXT("localhost")) &&
            !address_parse(buffer_text(host), &address));
}

/* Answers a request that may not have this route, and returns whether it did. */
static bool turn_away(struct desk *desk, struct http_manner manner, const struct origin *origin,
                      const struct request *request, const struct route *route)
{
    const char *token = desk->server->config->token;
    if (!token && !origin->is_unix && may_be_from_a_page(request, &desk->scratch)) {
        http_problem(&desk->out, manner, 403,
                     "without PENSTOCK_API_TOKEN the API takes no request that has an Origin, or a "
                     "Host other than localhost or an address");
    } else if (!route) {
        http_problem(&desk->out, manner, 404, list_routes(&desk->scratch));
    } else if (token && route->action <= EXPLAIN && !has_token(request, text_of(token))) {
        http_begin(&desk->out, 401);
        buffer_add(&desk->out, TEXT("WWW-Authenticate: Bearer\r\n"));
        http_end_with_problem(&desk->out, manner, 401,
                              "send the API's token as Authorization: Bearer TOKEN");
    } else if (!text_equal(text_of(route->method),
                           manner.is_head ? TEXT("GET") : request->method)) {
        http_begin(&desk->out, 405);
        buffer_printf(&desk->out, "Allow: %s\r\n", route->method);
        http_end_with_problem(&desk->out, manner, 405, list_routes(&desk->scratch));
    } else {
        return false;
    }
    return true;
}

static void answer_with_scratch(struct desk *desk, struct http_manner manner, const char *type)
{
    if (desk->scratch.failed) {
        http_problem(&desk->out, manner, 503, "out of memory");
        return;
    }
    http_begin(&desk->out, 200);
    http_end(&desk->out, manner, type, buffer_text(&desk->scratch));
}

/* A server whose store is away still answers 200, so it stays in its load balancer. */
static void answer_health(struct desk *desk, struct http_manner manner)
{
    struct health_report report;
    health_read(desk->server->store, &report);
    buffer_clear(&desk->scratch);
    health_write_json(&desk->scratch, &report);
    answer_with_scratch(desk, manner, "application/json");
}

static void answer_metrics(struct desk *desk, struct http_manner manner)
{
    buffer_clear(&desk->scratch);
    metrics_write(&desk->scratch, desk->server, desk->edition);
    answer_with_scratch(desk, manner, "text/plain; version=0.0.4; charset=utf-8");
}

bool api_route(struct exchange *exchange, struct desk *desk, const struct origin *origin,
               const struct request *request, struct text body)
{
    const struct ruleset *ruleset = desk->edition->ruleset;
    const struct route *route = find_route(request->target);
    penstock_error error;
    if (turn_away(desk, exchange->manner, origin, request, route))
        return true;
    if (route->action == HEALTH || route->action == METRICS) {
        (route->action == HEALTH ? answer_health : answer_metrics)(desk, exchange->manner);
        return true;
    }
    exchange->kind = route->action == EXPLAIN ? EXCHANGE_EXPLAIN : EXCHANGE_CALL;
    body = text_without_mark(body);
    if (route->action == EXPLAIN
            ? call_read_request(body, ruleset, &exchange->evaluation, &exchange->client, &error)
            : call_read_checks(body, route->operation, ruleset, &exchange->evaluation, &error))
        return false;
    http_problem(&desk->out, exchange->manner, 400, error.message);
    return true;
}
