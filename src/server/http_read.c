#include "base/numbers.h"
#include "server/http.h"

enum {
    /* Room for the framing of a body that comes in small chunks. */
    REQUEST_MAX_BYTES = HEAD_MAX_BYTES + 2 * BODY_MAX_BYTES
};

struct field {
    struct span name, value;
};

static const char body_too_large[] = "the body is larger than 256 KiB";

static int refuse(struct http_reader *reader, unsigned status, const char *problem)
{
    reader->status = status;
    reader->problem = problem;
    return -1;
}

static size_t field_count(const struct http_reader *reader)
{
    return reader->fields.size / sizeof(struct field);
}

static struct field *field_at(const struct http_reader *reader, size_t index)
{
    return (struct field *)(void *)reader->fields.bytes + index;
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
    if (reader->in_value || !field_count(reader)) {
        if (field_count(reader) == HEADERS_MAX)
            return refuse(reader, 431, "the request has more than 1000 headers");
        buffer_add(&reader->fields, (struct text){(const char *)&(struct field){{0, 0}, {0, 0}},
                                                  sizeof(struct field)});
        reader->in_value = false;
    }
    if (reader->fields.failed)
        return refuse(reader, 503, "out of memory");
    return extend(reader, &field_at(reader, field_count(reader) - 1)->name, at, size);
}

static int on_name_end(llhttp_t *parser)
{
    ((struct http_reader *)parser->data)->in_value = true;
    return 0;
}

static int on_value(llhttp_t *parser, const char *at, size_t size)
{
    struct http_reader *reader = parser->data;
    if (reader->head_ended || !field_count(reader))
        return 0;
    return extend(reader, &field_at(reader, field_count(reader) - 1)->value, at, size);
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
    for (size_t i = 0; i < field_count(reader); i++)
        if (text_equal_nocase(text_at(reader, field_at(reader, i)->name), TEXT("Expect")))
            return true;
    return false;
}

static int on_head_end(llhttp_t *parser)
{
    struct http_reader *reader = parser->data;
    bool has_body = parser->flags & (F_CHUNKED | F_TRANSFER_ENCODING) || parser->content_length;
    reader->head_ended = true;
    reader->manner = (struct http_manner){.is_head = parser->method == HTTP_HEAD,
                                          .is_old = parser->http_minor == 0,
                                          .closes = !llhttp_should_keep_alive(parser)};
    /* The spans end before the head does, so the lines are checked as far as the bytes go. */
    if (!has_clean_lines((struct text){reader->bytes + reader->target.start,
                                       reader->size - reader->target.start}))
        return refuse(reader, 400,
                      "every line of the head must end with CRLF, and none may be folded");
    if (has_body && !reader->reads_bodies) {
        reader->ended = reader->manner.closes = true;
        return -1;
    }
    if (parser->content_length > BODY_MAX_BYTES)
        return refuse(reader, 413, body_too_large);
    reader->wants_continue = has_body && !reader->manner.is_old && expects_continue(reader);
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

void http_init(struct http_reader *reader, bool reads_bodies)
{
    *reader = (struct http_reader){.reads_bodies = reads_bodies};
    http_next(reader);
}

void http_next(struct http_reader *reader)
{
    llhttp_init(&reader->parser, HTTP_REQUEST, &settings);
    reader->parser.data = reader;
    reader->size = reader->status = 0;
    reader->head_ended = reader->ended = reader->wants_continue = reader->in_value = false;
    reader->target = (struct span){0};
    reader->manner = (struct http_manner){0};
    buffer_clear(&reader->fields);
    if (reader->body.bytes)
        buffer_free(&reader->body);
}

static enum http_result refused(struct http_reader *reader, unsigned status, const char *problem)
{
    if (!reader->status)
        refuse(reader, status, problem);
    reader->manner.closes = true;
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

bool http_describe(const struct http_reader *reader, struct buffer *headers,
                   struct request *request)
{
    size_t count = field_count(reader);
    buffer_clear(headers);
    struct header *lines = (void *)buffer_reserve(headers, count * sizeof *lines);
    if (!lines)
        return false;
    for (size_t i = 0; i < count; i++)
        lines[i] = (struct header){text_at(reader, field_at(reader, i)->name),
                                   text_trim(text_at(reader, field_at(reader, i)->value))};
    *request = (struct request){
        .method = text_of(llhttp_method_name((llhttp_method_t)reader->parser.method)),
        .target = text_at(reader, reader->target),
        .headers = lines,
        .header_count = count,
    };
    const struct header *host = request_header(request, TEXT("Host"));
    request->host = host ? host->value : TEXT("");
    return true;
}

void http_free(struct http_reader *reader)
{
    buffer_free(&reader->fields);
    buffer_free(&reader->body);
}
