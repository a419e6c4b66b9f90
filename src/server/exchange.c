#include "server/exchange.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "rules/forwarded.h"
#include "server/answer.h"

static void stop_holding(struct exchange *exchange, struct server *server)
{
    if (!exchange->hold)
        return;
    server->held--;
    --*exchange->hold;
    exchange->hold = NULL;
}

/* Counts the request among the held ones, unless there are too many of those. */
static bool start_holding(struct exchange *exchange, struct server *server,
                          const struct server_settings *settings)
{
    const struct matched_rule *matched = exchange->evaluation.held_by;
    struct text key = matched_key(&exchange->evaluation, matched);
    uint64_t hash =
        siphash(server->fingerprint_key, key.bytes, key.size) +
        siphash(server->fingerprint_key, matched->rule->name, strlen(matched->rule->name));
    exchange->hold = &server->held_by_key[hash % HOLD_COUNTERS];
    uint64_t in_all = ++server->held, on_key = ++*exchange->hold;
    /* Held requests cannot be shed, so they must leave connections for others. */
    uint64_t most = min_u64(settings->max_held,
                            min_u64(settings->max_connections, server->connections_max) / 2);
    return in_all <= most && on_key <= settings->max_held_per_key;
}

static void answer(struct exchange *exchange, struct desk *desk, const struct edition *edition)
{
    const struct evaluation *evaluation = &exchange->evaluation;
    bool is_check = exchange->kind == EXCHANGE_CHECK;
    if (is_check)
        answer_check(&desk->out, exchange->manner, evaluation, &edition->ruleset->server,
                     &desk->scratch);
    else
        answer_call(&desk->out, exchange->manner, evaluation,
                    exchange->kind == EXCHANGE_EXPLAIN ? &exchange->client : NULL, &desk->scratch);
    record_evaluation(desk->server, desk->worker, edition, evaluation,
                      is_check ? &exchange->client : NULL);
    if (!evaluation->was_held)
        record_latency(&desk->server->counts[desk->worker],
                       sub_floored(clock_ns(), exchange->start_ns));
}

bool exchange_resume(struct exchange *exchange, struct desk *desk)
{
    struct evaluation *evaluation = &exchange->evaluation;
    struct edition *edition = exchange->edition ? exchange->edition : desk->edition;
    bool done = evaluation_step(evaluation);
    if (!done && evaluation->held_by && !exchange->hold &&
        !start_holding(exchange, desk->server, &edition->ruleset->server)) {
        evaluation_decline_hold(evaluation);
        done = evaluation_step(evaluation);
    }
    if (!evaluation->held_by)
        stop_holding(exchange, desk->server);
    if (!done) {
        exchange->edition = exchange->edition ? exchange->edition : edition_hold(edition);
        return false;
    }
    answer(exchange, desk, edition);
    edition_release(exchange->edition);
    exchange->edition = NULL;
    return true;
}

bool exchange_start(struct exchange *exchange, struct desk *desk, const struct origin *origin,
                    const struct http_reader *reader)
{
    const struct ruleset *ruleset = desk->edition->ruleset;
    struct request request;
    exchange->start_ns = clock_ns();
    exchange->manner = reader->manner;
    if (!http_describe(reader, &desk->headers, &request)) {
        http_problem(&desk->out, exchange->manner, 503, "out of memory");
        return true;
    }
    if (origin->is_api)
        return api_route(exchange, desk, origin, &request, buffer_text(&reader->body)) ||
               exchange_resume(exchange, desk);

    request.client = origin->peer;
    if (!request_follow_proxies(&request, &ruleset->trusted, ruleset->client_header,
                                origin->is_unix))
        record_ignored_forwarding(desk->server, desk->worker, &request.client);
    exchange->kind = EXCHANGE_CHECK;
    exchange->client = request.client;
    evaluation_begin(&exchange->evaluation, PENSTOCK_TAKE, true);
    evaluation_add_request(&exchange->evaluation, ruleset, &request);
    return exchange_resume(exchange, desk);
}

void exchange_free(struct exchange *exchange, struct desk *desk)
{
    stop_holding(exchange, desk->server);
    evaluation_free(&exchange->evaluation);
    edition_release(exchange->edition);
    exchange->edition = NULL;
}
