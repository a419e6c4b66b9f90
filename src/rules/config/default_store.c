/* Where the default store is. config.h has the rules. */
#include "rules/config/config.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"

/* ---- Its name -------------------------------------------------------------------------------- */

/* Adds a path's parts to an absolute path. It goes by the text alone, and so follows no link. */
static void add_path_parts(struct buffer *out, struct text path)
{
    while (path.size) {
        struct text part = text_cut(&path, '/');
        if (text_equal(part, TEXT(".."))) {
            while (out->size && out->bytes[--out->size] != '/')
                continue;
        } else if (part.size && !text_equal(part, TEXT("."))) {
            buffer_add_byte(out, '/');
            buffer_add(out, part);
        }
    }
}

/* Deploy tools link APP/current to APP/releases/NAME, so both are taken for the first. */
static void add_without_release(struct buffer *out, const char *path)
{
    const char *before = NULL, *after = NULL;
    for (const char *at = path; (at = strstr(at, "/releases/")); at++) {
        const char *end = strchr(at + strlen("/releases/"), '/');
        before = end ? at : before;
        after = end ? end : after;
    }
    if (before)
        buffer_printf(out, "%.*s/current", (int)(before - path), path);
    buffer_add(out, text_of(before ? after : path));
}

bool rules_path_is_stream(const char *path)
{
    return strcmp(path, "/dev/stdin") == 0 || text_starts_with(text_of(path), TEXT("/dev/fd/")) ||
           text_starts_with(text_of(path), TEXT("/proc/self/fd/"));
}

void default_store_name(struct buffer *out, const char *name, const char *rules_path)
{
    if (name) {
        buffer_printf(out, "default-%s.state", name);
        return;
    }
    char working_folder[PATH_MAX];
    struct buffer absolute = {0}, lasting = {0};
    if (rules_path[0] != '/' && getcwd(working_folder, sizeof working_folder))
        add_path_parts(&absolute, text_of(working_folder));
    add_path_parts(&absolute, text_of(rules_path));
    add_without_release(&lasting, buffer_string(&absolute));
    buffer_printf(out, "default.%016" PRIx64 ".state",
                  siphash((struct hash_key){0}, buffer_string(&lasting), lasting.size));
    out->failed |= absolute.failed || lasting.failed;
    buffer_free(&absolute);
    buffer_free(&lasting);
}

/* ---- Its folder ------------------------------------------------------------------------------ */

static bool can_write(const char *path)
{
    return faccessat(AT_FDCWD, path, W_OK | X_OK, AT_EACCESS) == 0;
}

/* A worker that has given up root's rights may still have root's $HOME. */
static bool add_home(struct buffer *out, penstock_error *error)
{
    const char *home = getenv("HOME");
    struct stat folder;
    struct passwd entry, *user = NULL;
    char strings[4096];
    if (!home || home[0] != '/' ||
        (stat(home, &folder) == 0 && folder.st_uid != geteuid() && !can_write(home)))
        getpwuid_r(geteuid(), &entry, strings, sizeof strings, &user);
    home = user ? user->pw_dir : home;
    if (!home || home[0] != '/' || stat(home, &folder) != 0)
        return pk_fail(error, PENSTOCK_UNAVAILABLE,
                       "this user has no home, and STATE_DIRECTORY is not set");
    add_path_parts(out, text_of(home));
    return true;
}

static void add_system_folder(struct buffer *out, const char *prefix)
{
    char resolved[PATH_MAX];
    if (can_write(SYSTEM_STATE_FOLDER) ||
        (errno == ENOENT && can_write(SYSTEM_STATE_FOLDER_PARENT))) {
        buffer_add(out, TEXT(SYSTEM_STATE_FOLDER));
        return;
    }
    add_path_parts(out, text_of(realpath(prefix, resolved) ? resolved : prefix));
    buffer_add(out, TEXT("/penstock"));
}

/* systemd may list several folders. The XDG specification says to ignore a relative path. */
bool state_folder_choose(struct buffer *out, const char *system_prefix, penstock_error *error)
{
    struct text of_service = text_of(getenv("STATE_DIRECTORY"));
    const char *of_user = getenv("XDG_STATE_HOME");
    if (text_starts_with(of_service, TEXT("/")))
        buffer_add(out, text_cut(&of_service, ':'));
    else if (system_prefix)
        add_system_folder(out, system_prefix);
    else if (of_user && of_user[0] == '/')
        buffer_printf(out, "%s/penstock", of_user);
    else if (add_home(out, error))
        buffer_add(out, TEXT(STATE_FOLDER_IN_HOME));
    else
        return false;
    return true;
}

bool folder_is_on_network(const char *path)
{
    static const uint32_t kinds[] = {0x6969 /* NFS */,      0x517b /* SMB */,
                                     0xff534d42 /* CIFS */, 0xfe534d42 /* SMB2 */,
                                     0xc36400 /* Ceph */,   0x5346414f /* AFS */,
                                     0x6b414653 /* kAFS */, 0xbd00bd0 /* Lustre */,
                                     0x1161970 /* GFS2 */,  0x7461636f /* OCFS2 */};
    struct statfs system;
    if (statfs(path, &system) != 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if ((uint32_t)system.f_type == kinds[i])
            return true;
    return false;
}

bool state_folder_make(const char *folder, mode_t mode, penstock_error *error)
{
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/", folder) >= (int)sizeof path)
        return pk_fail(error, PENSTOCK_UNAVAILABLE, "the path %s is too long",
                       pk_quote(folder).text);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (access(path, F_OK) != 0 && mkdir(path, mode) != 0 && errno != EEXIST)
            return pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot create %s: %s", pk_quote(path).text,
                           pk_errno_text(errno));
    }
    return true;
}

/* Root may be working in a folder that others can write to, so a link is not followed. */
bool default_store_create(const char *folder, const char *path, penstock_error *error)
{
    struct stat status;
    if (folder_is_on_network(folder))
        return pk_fail(error, PENSTOCK_UNAVAILABLE,
                       "%s is on a network file system; set STATE_DIRECTORY to a local folder",
                       pk_quote(folder).text);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 && errno != EEXIST)
        return pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot create %s: %s", pk_quote(path).text,
                       pk_errno_text(errno));
    if (fd < 0)
        return lstat(path, &status) != 0 || S_ISREG(status.st_mode) ||
               pk_fail(error, PENSTOCK_DAMAGED, "%s is no regular file; remove it",
                       pk_quote(path).text);
    if (stat(folder, &status) == 0 && status.st_mode & S_ISGID && status.st_mode & S_IWGRP)
        fchmod(fd, 0660);
    close(fd);
    return true;
}

/* ---- Its fallback ---------------------------------------------------------------------------- */

void fallback_folder_of(struct buffer *out, uid_t user, const char *name)
{
    buffer_printf(out, FALLBACK_PREFIX "%lu-%s", (unsigned long)user, name);
}

/* Anyone can make a folder of any name there, but only its owner can then replace it. */
bool fallback_folder_is_private(const char *folder, uid_t user)
{
    struct stat status;
    return lstat(folder, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == user &&
           !(status.st_mode & 077);
}
