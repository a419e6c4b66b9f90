#include <time.h>

#include "server/http.h"

static const char *reason_for(unsigned status)
{
    switch (status) {
    case 200:
        return "OK";
    case 400:
        return "Bad Request";
    case 401:
        return "Unauthorized";
    case 403:
        return "Forbidden";
    case 404:
        return "Not Found";
    case 405:
        return "Method Not Allowed";
    case 408:
        return "Request Timeout";
    case 413:
        return "Content Too Large";
    case 429:
        return "Too Many Requests";
    case 431:
        return "Request Header Fields Too Large";
    default:
        return "Service Unavailable";
    }
}

/* The fields that every answer has. Each thread writes them anew once a second. */
static struct text common_fields(void)
{
    static _Thread_local struct {
        time_t second;
        size_t size;
        char text[80];
    } fields;
    time_t now = time(NULL);
    if (now != fields.second) {
        fields.second = now;
        fields.size = strftime(fields.text, sizeof fields.text,
                               "\r\nDate: %a, %d %b %Y %T GMT\r\nCache-Control: no-store\r\n",
                               gmtime_r(&now, &(struct tm){0}));
    }
    return (struct text){fields.text, fields.size};
}

void http_begin(struct buffer *out, unsigned status)
{
    buffer_add(out, TEXT("HTTP/1.1 "));
    buffer_add_number(out, status);
    buffer_add_byte(out, ' ');
    buffer_add(out, text_of(reason_for(status)));
    buffer_add(out, common_fields());
}

void http_end(struct buffer *out, struct http_manner manner, const char *type, struct text body)
{
    if (manner.closes)
        buffer_add(out, TEXT("Connection: close\r\n"));
    else if (manner.is_old)
        buffer_add(out, TEXT("Connection: keep-alive\r\n"));
    if (type) {
        buffer_add(out, TEXT("Content-Type: "));
        buffer_add(out, text_of(type));
        buffer_add(out, TEXT("\r\n"));
    }
    buffer_add(out, TEXT("Content-Length: "));
    buffer_add_number(out, body.size);
    buffer_add(out, TEXT("\r\n\r\n"));
    if (!manner.is_head)
        buffer_add(out, body);
}

static int add_to_buffer(const char *bytes, size_t size, void *out)
{
    buffer_add(out, (struct text){bytes, size});
    return 0;
}

/* json_dumps would go on without an object's key that it had no memory for. */
void http_add_json(struct buffer *body, json_t *json)
{
    if (json_dump_callback(json, add_to_buffer, body, JSON_COMPACT) != 0)
        body->failed = true;
    json_decref(json);
}

void http_end_with_problem(struct buffer *out, struct http_manner manner, unsigned status,
                           const char *detail)
{
    struct buffer printable = {0}, body = {0};
    buffer_add_printable(&printable, text_of(detail));
    http_add_json(&body, json_pack("{ss si ss}", "title", reason_for(status), "status", (int)status,
                                   "detail", buffer_string(&printable)));
    http_end(out, manner, "application/problem+json",
             body.failed || printable.failed ? TEXT("{}") : buffer_text(&body));
    buffer_free(&body);
    buffer_free(&printable);
}

void http_problem(struct buffer *out, struct http_manner manner, unsigned status,
                  const char *detail)
{
    http_begin(out, status);
    http_end_with_problem(out, manner, status, detail);
}
