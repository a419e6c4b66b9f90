/*
 * `penstock_limit auto`, and what any automatic cap has to learn from nginx.
 *
 * A request takes its slots just before its content handler, since only then is it known whether it
 * goes to an upstream. They count from the end of its body to the response's header.
 */
#include "ngx_penstock.h"

enum {
    NAME_MAX_BYTES = 56 /* which leaves room for a number */
};

/* ---- Configuration -------------------------------------------------------------------------- */

static u_char *add_to_name(u_char *end, const u_char *last, ngx_str_t part)
{
    bool needs_dash = true;
    for (size_t i = 0; i < part.len && end + 1 < last; i++) {
        u_char c = part.data[i];
        bool is_plain =
            (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '.';
        if (is_plain && needs_dash)
            *end++ = '-';
        if (is_plain)
            *end++ = c;
        needs_dash = !is_plain;
    }
    return end;
}

static bool is_taken(const struct main_conf *conf, const u_char *name)
{
    for (const struct instance *each = conf->instances; each; each = each->next)
        if (each->rule_name && ngx_strcmp(each->rule_name, name) == 0)
            return true;
    return false;
}

/* Such as auto-example.com-api. The cap is found by it after a reload. */
static const char *rule_name_for(ngx_conf_t *cf, const struct main_conf *conf)
{
    const ngx_http_core_srv_conf_t *server =
        ngx_http_conf_get_module_srv_conf(cf, ngx_http_core_module);
    const ngx_http_core_loc_conf_t *location =
        ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);
    u_char *name = ngx_pcalloc(cf->pool, NAME_MAX_BYTES + NGX_INT_T_LEN + 2);
    if (!name)
        return NULL;
    u_char *end =
        add_to_name(ngx_cpymem(name, "auto", 4), name + NAME_MAX_BYTES, server->server_name);
    end = add_to_name(end, name + NAME_MAX_BYTES, location->name);
    for (ngx_uint_t number = 2; is_taken(conf, name); number++)
        ngx_sprintf(end, "-%ui%Z", number);
    return (const char *)name;
}

/* What the http block says gives each server a cap of its own. */
ngx_int_t ngx_penstock_merge_auto(ngx_conf_t *cf, const struct auto_directive *parent,
                                  struct auto_directive *own)
{
    struct main_conf *conf = ngx_http_conf_get_module_main_conf(cf, ngx_http_penstock_module);
    const ngx_http_core_loc_conf_t *location =
        ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);
    if (own->text)
        own->is_of_location = location->name.len;
    else
        *own = *parent;
    if (!own->text || own->instance)
        return NGX_OK;
    const char *name = rule_name_for(cf, conf);
    own->instance = name ? ngx_penstock_auto_instance(conf, own, name) : NULL;
    return own->instance ? NGX_OK : NGX_ERROR;
}

/* ---- Requests ------------------------------------------------------------------------------- */

static void report_upload(const struct request_state *state, bool is_under_way)
{
    for (const struct decision *each = state->earliest; each; each = each->later)
        penstock_transaction_report_upload(each->transaction, is_under_way);
}

void ngx_penstock_await_body(struct request_state *state)
{
    const ngx_http_request_t *r = state->request;
    state->awaits_body = (r->headers_in.content_length_n > 0 || r->headers_in.chunked) &&
                         !r->request_body && !r->discard_body;
    if (state->awaits_body)
        report_upload(state, true);
}

void ngx_penstock_end_upload(struct request_state *state)
{
    if (state->awaits_body)
        report_upload(state, false);
    state->awaits_body = false;
}

/* The upstream's own status is wanted, whatever error_page has made of it. A handler that answers
 * by itself, as stub_status does, is no backend, and its location needs no slot from then on. */
void ngx_penstock_report_status(const struct request_state *state)
{
    ngx_http_request_t *r = state->request;
    const ngx_array_t *tries = r->upstream_states;
    ngx_uint_t status = tries && tries->nelts
                            ? ((ngx_http_upstream_state_t *)tries->elts)[tries->nelts - 1].status
                            : 0;
    struct location_conf *block = ngx_http_get_module_loc_conf(r, ngx_http_penstock_module);
    if (state->has_slots && !r->upstream && r->content_handler &&
        r->headers_out.status == NGX_HTTP_OK && !r->error_page)
        block->answers_itself = true;
    for (const struct decision *each = state->earliest; each; each = each->later)
        penstock_transaction_report_status(each->transaction, (unsigned)status);
}
