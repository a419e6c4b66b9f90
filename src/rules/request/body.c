/* What the rules read from a request's body. */
#include "rules/request/request.h"

#include "base/numbers.h"

const char *const body_header_names[] = {"Content-Type", "Content-Encoding", "Content-Length",
                                         "Anthropic-Version"};

struct body *request_open_body(const struct request *request, const struct ruleset *ruleset)
{
    struct body_options options = {.paths = ruleset->body_paths,
                                   .path_count = ruleset->body_path_count,
                                   .reads_call = ruleset->reads_calls,
                                   .max_bytes = ruleset->max_body_bytes,
                                   .query = query_of(request->target)};
    for (size_t i = 0; i < request->header_count; i++) {
        struct text name = request->headers[i].name, value = request->headers[i].value;
        uint64_t size;
        if (text_equal_nocase(name, TEXT("Content-Type"))) {
            if (options.content_type.bytes && !text_equal(options.content_type, value))
                options.problem = BODY_TWO_TYPES;
            options.content_type = value;
        } else if (text_equal_nocase(name, TEXT("Content-Encoding"))) {
            if (value.size && !text_equal_nocase(value, TEXT("identity")))
                options.problem = BODY_COMPRESSED;
        } else if (text_equal_nocase(name, TEXT("Content-Length"))) {
            if (text_to_u64(value, &size) && size > options.max_bytes)
                options.problem = BODY_TOO_LARGE;
        }
    }
    return body_new(&options);
}

static enum value_result note_trouble(struct prepared_request *prepared, struct body_field trouble)
{
    if (!prepared->trouble.problem)
        prepared->trouble = trouble;
    return VALUE_AMBIGUOUS;
}

static enum value_result check_body(struct prepared_request *prepared)
{
    const struct body *body = prepared->request->body;
    prepared->lacks_body |= !body;
    if (body && body_problem(body))
        return note_trouble(prepared, (struct body_field){.problem = body_problem(body)});
    return body ? VALUE_FOUND : VALUE_MISSING;
}

enum value_result request_body_field(struct prepared_request *prepared, uint32_t number,
                                     struct text *value)
{
    enum value_result result = check_body(prepared);
    *value = TEXT("");
    if (result != VALUE_FOUND)
        return result;
    struct body_field field = body_field(prepared->request->body, number);
    if (field.problem)
        return note_trouble(prepared, field);
    *value = field.value;
    return value->size ? VALUE_FOUND : VALUE_MISSING;
}

static const struct model_price *price_for(const struct ruleset *ruleset, struct text model)
{
    char bytes[BODY_VALUE_MAX_BYTES];
    struct text lower = {bytes, min_u64(model.size, sizeof bytes)};
    for (size_t i = 0; i < lower.size; i++)
        bytes[i] = ascii_lower(model.bytes[i]);
    struct text bare = text_from(lower, text_starts_with(lower, TEXT("models/")) ? 7 : 0);
    for (size_t i = 0; i < ruleset->price_count; i++)
        if (pattern_matches(ruleset->prices[i].lower_pattern, lower) ||
            pattern_matches(ruleset->prices[i].lower_pattern, bare))
            return &ruleset->prices[i];
    return NULL;
}

/* One backend takes the model from the path, and another from the body. */
enum value_result request_call(struct prepared_request *prepared, bool needs_price,
                               struct priced_call *out)
{
    const struct request *request = prepared->request;
    enum value_result result = check_body(prepared);
    if (result != VALUE_FOUND || !body_size(request->body))
        return result == VALUE_FOUND ? VALUE_MISSING : result;
    out->call = body_call(request->body, prepared->clean_path,
                          request_header(request, TEXT("Anthropic-Version")));
    if (out->call.troubled.problem)
        return note_trouble(prepared, out->call.troubled);
    if (!needs_price)
        return VALUE_FOUND;
    struct text in_path = model_in_path(prepared->clean_path), in_body = out->call.model;
    out->price = price_for(prepared->ruleset, in_path.size ? in_path : in_body);
    if (in_path.size && in_body.size && price_for(prepared->ruleset, in_body) != out->price)
        return note_trouble(prepared, (struct body_field){.problem = BODY_TWO_MODELS});
    return out->price ? VALUE_FOUND
                      : note_trouble(prepared, (struct body_field){.problem = BODY_NO_PRICE});
}
