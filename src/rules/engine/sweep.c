/* Removing the default stores that nobody needs any more. */
#include "rules/engine/state.h"

#include <glob.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    SWEPT_STORES_MAX = 32 /* at one start */
};

static bool may_have_grants(const char *path, const char *url)
{
    char topic_path[PATH_MAX + sizeof GRANTS_TOPIC];
    struct stat status;
    snprintf(topic_path, sizeof topic_path, "%s." GRANTS_TOPIC, path);
    if (lstat(topic_path, &status) != 0 || !status.st_size)
        return false;
    struct grants grants = {0};
    penstock_store *store = store_open(
        url, (struct store_options){.use = STORE_FOR_OPERATOR, .must_exist = true}, NULL);
    bool may_have = !store || !grants_fetch(&grants, store, NULL) || grants.granted.count;
    grants_free(&grants);
    penstock_store_close(store);
    return may_have;
}

static bool may_have_alerts(const char *path)
{
    char topic_path[PATH_MAX + sizeof ALERTS_TOPIC];
    struct stat status;
    snprintf(topic_path, sizeof topic_path, "%s." ALERTS_TOPIC, path);
    return lstat(topic_path, &status) == 0 && status.st_size &&
           time(NULL) - status.st_mtime < ALERT_KEPT_NS / PENSTOCK_SECOND;
}

void default_store_remove_side_files(const char *path)
{
    static const char *const topics[] = {GRANTS_TOPIC, ACTIVITY_TOPIC, ALERTS_TOPIC,
                                         EVENTS_TOPIC, WEBHOOK_TOPIC,  ROUTES_TOPIC};
    struct buffer url = {0};
    for (size_t i = 0; i < COUNT_OF(topics); i++) {
        char topic_path[PATH_MAX + sizeof ACTIVITY_TOPIC];
        snprintf(topic_path, sizeof topic_path, "%s.%s", path, topics[i]);
        unlink(topic_path);
    }
    shared_caps_sweep(path);
    store_url_of_file(&url, text_of(path));
    buffer_add(&url, TEXT(THROTTLE_STORE_SUFFIX));
    if (!url.failed)
        penstock_store_remove_if_expired(buffer_string(&url));
    buffer_free(&url);
}

static bool remove_if_expired(const char *path)
{
    struct buffer url = {0};
    struct stat status;
    store_url_of_file(&url, text_of(path));
    bool is_removed = lstat(path, &status) == 0 && S_ISREG(status.st_mode) &&
                      status.st_uid == geteuid() && !url.failed &&
                      !may_have_grants(path, buffer_string(&url)) && !may_have_alerts(path) &&
                      penstock_store_remove_if_expired(buffer_string(&url));
    if (is_removed)
        default_store_remove_side_files(path);
    buffer_free(&url);
    return is_removed;
}

static void sweep_fallback(char *path)
{
    char *slash = strrchr(path, '/');
    *slash = '\0';
    bool is_ours = fallback_folder_is_private(path, geteuid());
    *slash = '/';
    if (is_ours && remove_if_expired(path)) {
        *slash = '\0';
        rmdir(path);
    }
}

/* Each start looks at some of the stores, so that thousands of them do not hold it up. */
void default_stores_sweep(const struct storage *storage)
{
    struct buffer in_folder = {0}, fallbacks = {0};
    glob_t found = {0};
    bool has_fallen_back = storage->fallback_cause.status;
    if (!has_fallen_back) {
        store_pattern_in(&in_folder, storage->folder, DEFAULT_STORE_PATTERN);
        glob(buffer_string(&in_folder), GLOB_NOSORT, NULL, &found);
    }
    size_t file_count = found.gl_pathc, first = (size_t)(clock_ns() / 1000);
    fallback_folder_of(&fallbacks, geteuid(), has_fallen_back ? "*" : storage->default_name);
    buffer_add(&fallbacks, TEXT("/" DEFAULT_STORE_PATTERN));
    glob(buffer_string(&fallbacks), GLOB_NOSORT | (file_count ? GLOB_APPEND : 0), NULL, &found);
    for (size_t i = 0; i < min_u64(found.gl_pathc, SWEPT_STORES_MAX); i++) {
        size_t number = (first + i) % found.gl_pathc;
        char *path = found.gl_pathv[number];
        bool is_fallback = number >= file_count;
        if (is_fallback == has_fallen_back &&
            !strcmp(strrchr(path, '/') + 1, storage->default_name))
            continue;
        if (is_fallback)
            sweep_fallback(path);
        else
            remove_if_expired(path);
    }
    globfree(&found);
    buffer_free(&in_folder);
    buffer_free(&fallbacks);
}
