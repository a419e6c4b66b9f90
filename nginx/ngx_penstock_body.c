/*
 * Passing a request's body to the rules that read it.
 *
 * nginx reads the body as it would for an upstream, and keeps it for that. Our filter shows each
 * piece to the engine as it arrives, so a large body never stalls the worker.
 */
#include "ngx_penstock.h"

enum {
    READ_BYTES = 64 << 10
};

static ngx_http_request_body_filter_pt next_filter;

static penstock_text text_of_buffer(const ngx_buf_t *buffer)
{
    return (penstock_text){(const char *)buffer->pos,
                           ngx_buf_in_memory(buffer) ? (size_t)(buffer->last - buffer->pos) : 0};
}

/* A filter can stop the reading only with a status, for which nginx sends a page of its own. Ours
 * then takes that page's place. After 413, nginx lets the client finish sending before it closes.
 */
static ngx_int_t stop_reading(struct request_state *state, const struct decision *decision)
{
    ngx_http_request_t *r = state->request;
    ngx_penstock_end_body(r, decision);
    ngx_penstock_log = r->connection->log;
    penstock_transaction_step(decision->transaction);
    ngx_penstock_log = NULL;
    const penstock_answer *answer = penstock_transaction_answer(decision->transaction);
    state->reading = NULL;
    ngx_penstock_note_answer(state, answer);
    r->keepalive = 0;
    if (ngx_penstock_has_error_page(r, answer->status))
        return answer->status;
    state->replacement = answer;
    r->error_page = 1;
    return NGX_HTTP_REQUEST_ENTITY_TOO_LARGE;
}

static ngx_int_t filter_body(ngx_http_request_t *r, ngx_chain_t *chain)
{
    struct request_state *state = ngx_penstock_find_state(r);
    for (const ngx_chain_t *link = chain; state && link; link = link->next) {
        if (state->reading &&
            !penstock_transaction_add_body(state->reading->transaction, text_of_buffer(link->buf)))
            return stop_reading(state, state->reading);
        if (link->buf->last_buf)
            ngx_penstock_end_upload(state);
    }
    return next_filter(r, chain);
}

void ngx_penstock_add_request_filter(void)
{
    next_filter = ngx_http_top_request_body_filter;
    ngx_http_top_request_body_filter = filter_body;
}

static void go_on(ngx_http_request_t *r)
{
    struct request_state *state = ngx_penstock_find_state(r);
    ngx_penstock_end_body(r, state->reading);
    state->pending = state->reading;
    state->reading = NULL;
    r->preserve_body = 1;
    r->write_event_handler = ngx_http_core_run_phases;
    (state->after_body ? state->after_body : ngx_http_core_run_phases)(r);
}

/* For a body that other rules, or another module, have had nginx read. */
static bool pass_kept_body(ngx_http_request_t *r, penstock_transaction *transaction)
{
    static u_char bytes[READ_BYTES];
    for (const ngx_chain_t *link = r->request_body->bufs; link; link = link->next) {
        const ngx_buf_t *buffer = link->buf;
        if (!penstock_transaction_add_body(transaction, text_of_buffer(buffer)))
            return true;
        for (off_t at = buffer->file_pos; !ngx_buf_in_memory(buffer) && at < buffer->file_last;) {
            ssize_t size = ngx_read_file(buffer->file, bytes,
                                         (size_t)ngx_min(buffer->file_last - at, READ_BYTES), at);
            if (size <= 0)
                return false;
            if (!penstock_transaction_add_body(transaction,
                                               (penstock_text){(const char *)bytes, (size_t)size}))
                return true;
            at += size;
        }
    }
    return true;
}

ngx_int_t ngx_penstock_read_body(struct request_state *state, struct decision *decision)
{
    ngx_http_request_t *r = state->request;
    if (r->request_body || r->discard_body) {
        if (r->request_body && !pass_kept_body(r, decision->transaction))
            return NGX_HTTP_INTERNAL_SERVER_ERROR;
        ngx_penstock_end_body(r, decision);
        return NGX_OK;
    }
    state->reading = decision;
    ngx_int_t result = ngx_http_read_client_request_body(r, go_on);
    if (result >= NGX_HTTP_SPECIAL_RESPONSE)
        return result;
    ngx_http_finalize_request(r, NGX_DONE);
    return NGX_DONE;
}

/* ---- Changing a call to a model -------------------------------------------------------------- */

/* nginx's gzip filter still goes by what the client sent. */
static bool ask_for_no_compression(ngx_http_request_t *r)
{
    static const ngx_str_t name = ngx_string("accept-encoding");
#if NGX_HTTP_GZIP || NGX_HTTP_HEADERS
    if (r->headers_in.accept_encoding) {
        ngx_table_elt_t *copy = ngx_palloc(r->pool, sizeof *copy);
        if (!copy)
            return false;
        *copy = *r->headers_in.accept_encoding;
        r->headers_in.accept_encoding = copy;
    }
#endif
    for (ngx_list_part_t *part = &r->headers_in.headers.part; part; part = part->next) {
        ngx_table_elt_t *headers = part->elts;
        for (ngx_uint_t i = 0; i < part->nelts; i++)
            if (headers[i].key.len == name.len &&
                ngx_strncasecmp(headers[i].key.data, name.data, name.len) == 0) {
                ngx_str_set(&headers[i].value, "identity");
            }
    }
    return true;
}

/* When nginx tries another upstream, it takes a file's parts to have no gap between them. So the
 * bytes to be replaced stay, and become blanks. */
static bool blank_out(ngx_chain_t *link, off_t offset, off_t size)
{
    for (; link && size; link = link->next) {
        ngx_buf_t *buffer = link->buf;
        for (; size && offset < ngx_buf_size(buffer); offset++, size--) {
            if (ngx_buf_in_memory(buffer))
                buffer->pos[offset] = ' ';
            if (buffer->in_file && pwrite(buffer->file->fd, " ", 1, buffer->file_pos + offset) != 1)
                return false;
        }
        offset -= ngx_buf_size(buffer);
    }
    return true;
}

static bool add_after(ngx_pool_t *pool, ngx_chain_t *link, ngx_buf_t content)
{
    ngx_chain_t *added = ngx_alloc_chain_link(pool);
    ngx_buf_t *buffer = ngx_alloc_buf(pool);
    if (!added || !buffer)
        return false;
    *buffer = content;
    buffer->start = buffer->pos;
    buffer->last_buf = link->buf->last_buf;
    link->buf->last_buf = 0;
    *added = (ngx_chain_t){buffer, link->next};
    link->next = added;
    return true;
}

/* The offset is never 0, since it lies inside an object. */
static bool insert(ngx_pool_t *pool, ngx_chain_t *link, off_t offset, ngx_str_t text)
{
    for (; link && offset > ngx_buf_size(link->buf); link = link->next)
        offset -= ngx_buf_size(link->buf);
    u_char *copy = link ? ngx_pstrdup(pool, &text) : NULL;
    if (!copy)
        return false;
    ngx_buf_t *front = link->buf, back = *front;
    if (ngx_buf_in_memory(front))
        back.pos = front->last = front->pos + offset;
    if (front->in_file)
        back.file_pos = front->file_last = front->file_pos + offset;
    u_char *end = copy + text.len;
    return (!ngx_buf_size((&back)) || add_after(pool, link, back)) &&
           add_after(pool, link, (ngx_buf_t){.pos = copy, .last = end, .end = end, .temporary = 1});
}

static bool edit_body(ngx_http_request_t *r, const penstock_answer *answer)
{
    ngx_table_elt_t *length = r->headers_in.content_length;
    u_char *digits = ngx_pnalloc(r->pool, NGX_OFF_T_LEN);
    if (!digits ||
        !blank_out(r->request_body->bufs, (off_t)answer->edit_offset, (off_t)answer->edit_size) ||
        !insert(r->pool, r->request_body->bufs, (off_t)answer->edit_offset,
                ngx_penstock_string(answer->edit_text)))
        return false;
    r->headers_in.content_length_n += (off_t)answer->edit_text.size;
    if (length)
        length->value = (ngx_str_t){
            (size_t)(ngx_sprintf(digits, "%O", r->headers_in.content_length_n) - digits), digits};
    return true;
}

bool ngx_penstock_prepare_call(struct request_state *state, const penstock_answer *answer)
{
    state->is_measured = true;
    state->may_shorten |= answer->edit_text.size > 0;
    return ask_for_no_compression(state->request) &&
           (!answer->edit_text.size || edit_body(state->request, answer));
}
