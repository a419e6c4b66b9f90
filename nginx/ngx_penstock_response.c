/* Delivering an answer, and the variables that report it. An answer lasts as long as its request,
 * so nothing is copied out of it. */
#include "ngx_penstock.h"

/* ---- Headers -------------------------------------------------------------------------------- */

static ngx_http_output_header_filter_pt next_header_filter;

/* A place in the list of a response's headers. */
struct list_position {
    const ngx_list_part_t *part;
    ngx_uint_t index;
};

static ngx_table_elt_t *find_header_from(struct list_position at, ngx_str_t name)
{
    for (; at.part; at = (struct list_position){at.part->next, 0}) {
        ngx_table_elt_t *headers = at.part->elts;
        for (ngx_uint_t i = at.index; i < at.part->nelts; i++)
            if (headers[i].key.len == name.len &&
                ngx_strncasecmp(headers[i].key.data, name.data, name.len) == 0)
                return &headers[i];
    }
    return NULL;
}

/* For a header that an earlier instance has set too. The RateLimit fields are lists, and so grow.
 */
static bool update_header(ngx_http_request_t *r, ngx_table_elt_t *header, ngx_str_t value)
{
    if (ngx_strncasecmp(header->key.data, (u_char *)"RateLimit", ngx_strlen("RateLimit")) != 0) {
        header->value = value;
        return true;
    }
    size_t size = header->value.len + ngx_strlen(", ") + value.len;
    u_char *joined = ngx_pnalloc(r->pool, size);
    if (!joined)
        return false;
    ngx_sprintf(joined, "%V, %V", &header->value, &value);
    header->value = (ngx_str_t){size, joined};
    return true;
}

/* A provider behind us sends these too, about the operator's own account. Only they are in lower
 * case. */
static bool is_of_style(ngx_str_t name)
{
    return name.len > 20 && (ngx_strncmp(name.data, "x-ratelimit-", 12) == 0 ||
                             ngx_strncmp(name.data, "anthropic-ratelimit-", 20) == 0);
}

/* `ours` is where the headers of the earlier decisions start, if there are any. */
static bool add_headers(ngx_http_request_t *r, const struct decision *decision, bool is_shed,
                        struct list_position ours)
{
    const struct list_position all = {&r->headers_out.headers.part, 0};
    const penstock_answer *answer = penstock_transaction_answer(decision->transaction);
    if (!answer || (is_shed && answer->status == NGX_HTTP_OK))
        return true; /* What such an answer says was taken has been given back. */
    for (size_t i = 0; i < answer->header_count; i++) {
        ngx_str_t name = ngx_penstock_string(answer->headers[i].name);
        ngx_str_t value = ngx_penstock_string(answer->headers[i].value);
        ngx_table_elt_t *header = find_header_from(is_of_style(name) ? all : ours, name);
        if (header) {
            if (!update_header(r, header, value))
                return false;
        } else {
            header = ngx_list_push(&r->headers_out.headers);
            if (!header)
                return false;
            *header = (ngx_table_elt_t){.hash = 1, .key = name, .value = value};
        }
    }
    return true;
}

/* The headers are added this late because nginx clears its list after an upstream's 103 Early
 * Hints, and when a filter replaces the response with an error. */
static ngx_int_t filter_header(ngx_http_request_t *r)
{
    struct request_state *state = r == r->main ? ngx_penstock_find_state(r) : NULL;
    const ngx_list_part_t *last = r->headers_out.headers.last;
    struct list_position start = {last, last->nelts};
    if (state) {
        ngx_penstock_prepare_response(state);
        ngx_penstock_report_status(state);
    }
    for (const struct decision *each = state ? state->earliest : NULL; each; each = each->later)
        if (!add_headers(r, each, state->is_shed,
                         each == state->earliest ? (struct list_position){0} : start))
            return NGX_ERROR;
    return next_header_filter(r);
}

void ngx_penstock_add_header_filter(void)
{
    next_header_filter = ngx_http_top_header_filter;
    ngx_http_top_header_filter = filter_header;
}

/* ---- Refusing ------------------------------------------------------------------------------- */

/* The test that ngx_http_special_response_handler makes. */
bool ngx_penstock_has_error_page(ngx_http_request_t *r, ngx_int_t status)
{
    const ngx_http_core_loc_conf_t *core = ngx_http_get_module_loc_conf(r, ngx_http_core_module);
    if (r->error_page || !core->error_pages || !r->uri_changes)
        return false;
    const ngx_http_err_page_t *pages = core->error_pages->elts;
    for (ngx_uint_t i = 0; i < core->error_pages->nelts; i++)
        if (pages[i].status == status)
            return true;
    return false;
}

static ngx_int_t refuse(ngx_http_request_t *r, const penstock_answer *answer)
{
    /* `return` may have begun another response. */
    ngx_http_clear_location(r);
    ngx_http_clear_content_length(r);
    r->headers_out.content_type.len = 0;
    if (answer->status == NGX_HTTP_CLOSE || ngx_penstock_has_error_page(r, answer->status))
        return answer->status;
    ngx_str_t type = ngx_penstock_string(answer->content_type);
    ngx_http_complex_value_t body = {.value = ngx_penstock_string(answer->body)};
    r->err_status = answer->status; /* An error_page that led here may have set another. */
    r->expect_tested = 1;           /* This keeps nginx from asking for the request's body. */
    ngx_http_finalize_request(r, ngx_http_send_response(r, answer->status, &type, &body));
    return NGX_DONE;
}

static enum verdict verdict_of(const penstock_answer *answer)
{
    if (answer->status != NGX_HTTP_OK)
        return VERDICT_DENY;
    if (answer->flags & PENSTOCK_ANSWER_DEGRADED)
        return VERDICT_DEGRADED;
    if (answer->flags & PENSTOCK_ANSWER_HELD)
        return VERDICT_HELD;
    return answer->flags & PENSTOCK_ANSWER_SHADOW ? VERDICT_SHADOW : VERDICT_ALLOW;
}

void ngx_penstock_note_answer(struct request_state *state, const penstock_answer *answer)
{
    enum verdict verdict = verdict_of(answer);
    if (verdict >= state->verdict) {
        state->verdict = verdict;
        state->rule = answer->rule;
        state->retry_after_s = answer->retry_after_s;
    }
    state->is_refused = verdict == VERDICT_DENY;
    state->is_shed = answer->flags & PENSTOCK_ANSWER_SHED;
    /* A call that never reaches its model costs nothing. */
    for (const struct decision *each = state->earliest; state->is_refused && each;
         each = each->later) {
        const penstock_answer *earlier = penstock_transaction_answer(each->transaction);
        if (state->is_shed || (earlier && earlier->flags & PENSTOCK_ANSWER_MEASURED))
            penstock_transaction_undo(each->transaction);
    }
}

ngx_int_t ngx_penstock_deliver(struct request_state *state, const penstock_answer *answer)
{
    ngx_penstock_note_answer(state, answer);
    return state->is_refused ? refuse(state->request, answer) : NGX_DECLINED;
}

/* ---- Variables ------------------------------------------------------------------------------ */

static ngx_int_t set_value(ngx_http_variable_value_t *value, const char *text)
{
    *value = text ? (ngx_http_variable_value_t){.len = ngx_strlen(text) & 0xfffffff,
                                                .valid = 1,
                                                .data = (u_char *)text}
                  : (ngx_http_variable_value_t){.not_found = 1};
    return NGX_OK;
}

static ngx_int_t get_verdict(ngx_http_request_t *r, ngx_http_variable_value_t *value,
                             __attribute__((unused)) uintptr_t data)
{
    static const char *const names[] = {[VERDICT_ALLOW] = "allow",
                                        [VERDICT_SHADOW] = "shadow",
                                        [VERDICT_HELD] = "held",
                                        [VERDICT_DEGRADED] = "degraded",
                                        [VERDICT_DENY] = "deny"};
    const struct request_state *state = ngx_penstock_find_state(r);
    return set_value(value, state ? names[state->verdict] : NULL);
}

static ngx_int_t get_rule(ngx_http_request_t *r, ngx_http_variable_value_t *value,
                          __attribute__((unused)) uintptr_t data)
{
    const struct request_state *state = ngx_penstock_find_state(r);
    return set_value(value, state ? state->rule : NULL);
}

static ngx_int_t get_retry_after(ngx_http_request_t *r, ngx_http_variable_value_t *value,
                                 __attribute__((unused)) uintptr_t data)
{
    const struct request_state *state = ngx_penstock_find_state(r);
    if (!state || !state->retry_after_s)
        return set_value(value, NULL);
    u_char *digits = ngx_pnalloc(r->pool, NGX_INT64_LEN + 1);
    if (!digits)
        return NGX_ERROR;
    ngx_sprintf(digits, "%uL%Z", state->retry_after_s);
    return set_value(value, (const char *)digits);
}

ngx_int_t ngx_penstock_add_variables(ngx_conf_t *cf)
{
    static struct {
        ngx_str_t name;
        ngx_http_get_variable_pt get;
    } variables[] = {{ngx_string("penstock_verdict"), get_verdict},
                     {ngx_string("penstock_rule"), get_rule},
                     {ngx_string("penstock_retry_after"), get_retry_after}};
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        ngx_http_variable_t *added =
            ngx_http_add_variable(cf, &variables[i].name, NGX_HTTP_VAR_NOCACHEABLE);
        if (!added)
            return NGX_ERROR;
        added->get_handler = variables[i].get;
    }
    return ngx_penstock_add_decision_variables(cf);
}
