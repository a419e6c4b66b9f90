#include "replay/input/entry.h"

#include <penstock.h>

#include "base/numbers.h"

/* The unit is the one that gives a time before 2262. */
static bool take_count(struct text *text, int64_t *time_ns)
{
    for (int64_t unit_ns = PENSTOCK_SECOND; unit_ns; unit_ns /= 1000) {
        struct text rest = *text;
        if (timestamp_take_count(&rest, unit_ns, time_ns)) {
            *text = rest;
            return true;
        }
    }
    return false;
}

static bool is_common(struct text text)
{
    return text.size > 2 && text.bytes[2] == '/';
}

static bool is_iso(struct text text)
{
    return text.size > 4 && (text.bytes[4] == '-' || text.bytes[4] == '/');
}

bool time_take(const struct time_reader *reader, struct text *text, int64_t *time_ns)
{
    struct text rest = *text;
    if (reader->pattern &&
        timestamp_take_by_pattern(&rest, reader->pattern, reader->zone, time_ns)) {
        *text = rest;
        return true;
    }
    return is_common(*text) ? timestamp_take_common(text, reader->zone, time_ns)
           : is_iso(*text)  ? timestamp_take_iso(text, reader->zone, time_ns)
                            : take_count(text, time_ns);
}

/* Reads the seconds of a date, and any fraction. Returns where they end, or 0. */
static size_t read_seconds(struct text text, size_t at, int64_t *ns)
{
    const char *digits = text.bytes + at;
    if (at + 2 > text.size || digits[0] < '0' || digits[0] > '5' || !ascii_is_digit(digits[1]))
        return 0;
    int64_t unit_ns = PENSTOCK_SECOND;
    *ns = ((digits[0] - '0') * 10 + (digits[1] - '0')) * unit_ns;
    at += 2;
    if (at + 1 < text.size && text.bytes[at] == '.' && ascii_is_digit(text.bytes[at + 1]))
        for (at++; at < text.size && ascii_is_digit(text.bytes[at]) && unit_ns > 1; at++)
            *ns += (text.bytes[at] - '0') * (unit_ns /= 10);
    return at;
}

/* Parsing a date is slow, so it is parsed only if it differs from the last in more than its
 * seconds. */
bool time_read(struct time_reader *reader, struct text text, int64_t *time_ns)
{
    int64_t ns;
    size_t at = reader->seconds_at,
           end = text.size == reader->size ? read_seconds(text, at, &ns) : 0;
    if (end && memcmp(text.bytes, reader->minute, at) == 0 &&
        memcmp(text.bytes + end, reader->minute + end, text.size - end) == 0)
        return !__builtin_add_overflow(reader->minute_ns, ns, time_ns);

    struct text rest = text;
    if (!time_take(reader, &rest, time_ns) || rest.size)
        return false;
    at = is_common(text) ? strlen("25/Dec/2026:19:30:") : strlen("2026-12-25T19:30:");
    if (!reader->pattern && (is_common(text) || is_iso(text)) && text.size <= CACHED_TIME_MAX &&
        read_seconds(text, at, &ns)) {
        memcpy(reader->minute, text.bytes, text.size);
        reader->size = text.size;
        reader->seconds_at = at;
        reader->minute_ns = *time_ns - ns;
    }
    return true;
}

/* Takes a unit off the front. 0 if there is none. */
static int64_t take_unit(struct text *text)
{
    static const struct {
        const char *name;
        int64_t ns;
    } units[] = {{"ns", 1},
                 {"us", 1000},
                 {"µs", 1000},
                 {"ms", PENSTOCK_MILLISECOND},
                 {"s", PENSTOCK_SECOND},
                 {"m", 60 * PENSTOCK_SECOND},
                 {"h", 3600 * PENSTOCK_SECOND}};
    for (size_t i = 0; text->size && i < COUNT_OF(units); i++) {
        if (text_starts_with(*text, text_of(units[i].name))) {
            *text = text_from(*text, strlen(units[i].name));
            return units[i].ns;
        }
    }
    return 0;
}

bool duration_read(struct text text, int64_t unit_ns, int64_t *duration_ns)
{
    int64_t part_ns;
    struct text rest = text;
    if (unit_ns && timestamp_take_count(&rest, unit_ns, duration_ns) && !rest.size)
        return true;
    *duration_ns = 0;
    do {
        rest = text;
        if (!timestamp_take_count(&rest, 1, &part_ns) || !(unit_ns = take_unit(&rest)) ||
            !timestamp_take_count(&text, unit_ns, &part_ns))
            return false;
        *duration_ns = later_by(*duration_ns, part_ns);
        text = rest;
    } while (text.size);
    return true;
}
