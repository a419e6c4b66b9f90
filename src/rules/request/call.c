/* A request as a call to a model, with its price. */
#include "rules/request/request.h"

#include "base/numbers.h"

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
    enum value_result result = request_check_body(prepared);
    if (result != VALUE_FOUND || !body_size(request->body))
        return result == VALUE_FOUND ? VALUE_MISSING : result;
    out->call = body_call(request->body, prepared->clean_path,
                          request_header(request, TEXT("Anthropic-Version")));
    if (out->call.troubled.problem)
        return request_note_trouble(prepared, out->call.troubled);
    if (!needs_price)
        return VALUE_FOUND;
    struct text in_path = model_in_path(prepared->clean_path), in_body = out->call.model;
    out->price = price_for(prepared->ruleset, in_path.size ? in_path : in_body);
    if (in_path.size && in_body.size && price_for(prepared->ruleset, in_body) != out->price)
        return request_note_trouble(prepared, (struct body_field){.problem = BODY_TWO_MODELS});
    return out->price
               ? VALUE_FOUND
               : request_note_trouble(prepared, (struct body_field){.problem = BODY_NO_PRICE});
}
