/* A connection's bytes, arriving in pieces, through the proxies' headers and the rules to the
 * answers. None of those may be a 5xx. The first byte picks the listener and the pieces' size. */
#include "base/numbers.h"
#include "fuzz.h"
#include "rules/forwarded.h"
#include "server/answer.h"

static void answer(const struct http_reader *reader)
{
    const struct ruleset *ruleset = open_rules();
    struct buffer headers = {0}, out = {0}, scratch = {0};
    struct evaluation evaluation = {0};
    struct request request;
    require(http_describe(reader, &headers, &request));
    request_follow_proxies(&request, &ruleset->trusted, ruleset->client_header, true);
    evaluation_begin(&evaluation, PENSTOCK_TAKE, false);
    evaluation_add_request(&evaluation, ruleset, &request);
    require(evaluation_step(&evaluation));
    answer_check(&out, reader->manner, &evaluation, &ruleset->server, &scratch);
    require(!text_starts_with(buffer_text(&out), TEXT("HTTP/1.1 5")));
    evaluation_free(&evaluation);
    buffer_free(&headers);
    buffer_free(&out);
    buffer_free(&scratch);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    struct http_reader reader;
    struct text rest = {(const char *)data + 1, size - 1};
    http_init(&reader, data[0] & 1);
    for (size_t arrived = 0; arrived < rest.size;) {
        arrived = min_u64(arrived + 1 + data[0] / 2, rest.size);
        enum http_result result = http_read(&reader, (struct text){rest.bytes, arrived});
        require(reader.status < 500);
        if (result == HTTP_COMPLETE)
            answer(&reader);
        if (result == HTTP_REFUSED || (result == HTTP_COMPLETE && reader.manner.closes))
            break;
        if (result == HTTP_COMPLETE) {
            rest = text_from(rest, reader.size);
            arrived = 0;
            http_next(&reader);
        }
    }
    http_free(&reader);
    return 0;
}
