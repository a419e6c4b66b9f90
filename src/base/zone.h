/* Time zones, from the system's tzdata. libc can use only one at a time, through the global TZ. */
#ifndef PENSTOCK_BASE_ZONE_H
#define PENSTOCK_BASE_ZONE_H

#include <stddef.h>

#include "base/text.h"

/* ---- Yearly rules ---------------------------------------------------------------------------- */

/* A zone's yearly rule, written as POSIX's TZ is: "CET-1CEST,M3.5.0,M10.5.0/3". */

/* An offset is what to add to UTC to get the local time. None is larger than this, either way. */
enum {
    ZONE_OFFSET_MAX_S = 26 * 3600
};

struct zone_offset {
    int32_t offset_s;
    int64_t until_s; /* the next transition, or INT64_MAX */
};

struct zone_transition {
    int64_t time_s;
    int32_t offset_s; /* from then on */
};

enum yearly_form {
    YEARLY_WEEKDAY,     /* Mm.w.d */
    YEARLY_JULIAN_DAY,  /* Jn, from 1, and 29 February is never counted */
    YEARLY_DAY_OF_YEAR, /* n, from 0 */
};

/* A local time that comes once a year. */
struct yearly_time {
    enum yearly_form form;
    int month, week, day;
    int32_t time_s; /* from that day's midnight; it may be negative, or some days long */
};

struct zone_rule {
    int32_t standard_offset_s, daylight_offset_s;
    bool has_daylight;
    struct yearly_time daylight_start, daylight_end;
};

/* `rule` must be all zeros. */
bool pk_zone_rule_parse(struct text text, struct zone_rule *rule);

struct zone_offset pk_zone_rule_offset_at(const struct zone_rule *rule, int64_t time_s);

/* ---- Zones ----------------------------------------------------------------------------------- */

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
