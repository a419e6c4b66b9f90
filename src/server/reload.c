#include "server/reload.h"

#include <inttypes.h>

#include "base/error.h"
#include "server/log.h"

static void log_warning(const char *line)
{
    log_line("%s", line);
}

void log_rules_warnings(const struct ruleset *ruleset)
{
    ruleset_warn(ruleset, log_warning);
}

static const char *setting_that_needs_a_restart(const struct ruleset *old,
                                                const struct ruleset *new)
{
    if (strcmp(old->store, new->store) != 0)
        return "store";
    if (strcmp(old->server.listen, new->server.listen) != 0)
        return "listen";
    if (strcmp(old->server.api, new->server.api) != 0)
        return "api";
    return old->server.threads != new->server.threads ? "threads" : NULL;
}

static struct edition *open_edition(struct reloader *reloader, struct ruleset *ruleset,
                                    penstock_error *error)
{
    const struct ruleset *old = reloader->edition ? reloader->edition->ruleset : NULL;
    const char *setting = old ? setting_that_needs_a_restart(old, ruleset) : NULL;
    if (setting)
        pk_fail(error, PENSTOCK_INVALID, "a change of %s needs a restart", setting);
    if (setting || !ruleset_make_room(ruleset, old, reloader->server->store, error)) {
        ruleset_free(ruleset);
        return NULL;
    }
    struct edition *edition = edition_open(reloader->server, &reloader->ledger, ruleset, error);
    if (edition)
        edition->reloader = reloader;
    return edition;
}

bool reloader_open(struct reloader *reloader, struct server *server, struct ruleset *ruleset,
                   penstock_error *error)
{
    reloader->server = server;
    reloader->edition = open_edition(reloader, ruleset, error);
    return reloader->edition;
}

static void reload(struct reloader *reloader)
{
    struct server *server = reloader->server;
    penstock_error error;
    struct ruleset *ruleset = server->config->load(server->config->context, &error);
    struct edition *edition = ruleset ? open_edition(reloader, ruleset, &error) : NULL;
    if (!edition) {
        server->failed_reloads++;
        log_line("reload failed, the old rules stay in force: %s", error.message);
        return;
    }
    for (size_t i = 0; i < server->worker_count; i++)
        worker_reload(&reloader->workers[i], edition);
    ruleset_take_over(ruleset, reloader->edition->ruleset);
    edition_release(reloader->edition);
    reloader->edition = edition;
    server->reloads++;
    log_rules_warnings(ruleset);
    log_line("reloaded rules=%zu hash=%016" PRIx64, ruleset->rule_count, ruleset->hash);
}

void edition_release(struct edition *edition)
{
    if (!edition || atomic_fetch_sub(&edition->references, 1) > 1)
        return;
    struct reloader *reloader = edition->reloader;
    pthread_mutex_lock(&reloader->mutex);
    edition->next_unused = reloader->unused;
    reloader->unused = edition;
    pthread_cond_signal(&reloader->changed);
    pthread_mutex_unlock(&reloader->mutex);
}

static void free_editions(struct edition *list)
{
    while (list) {
        struct edition *next = list->next_unused;
        edition_free(list);
        list = next;
    }
}

static void *run(void *argument)
{
    struct reloader *reloader = argument;
    pthread_mutex_lock(&reloader->mutex);
    while (!reloader->must_stop) {
        struct edition *unused = reloader->unused;
        bool must_reload = reloader->must_reload;
        if (!unused && !must_reload) {
            pthread_cond_wait(&reloader->changed, &reloader->mutex);
            continue;
        }
        reloader->unused = NULL;
        reloader->must_reload = false;
        pthread_mutex_unlock(&reloader->mutex);
        free_editions(unused);
        if (must_reload)
            reload(reloader);
        pthread_mutex_lock(&reloader->mutex);
    }
    pthread_mutex_unlock(&reloader->mutex);
    return NULL;
}

bool reloader_start(struct reloader *reloader, struct worker *workers)
{
    reloader->workers = workers;
    reloader->is_running = pthread_create(&reloader->thread, NULL, run, reloader) == 0;
    return reloader->is_running;
}

static void raise_flag(struct reloader *reloader, bool *flag)
{
    pthread_mutex_lock(&reloader->mutex);
    *flag = true;
    pthread_cond_signal(&reloader->changed);
    pthread_mutex_unlock(&reloader->mutex);
}

void reloader_request(struct reloader *reloader)
{
    raise_flag(reloader, &reloader->must_reload);
}

void reloader_stop(struct reloader *reloader)
{
    raise_flag(reloader, &reloader->must_stop);
    if (reloader->is_running)
        pthread_join(reloader->thread, NULL);
}

void reloader_close(struct reloader *reloader)
{
    edition_release(reloader->edition);
    free_editions(reloader->unused);
    ledger_free(&reloader->ledger);
}
