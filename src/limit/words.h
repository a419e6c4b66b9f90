/* The words of a limit's text, for reading it and for writing it. */
#ifndef PENSTOCK_LIMIT_WORDS_H
#define PENSTOCK_LIMIT_WORDS_H

#include "limit/algorithm.h"

#define DEFAULT_LEASE_NS (60 * PENSTOCK_SECOND)

/* Longest first; the first spelling is the canonical one. */
static const struct unit {
    int64_t ns;
    const char *spellings[6];
} units[] = {
    {DAY_NS, {"d", "day", "days"}},
    {3600 * PENSTOCK_SECOND, {"h", "hr", "hrs", "hour", "hours"}},
    {60 * PENSTOCK_SECOND, {"min", "m", "mins", "minute", "minutes"}},
    {PENSTOCK_SECOND, {"s", "sec", "secs", "second", "seconds"}},
    {PENSTOCK_MILLISECOND, {"ms", "msec", "msecs", "millisecond", "milliseconds"}},
};

static const struct calendar_unit {
    int days; /* nominally */
    const char *spellings[4];
} calendar_units[] = {
    [PENSTOCK_CALENDAR_DAY] = {1, {"day"}},
    [PENSTOCK_CALENDAR_WEEK] = {7, {"week", "weeks", "w"}},
    [PENSTOCK_CALENDAR_MONTH] = {30, {"month", "months", "mo"}},
    [PENSTOCK_CALENDAR_YEAR] = {365, {"year", "years", "y"}},
};

/* Whether its text needs no algorithm, since only a fixed window can have this period. */
static inline bool implies_fixed_window(penstock_calendar unit)
{
    return unit == PENSTOCK_CALENDAR_MONTH || unit == PENSTOCK_CALENDAR_YEAR;
}

static inline bool takes_burst(penstock_algorithm algorithm)
{
    const struct algorithm_traits *traits = pk_algorithm_traits(algorithm);
    return traits && traits->validate_burst;
}

#endif
