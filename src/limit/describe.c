/* Writing limits and durations, and what else can be told from a limit alone. */
#include <penstock.h>

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "limit/words.h"

const char *penstock_algorithm_name(penstock_algorithm algorithm)
{
    const struct algorithm_traits *traits = pk_algorithm_traits(algorithm);
    return traits ? traits->spellings[0] : "unknown";
}

/* The longest unit that holds the duration exactly. */
static const struct unit *unit_of(int64_t duration_ns)
{
    size_t i = 0;
    while (i + 1 < COUNT_OF(units) && duration_ns % units[i].ns)
        i++;
    return &units[i];
}

char *penstock_duration_format(int64_t duration_ns, char text[PENSTOCK_LIMIT_TEXT_SIZE])
{
    const struct unit *unit = unit_of(duration_ns);
    if (text)
        snprintf(text, PENSTOCK_LIMIT_TEXT_SIZE, "%" PRId64 "%s", duration_ns / unit->ns,
                 unit->spellings[0]);
    return text;
}

/* Adds to a limit's text, as far as there is room. */
__attribute__((format(printf, 2, 3))) static void add(char *text, const char *format, ...)
{
    size_t length = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + length, PENSTOCK_LIMIT_TEXT_SIZE - length, format, arguments);
    va_end(arguments);
}

static void add_duration(char *text, const char *before, int64_t duration_ns)
{
    char duration[PENSTOCK_LIMIT_TEXT_SIZE];
    add(text, "%s%s", before, penstock_duration_format(duration_ns, duration));
}

/* NULL if it does not follow the calendar. */
static const char *calendar_name(const penstock_limit *limit)
{
    return (size_t)limit->calendar < COUNT_OF(calendar_units)
               ? calendar_units[limit->calendar].spellings[0]
               : NULL;
}

static void add_rate(char *text, const penstock_limit *limit)
{
    const struct unit *unit = unit_of(limit->period_ns);
    if (calendar_name(limit))
        add(text, "/%s", calendar_name(limit));
    else if (limit->period_ns == unit->ns)
        add(text, "/%s", unit->spellings[0]);
    else
        add_duration(text, "/", limit->period_ns);
    if (limit->algorithm != DEFAULT_ALGORITHM && !implies_fixed_window(limit->calendar))
        add(text, " %s", penstock_algorithm_name(limit->algorithm));
    if (takes_burst(limit->algorithm) && limit->capacity != limit->count)
        add(text, " burst %" PRIu64, limit->capacity);
    if (limit->billing_day > 1)
        add(text, " from %" PRIu32, limit->billing_day);
    if (limit->zone)
        add(text, " tz %s", limit->zone);
    if (limit->ban_ns)
        add_duration(text, " ban ", limit->ban_ns);
    if (limit->ban_max_ns)
        add_duration(text, " to ", limit->ban_max_ns);
}

static void add_cap(char *text, const penstock_limit *limit)
{
    add(text, " %s", penstock_algorithm_name(limit->algorithm));
    if (limit->period_ns != DEFAULT_LEASE_NS)
        add_duration(text, " lease ", limit->period_ns);
}

char *penstock_limit_format(const penstock_limit *limit, char text[PENSTOCK_LIMIT_TEXT_SIZE])
{
    if (!limit || !text)
        return NULL;
    snprintf(text, PENSTOCK_LIMIT_TEXT_SIZE, "%" PRIu64, limit->count);
    (limit_is_cap(limit) ? add_cap : add_rate)(text, limit);
    return text;
}

static void describe_calendar(char *text, const penstock_limit *limit)
{
    add(text, "in each calendar %s", calendar_name(limit));
    if (limit->calendar == PENSTOCK_CALENDAR_WEEK)
        add(text, " from Monday");
    if (limit->billing_day > 1)
        add(text, " from day %" PRIu32, limit->billing_day);
    add(text, " (%s)", limit->zone ? limit->zone : "UTC");
}

char *penstock_limit_describe(const penstock_limit *limit, char text[PENSTOCK_LIMIT_TEXT_SIZE])
{
    const struct algorithm_traits *traits = limit ? pk_algorithm_traits(limit->algorithm) : NULL;
    if (!traits || !text)
        return NULL;
    snprintf(text, PENSTOCK_LIMIT_TEXT_SIZE, "%" PRIu64 " ", limit->count);
    if (calendar_name(limit)) {
        describe_calendar(text, limit);
    } else {
        add(text, "%s", traits->period_phrase);
        add_duration(text, " ", limit->period_ns);
    }
    if (takes_burst(limit->algorithm))
        add(text, ", up to %" PRIu64 " at once", limit->capacity);
    if (limit->ban_ns)
        add_duration(text, ", then a ban of ", limit->ban_ns);
    if (limit->ban_max_ns)
        add_duration(text, " that doubles up to ", limit->ban_max_ns);
    /* The canonical text is shorter, and always fits. */
    return strlen(text) + 1 < PENSTOCK_LIMIT_TEXT_SIZE ? text : penstock_limit_format(limit, text);
}

const char *penstock_limit_warning(const penstock_limit *limit)
{
    const struct algorithm_traits *traits = limit ? pk_algorithm_traits(limit->algorithm) : NULL;
    return traits && traits->warning ? traits->warning(limit) : NULL;
}

bool penstock_limits_share_usage(const penstock_limit *limit, const penstock_limit *other)
{
    return limit && other && limit->algorithm == other->algorithm &&
           stored_period_ns(limit) == stored_period_ns(other);
}

penstock_status penstock_limit_window(const penstock_limit *limit, unsigned billing_day,
                                      int64_t time_ns, int64_t *start_ns, int64_t *end_ns)
{
    if (!limit || !start_ns || !end_ns || limit->algorithm != PENSTOCK_FIXED_WINDOW ||
        limit->period_ns <= 0 || billing_day > BILLING_DAY_MAX || time_ns < 0)
        return PENSTOCK_INVALID;
    struct calendar calendar = calendar_of(limit);
    struct time_span window = {.start_ns = (uint64_t)(time_ns - time_ns % limit->period_ns)};
    window.end_ns = window.start_ns + (uint64_t)limit->period_ns;
    if (calendar.unit)
        window = pk_calendar_window(&calendar, billing_day, (uint64_t)time_ns);
    *start_ns = (int64_t)window.start_ns;
    *end_ns = capped_i64(window.end_ns);
    return PENSTOCK_OK;
}
