/* A connection's bytes, arriving in pieces, through the proxies' headers and the rules to the
 * answers. None of those may be a 5xx. The first byte picks the listener and the pieces' size. */
#include "server/http/http.h"
#include "base/numbers.h"
#include "fuzz.h"

static void answer(const struct http_reader *reader)
{
    static penstock_header headers[HEADERS_MAX];
    struct buffer out = {0};
    penstock_request request = http_describe(reader, headers);
    request.forwarding = PENSTOCK_FORWARDING_REQUEST;
    penstock_transaction *transaction = penstock_rules_start(open_rules(), &request, NULL, NULL);
    while (penstock_transaction_step(transaction) == PENSTOCK_PENDING)
        penstock_transaction_end_hold(transaction);
    http_write_answer(&out, reader->framing, penstock_transaction_answer(transaction));
    require(!text_starts_with(buffer_text(&out), TEXT("HTTP/1.1 5")));
    penstock_transaction_finish(transaction, NULL);
    buffer_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    struct http_reader reader;
    struct text rest = {(const char *)data + 1, size - 1};
    http_reader_init(&reader, data[0] & 1);
    for (size_t arrived = 0; arrived < rest.size;) {
        arrived = min_u64(arrived + 1 + data[0] / 2, rest.size);
        enum http_result result = http_read(&reader, (struct text){rest.bytes, arrived});
        require(reader.status < 500);
        if (result == HTTP_COMPLETE)
            answer(&reader);
        if (result == HTTP_REFUSED || (result == HTTP_COMPLETE && reader.framing.closes))
            break;
        if (result == HTTP_COMPLETE) {
            rest = text_from(rest, reader.size);
            arrived = 0;
            http_reader_next(&reader);
        }
    }
    http_reader_free(&reader);
    return 0;
}
