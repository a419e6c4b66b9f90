/* The stores. The master opens them, so that the workers need no rights to a state file or to
 * Redis's certificates, and none of its environment. */
#include "ngx_penstock.h"

static const char *url_of(const struct instance *instance)
{
    return penstock_rules_store_url(instance->rules);
}

static bool is_in_memory(const struct instance *instance)
{
    return penstock_store_url_kind(url_of(instance)) == PENSTOCK_STORE_MEMORY;
}

/* The table has the greatest size that a file asks for. Returns 0 if that is the default, which
 * customers may exceed. A URL of memory has no option but its size. */
static uint64_t wanted_memory_size(const struct main_conf *conf)
{
    uint64_t given = 0, by_default = 0;
    for (const struct instance *instance = conf->instances; instance; instance = instance->next) {
        uint64_t size, *greatest = ngx_strchr(url_of(instance), '=') ? &given : &by_default;
        if (instance->path && is_in_memory(instance) &&
            penstock_store_check_url(url_of(instance), &size, NULL) == PENSTOCK_OK)
            *greatest = ngx_max(*greatest, size);
    }
    return given > by_default ? given : 0;
}

static penstock_store *open_memory(const struct main_conf *conf, penstock_store *old,
                                   penstock_error *error)
{
    uint64_t size = wanted_memory_size(conf);
    if (!old)
        return penstock_store_open_shared(size, error);
    return penstock_store_set_size(old, size, error) == PENSTOCK_OK ? penstock_store_retain(old)
                                                                    : NULL;
}

/* Gives a new state file to the workers' user, and to the group that Penstock's commands and server
 * run in. A file that exists keeps its owner. Opening the store reports what goes wrong here. */
static void create_state_file(ngx_cycle_t *cycle, const char *path)
{
    const ngx_core_conf_t *core = (void *)ngx_get_conf(cycle->conf_ctx, ngx_core_module);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return;
    const struct group *group = getgrnam("penstock");
    bool is_root = geteuid() == 0;
    if ((fchown(fd, is_root ? core->user : (uid_t)-1, group ? group->gr_gid : core->group) != 0 &&
         is_root) ||
        fchmod(fd, 0660) != 0)
        ngx_log_error(NGX_LOG_ERR, cycle->log, ngx_errno, "penstock: cannot set the owner of %s",
                      path);
    close(fd);
}

/* Instances with the same URL share a store, and so its connections. */
static const struct instance *first_on_store(const struct main_conf *conf,
                                             const struct instance *instance)
{
    const struct instance *first = conf->instances;
    while (ngx_strcmp(url_of(first), url_of(instance)) != 0 &&
           !(is_in_memory(first) && is_in_memory(instance)))
        first = first->next;
    return first;
}

static bool open_store(ngx_cycle_t *cycle, struct main_conf *conf, struct instance *instance,
                       penstock_store *old_memory, penstock_error *error)
{
    const struct instance *first = first_on_store(conf, instance);
    penstock_store *store = NULL;
    char path[PATH_MAX];
    if (first != instance)
        return penstock_rules_open_same_store(instance->rules, first->rules, error) == PENSTOCK_OK;
    if (is_in_memory(instance)) {
        store = conf->memory = open_memory(conf, old_memory, error);
        if (!store)
            return false;
    } else if (!(penstock_rules_flags(instance->rules) & PENSTOCK_RULES_DEFAULT_STORE) &&
               penstock_store_url_path(url_of(instance), path, sizeof path)) {
        create_state_file(cycle, path);
    }
    return penstock_rules_open(instance->rules, store, error) == PENSTOCK_OK;
}

ngx_int_t ngx_penstock_open_stores(ngx_cycle_t *cycle, struct main_conf *conf,
                                   penstock_store *old_memory)
{
    penstock_error error;
    struct instance *instance = conf->instances;
    ngx_penstock_hold_log(true);
    while (instance && open_store(cycle, conf, instance, old_memory, &error))
        instance = instance->next;
    ngx_penstock_hold_log(false);
    if (!instance)
        return NGX_OK;
    ngx_penstock_write_deferred_lines(cycle->log);
    return ngx_penstock_fail(cycle->log, instance->position, error.message);
}
