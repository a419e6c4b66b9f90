/* The arguments of HAProxy's message, and the variables that answer it. No I/O. */
#ifndef PENSTOCK_SERVER_SPOE_MESSAGE_H
#define PENSTOCK_SERVER_SPOE_MESSAGE_H

#include <netinet/in.h>

#include "rules/request.h"
#include "server/spoe/wire.h"

typedef ARRAY_OF(penstock_header) spoe_headers;

/* A request to decide or, if it has a ticket, a response to report. Its texts lie in the frame. */
struct spoe_message {
    penstock_request request;
    bool is_response;
    struct text ticket;
    unsigned status;

    struct spoe_reader arguments; /* in which variables are sought */
    unsigned argument_count;
    struct sockaddr_in6 client;
    char variable[INET6_ADDRSTRLEN]; /* the last that was asked for, if it is no string */
};

/* Reads a NOTIFY frame's first message. False if it is malformed. */
bool spoe_message_read(struct spoe_message *message, struct spoe_reader *frame,
                       spoe_headers *headers);

/* Adds the actions that set the answer's variables, as far as they fit before `end`. */
void spoe_write_answer(struct buffer *out, size_t end, const penstock_answer *answer,
                       struct text ticket);

#endif
