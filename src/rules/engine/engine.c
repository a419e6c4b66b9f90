/* Loading, opening, reloading and closing a penstock_rules. */
#include "rules/engine/engine.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"
#include "rules/config/config.h"

/* A copy that lasts as long as the rules. Without memory, `copies.failed` is set. */
static void *keep(penstock_rules *rules, const void *bytes, size_t size)
{
    void *copy = size && bytes && array_reserve(&rules->copies, 1) ? malloc(size) : NULL;
    if (copy)
        array_add(&rules->copies, memcpy(copy, bytes, size));
    rules->copies.failed |= size && bytes && !copy;
    return copy;
}

static const char *keep_string(penstock_rules *rules, const char *string)
{
    return keep(rules, string, text_of(string).size + 1);
}

static penstock_rules *allocate(const struct load_options *how,
                                const penstock_rules_options *options)
{
    size_t shards = 1;
    for (long processors = sysconf(_SC_NPROCESSORS_CONF);
         (long)shards < min_i64(processors, SHARDS_MAX);)
        shards *= 2;
    penstock_rules *rules = cache_lines_new(sizeof *rules + shards * sizeof *rules->shards);
    if (!rules)
        return NULL;
    rules->shard_count = shards;
    for (size_t i = 0; i < shards; i++) {
        pthread_mutex_init(&rules->shards[i].mutex, NULL);
        pthread_mutex_init(&rules->shards[i].grants.mutex, NULL);
        if (options->shared_metrics)
            rules->shards[i].counters.shared =
                &shared_totals(options->shared_metrics)->shards[i].counters;
    }
    pthread_mutex_init(&rules->tick_mutex, NULL);
    pthread_mutex_init(&rules->reload_mutex, NULL);
    pthread_mutex_init(&rules->renewals.mutex, NULL);
    pthread_mutex_init(&rules->deferred_bans.mutex, NULL);
    hold_counts_init(&rules->holds);

    rules->load_options = *how;
    rules->shared_metrics = options->shared_metrics;
    rules->load_options.watch = &rules->watch;
    rules->load_options.copies = options->is_prefork ? &rules->file_copies : NULL;
    rules->load_options.name_by_limit_text = options->name_by_limit_text;
    rules->load_options.declare_variable = options->declare_variable;
    rules->load_options.variable_context = options->variable_context;
    rules->load_options.path = keep_string(rules, how->path);
    rules->load_options.limits = keep(rules, how->limits, how->limit_count * sizeof *how->limits);
    rules->limiter_options = (penstock_options){.name = keep_string(rules, options->name_prefix),
                                                .clock = options->clock,
                                                .clock_context = options->clock_context};
    return rules;
}

static void log_warnings(penstock_rules *rules, const struct ruleset *ruleset)
{
    if (rules->log.write)
        ruleset_warn(ruleset, rules_log_warning, &rules->log);
    ruleset_warn_of_proxies(ruleset, rules->proxies.kinds, rules_log_warning, &rules->log);
}

/* Needs reload_mutex, under which every shard has the same version. */
static struct ruleset *ruleset_in_force(const penstock_rules *rules)
{
    return rules->shards[0].version->ruleset;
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

/* The rules file stays as it is, so its variables and its store do too. A worker may lack the
 * environment that the store's URL came from. */
static bool prepare_for_workers(penstock_rules *rules, penstock_error *error)
{
    rules->load_options.declare_variable = NULL;
    rules->has_own_store_url = true;
    if (!ruleset_in_force(rules)->watch || file_copies_share(&rules->file_copies))
        return true;
    return pk_fail(error, PENSTOCK_NO_MEMORY, "no shared memory for watch: %s",
                   pk_errno_text(errno));
}

static bool load_first_version(penstock_rules *rules, const penstock_rules_options *options,
                               penstock_error *error)
{
    if (rules->copies.failed)
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    if (!rules_log_open(&rules->log, options->log, options->log_context, error))
        return false;
    struct ruleset *ruleset = options->previous ? load_successor(rules, options->previous, error)
                                                : ruleset_load(&rules->load_options, error);
    struct rules_version *version = ruleset ? version_new(rules, ruleset, error) : NULL;
    if (!version)
        return false;
    rules_publish(rules, version);
    rules->has_own_store_url = options->store;
    rules->store_url = keep_string(rules, options->store ? options->store : ruleset->store);
    if (!rules->store_url)
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    log_warnings(rules, ruleset);
    return !options->is_prefork || prepare_for_workers(rules, error);
}

penstock_rules *rules_new(const struct load_options *how, const penstock_rules_options *options,
                          penstock_error *error)
{
    const penstock_rules_options defaults = {0};
    options = options ? options : &defaults;
    penstock_rules *rules = allocate(how, options);
    if (!rules)
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    if (rules && load_first_version(rules, options, error))
        return rules;
    penstock_rules_close(rules);
    return NULL;
}

penstock_rules *penstock_rules_load(const char *path, const penstock_rules_options *options,
                                    penstock_error *error)
{
    if (path)
        return rules_new(&(struct load_options){.path = path, .is_in_host = true}, options, error);
    pk_fail(error, PENSTOCK_INVALID, "the path of the rules file is NULL");
    return NULL;
}

penstock_rules *penstock_rules_from_limits(const char *const *limits, size_t count,
                                           const penstock_rules_options *options,
                                           penstock_error *error)
{
    struct limit_list list = {.count = 0};
    if (!limits || !count) {
        pk_fail(error, PENSTOCK_INVALID, "give at least one limit");
        return NULL;
    }
    for (size_t i = 0; i < count; i++)
        if (!limit_list_add(&list, limits[i], error))
            return NULL;
    return rules_new(&(struct load_options){.limits = list.limits, .limit_count = count}, options,
                     error);
}

static bool open_limiters(struct ruleset *ruleset, const struct ruleset *old,
                          penstock_options options, penstock_error *error)
{
    return ruleset_make_room(ruleset, old, options, error) && ruleset_open(ruleset, options, error);
}

static bool open_topics(penstock_rules *rules, penstock_store *store, penstock_error *error)
{
    struct topic_writer *writer = &rules->recorder.writer;
    penstock_topic *grants = penstock_topic_open(store, GRANTS_TOPIC, error);
    writer->topic = grants ? penstock_topic_open(store, ACTIVITY_TOPIC, error) : NULL;
    writer->summarize = activity_summarize;
    if (writer->topic)
        rules->grant_poller.topic = grants;
    else
        penstock_topic_close(grants);
    return writer->topic;
}

static bool open_store(penstock_rules *rules, penstock_store *given, penstock_error *error)
{
    if (rules->limiter_options.store)
        return pk_fail(error, PENSTOCK_INVALID, "the rules are open already");
    penstock_options options = rules->limiter_options;
    options.store = given ? given : store_open(rules->store_url, STORE_FOR_SERVER, error);
    if (options.store && open_limiters(ruleset_in_force(rules), NULL, options, error) &&
        open_topics(rules, options.store, error)) {
        pthread_mutex_lock(&rules->tick_mutex);
        rules->limiter_options.store = penstock_store_retain(options.store);
        rules->has_private_store = !given && store_is_private(rules->store_url);
        /* So that grants apply from the first request. If Redis is away, a tick fetches them. */
        if (penstock_store_health(options.store, NULL) != PENSTOCK_UNAVAILABLE)
            grant_poller_step(rules, true);
        pthread_mutex_unlock(&rules->tick_mutex);
    } else {
        ruleset_close(ruleset_in_force(rules));
    }
    if (!given)
        penstock_store_close(options.store);
    return rules->limiter_options.store;
}

penstock_status penstock_rules_open(penstock_rules *rules, penstock_store *store,
                                    penstock_error *error)
{
    penstock_error cause;
    if (!rules)
        return pk_report(error, PENSTOCK_INVALID, "the rules are NULL");
    pthread_mutex_lock(&rules->reload_mutex);
    bool opened = open_store(rules, store, &cause);
    pthread_mutex_unlock(&rules->reload_mutex);
    return pk_report_outcome(opened, &cause, error);
}

penstock_status penstock_rules_open_same_store(penstock_rules *rules, penstock_rules *other,
                                               penstock_error *error)
{
    if (!penstock_rules_store(other))
        return pk_report(error, PENSTOCK_INVALID, "the other rules are not open");
    penstock_status status = penstock_rules_open(rules, penstock_rules_store(other), error);
    if (status == PENSTOCK_OK)
        rules->borrows_store = true;
    return status;
}

static const char *field_that_needs_a_restart(const penstock_rules *rules,
                                              const struct ruleset *ruleset)
{
    const struct ruleset_extension *extension = rules->load_options.extension;
    if (!rules->has_own_store_url && strcmp(rules->store_url, ruleset->store) != 0)
        return "store";
    return extension ? extension->field_that_needs_a_restart(ruleset_in_force(rules), ruleset)
                     : NULL;
}

static struct rules_version *load_next_version(penstock_rules *rules, penstock_error *error)
{
    struct load_options how = rules->load_options;
    how.in_force = ruleset_in_force(rules);
    if (rules->file_copies.mode == COPIES_REPLAYING)
        how.in_force = NULL; /* Another worker has accepted these files. */
    watch_clear(&rules->watch);
    struct ruleset *ruleset = ruleset_load(&how, error);
    struct rules_version *version = ruleset ? version_new(rules, ruleset, error) : NULL;
    if (!version)
        return NULL;
    const char *field = field_that_needs_a_restart(rules, ruleset);
    if (field)
        pk_fail(error, PENSTOCK_INVALID, "a change of %s needs a restart", field);
    else if (!rules->limiter_options.store ||
             open_limiters(ruleset, ruleset_in_force(rules), rules->limiter_options, error))
        return version;
    version_free(version);
    return NULL;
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

/* It keeps a reference to the old rules to the end, so that it is seldom a request that has to free
 * them. */
static bool reload(penstock_rules *rules, penstock_error *error)
{
    file_copies_begin_load(&rules->file_copies);
    struct rules_version *version = load_next_version(rules, error);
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
    log_warnings(rules, version->ruleset);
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

const char *penstock_rules_store_url(const penstock_rules *rules)
{
    return rules ? rules->store_url : NULL;
}

unsigned penstock_rules_flags(penstock_rules *rules)
{
    if (!rules)
        return 0;
    struct version_reference reference = rules_acquire(rules, NULL);
    const struct ruleset *ruleset = reference.version->ruleset;
    unsigned flags = (ruleset->names_proxies ? PENSTOCK_RULES_NAME_PROXIES : 0) |
                     (ruleset->watch ? PENSTOCK_RULES_WATCH : 0);
    rules_release(rules, reference, NULL);
    return flags;
}

static penstock_status check_names_apart(const struct ruleset *ruleset, const struct ruleset *other,
                                         penstock_error *error)
{
    for (size_t i = 0; ruleset->path && other->path && i < ruleset->rule_count; i++) {
        const struct rule *rule = &ruleset->rules[i];
        const struct rule *namesake = ruleset_find(other, text_of(rule->name));
        if (namesake)
            return pk_report(
                error, PENSTOCK_INVALID,
                "%s:%u: rule %s would share its counts with the one at %s:%u, which has "
                "the same name and store; rename one",
                ruleset->path, rule->line, rule->name, other->path, namesake->line);
    }
    return PENSTOCK_OK;
}

/* Names are compared first, since comparing two stores may look at the disk. */
penstock_status penstock_rules_check_conflicts(penstock_rules *rules, penstock_rules *other,
                                               penstock_error *error)
{
    if (!rules || !other)
        return pk_report(error, PENSTOCK_INVALID, "the rules are NULL");
    penstock_error cause;
    struct version_reference ours = rules_acquire(rules, NULL), theirs = rules_acquire(other, NULL);
    bool are_apart =
        check_names_apart(ours.version->ruleset, theirs.version->ruleset, &cause) == PENSTOCK_OK ||
        !text_equal(text_of(rules->limiter_options.name), text_of(other->limiter_options.name)) ||
        !store_urls_match(rules->store_url, other->store_url);
    rules_release(other, theirs, NULL);
    rules_release(rules, ours, NULL);
    return pk_report_outcome(are_apart, &cause, error);
}

void penstock_rules_close(penstock_rules *rules)
{
    if (!rules)
        return;
    deferred_bans_free(&rules->deferred_bans);
    if (rules->limiter_options.store && !rules->has_private_store)
        recorder_flush(rules);
    recorder_free(&rules->recorder);
    grant_poller_free(&rules->grant_poller);
    rules_publish(rules, NULL);
    for (struct shard *shard = rules->shards; shard < rules->shards + rules->shard_count; shard++) {
        for (penstock_transaction *idle; (idle = shard->idle_transactions);) {
            shard->idle_transactions = idle->next_idle;
            transaction_free(idle);
        }
        array_free(&shard->new_bans.listed);
        pthread_mutex_destroy(&shard->grants.mutex);
        pthread_mutex_destroy(&shard->mutex);
    }
    penstock_store_close(rules->limiter_options.store);
    rules_log_close(&rules->log);
    counters_by_name_free(&rules->counters_by_name, rules->shard_count);
    watch_clear(&rules->watch);
    file_copies_free(&rules->file_copies);
    pthread_mutex_destroy(&rules->renewals.mutex);
    hold_counts_destroy(&rules->holds);
    pthread_mutex_destroy(&rules->tick_mutex);
    pthread_mutex_destroy(&rules->reload_mutex);
    for (size_t i = 0; i < rules->copies.count; i++)
        free(rules->copies.items[i]);
    array_free(&rules->copies);
    free(rules);
}
