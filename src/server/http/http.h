/* Reading HTTP/1.1 requests with llhttp, and writing the parts that all answers have. No I/O. */
#ifndef PENSTOCK_SERVER_HTTP_HTTP_H
#define PENSTOCK_SERVER_HTTP_HTTP_H

#include <jansson.h>
#include <llhttp.h>

#include "rules/request/request.h"

enum {
    HEAD_MAX_BYTES = 64 << 10,
    HEADERS_MAX = 1000,
    BODY_MAX_BYTES = 256 << 10,
};

enum http_result {
    HTTP_INCOMPLETE,
    HTTP_COMPLETE,
    HTTP_WANTS_CONTINUE, /* the client awaits "100 Continue" before it sends the body */
    HTTP_REFUSED,        /* `status` and `problem` say why; the connection cannot go on */
};

/* A stretch of the request, counted from its first byte, so that the bytes may move. */
struct span {
    uint32_t start, size;
};

struct field_span {
    struct span name, value;
};

/* What the request means for the form of its answer. */
struct http_framing {
    bool is_head, is_http_1_0, closes;
};

struct http_reader {
    llhttp_t parser;
    bool reads_bodies; /* if not, a request ends with its head, and closes if it declares a body */

    const char *bytes; /* of the request, during a call */
    size_t size;       /* how many of them have been parsed */
    bool head_ended, ended, wants_continue;
    struct span target;
    ARRAY_OF(struct field_span) fields;
    bool in_value;
    struct buffer body;

    struct http_framing framing;
    unsigned status;
    const char *problem;
};

void http_reader_init(struct http_reader *reader, bool reads_bodies);

/* Parses on. `request` is all that has come since the request began, and may run past its end. */
enum http_result http_read(struct http_reader *reader, struct text request);

/* Describes a complete request, but for its peer. `headers` has room for all its fields. */
penstock_request http_describe(const struct http_reader *reader, penstock_header *headers);

/* The value of the last line with this name. Its bytes are NULL if there is none. */
struct text http_header(const penstock_request *request, struct text name);

/* Readies the reader for the request that follows the `size` bytes of a complete one. */
void http_reader_next(struct http_reader *reader);

void http_reader_free(struct http_reader *reader);

/* An answer is its status line, any headers of its own, and its end. */
void http_begin(struct buffer *out, unsigned status);
void http_end(struct buffer *out, struct http_framing framing, struct text type, struct text body);

/* A whole answer that the rules engine has given. */
void http_write_answer(struct buffer *out, struct http_framing framing,
                       const penstock_answer *answer);

/* Ends an answer with an application/problem+json body. */
void http_end_with_problem(struct buffer *out, struct http_framing framing, unsigned status,
                           const char *detail);

/* A whole answer of that kind. */
void http_problem(struct buffer *out, struct http_framing framing, unsigned status,
                  const char *detail);

#endif
