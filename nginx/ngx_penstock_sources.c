/* The rules that the directives name: finding, loading and closing them. */
#include "ngx_penstock.h"

ngx_log_t *ngx_penstock_log;

ngx_int_t ngx_penstock_fail(ngx_log_t *log, struct position position, const char *message)
{
    ngx_log_error(NGX_LOG_EMERG, log, 0, "penstock: %s in %V:%ui", message, &position.file,
                  position.line);
    return NGX_ERROR;
}

/* nginx shows only errors by default. Refusals are errors, as they are for limit_req, and so is a
 * store's recovery, so that whoever has seen a problem begin also sees it end. */
static void write_log(__attribute__((unused)) void *context, penstock_log_level level,
                      const char *line)
{
    ngx_uint_t nginx_level = level == PENSTOCK_LOG_WARNING ? NGX_LOG_WARN : NGX_LOG_ERR;
    if (ngx_penstock_defer_log(nginx_level, line))
        return;
    ngx_log_t *log = ngx_penstock_log ? ngx_penstock_log : ngx_cycle->log;
    ngx_log_error(nginx_level, log, 0, "penstock: %s", line);
}

/* ---- Finding -------------------------------------------------------------------------------- */

static struct source *add_source(struct main_conf *conf, struct source **end, struct source source)
{
    struct source *added = ngx_palloc(conf->pool, sizeof *added);
    if (!added ||
        ngx_array_init(&source.variables, conf->pool, 1, sizeof(struct source_variable)) != NGX_OK)
        return NULL;
    *added = source;
    return *end = added;
}

struct source *ngx_penstock_file_source(struct main_conf *conf, const char *path,
                                        struct position position)
{
    char resolved[PATH_MAX];
    const char *real_path = realpath(path, resolved) ? resolved : path;
    struct source **at = &conf->sources;
    for (; *at; at = &(*at)->next)
        if ((*at)->path && ngx_strcmp((*at)->real_path, real_path) == 0)
            return *at;
    ngx_str_t with_nul = {ngx_strlen(real_path) + 1, (u_char *)real_path};
    struct source source = {.path = path,
                            .real_path = (const char *)ngx_pstrdup(conf->pool, &with_nul),
                            .position = position};
    return source.real_path ? add_source(conf, at, source) : NULL;
}

bool ngx_penstock_has_limit(const ngx_array_t *limits, const struct limit_text *limit)
{
    for (ngx_uint_t i = 0; i < limits->nelts; i++)
        if (ngx_strcmp(((struct limit_text *)limits->elts)[i].text, limit->text) == 0)
            return true;
    return false;
}

static bool are_same_limits(const ngx_array_t *a, const ngx_array_t *b)
{
    const struct limit_text *of_a = a->elts, *of_b = b->elts;
    bool same = a->nelts == b->nelts;
    for (ngx_uint_t i = 0; same && i < a->nelts; i++)
        same = ngx_strcmp(of_a[i].text, of_b[i].text) == 0;
    return same;
}

struct source *ngx_penstock_limits_source(struct main_conf *conf, const ngx_array_t *limits,
                                          struct position position)
{
    struct source **at = &conf->sources;
    for (; *at; at = &(*at)->next)
        if (are_same_limits(&(*at)->limits, limits))
            return *at;
    struct source source = {.position = position};
    if (ngx_array_init(&source.limits, conf->pool, limits->nelts, limits->size) != NGX_OK)
        return NULL;
    ngx_memcpy(source.limits.elts, limits->elts, limits->nelts * limits->size);
    source.limits.nelts = limits->nelts;
    return add_source(conf, at, source);
}

/* ---- Loading -------------------------------------------------------------------------------- */

/* nginx would find this out later by itself, but could not say which rule is at fault. */
static bool is_defined(ngx_conf_t *cf, ngx_str_t name)
{
    ngx_http_core_main_conf_t *core = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);
    const ngx_hash_key_t *keys = core->variables_keys->keys.elts;
    const ngx_http_variable_t *prefixes = core->prefix_variables.elts;
    for (ngx_uint_t i = 0; i < core->variables_keys->keys.nelts; i++)
        if (keys[i].key.len == name.len && !ngx_strncasecmp(keys[i].key.data, name.data, name.len))
            return true;
    for (ngx_uint_t i = 0; i < core->prefix_variables.nelts; i++)
        if (prefixes[i].name.len < name.len &&
            !ngx_strncasecmp(prefixes[i].name.data, name.data, prefixes[i].name.len))
            return true;
    return false;
}

struct loading {
    ngx_conf_t *cf;
    struct source *source;
};

static bool declare_variable(void *context, penstock_text text)
{
    const struct loading *loading = context;
    ngx_str_t name = ngx_penstock_string(text);
    if (!is_defined(loading->cf, name))
        return false;
    ngx_int_t index = ngx_http_get_variable_index(loading->cf, &name);
    name.data = ngx_pstrdup(loading->cf->pool, &name);
    struct source_variable *variable =
        index != NGX_ERROR && name.data ? ngx_array_push(&loading->source->variables) : NULL;
    if (variable)
        *variable = (struct source_variable){name, (ngx_uint_t)index};
    return variable;
}

/* A deployment may point the same path at another file, so either path will do. */
static penstock_rules *rules_in_force(const struct main_conf *in_force, const struct source *source)
{
    for (const struct source *old = in_force ? in_force->sources : NULL; old; old = old->next)
        if (old->path && (ngx_strcmp(old->path, source->path) == 0 ||
                          ngx_strcmp(old->real_path, source->real_path) == 0))
            return old->rules;
    return NULL;
}

static penstock_rules *load_file(ngx_conf_t *cf, const struct main_conf *conf,
                                 const struct main_conf *in_force, struct source *source,
                                 penstock_error *error)
{
    penstock_rules_options options = {.log = write_log,
                                      .declare_variable = declare_variable,
                                      .variable_context = &(struct loading){cf, source},
                                      .previous = rules_in_force(in_force, source),
                                      .shared_metrics = conf->metrics,
                                      .is_prefork = true};
    return penstock_rules_load(source->path, &options, error);
}

static penstock_rules *load_limits(const struct main_conf *conf, const struct source *source,
                                   penstock_error *error)
{
    /* The library refuses a list that is too long before it reads past this. */
    const char *texts[PENSTOCK_GROUP_MAX + 1];
    size_t count = ngx_min(source->limits.nelts, PENSTOCK_GROUP_MAX + 1);
    for (size_t i = 0; i < count; i++)
        texts[i] = ((struct limit_text *)source->limits.elts)[i].text;
    penstock_rules_options options = {
        .log = write_log, .name_by_limit_text = true, .shared_metrics = conf->metrics};
    return penstock_rules_from_limits(texts, count, &options, error);
}

static bool find_peer_variable(ngx_conf_t *cf, struct source *source, penstock_error *error)
{
    ngx_str_t with_realip = ngx_string("realip_remote_addr"), without = ngx_string("remote_addr");
    ngx_int_t index =
        ngx_http_get_variable_index(cf, is_defined(cf, with_realip) ? &with_realip : &without);
    source->peer_index = (ngx_uint_t)index;
    if (index == NGX_ERROR)
        *error = (penstock_error){.status = PENSTOCK_NO_MEMORY, .message = "out of memory"};
    return index != NGX_ERROR;
}

static bool load(ngx_conf_t *cf, struct main_conf *conf, const struct main_conf *in_force,
                 struct source *source, penstock_error *error)
{
    source->rules = source->path ? load_file(cf, conf, in_force, source, error)
                                 : load_limits(conf, source, error);
    source->names_proxies = penstock_rules_flags(source->rules) & PENSTOCK_RULES_NAME_PROXIES;
    if (!source->rules || (source->names_proxies && !find_peer_variable(cf, source, error)))
        return false;
    for (const struct source *other = conf->sources; other != source; other = other->next)
        if (penstock_rules_check_conflicts(source->rules, other->rules, error) != PENSTOCK_OK)
            return false;
    return true;
}

ngx_int_t ngx_penstock_load_sources(ngx_conf_t *cf, struct main_conf *conf,
                                    const struct main_conf *in_force)
{
    if (ngx_array_init(&conf->loaded_rules, cf->pool, 4, sizeof(penstock_rules *)) != NGX_OK)
        return NGX_ERROR;
    for (struct source *source = conf->sources; source; source = source->next) {
        penstock_error error;
        ngx_penstock_log = cf->log;
        bool is_loaded = load(cf, conf, in_force, source, &error);
        ngx_penstock_log = NULL;
        if (!is_loaded)
            return ngx_penstock_fail(cf->log, source->position, error.message);
        penstock_rules **listed = ngx_array_push(&conf->loaded_rules);
        if (!listed)
            return NGX_ERROR;
        *listed = source->rules;
    }
    return NGX_OK;
}

struct source *ngx_penstock_open_limits(const ngx_array_t *limits)
{
    struct main_conf *conf =
        ngx_http_cycle_get_module_main_conf(ngx_cycle, ngx_http_penstock_module);
    struct source *source = ngx_penstock_limits_source(conf, limits, (struct position){0});
    if (source && !source->rules)
        source->rules = load_limits(conf, source, NULL);
    if (source && !penstock_rules_store(source->rules))
        penstock_rules_open(source->rules, conf->memory, NULL);
    return source;
}

void ngx_penstock_close_sources(void *data)
{
    struct main_conf *conf = data;
    for (struct source *source = conf->sources; source; source = source->next) {
        ngx_penstock_stop_watching(source);
        penstock_rules_close(source->rules);
    }
    penstock_store_close(conf->memory);
}
