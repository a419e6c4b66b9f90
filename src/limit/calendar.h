/* Calendar windows. Each runs from the first instant of a local date to the first instant of the
 * next window's date. */
#ifndef PENSTOCK_LIMIT_CALENDAR_H
#define PENSTOCK_LIMIT_CALENDAR_H

#include <penstock.h>

#include "base/zone.h"

enum {
    BILLING_DAY_MAX = 31
};

struct calendar {
    penstock_calendar unit;
    unsigned billing_day;    /* on which a month starts; 0 is the same as 1 */
    const struct zone *zone; /* NULL for UTC */
};

struct time_span {
    uint64_t start_ns, end_ns; /* the end is not part of it */
};

/* For a limit that penstock_limit_parse has made. */
static inline struct calendar calendar_of(const penstock_limit *limit)
{
    return (struct calendar){limit->calendar, limit->billing_day, zone_with_name(limit->zone)};
}

/* The window that holds an instant. A `billing_day` other than 0 replaces the calendar's. A start
 * before the epoch is given as 0. */
struct time_span pk_calendar_window(const struct calendar *calendar, unsigned billing_day,
                                    uint64_t time_ns);

#endif
