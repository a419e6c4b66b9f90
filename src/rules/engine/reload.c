/* Loading a version of the rules: the first, and those that replace it. */
#include "rules/engine/state.h"

#include <errno.h>
#include <inttypes.h>

#include "base/error.h"

static void log_warnings(penstock_rules *rules, const struct ruleset *ruleset)
{
    if (rules->log.write)
        ruleset_warn(ruleset, rules_log_warning, &rules->log);
    ruleset_warn_of_proxies(ruleset, rules->proxy_kinds, rules_log_warning, &rules->log);
}

static void count_reload(penstock_rules *rules, bool worked)
{
    counter_add(worked ? &rules->reloads : &rules->failed_reloads, 1);
    struct shared_totals *totals =
        rules->shared_metrics ? shared_totals(rules->shared_metrics) : NULL;
    if (totals)
        counter_add(worked ? &totals->reloads : &totals->failed_reloads, 1);
}

static void log_reload(penstock_rules *rules, const struct ruleset *ruleset,
                       uint32_t customers_before)
{
    char customers[64] = "";
    if (ruleset->customers || customers_before)
        snprintf(customers, sizeof customers, " customers=%" PRIu32 " customers_before=%" PRIu32,
                 ruleset_customer_count(ruleset), customers_before);
    rules_log(&rules->log, PENSTOCK_LOG_NOTICE, "reloaded rules=%zu hash=%016" PRIx64 "%s",
              ruleset->rule_count, ruleset->hash, customers);
}

static void report_failed_reload(penstock_rules *rules, const penstock_error *error)
{
    count_reload(rules, false);
    rules_log(&rules->log, PENSTOCK_LOG_ERROR, "reload failed, the old rules stay in force: %s",
              error->message);
}

/* What the workers have in force, if that is newer than their master's rules. Otherwise NULL. */
static struct ruleset *load_workers_ruleset(penstock_rules *rules)
{
    struct load_options how = rules->load_options;
    how.watch = NULL;
    struct ruleset *ruleset =
        file_copies_fetch(&rules->file_copies) ? ruleset_load(&how, NULL) : NULL;
    file_copies_end_load(&rules->file_copies);
    rules->file_copies.seen_generation = 0; /* The master may yet fork a worker that needs it. */
    return ruleset;
}

static struct ruleset *load_successor(penstock_rules *rules, penstock_rules *previous,
                                      penstock_error *error)
{
    penstock_error cause;
    pthread_mutex_lock(&previous->reload_mutex);
    struct ruleset *of_workers = load_workers_ruleset(previous);
    struct load_options how = rules->load_options;
    how.in_force = of_workers ? of_workers : ruleset_in_force(previous);
    struct ruleset *ruleset = ruleset_load(&how, &cause);
    if (!ruleset) {
        report_failed_reload(rules, &cause);
        pk_fail(error, cause.status, "%s", cause.message);
    } else {
        count_reload(rules, true);
        if (ruleset->customers || how.in_force->customers)
            log_reload(rules, ruleset, ruleset_customer_count(how.in_force));
    }
    ruleset_free(of_workers);
    pthread_mutex_unlock(&previous->reload_mutex);
    return ruleset;
}

bool rules_load_first_version(penstock_rules *rules, penstock_rules *previous,
                              penstock_error *error)
{
    struct ruleset *ruleset = previous ? load_successor(rules, previous, error)
                                       : ruleset_load(&rules->load_options, error);
    struct rules_version *version = ruleset ? version_new(rules, ruleset, error) : NULL;
    if (!version)
        return false;
    rules_publish(rules, version);
    log_warnings(rules, ruleset);
    return true;
}

static const char *field_that_needs_a_restart(const penstock_rules *rules,
                                              const struct ruleset *ruleset)
{
    const struct ruleset_extension *extension = rules->load_options.extension;
    const char *field = storage_changed_field(&rules->storage, ruleset);
    return field || !extension
               ? field
               : extension->field_that_needs_a_restart(ruleset_in_force(rules), ruleset);
}

static bool open_successor(penstock_rules *rules, struct ruleset *ruleset, penstock_error *error)
{
    const char *field = field_that_needs_a_restart(rules, ruleset);
    const char *path =
        rules->file_copies.mode == COPIES_REPLAYING ? NULL : watch_overwritten_path(&rules->watch);
    if (path)
        return pk_fail(error, PENSTOCK_INVALID,
                       "%s changed while it was being read; write a new file, and rename it",
                       pk_quote(path).text);
    if (field)
        return pk_fail(error, PENSTOCK_INVALID, "a change of %s needs a restart", field);
    return !rules->limiter_options.store ||
           (storage_resize(&rules->storage, rules->limiter_options.store, ruleset, error) &&
            ruleset_open_after(ruleset, ruleset_in_force(rules), rules->limiter_options, error) &&
            auto_caps_open(rules, rules->limiter_options.store, ruleset, error));
}

static struct rules_version *load_next_version(penstock_rules *rules, penstock_error *error)
{
    struct load_options how = rules->load_options;
    how.in_force = ruleset_in_force(rules);
    if (rules->file_copies.mode == COPIES_REPLAYING)
        how.in_force = NULL; /* Another worker has accepted these files. */
    watch_clear(&rules->watch);
    struct ruleset *loaded = ruleset_load(&how, error);
    struct ruleset *ruleset = loaded && open_successor(rules, loaded, error) ? loaded : NULL;
    if (ruleset && rules->routes.count)
        ruleset = ruleset_with_routes(rules, loaded, &rules->routes, error);
    if (ruleset != loaded)
        ruleset_free(loaded);
    rules->learned_routes_hash = 0;
    return ruleset ? version_new(rules, ruleset, error) : NULL;
}

static void set_reload_failure(penstock_rules *rules, const penstock_error *failure)
{
    pthread_mutex_lock(&rules->shards[0].mutex);
    rules->reload_failure = *failure;
    pthread_mutex_unlock(&rules->shards[0].mutex);
}

penstock_error rules_reload_failure(penstock_rules *rules)
{
    pthread_mutex_lock(&rules->shards[0].mutex);
    penstock_error failure = rules->reload_failure;
    pthread_mutex_unlock(&rules->shards[0].mutex);
    return failure;
}

static void warn_of_lost_meters(penstock_rules *rules, const struct ruleset *old,
                                const struct ruleset *ruleset)
{
    for (const struct rule *rule = old->rules; rule < old->rules + old->rule_count; rule++) {
        const struct rule *successor =
            rule->is_billed ? ruleset_find(ruleset, text_of(rule->name)) : NULL;
        if (rule->is_billed && (!successor || !successor->is_billed))
            rules_log(
                &rules->log, PENSTOCK_LOG_WARNING,
                "warning: the meter of rule %s is gone; its bills stay in the store, but only "
                "a rule of that name can read them or back them up",
                rule->name);
    }
}

/* It keeps a reference to the old rules to the end, so that it is seldom a request that has to free
 * them. */
static bool reload(penstock_rules *rules, penstock_error *error)
{
    file_copies_begin_load(&rules->file_copies);
    bool was_being_written = rules->watch.is_being_written;
    struct rules_version *version = load_next_version(rules, error);
    rules->watch.is_being_written = was_being_written && !version; /* Its writer may only pause. */
    if (version && !file_copies_put_in_force(&rules->file_copies, &rules->watch))
        rules_log(&rules->log, PENSTOCK_LOG_ERROR,
                  "cannot keep the new files for workers that start later: %s",
                  pk_errno_text(errno));
    file_copies_end_load(&rules->file_copies);
    set_reload_failure(rules, version ? &(penstock_error){.status = PENSTOCK_OK} : error);
    if (!version) {
        report_failed_reload(rules, error);
        return false;
    }
    struct version_reference old = rules_acquire(rules, NULL);
    rules_publish(rules, version);
    if (rules->limiter_options.store)
        ruleset_apply_new_rates(version->ruleset, old.version->ruleset);
    count_reload(rules, true);
    log_warnings(rules, version->ruleset->base ? version->ruleset->base : version->ruleset);
    warn_of_lost_meters(rules, old.version->ruleset, version->ruleset);
    uint32_t customers_before = ruleset_customer_count(old.version->ruleset);
    rules_release(rules, old, NULL);
    log_reload(rules, version->ruleset, customers_before);
    return true;
}

penstock_status penstock_rules_reload(penstock_rules *rules, penstock_error *error)
{
    penstock_error cause;
    if (!rules)
        return pk_report(error, PENSTOCK_INVALID, "the rules are NULL");
    pthread_mutex_lock(&rules->reload_mutex);
    bool reloaded = reload(rules, &cause);
    pthread_mutex_unlock(&rules->reload_mutex);
    return pk_report_outcome(reloaded, &cause, error);
}

penstock_status penstock_rules_reload_if_changed(penstock_rules *rules, penstock_error *error)
{
    penstock_error cause;
    if (!rules)
        return pk_report(error, PENSTOCK_INVALID, "the rules are NULL");
    pthread_mutex_lock(&rules->reload_mutex);
    bool ok = !ruleset_in_force(rules)->watch ||
              !(file_copies_fetch(&rules->file_copies) || watch_sees_change(&rules->watch)) ||
              reload(rules, &cause);
    pthread_mutex_unlock(&rules->reload_mutex);
    return pk_report_outcome(ok, &cause, error);
}

penstock_status penstock_rules_share_reloads(penstock_rules *rules, penstock_error *error)
{
    if (!rules)
        return pk_report(error, PENSTOCK_INVALID, "the rules are NULL");
    penstock_status status = PENSTOCK_OK;
    pthread_mutex_lock(&rules->reload_mutex);
    if (ruleset_in_force(rules)->watch && !rules->file_copies.shared) {
        if (file_copies_share(&rules->file_copies))
            rules->load_options.copies = &rules->file_copies;
        else
            status = pk_report(error, PENSTOCK_NO_MEMORY, "no shared memory for watch: %s",
                               pk_errno_text(errno));
    }
    pthread_mutex_unlock(&rules->reload_mutex);
    return status;
}
