/* A body for the API: the answer is always JSON. The first byte picks the route. */
#include <jansson.h>

#include "fuzz.h"
#include "server/http/api.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    struct text body = {(const char *)data + 1, size - 1};
    penstock_transaction *transaction = transaction_begin(open_rules(), NULL, NULL);
    struct buffer out = {0}, scratch = {0};
    penstock_error error;
    penstock_operation operation = (penstock_operation)(data[0] % (PENSTOCK_RENEW + 1));
    bool explains = operation == PENSTOCK_REFUND_TAKE; /* which has no route of its own */
    if (explains ? api_read_request(body, transaction, &error)
                 : api_read_checks(body, operation, transaction, &error)) {
        while (penstock_transaction_step(transaction) == PENSTOCK_PENDING)
            penstock_transaction_end_hold(transaction);
        api_write_answer(&out, (struct http_framing){0}, &transaction->evaluation,
                         explains ? &transaction->client : NULL, &scratch);
    } else {
        http_problem(&out, (struct http_framing){0}, 400, error.message);
    }
    const char *blank_line = strstr(buffer_string(&out), "\r\n\r\n");
    json_t *json = blank_line ? json_loads(blank_line, 0, NULL) : NULL;
    require(json_object_size(json) > 0);
    json_decref(json);
    penstock_transaction_finish(transaction, NULL);
    buffer_free(&out);
    buffer_free(&scratch);
    return 0;
}
