/* A body for the API: the answer is always JSON. The first byte picks the route. */
#include <jansson.h>

#include "fuzz.h"
#include "server/answer.h"
#include "server/calls.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    struct text body = {(const char *)data + 1, size - 1};
    struct evaluation evaluation = {0};
    struct buffer out = {0}, scratch = {0};
    struct address client;
    penstock_error error;
    penstock_operation operation = (penstock_operation)(data[0] % (PENSTOCK_RESET + 1));
    bool explains = operation == PENSTOCK_REFUND_TAKE; /* which has no route of its own */
    if (explains ? call_read_request(body, open_rules(), &evaluation, &client, &error)
                 : call_read_checks(body, operation, open_rules(), &evaluation, &error)) {
        require(evaluation_step(&evaluation));
        answer_call(&out, (struct http_manner){0}, &evaluation, explains ? &client : NULL,
                    &scratch);
    } else {
        http_problem(&out, (struct http_manner){0}, 400, error.message);
    }
    const char *blank_line = strstr(buffer_string(&out), "\r\n\r\n");
    json_t *json = blank_line ? json_loads(blank_line, 0, NULL) : NULL;
    require(json_object_size(json) > 0);
    json_decref(json);
    evaluation_free(&evaluation);
    buffer_free(&out);
    buffer_free(&scratch);
    return 0;
}
