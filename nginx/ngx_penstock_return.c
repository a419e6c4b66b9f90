/*
 * Limiting the responses of `return`, and the redirects of `rewrite`.
 *
 * nginx sends those from its rewrite handler, before the phase in which the rules run. The rules
 * cannot run earlier, since they may read what `set` has set. So in a block that has directives of
 * its own, we call that handler with its output saved, and send the output if the rules allow it.
 */
#include "ngx_penstock.h"

static ngx_http_handler_pt rewrite_handler, realip_handler; /* NULL if nginx lacks the module */
static struct saved_response saved;

static ngx_int_t save_header(__attribute__((unused)) ngx_http_request_t *r)
{
    saved.has_header = true;
    return NGX_OK;
}

/* `return` sends its text as one buffer, which is in the request's pool. */
static ngx_int_t save_body(__attribute__((unused)) ngx_http_request_t *r, ngx_chain_t *chain)
{
    saved.body = chain->buf;
    return NGX_OK;
}

static bool reads_bodies(const struct location_conf *block)
{
    const struct directive *directives = block->directives->elts;
    for (ngx_uint_t i = 0; i < block->directives->nelts; i++)
        if (directives[i].instance->reads_bodies)
            return true;
    return false;
}

/* `return` would discard the request's body, but not one that it takes to have been read. */
static struct saved_response rewrite_without_sending(ngx_http_request_t *r, bool keeps_body)
{
    static ngx_http_request_body_t no_body;
    if (keeps_body && !r->request_body)
        r->request_body = &no_body;
    ngx_http_output_header_filter_pt header_filter = ngx_http_top_header_filter;
    ngx_http_output_body_filter_pt body_filter = ngx_http_top_body_filter;
    ngx_http_top_header_filter = save_header;
    ngx_http_top_body_filter = save_body;
    saved = (struct saved_response){0};
    saved.result = rewrite_handler(r);
    ngx_http_top_header_filter = header_filter;
    ngx_http_top_body_filter = body_filter;
    if (r->request_body == &no_body)
        r->request_body = NULL;
    return saved;
}

static ngx_int_t send_saved(ngx_http_request_t *r, struct saved_response response)
{
    if (!response.has_header)
        return response.result;
    ngx_int_t result = ngx_http_discard_request_body(r);
    result = result == NGX_OK ? ngx_http_send_header(r) : result;
    if (result == NGX_ERROR || result > NGX_OK || r->header_only)
        return result;
    return ngx_http_output_filter(r, &(ngx_chain_t){.buf = response.body});
}

static void resume(ngx_http_request_t *r);

/* Returns what a rewrite handler does: NGX_DONE, or what to finalize the request with. */
static ngx_int_t decide_and_send(ngx_http_request_t *r, struct saved_response response)
{
    ngx_int_t result = ngx_penstock_before_return(r, response, resume);
    if (result != NGX_AGAIN)
        return result == NGX_DECLINED ? send_saved(r, response) : result;
    r->write_event_handler = resume;
    return NGX_DONE;
}

static void resume(ngx_http_request_t *r)
{
    r->write_event_handler = ngx_http_request_empty_handler;
    ngx_int_t result = decide_and_send(r, ngx_penstock_find_state(r)->saved_response);
    if (result != NGX_DONE)
        ngx_http_finalize_request(r, result);
}

static ngx_int_t rewrite_and_limit(ngx_http_request_t *r)
{
    const struct location_conf *block = ngx_http_get_module_loc_conf(r, ngx_http_penstock_module);
    if (block->is_inherited || block->is_off || !block->directives || r != r->main)
        return rewrite_handler(r);
    struct saved_response response = rewrite_without_sending(r, reads_bodies(block));
    if (response.result < NGX_OK || response.result == NGX_HTTP_CLOSE)
        return response.result;
    /* A location's own set_real_ip_from applies only in a later phase. */
    ngx_int_t result = realip_handler ? realip_handler(r) : NGX_DECLINED;
    return result == NGX_DECLINED ? decide_and_send(r, response) : result;
}

static ngx_http_handler_pt *find_handler(const ngx_http_phase_t *phase, ngx_http_handler_pt wanted)
{
    ngx_http_handler_pt *handlers = phase->handlers.elts;
    for (ngx_uint_t i = 0; i < phase->handlers.nelts; i++)
        if (handlers[i] == wanted)
            return &handlers[i];
    return NULL;
}

/* nginx does not export its modules' handlers. But its own modules register theirs before any other
 * module does, and the two that we need each register one handler in two phases. */
static ngx_http_handler_pt handler_in_both(const ngx_http_phase_t *a, const ngx_http_phase_t *b)
{
    const ngx_http_handler_pt *first = a->handlers.elts;
    return a->handlers.nelts && find_handler(b, *first) ? *first : NULL;
}

void ngx_penstock_wrap_rewrite(ngx_http_phase_t *phases)
{
    ngx_http_phase_t *of_server = &phases[NGX_HTTP_SERVER_REWRITE_PHASE];
    ngx_http_phase_t *of_location = &phases[NGX_HTTP_REWRITE_PHASE];
    realip_handler =
        handler_in_both(&phases[NGX_HTTP_POST_READ_PHASE], &phases[NGX_HTTP_PREACCESS_PHASE]);
    rewrite_handler = handler_in_both(of_server, of_location);
    if (!rewrite_handler)
        return;
    *find_handler(of_server, rewrite_handler) = rewrite_and_limit;
    *find_handler(of_location, rewrite_handler) = rewrite_and_limit;
}
