/* The times in logs, read exactly as nanoseconds since the Unix epoch. */
#ifndef PENSTOCK_BASE_TIMESTAMP_H
#define PENSTOCK_BASE_TIMESTAMP_H

#include "base/text.h"
#include "base/zone.h"

enum {
    TIME_PATTERN_MAX = 100
};

/* "1798000000.25", with up to nine decimals. */
bool timestamp_from_seconds(struct text text, int64_t *time_ns);

/* A count of some unit, such as "1.5" or "1.7e+09". What is finer than a nanosecond is dropped. */
bool timestamp_take_count(struct text *text, int64_t unit_ns, int64_t *time_ns);

/* These take a time off the front of the text. One that names no zone is in `zone`, or in UTC if
 * that is NULL. */

/* "01/Aug/1995:02:00:00 -0400" */
bool timestamp_take_common(struct text *text, const struct zone *zone, int64_t *time_ns);

/* "2026-12-25T10:00:00.5Z", "2026-12-25 10:00:00+01:00" or "2026/12/25 10:00:00" */
bool timestamp_take_iso(struct text *text, const struct zone *zone, int64_t *time_ns);

/* By a pattern of strptime, in which %f stands for the digits after the seconds' point. */
bool timestamp_take_by_pattern(struct text *text, const char *pattern, const struct zone *zone,
                               int64_t *time_ns);

#endif
