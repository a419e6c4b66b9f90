/* The stores. The master opens them, so that the workers need no rights to a state file or to
 * Redis's certificates, and none of its environment. */
#include "ngx_penstock.h"

static const char *url_of(const struct source *source)
{
    return penstock_rules_store_url(source->rules);
}

static bool is_in_memory(const struct source *source)
{
    return penstock_store_url_kind(url_of(source)) == PENSTOCK_STORE_MEMORY;
}

static uint64_t size_of(penstock_store *store)
{
    penstock_stats stats;
    return store && penstock_store_stats(store, &stats) == PENSTOCK_OK ? stats.size_bytes : 0;
}

/* The table has the greatest size that a file asks for. The limits of penstock_limit ask for none.
 * Returns 0 if nothing is kept in memory. */
static uint64_t wanted_memory_size(const struct main_conf *conf)
{
    uint64_t of_files = 0, of_limits = 0;
    for (const struct source *source = conf->sources; source; source = source->next) {
        uint64_t size, *greatest = source->path ? &of_files : &of_limits;
        if (is_in_memory(source) &&
            penstock_store_check_url(url_of(source), &size, NULL) == PENSTOCK_OK)
            *greatest = ngx_max(*greatest, size);
    }
    return of_files ? of_files : of_limits;
}

static penstock_store *open_memory(ngx_log_t *log, const struct main_conf *conf,
                                   penstock_store *old, penstock_error *error)
{
    uint64_t size = wanted_memory_size(conf);
    if (size == size_of(old))
        return penstock_store_retain(old);
    if (old)
        ngx_log_error(NGX_LOG_ERR, log, 0,
                      "penstock: the store memory: changes its size from %uLKiB to %uLKiB, so its "
                      "counts and bans start afresh",
                      size_of(old) >> 10, size >> 10);
    return penstock_store_open_shared(size, error);
}

/* Gives a new state file to the workers' user, and to the group that Penstock's commands and server
 * run in. A file that exists keeps its owner. Opening the store reports what goes wrong here. */
static void create_state_file(ngx_cycle_t *cycle, const char *url)
{
    const ngx_core_conf_t *core = (void *)ngx_get_conf(cycle->conf_ctx, ngx_core_module);
    u_char *escaped = (u_char *)url + ngx_strlen("file:");
    size_t size = strcspn((char *)escaped, "?");
    u_char *path = ngx_pcalloc(cycle->pool, size + 1), *end = path;
    if (!path)
        return;
    ngx_unescape_uri(&end, &escaped, size, 0);
    int fd = open((char *)path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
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

/* Sources with the same URL share a store, and so its connections. */
static const struct source *first_on_store(const struct main_conf *conf,
                                           const struct source *source)
{
    const struct source *first = conf->sources;
    while (ngx_strcmp(url_of(first), url_of(source)) != 0 &&
           !(is_in_memory(first) && is_in_memory(source)))
        first = first->next;
    return first;
}

static bool open_store(ngx_cycle_t *cycle, struct main_conf *conf, struct source *source,
                       penstock_store *old_memory, penstock_error *error)
{
    const struct source *first = first_on_store(conf, source);
    penstock_store *store = NULL;
    if (first != source)
        return penstock_rules_open_same_store(source->rules, first->rules, error) == PENSTOCK_OK;
    if (is_in_memory(source)) {
        store = conf->memory = open_memory(cycle->log, conf, old_memory, error);
        if (!store)
            return false;
    } else if (penstock_store_url_kind(url_of(source)) == PENSTOCK_STORE_FILE) {
        create_state_file(cycle, url_of(source));
    }
    return penstock_rules_open(source->rules, store, error) == PENSTOCK_OK;
}

ngx_int_t ngx_penstock_open_stores(ngx_cycle_t *cycle, struct main_conf *conf,
                                   penstock_store *old_memory)
{
    penstock_error error;
    for (struct source *source = conf->sources; source; source = source->next)
        if (!open_store(cycle, conf, source, old_memory, &error))
            return ngx_penstock_fail(cycle->log, source->position, error.message);
    return NGX_OK;
}
