/* penstock_metrics. */
#include "ngx_penstock.h"

/* The master keeps them through its reloads. */
static penstock_shared_metrics *shared_metrics;

struct response {
    ngx_pool_t *pool;
    ngx_http_complex_value_t body;
};

static void keep_body(void *context, penstock_text text)
{
    struct response *response = context;
    ngx_str_t string = ngx_penstock_string(text);
    response->body.value = (ngx_str_t){string.len, ngx_pstrdup(response->pool, &string)};
}

static ngx_int_t serve_metrics(ngx_http_request_t *r)
{
    const struct main_conf *conf = ngx_http_get_module_main_conf(r, ngx_http_penstock_module);
    struct response response = {.pool = r->pool};
    ngx_str_t type = ngx_string("text/plain; version=0.0.4; charset=utf-8");
    if (!(r->method & (NGX_HTTP_GET | NGX_HTTP_HEAD)))
        return NGX_HTTP_NOT_ALLOWED;
    if (penstock_shared_metrics_write(conf->metrics, conf->loaded_rules.elts,
                                      conf->loaded_rules.nelts, keep_body,
                                      &response) != PENSTOCK_OK ||
        !response.body.value.data)
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    return ngx_http_send_response(r, NGX_HTTP_OK, &type, &response.body);
}

char *ngx_penstock_read_metrics(ngx_conf_t *cf, __attribute__((unused)) ngx_command_t *command,
                                void *block)
{
    struct main_conf *conf = ngx_http_conf_get_module_main_conf(cf, ngx_http_penstock_module);
    ngx_http_core_loc_conf_t *core = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);
    if (core->handler)
        return "is in a location that has its content already";
    if (!shared_metrics)
        shared_metrics = penstock_shared_metrics_new(NULL);
    conf->metrics = shared_metrics;
    core->handler = serve_metrics;
    ((struct location_conf *)block)->serves_metrics = true;
    return conf->metrics ? NGX_CONF_OK : "got no shared memory";
}
