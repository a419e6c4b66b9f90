/* The text of limits and durations: COUNT/PERIOD [ALGORITHM] [burst N] [ban DURATION]. */
#include <penstock.h>

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "algorithm/algorithm.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"

#define COUNT_MAX UINT64_C(1000000000000)
#define DURATION_MAX_NS (DAY_NS * 366)
#define DECIMALS_MAX 12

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

static const struct {
    const char *spellings[6];
    const char *suggestion;
} foreign_units[] = {
    {{"w", "week", "weeks"}, "7d"},
    {{"mo", "month", "months"}, "30d"},
    {{"y", "year", "years"}, "365d"},
};

struct reader {
    const char *what; /* "limit" or "duration" */
    const char *text;
    const char *at;
    penstock_error *error;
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
    pk_fail(in->error, PENSTOCK_INVALID, "%s %s: %s", in->what, pk_quote(in->text).text, cause);
    return false;
}

/* The functions of <ctype.h> depend on the program's locale, and a limit's meaning must not. */
static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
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
    if (!is_digit(in->at[in->at[0] == '.']))
        return false;
    *number = (struct decimal){0, 1};
    for (; is_digit(*in->at); in->at++)
        number->digits = min_u128(number->digits * 10 + (unsigned)(*in->at - '0'), COUNT_MAX + 1);
    if (in->at[0] != '.' || !is_digit(in->at[1]))
        return true;
    in->at++;
    for (int decimals = 0; is_digit(*in->at); in->at++) {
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

static bool read_unit(struct reader *in, const char *role, uint64_t *unit_ms)
{
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (accept_any(in, units[i].spellings)) {
            *unit_ms = (uint64_t)(units[i].ns / PENSTOCK_MILLISECOND);
            return true;
        }
    }
    for (size_t i = 0; i < COUNT_OF(foreign_units); i++)
        if (accept_any(in, foreign_units[i].spellings))
            return refuse(in, "a %s is not a unit; write %s", foreign_units[i].spellings[1],
                          foreign_units[i].suggestion);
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
    if (is_digit(*in->at))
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

/* Suggests the same rate in whole numbers: 1/2s for 0.5/s. */
static bool refuse_fraction(struct reader *in, struct decimal count, int64_t period_ns)
{
    for (unsigned factor = 2; factor <= 5; factor += 3) {
        while (count.digits % factor == 0 && count.scale % factor == 0) {
            count.digits /= factor;
            count.scale /= factor;
        }
    }
    if (count.digits > COUNT_MAX ||
        (uint128)count.scale * (uint64_t)period_ns > (uint64_t)DURATION_MAX_NS)
        return refuse(in, "the count is not a whole number; round it");
    char period[PENSTOCK_LIMIT_TEXT_SIZE];
    return refuse(in, "the count is not a whole number; write %" PRIu64 "/%s",
                  (uint64_t)count.digits,
                  penstock_duration_format(period_ns * (int64_t)count.scale, period));
}

static bool read_rate(struct reader *in, penstock_limit *limit)
{
    static const char *const requests[] = {"r", "req", "reqs", "request", "requests", NULL};
    struct decimal count;
    if (skip_blanks(in) == '-')
        return refuse(in, "the count is negative; use 0 or more");
    if (!accept_number(in, &count))
        return refuse(in, "it does not start with a count; write COUNT/PERIOD, as in 100/min");
    accept_any(in, requests);
    if (skip_blanks(in) == '/')
        in->at++;
    else if (!*in->at)
        return refuse(in, "the period is missing; write COUNT/PERIOD, as in 100/min");
    else if (!accept_word(in, "per"))
        return refuse(in, "%s follows the count; write plain digits and a slash, as in 1000/min",
                      next_word(in).text);
    if (!read_duration(in, "period", &limit->period_ns))
        return false;
    if (count.digits / count.scale > COUNT_MAX)
        return refuse(in, "the count is too large; use %" PRIu64 " or less", COUNT_MAX);
    if (count.digits % count.scale)
        return refuse_fraction(in, count, limit->period_ns);
    limit->count = (uint64_t)(count.digits / count.scale);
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

static bool read_ban(struct reader *in, int64_t *ban_ns)
{
    if (*ban_ns)
        return refuse(in, "ban is given twice; keep one");
    return read_duration(in, "ban", ban_ns);
}

static bool refuse_unknown_word(struct reader *in)
{
    char names[160] = "";
    penstock_algorithm algorithm;
    for (uint32_t id = 0; pk_algorithm_from_id(id, &algorithm); id++) {
        size_t length = strlen(names);
        snprintf(names + length, sizeof names - length, "%s, ", penstock_algorithm_name(algorithm));
    }
    return refuse(in, "%s is not understood; after the period come %sburst N or ban DURATION",
                  next_word(in).text, names);
}

static bool read_algorithm(struct reader *in, bool *named, penstock_algorithm *algorithm)
{
    penstock_algorithm candidate;
    for (uint32_t id = 0; pk_algorithm_from_id(id, &candidate); id++) {
        if (!accept_any(in, pk_algorithm_traits(candidate)->spellings))
            continue;
        if (*named)
            return refuse(in, "it names two algorithms; keep one");
        *named = true;
        *algorithm = candidate;
        return true;
    }
    return refuse_unknown_word(in);
}

static bool takes_burst(penstock_algorithm algorithm)
{
    const struct algorithm_traits *traits = pk_algorithm_traits(algorithm);
    return traits && traits->check_burst;
}

static bool check_burst(struct reader *in, const penstock_limit *limit)
{
    if (!takes_burst(limit->algorithm))
        return refuse(in, "only a token bucket has a burst; drop burst or %s",
                      penstock_algorithm_name(limit->algorithm));
    const char *problem = pk_algorithm_traits(limit->algorithm)->check_burst(limit);
    return !problem || refuse(in, "%s", problem);
}

static bool read_limit(struct reader *in, penstock_limit *limit)
{
    static const char *const burst_words[] = {"burst", "bursts", NULL};
    static const char *const ban_words[] = {"ban", "bans", NULL};
    uint64_t burst = 0;
    bool named = false;
    bool ok = read_rate(in, limit);
    while (ok && skip_blanks(in)) {
        if (accept_any(in, burst_words))
            ok = read_burst(in, &burst);
        else if (accept_any(in, ban_words))
            ok = read_ban(in, &limit->ban_ns);
        else
            ok = read_algorithm(in, &named, &limit->algorithm);
    }
    limit->capacity = burst ? burst : limit->count;
    return ok && (!burst || check_burst(in, limit));
}

penstock_status penstock_limit_parse(const char *text, penstock_limit *limit, penstock_error *error)
{
    if (!text || !limit)
        return pk_fail(error, PENSTOCK_INVALID, "the limit is NULL");
    struct reader in = {"limit", text, text, error};
    penstock_limit read = {.algorithm = DEFAULT_ALGORITHM};
    if (!read_limit(&in, &read))
        return PENSTOCK_INVALID;
    *limit = read;
    return PENSTOCK_OK;
}

penstock_status penstock_duration_parse(const char *text, int64_t *duration_ns,
                                        penstock_error *error)
{
    if (!text || !duration_ns)
        return pk_fail(error, PENSTOCK_INVALID, "the duration is NULL");
    struct reader in = {"duration", text, text, error};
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

char *penstock_limit_format(const penstock_limit *limit, char text[PENSTOCK_LIMIT_TEXT_SIZE])
{
    if (!limit || !text)
        return NULL;
    char duration[PENSTOCK_LIMIT_TEXT_SIZE];
    const struct unit *unit = unit_of(limit->period_ns);
    const char *period = limit->period_ns == unit->ns
                             ? unit->spellings[0]
                             : penstock_duration_format(limit->period_ns, duration);
    char *end = text + PENSTOCK_LIMIT_TEXT_SIZE;
    char *at = text;
    at += snprintf(at, (size_t)(end - at), "%" PRIu64 "/%.20s", limit->count, period);
    if (limit->algorithm != DEFAULT_ALGORITHM)
        at += snprintf(at, (size_t)(end - at), " %s", penstock_algorithm_name(limit->algorithm));
    if (takes_burst(limit->algorithm) && limit->capacity != limit->count)
        at += snprintf(at, (size_t)(end - at), " burst %" PRIu64, limit->capacity);
    if (limit->ban_ns)
        snprintf(at, (size_t)(end - at), " ban %.20s",
                 penstock_duration_format(limit->ban_ns, duration));
    return text;
}

char *penstock_limit_describe(const penstock_limit *limit, char text[PENSTOCK_LIMIT_TEXT_SIZE])
{
    const struct algorithm_traits *traits = limit ? pk_algorithm_traits(limit->algorithm) : NULL;
    if (!traits || !text)
        return NULL;
    char duration[PENSTOCK_LIMIT_TEXT_SIZE], burst[48] = "", ban[48] = "";
    if (takes_burst(limit->algorithm))
        snprintf(burst, sizeof burst, ", up to %" PRIu64 " at once", limit->capacity);
    if (limit->ban_ns)
        snprintf(ban, sizeof ban, ", then a ban of %.20s",
                 penstock_duration_format(limit->ban_ns, duration));
    int length = snprintf(text, PENSTOCK_LIMIT_TEXT_SIZE, "%" PRIu64 " %s %.20s%s%s", limit->count,
                          traits->period_phrase,
                          penstock_duration_format(limit->period_ns, duration), burst, ban);
    return length < PENSTOCK_LIMIT_TEXT_SIZE ? text : NULL;
}

const char *penstock_limit_warning(const penstock_limit *limit)
{
    const struct algorithm_traits *traits = limit ? pk_algorithm_traits(limit->algorithm) : NULL;
    return traits && traits->warning ? traits->warning(limit) : NULL;
}
