/* The engine's store: choosing it, opening it or its fallback, and sizing it. */
#include "rules/engine/state.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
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
