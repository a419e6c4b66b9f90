/* All that is written here is numbers, addresses and names of rules, so nothing needs escaping. */
#include "server/answer.h"

#include "core/numbers.h"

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

/* Goes through the enforced limits of a judgement. */
struct cursor {
    const struct judgement *judgement;
    size_t claim, index;
    const struct rule_limit *limit;
    const penstock_decision *result;
};

static bool next_limit(struct cursor *at)
{
    for (; at->claim < judgement_count(at->judgement); at->claim++, at->index = 0) {
        const struct claim *claim = judgement_claim(at->judgement, at->claim);
        if (!claim->rule->shadow && at->index < claim->allowance->count) {
            at->limit = &claim->allowance->limits[at->index];
            at->result = &claim_results(at->judgement, claim)[at->index++];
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
static void add_ratelimit_fields(struct buffer *out, const struct judgement *judgement,
                                 struct text remaining, struct text seconds)
{
    struct text before = TEXT("RateLimit-Policy: \"");
    for (struct cursor at = {.judgement = judgement}; next_limit(&at); before = TEXT(", \""))
        add_item(out, before, at.limit->policy, TEXT("\";q="), quota_of(&at.limit->limit),
                 TEXT(";w="), at.limit->limit.period_ns);
    before = TEXT("\r\nRateLimit: \"");
    for (struct cursor at = {.judgement = judgement}; next_limit(&at); before = TEXT(", \""))
        add_item(out, before, at.limit->policy, remaining, at.result->remaining, seconds,
                 at.result->next_ns);
    buffer_add(out, TEXT("\r\n"));
}

static void add_fields_of_draft(struct buffer *out, const struct judgement *judgement,
                                enum ratelimit_headers draft)
{
    switch (draft) {
    case RATELIMIT_DRAFT_10:
        add_ratelimit_fields(out, judgement, TEXT("\";r="), TEXT(";t="));
        break;
    case RATELIMIT_DRAFT_12:
        add_ratelimit_fields(out, judgement, TEXT("\";a="), TEXT(";w="));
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
static void add_x_ratelimit_fields(struct buffer *out, const struct judgement *judgement)
{
    struct cursor least = {0};
    for (struct cursor at = {.judgement = judgement}; next_limit(&at);)
        if (!least.result || at.result->remaining < least.result->remaining)
            least = at;
    if (!least.result)
        return;
    add_number_field(out, TEXT("X-RateLimit-Limit: "), least.limit->limit.count);
    add_number_field(out, TEXT("X-RateLimit-Remaining: "), least.result->remaining);
    add_number_field(out, TEXT("X-RateLimit-Reset: "),
                     whole_seconds(later_by(least.result->time_ns, least.result->reset_ns)));
}

static void add_retry_after(struct buffer *out, const struct judgement *judgement)
{
    int64_t wait_ns = max_i64(judgement->decision.retry_after_ns, 1);
    for (struct cursor at = {.judgement = judgement}; next_limit(&at);)
        if (at.result->verdict == PENSTOCK_DENY)
            wait_ns = max_i64(wait_ns, at.result->next_ns);
    if (judgement->decision.verdict == PENSTOCK_DENY)
        add_number_field(out, TEXT("Retry-After: "), whole_seconds(wait_ns));
}

/* Without memory the body says less. It stays a refusal, because a proxy may let a 503 through. */
static struct text quota_problem(struct buffer *body, const struct judgement *judgement)
{
    buffer_clear(body);
    buffer_add(body,
               TEXT("{\"type\":\"https://iana.org/assignments/http-problem-types#quota-exceeded\","
                    "\"title\":\"Too Many Requests\",\"status\":429,\"violated-policies\":"));
    struct text before = TEXT("[\"");
    for (struct cursor at = {.judgement = judgement}; next_limit(&at);) {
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

void answer_check(struct buffer *out, struct http_manner manner, const struct judgement *judgement,
                  const struct server_settings *settings, struct buffer *scratch)
{
    if (judgement->forbidden) {
        http_problem(out, manner, 403, forbidden_text(judgement->forbidden));
        return;
    }
    if (judgement->status != PENSTOCK_OK) {
        http_problem(out, manner, 503, penstock_status_text(judgement->status));
        return;
    }
    bool allowed = judgement->decision.verdict == PENSTOCK_ALLOW;
    http_begin(out, allowed ? 200 : 429);
    if (judgement->enforced_limits)
        add_fields_of_draft(out, judgement, settings->ratelimit_headers);
    if (judgement->decision.flags & PENSTOCK_FLAG_DEGRADED)
        buffer_add(out, TEXT("Penstock-Degraded: ?1\r\n"));
    if (settings->x_ratelimit_headers)
        add_x_ratelimit_fields(out, judgement);
    if (allowed) {
        http_end(out, manner, NULL, TEXT(""));
        return;
    }
    add_retry_after(out, judgement);
    http_end(out, manner, "application/problem+json", quota_problem(scratch, judgement));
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

static void add_claim(struct buffer *body, const struct judgement *judgement,
                      const struct claim *claim)
{
    add_string(body, "{\"rule\":", claim->rule->name);
    if (claim->allowance->name)
        add_string(body, ",\"override\":", claim->allowance->name);
    add_flag(body, ",\"shadow\":", claim->rule->shadow);
    if (judgement->operation == PENSTOCK_RESET)
        add_flag(body, ",\"found\":", claim->decision.flags & PENSTOCK_FLAG_FOUND);
    /* A string, because a JSON reader's doubles cannot hold the nanoseconds. */
    add_seconds(body, ",\"time\":\"", claim->decision.time_ns);
    buffer_add(body, TEXT("\","));
    add_decision(body, &claim->decision);
    buffer_add(body, TEXT(",\"limits\":["));
    for (size_t i = 0; i < claim->allowance->count; i++) {
        const penstock_decision *result = &claim_results(judgement, claim)[i];
        char text[PENSTOCK_LIMIT_TEXT_SIZE];
        add_string(body, i ? ",{\"name\":" : "{\"name\":", claim->allowance->limits[i].policy);
        add_string(body,
                   ",\"limit\":", penstock_limit_format(&claim->allowance->limits[i].limit, text));
        buffer_add_byte(body, ',');
        add_decision(body, result);
        add_seconds(body, ",\"next\":", result->next_ns);
        add_seconds(body, ",\"reset\":", result->reset_ns);
        buffer_add_byte(body, '}');
    }
    buffer_add(body, TEXT("]}"));
}

static bool write_call_body(struct buffer *body, const struct judgement *judgement,
                            const struct address *client)
{
    buffer_clear(body);
    buffer_add_byte(body, '{');
    if (client) {
        add_string(body, "\"client\":", address_key(client, 128).text);
        buffer_add_byte(body, ',');
    }
    if (judgement->forbidden) {
        add_string(body, "\"verdict\":\"forbidden\",\"rule\":", judgement->forbidding_rule->name);
        add_string(body, ",\"detail\":", forbidden_text(judgement->forbidden));
    } else {
        add_decision(body, &judgement->decision);
        add_flag(body, ",\"degraded\":", judgement->decision.flags & PENSTOCK_FLAG_DEGRADED);
    }
    buffer_add(body, TEXT(",\"checks\":["));
    for (size_t i = 0; !judgement->forbidden && i < judgement_count(judgement); i++) {
        buffer_add(body, i ? TEXT(",") : TEXT(""));
        add_claim(body, judgement, judgement_claim(judgement, i));
    }
    buffer_add(body, TEXT("]}\n"));
    return !body->failed;
}

void answer_call(struct buffer *out, struct http_manner manner, const struct judgement *judgement,
                 const struct address *client, struct buffer *scratch)
{
    if (judgement->forbidden && !client) {
        http_problem(out, manner, 400, forbidden_text(judgement->forbidden));
        return;
    }
    if (judgement->status == PENSTOCK_INVALID) {
        http_problem(out, manner, 400,
                     "two checks on one rule and key differ in their override or time");
        return;
    }
    if (judgement->status != PENSTOCK_OK) {
        http_problem(out, manner, 503, penstock_status_text(judgement->status));
        return;
    }
    if (!write_call_body(scratch, judgement, client)) {
        http_problem(out, manner, 503,
                     "the call was carried out, but there is no memory for its answer");
        return;
    }
    bool asks = judgement->operation == PENSTOCK_TAKE || judgement->operation == PENSTOCK_PEEK;
    bool refused = asks && !client && judgement->decision.verdict != PENSTOCK_ALLOW;
    http_begin(out, refused ? 429 : 200);
    if (refused)
        add_retry_after(out, judgement);
    http_end(out, manner, "application/json", buffer_text(scratch));
}
