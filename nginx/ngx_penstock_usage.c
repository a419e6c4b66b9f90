/* Passing a model's response through the rules that charge by it. The filter comes before gzip, and
 * after nginx has read back what it had put in a file. */
#include "ngx_penstock.h"

static ngx_http_output_body_filter_pt next_filter;

/* The last instance is the nearest to the backend. */
static penstock_text pass(const struct request_state *state, penstock_text bytes, bool is_last)
{
    for (const struct decision *each = state->latest; each; each = each->earlier)
        bytes = penstock_transaction_pass_response(each->transaction, bytes, is_last);
    return bytes;
}

/* Its buffer is ours, and is used again once it has been sent. */
static ngx_chain_t *copy_of(struct request_state *state, penstock_text bytes)
{
    ngx_pool_t *pool = state->request->pool;
    ngx_chain_t *link = ngx_chain_get_free_buf(pool, &state->free_buffers);
    if (!link)
        return NULL;
    ngx_buf_t *buffer = link->buf;
    u_char *start = buffer->start;
    size_t capacity = start ? (size_t)(buffer->end - start) : 0;
    if (capacity < bytes.size) {
        capacity = ngx_max(2 * bytes.size, ngx_pagesize);
        start = ngx_palloc(pool, capacity);
        if (!start)
            return NULL;
    }
    *buffer = (ngx_buf_t){.start = start,
                          .pos = start,
                          .last = bytes.size ? ngx_cpymem(start, bytes.bytes, bytes.size) : start,
                          .end = start ? start + capacity : NULL,
                          .temporary = bytes.size > 0,
                          .sync = !bytes.size,
                          .tag = &ngx_http_penstock_module};
    return link;
}

static bool append(ngx_pool_t *pool, ngx_chain_t ***end, ngx_buf_t *buffer)
{
    ngx_chain_t *link = ngx_alloc_chain_link(pool);
    if (!link)
        return false;
    *link = (ngx_chain_t){buffer, NULL};
    **end = link;
    *end = &link->next;
    return true;
}

/* Adds what is to be sent in place of a buffer. The last byte of that stays in the buffer itself,
 * which the upstream would otherwise fill again at once, however slow the client is. */
static bool append_passed(struct request_state *state, ngx_chain_t ***end, ngx_buf_t *buffer)
{
    ngx_pool_t *pool = state->request->pool;
    size_t size = ngx_buf_in_memory(buffer) ? (size_t)(buffer->last - buffer->pos) : 0;
    penstock_text sent =
        pass(state, (penstock_text){(const char *)buffer->pos, size}, buffer->last_buf);
    if (sent.size == size && (!size || sent.bytes == (const char *)buffer->pos))
        return append(pool, end, buffer);
    bool keeps_byte = sent.size && size && buffer->temporary;
    ngx_chain_t *copy = copy_of(state, (penstock_text){sent.bytes, sent.size - keeps_byte});
    if (!copy)
        return false;
    **end = copy;
    *end = &copy->next;
    buffer->file_pos = buffer->file_last;
    buffer->pos = buffer->last - keeps_byte;
    if (keeps_byte) {
        *buffer->pos = (u_char)sent.bytes[sent.size - 1];
        buffer->in_file = 0;
        return append(pool, end, buffer);
    }
    copy->buf->flush = buffer->flush;
    copy->buf->last_buf = buffer->last_buf;
    copy->buf->last_in_chain = buffer->last_in_chain;
    return true;
}

static ngx_int_t send_shortened(struct request_state *state, const ngx_chain_t *chain)
{
    ngx_http_request_t *r = state->request;
    ngx_chain_t *out = NULL, **end = &out;
    for (; chain; chain = chain->next)
        if (!append_passed(state, &end, chain->buf))
            return NGX_ERROR;
    ngx_int_t result = next_filter(r, out);
    ngx_chain_update_chains(r->pool, &state->free_buffers, &state->busy_buffers, &out,
                            &ngx_http_penstock_module);
    return result;
}

static ngx_int_t send_replacement(struct request_state *state, const ngx_chain_t *page)
{
    ngx_chain_t *link = copy_of(state, state->replacement->body);
    if (!link)
        return NGX_ERROR;
    for (; page; page = page->next)
        page->buf->pos = page->buf->last;
    link->buf->last_buf = 1;
    state->replacement = NULL;
    return next_filter(state->request, link);
}

static ngx_int_t filter_body(ngx_http_request_t *r, ngx_chain_t *chain)
{
    struct request_state *state = r == r->main ? ngx_penstock_find_state(r) : NULL;
    if (state && state->replacement && chain)
        return send_replacement(state, chain);
    if (!state || !state->is_measured || state->is_refused)
        return next_filter(r, chain);
    if (state->may_shorten)
        return send_shortened(state, chain);
    for (const ngx_chain_t *link = chain; link; link = link->next) {
        const ngx_buf_t *buffer = link->buf;
        size_t size = ngx_buf_in_memory(buffer) ? (size_t)(buffer->last - buffer->pos) : 0;
        pass(state, (penstock_text){(const char *)buffer->pos, size}, buffer->last_buf);
    }
    return next_filter(r, chain);
}

void ngx_penstock_add_response_filter(void)
{
    next_filter = ngx_http_top_body_filter;
    ngx_http_top_body_filter = filter_body;
}

void ngx_penstock_prepare_response(struct request_state *state)
{
    ngx_http_request_t *r = state->request;
    const penstock_answer *answer = state->replacement;
    if (answer) {
        r->headers_out.status = r->err_status = answer->status;
        r->headers_out.content_type = ngx_penstock_string(answer->content_type);
        r->headers_out.content_type_len = answer->content_type.size;
        r->headers_out.content_length_n = (off_t)answer->body.size;
    }
    if (!state->is_measured || state->is_refused)
        return;
    r->filter_need_in_memory = 1;
    if (r->headers_out.content_length_n == 0 || r->headers_out.status == NGX_HTTP_NO_CONTENT)
        pass(state, (penstock_text){0}, true);
    if (state->may_shorten) {
        ngx_http_clear_content_length(r);
        ngx_http_clear_accept_ranges(r);
    }
}
