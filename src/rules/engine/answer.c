/* Our own bodies have only numbers, names of rules and fixed texts, so they need no escaping. */
#include "rules/engine/answer.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "rules/config/config.h"

#define LITERAL(text)          \
    {                          \
        text, sizeof(text) - 1 \
    }
#define PROBLEM_TYPE "application/problem+json"

/* What a client is told in place of a hidden rule's name. */
#define HIDDEN_NAME TEXT("rate-limit")

static const penstock_header no_store = {LITERAL("Cache-Control"), LITERAL("no-store")};

const penstock_answer answer_without_memory = {
    .status = 503,
    .headers = &no_store,
    .header_count = 1,
    .content_type = LITERAL(PROBLEM_TYPE),
    .body =
        LITERAL("{\"title\":\"Service Unavailable\",\"status\":503,\"detail\":\"out of memory\"}"),
};

const penstock_answer answer_for_body = {.status = 100};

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
    bool has_figures = !(evaluation->decision.flags & PENSTOCK_FLAG_FAILED_CLOSED);
    if (has_figures)
        add_ratelimit_fields(&answer->headers, ruleset, evaluation);
    if (evaluation->decision.flags & PENSTOCK_FLAG_DEGRADED) {
        answer->public.flags |= PENSTOCK_ANSWER_DEGRADED;
        add_fixed_header(&answer->headers, TEXT("Penstock-Degraded"), TEXT("?1"));
    }
    if (has_figures && ruleset->x_ratelimit_headers)
        add_x_ratelimit_fields(&answer->headers, ruleset, evaluation);
    if (has_figures && ruleset->has_styles)
        add_style_fields(&answer->headers, evaluation);
    if (answer->public.retry_after_s)
        add_number_header(&answer->headers, TEXT("Retry-After"), answer->public.retry_after_s);
}

/* The body is what has been written, or `shortest` if there was no memory for that. */
static void refuse(struct answer *answer, unsigned status, struct text shortest)
{
    answer->public.status = status;
    answer->public.content_type = text_to_public(TEXT(PROBLEM_TYPE));
    answer->public.body =
        text_to_public(answer->body.failed ? shortest : buffer_text(&answer->body));
    answer->headers.items[answer->headers.count++] = no_store;
}

static void name_refusing_rule(struct answer *answer, const struct rule *rule)
{
    answer->public.rule = rule->name;
    if (!rule->hidden)
        add_fixed_header(&answer->headers, TEXT("Penstock-Rule"), text_of(rule->name));
}

static void refuse_in_style(struct answer *answer, enum refusal_style style, enum error_kind kind,
                            unsigned status, const char *message)
{
    style_write_error(&answer->body, style, kind, status, message);
    refuse(answer, status, TEXT("{}"));
    answer->public.content_type = text_to_public(TEXT("application/json"));
}

static const char *title_of(unsigned status)
{
    return status == 400   ? "Bad Request"
           : status == 401 ? "Unauthorized"
           : status == 413 ? "Content Too Large"
           : status == 415 ? "Unsupported Media Type"
           : status == 501 ? "Not Implemented"
           : status == 503 ? "Service Unavailable"
                           : "Forbidden";
}

static void refuse_with_detail(struct answer *answer, enum refusal_style style,
                               enum error_kind kind, unsigned status, const char *detail)
{
    if (style) {
        refuse_in_style(answer, style, kind, status, detail);
        return;
    }
    buffer_printf(&answer->body, "{\"title\":\"%s\",\"status\":%u,\"detail\":\"%s\"}",
                  title_of(status), status, detail);
    refuse(answer, status, TEXT("{}"));
}

/* They take the place of ours. */
static void add_own_headers(struct answer *answer, const struct refusal *refusal,
                            const struct text values[PLACEHOLDERS])
{
    struct answer_headers *headers = &answer->headers;
    for (size_t i = 0; i < refusal->header_count; i++) {
        size_t start = headers->values.size;
        refusal_write(&headers->values, refusal->headers[i].value, ESCAPE_NOTHING, values);
        add_header(headers, refusal->headers[i].name, start);
    }
    answer->own = refusal;
}

static void drop_replaced_headers(struct answer *answer)
{
    struct answer_headers *headers = &answer->headers;
    size_t kept = 0;
    for (size_t i = 0; i < headers->count; i++) {
        struct text name = text_from_public(headers->items[i].name);
        bool is_own = false, is_replaced = false;
        for (size_t k = 0; k < answer->own->header_count; k++) {
            is_own |= name.bytes == answer->own->headers[k].name.bytes;
            is_replaced |= text_equal_nocase(name, answer->own->headers[k].name);
        }
        if (is_own || !is_replaced)
            headers->items[kept++] = headers->items[i];
    }
    headers->count = kept;
}

static void refuse_unknown_key(struct answer *answer, const struct refusal *refusal,
                               const struct rule *rule)
{
    const struct text values[PLACEHOLDERS] = {[PLACEHOLDER_RULE] =
                                                  rule->hidden ? HIDDEN_NAME : text_of(rule->name)};
    if (refusal->body.bytes) {
        refusal_write(&answer->body, refusal->body, refusal->escaping, values);
        refuse(answer, (unsigned)refusal->status, TEXT(""));
    } else {
        refuse_with_detail(answer, refusal->style, ERROR_KEY, (unsigned)refusal->status,
                           "the request's key is missing or unknown");
    }
    if (refusal->content_type.size)
        answer->public.content_type = text_to_public(refusal->content_type);
    add_own_headers(answer, refusal, values);
}

static void refuse_uncounted(struct answer *answer, const struct ruleset *ruleset,
                             const struct evaluation *evaluation)
{
    const struct rule *rule = evaluation->forbidding_rule;
    enum refusal_style style = rule->refusal.style;
    unsigned status = evaluation_forbidden_status(evaluation);
    struct buffer detail = {0};
    if (evaluation->forbidden == FORBIDDEN_NO_KEY && ruleset->unknown_key.status) {
        refuse_unknown_key(answer, &ruleset->unknown_key, rule);
    } else if (evaluation->forbidden == FORBIDDEN_NO_KEY && style) {
        refuse_unknown_key(answer, &(struct refusal){401, .style = style}, rule);
        answer->own = NULL;
    } else {
        evaluation_describe_forbidden(evaluation, &detail);
        refuse_with_detail(answer, style, status >= 500 ? ERROR_SERVER : ERROR_REQUEST, status,
                           buffer_string(&detail));
    }
    buffer_free(&detail);
    name_refusing_rule(answer, rule);
}

static void write_our_body(struct buffer *body, const struct evaluation *evaluation,
                           const struct matched_rule *refuser)
{
    buffer_add(body,
               TEXT("{\"type\":\"https://iana.org/assignments/http-problem-types#quota-exceeded\","
                    "\"title\":\"Too Many Requests\",\"status\":"));
    buffer_add_number(body, refuser->rule->refusal.status);
    if (refuser->decision.verdict == PENSTOCK_NEVER) {
        buffer_add(body, TEXT(",\"detail\":\""));
        matched_describe_refusal(evaluation, refuser, refuser->rule->hidden, body);
        buffer_add_byte(body, '"');
    }
    struct text before = TEXT(",\"violated-policies\":[\"");
    bool has_hidden = false;
    for (size_t i = 0; i < evaluation->enforced_limits; i++) {
        const struct rule_limit *limit = evaluation->limits.items[i];
        if (evaluation->results.items[i].verdict == PENSTOCK_ALLOW ||
            (limit->is_hidden && has_hidden))
            continue;
        has_hidden |= limit->is_hidden;
        buffer_add(body, before);
        buffer_add(body, limit->is_hidden ? HIDDEN_NAME : limit->policy);
        before = TEXT("\",\"");
    }
    buffer_add(body, TEXT("\"]}\n"));
}

/* The values of a refusal's placeholders, and the room for two of them. */
struct placeholder_values {
    struct text of[PLACEHOLDERS];
    char limit[PENSTOCK_LIMIT_TEXT_SIZE], seconds[DECIMAL_SIZE_MAX];
};

static void find_values(struct placeholder_values *values, const struct answer *answer,
                        const struct evaluation *evaluation, const struct matched_rule *refuser)
{
    const penstock_decision *results = matched_results(evaluation, refuser);
    size_t slowest = 0;
    for (size_t i = 1; i < refuser->limit_count; i++)
        if (results[i].retry_after_ns > results[slowest].retry_after_ns)
            slowest = i;
    penstock_limit limit = matched_limit(refuser, slowest);
    const struct rule *rule = refuser->rule;
    char *end = write_decimal(values->seconds, answer->public.retry_after_s);
    values->of[PLACEHOLDER_RULE] = rule->hidden ? HIDDEN_NAME : text_of(rule->name);
    values->of[PLACEHOLDER_RETRY_AFTER] =
        (struct text){values->seconds, (size_t)(end - values->seconds)};
    values->of[PLACEHOLDER_LIMIT] = text_of(rule_limit_format(rule, &limit, values->limit));
    values->of[PLACEHOLDER_PLAN] = refuser->plan->name ? text_of(refuser->plan->name)
                                                       : matched_unknown_plan(evaluation, refuser);
}

static void write_styled_body(struct answer *answer, const struct evaluation *evaluation,
                              const struct matched_rule *refuser,
                              const struct placeholder_values *values)
{
    const struct rule *rule = refuser->rule;
    enum error_kind kind =
        style_kind_of_refusal(evaluation, refuser, style_advises_retry(&answer->public));
    struct buffer message = {0};
    if (matched_refusal_cause(evaluation, refuser) != REFUSED_PAST_LIMIT) {
        matched_describe_refusal(evaluation, refuser, rule->hidden, &message);
    } else {
        buffer_add(&message, kind == ERROR_QUOTA ? TEXT("The quota") : TEXT("The rate limit"));
        if (!rule->hidden)
            buffer_printf(&message, " of %s (rule %s)", values->limit, rule->name);
        buffer_add(&message, TEXT(" is used up."));
        if (answer->public.retry_after_s)
            buffer_printf(&message, " Try again in %" PRIu64 " s.", answer->public.retry_after_s);
    }
    style_write_error(&answer->body, rule->refusal.style, kind, (unsigned)rule->refusal.status,
                      buffer_string(&message));
    buffer_free(&message);
}

static void write_store_failure(struct buffer *body, const struct evaluation *evaluation,
                                const struct matched_rule *refuser)
{
    buffer_printf(body,
                  "{\"type\":\"https://iana.org/assignments/http-problem-types#temporary-reduced-"
                  "capacity\",\"title\":\"Temporarily Unavailable\",\"status\":%" PRIu64
                  ",\"detail\":\"",
                  refuser->rule->refusal.status);
    matched_describe_refusal(evaluation, refuser, false, body);
    buffer_add(body, TEXT("\"}\n"));
}

/* The rules' own body is written for a spent limit, so it is not used where it would mislead. */
static bool suits_rules_body(const struct matched_rule *refuser, enum refusal_cause cause)
{
    const struct refusal *refusal = &refuser->rule->refusal;
    return refusal->body.bytes && cause == REFUSED_PAST_LIMIT &&
           !(refuser->decision.verdict == PENSTOCK_NEVER && refusal->tells_wait);
}

static void refuse_by_rule(struct answer *answer, const struct evaluation *evaluation)
{
    const struct matched_rule *refuser = evaluation_refuser(evaluation);
    const struct refusal *refusal = &refuser->rule->refusal;
    enum refusal_cause cause = matched_refusal_cause(evaluation, refuser);
    bool has_rules_body = suits_rules_body(refuser, cause);
    struct placeholder_values values;
    if (has_rules_body || refusal->style || refusal->header_count)
        find_values(&values, answer, evaluation, refuser);
    if (has_rules_body)
        refusal_write(&answer->body, refusal->body, refusal->escaping, values.of);
    else if (refusal->style)
        write_styled_body(answer, evaluation, refuser, &values);
    else if (cause == REFUSED_FOR_STORE)
        write_store_failure(&answer->body, evaluation, refuser);
    else
        write_our_body(&answer->body, evaluation, refuser);
    refuse(answer, (unsigned)refusal->status,
           refusal->status == 429 ? TEXT("{\"title\":\"Too Many Requests\",\"status\":429}\n")
                                  : TEXT("{}"));
    if (refusal->style) {
        answer->public.content_type = text_to_public(TEXT("application/json"));
        add_fixed_header(&answer->headers, TEXT("x-should-retry"),
                         style_advises_retry(&answer->public) ? TEXT("true") : TEXT("false"));
    }
    if (refusal->header_count)
        add_own_headers(answer, refusal, values.of);
    if (refusal->content_type.size && (has_rules_body || !refusal->body.bytes) &&
        !answer->body.failed)
        answer->public.content_type = text_to_public(refusal->content_type);
    name_refusing_rule(answer, refuser->rule);
}

static void refuse_for_overload(struct answer *answer, const struct evaluation *evaluation)
{
    answer->public.flags |= PENSTOCK_ANSWER_SHED;
    enum refusal_style style = evaluation->shed_by->rule->refusal.style;
    if (style) {
        refuse_in_style(answer, style, ERROR_OVERLOAD, style == STYLE_ANTHROPIC ? 529 : 503,
                        "the service is overloaded");
    } else {
        buffer_add(
            &answer->body,
            TEXT("{\"type\":\"https://iana.org/assignments/"
                 "http-problem-types#temporary-reduced-capacity\","
                 "\"title\":\"Service Unavailable\",\"status\":503,\"detail\":\"the service is "
                 "overloaded\"}\n"));
        refuse(answer, 503, TEXT("{}"));
    }
    name_refusing_rule(answer, evaluation->shed_by->rule);
    add_number_header(&answer->headers, TEXT("Retry-After"), answer->public.retry_after_s);
}

/* Unless a rule has refused, this names the one that held the request, or else a shadow rule that
 * would have refused it. */
static void note_holds_and_shadows(penstock_answer *answer, const struct evaluation *evaluation)
{
    const struct matched_rule *holder = NULL, *shadow = NULL;
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        const penstock_decision *decision = &matched->decision;
        bool refuses = decision->status == PENSTOCK_OK && decision->verdict != PENSTOCK_ALLOW;
        if (matched->rule->shadow)
            shadow = refuses && !shadow ? matched : shadow;
        else if (matched->held)
            holder = matched;
    }
    if (!answer->rule && (holder || shadow))
        answer->rule = (holder ? holder : shadow)->rule->name;
    answer->flags |= shadow ? PENSTOCK_ANSWER_SHADOW : 0;
}

static void note_call(penstock_answer *answer, const struct measured_call *call)
{
    answer->flags |= PENSTOCK_ANSWER_MEASURED;
    answer->edit_offset = call->edit.offset;
    answer->edit_size = call->edit.size;
    answer->edit_text = text_to_public(call->edit.text);
}

static void write_answer(struct answer *answer, const struct ruleset *ruleset,
                         const struct evaluation *evaluation)
{
    answer->public = (penstock_answer){.status = 200,
                                       .flags = evaluation->was_held ? PENSTOCK_ANSWER_HELD : 0,
                                       .headers = answer->headers.items};
    answer->headers.count = 0;
    answer->own = NULL;
    buffer_clear(&answer->headers.values);
    buffer_clear(&answer->body);
    enum evaluation_result result = evaluation_result(evaluation);
    switch (result) {
    case EVALUATION_FORBIDDEN:
        refuse_uncounted(answer, ruleset, evaluation);
        break;
    case EVALUATION_FAILED:
        refuse_with_detail(answer, ruleset->refusal.style, ERROR_SERVER, 503,
                           penstock_status_text(evaluation->status));
        break;
    case EVALUATION_REFUSED:
        answer->public.retry_after_s = answer_retry_after_s(evaluation);
        (evaluation->shed_by ? refuse_for_overload : refuse_by_rule)(answer, evaluation);
        break;
    case EVALUATION_ALLOWED:
        if (evaluation->call.is_measured)
            note_call(&answer->public, &evaluation->call);
        break;
    }
    if (result == EVALUATION_ALLOWED || (result == EVALUATION_REFUSED && !evaluation->shed_by)) {
        add_limit_headers(answer, ruleset, evaluation);
        if (evaluation->was_held || evaluation->has_shadows)
            note_holds_and_shadows(&answer->public, evaluation);
    }
    answer_headers_finish(&answer->headers);
    if (answer->own)
        drop_replaced_headers(answer);
    answer->public.header_count = answer->headers.count;
}

/* A client that guesses customers' keys must not learn from its refusals which guess was right. So
 * if a rule with another key refuses, the answer leaves out the rules that count by customer.
 * Returns whether it has written such an answer. */
static bool write_without_customer(struct answer *answer, const struct ruleset *ruleset,
                                   const struct evaluation *evaluation)
{
    struct matched_rule rules[PENSTOCK_GROUP_MAX];
    const struct rule_limit *limits[PENSTOCK_GROUP_MAX];
    penstock_decision results[PENSTOCK_GROUP_MAX];
    struct evaluation rest = *evaluation;
    rest.matched_rules.items = rules;
    rest.limits.items = limits;
    rest.results.items = results;
    rest.matched_rules.count = rest.enforced_limits = 0;
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (matched->rule->shadow || !matched->limit_count ||
            rule_has_part(matched->rule, SOURCE_CUSTOMER))
            continue;
        rules[rest.matched_rules.count] = *matched;
        rules[rest.matched_rules.count++].first_result = rest.enforced_limits;
        for (size_t k = 0; k < matched->limit_count; k++, rest.enforced_limits++) {
            limits[rest.enforced_limits] = evaluation->limits.items[matched->first_result + k];
            results[rest.enforced_limits] = matched_results(evaluation, matched)[k];
        }
    }
    if (!rest.enforced_limits)
        return false;
    rest.decision = penstock_combine(results, rest.enforced_limits);
    if (rest.decision.verdict == PENSTOCK_ALLOW)
        return false;
    write_answer(answer, ruleset, &rest);
    return true;
}

void answer_write(struct answer *answer, const struct ruleset *ruleset,
                  const struct evaluation *evaluation)
{
    if (!ruleset->customers || evaluation->shed_by ||
        evaluation_result(evaluation) != EVALUATION_REFUSED ||
        !write_without_customer(answer, ruleset, evaluation))
        write_answer(answer, ruleset, evaluation);
}

void answer_free(struct answer *answer)
{
    buffer_free(&answer->headers.values);
    buffer_free(&answer->body);
}
