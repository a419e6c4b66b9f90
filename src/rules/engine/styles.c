/* Answers in the manner of OpenAI's and Anthropic's APIs, whose official clients act on them. */
#include "rules/engine/answer.h"

#include <time.h>

#include "base/numbers.h"

enum {
    RETRY_MAX_S = 60 /* some clients would sleep for as long as Retry-After says */
};

static const char *const openai_errors[][2] = {
    [ERROR_RATE_LIMIT] = {"rate_limit_error", "\"rate_limit_exceeded\""},
    [ERROR_QUOTA] = {"insufficient_quota", "\"insufficient_quota\""},
    [ERROR_KEY] = {"invalid_request_error", "\"invalid_api_key\""},
    [ERROR_REQUEST] = {"invalid_request_error", "null"},
    [ERROR_OVERLOAD] = {"server_error", "\"overloaded\""},
    [ERROR_SERVER] = {"server_error", "null"},
};

static const char *const anthropic_errors[] = {
    [ERROR_RATE_LIMIT] = "rate_limit_error", [ERROR_QUOTA] = "insufficient_quota",
    [ERROR_KEY] = "authentication_error",    [ERROR_REQUEST] = "invalid_request_error",
    [ERROR_OVERLOAD] = "overloaded_error",   [ERROR_SERVER] = "api_error",
};

void style_write_error(struct buffer *out, enum refusal_style style, enum error_kind kind,
                       unsigned status, const char *message)
{
    if (style == STYLE_OPENAI)
        buffer_printf(
            out, "{\"error\":{\"message\":\"%s\",\"type\":\"%s\",\"param\":null,\"code\":%s}}\n",
            message, openai_errors[kind][0], openai_errors[kind][1]);
    else
        buffer_printf(out, "{\"type\":\"error\",\"error\":{\"type\":\"%s\",\"message\":\"%s\"}}\n",
                      status == 413   ? "request_too_large"
                      : status == 403 ? "permission_error"
                                      : anthropic_errors[kind],
                      message);
}

bool style_advises_retry(const penstock_answer *answer)
{
    return answer->retry_after_s && answer->retry_after_s <= RETRY_MAX_S;
}

enum error_kind style_kind_of_refusal(const struct evaluation *evaluation,
                                      const struct matched_rule *refuser, bool advises_retry)
{
    for (size_t i = 0; !advises_retry && i < matched_rate_count(refuser); i++) {
        const penstock_decision *result = &matched_results(evaluation, refuser)[i];
        penstock_limit limit = matched_limit(refuser, i);
        if (result->verdict != PENSTOCK_ALLOW && !(result->flags & PENSTOCK_FLAG_BANNED) &&
            (refuser->rule->currency || limit.period_ns >= DAY_NS || !limit.count))
            return ERROR_QUOTA;
    }
    return ERROR_RATE_LIMIT;
}

/* ---- What is left ---------------------------------------------------------------------------- */

#define OPENAI(what)                                                                        \
    {                                                                                       \
        "x-ratelimit-limit-" what, "x-ratelimit-remaining-" what, "x-ratelimit-reset-" what \
    }
#define ANTHROPIC(what)                                                                 \
    {                                                                                   \
        "anthropic-ratelimit-" what "-limit", "anthropic-ratelimit-" what "-remaining", \
            "anthropic-ratelimit-" what "-reset"                                        \
    }

static const char *const header_names[][MEASURE_PRICE][3] = {
    [STYLE_OPENAI] = {OPENAI("requests"), OPENAI("tokens")},
    [STYLE_ANTHROPIC] = {ANTHROPIC("requests"), ANTHROPIC("tokens"), ANTHROPIC("input-tokens"),
                         ANTHROPIC("output-tokens")},
};

struct shown_limit {
    enum refusal_style style;
    uint64_t count;
    const penstock_decision *result;
};

/* OpenAI writes a duration such as 6m0s, and Anthropic a time. */
static void add_reset(struct buffer *out, struct shown_limit shown)
{
    unsigned long long seconds = whole_seconds(shown.result->reset_ns);
    time_t when = time(NULL) + (time_t)seconds;
    struct tm parts;
    char text[32];
    if (shown.style == STYLE_ANTHROPIC && gmtime_r(&when, &parts))
        buffer_add(out, (struct text){text, strftime(text, sizeof text, "%FT%TZ", &parts)});
    else if (seconds >= 3600)
        buffer_printf(out, "%lluh%llum%llus", seconds / 3600, seconds / 60 % 60, seconds % 60);
    else if (seconds >= 60)
        buffer_printf(out, "%llum%llus", seconds / 60, seconds % 60);
    else
        buffer_printf(out, "%llus", seconds);
}

/* For requests, and for each kind of tokens, this shows the limit that has the least left. */
void add_style_fields(struct answer_headers *headers, const struct evaluation *evaluation)
{
    struct shown_limit least[MEASURE_PRICE] = {0};
    for (size_t m = 0; m < evaluation->matched_rules.count; m++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[m];
        const struct rule *rule = matched->rule;
        enum refusal_style style = rule->refusal.style;
        if (!style || rule->shadow || rule->hidden || rule->currency ||
            matched->measure == MEASURE_PRICE)
            continue;
        size_t kind = matched->measure ? matched->measure : rule->is_measured;
        struct shown_limit *shown = &least[style == STYLE_OPENAI ? kind > 0 : kind];
        for (size_t i = 0; i < matched_rate_count(matched); i++) {
            const penstock_decision *result = &matched_results(evaluation, matched)[i];
            uint64_t count = matched_limit(matched, i).count;
            if (count != PENSTOCK_NO_LIMIT &&
                (!shown->result || result->remaining < shown->result->remaining))
                *shown = (struct shown_limit){style, count, result};
        }
    }
    for (size_t kind = 0; kind < COUNT_OF(least); kind++) {
        const char *const *names = header_names[least[kind].style][kind];
        if (!least[kind].result)
            continue;
        add_number_header(headers, text_of(names[0]), least[kind].count);
        add_number_header(headers, text_of(names[1]), least[kind].result->remaining);
        size_t start = headers->values.size;
        add_reset(&headers->values, least[kind]);
        add_header(headers, text_of(names[2]), start);
    }
}
