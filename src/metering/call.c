/* What a body says as a call to a model. */
#include "metering/body.h"

#include "base/numbers.h"

const char *const call_paths[] = {
    [CALL_MODEL] = "model",
    [CALL_STREAM] = "stream",
    [CALL_STREAM_OPTIONS] = "stream_options",
    [CALL_INCLUDE_USAGE] = "stream_options.include_usage",
    [CALL_MESSAGES] = "messages",
    [CALL_PROMPT] = "prompt",
    [CALL_CHOICES] = "n",
    "generationConfig.candidateCount",
    "generation_config.candidate_count",
    [CALL_MAXIMUMS] = "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "n_predict",
    "options.num_predict",
    "generationConfig.maxOutputTokens",
    "generationConfig.max_output_tokens",
    "generation_config.maxOutputTokens",
    "generation_config.max_output_tokens",
};

static bool ends_with(struct text text, const char *end)
{
    return text_equal(text_from(text, text.size - strlen(end)), text_of(end));
}

struct text model_in_path(struct text path)
{
    const char *models = path.size ? memmem(path.bytes, path.size, "/models/", 8) : NULL;
    struct text rest = models ? text_from(path, (size_t)(models - path.bytes) + 8) : TEXT("");
    return text_has(rest, ':') ? text_cut(&rest, ':') : TEXT("");
}

/* 0 if none of them is a positive number. */
static uint64_t greatest_of(const struct body *body, size_t first, size_t end)
{
    uint64_t greatest = 0;
    for (uint64_t number; first < end; first++)
        if (text_to_u64_rounded_up(buffer_text(&body->fields[first].value), &number))
            greatest = max_u64(greatest, number);
    return greatest;
}

static bool is_word(const struct field *field, const char *word)
{
    return field->kind == JSON_WORD && text_equal(buffer_text(&field->value), text_of(word));
}

/* Some servers take 1 or "yes" for true, and some do not. */
static bool has_wrong_type(const struct field *field, enum call_field which)
{
    if (!field->kind || is_word(field, ""))
        return false;
    if (which == CALL_STREAM || which == CALL_INCLUDE_USAGE)
        return !is_word(field, "true") && !is_word(field, "false");
    return which == CALL_STREAM_OPTIONS && field->kind != JSON_OBJECT;
}

/* The other APIs state their usage unasked, and some refuse a field that they do not know. */
static bool is_openai_completion(const struct body *body, struct text path,
                                 bool has_anthropic_header)
{
    static const char *const others[] = {"/messages", "/responses", "/api/chat", "/api/generate"};
    if (ends_with(path, "/completions"))
        return true;
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (ends_with(path, others[i]))
            return false;
    return !has_anthropic_header && !model_in_path(path).size &&
           (body->fields[CALL_MESSAGES].kind || body->fields[CALL_PROMPT].kind == JSON_STRING);
}

static struct body_edit edit_for_usage(const struct body *body)
{
    const struct field *options = &body->fields[CALL_STREAM_OPTIONS];
    const struct field *include = &body->fields[CALL_INCLUDE_USAGE];
    if (is_word(include, "true"))
        return (struct body_edit){0};
    if (include->kind)
        return (struct body_edit){include->offset, is_word(include, "false") ? 5 : 4, TEXT("true")};
    if (options->kind == JSON_OBJECT)
        return (struct body_edit){options->offset + 1, 0,
                                  body->json.has_stream_options ? TEXT("\"include_usage\":true,")
                                                                : TEXT("\"include_usage\":true")};
    if (options->kind)
        return (struct body_edit){options->offset, 4, TEXT("{\"include_usage\":true}")};
    return (struct body_edit){body->json.offset - 1, 0,
                              TEXT(",\"stream_options\":{\"include_usage\":true}")};
}

struct model_call body_call(const struct body *body, struct text path, bool has_anthropic_header)
{
    struct model_call call = {.model = buffer_text(&body->fields[CALL_MODEL].value)};
    for (enum call_field i = 0; i < CALL_FIELDS; i++) {
        const struct field *field = &body->fields[i];
        if (field->problem || has_wrong_type(field, i)) {
            call.troubled = (struct body_field){
                field->path, .problem = field->problem ? field->problem : BODY_FIELD_WRONG_TYPE};
            return call;
        }
    }
    if (!body->size)
        return call;
    uint64_t maximum = greatest_of(body, CALL_MAXIMUMS, CALL_FIELDS);
    uint64_t choices = max_u64(greatest_of(body, CALL_CHOICES, CALL_MAXIMUMS), 1);
    call.estimate.input =
        max_u64((uint64_t)div_up(body->text_bytes, BYTES_PER_TOKEN) + body->other_tokens, 1);
    call.estimate.output = (uint64_t)min_u128(
        (uint128)(maximum ? maximum : DEFAULT_OUTPUT_TOKENS) * choices, TOKENS_MAX);
    if (is_word(&body->fields[CALL_STREAM], "true") &&
        is_openai_completion(body, path, has_anthropic_header))
        call.edit = edit_for_usage(body);
    return call;
}
