/* The directives, and the hooks into nginx. */
#include "ngx_penstock.h"

/* The configuration that the master is running, whose table a reload takes over. */
static struct main_conf *conf_in_force;

/* ---- Directives ----------------------------------------------------------------------------- */

static bool is_word(ngx_str_t word, const char *expected)
{
    return ngx_strcmp(word.data, expected) == 0;
}

/* The name of an included file does not outlast its reading, so the position has a copy. */
static struct position position_of(ngx_conf_t *cf)
{
    ngx_str_t file = cf->conf_file->file.name;
    file.data = ngx_pstrdup(cf->pool, &file);
    return (struct position){file.data ? file : (ngx_str_t){0}, cf->conf_file->line};
}

/* Takes a final "after_access" off the directive's words, and returns whether there was one. */
static bool cut_after_access(ngx_conf_t *cf)
{
    const ngx_str_t *words = cf->args->elts;
    bool found = cf->args->nelts > 2 && is_word(words[cf->args->nelts - 1], "after_access");
    cf->args->nelts -= found;
    return found;
}

/* A block that has any of our directives inherits none. Returns an error for nginx to report. */
static char *begin_directive(ngx_conf_t *cf, struct location_conf *block, bool is_off)
{
    if ((block->directives || block->automatic.text) && (block->is_off || is_off))
        return "conflicts with another in this block; \"penstock off\" must stand alone";
    block->is_off = is_off;
    if (!block->directives)
        block->directives = ngx_array_create(cf->pool, 1, sizeof(struct directive));
    return block->directives ? NGX_CONF_OK : NGX_CONF_ERROR;
}

/* penstock FILE [after_access] | off */
static char *read_penstock(ngx_conf_t *cf, __attribute__((unused)) ngx_command_t *command,
                           void *conf)
{
    struct location_conf *block = conf;
    ngx_str_t path = ((ngx_str_t *)cf->args->elts)[1];
    bool is_off = is_word(path, "off"), is_after_access = !is_off && cut_after_access(cf);
    if (cf->args->nelts > 2)
        return "takes a rules file and perhaps \"after_access\", or \"off\" alone";
    char *problem = begin_directive(cf, block, is_off);
    if (problem || is_off)
        return problem;
    if (ngx_conf_full_name(cf->cycle, &path, 1) != NGX_OK)
        return NGX_CONF_ERROR;

    struct instance *instance =
        ngx_penstock_file_instance(ngx_http_conf_get_module_main_conf(cf, ngx_http_penstock_module),
                                   (const char *)path.data, position_of(cf));
    struct directive *directives = block->directives->elts;
    for (ngx_uint_t i = 0; instance && i < block->directives->nelts; i++)
        if (directives[i].instance == instance)
            return "names this file twice in one block";
    struct directive *directive = instance ? ngx_array_push(block->directives) : NULL;
    if (!directive)
        return NGX_CONF_ERROR;
    *directive = (struct directive){.instance = instance, .is_after_access = is_after_access};
    return NGX_CONF_OK;
}

/* A limit can be one quoted word, or several. */
static const char *join_arguments(ngx_conf_t *cf)
{
    const ngx_str_t *words = cf->args->elts;
    size_t size = 0;
    for (ngx_uint_t i = 1; i < cf->args->nelts; i++)
        size += words[i].len + 1;
    u_char *text = ngx_pnalloc(cf->pool, size), *end = text;
    for (ngx_uint_t i = 1; text && i < cf->args->nelts; i++) {
        end = ngx_cpymem(end, words[i].data, words[i].len);
        *end++ = i + 1 < cf->args->nelts ? ' ' : '\0';
    }
    return (const char *)text;
}

/* A block's limits apply together, all or nothing, and so they are gathered in one directive. */
static struct directive *directive_for_limits(ngx_conf_t *cf, struct location_conf *block,
                                              bool is_after_access)
{
    struct directive *directives = block->directives->elts;
    for (ngx_uint_t i = 0; i < block->directives->nelts; i++)
        if (!directives[i].instance && directives[i].is_after_access == is_after_access)
            return &directives[i];
    struct directive *added = ngx_array_push(block->directives);
    if (!added)
        return NULL;
    *added = (struct directive){.position = position_of(cf), .is_after_access = is_after_access};
    return ngx_array_init(&added->limits, cf->pool, 1, sizeof(struct limit_text)) == NGX_OK ? added
                                                                                            : NULL;
}

/* The engine checks the rest of the text when it loads the rule. */
static char *read_auto(ngx_conf_t *cf, struct location_conf *block, const char *text)
{
    if (block->is_off || block->automatic.text)
        return "auto conflicts with \"penstock off\", or with another auto in this block";
    block->automatic = (struct auto_directive){.text = text, .position = position_of(cf)};
    return NGX_CONF_OK;
}

/* penstock_limit LIMIT [after_access] */
static char *read_penstock_limit(ngx_conf_t *cf, __attribute__((unused)) ngx_command_t *command,
                                 void *conf)
{
    bool is_after_access = cut_after_access(cf);
    const char *text = join_arguments(cf);
    if (text && ngx_strncasecmp((u_char *)text, (u_char *)"auto", 4) == 0 &&
        (!text[4] || text[4] == ' '))
        return read_auto(cf, conf, text);
    char *problem = begin_directive(cf, conf, false);
    if (problem)
        return problem;
    struct directive *directive = text ? directive_for_limits(cf, conf, is_after_access) : NULL;
    struct limit_text *canonical = directive ? ngx_array_push(&directive->limits) : NULL;
    if (!canonical)
        return NGX_CONF_ERROR;

    penstock_limit limit;
    penstock_error error;
    if (penstock_limit_parse(text, &limit, &error) != PENSTOCK_OK) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "penstock: %s", error.message);
        return NGX_CONF_ERROR;
    }
    penstock_limit_format(&limit, canonical->text);
    return NGX_CONF_OK;
}

enum {
    ANY_BLOCK = NGX_HTTP_MAIN_CONF | NGX_HTTP_SRV_CONF | NGX_HTTP_LOC_CONF
};

static ngx_command_t commands[] = {
    {.name = ngx_string("penstock"),
     .type = ANY_BLOCK | NGX_CONF_TAKE12,
     .set = read_penstock,
     .conf = NGX_HTTP_LOC_CONF_OFFSET},
    {.name = ngx_string("penstock_limit"),
     .type = ANY_BLOCK | NGX_CONF_1MORE,
     .set = read_penstock_limit,
     .conf = NGX_HTTP_LOC_CONF_OFFSET},
    {.name = ngx_string("penstock_metrics"),
     .type = NGX_HTTP_LOC_CONF | NGX_CONF_NOARGS,
     .set = ngx_penstock_read_metrics,
     .conf = NGX_HTTP_LOC_CONF_OFFSET},
    ngx_null_command,
};

/* ---- Reading the configuration -------------------------------------------------------------- */

static void *create_main_conf(ngx_conf_t *cf)
{
    ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(cf->pool, sizeof(struct main_conf));
    if (!cleanup)
        return NULL;
    cleanup->handler = ngx_penstock_close_instances;
    *(struct main_conf *)cleanup->data = (struct main_conf){.pool = cf->pool};
    return cleanup->data;
}

static void *create_location_conf(ngx_conf_t *cf)
{
    return ngx_pcalloc(cf->pool, sizeof(struct location_conf));
}

static char *merge_location_conf(ngx_conf_t *cf, void *parent, void *child)
{
    struct main_conf *conf = ngx_http_conf_get_module_main_conf(cf, ngx_http_penstock_module);
    struct location_conf *block = child;
    struct auto_directive automatic = block->automatic;
    if (!block->is_off && ngx_penstock_merge_auto(cf, &((struct location_conf *)parent)->automatic,
                                                  &automatic) != NGX_OK)
        return NGX_CONF_ERROR;
    if (!block->directives && !block->serves_metrics) {
        *block = *(struct location_conf *)parent;
        block->is_inherited = true;
    }
    block->automatic = automatic;
    for (ngx_uint_t i = 0; block->directives && i < block->directives->nelts; i++) {
        struct directive *directive = (struct directive *)block->directives->elts + i;
        if (!directive->instance)
            directive->instance =
                ngx_penstock_limits_instance(conf, &directive->limits, directive->position);
        if (!directive->instance)
            return NGX_CONF_ERROR;
    }
    return NGX_CONF_OK;
}

static bool run_last(ngx_http_phase_t *phase, ngx_http_handler_pt handler)
{
    if (!ngx_array_push(&phase->handlers))
        return false;
    ngx_http_handler_pt *handlers = phase->handlers.elts;
    ngx_memmove(handlers + 1, handlers, (phase->handlers.nelts - 1) * sizeof *handlers);
    handlers[0] = handler;
    return true;
}

static bool has_auto(ngx_conf_t *cf)
{
    const struct main_conf *conf = ngx_http_conf_get_module_main_conf(cf, ngx_http_penstock_module);
    const struct instance *instance = conf->instances;
    while (instance && !(penstock_rules_flags(instance->rules) & PENSTOCK_RULES_AUTO))
        instance = instance->next;
    return instance;
}

/* nginx runs a phase's handlers from the last to the first. Ours go at the ends of their lists, so
 * that it does not matter where the module stands among the others: the one before access runs
 * after realip, and the one after access runs before try_files and mirror. The access phase itself
 * will not do, since under "satisfy any" a handler there cannot refuse. */
static ngx_int_t add_handlers(ngx_conf_t *cf)
{
    ngx_http_core_main_conf_t *core = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);
    ngx_http_handler_pt *after = ngx_array_push(&core->phases[NGX_HTTP_PRECONTENT_PHASE].handlers);
    ngx_http_handler_pt *at_end = ngx_array_push(&core->phases[NGX_HTTP_LOG_PHASE].handlers);
    if (!after || !at_end)
        return NGX_ERROR;
    *at_end = ngx_penstock_at_end;
    *after = ngx_penstock_after_access;
    if (!run_last(&core->phases[NGX_HTTP_PREACCESS_PHASE], ngx_penstock_before_access) ||
        (has_auto(cf) &&
         !run_last(&core->phases[NGX_HTTP_PRECONTENT_PHASE], ngx_penstock_before_content)))
        return NGX_ERROR;
    ngx_penstock_wrap_rewrite(core->phases);
    return NGX_OK;
}

static ngx_int_t finish_http_block(ngx_conf_t *cf)
{
    struct main_conf *conf = ngx_http_conf_get_module_main_conf(cf, ngx_http_penstock_module);
    /* Filters are global, so the configuration in force still needs ours if this one fails. */
    ngx_penstock_add_header_filter();
    ngx_penstock_add_request_filter();
    ngx_penstock_add_response_filter();
    if (!conf->instances)
        return NGX_OK;
    return ngx_penstock_load_instances(cf, conf, conf_in_force) == NGX_OK ? add_handlers(cf)
                                                                          : NGX_ERROR;
}

/* ---- Putting it in force -------------------------------------------------------------------- */

/* This is the one hook at which the workers' user is known and a reload can still be called off.
 * A failure in init_module would end the master. */
static char *open_stores(ngx_cycle_t *cycle, __attribute__((unused)) void *core_conf)
{
    struct main_conf *conf = ngx_http_cycle_get_module_main_conf(cycle, ngx_http_penstock_module);
    if (!conf || ngx_test_config || ngx_process == NGX_PROCESS_SIGNALLER)
        return NGX_CONF_OK;
    penstock_store *old_memory = conf_in_force ? conf_in_force->memory : NULL;
    return ngx_penstock_open_stores(cycle, conf, old_memory) == NGX_OK ? NGX_CONF_OK
                                                                       : NGX_CONF_ERROR;
}

static void forget_conf(void *conf)
{
    if (conf_in_force == conf)
        conf_in_force = NULL;
}

static ngx_int_t put_in_force(ngx_cycle_t *cycle)
{
    ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(cycle->pool, 0);
    if (!cleanup)
        return NGX_ERROR;
    ngx_penstock_write_deferred_lines(cycle->log);
    conf_in_force = ngx_http_cycle_get_module_main_conf(cycle, ngx_http_penstock_module);
    cleanup->handler = forget_conf;
    cleanup->data = conf_in_force;
    return NGX_OK;
}

static ngx_http_module_t http_hooks = {
    .preconfiguration = ngx_penstock_add_variables,
    .postconfiguration = finish_http_block,
    .create_main_conf = create_main_conf,
    .create_loc_conf = create_location_conf,
    .merge_loc_conf = merge_location_conf,
};

ngx_module_t ngx_http_penstock_module = {
    NGX_MODULE_V1,           .ctx = &http_hooks,          .commands = commands,
    .type = NGX_HTTP_MODULE, .init_module = put_in_force, .init_process = ngx_penstock_start_worker,
};

static ngx_core_module_t core_hooks = {.name = ngx_string("penstock"), .init_conf = open_stores};

ngx_module_t ngx_penstock_stores_module = {
    NGX_MODULE_V1,
    .ctx = &core_hooks,
    .type = NGX_CORE_MODULE,
};
