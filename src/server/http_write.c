#include <jansson.h>
#include <stdlib.h>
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

void http_end_with_problem(struct buffer *out, struct http_manner manner, unsigned status,
                           const char *detail)
{
    struct buffer printable = {0};
    buffer_add_printable(&printable, text_of(detail));
    json_t *problem = json_pack("{ss si ss}", "title", reason_for(status), "status", (int)status,
                                "detail", buffer_string(&printable));
    char *body = json_dumps(problem, JSON_COMPACT);
    http_end(out, manner, "application/problem+json", text_of(body ? body : "{}"));
    free(body);
    json_decref(problem);
    buffer_free(&printable);
}

void http_problem(struct buffer *out, struct http_manner manner, unsigned status,
                  const char *detail)
{
    http_begin(out, status);
    http_end_with_problem(out, manner, status, detail);
}
