#include "server/http/page.h"

#include "base/numbers.h"

extern const unsigned char on_call_index_html[], on_call_page_css[], on_call_page_js[],
    on_call_icon_svg[], page_style[];

static const struct page_file {
    const char *path, *type;
    const unsigned char *content;
} files[] = {
    {"/", "text/html; charset=utf-8", on_call_index_html},
    {"/report.css", "text/css; charset=utf-8", page_style},
    {"/page.css", "text/css; charset=utf-8", on_call_page_css},
    {"/page.js", "text/javascript; charset=utf-8", on_call_page_js},
    {"/icon.svg", "image/svg+xml", on_call_icon_svg},
};

static const struct page_file *find(struct text path)
{
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (text_equal(path, text_of(files[i].path)))
            return &files[i];
    return NULL;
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
    http_end(out, framing, text_of(file->type), text_of((const char *)file->content));
}
