/* HAProxy's Stream Processing Offload Protocol. */
#ifndef PENSTOCK_SERVER_SPOE_SPOE_H
#define PENSTOCK_SERVER_SPOE_SPOE_H

#include <netinet/in.h>

#include "base/text.h"
#include "rules/request/request.h"
#include "server/protocol.h"

/* ---- The wire format ------------------------------------------------------------------------- */

/* The frames and values of SPOP 2.0, as HAProxy's doc/SPOE.txt has them. No I/O. */

enum {
    SPOE_LENGTH_BYTES = 4,
    SPOE_FLAG_FIN = 1
};

enum spoe_frame_type {
    SPOE_HAPROXY_HELLO = 1,
    SPOE_HAPROXY_DISCONNECT = 2,
    SPOE_NOTIFY = 3,
    SPOE_AGENT_HELLO = 101,
    SPOE_AGENT_DISCONNECT = 102,
    SPOE_ACK = 103,
};

enum spoe_type {
    SPOE_NULL,
    SPOE_BOOL,
    SPOE_INT32,
    SPOE_UINT32,
    SPOE_INT64,
    SPOE_UINT64,
    SPOE_IPV4,
    SPOE_IPV6,
    SPOE_STRING,
    SPOE_BINARY,
};

struct spoe_value {
    enum spoe_type type;
    uint64_t number;
    struct text bytes; /* of an address, a string or a binary */
};

/* After a mistake, `failed` is set and every read gives zeros. So a caller checks once, at the end.
 */
struct spoe_reader {
    struct text rest;
    bool failed;
};

/* A number of 1 to 4 bytes, the highest first. */
uint32_t spoe_read_fixed(struct spoe_reader *in, size_t size);
uint64_t spoe_read_varint(struct spoe_reader *in);
struct text spoe_read_text(struct spoe_reader *in);
struct spoe_value spoe_read_value(struct spoe_reader *in);

/* Returns where the frame starts, to give to spoe_end_frame. */
size_t spoe_begin_frame(struct buffer *out, enum spoe_frame_type type, uint64_t stream_id,
                        uint64_t frame_id);
void spoe_end_frame(struct buffer *out, size_t start);

/* A name, without a type. */
void spoe_write_text(struct buffer *out, struct text text);

void spoe_write_number(struct buffer *out, uint32_t number);
void spoe_write_bytes(struct buffer *out, enum spoe_type type, struct text bytes);

/* ---- Messages -------------------------------------------------------------------------------- */

/* The arguments of HAProxy's message, and the variables that answer it. No I/O. */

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

extern const struct protocol spoe_protocol;

#endif
