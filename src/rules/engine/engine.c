/* Making, opening and closing a penstock_rules, and its tick. */
#include "rules/engine/state.h"

#include <errno.h>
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
    pthread_mutex_init(&rules->names.mutex, NULL);
    pthread_mutex_init(&rules->events.mutex, NULL);
    pthread_mutex_init(&rules->meters.mutex, NULL);
    hold_counts_init(&rules->holds);

    rules->load_options = *how;
    rules->shared_metrics = options->shared_metrics;
    rules->load_options.watch = &rules->watch;
    rules->load_options.copies = options->is_prefork ? &rules->file_copies : NULL;
    rules->load_options.name_by_limit_text = options->name_by_limit_text;
    rules->load_options.has_own_clock = options->clock;
    rules->load_options.declare_variable = options->declare_variable;
    rules->load_options.variable_context = options->variable_context;
    rules->load_options.path = keep_string(rules, how->path);
    rules->load_options.app_name = keep_string(rules, how->app_name);
    rules->load_options.rule_name = keep_string(rules, options->rule_name);
    rules->load_options.limits = keep(rules, how->limits, how->limit_count * sizeof *how->limits);
    rules->limiter_options = (penstock_options){.name = keep_string(rules, options->name_prefix),
                                                .clock = options->clock,
                                                .clock_context = options->clock_context};
    return rules;
}

/* The rules file stays as it is, so its variables and its store do too. A worker may lack the
 * environment that the store's URL came from. */
static bool prepare_for_workers(penstock_rules *rules, penstock_error *error)
{
    rules->load_options.declare_variable = NULL;
    rules->storage.is_overridden = true;
    if (!ruleset_in_force(rules)->watch || file_copies_share(&rules->file_copies))
        return true;
    return pk_fail(error, PENSTOCK_NO_MEMORY, "no shared memory for watch: %s",
                   pk_errno_text(errno));
}

static bool set_up(penstock_rules *rules, const penstock_rules_options *options,
                   penstock_error *error)
{
    if (rules->copies.failed)
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    if (!rules_log_open(&rules->log, options->log, options->log_context, error) ||
        !rules_load_first_version(rules, options->previous, error) ||
        !storage_choose(&rules->storage, ruleset_in_force(rules), options, error))
        return false;
    rules->keeps_names = rules->storage.default_name && rules->load_options.has_page;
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
    if (rules && set_up(rules, options, error))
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

penstock_rules *penstock_rules_for_app(const char *name, const penstock_rules_options *options,
                                       penstock_error *error)
{
    return rules_new(&(struct load_options){.app_name = name ? name : "", .is_in_host = true},
                     options, error);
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
    struct auto_bounds bounds = {0, 0};
    for (size_t i = 0; i < count; i++)
        if (!bounds.max && limit_is_auto(text_of(limits[i]))
                ? !auto_bounds_parse(limits[i], &bounds, error)
                : !limit_list_add(&list, limits[i], error))
            return NULL;
    return rules_new(&(struct load_options){.limits = list.limits,
                                            .limit_count = list.count,
                                            .auto_bounds = bounds},
                     options, error);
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
    options.store = given ? given : storage_open(&rules->storage, &rules->log, error);
    if (options.store && ruleset_open_after(ruleset_in_force(rules), NULL, options, error) &&
        auto_caps_open(rules, options.store, ruleset_in_force(rules), error) &&
        open_topics(rules, options.store, error)) {
        if (!given)
            fallback_merge(&rules->storage, ruleset_in_force(rules), options, &rules->log);
        pthread_mutex_lock(&rules->tick_mutex);
        rules->limiter_options.store = penstock_store_retain(options.store);
        rules->has_private_store = !given && store_is_private(rules->storage.url);
        if (rules->load_options.copies)
            events_open(rules, options.store);
        if (rules->storage.fallback_cause.status != PENSTOCK_OK)
            health_log_changes(rules);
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

const char *penstock_rules_store_url(const penstock_rules *rules)
{
    return rules ? rules->storage.url : NULL;
}

unsigned penstock_rules_flags(penstock_rules *rules)
{
    if (!rules)
        return 0;
    struct version_reference reference = rules_acquire(rules, NULL);
    const struct ruleset *ruleset = reference.version->ruleset;
    unsigned flags = (ruleset->names_proxies ? PENSTOCK_RULES_NAME_PROXIES : 0) |
                     (ruleset->watch ? PENSTOCK_RULES_WATCH : 0) |
                     (ruleset->reads_bodies ? PENSTOCK_RULES_READ_BODIES : 0) |
                     (ruleset->has_auto ? PENSTOCK_RULES_AUTO : 0) |
                     (rules->storage.default_name ? PENSTOCK_RULES_DEFAULT_STORE : 0);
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
        !store_urls_match(rules->storage.url, other->storage.url);
    rules_release(other, theirs, NULL);
    rules_release(rules, ours, NULL);
    return pk_report_outcome(are_apart, &cause, error);
}

void penstock_rules_close(penstock_rules *rules)
{
    if (!rules)
        return;
    deferred_bans_free(&rules->deferred_bans);
    if (rules->limiter_options.store && !rules->has_private_store) {
        meters_flush(rules);
        events_flush(rules);
        recorder_flush(rules);
        route_lister_flush(rules);
    }
    penstock_topic_close(rules->route_lister.writer.topic);
    route_list_free(&rules->routes);
    meter_watch_free(&rules->meters);
    events_free(&rules->events);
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
    storage_close(&rules->storage, rules->borrows_store ? NULL : rules->limiter_options.store);
    penstock_store_close(rules->limiter_options.store);
    client_names_free(&rules->names);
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

/* ---- Periodic work ----------------------------------------------------------------------------
 */

static uint64_t renew_leases(penstock_rules *rules)
{
    struct version_reference reference = rules_acquire(rules, NULL);
    uint64_t lease_ns = (uint64_t)reference.version->ruleset->shortest_lease_ns;
    rules_release(rules, reference, NULL);
    return renewals_run(rules, lease_ns);
}

/* A process that also watches the webhook looks for grants a little less often, so that it still
 * sends Redis at most one command a second. */
static uint64_t poll_grants(penstock_rules *rules)
{
    uint64_t due_ns = rules->grant_poller.due_ns, wait_ns = grant_poller_step(rules, false);
    if (rules->events.is_watching && rules->grant_poller.due_ns != due_ns &&
        penstock_store_is_remote(penstock_rules_store(rules)))
        rules->grant_poller.due_ns += TOPIC_INTERVAL_NS / 8;
    return wait_ns;
}

int penstock_rules_tick(penstock_rules *rules)
{
    uint64_t wait_ns = rules ? min_u64(renew_leases(rules), PENSTOCK_SECOND) : PENSTOCK_SECOND;
    if (rules && penstock_rules_store(rules) && pthread_mutex_trylock(&rules->tick_mutex) == 0) {
        if (!rules->borrows_store) {
            health_log_changes(rules);
            disk_sync_step(&rules->storage.sync, penstock_rules_store(rules), &rules->log);
        }
        wait_ns = min_u64(wait_ns, poll_grants(rules));
        wait_ns = min_u64(wait_ns, deferred_bans_step(rules));
        if (!rules->has_private_store) /* before the record can name a new route */
            wait_ns = min_u64(wait_ns, route_lister_step(rules, false));
        wait_ns = min_u64(wait_ns, recorder_step(rules));
        auto_caps_tick(rules);
        wait_ns = min_u64(wait_ns, meters_step(rules));
        wait_ns = min_u64(wait_ns, events_step(rules));
        shared_metrics_report(rules);
        pthread_mutex_unlock(&rules->tick_mutex);
    }
    return (int)div_up(max_u64(wait_ns, 1), PENSTOCK_MILLISECOND);
}
