#include "server/spoe/spoe.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/numbers.h"

/* The engine is done with one variable before it asks for the next. */
static struct text as_text(struct spoe_value value, char text[INET6_ADDRSTRLEN])
{
    if (value.type == SPOE_IPV4 || value.type == SPOE_IPV6)
        return text_of(inet_ntop(value.type == SPOE_IPV4 ? AF_INET : AF_INET6, value.bytes.bytes,
                                 text, INET6_ADDRSTRLEN));
    if (value.type == SPOE_NULL || value.type == SPOE_STRING || value.type == SPOE_BINARY)
        return value.bytes;
    snprintf(text, INET6_ADDRSTRLEN, "%" PRId64, (int64_t)value.number);
    return text_of(text);
}

static bool find_variable(void *context, penstock_text wanted, size_t *cursor, penstock_text *found)
{
    struct spoe_message *message = context;
    struct spoe_reader in = message->arguments;
    for (unsigned i = 0; !*cursor && i < message->argument_count; i++) {
        struct text name = spoe_read_text(&in);
        struct spoe_value value = spoe_read_value(&in);
        if (text_equal(name, text_from_public(wanted))) {
            *found = text_to_public(as_text(value, message->variable));
            return ++*cursor;
        }
    }
    return false;
}

/* Names and values in turn, up to an empty name. */
static bool read_headers(struct text block, spoe_headers *headers)
{
    struct spoe_reader in = {.rest = block};
    for (struct text name; in.rest.size && (name = spoe_read_text(&in)).size;)
        array_add(headers,
                  (penstock_header){text_to_public(name), text_to_public(spoe_read_text(&in))});
    return !in.failed;
}

static void read_client(struct spoe_message *message, struct spoe_value value)
{
    uint8_t *bytes = message->client.sin6_addr.s6_addr;
    if (value.type != SPOE_IPV4 && value.type != SPOE_IPV6) {
        message->request.peer_text = text_to_public(value.bytes);
        return;
    }
    message->client = (struct sockaddr_in6){.sin6_family = AF_INET6};
    bytes[10] = bytes[11] = 0xff;
    memcpy(bytes + 16 - value.bytes.size, value.bytes.bytes, value.bytes.size);
    message->request.peer = (const struct sockaddr *)&message->client;
}

bool spoe_message_read(struct spoe_message *message, struct spoe_reader *frame,
                       spoe_headers *headers)
{
    penstock_request *request = &message->request;
    *message =
        (struct spoe_message){.request = {.find_variable = find_variable, .context = message}};
    array_clear(headers);
    spoe_read_text(frame);
    message->argument_count = spoe_read_fixed(frame, 1);
    message->arguments = *frame;
    for (unsigned i = 0; i < message->argument_count && !frame->failed; i++) {
        struct text name = spoe_read_text(frame);
        struct spoe_value value = spoe_read_value(frame);
        if (text_equal(name, TEXT("ip")))
            read_client(message, value);
        else if (text_equal(name, TEXT("method")))
            request->method = text_to_public(value.bytes);
        else if (text_equal(name, TEXT("host")))
            request->host = text_to_public(value.bytes);
        else if (text_equal(name, TEXT("path")))
            request->target = text_to_public(value.bytes);
        else if (text_equal(name, TEXT("headers")))
            frame->failed |= !read_headers(value.bytes, headers);
        else if (text_equal(name, TEXT("status")))
            message->status = (unsigned)min_u64(value.number, STATUS_MAX + 1);
        else if (text_equal(name, TEXT("ticket")))
            message->ticket = value.bytes;
        message->is_response |= text_equal(name, TEXT("ticket"));
    }
    request->headers = headers->items;
    request->header_count = headers->count;
    return !frame->failed;
}

/* A header such as Retry-After becomes the variable retry_after. */
static void begin_variable(struct buffer *out, struct text name)
{
    enum {
        SET_VARIABLE = 1,
        ARGUMENTS = 3,
        SCOPE_TRANSACTION = 2
    };
    static const char action[] = {SET_VARIABLE, ARGUMENTS, SCOPE_TRANSACTION};
    buffer_add(out, (struct text){action, sizeof action});
    spoe_write_text(out, name);
    for (size_t i = out->size - name.size; !out->failed && i < out->size; i++)
        out->bytes[i] = (char)(out->bytes[i] == '-' ? '_' : ascii_lower(out->bytes[i]));
}

static void set_variable(struct buffer *out, size_t end, struct text name, enum spoe_type type,
                         struct text value)
{
    size_t start = out->size;
    if (!value.size)
        return;
    begin_variable(out, name);
    spoe_write_bytes(out, type, value);
    out->size = out->size > end ? start : out->size;
}

void spoe_write_answer(struct buffer *out, size_t end, const penstock_answer *answer,
                       struct text ticket)
{
    enum {
        TOO_LARGE = 431
    };
    /* Without its ticket, a request would escape the rules that count by the response. The other
     * half of the frame is for what HAProxy sends back with it. */
    bool is_too_large = ticket.size > (end - out->size) / 2;
    begin_variable(out, TEXT("status"));
    spoe_write_number(out, is_too_large ? TOO_LARGE : answer->status);
    if (is_too_large)
        return;
    set_variable(out, end, TEXT("ticket"), SPOE_BINARY, ticket);
    for (size_t i = 0; i < answer->header_count; i++)
        set_variable(out, end, text_from_public(answer->headers[i].name), SPOE_STRING,
                     text_from_public(answer->headers[i].value));
    set_variable(out, end, TEXT("content_type"), SPOE_STRING,
                 text_from_public(answer->content_type));
    set_variable(out, end, TEXT("body"), SPOE_STRING, text_from_public(answer->body));
}
