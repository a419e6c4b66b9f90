/*
 * When to read files that have changed.
 *
 * A file that is being written must not be read, so a change counts once the files are still. A
 * busy service may never leave its customers file still, though. So files that only grow, or that
 * are replaced whole, are read after a second anyway.
 */
#include "rules/config/config.h"

#include <fcntl.h>
#include <penstock.h>
#include <sys/stat.h>
#include <time.h>

#include "base/clock.h"
#include "base/numbers.h"

#define STILL_NS (PENSTOCK_SECOND / 2)
#define BUSY_NS PENSTOCK_SECOND

/* A file that replaces another can get the inode of the one before. 0 if it is not known. */
static int64_t birth_ns(const char *path)
{
#ifdef STATX_BTIME
    struct statx file;
    if (statx(AT_FDCWD, path, 0, STATX_BTIME, &file) == 0 && file.stx_mask & STATX_BTIME)
        return file.stx_btime.tv_sec * PENSTOCK_SECOND + file.stx_btime.tv_nsec;
#endif
    (void)path;
    return 0;
}

static struct file_version version_of(const char *path)
{
    struct stat file;
    if (stat(path, &file) != 0 || !(S_ISREG(file.st_mode) || S_ISDIR(file.st_mode)))
        return (struct file_version){0};
    return (struct file_version){file.st_dev, file.st_ino, birth_ns(path), file.st_size,
                                 file.st_ctim.tv_sec * PENSTOCK_SECOND + file.st_ctim.tv_nsec};
}

static uint64_t stamp_with(uint64_t stamp, struct file_version version)
{
    return siphash((struct hash_key){stamp, 0}, &version, sizeof version);
}

static bool is_same_file(struct file_version a, struct file_version b)
{
    return a.device == b.device && a.inode == b.inode && a.birth_ns == b.birth_ns;
}

static bool was_overwritten(struct file_version before, struct file_version now)
{
    return is_same_file(before, now) && now.changed_ns != before.changed_ns &&
           now.size <= before.size;
}

/* By the file's own time, which matters to a process that has not looked for a while. */
static uint64_t age_ns(struct file_version version)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t age = now.tv_sec * PENSTOCK_SECOND + now.tv_nsec - version.changed_ns;
    return version.inode ? (uint64_t)max_i64(age, 0) : 0;
}

void watch_add(struct watch *watch, const char *path)
{
    uint32_t known = watch->paths.count;
    if (!array_reserve(&watch->files, 1) ||
        string_table_add(&watch->paths, (struct text){path, strlen(path) + 1}) != known)
        return;
    struct file_version version = version_of(path);
    array_add(&watch->files, (struct watched_file){.latest = version});
    watch->read_stamp = stamp_with(watch->read_stamp, version);
    watch->looked_ns = clock_ns();
    watch->latest_since_ns = max_u64(watch->latest_since_ns,
                                     watch->looked_ns - min_u64(age_ns(version), watch->looked_ns));
}

static void note_change(struct watch *watch, struct watched_file *file, struct file_version version,
                        uint64_t now_ns)
{
    bool is_same = is_same_file(file->latest, version);
    watch->is_being_written |=
        !version.inode || was_overwritten(file->latest, version) || (is_same && file->is_replaced);
    file->is_replaced |= !is_same;
    file->latest = version;
    uint64_t changed_ns = now_ns - min_u64(age_ns(version), now_ns - watch->looked_ns);
    watch->latest_since_ns = max_u64(watch->latest_since_ns, changed_ns);
    watch->unread_since_ns = watch->unread_since_ns ? watch->unread_since_ns : now_ns;
}

bool watch_sees_change(struct watch *watch)
{
    uint64_t stamp = 0, now_ns = clock_ns();
    for (uint32_t i = 0; i < watch->paths.count; i++) {
        struct file_version version = version_of(string_table_text(&watch->paths, i).bytes);
        if (memcmp(&version, &watch->files.items[i].latest, sizeof version) != 0)
            note_change(watch, &watch->files.items[i], version, now_ns);
        stamp = stamp_with(stamp, version);
    }
    watch->looked_ns = now_ns;
    if (stamp == watch->read_stamp)
        return false;
    return now_ns >= watch->latest_since_ns + STILL_NS ||
           (!watch->is_being_written && now_ns >= watch->unread_since_ns + BUSY_NS);
}

const char *watch_overwritten_path(const struct watch *watch)
{
    for (uint32_t i = 0; i < watch->paths.count; i++) {
        const char *path = string_table_text(&watch->paths, i).bytes;
        if (was_overwritten(watch->files.items[i].latest, version_of(path)))
            return path;
    }
    return NULL;
}

void watch_clear(struct watch *watch)
{
    string_table_free(&watch->paths);
    array_free(&watch->files);
    *watch = (struct watch){0};
}
