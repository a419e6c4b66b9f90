/* Reading HTTP/1.1 requests with llhttp, and writing the parts that all answers have. No I/O. */
#ifndef PENSTOCK_SERVER_HTTP_H
#define PENSTOCK_SERVER_HTTP_H

#include <jansson.h>
#include <llhttp.h>

#include "rules/request.h"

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

/* How an answer is to be framed. */
struct http_manner {
    bool is_head, is_old, closes;
};

struct http_reader {
    llhttp_t parser;
    bool reads_bodies; /* if not, a request ends with its head, and closes if it declares a body */

    const char *bytes; /* of the request, during a call */
    size_t size;       /* how many of them have been parsed */
    bool head_ended, ended, wants_continue;
    struct span target;
    struct buffer fields; /* a name's span and its value's, for each header */
    bool in_value;
    struct buffer body;

    struct http_manner manner;
    unsigned status;
    const char *problem;
};

void http_init(struct http_reader *reader, bool reads_bodies);

/* Parses on. `request` is all that has come since the request began, and may run past its end. */
enum http_result http_read(struct http_reader *reader, struct text request);

/* Describes a complete request, whose headers are put in `headers`. False without memory. */
bool http_describe(const struct http_reader *reader, struct buffer *headers,
                   struct request *request);

/* Readies the reader for the request that follows the `size` bytes of a complete one. */
void http_next(struct http_reader *reader);

void http_free(struct http_reader *reader);

/* An answer is its status line, any headers of its own, and its end. */
void http_begin(struct buffer *out, unsigned status);
void http_end(struct buffer *out, struct http_manner manner, const char *type, struct text body);

/* Ends an answer with an application/problem+json body. */
void http_end_with_problem(struct buffer *out, struct http_manner manner, unsigned status,
                           const char *detail);

/* A whole answer of that kind. */
void http_problem(struct buffer *out, struct http_manner manner, unsigned status,
                  const char *detail);

/* Adds a document to a body, and releases it. NULL fails the buffer. */
void http_add_json(struct buffer *body, json_t *json);

#endif
