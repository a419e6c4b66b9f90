/* All that is written here is numbers, names of rules and our own texts, so nothing needs escaping.
 */
#include "rules/answer.h"

#include "base/numbers.h"

#define LITERAL(text)          \
    {                          \
        text, sizeof(text) - 1 \
    }
#define PROBLEM_TYPE "application/problem+json"

static const penstock_header no_store = {LITERAL("Cache-Control"), LITERAL("no-store")};

const penstock_answer answer_without_memory = {
    .status = 503,
    .headers = &no_store,
    .header_count = 1,
    .content_type = LITERAL(PROBLEM_TYPE),
    .body =
        LITERAL("{\"title\":\"Service Unavailable\",\"status\":503,\"detail\":\"out of memory\"}"),
};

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

void policy_item_write(struct buffer *out, const struct rule_limit *limit)
{
    buffer_add_byte(out, '"');
    buffer_add(out, limit->policy);
    buffer_add(out, TEXT("\";q="));
    buffer_add_number(out, quota_of(&limit->limit));
    buffer_add(out, TEXT(";w="));
    buffer_add_number(out, whole_seconds(limit->limit.period_ns));
}

/* The limit that an evaluation's result is of. Those of the enforced rules come first. */
static const struct rule_limit *limit_at(const struct evaluation *evaluation, size_t index)
{
    return evaluation->limits.items[index];
}

/* Adds a header whose value is what was added to `values` from `start` on. That buffer may yet
 * move, so the value's bytes stay NULL until point_at_values. */
static void add_header(struct answer *answer, struct text name, size_t start)
{
    answer->headers[answer->public.header_count++] =
        (penstock_header){text_to_public(name), {NULL, answer->values.size - start}};
}

static void add_number_header(struct answer *answer, struct text name, uint64_t number)
{
    size_t start = answer->values.size;
    buffer_add_number(&answer->values, number);
    add_header(answer, name, start);
}

static void add_fixed_header(struct answer *answer, penstock_header header)
{
    answer->headers[answer->public.header_count++] = header;
}

/* Without memory, only the fixed headers are kept. */
static void point_at_values(struct answer *answer)
{
    size_t kept = 0, start = 0;
    for (size_t i = 0; i < answer->public.header_count; i++) {
        penstock_header header = answer->headers[i];
        if (!header.value.bytes && !answer->values.failed) {
            header.value.bytes = answer->values.bytes + start;
            start += header.value.size;
        }
        if (header.value.bytes)
            answer->headers[kept++] = header;
    }
    answer->public.header_count = kept;
}

/* With one limit, its prepared item is the whole value. */
static void add_policy_field(struct answer *answer, const struct evaluation *evaluation)
{
    const struct text name = TEXT("RateLimit-Policy");
    if (evaluation->enforced_limits == 1) {
        add_fixed_header(answer,
                         (penstock_header){text_to_public(name),
                                           text_to_public(limit_at(evaluation, 0)->policy_item)});
        return;
    }
    size_t start = answer->values.size;
    for (size_t i = 0; i < evaluation->enforced_limits; i++) {
        if (i)
            buffer_add(&answer->values, TEXT(", "));
        buffer_add(&answer->values, limit_at(evaluation, i)->policy_item);
    }
    add_header(answer, name, start);
}

/* The drafts of draft-ietf-httpapi-ratelimit-headers differ in the letters of two parameters. */
static void add_ratelimit_fields(struct answer *answer, const struct evaluation *evaluation,
                                 char remaining, char seconds)
{
    add_policy_field(answer, evaluation);
    struct buffer *values = &answer->values;
    size_t start = values->size;
    for (size_t i = 0; i < evaluation->enforced_limits; i++) {
        const penstock_decision *result = &evaluation->results.items[i];
        struct text policy = limit_at(evaluation, i)->policy;
        char *at = buffer_reserve(values, sizeof ", \"\";r=;t=" + policy.size +
                                              (size_t)2 * DECIMAL_SIZE_MAX);
        if (!at)
            break;
        at = write_text(at, i ? TEXT(", \"") : TEXT("\""));
        at = write_text(at, policy);
        at = write_text(at, (struct text){(char[]){'"', ';', remaining, '='}, 4});
        at = write_decimal(at, result->remaining);
        at = write_text(at, (struct text){(char[]){';', seconds, '='}, 3});
        at = write_decimal(at, whole_seconds(result->next_ns));
        values->size = (size_t)(at - values->bytes);
    }
    add_header(answer, TEXT("RateLimit"), start);
}

static void add_fields_of_draft(struct answer *answer, const struct evaluation *evaluation,
                                enum ratelimit_headers draft)
{
    switch (draft) {
    case RATELIMIT_DRAFT_10:
        add_ratelimit_fields(answer, evaluation, 'r', 't');
        break;
    case RATELIMIT_DRAFT_12:
        add_ratelimit_fields(answer, evaluation, 'a', 'w');
        break;
    case RATELIMIT_NONE:
        break;
    }
}

/* These have room for one limit: the one with the least left. */
static void add_x_ratelimit_fields(struct answer *answer, const struct evaluation *evaluation)
{
    const penstock_decision *results = evaluation->results.items;
    size_t least = 0;
    for (size_t i = 1; i < evaluation->enforced_limits; i++)
        if (results[i].remaining < results[least].remaining)
            least = i;
    add_number_header(answer, TEXT("X-RateLimit-Limit"), limit_at(evaluation, least)->limit.count);
    add_number_header(answer, TEXT("X-RateLimit-Remaining"), results[least].remaining);
    add_number_header(answer, TEXT("X-RateLimit-Reset"),
                      whole_seconds(later_by(results[least].time_ns, results[least].reset_ns)));
}

uint64_t answer_retry_after_s(const struct evaluation *evaluation)
{
    if (evaluation->decision.verdict != PENSTOCK_DENY)
        return 0;
    int64_t wait_ns = max_i64(evaluation->decision.retry_after_ns, 1);
    for (size_t i = 0; i < evaluation->enforced_limits; i++)
        if (evaluation->results.items[i].verdict == PENSTOCK_DENY)
            wait_ns = max_i64(wait_ns, evaluation->results.items[i].next_ns);
    return whole_seconds(wait_ns);
}

static void add_limit_headers(struct answer *answer, const struct ruleset *ruleset,
                              const struct evaluation *evaluation)
{
    if (evaluation->enforced_limits)
        add_fields_of_draft(answer, evaluation, ruleset->ratelimit_headers);
    if (evaluation->decision.flags & PENSTOCK_FLAG_DEGRADED) {
        answer->public.flags |= PENSTOCK_ANSWER_DEGRADED;
        add_fixed_header(answer, (penstock_header){LITERAL("Penstock-Degraded"), LITERAL("?1")});
    }
    if (ruleset->x_ratelimit_headers && evaluation->enforced_limits)
        add_x_ratelimit_fields(answer, evaluation);
    answer->public.retry_after_s = answer_retry_after_s(evaluation);
    if (answer->public.retry_after_s)
        add_number_header(answer, TEXT("Retry-After"), answer->public.retry_after_s);
}

/* The body is what has been written, or `shortest` if there was no memory for that. */
static void refuse(struct answer *answer, unsigned status, struct text shortest)
{
    answer->public.status = status;
    answer->public.content_type = text_to_public(TEXT(PROBLEM_TYPE));
    answer->public.body =
        text_to_public(answer->body.failed ? shortest : buffer_text(&answer->body));
    add_fixed_header(answer, no_store);
}

static void refuse_with_detail(struct answer *answer, unsigned status, const char *title,
                               const char *detail)
{
    buffer_printf(&answer->body, "{\"title\":\"%s\",\"status\":%u,\"detail\":\"%s\"}", title,
                  status, detail);
    refuse(answer, status, TEXT("{}"));
}

static void refuse_past_limit(struct answer *answer, const struct evaluation *evaluation)
{
    struct buffer *body = &answer->body;
    buffer_add(body,
               TEXT("{\"type\":\"https://iana.org/assignments/http-problem-types#quota-exceeded\","
                    "\"title\":\"Too Many Requests\",\"status\":429,\"violated-policies\":"));
    struct text before = TEXT("[\"");
    for (size_t i = 0; i < evaluation->enforced_limits; i++) {
        if (evaluation->results.items[i].verdict == PENSTOCK_ALLOW)
            continue;
        buffer_add(body, before);
        buffer_add(body, limit_at(evaluation, i)->policy);
        before = TEXT("\",\"");
    }
    buffer_add(body, TEXT("\"]}\n"));
    refuse(answer, 429, TEXT("{\"title\":\"Too Many Requests\",\"status\":429}\n"));
}

/* Of several rules that refuse, the one with the longest wait is named. */
static void name_rule(penstock_answer *answer, const struct evaluation *evaluation)
{
    const struct matched_rule *refuser = NULL, *holder = NULL, *shadow = NULL;
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        const penstock_decision *decision = &matched->decision;
        bool refuses = decision->status == PENSTOCK_OK && decision->verdict != PENSTOCK_ALLOW;
        if (matched->rule->shadow)
            shadow = refuses && !shadow ? matched : shadow;
        else if (refuses &&
                 (!refuser || decision->retry_after_ns > refuser->decision.retry_after_ns))
            refuser = matched;
        else if (matched->held)
            holder = matched;
    }
    const struct matched_rule *named = refuser ? refuser : holder ? holder : shadow;
    answer->rule = named ? named->rule->name : NULL;
    answer->flags |= shadow ? PENSTOCK_ANSWER_SHADOW : 0;
}

void answer_write(struct answer *answer, const struct ruleset *ruleset,
                  const struct evaluation *evaluation)
{
    answer->public = (penstock_answer){.status = 200,
                                       .flags = evaluation->was_held ? PENSTOCK_ANSWER_HELD : 0,
                                       .headers = answer->headers};
    buffer_clear(&answer->values);
    buffer_clear(&answer->body);
    switch (evaluation_result(evaluation)) {
    case EVALUATION_FORBIDDEN:
        refuse_with_detail(answer, 403, "Forbidden", forbidden_text(evaluation->forbidden));
        answer->public.rule = evaluation->forbidding_rule->name;
        return;
    case EVALUATION_FAILED:
        refuse_with_detail(answer, 503, "Service Unavailable",
                           penstock_status_text(evaluation->status));
        return;
    case EVALUATION_REFUSED:
        refuse_past_limit(answer, evaluation);
        break;
    case EVALUATION_ALLOWED:
        break;
    }
    add_limit_headers(answer, ruleset, evaluation);
    point_at_values(answer);
    if (evaluation->decision.verdict != PENSTOCK_ALLOW || evaluation->was_held ||
        evaluation->has_shadows)
        name_rule(&answer->public, evaluation);
}

void answer_free(struct answer *answer)
{
    buffer_free(&answer->values);
    buffer_free(&answer->body);
}
