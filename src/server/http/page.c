#include "server/http/api.h"

extern const unsigned char page_style[];

static const struct page_file *find(struct text path)
{
    static const struct page_file report_style = {"/report.css", page_style};
    if (text_equal(path, TEXT("/")))
        path = TEXT("/index.html");
    for (const struct page_file *file = page_files; file->path; file++)
        if (text_equal(path, text_of(file->path)))
            return file;
    return text_equal(path, text_of(report_style.path)) ? &report_style : NULL;
}

static struct text type_of(const struct page_file *file)
{
    const char *extension = strrchr(file->path, '.');
    return !strcmp(extension, ".js")    ? TEXT("text/javascript; charset=utf-8")
           : !strcmp(extension, ".css") ? TEXT("text/css; charset=utf-8")
           : !strcmp(extension, ".svg") ? TEXT("image/svg+xml")
                                        : TEXT("text/html; charset=utf-8");
}

bool page_has_file(struct text path)
{
    return find(path);
}

void page_write_file(struct buffer *out, struct http_framing framing, struct text path)
{
    const struct page_file *file = find(path);
    http_begin(out, 200);
    buffer_add(out, TEXT("Content-Security-Policy: default-src 'none'; script-src 'self'; "
                         "style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
                         "form-action 'none'; frame-ancestors 'none'; "
                         "require-trusted-types-for 'script'\r\n"
                         "X-Content-Type-Options: nosniff\r\n"));
    http_end(out, framing, type_of(file), text_of((const char *)file->content));
}
