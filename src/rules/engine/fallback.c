/* Adding the bills that were counted in a default store's fallback to its state file. */
#include "rules/engine/state.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"

enum {
    FOLDER_LOCK_TRIES = 500 /* 10 ms apart */
};

/* Each period's total is added together with a receipt, which names the fallback. So a merge can be
 * repeated, after a kill or while the fallback is still in use, and adds only what is new. */
struct merge {
    const struct ruleset *ruleset;
    penstock_options options; /* with the fallback as their store */
    bool only_compares;
    const struct rule *rule;
    uint64_t source;  /* the fallback's number in receipts */
    uint64_t metered; /* the sum of all that has been read */
    uint64_t periods; /* that the file lacked */
    penstock_status status;
};

static const struct rule_limit *quota_of_kind(const struct rule *rule, uint32_t kind)
{
    for (const struct plan *plan = rule->plans; plan < rule->plans + rule->plan_count; plan++)
        if (period_kind_of(rule, &plan->metered->limit) == kind)
            return plan->metered;
    return NULL;
}

static void charge_quota(const struct rule *rule, const penstock_usage *usage, uint64_t cost)
{
    const struct rule_limit *quota = quota_of_kind(rule, usage->period.kind);
    if (!quota || !cost || usage->period.end_ns <= (int64_t)wall_clock_ns())
        return;
    penstock_check check = {quota->limiter,
                            usage->key,
                            usage->key_size,
                            .cost = cost,
                            .flags = quota->check_flags,
                            .billing_day =
                                billing_day_for(&quota->limit, (uint64_t)usage->period.end_ns)};
    penstock_check_set_count(&check, UNBOUNDED_COUNT);
    penstock_check checks[] = {check, check};
    checks[1].limiter = quota->settled;
    penstock_decide(PENSTOCK_CHARGE, checks, quota->settled ? 2 : 1, PENSTOCK_NOW, NULL, NULL);
}

static bool read_period(const struct rule *rule, penstock_key key, penstock_period *period)
{
    penstock_usage query = {key.bytes, key.size, .period = *period, .keeps_limit = true,
                            .must_be_known = true};
    penstock_reading reading;
    bool is_known = penstock_meter_add(rule->meter, &query, &reading) == PENSTOCK_OK;
    *period = is_known ? reading.period : *period;
    return is_known;
}

static void merge_period(struct merge *merge, penstock_key key, const penstock_period *period)
{
    const struct rule *rule = merge->rule;
    penstock_period receipt = period_annex(*period, ANNEX_RECEIPT), known = receipt;
    bool is_annex = period->kind & KIND_ANNEX;
    uint64_t added =
        read_period(rule, key, &known) && known.limit == merge->source ? known.used : 0;
    merge->metered += period->used;
    merge->periods += added != period->used && !is_annex;
    if (added == period->used || merge->only_compares)
        return;
    penstock_usage usage = {key.bytes,
                            key.size,
                            .time_ns = period->start_ns,
                            .period = *period,
                            .keeps_limit = is_annex,
                            .flags = rule->is_billed ? PENSTOCK_CHECK_PROTECTED : 0};
    known = *period;
    if (!is_annex && rule->is_billed && read_period(rule, key, &known) &&
        known.limit != period->limit)
        meter_mark_changed(NULL, rule, usage);
    receipt.limit = merge->source;
    usage.receipt = &receipt;
    usage.amount = (int64_t)period->used;
    penstock_status status = penstock_meter_add(rule->meter, &usage, NULL);
    if (status != PENSTOCK_OK)
        merge->status = status;
    else
        charge_quota(rule, &usage, sub_floored(period->used, added));
}

static void merge_account(void *merge, const penstock_account *account)
{
    for (size_t i = 0; i < account->period_count; i++)
        merge_period(merge, account->key, &account->periods[i]);
}

static bool merge_meter(struct merge *merge, penstock_error *error)
{
    penstock_meter *meter = rule_meter_open(merge->rule, merge->options, error);
    penstock_meter_query query = {.visit = merge_account, .context = merge};
    bool ok = meter && penstock_meter_list(meter, &query, error) == PENSTOCK_OK;
    penstock_meter_close(meter);
    return ok && (merge->status == PENSTOCK_OK || pk_fail_plainly(error, merge->status));
}

/* An event that the log has twice is read once. */
static bool merge_events(penstock_store *store, penstock_store *fallback, penstock_error *error)
{
    struct buffer events = {0};
    bool ok = events_backup(fallback, &events, error) &&
              events_restore(store, buffer_text(&events), error);
    buffer_free(&events);
    return ok;
}

static bool merge_run(struct merge *merge, const char *url, penstock_error *error)
{
    const struct ruleset *ruleset = merge->ruleset;
    penstock_store *store = merge->options.store;
    uint64_t secret[2];
    merge->options.store = store_open(
        url, (struct store_options){.use = STORE_FOR_OPERATOR, .must_exist = true}, error);
    penstock_store_secret(merge->options.store, secret);
    merge->source = siphash((struct hash_key){secret[0], secret[1]}, "", 0) % UNBOUNDED_COUNT;
    bool ok = merge->options.store;
    for (merge->rule = ruleset->rules; ok && merge->rule < ruleset->rules + ruleset->rule_count;
         merge->rule++)
        ok = !merge->rule->meter || (merge->only_compares && !merge->rule->is_billed) ||
             merge_meter(merge, error);
    ok = ok && (merge->only_compares || !merge->metered ||
                (merge_events(store, merge->options.store, error) &&
                 penstock_store_sync(store, error) == PENSTOCK_OK));
    penstock_store_close(merge->options.store);
    return ok;
}

static bool has_content(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && status.st_size;
}

/* False if this user has no fallback of that store. */
static bool find_fallback(const struct storage *storage, char folder[PATH_MAX], char path[PATH_MAX])
{
    struct buffer name = {0};
    fallback_folder_of(&name, geteuid(), storage->default_name);
    snprintf(folder, PATH_MAX, "%s", buffer_string(&name));
    snprintf(path, PATH_MAX, "%s/%s", buffer_string(&name), storage->default_name);
    buffer_free(&name);
    return fallback_folder_is_private(folder, geteuid()) && has_content(path);
}

/* One process merges at a time, so that an older total never follows a newer one. */
static bool lock_folder(int fd)
{
    for (int tries = 0; flock(fd, LOCK_EX | LOCK_NB) != 0; tries++) {
        if (errno != EWOULDBLOCK || tries == FOLDER_LOCK_TRIES)
            return false;
        nanosleep(&(struct timespec){.tv_nsec = 10 * PENSTOCK_MILLISECOND}, NULL);
    }
    return true;
}

void fallback_merge(const struct storage *storage, const struct ruleset *ruleset,
                    penstock_options options, const struct rules_log *log)
{
    char folder[PATH_MAX], path[PATH_MAX];
    if (!storage->default_name || storage->fallback_cause.status ||
        !(ruleset_is_billed(ruleset) || ruleset_has_alerts(ruleset)) ||
        !find_fallback(storage, folder, path))
        return;
    struct merge merge = {ruleset, .options = options};
    struct buffer url = {0};
    penstock_error error;
    store_url_of_file(&url, text_of(path));
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    bool ok = lock_folder(fd)
                  ? merge_run(&merge, buffer_string(&url), &error)
                  : pk_fail(&error, PENSTOCK_UNAVAILABLE, "another process is still adding it");
    if (ok && merge.periods)
        rules_log(log, PENSTOCK_LOG_NOTICE, "added %llu period%s of usage from %s",
                  (unsigned long long)merge.periods, merge.periods == 1 ? "" : "s", path);
    if (!ok && has_content(path))
        rules_log(log, PENSTOCK_LOG_ERROR, "the bills lack the usage in %s: %s", path,
                  error.message);
    if (ok && penstock_store_remove_if_copied(buffer_string(&url), merge.metered)) {
        default_store_remove_side_files(path);
        rmdir(folder);
    }
    if (fd >= 0) {
        flock(fd, LOCK_UN); /* A child that another thread has forked would keep the lock. */
        close(fd);
    }
    buffer_free(&url);
}

bool fallback_check_merged(const char *path, const struct ruleset *ruleset,
                           penstock_options options, penstock_error *error)
{
    struct merge merge = {ruleset, options, .only_compares = true};
    struct buffer url = {0};
    store_url_of_file(&url, text_of(path));
    bool ok = merge_run(&merge, buffer_string(&url), error) || !has_content(path);
    buffer_free(&url);
    return ok && (!merge.periods ||
                  pk_fail(error, PENSTOCK_UNAVAILABLE,
                          "part of the usage is still in %s; restart what uses these rules, and it "
                          "is added to the state file",
                          path));
}

bool fallback_check_alone(const char *file_path, penstock_error *error)
{
    struct stat status;
    return (lstat(file_path, &status) == 0 ? !status.st_size : errno != EACCES) ||
           pk_fail(error, PENSTOCK_UNAVAILABLE,
                   "earlier usage may be in %s, which could not be used; put that right and "
                   "restart, and the usage since then is added to it",
                   pk_quote(file_path).text);
}

bool rules_check_bills(penstock_rules *rules, const struct ruleset *ruleset, penstock_error *error)
{
    const struct storage *storage = &rules->storage;
    char folder[PATH_MAX], path[PATH_MAX];
    if (!storage->default_name || !ruleset_is_billed(ruleset))
        return true;
    if (!storage->fallback_cause.status)
        return !find_fallback(storage, folder, path) ||
               fallback_check_merged(path, ruleset, rules->limiter_options, error);
    return !storage->folder || !penstock_store_url_path(storage->url, path, sizeof path) ||
           fallback_check_alone(path, error);
}
