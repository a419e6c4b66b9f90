/* Reading limits and durations. penstock.h gives the forms. */
#include <penstock.h>

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"
#include "limit/algorithm.h"
#include "limit/words.h"

#define COUNT_MAX UINT64_C(1000000000000)
#define WINDOW_COUNT_MAX UINT64_C(50000000000000) /* a fixed window only has to fit USAGE_MAX */
#define DURATION_MAX_NS (DAY_NS * 366)
#define DECIMALS_MAX 12

struct reader {
    const char *what; /* "limit" or "duration" */
    const char *text;
    const char *at;
    penstock_error *error;
    penstock_status status; /* of a refusal */
};

/* digits / scale, where scale is a power of ten. */
struct decimal {
    uint128 digits;
    uint64_t scale;
};

__attribute__((format(printf, 2, 3))) static bool refuse(struct reader *in, const char *format, ...)
{
    char cause[320];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    return pk_fail(in->error, in->status, "%s %s: %s", in->what, pk_quote(in->text).text, cause);
}

/* Returns the first character after the blanks. */
static char skip_blanks(struct reader *in)
{
    in->at += strspn(in->at, " \t\r\n");
    return *in->at;
}

static struct quoted next_word(const struct reader *in)
{
    return pk_quote_part(in->at, strcspn(in->at, " \t\r\n"));
}

static bool accept_word(struct reader *in, const char *word)
{
    skip_blanks(in);
    const char *at = in->at;
    for (; *word; word++, at++)
        if (ascii_lower(*at) != *word)
            return false;
    if (ascii_is_letter(*at))
        return false;
    in->at = at;
    return true;
}

static bool accept_any(struct reader *in, const char *const *words)
{
    for (; *words; words++)
        if (accept_word(in, *words))
            return true;
    return false;
}

/* Reads a number, if one comes next. A huge number is clamped to one that every caller rejects. A
 * nonzero digit past DECIMALS_MAX sets the last bit, so that the number is never taken as whole. */
static bool accept_number(struct reader *in, struct decimal *number)
{
    skip_blanks(in);
    if (!ascii_is_digit(in->at[in->at[0] == '.']))
        return false;
    *number = (struct decimal){0, 1};
    for (; ascii_is_digit(*in->at); in->at++)
        number->digits =
            min_u128(number->digits * 10 + (unsigned)(*in->at - '0'), WINDOW_COUNT_MAX + 1);
    if (in->at[0] != '.' || !ascii_is_digit(in->at[1]))
        return true;
    in->at++;
    for (int decimals = 0; ascii_is_digit(*in->at); in->at++) {
        if (decimals < DECIMALS_MAX) {
            decimals++;
            number->digits = number->digits * 10 + (unsigned)(*in->at - '0');
            number->scale *= 10;
        } else if (*in->at != '0') {
            number->digits |= 1;
        }
    }
    return true;
}

/* Reads week, month or year, if one comes next. */
static penstock_calendar accept_calendar_unit(struct reader *in)
{
    for (size_t unit = PENSTOCK_CALENDAR_WEEK; unit < COUNT_OF(calendar_units); unit++)
        if (accept_any(in, calendar_units[unit].spellings))
            return (penstock_calendar)unit;
    return PENSTOCK_CALENDAR_NONE;
}

static bool read_unit(struct reader *in, const char *role, uint64_t *unit_ms)
{
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (accept_any(in, units[i].spellings)) {
            *unit_ms = (uint64_t)(units[i].ns / PENSTOCK_MILLISECOND);
            return true;
        }
    }
    penstock_calendar unit = accept_calendar_unit(in);
    *unit_ms = (uint64_t)(calendar_units[unit].days * DAY_NS / PENSTOCK_MILLISECOND);
    if (unit == PENSTOCK_CALENDAR_WEEK)
        return true;
    if (unit)
        return refuse(
            in,
            "a %s has no fixed length, and only a whole one can be a period; write %dd for each",
            calendar_units[unit].spellings[0], calendar_units[unit].days);
    if (!*in->at)
        return refuse(in, "the %s has no unit; add ms, s, min, h or d", role);
    return refuse(in, "%s is not a unit of time; use ms, s, min, h or d", next_word(in).text);
}

static bool read_duration(struct reader *in, const char *role, int64_t *duration_ns)
{
    struct decimal number = {1, 1};
    uint64_t unit_ms = 0;
    if (skip_blanks(in) == '-')
        return refuse(in, "the %s is negative; use 1ms or more", role);
    if (!*in->at)
        return refuse(in, "the %s is missing; write one such as 10s or 15min", role);
    accept_number(in, &number);
    if (!read_unit(in, role, &unit_ms))
        return false;
    if (ascii_is_digit(*in->at))
        return refuse(in, "the %s has two parts; use one unit, as in 90min", role);

    uint128 scaled_ms = number.digits * unit_ms;
    if (scaled_ms < number.scale)
        return refuse(in, "the %s is too short; use 1ms or more", role);
    if (scaled_ms / number.scale > DURATION_MAX_NS / PENSTOCK_MILLISECOND)
        return refuse(in, "the %s is too long; use 366d or less", role);
    if (scaled_ms % number.scale)
        return refuse(in, "the %s is no whole number of milliseconds; round it", role);
    *duration_ns = (int64_t)(scaled_ms / number.scale) * PENSTOCK_MILLISECOND;
    return true;
}

/* Suggests the same rate in whole numbers: 1/2s for 0.5/s. `period_ns` is 0 if none can be. */
static bool refuse_fraction(struct reader *in, struct decimal count, int64_t period_ns)
{
    for (unsigned factor = 2; factor <= 5; factor += 3) {
        while (count.digits % factor == 0 && count.scale % factor == 0) {
            count.digits /= factor;
            count.scale /= factor;
        }
    }
    if (!period_ns || count.digits > COUNT_MAX ||
        (uint128)count.scale * (uint64_t)period_ns > (uint64_t)DURATION_MAX_NS)
        return refuse(in, "the count is not a whole number; round it");
    char period[PENSTOCK_LIMIT_TEXT_SIZE];
    return refuse(in, "the count is not a whole number; write %" PRIu64 "/%s",
                  (uint64_t)count.digits,
                  penstock_duration_format(period_ns * (int64_t)count.scale, period));
}

/* A period in weeks is noted as a calendar's, until the algorithm is known. */
static bool read_period(struct reader *in, penstock_limit *limit)
{
    struct reader ahead = *in;
    struct decimal multiple = {1, 1};
    accept_number(&ahead, &multiple);
    limit->calendar = accept_calendar_unit(&ahead);
    if (!limit->calendar || multiple.digits != multiple.scale)
        return read_duration(in, "period", &limit->period_ns);
    limit->period_ns = calendar_units[limit->calendar].days * DAY_NS;
    *in = ahead;
    return true;
}

static bool refuse_large_count(struct reader *in)
{
    return refuse(
        in, "the count is too large; use %" PRIu64 " or less, or 50 times that in a fixed window",
        COUNT_MAX);
}

static bool set_count(struct reader *in, struct decimal count, penstock_limit *limit)
{
    if (count.digits / count.scale > WINDOW_COUNT_MAX)
        return refuse_large_count(in);
    if (count.digits % count.scale)
        return refuse_fraction(in, count, limit->calendar ? 0 : limit->period_ns);
    limit->count = limit->capacity = (uint64_t)(count.digits / count.scale);
    return true;
}

static bool read_burst(struct reader *in, uint64_t *burst)
{
    struct decimal number;
    if (*burst)
        return refuse(in, "burst is given twice; keep one");
    if (!accept_number(in, &number) || number.digits % number.scale)
        return refuse(in, "burst needs a whole number after a blank, as in burst 20");
    if (number.digits == 0)
        return refuse(in, "burst 0 lets nothing through; write burst 1 to space requests evenly");
    if (number.digits / number.scale > COUNT_MAX)
        return refuse(in, "the burst is too large; use %" PRIu64 " or less", COUNT_MAX);
    *burst = (uint64_t)(number.digits / number.scale);
    return true;
}

static bool read_ban(struct reader *in, penstock_limit *limit)
{
    if (limit->ban_ns)
        return refuse(in, "ban is given twice; keep one");
    if (!read_duration(in, "ban", &limit->ban_ns))
        return false;
    if (!accept_word(in, "to"))
        return true;
    if (!read_duration(in, "longest ban", &limit->ban_max_ns))
        return false;
    if (limit->ban_max_ns < limit->ban_ns)
        return refuse(in, "a ban can only grow; put the shorter time first, as in ban 15min to 7d");
    if (limit->ban_max_ns == limit->ban_ns)
        limit->ban_max_ns = 0;
    return true;
}

static bool read_billing_day(struct reader *in, uint32_t *day)
{
    struct decimal number;
    if (*day)
        return refuse(in, "from is given twice; keep one");
    if (!accept_number(in, &number) || number.scale > 1 || number.digits < 1 ||
        number.digits > BILLING_DAY_MAX)
        return refuse(in, "from needs a day of the month, from 1 to 31, as in from 15");
    *day = (uint32_t)number.digits;
    return true;
}

/* Leaves `*name` NULL for UTC. */
static bool read_zone(struct reader *in, bool *has_zone, const char **name)
{
    if (*has_zone)
        return refuse(in, "tz is given twice; keep one");
    *has_zone = true;
    if (!skip_blanks(in))
        return refuse(in, "tz needs a zone, as in tz Europe/Berlin");
    struct quoted quoted = next_word(in);
    struct text word = {in->at, strcspn(in->at, " \t\r\n")};
    in->at += word.size;
    if (text_equal_nocase(word, TEXT("UTC")))
        return true;
    const struct zone *zone = pk_zone_load(word);
    if (zone) {
        *name = zone->name;
        return true;
    }
    if (errno == ENOMEM)
        in->status = PENSTOCK_NO_MEMORY;
    if (errno != ENOENT && errno != ENOTDIR && errno != EINVAL)
        return refuse(in, "cannot read the zone %s: %s", quoted.text, pk_errno_text(errno));
    return refuse(in, "the zone %s is not in the system's tzdata; write one such as Europe/Berlin",
                  quoted.text);
}

static bool refuse_unknown_word(struct reader *in)
{
    char names[160] = "";
    for (penstock_algorithm algorithm = 0; algorithm < PENSTOCK_CONCURRENT; algorithm++) {
        size_t length = strlen(names);
        snprintf(names + length, sizeof names - length, "%s, ", penstock_algorithm_name(algorithm));
    }
    return refuse(
        in,
        "%s is not understood; after the period come %sfrom DAY, tz ZONE, burst N or ban DURATION",
        next_word(in).text, names);
}

static bool read_algorithm(struct reader *in, bool *named, penstock_algorithm *algorithm)
{
    for (penstock_algorithm candidate = 0; pk_algorithm_traits(candidate); candidate++) {
        if (!accept_any(in, pk_algorithm_traits(candidate)->spellings))
            continue;
        if (candidate == PENSTOCK_CONCURRENT)
            return refuse(in, "a cap has no period; write it as in 3 concurrent");
        if (*named)
            return refuse(in, "it names two algorithms; keep one");
        *named = true;
        *algorithm = candidate;
        return true;
    }
    return refuse_unknown_word(in);
}

/* Settles whether the limit follows the calendar, once all its words are read. */
static bool check_calendar(struct reader *in, penstock_limit *limit, bool named, bool has_zone)
{
    const struct calendar_unit *unit = &calendar_units[limit->calendar];
    if (implies_fixed_window(limit->calendar) && !named)
        limit->algorithm = PENSTOCK_FIXED_WINDOW;
    bool is_fixed = limit->algorithm == PENSTOCK_FIXED_WINDOW;
    if (implies_fixed_window(limit->calendar) && !is_fixed)
        return refuse(in, "a %s is always a fixed window; for %s write %dd", unit->spellings[0],
                      penstock_algorithm_name(limit->algorithm), unit->days);
    if (!is_fixed)
        limit->calendar = PENSTOCK_CALENDAR_NONE;
    if (limit->calendar && limit->period_ns != unit->days * DAY_NS)
        return refuse(in, "only a single week can be a fixed window; write the period in days");
    if (limit->billing_day && limit->calendar != PENSTOCK_CALENDAR_MONTH)
        return refuse(in, "from goes only with a month, as in 1000/month from 15");
    if (has_zone && !limit->calendar && !(is_fixed && limit->period_ns == DAY_NS))
        return refuse(in, "tz goes with a fixed window of a day, week, month or year, as in "
                          "500/day fixed-window tz Europe/Berlin");
    if (limit->zone && !limit->calendar)
        limit->calendar = PENSTOCK_CALENDAR_DAY;
    if (limit->billing_day == 1)
        limit->billing_day = 0;
    return true;
}

static bool validate_burst(struct reader *in, const penstock_limit *limit)
{
    if (!takes_burst(limit->algorithm))
        return refuse(in, "only a token bucket has a burst; drop burst or %s",
                      penstock_algorithm_name(limit->algorithm));
    const char *problem = pk_algorithm_traits(limit->algorithm)->validate_burst(limit);
    return !problem || refuse(in, "%s", problem);
}

/* Limits are passed on as their canonical text. Only a growing ban can make that too long. */
static bool validate_length(struct reader *in, const penstock_limit *limit)
{
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    return !limit->ban_max_ns || strlen(penstock_limit_format(limit, text)) + 1 < sizeof text ||
           refuse(in, "it is too long; round its durations to larger units");
}

/* What follows the period, in any order. */
static bool read_rate_words(struct reader *in, penstock_limit *limit)
{
    static const char *const burst_words[] = {"burst", "bursts", NULL};
    static const char *const ban_words[] = {"ban", "bans", NULL};
    uint64_t burst = 0;
    bool ok = true, named = false, has_zone = false;
    while (ok && skip_blanks(in)) {
        if (accept_any(in, burst_words))
            ok = read_burst(in, &burst);
        else if (accept_any(in, ban_words))
            ok = read_ban(in, limit);
        else if (accept_word(in, "from"))
            ok = read_billing_day(in, &limit->billing_day);
        else if (accept_word(in, "tz"))
            ok = read_zone(in, &has_zone, &limit->zone);
        else
            ok = read_algorithm(in, &named, &limit->algorithm);
    }
    limit->capacity = burst ? burst : limit->count;
    return ok && check_calendar(in, limit, named, has_zone) &&
           (!burst || validate_burst(in, limit)) && validate_length(in, limit);
}

/* What follows "concurrent". */
static bool read_cap_words(struct reader *in, penstock_limit *limit)
{
    limit->algorithm = PENSTOCK_CONCURRENT;
    limit->period_ns = DEFAULT_LEASE_NS;
    if (accept_word(in, "lease") && !read_duration(in, "lease", &limit->period_ns))
        return false;
    return !skip_blanks(in) ||
           refuse(in, "%s is not understood; only lease DURATION can follow concurrent",
                  next_word(in).text);
}

static bool read_limit(struct reader *in, penstock_limit *limit)
{
    static const char *const requests[] = {"r", "req", "reqs", "request", "requests", NULL};
    struct decimal count;
    if (accept_word(in, "auto"))
        return refuse(in, "auto has to time a backend's answers, so it works only in the nginx "
                          "module and in middleware; here, use a cap such as 20 concurrent");
    if (skip_blanks(in) == '-')
        return refuse(in, "the count is negative; use 0 or more");
    if (!accept_number(in, &count))
        return refuse(in, "it does not start with a count; write COUNT/PERIOD, as in 100/min");
    accept_any(in, requests);
    if (accept_any(in, pk_algorithm_traits(PENSTOCK_CONCURRENT)->spellings))
        return set_count(in, count, limit) && read_cap_words(in, limit);
    if (skip_blanks(in) == '/')
        in->at++;
    else if (!*in->at)
        return refuse(in, "the period is missing; write COUNT/PERIOD, as in 100/min");
    else if (!accept_word(in, "per"))
        return refuse(in, "%s follows the count; write plain digits and a slash, as in 1000/min",
                      next_word(in).text);
    return read_period(in, limit) && set_count(in, count, limit) && read_rate_words(in, limit);
}

penstock_status penstock_limit_parse(const char *text, penstock_limit *limit, penstock_error *error)
{
    if (!text || !limit)
        return pk_report(error, PENSTOCK_INVALID, "the limit is NULL");
    struct reader in = {"limit", text, text, error, PENSTOCK_INVALID};
    penstock_limit read = {.algorithm = DEFAULT_ALGORITHM};
    if (!read_limit(&in, &read))
        return in.status;
    if (read.count > COUNT_MAX && read.algorithm != PENSTOCK_FIXED_WINDOW &&
        !refuse_large_count(&in))
        return in.status;
    *limit = read;
    return PENSTOCK_OK;
}

penstock_status penstock_duration_parse(const char *text, int64_t *duration_ns,
                                        penstock_error *error)
{
    if (!text || !duration_ns)
        return pk_report(error, PENSTOCK_INVALID, "the duration is NULL");
    struct reader in = {"duration", text, text, error, PENSTOCK_INVALID};
    int64_t read_ns = 0;
    if (!read_duration(&in, "duration", &read_ns))
        return PENSTOCK_INVALID;
    if (skip_blanks(&in)) {
        refuse(&in, "%s follows it; use one unit, as in 90min", next_word(&in).text);
        return PENSTOCK_INVALID;
    }
    *duration_ns = read_ns;
    return PENSTOCK_OK;
}
