/* Noticing that a rules file, or a file that it names, has changed. Looking at the files by their
 * paths also sees a rename into place, and a symbolic link that is swapped. */
#ifndef PENSTOCK_RULES_WATCH_H
#define PENSTOCK_RULES_WATCH_H

#include "base/string_table.h"

/* All zeros watches nothing. A stamp is a hash of the files' identities, sizes and times. */
struct watch {
    struct string_table paths; /* each with its NUL */
    uint64_t read_stamp;       /* as they were when they were read */
    uint64_t latest_stamp;
    uint64_t latest_since_ns; /* on clock_ns */
};

/* Call it just before a file is opened, whether or not that will work. */
void watch_add(struct watch *watch, const char *path);

/* Whether the files differ from what was read, and have been still for half a second. */
bool watch_sees_change(struct watch *watch);

/* Forgets the files. */
void watch_clear(struct watch *watch);

#endif
