/* The engine's store: choosing it, opening it or its fallback, sizing it and looking after it. */
#include "rules/engine/state.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

/* ---- Choosing -------------------------------------------------------------------------------- */

static void add_file_url(struct buffer *url, const char *folder, const char *name)
{
    store_url_of_file(url, text_of(folder));
    buffer_printf(url, "/%s", name);
}

static void inherit(struct storage *storage, const penstock_rules *previous)
{
    if (!penstock_rules_store(previous) || strcmp(previous->storage.url, storage->url) != 0)
        return;
    storage->is_announced = !previous->storage.fallback_cause.status;
    if (previous->storage.has_unnamed_fallback)
        storage->earlier_fallback = penstock_store_retain(penstock_rules_store(previous));
}

bool storage_choose(struct storage *storage, const struct ruleset *ruleset,
                    const penstock_rules_options *options, penstock_error *error)
{
    struct buffer folder = {0}, url = {0};
    const char *name = options->store ? NULL : ruleset->default_store;
    bool has_folder =
        state_folder_choose(&folder, options->system_prefix, &storage->folder_failure);
    if (name && !has_folder)
        fallback_folder_of(&folder, geteuid(), name);
    if (name)
        add_file_url(&url, buffer_string(&folder), name);
    else
        buffer_add(&url, text_of(options->store ? options->store : ruleset->store));
    storage->url = strdup(buffer_string(&url));
    storage->folder = has_folder ? strdup(buffer_string(&folder)) : NULL;
    storage->default_name = name ? strdup(name) : NULL;
    storage->is_overridden = options->store;
    /* Workers that give up root's rights must still see whether the file is in its place. */
    storage->folder_mode = options->system_prefix ? 0755 : 0700;
    bool ok = !folder.failed && !url.failed && storage->url && (storage->folder || !has_folder) &&
              (storage->default_name || !name);
    buffer_free(&folder);
    buffer_free(&url);
    if (!ok)
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    storage->size_bytes = store_url_size(storage->url);
    inherit(storage, options->previous);
    return true;
}

const char *storage_changed_field(const struct storage *storage, const struct ruleset *ruleset)
{
    if (storage->is_overridden)
        return NULL;
    if (storage->default_name && ruleset->default_store)
        return strcmp(storage->default_name, ruleset->default_store) == 0 ? NULL : "name";
    const char *url = ruleset->store;
    bool is_same =
        !ruleset->default_store &&
        (strcmp(storage->url, url) == 0 || (penstock_store_url_kind(url) != PENSTOCK_STORE_OTHER &&
                                            store_urls_match(storage->url, url)));
    return is_same ? NULL : "store";
}

/* ---- Opening --------------------------------------------------------------------------------- */

/* Logs where the counts are, once it has worked. */
static penstock_store *open_file_in(const char *folder, const struct storage *storage,
                                    const struct rules_log *log, penstock_error *error)
{
    struct buffer path = {0}, url = {0};
    penstock_store *store = NULL;
    struct stat status;
    buffer_printf(&path, "%s/%s", folder, storage->default_name);
    add_file_url(&url, folder, storage->default_name);
    bool was_empty = lstat(buffer_string(&path), &status) != 0 || !status.st_size;
    if (path.failed || url.failed)
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    else if (state_folder_make(folder, storage->folder_mode, error) &&
             default_store_create(folder, buffer_string(&path), error))
        store = penstock_store_open(buffer_string(&url), error);
    /* The flag stays set if this process opens the store again. */
    bool is_new = was_empty && penstock_store_flags(store) & PENSTOCK_STORE_IS_NEW;
    buffer_clear(&url);
    buffer_add_printable(&url, buffer_text(&path));
    if (store && (!storage->is_announced || is_new))
        rules_log(log, PENSTOCK_LOG_NOTICE, "counts are kept in %s (%s store)", buffer_string(&url),
                  is_new ? "new" : "existing");
    buffer_free(&path);
    buffer_free(&url);
    return store;
}

static penstock_store *open_named_fallback(const struct storage *storage,
                                           const struct rules_log *log, penstock_error *error)
{
    struct buffer name = {0};
    penstock_store *store = NULL;
    fallback_folder_of(&name, geteuid(), storage->default_name);
    const char *folder = buffer_string(&name);
    if (mkdir(folder, 0700) != 0 && errno != EEXIST)
        pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot create %s: %s", pk_quote(folder).text,
                pk_errno_text(errno));
    else if (!fallback_folder_is_private(folder, geteuid()))
        pk_fail(error, PENSTOCK_UNAVAILABLE, "%s is refused, since it is not this user's alone",
                pk_quote(folder).text);
    else
        store = open_file_in(folder, storage, log, error);
    buffer_free(&name);
    return store;
}

static penstock_store *open_fallback(struct storage *storage, const penstock_error *cause,
                                     const struct rules_log *log, penstock_error *error)
{
    penstock_status status =
        cause->status == PENSTOCK_DAMAGED ? PENSTOCK_DAMAGED : PENSTOCK_UNAVAILABLE;
    penstock_error second;
    storage->is_announced = false;
    penstock_store *store = open_named_fallback(storage, log, &second);
    if (store) {
        pk_fail(&storage->fallback_cause, status,
                "counts are kept in shared memory until this is put right and Penstock is "
                "restarted: %s",
                cause->message);
        return store;
    }
    storage->has_unnamed_fallback = true;
    pk_fail(&storage->fallback_cause, status,
            "counts are kept in memory that only forked workers share: %s; also, %s",
            cause->message, second.message);
    rules_log(log, PENSTOCK_LOG_NOTICE, "counts are kept in memory (%s store)",
              storage->earlier_fallback ? "existing" : "new");
    store = storage->earlier_fallback ? penstock_store_retain(storage->earlier_fallback)
                                      : penstock_store_open_shared(0, NULL);
    return store ? store : penstock_store_open("memory:", error);
}

static penstock_store *open_default(struct storage *storage, const struct rules_log *log,
                                    penstock_error *error)
{
    penstock_error cause = storage->folder_failure;
    storage->fallback_cause.status = PENSTOCK_OK;
    penstock_store *store =
        storage->folder ? open_file_in(storage->folder, storage, log, &cause) : NULL;
    if (!store)
        store = open_fallback(storage, &cause, log, error);
    default_stores_sweep(storage);
    return store;
}

penstock_store *storage_open(struct storage *storage, const struct rules_log *log,
                             penstock_error *error)
{
    if (storage->default_name)
        return open_default(storage, log, error);
    struct store_options options = {.use = STORE_FOR_SERVER};
    if (penstock_store_url_kind(storage->url) == PENSTOCK_STORE_OTHER && storage->folder &&
        state_folder_make(storage->folder, storage->folder_mode, NULL) &&
        !folder_is_on_network(storage->folder))
        options.local_folder = storage->folder;
    return store_open(storage->url, options, error);
}

bool storage_path_for_caps(const struct storage *storage, struct buffer *path)
{
    char file[PATH_MAX], resolved[PATH_MAX];
    if (storage->has_unnamed_fallback)
        return false;
    if (storage->fallback_cause.status != PENSTOCK_OK) {
        fallback_folder_of(path, geteuid(), storage->default_name);
        buffer_printf(path, "/%s", storage->default_name);
    } else if (penstock_store_url_path(storage->url, file, sizeof file)) {
        buffer_add(path, text_of(realpath(file, resolved) ? resolved : file));
    } else if (penstock_store_url_kind(storage->url) == PENSTOCK_STORE_OTHER && storage->folder) {
        buffer_printf(path, "%s/redis-%016" PRIx64, storage->folder,
                      siphash((struct hash_key){0}, storage->url, strlen(storage->url)));
    }
    return path->size;
}

/* A file keeps its ceiling if the URL gives none, as it does when it is opened. */
bool storage_resize(struct storage *storage, penstock_store *store, const struct ruleset *ruleset,
                    penstock_error *error)
{
    uint64_t size_bytes = store_url_size(ruleset->store);
    if (storage->is_overridden || size_bytes == storage->size_bytes)
        return true;
    bool has_new_ceiling = size_bytes || store_is_private(ruleset->store);
    if (has_new_ceiling && !penstock_store_is_remote(store) &&
        penstock_store_set_size(store, size_bytes, error) != PENSTOCK_OK)
        return false;
    storage->size_bytes = size_bytes;
    return true;
}

void storage_close(struct storage *storage, penstock_store *store)
{
    disk_sync_finish(&storage->sync);
    if (store)
        penstock_store_sync(store, NULL);
    penstock_store_close(storage->earlier_fallback);
    free(storage->url);
    free(storage->folder);
    free(storage->default_name);
}

/* ---- Getting a state file to the disk, on a thread that no request waits for ----------------- */

static void *run_sync(void *context)
{
    struct disk_sync *sync = context;
    sync->has_failed = penstock_store_sync(sync->store, &sync->failure) != PENSTOCK_OK;
    sync->is_done = true;
    return NULL;
}

/* A thread that a parent had started does not exist in its child. */
void disk_sync_finish(struct disk_sync *sync)
{
    if (sync->process == getpid())
        pthread_join(sync->thread, NULL);
    sync->process = 0;
}

/* The thread blocks every signal, since those are the host's. */
static void start_sync(struct disk_sync *sync, penstock_store *store)
{
    sigset_t all, usual;
    *sync = (struct disk_sync){.store = store};
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    bool has_thread = pthread_create(&sync->thread, NULL, run_sync, sync) == 0;
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    if (has_thread)
        sync->process = getpid();
    else
        run_sync(sync);
}

void disk_sync_step(struct disk_sync *sync, penstock_store *store, const struct rules_log *log)
{
    if (sync->process == getpid() && !sync->is_done)
        return;
    disk_sync_finish(sync);
    if (sync->has_failed && rules_log_may_warn(log, TEXT("sync")))
        rules_log(log, PENSTOCK_LOG_ERROR, "a power cut would lose recent counts: %s",
                  sync->failure.message);
    sync->has_failed = false;
    if (penstock_store_needs_sync(store))
        start_sync(sync, store);
}

/* ---- Health ---------------------------------------------------------------------------------- */

const struct health_cause health_causes[] = {
    {PENSTOCK_UNAVAILABLE, "unavailable"}, {PENSTOCK_INVALID, "misconfigured"},
    {PENSTOCK_DAMAGED, "damaged"},         {PENSTOCK_FULL, "full"},
    {PENSTOCK_WRONG_CLOCK, "wrong_clock"},
};

void health_read(const penstock_rules *rules, struct health_report *report)
{
    penstock_error problems[PENSTOCK_PROBLEMS_MAX + 1];
    report->count = penstock_store_problems(penstock_rules_store(rules), problems);
    if (rules->storage.fallback_cause.status != PENSTOCK_OK)
        problems[report->count++] = rules->storage.fallback_cause;
    for (size_t cause = 0; cause < HEALTH_CAUSES; cause++) {
        report->problems[cause].status = PENSTOCK_OK;
        for (size_t i = 0; i < report->count; i++)
            if (problems[i].status == health_causes[cause].status)
                report->problems[cause] = problems[i];
    }
}

/* Two messages that differ only in their figures tell of the same problem. */
static uint64_t hash_of_words(const char *message)
{
    char words[sizeof(penstock_error)];
    size_t size = 0;
    for (; *message; message++)
        if (*message < '0' || *message > '9')
            words[size++] = *message;
    return siphash((struct hash_key){0}, words, size) | 1;
}

void health_log_changes(penstock_rules *rules)
{
    struct health_log *state = &rules->health_log;
    const struct rules_log *log = &rules->log;
    struct health_report report;
    bool one_ended = false;
    health_read(rules, &report);
    for (size_t cause = 0; cause < HEALTH_CAUSES; cause++) {
        const penstock_error *problem = &report.problems[cause];
        const char *name = health_causes[cause].name;
        uint64_t logged = state->logged[cause];
        uint64_t hash = problem->status == PENSTOCK_OK ? 0 : hash_of_words(problem->message);
        /* A cause whose message goes back and forth has each logged once a minute. */
        struct text topic = {(const char *)&hash, sizeof hash};
        bool is_news = hash && hash != logged && (rules_log_may_warn(log, topic) || !logged);
        if (is_news)
            rules_log(log, PENSTOCK_LOG_ERROR, "store degraded: %s (cause=%s)", problem->message,
                      name);
        if (logged && !hash && report.count)
            rules_log(log, PENSTOCK_LOG_NOTICE, "store problem ended, others remain (cause=%s)",
                      name);
        one_ended = one_ended || (logged && !hash);
        if (is_news || !hash)
            state->logged[cause] = hash;
    }
    if (one_ended && !report.count)
        rules_log(log, PENSTOCK_LOG_NOTICE, "store recovered");
}
