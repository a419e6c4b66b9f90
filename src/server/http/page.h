/* The files of the operator's page. They are in server/page, and the build embeds them. */
#ifndef PENSTOCK_SERVER_HTTP_PAGE_H
#define PENSTOCK_SERVER_HTTP_PAGE_H

#include "server/http/http.h"

struct page_file {
    const char *path;
    const unsigned char *content; /* ends with a NUL */
};

/* The build writes this. Its last item has no path. */
extern const struct page_file page_files[];

bool page_has_file(struct text path);

/* Writes a whole answer, for a path that the page has. */
void page_write_file(struct buffer *out, struct http_framing framing, struct text path);

#endif
