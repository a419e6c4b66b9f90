/* The variables that tell an app its customer, the plan and what is left. */
#include "ngx_penstock.h"

/* Finds a value in one instance's decision, or returns NULL. */
typedef const char *field_reader(const penstock_request_decision *decision, ngx_str_t name);

/* In a variable's name, _ stands for any byte that is no letter or digit. */
static bool is_named(const char *text, ngx_str_t name)
{
    size_t i = 0;
    for (; i < name.len && text[i]; i++) {
        u_char byte = ngx_tolower((u_char)text[i]);
        bool is_plain = (byte >= 'a' && byte <= 'z') || (byte >= '0' && byte <= '9');
        if (name.data[i] != (is_plain ? byte : '_'))
            return false;
    }
    return i == name.len && !text[i];
}

static const char *read_cell(const penstock_request_decision *decision, ngx_str_t column)
{
    for (size_t i = 0; i < decision->cell_count; i++)
        if (is_named(decision->customer[i].column, column))
            return decision->customer[i].value;
    return NULL;
}

static penstock_rule_decision find_rule(const penstock_request_decision *decision, ngx_str_t name)
{
    if (!name.data)
        return (penstock_rule_decision){.plan = decision->plan, .remaining = decision->remaining};
    for (size_t i = 0; i < decision->rule_count; i++)
        if (is_named(decision->rules[i].name, name))
            return decision->rules[i];
    return (penstock_rule_decision){0};
}

static const char *read_plan(const penstock_request_decision *decision, ngx_str_t rule)
{
    return find_rule(decision, rule).plan;
}

static const char *read_remaining(const penstock_request_decision *decision, ngx_str_t rule)
{
    return find_rule(decision, rule).remaining;
}

/* proxy_set_header and add_header would send a line break as it is. */
static bool set_text(ngx_http_request_t *r, ngx_http_variable_value_t *value, const char *text)
{
    size_t size = ngx_strlen(text);
    u_char *copy = ngx_pnalloc(r->pool, size);
    if (!copy)
        return false;
    for (size_t i = 0; i < size; i++)
        copy[i] = (u_char)text[i] < ' ' || text[i] == 0x7f ? ' ' : (u_char)text[i];
    *value = (ngx_http_variable_value_t){.len = size & 0xfffffff, .valid = 1, .data = copy};
    return true;
}

/* Of several instances, the first that has the value and knows the customer counts, or else the
 * first that has the value. */
static ngx_int_t get_field(ngx_http_request_t *r, ngx_http_variable_value_t *value,
                           field_reader *read, ngx_str_t name)
{
    const struct request_state *state = ngx_penstock_find_state(r);
    bool ok = true, is_final = false;
    *value = (ngx_http_variable_value_t){.not_found = 1};
    for (const struct decision *each = state ? state->earliest : NULL; each && ok && !is_final;
         each = each->later) {
        penstock_request_decision *decision = penstock_transaction_copy_decision(each->transaction);
        const char *text = decision ? read(decision, name) : NULL;
        is_final = text && decision->customer;
        if (text && (is_final || value->not_found))
            ok = set_text(r, value, text);
        penstock_request_decision_free(decision);
    }
    /* nginx would otherwise keep what was read before the rules had decided. */
    value->no_cacheable = 1;
    return ok ? NGX_OK : NGX_ERROR;
}

#define CUSTOMER_PREFIX "penstock_customer_"
#define PLAN_PREFIX "penstock_plan_"
#define REMAINING_PREFIX "penstock_remaining_"

/* For a variable with a prefix, `data` is its whole name. For any other it is 0. */
static ngx_str_t name_after(const char *prefix, uintptr_t data)
{
    const ngx_str_t *name = (const ngx_str_t *)data; /* NOLINT(performance-no-int-to-ptr) */
    size_t size = ngx_strlen(prefix);
    return name ? (ngx_str_t){name->len - size, name->data + size} : (ngx_str_t){0};
}

static ngx_int_t get_cell(ngx_http_request_t *r, ngx_http_variable_value_t *value, uintptr_t data)
{
    return get_field(r, value, read_cell, name_after(CUSTOMER_PREFIX, data));
}

static ngx_int_t get_plan(ngx_http_request_t *r, ngx_http_variable_value_t *value, uintptr_t data)
{
    return get_field(r, value, read_plan, name_after(PLAN_PREFIX, data));
}

static ngx_int_t get_remaining(ngx_http_request_t *r, ngx_http_variable_value_t *value,
                               uintptr_t data)
{
    return get_field(r, value, read_remaining, name_after(REMAINING_PREFIX, data));
}

/* They are changeable, so that a configuration may have its own variable of such a name. */
ngx_int_t ngx_penstock_add_decision_variables(ngx_conf_t *cf)
{
    static ngx_http_variable_t variables[] = {
        {ngx_string(CUSTOMER_PREFIX), .get_handler = get_cell, .flags = NGX_HTTP_VAR_PREFIX},
        {ngx_string(PLAN_PREFIX), .get_handler = get_plan, .flags = NGX_HTTP_VAR_PREFIX},
        {ngx_string(REMAINING_PREFIX), .get_handler = get_remaining, .flags = NGX_HTTP_VAR_PREFIX},
        {ngx_string("penstock_plan"), .get_handler = get_plan},
        {ngx_string("penstock_remaining"), .get_handler = get_remaining}};
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        ngx_http_variable_t *added = ngx_http_add_variable(
            cf, &variables[i].name,
            variables[i].flags | NGX_HTTP_VAR_NOCACHEABLE | NGX_HTTP_VAR_CHANGEABLE);
        if (!added)
            return NGX_ERROR;
        added->get_handler = variables[i].get_handler;
    }
    return NGX_OK;
}
