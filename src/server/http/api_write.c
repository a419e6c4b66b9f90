/* A decision is only numbers, addresses and names of rules, so nothing needs escaping. */
#include <inttypes.h>

#include "base/base64.h"
#include "base/numbers.h"
#include "fleet/oncall/oncall.h"
#include "server/http/api.h"
#include "server/throttle.h"
#include "json/fields.h"

static void add_string(struct buffer *body, const char *before, const char *string)
{
    buffer_add(body, text_of(before));
    buffer_add_byte(body, '"');
    buffer_add(body, text_of(string));
    buffer_add_byte(body, '"');
}

static void add_seconds(struct buffer *body, const char *before, int64_t ns)
{
    buffer_add(body, text_of(before));
    if (ns == PENSTOCK_FOREVER)
        buffer_add(body, TEXT("null"));
    else
        buffer_add_seconds(body, ns);
}

static void add_flag(struct buffer *body, const char *before, bool flag)
{
    buffer_add(body, text_of(before));
    buffer_add(body, flag ? TEXT("true") : TEXT("false"));
}

static void add_decision(struct buffer *body, const penstock_decision *decision, bool is_money)
{
    add_string(body, "\"verdict\":", verdict_name(decision->verdict));
    buffer_add(body, TEXT(",\"remaining\":"));
    if (decision->remaining == UINT64_MAX)
        buffer_add(body, TEXT("null"));
    else if (is_money)
        buffer_add(body, text_of(amount_format(decision->remaining, (char[AMOUNT_TEXT_SIZE]){0})));
    else
        buffer_add_number(body, decision->remaining);
    add_seconds(body, ",\"retry_after\":", decision->retry_after_ns);
    add_flag(body, ",\"banned\":", decision->flags & PENSTOCK_FLAG_BANNED);
}

/* What a rule has left may be that of its cap. */
static bool is_left_in_money(const struct evaluation *evaluation,
                             const struct matched_rule *matched)
{
    for (size_t i = 0; i < matched->limit_count; i++)
        if (matched_results(evaluation, matched)[i].remaining == matched->decision.remaining)
            return matched->plan->limits[i].is_money;
    return false;
}

static void add_matched_rule(struct buffer *body, const struct evaluation *evaluation,
                             const struct matched_rule *matched)
{
    add_string(body, "{\"rule\":", matched->rule->name);
    if (matched->plan->name)
        add_string(body, ",\"override\":", matched->plan->name);
    add_flag(body, ",\"shadow\":", matched->rule->shadow);
    if (evaluation->operation == PENSTOCK_RESET)
        add_flag(body, ",\"found\":", matched->decision.flags & PENSTOCK_FLAG_FOUND);
    /* A string, because a JSON reader's doubles cannot hold the nanoseconds. */
    add_seconds(body, ",\"time\":\"", matched->decision.time_ns);
    buffer_add(body, TEXT("\","));
    add_decision(body, &matched->decision, is_left_in_money(evaluation, matched));
    buffer_add(body, TEXT(",\"limits\":["));
    for (size_t i = 0; i < matched->limit_count; i++) {
        penstock_limit limit = matched_limit(matched, i);
        const penstock_decision *result = &matched_results(evaluation, matched)[i];
        char text[PENSTOCK_LIMIT_TEXT_SIZE];
        add_string(body, i ? ",{\"name\":" : "{\"name\":", matched->plan->limits[i].policy.bytes);
        add_string(body, ",\"limit\":", rule_limit_format(matched->rule, &limit, text));
        buffer_add_byte(body, ',');
        add_decision(body, result, matched->plan->limits[i].is_money);
        add_seconds(body, ",\"next\":", result->next_ns);
        add_seconds(body, ",\"reset\":", result->reset_ns);
        buffer_add_byte(body, '}');
    }
    buffer_add(body, TEXT("]}"));
}

static bool write_body(struct buffer *body, const struct evaluation *evaluation,
                       const struct address *client)
{
    buffer_clear(body);
    buffer_add_byte(body, '{');
    if (client) {
        add_string(body, "\"client\":", address_key(client, 128).text);
        buffer_add_byte(body, ',');
    }
    if (evaluation->forbidden) {
        add_string(body, "\"verdict\":\"forbidden\",\"rule\":", evaluation->forbidding_rule->name);
        add_string(body, ",\"detail\":", forbidden_text(evaluation->forbidden));
    } else {
        bool is_money = false;
        for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
            const struct matched_rule *matched = &evaluation->matched_rules.items[i];
            is_money |= matched->decision.remaining == evaluation->decision.remaining &&
                        is_left_in_money(evaluation, matched);
        }
        add_decision(body, &evaluation->decision, is_money);
        add_flag(body, ",\"degraded\":", evaluation->decision.flags & PENSTOCK_FLAG_DEGRADED);
    }
    if (!evaluation->forbidden && (evaluation->decision.verdict == PENSTOCK_NEVER ||
                                   evaluation->decision.flags & PENSTOCK_FLAG_FAILED_CLOSED)) {
        buffer_add(body, TEXT(",\"detail\":\""));
        matched_describe_refusal(evaluation, evaluation_refuser(evaluation), false, body);
        buffer_add_byte(body, '"');
    }
    if (evaluation_shortest_lease_ns(evaluation) != PENSTOCK_FOREVER) {
        buffer_add(body, TEXT(",\"lease\":\""));
        struct buffer ticket = {0};
        ticket_write(&ticket, evaluation);
        base64_encoded(body, buffer_text(&ticket));
        body->failed |= ticket.failed;
        buffer_free(&ticket);
        add_seconds(body, "\",\"expires_in\":", evaluation_shortest_lease_ns(evaluation));
    }
    buffer_add(body, TEXT(",\"checks\":["));
    for (size_t i = 0; !evaluation->forbidden && i < evaluation->matched_rules.count; i++) {
        buffer_add(body, i ? TEXT(",") : TEXT(""));
        add_matched_rule(body, evaluation, &evaluation->matched_rules.items[i]);
    }
    buffer_add(body, TEXT("]}\n"));
    return !body->failed;
}

/* A lease that was taken during an outage is known only to the node that took it. */
static void write_lease_answer(struct buffer *out, struct http_framing framing,
                               const struct evaluation *evaluation, struct buffer *body)
{
    size_t count = evaluation->matched_rules.count, found = 0;
    int64_t lease_ns = PENSTOCK_FOREVER;
    for (const struct matched_rule *matched = evaluation->matched_rules.items;
         count && matched < evaluation->matched_rules.items + count; matched++) {
        found += (matched->decision.flags & PENSTOCK_FLAG_FOUND) != 0;
        lease_ns = min_i64(lease_ns, plan_cap(matched->plan)->limit.period_ns);
    }
    bool renews = evaluation->operation == PENSTOCK_RENEW;
    if (found < count && evaluation->decision.flags & PENSTOCK_FLAG_DEGRADED) {
        http_problem(out, framing, 503, penstock_status_text(PENSTOCK_UNAVAILABLE));
        return;
    }
    if (renews && (!found || found < count)) {
        http_problem(out, framing, 410, penstock_status_text(PENSTOCK_EXPIRED));
        return;
    }
    buffer_clear(body);
    add_flag(body, renews ? "{\"renewed\":" : "{\"released\":", found);
    if (renews)
        add_seconds(body, ",\"expires_in\":", lease_ns);
    buffer_add(body, TEXT("}\n"));
    http_begin(out, 200);
    http_end(out, framing, TEXT("application/json"), body->failed ? TEXT("{}") : buffer_text(body));
}

void api_write_answer(struct buffer *out, struct http_framing framing,
                      const struct evaluation *evaluation, const struct address *client,
                      struct buffer *scratch)
{
    if (evaluation->forbidden && !client) {
        http_problem(out, framing, 400, forbidden_text(evaluation->forbidden));
        return;
    }
    if (evaluation->status == PENSTOCK_INVALID) {
        http_problem(
            out, framing, 400,
            "two checks on one rule and key differ in their override, time or billing day");
        return;
    }
    if (evaluation->status != PENSTOCK_OK && !evaluation->forbidden) {
        http_problem(out, framing, 503, penstock_status_text(evaluation->status));
        return;
    }
    if (evaluation->operation == PENSTOCK_RELEASE || evaluation->operation == PENSTOCK_RENEW) {
        write_lease_answer(out, framing, evaluation, scratch);
        return;
    }
    if (!write_body(scratch, evaluation, client)) {
        http_problem(out, framing, 503,
                     "the call was carried out, but there is no memory for its answer");
        return;
    }
    bool asks = evaluation->operation == PENSTOCK_TAKE || evaluation->operation == PENSTOCK_PEEK;
    bool refused = asks && !client && evaluation->decision.verdict != PENSTOCK_ALLOW;
    http_begin(out, refused ? 429 : 200);
    uint64_t retry_after_s = refused ? answer_retry_after_s(evaluation) : 0;
    if (retry_after_s)
        buffer_printf(out, "Retry-After: %" PRIu64 "\r\n", retry_after_s);
    http_end(out, framing, TEXT("application/json"), buffer_text(scratch));
}

/* NULL if there are none. */
static json_t *unenforced_rules(penstock_rules *rules, bool *failed)
{
    struct version_reference reference = rules_acquire(rules, NULL);
    json_t *list = unenforced_list(rules, reference.version->ruleset);
    rules_release(rules, reference, NULL);
    *failed |= !list;
    if (json_array_size(list))
        return list;
    json_decref(list);
    return NULL;
}

static void add_problem(json_t **causes, struct buffer *detail, const char *cause,
                        const char *message)
{
    add_item(causes, json_string(cause));
    buffer_add(detail, detail->size ? TEXT(". Also, ") : TEXT(""));
    buffer_add_printable(detail, text_of(message));
}

void api_write_health(struct buffer *body, const struct server *server, bool may_quote_files)
{
    penstock_rules *rules = server->rules;
    struct health_report report;
    struct buffer detail = {0};
    json_t *causes = json_array();
    health_read(rules, &report);
    for (size_t cause = 0; cause < HEALTH_CAUSES; cause++)
        if (report.problems[cause].status != PENSTOCK_OK)
            add_problem(&causes, &detail, health_causes[cause].name,
                        report.problems[cause].message);
    penstock_error failure = rules_reload_failure(rules);
    if (failure.status != PENSTOCK_OK) {
        add_problem(&causes, &detail, "reload_failed",
                    "a reload failed, so the old rules are in force: ");
        buffer_add_printable(&detail, text_of(may_quote_files ? failure.message : "see the log"));
    }
    failure = events_webhook_problem(rules);
    if (failure.status != PENSTOCK_OK)
        add_problem(&causes, &detail, "webhook", failure.message);
    if (!server_tls_is_healthy(server, &failure))
        add_problem(&causes, &detail, "tls",
                    may_quote_files ? failure.message : "a TLS file is wrong; see the log");
    /* What is wrong with the rules' store is most often wrong with this one too. */
    if (server->throttle && !report.count && !throttle_is_healthy(server->throttle, &failure))
        add_problem(&causes, &detail, "throttle", failure.message);
    body->failed |= !causes || detail.failed;
    bool is_degraded = json_array_size(causes);
    buffer_add_json(body, json_pack("{ss sO* ss* so*}", "status", is_degraded ? "degraded" : "ok",
                                    "causes", is_degraded ? causes : NULL, "detail",
                                    is_degraded ? buffer_string(&detail) : NULL, "unenforced",
                                    unenforced_rules(rules, &body->failed)));
    json_decref(causes);
    buffer_free(&detail);
}
