/* Time zones, from the system's tzdata. libc can use only one at a time, through the global TZ. */
#ifndef PENSTOCK_BASE_ZONE_H
#define PENSTOCK_BASE_ZONE_H

#include <stddef.h>

#include "base/text.h"
#include "base/zone_rule.h"

enum {
    ZONE_NAME_MAX = 40
};

/* It never changes, and lasts as long as the process. */
struct zone {
    const struct zone *next;
    char name[ZONE_NAME_MAX + 1];
    int32_t first_offset_s;
    bool has_rule;
    struct zone_rule rule; /* applies from the last transition on */
    size_t count;
    struct zone_transition transitions[];
};

/* Reads a zone such as "Europe/Berlin". A zone whose data is unchanged is kept only once. Returns
 * NULL with errno set: to ENOENT if there is no such zone, or EINVAL if its file is no use. */
const struct zone *pk_zone_load(struct text name);

/* Decodes a TZif file into a new zone that has no name. Fails as pk_zone_load does. */
struct zone *pk_zone_decode(struct text file);

/* The zone whose `name` member this is. NULL gives NULL. */
static inline const struct zone *zone_with_name(const char *name)
{
    return name ? (const void *)(name - offsetof(struct zone, name)) : NULL;
}

/* The offset that is in force at an instant. A zone of NULL is UTC. */
struct zone_offset pk_zone_offset_at(const struct zone *zone, int64_t time_s);

#endif
