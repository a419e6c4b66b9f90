/* The payload of a NOTIFY frame: a request to decide, or a response with a ticket. */
#include "server/spoe/spoe.h"
#include "fuzz.h"
#include "rules/engine/engine.h"

enum {
    FRAME_BYTES = 256
};

static void decide(const struct spoe_message *message)
{
    struct buffer ticket = {0}, out = {0};
    penstock_transaction *transaction =
        transaction_start(open_rules(), &message->request, ENDING_BY_TICKET, NULL, NULL);
    while (penstock_transaction_step(transaction) == PENSTOCK_PENDING)
        penstock_transaction_end_hold(transaction);
    ticket_write(&ticket, &transaction->evaluation);
    spoe_write_answer(&out, FRAME_BYTES, penstock_transaction_answer(transaction),
                      buffer_text(&ticket));
    require(out.size <= FRAME_BYTES);
    penstock_transaction_finish(transaction, NULL);
    buffer_free(&ticket);
    buffer_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct spoe_reader frame = {.rest = {(const char *)data, size}};
    struct spoe_message message;
    spoe_headers headers = {0};
    if (spoe_message_read(&message, &frame, &headers) && !message.is_response)
        decide(&message);
    array_free(&headers);

    penstock_transaction *transaction = transaction_begin(open_rules(), NULL, NULL);
    ticket_read((struct text){(const char *)data, size}, transaction->ruleset,
                &transaction->evaluation);
    penstock_transaction_finish(transaction, &(penstock_response){.status = 500});
    return 0;
}
