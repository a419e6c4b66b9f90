/* A zone's yearly rule, written as POSIX's TZ is: "CET-1CEST,M3.5.0,M10.5.0/3". */
#ifndef PENSTOCK_BASE_ZONE_RULE_H
#define PENSTOCK_BASE_ZONE_RULE_H

#include "base/text.h"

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

#endif
