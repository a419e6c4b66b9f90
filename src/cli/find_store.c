/* The store that a command works on. A rules file's default store may be another user's. */
#include "cli/cli.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <penstock-redis.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "rules/engine/engine.h"

struct found_file {
    char *path;
    dev_t device;
    ino_t inode;
};

typedef ARRAY_OF(struct found_file) file_array;

struct search {
    const char *name; /* of the store's file */
    file_array files, fallbacks;
    struct buffer tried, pattern, other_name;
    struct buffer unusable; /* the file that a fallback stands in for, if one is known */
};

static void add_file(file_array *files, const char *path)
{
    struct stat status;
    if (lstat(path, &status) != 0 || !S_ISREG(status.st_mode) || !status.st_size)
        return;
    for (size_t i = 0; i < files->count; i++)
        if (files->items[i].device == status.st_dev && files->items[i].inode == status.st_ino)
            return;
    char *copy = array_reserve(files, 1) ? strdup(path) : NULL;
    if (copy)
        files->items[files->count++] = (struct found_file){copy, status.st_dev, status.st_ino};
    files->failed |= !copy;
}

static void note_place(struct search *search, const char *place)
{
    buffer_add(&search->tried, TEXT("\n  "));
    buffer_add_printable(&search->tried, text_of(place));
}

static void try_folder(struct search *search, struct text folder, const char *below)
{
    buffer_clear(&search->pattern);
    buffer_printf(&search->pattern, "%.*s%s/%s", (int)folder.size, folder.bytes, below,
                  search->name);
    add_file(&search->files, buffer_string(&search->pattern));
}

static void try_pattern(struct search *search, const char *folders, file_array *files)
{
    glob_t found = {0};
    note_place(search, folders);
    buffer_clear(&search->pattern);
    buffer_printf(&search->pattern, "%s/%s", folders, search->name);
    glob(buffer_string(&search->pattern), 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        add_file(files, found.gl_pathv[i]);
    globfree(&found);
}

static void try_homes(struct search *search)
{
    note_place(search, "~USER" STATE_FOLDER_IN_HOME ", for each user");
    setpwent();
    for (const struct passwd *user; (user = getpwent());)
        try_folder(search, text_of(user->pw_dir), STATE_FOLDER_IN_HOME);
    endpwent();
}

static void try_prefixes(struct search *search, const char *rules_path)
{
    static const char *const usual[] = {"/usr/share/nginx", "/usr/local/nginx", "/etc/nginx"};
    char path[PATH_MAX];
    note_place(search,
               "PREFIX/penstock, for nginx's usual prefixes and each folder above the rules");
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        try_folder(search, text_of(usual[i]), "/penstock");
    if (!realpath(rules_path, path))
        return;
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        try_folder(search, (struct text){path, (size_t)(slash - path)}, "/penstock");
}

/* A program's own environment may name any folder. The files that it has mapped tell which. */
static void try_processes(struct search *search)
{
    glob_t processes = {0};
    char line[PATH_MAX + 128];
    note_place(search, "the files that running programs have open");
    glob("/proc/[1-9]*/maps", GLOB_NOSORT, NULL, &processes);
    for (size_t i = 0; i < processes.gl_pathc; i++) {
        FILE *maps = fopen(processes.gl_pathv[i], "re");
        while (maps && fgets(line, sizeof line, maps)) {
            line[strcspn(line, "\n")] = '\0';
            const char *path = strchr(line, '/');
            if (path && strcmp(strrchr(path, '/') + 1, search->name) == 0 &&
                !text_starts_with(text_of(path), TEXT(FALLBACK_PREFIX)))
                add_file(&search->files, path);
        }
        if (maps)
            fclose(maps);
    }
    globfree(&processes);
}

/* Every process that has a store open holds a lock in its file. */
static bool is_in_use(const char *path)
{
    struct flock lock = {.l_type = F_WRLCK};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    bool is_locked = fd >= 0 && fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    if (fd >= 0)
        close(fd);
    return is_locked;
}

static bool is_genuine_fallback(const struct search *search, const char *path)
{
    struct buffer folder = {0};
    uid_t user = (uid_t)strtoul(path + strlen(FALLBACK_PREFIX), NULL, 10);
    fallback_folder_of(&folder, user, search->name);
    bool is_genuine = text_starts_with(text_of(path), buffer_text(&folder)) &&
                      path[folder.size] == '/' &&
                      fallback_folder_is_private(buffer_string(&folder), user);
    buffer_free(&folder);
    return is_genuine;
}

/* A fallback that is in use stands in for a file that its user could not open. One that is not in
 * use counts only where there is no file. */
static void add_fallbacks(struct search *search)
{
    bool has_files = search->files.count;
    for (size_t i = 0; i < search->fallbacks.count; i++) {
        const char *path = search->fallbacks.items[i].path;
        if (!is_genuine_fallback(search, path) || (has_files && !is_in_use(path)))
            continue;
        struct found_file *file = search->files.items;
        struct stat theirs, ours;
        if (has_files && search->files.count == 1 && !is_in_use(file->path) &&
            lstat(file->path, &theirs) == 0 && lstat(path, &ours) == 0 &&
            theirs.st_uid == ours.st_uid) {
            buffer_clear(&search->unusable);
            buffer_add(&search->unusable, text_of(file->path));
            free(file->path);
            search->files.count = 0;
        }
        add_file(&search->files, path);
    }
}

static void search_for(struct search *search, const char *name, const char *rules_path)
{
    struct buffer folder = {0};
    search->name = name;
    buffer_clear(&search->tried);
    if (state_folder_choose(&folder, NULL, NULL)) {
        note_place(search, buffer_string(&folder));
        try_folder(search, buffer_text(&folder), "");
        buffer_clear(&search->unusable);
        buffer_add(&search->unusable, buffer_text(&search->pattern));
    }
    buffer_free(&folder);
    try_pattern(search, SYSTEM_STATE_FOLDER, &search->files);
    try_pattern(search, SYSTEM_STATE_FOLDER_PARENT "/*", &search->files);
    try_pattern(search, SYSTEM_STATE_FOLDER_PARENT "/private/*", &search->files);
    try_homes(search);
    try_prefixes(search, rules_path);
    try_pattern(search, FALLBACK_PREFIX "*", &search->fallbacks);
    if (!search->files.count)
        try_processes(search);
    add_fallbacks(search);
}

/* An app that loads a relative path knows its rules by a path without links. */
static void search_by_real_path(struct search *search, const char *rules_path, struct buffer *name)
{
    char real_path[PATH_MAX];
    if (!realpath(rules_path, real_path))
        return;
    default_store_name(name, NULL, real_path);
    if (strcmp(buffer_string(name), search->name) != 0)
        search_for(search, buffer_string(name), rules_path);
}

static void free_files(file_array *files)
{
    for (size_t i = 0; i < files->count; i++)
        free(files->items[i].path);
    array_free(files);
}

static bool create_own(const char *name, struct buffer *url)
{
    struct buffer folder = {0}, path = {0};
    penstock_error error;
    bool ok = state_folder_choose(&folder, NULL, &error);
    buffer_printf(&path, "%s/%s", buffer_string(&folder), name);
    ok = ok && state_folder_make(buffer_string(&folder), 0700, &error) &&
         default_store_create(buffer_string(&folder), buffer_string(&path), &error);
    store_url_of_file(url, buffer_text(&path));
    buffer_free(&folder);
    buffer_free(&path);
    return ok || cli_reject("%s; name a store with --store", error.message);
}

static bool reject(struct search *search, const struct ruleset *ruleset)
{
    if (!search->files.count) {
        cli_fail("found no store of %s. Start what uses these rules, or run this as its user or as "
                 "root, or give --store",
                 ruleset->path);
    } else {
        cli_fail("found %zu stores of %s; choose one with --store", search->files.count,
                 ruleset->path);
    }
    for (size_t i = 0; i < search->files.count; i++) {
        const char *path = search->files.items[i].path;
        buffer_clear(&search->pattern);
        buffer_add_printable(&search->pattern, text_of(path));
        fprintf(stderr, "  file:%s%s\n", buffer_string(&search->pattern),
                is_in_use(path) ? " (in use)" : "");
    }
    fprintf(stderr, "Looked for %s in:%s\n", ruleset->default_store, buffer_string(&search->tried));
    return false;
}

static void search_default(struct search *search, const struct ruleset *ruleset,
                           const char *rules_path)
{
    search_for(search, ruleset->default_store, rules_path);
    if (!search->files.count && !ruleset->name)
        search_by_real_path(search, rules_path, &search->other_name);
}

static void search_free(struct search *search)
{
    free_files(&search->files);
    free_files(&search->fallbacks);
    buffer_free(&search->tried);
    buffer_free(&search->pattern);
    buffer_free(&search->unusable);
    buffer_free(&search->other_name);
}

static bool find_default(const struct ruleset *ruleset, const struct store_request *request,
                         struct buffer *url)
{
    struct search search = {0};
    search_default(&search, ruleset, request->rules_path);
    bool ok = true;
    if (search.files.failed || search.fallbacks.failed || search.pattern.failed)
        ok = cli_reject("out of memory");
    else if (search.files.count == 1)
        store_url_of_file(url, text_of(search.files.items->path));
    else if (!search.files.count && request->purpose == STORE_TO_COUNT)
        ok = create_own(ruleset->default_store, url);
    else if (!search.files.count && request->may_be_missing)
        ok = false;
    else
        ok = reject(&search, ruleset);
    search_free(&search);
    return ok;
}

static bool has_whole_bills(const struct ruleset *ruleset, const char *rules_path,
                            penstock_store *store, penstock_error *error)
{
    struct search search = {0};
    search_default(&search, ruleset, rules_path);
    const char *path = search.files.count ? search.files.items->path : "";
    bool is_fallback = text_starts_with(text_of(path), TEXT(FALLBACK_PREFIX));
    bool ok = !is_fallback || fallback_check_alone(buffer_string(&search.unusable), error);
    if (ok && is_fallback)
        cli_fail("warning: no state file was found, so this is only what has been counted in %s",
                 path);
    for (size_t i = 0; ok && !is_fallback && i < search.fallbacks.count; i++)
        ok = !is_genuine_fallback(&search, search.fallbacks.items[i].path) ||
             fallback_check_merged(search.fallbacks.items[i].path, ruleset,
                                   (penstock_options){.store = store}, error);
    search_free(&search);
    return ok;
}

/* What a local table holds is sent to Redis with the command's password. So other users' folders
 * are not searched, as they are for a default store. */
penstock_store *cli_store_open(const char *url, struct store_options options, bool uses_local_table,
                               penstock_error *error)
{
    struct buffer folders = {0};
    if (uses_local_table && penstock_redis_has_scheme(url)) {
        if (state_folder_choose(&folders, NULL, NULL))
            buffer_add(&folders, TEXT(":"));
        else
            buffer_clear(&folders);
        buffer_add(&folders, TEXT(SYSTEM_STATE_FOLDER));
        options.local_folder = folders.failed ? NULL : buffer_string(&folders);
    }
    penstock_store *store = store_open(url, options, error);
    buffer_free(&folders);
    return store;
}

static penstock_store *open_url(const char *url, const struct store_request *request)
{
    penstock_error error;
    bool is_missing = store_is_missing_file(url);
    struct store_options options = {request->use,
                                    .must_exist = request->purpose != STORE_TO_COUNT &&
                                                  !(is_missing && request->may_precede_use),
                                    .secret = {request->secret[0], request->secret[1]}};
    if (is_missing && options.must_exist) {
        if (!request->may_be_missing)
            cli_fail("the store %s does not exist, so nothing has used these rules yet",
                     pk_quote(url).text);
        return NULL;
    }
    penstock_store *store = cli_store_open(url, options, request->uses_local_table, &error);
    if (!store)
        cli_fail("%s", error.message);
    if (!store || request->purpose == STORE_TO_READ ||
        !(penstock_store_flags(store) & PENSTOCK_STORE_IS_COPY))
        return store;
    penstock_store_close(store);
    cli_fail("the store %s is still in an earlier release's format, so the change would only go to "
             "a copy of it; restart what uses it on this release first",
             pk_quote(url).text);
    return NULL;
}

penstock_store *cli_open_rules_store(const struct ruleset *ruleset,
                                     const struct store_request *request)
{
    if (request->url || !ruleset->default_store)
        return open_url(request->url ? request->url : ruleset->store, request);
    struct buffer url = {0};
    penstock_store *store =
        find_default(ruleset, request, &url) ? open_url(buffer_string(&url), request) : NULL;
    buffer_free(&url);
    return store;
}

penstock_store *cli_open_rules(struct ruleset *ruleset, const struct store_request *request)
{
    penstock_error error;
    if (request->url ? store_is_private(request->url)
                     : !ruleset->default_store && store_is_private(ruleset->store)) {
        cli_fail("the store of %s is memory:, which no command can reach; give it a store such as "
                 "file:PATH",
                 ruleset->path);
        return NULL;
    }
    penstock_store *store = cli_open_rules_store(ruleset, request);
    bool may_have_fallback = request->reads_bills && !request->url && ruleset->default_store &&
                             ruleset_is_billed(ruleset);
    if (!store ||
        (ruleset_open(ruleset, (penstock_options){.store = store}, &error) &&
         (!may_have_fallback || has_whole_bills(ruleset, request->rules_path, store, &error))))
        return store;
    cli_fail("%s", error.message);
    penstock_store_close(store);
    return NULL;
}

/* Unlike a default store, it does not follow STATE_DIRECTORY, so that a service's scripts and the
 * user's own share their limits. */
bool cli_add_scripts_store(struct buffer *url)
{
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    /* The XDG specification says to ignore a relative path. */
    bool has_state = state && state[0] == '/';
    if (!has_state && (!home || !*home))
        return cli_reject(
            "neither XDG_STATE_HOME nor HOME is set; name a store with --store file:PATH");
    struct buffer folder = {0};
    penstock_error error;
    buffer_printf(&folder, "%s%s", has_state ? state : home,
                  has_state ? "/penstock" : STATE_FOLDER_IN_HOME);
    bool ok = folder.failed ? pk_fail_plainly(&error, PENSTOCK_NO_MEMORY)
                            : state_folder_make(buffer_string(&folder), 0700, &error);
    store_url_of_file(url, buffer_text(&folder));
    buffer_add(url, TEXT("/state"));
    buffer_free(&folder);
    return ok || cli_reject("%s; name a store with --store", error.message);
}
