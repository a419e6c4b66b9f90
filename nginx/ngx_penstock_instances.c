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

static struct instance *add_instance(struct main_conf *conf, struct instance **end,
                                     struct instance instance)
{
    struct instance *added = ngx_palloc(conf->pool, sizeof *added);
    if (!added || ngx_array_init(&instance.variables, conf->pool, 1,
                                 sizeof(struct instance_variable)) != NGX_OK)
        return NULL;
    *added = instance;
    return *end = added;
}

struct instance *ngx_penstock_file_instance(struct main_conf *conf, const char *path,
                                            struct position position)
{
    char resolved[PATH_MAX];
    const char *real_path = realpath(path, resolved) ? resolved : path;
    struct instance **at = &conf->instances;
    for (; *at; at = &(*at)->next)
        if ((*at)->path && ngx_strcmp((*at)->real_path, real_path) == 0)
            return *at;
    ngx_str_t with_nul = {ngx_strlen(real_path) + 1, (u_char *)real_path};
    struct instance instance = {.path = path,
                                .real_path = (const char *)ngx_pstrdup(conf->pool, &with_nul),
                                .position = position};
    return instance.real_path ? add_instance(conf, at, instance) : NULL;
}

struct instance *ngx_penstock_auto_instance(struct main_conf *conf,
                                            const struct auto_directive *directive,
                                            const char *rule_name)
{
    struct instance **at = &conf->instances;
    while (*at)
        at = &(*at)->next;
    return add_instance(conf, at,
                        (struct instance){.auto_text = directive->text,
                                          .rule_name = rule_name,
                                          .position = directive->position});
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

struct instance *ngx_penstock_limits_instance(struct main_conf *conf, const ngx_array_t *limits,
                                              struct position position)
{
    struct instance **at = &conf->instances;
    for (; *at; at = &(*at)->next)
        if (are_same_limits(&(*at)->limits, limits))
            return *at;
    struct instance instance = {.position = position};
    if (ngx_array_init(&instance.limits, conf->pool, limits->nelts, limits->size) != NGX_OK)
        return NULL;
    ngx_memcpy(instance.limits.elts, limits->elts, limits->nelts * limits->size);
    instance.limits.nelts = limits->nelts;
    return add_instance(conf, at, instance);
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
    struct instance *instance;
};

static bool declare_variable(void *context, penstock_text text)
{
    const struct loading *loading = context;
    ngx_str_t name = ngx_penstock_string(text);
    if (!is_defined(loading->cf, name))
        return false;
    ngx_int_t index = ngx_http_get_variable_index(loading->cf, &name);
    name.data = ngx_pstrdup(loading->cf->pool, &name);
    struct instance_variable *variable =
        index != NGX_ERROR && name.data ? ngx_array_push(&loading->instance->variables) : NULL;
    if (variable)
        *variable = (struct instance_variable){name, (ngx_uint_t)index};
    return variable;
}

/* A deployment may point the same path at another file, so either path will do. */
static penstock_rules *rules_in_force(const struct main_conf *in_force,
                                      const struct instance *instance)
{
    for (const struct instance *old = in_force ? in_force->instances : NULL; old; old = old->next)
        if (old->path && (ngx_strcmp(old->path, instance->path) == 0 ||
                          ngx_strcmp(old->real_path, instance->real_path) == 0))
            return old->rules;
    return NULL;
}

static penstock_rules *load_file(ngx_conf_t *cf, const struct main_conf *conf,
                                 const struct main_conf *in_force, struct instance *instance,
                                 penstock_error *error)
{
    char prefix[PATH_MAX];
    *ngx_snprintf((u_char *)prefix, sizeof prefix - 1, "%V", &cf->cycle->prefix) = '\0';
    penstock_rules_options options = {.log = write_log,
                                      .system_prefix = prefix,
                                      .declare_variable = declare_variable,
                                      .variable_context = &(struct loading){cf, instance},
                                      .previous = rules_in_force(in_force, instance),
                                      .shared_metrics = conf->metrics,
                                      .is_prefork = true};
    return penstock_rules_load(instance->path, &options, error);
}

static penstock_rules *load_limits(const struct main_conf *conf, const struct instance *instance,
                                   penstock_error *error)
{
    /* The library refuses a list that is too long before it reads past this. */
    const char *texts[PENSTOCK_GROUP_MAX + 1];
    size_t count = ngx_min(instance->limits.nelts, PENSTOCK_GROUP_MAX + 1);
    for (size_t i = 0; i < count; i++)
        texts[i] = ((struct limit_text *)instance->limits.elts)[i].text;
    if (instance->auto_text)
        texts[count++] = instance->auto_text;
    penstock_rules_options options = {.log = write_log,
                                      .name_by_limit_text = true,
                                      .shared_metrics = conf->metrics,
                                      .rule_name = instance->rule_name};
    return penstock_rules_from_limits(texts, count, &options, error);
}

static bool find_peer_variable(ngx_conf_t *cf, struct instance *instance, penstock_error *error)
{
    ngx_str_t with_realip = ngx_string("realip_remote_addr"), without = ngx_string("remote_addr");
    ngx_int_t index =
        ngx_http_get_variable_index(cf, is_defined(cf, with_realip) ? &with_realip : &without);
    instance->peer_index = (ngx_uint_t)index;
    if (index == NGX_ERROR)
        *error = (penstock_error){.status = PENSTOCK_NO_MEMORY, .message = "out of memory"};
    return index != NGX_ERROR;
}

static bool load(ngx_conf_t *cf, struct main_conf *conf, const struct main_conf *in_force,
                 struct instance *instance, penstock_error *error)
{
    instance->rules = instance->path ? load_file(cf, conf, in_force, instance, error)
                                     : load_limits(conf, instance, error);
    instance->names_proxies = penstock_rules_flags(instance->rules) & PENSTOCK_RULES_NAME_PROXIES;
    instance->reads_bodies = penstock_rules_flags(instance->rules) & PENSTOCK_RULES_READ_BODIES;
    if (!instance->rules || (instance->names_proxies && !find_peer_variable(cf, instance, error)))
        return false;
    for (const struct instance *other = conf->instances; other != instance; other = other->next)
        if (penstock_rules_check_conflicts(instance->rules, other->rules, error) != PENSTOCK_OK)
            return false;
    return true;
}

ngx_int_t ngx_penstock_load_instances(ngx_conf_t *cf, struct main_conf *conf,
                                      const struct main_conf *in_force)
{
    if (ngx_array_init(&conf->loaded_rules, cf->pool, 4, sizeof(penstock_rules *)) != NGX_OK)
        return NGX_ERROR;
    for (struct instance *instance = conf->instances; instance; instance = instance->next) {
        penstock_error error;
        ngx_penstock_log = cf->log;
        bool is_loaded = load(cf, conf, in_force, instance, &error);
        ngx_penstock_log = NULL;
        if (!is_loaded)
            return ngx_penstock_fail(cf->log, instance->position, error.message);
        penstock_rules **listed = ngx_array_push(&conf->loaded_rules);
        if (!listed)
            return NGX_ERROR;
        *listed = instance->rules;
    }
    return NGX_OK;
}

struct instance *ngx_penstock_open_limits(const ngx_array_t *limits)
{
    struct main_conf *conf =
        ngx_http_cycle_get_module_main_conf(ngx_cycle, ngx_http_penstock_module);
    struct instance *instance = ngx_penstock_limits_instance(conf, limits, (struct position){0});
    if (instance && !instance->rules)
        instance->rules = load_limits(conf, instance, NULL);
    if (instance && !penstock_rules_store(instance->rules))
        penstock_rules_open(instance->rules, conf->memory, NULL);
    return instance;
}

void ngx_penstock_close_instances(void *data)
{
    struct main_conf *conf = data;
    for (struct instance *instance = conf->instances; instance; instance = instance->next) {
        ngx_penstock_stop_watching(instance);
        penstock_rules_close(instance->rules);
    }
    penstock_store_close(conf->memory);
}
