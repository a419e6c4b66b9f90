/* A connection's bytes, arriving in pieces, through the proxies' headers and the rules to the
 * answers. None of those may be a 5xx. The first byte picks the listener and the pieces' size. */
#include "core/numbers.h"
#include "fuzz.h"
#include "rules/forwarded.h"
#include "server/answer.h"

static void answer(const struct http_reader *reader)
{
    const struct rules *rules = open_rules();
    struct buffer headers = {0}, out = {0}, scratch = {0};
    struct judgement judgement = {0};
    struct request request;
    require(http_describe(reader, &headers, &request));
    request_follow_proxies(&request, &rules->trusted, rules->client_header, true);
    judgement_begin(&judgement, PENSTOCK_TAKE, false);
    judgement_add_request(&judgement, rules, &request);
    require(judgement_step(&judgement));
    answer_check(&out, reader->manner, &judgement, &rules->server, &scratch);
    require(!text_starts_with(buffer_text(&out), TEXT("HTTP/1.1 5")));
    judgement_free(&judgement);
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
