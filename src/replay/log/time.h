/* Times and durations, in the forms that logs have. */
#ifndef PENSTOCK_REPLAY_LOG_TIME_H
#define PENSTOCK_REPLAY_LOG_TIME_H

#include "base/timestamp.h"

enum {
    CACHED_TIME_MAX = 32
};

/* Set the first two members, and zero the rest. */
struct time_reader {
    const char *pattern;     /* for strptime, or NULL */
    const struct zone *zone; /* of the times that name none; NULL for UTC */

    /* The minute of the previous time, which the next one usually shares. */
    char minute[CACHED_TIME_MAX]; /* that time's text */
    size_t size, seconds_at;      /* 0 if there is none */
    int64_t minute_ns;
};

/* Takes a time off the front: a date, or a count of seconds, milliseconds, microseconds or
 * nanoseconds since 1970. */
bool time_take(const struct time_reader *reader, struct text *text, int64_t *time_ns);

/* The same for a text that holds nothing else. */
bool time_read(struct time_reader *reader, struct text text, int64_t *time_ns);

/* Reads a count of `unit_ns`, or a duration with its units as Go writes it: "1m2.5s". */
bool duration_read(struct text text, int64_t unit_ns, int64_t *duration_ns);

#endif
