/* All that is written here is numbers, addresses and names of rules, so nothing needs escaping. */
#include "server/answer.h"

#include "base/numbers.h"

static uint64_t whole_seconds(int64_t ns)
{
    return ((uint64_t)ns + PENSTOCK_SECOND - 1) / PENSTOCK_SECOND;
}

/* What a limit allows in its period once that is rounded up to whole seconds. */
static uint64_t quota_of(const penstock_limit *limit)
{
    const uint64_t greatest_integer = UINT64_C(999999999999999); /* of a structured field */
    if (limit->period_ns % PENSTOCK_SECOND == 0)
        return limit->count;
    uint128 window_ns = (uint128)whole_seconds(limit->period_ns) * PENSTOCK_SECOND;
    return (uint64_t)min_u128(limit->count * window_ns / (uint64_t)limit->period_ns,
                              greatest_integer);
}

/* Goes through the enforced limits of an evaluation. */
struct cursor {
    const struct evaluation *evaluation;
    size_t matched, index;
    const struct rule_limit *limit;
    const penstock_decision *result;
};

static bool next_limit(struct cursor *at)
{
    for (; at->matched < evaluation_matched_count(at->evaluation); at->matched++, at->index = 0) {
        const struct matched_rule *matched = evaluation_matched(at->evaluation, at->matched);
        if (!matched->rule->shadow && at->index < matched->limit_set->count) {
            at->limit = &matched->limit_set->limits[at->index];
            at->result = &matched_results(at->evaluation, matched)[at->index++];
            return true;
        }
    }
    return false;
}

static void add_item(struct buffer *out, struct text before, const char *policy, struct text first,
                     uint64_t amount, struct text second, int64_t ns)
{
    buffer_add(out, before);
    buffer_add(out, text_of(policy));
    buffer_add(out, first);
    buffer_add_number(out, amount);
    buffer_add(out, second);
    buffer_add_number(out, whole_seconds(ns));
}

/* The drafts of draft-ietf-httpapi-ratelimit-headers differ in the names of two parameters. */
static void add_ratelimit_fields(struct buffer *out, const struct evaluation *evaluation,
                                 struct text remaining, struct text seconds)
{
    struct text before = TEXT("RateLimit-Policy: \"");
    for (struct cursor at = {.evaluation = evaluation}; next_limit(&at); before = TEXT(", \""))
        add_item(out, before, at.limit->policy, TEXT("\";q="), quota_of(&at.limit->limit),
                 TEXT(";w="), at.limit->limit.period_ns);
    before = TEXT("\r\nRateLimit: \"");
    for (struct cursor at = {.evaluation = evaluation}; next_limit(&at); before = TEXT(", \""))
        add_item(out, before, at.limit->policy, remaining, at.result->remaining, seconds,
                 at.result->next_ns);
    buffer_add(out, TEXT("\r\n"));
}

static void add_fields_of_draft(struct buffer *out, const struct evaluation *evaluation,
                                enum ratelimit_headers draft)
{
    switch (draft) {
    case RATELIMIT_DRAFT_10:
        add_ratelimit_fields(out, evaluation, TEXT("\";r="), TEXT(";t="));
        break;
    case RATELIMIT_DRAFT_12:
        add_ratelimit_fields(out, evaluation, TEXT("\";a="), TEXT(";w="));
        break;
    case RATELIMIT_NONE:
        break;
    }
}

static void add_number_field(struct buffer *out, struct text name, uint64_t number)
{
    buffer_add(out, name);
    buffer_add_number(out, number);
    buffer_add(out, TEXT("\r\n"));
}

/* These have room for one limit: the one with the least left. */
static void add_x_ratelimit_fields(struct buffer *out, const struct evaluation *evaluation)
{
    struct cursor least = {0};
    for (struct cursor at = {.evaluation = evaluation}; next_limit(&at);)
        if (!least.result || at.result->remaining < least.result->remaining)
            least = at;
    if (!least.result)
        return;
    add_number_field(out, TEXT("X-RateLimit-Limit: "), least.limit->limit.count);
    add_number_field(out, TEXT("X-RateLimit-Remaining: "), least.result->remaining);
    add_number_field(out, TEXT("X-RateLimit-Reset: "),
                     whole_seconds(later_by(least.result->time_ns, least.result->reset_ns)));
}

static void add_retry_after(struct buffer *out, const struct evaluation *evaluation)
{
    int64_t wait_ns = max_i64(evaluation->decision.retry_after_ns, 1);
    for (struct cursor at = {.evaluation = evaluation}; next_limit(&at);)
        if (at.result->verdict == PENSTOCK_DENY)
            wait_ns = max_i64(wait_ns, at.result->next_ns);
    if (evaluation->decision.verdict == PENSTOCK_DENY)
        add_number_field(out, TEXT("Retry-After: "), whole_seconds(wait_ns));
}

/* Without memory the body says less. It stays a refusal, because a proxy may let a 503 through. */
static struct text quota_problem(struct buffer *body, const struct evaluation *evaluation)
{
    buffer_clear(body);
    buffer_add(body,
               TEXT("{\"type\":\"https://iana.org/assignments/http-problem-types#quota-exceeded\","
                    "\"title\":\"Too Many Requests\",\"status\":429,\"violated-policies\":"));
    struct text before = TEXT("[\"");
    for (struct cursor at = {.evaluation = evaluation}; next_limit(&at);) {
        if (at.result->verdict == PENSTOCK_ALLOW)
            continue;
        buffer_add(body, before);
        buffer_add(body, text_of(at.limit->policy));
        before = TEXT("\",\"");
    }
    buffer_add(body, TEXT("\"]}\n"));
    return body->failed ? TEXT("{\"title\":\"Too Many Requests\",\"status\":429}\n")
                        : buffer_text(body);
}

void answer_check(struct buffer *out, struct http_manner manner,
                  const struct evaluation *evaluation, const struct server_settings *settings,
                  struct buffer *scratch)
{
    if (evaluation->forbidden) {
        http_problem(out, manner, 403, forbidden_text(evaluation->forbidden));
        return;
    }
    if (evaluation->status != PENSTOCK_OK) {
        http_problem(out, manner, 503, penstock_status_text(evaluation->status));
        return;
    }
    bool allowed = evaluation->decision.verdict == PENSTOCK_ALLOW;
    http_begin(out, allowed ? 200 : 429);
    if (evaluation->enforced_limits)
        add_fields_of_draft(out, evaluation, settings->ratelimit_headers);
    if (evaluation->decision.flags & PENSTOCK_FLAG_DEGRADED)
        buffer_add(out, TEXT("Penstock-Degraded: ?1\r\n"));
    if (settings->x_ratelimit_headers)
        add_x_ratelimit_fields(out, evaluation);
    if (allowed) {
        http_end(out, manner, NULL, TEXT(""));
        return;
    }
    add_retry_after(out, evaluation);
    http_end(out, manner, "application/problem+json", quota_problem(scratch, evaluation));
}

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

static void add_decision(struct buffer *body, const penstock_decision *decision)
{
    add_string(body, "\"verdict\":", verdict_name(decision->verdict));
    buffer_add(body, TEXT(",\"remaining\":"));
    if (decision->remaining == UINT64_MAX)
        buffer_add(body, TEXT("null"));
    else
        buffer_add_number(body, decision->remaining);
    add_seconds(body, ",\"retry_after\":", decision->retry_after_ns);
    add_flag(body, ",\"banned\":", decision->flags & PENSTOCK_FLAG_BANNED);
}

static void add_matched_rule(struct buffer *body, const struct evaluation *evaluation,
                             const struct matched_rule *matched)
{
    add_string(body, "{\"rule\":", matched->rule->name);
    if (matched->limit_set->name)
        add_string(body, ",\"override\":", matched->limit_set->name);
    add_flag(body, ",\"shadow\":", matched->rule->shadow);
    if (evaluation->operation == PENSTOCK_RESET)
        add_flag(body, ",\"found\":", matched->decision.flags & PENSTOCK_FLAG_FOUND);
    /* A string, because a JSON reader's doubles cannot hold the nanoseconds. */
    add_seconds(body, ",\"time\":\"", matched->decision.time_ns);
    buffer_add(body, TEXT("\","));
    add_decision(body, &matched->decision);
    buffer_add(body, TEXT(",\"limits\":["));
    for (size_t i = 0; i < matched->limit_set->count; i++) {
        const penstock_decision *result = &matched_results(evaluation, matched)[i];
        char text[PENSTOCK_LIMIT_TEXT_SIZE];
        add_string(body, i ? ",{\"name\":" : "{\"name\":", matched->limit_set->limits[i].policy);
        add_string(
            body, ",\"limit\":", penstock_limit_format(&matched->limit_set->limits[i].limit, text));
        buffer_add_byte(body, ',');
        add_decision(body, result);
        add_seconds(body, ",\"next\":", result->next_ns);
        add_seconds(body, ",\"reset\":", result->reset_ns);
        buffer_add_byte(body, '}');
    }
    buffer_add(body, TEXT("]}"));
}

static bool write_call_body(struct buffer *body, const struct evaluation *evaluation,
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
        add_decision(body, &evaluation->decision);
        add_flag(body, ",\"degraded\":", evaluation->decision.flags & PENSTOCK_FLAG_DEGRADED);
    }
    buffer_add(body, TEXT(",\"checks\":["));
    for (size_t i = 0; !evaluation->forbidden && i < evaluation_matched_count(evaluation); i++) {
        buffer_add(body, i ? TEXT(",") : TEXT(""));
        add_matched_rule(body, evaluation, evaluation_matched(evaluation, i));
    }
    buffer_add(body, TEXT("]}\n"));
    return !body->failed;
}

void answer_call(struct buffer *out, struct http_manner manner, const struct evaluation *evaluation,
                 const struct address *client, struct buffer *scratch)
{
    if (evaluation->forbidden && !client) {
        http_problem(out, manner, 400, forbidden_text(evaluation->forbidden));
        return;
    }
    if (evaluation->status == PENSTOCK_INVALID) {
        http_problem(out, manner, 400,
                     "two checks on one rule and key differ in their override or time");
        return;
    }
    if (evaluation->status != PENSTOCK_OK) {
        http_problem(out, manner, 503, penstock_status_text(evaluation->status));
        return;
    }
    if (!write_call_body(scratch, evaluation, client)) {
        http_problem(out, manner, 503,
                     "the call was carried out, but there is no memory for its answer");
        return;
    }
    bool asks = evaluation->operation == PENSTOCK_TAKE || evaluation->operation == PENSTOCK_PEEK;
    bool refused = asks && !client && evaluation->decision.verdict != PENSTOCK_ALLOW;
    http_begin(out, refused ? 429 : 200);
    if (refused)
        add_retry_after(out, evaluation);
    http_end(out, manner, "application/json", buffer_text(scratch));
}
