#include "rules/config/config.h"

#include <penstock.h>
#include <sys/stat.h>

#include "base/clock.h"

#define STILL_NS (PENSTOCK_SECOND / 2)

static uint64_t stamp_with(uint64_t stamp, const char *path)
{
    struct stat file = {0};
    if (stat(path, &file) != 0 || !(S_ISREG(file.st_mode) || S_ISDIR(file.st_mode)))
        file = (struct stat){0};
    uint64_t facts[] = {file.st_dev, file.st_ino, (uint64_t)file.st_size,
                        (uint64_t)file.st_ctim.tv_sec, (uint64_t)file.st_ctim.tv_nsec};
    return siphash((struct hash_key){stamp, 0}, facts, sizeof facts);
}

void watch_add(struct watch *watch, const char *path)
{
    uint32_t known = watch->paths.count;
    if (string_table_add(&watch->paths, (struct text){path, strlen(path) + 1}) == known)
        watch->latest_stamp = watch->read_stamp = stamp_with(watch->read_stamp, path);
}

bool watch_sees_change(struct watch *watch)
{
    uint64_t stamp = 0, now_ns = clock_ns();
    for (uint32_t i = 0; i < watch->paths.count; i++)
        stamp = stamp_with(stamp, string_table_text(&watch->paths, i).bytes);
    if (stamp != watch->latest_stamp) {
        watch->latest_stamp = stamp;
        watch->latest_since_ns = now_ns;
    }
    return stamp != watch->read_stamp && now_ns >= watch->latest_since_ns + STILL_NS;
}

void watch_clear(struct watch *watch)
{
    string_table_free(&watch->paths);
    *watch = (struct watch){0};
}
