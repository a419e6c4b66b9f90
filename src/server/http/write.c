#include <time.h>

#include "server/http/http.h"
#include "json/fields.h"

static const char *reason_for(unsigned status)
{
    switch (status) {
    case 200:
        return "OK";
    case 400:
        return "Bad Request";
    case 401:
        return "Unauthorized";
    case 402:
        return "Payment Required";
    case 403:
        return "Forbidden";
    case 404:
        return "Not Found";
    case 405:
        return "Method Not Allowed";
    case 408:
        return "Request Timeout";
    case 410:
        return "Gone";
    case 413:
        return "Content Too Large";
    case 429:
        return "Too Many Requests";
    case 431:
        return "Request Header Fields Too Large";
    default:
        return status < 500 ? "Client Error" : "Service Unavailable";
    }
}

/* Each thread writes it anew once a second. */
static struct text date_field(void)
{
    static _Thread_local struct {
        time_t second;
        size_t size;
        char text[64];
    } field;
    time_t now = time(NULL);
    if (now != field.second) {
        field.second = now;
        field.size = strftime(field.text, sizeof field.text, "\r\nDate: %a, %d %b %Y %T GMT\r\n",
                              gmtime_r(&now, &(struct tm){0}));
    }
    return (struct text){field.text, field.size};
}

static void add_status_and_date(struct buffer *out, unsigned status)
{
    buffer_add(out, TEXT("HTTP/1.1 "));
    buffer_add_number(out, status);
    buffer_add_byte(out, ' ');
    buffer_add(out, text_of(reason_for(status)));
    buffer_add(out, date_field());
}

void http_begin(struct buffer *out, unsigned status)
{
    add_status_and_date(out, status);
    buffer_add(out, TEXT("Cache-Control: no-store\r\n"));
}

void http_end(struct buffer *out, struct http_framing framing, struct text type, struct text body)
{
    if (framing.closes)
        buffer_add(out, TEXT("Connection: close\r\n"));
    else if (framing.is_http_1_0)
        buffer_add(out, TEXT("Connection: keep-alive\r\n"));
    if (type.size) {
        buffer_add(out, TEXT("Content-Type: "));
        buffer_add(out, type);
        buffer_add(out, TEXT("\r\n"));
    }
    buffer_add(out, TEXT("Content-Length: "));
    buffer_add_number(out, body.size);
    buffer_add(out, TEXT("\r\n\r\n"));
    if (!framing.is_head)
        buffer_add(out, body);
}

/* The engine forbids caching only for a refusal. Here a 200 is an answer of ours as well. */
void http_write_answer(struct buffer *out, struct http_framing framing,
                       const penstock_answer *answer)
{
    if (answer->status == 200)
        http_begin(out, answer->status);
    else
        add_status_and_date(out, answer->status);
    for (size_t i = 0; i < answer->header_count; i++) {
        buffer_add(out, text_from_public(answer->headers[i].name));
        buffer_add(out, TEXT(": "));
        buffer_add(out, text_from_public(answer->headers[i].value));
        buffer_add(out, TEXT("\r\n"));
    }
    http_end(out, framing, text_from_public(answer->content_type), text_from_public(answer->body));
}

void http_end_with_problem(struct buffer *out, struct http_framing framing, unsigned status,
                           const char *detail)
{
    struct buffer printable = {0}, body = {0};
    buffer_add_printable(&printable, text_of(detail));
    buffer_add_json(&body, json_pack("{ss si ss}", "title", reason_for(status), "status",
                                     (int)status, "detail", buffer_string(&printable)));
    http_end(out, framing, TEXT("application/problem+json"),
             body.failed || printable.failed ? TEXT("{}") : buffer_text(&body));
    buffer_free(&body);
    buffer_free(&printable);
}

void http_problem(struct buffer *out, struct http_framing framing, unsigned status,
                  const char *detail)
{
    http_begin(out, status);
    http_end_with_problem(out, framing, status, detail);
}
