/* What the rules read from a request's body. */
#include "rules/request/request.h"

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

enum value_result request_note_trouble(struct prepared_request *prepared, struct body_field trouble)
{
    if (!prepared->trouble.problem)
        prepared->trouble = trouble;
    return VALUE_AMBIGUOUS;
}

enum value_result request_check_body(struct prepared_request *prepared)
{
    const struct body *body = prepared->request->body;
    prepared->lacks_body |= !body;
    if (body && body_whole_problem(body))
        return request_note_trouble(prepared,
                                    (struct body_field){.problem = body_whole_problem(body)});
    return body ? VALUE_FOUND : VALUE_MISSING;
}

enum value_result request_body_field(struct prepared_request *prepared, uint32_t number,
                                     struct text *value)
{
    enum value_result result = request_check_body(prepared);
    *value = TEXT("");
    if (result != VALUE_FOUND)
        return result;
    struct body_field field = body_field(prepared->request->body, number);
    if (field.problem)
        return request_note_trouble(prepared, field);
    *value = field.value;
    return value->size ? VALUE_FOUND : VALUE_MISSING;
}
