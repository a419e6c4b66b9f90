#include "base/numbers.h"
#include "server/http/http.h"

enum {
    /* Room for the framing of a body that comes in small chunks. */
    REQUEST_MAX_BYTES = HEAD_MAX_BYTES + 2 * BODY_MAX_BYTES
};

static const char body_too_large[] = "the body is larger than 256 KiB";

static int refuse(struct http_reader *reader, unsigned status, const char *problem)
{
    reader->status = status;
    reader->problem = problem;
    return -1;
}

static struct field_span *last_field(const struct http_reader *reader)
{
    return &reader->fields.items[reader->fields.count - 1];
}

static struct text text_at(const struct http_reader *reader, struct span span)
{
    return (struct text){reader->bytes + span.start, span.size};
}

/* llhttp hands over a span in pieces if it arrives in pieces. */
static int extend(const struct http_reader *reader, struct span *span, const char *at, size_t size)
{
    if (!span->size)
        span->start = (uint32_t)(at - reader->bytes);
    span->size = (uint32_t)(at + size - reader->bytes) - span->start;
    return 0;
}

static int on_url(llhttp_t *parser, const char *at, size_t size)
{
    struct http_reader *reader = parser->data;
    return extend(reader, &reader->target, at, size);
}

static int on_name(llhttp_t *parser, const char *at, size_t size)
{
    struct http_reader *reader = parser->data;
    if (reader->head_ended) /* a trailer */
        return 0;
    if (reader->in_value || !reader->fields.count) {
        if (reader->fields.count == HEADERS_MAX)
            return refuse(reader, 431, "the request has more than 1000 headers");
        array_add(&reader->fields, (struct field_span){{0, 0}, {0, 0}});
        reader->in_value = false;
    }
    if (reader->fields.failed)
        return refuse(reader, 503, "out of memory");
    return extend(reader, &last_field(reader)->name, at, size);
}

static int on_name_end(llhttp_t *parser)
{
    ((struct http_reader *)parser->data)->in_value = true;
    return 0;
}

static int on_value(llhttp_t *parser, const char *at, size_t size)
{
    struct http_reader *reader = parser->data;
    if (reader->head_ended || !reader->fields.count)
        return 0;
    return extend(reader, &last_field(reader)->value, at, size);
}

/* llhttp 8 lets a bare CR or LF and folded lines through. A proxy may have read them otherwise. */
static bool has_clean_lines(struct text head)
{
    while (head.size) {
        struct text line = text_cut(&head, '\n');
        if (!line.size || text_find(line, '\r') != line.size - 1)
            return false;
        if (line.size == 1)
            return true;
        if (line.bytes[0] == ' ' || line.bytes[0] == '\t')
            return false;
    }
    return false;
}

static bool expects_continue(const struct http_reader *reader)
{
    for (size_t i = 0; i < reader->fields.count; i++)
        if (text_equal_nocase(text_at(reader, reader->fields.items[i].name), TEXT("Expect")))
            return true;
    return false;
}

static int on_head_end(llhttp_t *parser)
{
    struct http_reader *reader = parser->data;
    bool has_body = parser->flags & (F_CHUNKED | F_TRANSFER_ENCODING) || parser->content_length;
    reader->head_ended = true;
    reader->framing = (struct http_framing){.is_head = parser->method == HTTP_HEAD,
                                            .is_http_1_0 = parser->http_minor == 0,
                                            .closes = !llhttp_should_keep_alive(parser)};
    /* The spans end before the head does, so the lines are checked as far as the bytes go. */
    if (!has_clean_lines((struct text){reader->bytes + reader->target.start,
                                       reader->size - reader->target.start}))
        return refuse(reader, 400,
                      "every line of the head must end with CRLF, and none may be folded");
    if (has_body && !reader->reads_bodies) {
        reader->ended = reader->framing.closes = true;
        return -1;
    }
    if (parser->content_length > BODY_MAX_BYTES)
        return refuse(reader, 413, body_too_large);
    reader->wants_continue = has_body && !reader->framing.is_http_1_0 && expects_continue(reader);
    return 0;
}

static int on_body(llhttp_t *parser, const char *at, size_t size)
{
    struct http_reader *reader = parser->data;
    if (reader->body.size + size > BODY_MAX_BYTES)
        return refuse(reader, 413, body_too_large);
    buffer_add(&reader->body, (struct text){at, size});
    return reader->body.failed ? refuse(reader, 503, "out of memory") : 0;
}

static int on_end(llhttp_t *parser)
{
    ((struct http_reader *)parser->data)->ended = true;
    return HPE_PAUSED;
}

static const llhttp_settings_t settings = {
    .on_url = on_url,
    .on_header_field = on_name,
    .on_header_field_complete = on_name_end,
    .on_header_value = on_value,
    .on_headers_complete = on_head_end,
    .on_body = on_body,
    .on_message_complete = on_end,
};

void http_reader_init(struct http_reader *reader, bool reads_bodies)
{
    *reader = (struct http_reader){.reads_bodies = reads_bodies};
    http_reader_next(reader);
}

void http_reader_next(struct http_reader *reader)
{
    llhttp_init(&reader->parser, HTTP_REQUEST, &settings);
    reader->parser.data = reader;
    reader->size = reader->status = 0;
    reader->head_ended = reader->ended = reader->wants_continue = reader->in_value = false;
    reader->target = (struct span){0};
    reader->framing = (struct http_framing){0};
    array_clear(&reader->fields);
    if (reader->body.bytes)
        buffer_free(&reader->body);
}

static enum http_result refused(struct http_reader *reader, unsigned status, const char *problem)
{
    if (!reader->status)
        refuse(reader, status, problem);
    reader->framing.closes = true;
    return HTTP_REFUSED;
}

enum http_result http_read(struct http_reader *reader, struct text request)
{
    reader->bytes = request.bytes;
    while (reader->size < request.size) {
        size_t start = reader->size;
        size_t most = reader->head_ended ? REQUEST_MAX_BYTES : HEAD_MAX_BYTES;
        if (start >= most)
            return reader->head_ended
                       ? refused(reader, 413, body_too_large)
                       : refused(reader, 431, "the request's head is larger than 64 KiB");
        reader->size = min_u64(request.size, most);
        llhttp_errno_t outcome =
            llhttp_execute(&reader->parser, request.bytes + start, reader->size - start);
        if (outcome == HPE_PAUSED)
            reader->size = (size_t)(llhttp_get_error_pos(&reader->parser) - request.bytes);
        if (reader->ended)
            return HTTP_COMPLETE;
        if (outcome != HPE_OK)
            return refused(reader, 400, llhttp_get_error_reason(&reader->parser));
    }
    bool wants_continue = reader->wants_continue;
    reader->wants_continue = false;
    return wants_continue ? HTTP_WANTS_CONTINUE : HTTP_INCOMPLETE;
}

struct text http_header(const penstock_request *request, struct text name)
{
    for (size_t i = request->header_count; i-- > 0;)
        if (text_equal_nocase(text_from_public(request->headers[i].name), name))
            return text_trim(text_from_public(request->headers[i].value));
    return (struct text){0};
}

penstock_request http_describe(const struct http_reader *reader, penstock_header *headers)
{
    for (size_t i = 0; i < reader->fields.count; i++)
        headers[i] =
            (penstock_header){text_to_public(text_at(reader, reader->fields.items[i].name)),
                              text_to_public(text_at(reader, reader->fields.items[i].value))};
    penstock_request request = {
        .method =
            text_to_public(text_of(llhttp_method_name((llhttp_method_t)reader->parser.method))),
        .target = text_to_public(text_at(reader, reader->target)),
        .headers = headers,
        .header_count = reader->fields.count,
    };
    request.host = text_to_public(http_header(&request, TEXT("Host")));
    return request;
}

void http_reader_free(struct http_reader *reader)
{
    array_free(&reader->fields);
    buffer_free(&reader->body);
}
