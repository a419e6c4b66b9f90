#include "replay/simulation.h"

static void print_record(struct decision_printer *printer, const struct logged_request *request,
                         const struct decision_record *record)
{
    struct buffer *text = &printer->text;
    buffer_clear(text);
    buffer_add_seconds(text, request->time_ns);
    buffer_add_byte(text, '\t');
    buffer_add_printable(text, string_table_text(&printer->traffic->clients, request->client));
    buffer_add_byte(text, '\t');
    buffer_add_number(text, details_of(printer->traffic, request).cost);
    buffer_printf(text, "\t%s\t", record->verdict);
    if (record->remaining == UINT64_MAX)
        buffer_add_byte(text, '-');
    else
        buffer_add_number(text, record->remaining);
    buffer_add_byte(text, '\t');
    if (record->retry_after_ns == PENSTOCK_FOREVER)
        buffer_add_byte(text, '-');
    else
        buffer_add_seconds(text, record->retry_after_ns);
    fprintf(printer->out, "%s\n", buffer_string(text));
}

bool decision_printer_add(struct decision_printer *printer, size_t request,
                          const penstock_decision *decision)
{
    size_t index = request - printer->first_request;
    while (printer->records.count <= index && !printer->records.failed)
        array_add(&printer->records, (struct decision_record){0});
    if (printer->records.failed)
        return false;
    struct decision_record *records = printer->records.items;
    records[index] = (struct decision_record){verdict_name(decision->verdict), decision->remaining,
                                              decision->retry_after_ns};

    const struct logged_request *requests =
        printer->traffic->requests.items + printer->first_request;
    size_t count = printer->records.count, printed = printer->printed;
    for (; printed < count && records[printed].verdict; printed++)
        print_record(printer, &requests[printed], &records[printed]);

    /* Dropping printed records only once they are the majority keeps the copying linear. */
    if (printed * 2 >= count) {
        memmove(records, records + printed, (count - printed) * sizeof *records);
        printer->records.count -= printed;
        printer->first_request += printed;
        printed = 0;
    }
    printer->printed = printed;
    return true;
}

void decision_printer_free(struct decision_printer *printer)
{
    array_free(&printer->records);
    buffer_free(&printer->text);
}
