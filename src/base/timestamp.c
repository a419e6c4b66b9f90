#include "base/timestamp.h"

#include <penstock.h>
#include <stdio.h>
#include <time.h>

#include "base/date.h"
#include "base/numbers.h"

struct civil_time {
    int year, month, day, hour, minute, second;
    bool has_zone;
    int zone_minutes;
    uint64_t fraction_ns;
};

static bool read_fraction(struct text digits, uint64_t *ns)
{
    if (digits.size > 9 || !text_to_u64(digits, ns))
        return false;
    for (size_t i = digits.size; i < 9; i++)
        *ns *= 10;
    return true;
}

static bool combine(uint64_t seconds, uint64_t fraction_ns, int64_t *time_ns)
{
    uint128 ns = (uint128)seconds * PENSTOCK_SECOND + fraction_ns;
    *time_ns = (int64_t)ns;
    return ns <= INT64_MAX;
}

bool timestamp_from_seconds(struct text text, int64_t *time_ns)
{
    uint64_t seconds, fraction_ns = 0;
    return text_to_u64(text_cut(&text, '.'), &seconds) &&
           (!text.size || read_fraction(text, &fraction_ns)) &&
           combine(seconds, fraction_ns, time_ns);
}

bool timestamp_take_count(struct text *text, int64_t unit_ns, int64_t *time_ns)
{
    enum {
        DIGITS_MAX = 20
    };
    struct text whole = text_cut_digits(text);
    struct text fraction = text_cut_one_of(text, ".") ? text_cut_digits(text) : TEXT("");
    if (!whole.size || whole.size > DIGITS_MAX)
        return false;
    uint128 ns = 0;
    int64_t exponent = 0;
    for (size_t i = 0; i < whole.size; i++)
        ns = ns * 10 + (unsigned)(whole.bytes[i] - '0');
    for (size_t i = 0; i < fraction.size && whole.size + i < DIGITS_MAX; i++, exponent--)
        ns = ns * 10 + (unsigned)(fraction.bytes[i] - '0');
    if (text_cut_one_of(text, "eE")) {
        bool is_negative = text_starts_with(*text, TEXT("-"));
        uint64_t power;
        text_cut_one_of(text, "+-");
        if (!text_to_u64(text_cut_digits(text), &power) || power > DIGITS_MAX)
            return false;
        exponent += is_negative ? -(int64_t)power : (int64_t)power;
    }
    for (; exponent < 0 && unit_ns % 10 == 0; exponent++)
        unit_ns /= 10;
    for (ns *= (uint64_t)unit_ns; exponent < 0; exponent++)
        ns /= 10;
    for (; exponent > 0 && ns <= INT64_MAX; exponent--)
        ns *= 10;
    *time_ns = (int64_t)ns;
    return ns <= INT64_MAX;
}

/* Reads exactly `count` digits and then, unless it is NUL, the character `then`. */
static bool take_digits(struct text *text, size_t count, char then, int *number)
{
    size_t size = count + (then != '\0');
    if (text->size < size || (then && text->bytes[count] != then))
        return false;
    *number = 0;
    for (size_t i = 0; i < count; i++) {
        if (text->bytes[i] < '0' || text->bytes[i] > '9')
            return false;
        *number = *number * 10 + (text->bytes[i] - '0');
    }
    *text = text_from(*text, size);
    return true;
}

static bool take_month_name(struct text *text, int *month)
{
    static const char names[] = "janfebmaraprmayjunjulaugsepoctnovdec";
    if (text->size < 4 || text->bytes[3] != '/')
        return false;
    const char name[] = {(char)(text->bytes[0] | 0x20), (char)(text->bytes[1] | 0x20),
                         (char)(text->bytes[2] | 0x20)};
    *text = text_from(*text, 4);
    for (size_t i = 0; i < 12; i++) {
        *month = (int)i + 1;
        if (memcmp(names + 3 * i, name, 3) == 0)
            return true;
    }
    return false;
}

/* "02:00:00", perhaps with a fraction. */
static bool take_time_of_day(struct text *text, struct civil_time *time)
{
    if (!take_digits(text, 2, ':', &time->hour) || !take_digits(text, 2, ':', &time->minute) ||
        !take_digits(text, 2, '\0', &time->second))
        return false;
    return !text_starts_with(*text, TEXT(".")) ||
           (text_cut_one_of(text, ".") && read_fraction(text_cut_digits(text), &time->fraction_ns));
}

/* Takes "Z", "-0400" or " -04:00" off the front, if it is there. False if it is out of range. */
static bool take_zone(struct text *text, struct civil_time *time)
{
    struct text rest = *text;
    int hours = 0, minutes = 0;
    text_cut_one_of(&rest, " ");
    int sign = text_starts_with(rest, TEXT("-")) ? -1 : 1;
    if (text_starts_with(*text, TEXT("Z")))
        rest = text_from(*text, 1);
    else if (!text_cut_one_of(&rest, "+-") ||
             !(take_digits(&rest, 2, ':', &hours) || take_digits(&rest, 2, '\0', &hours)) ||
             !take_digits(&rest, 2, '\0', &minutes))
        return true;
    *text = rest;
    time->has_zone = true;
    time->zone_minutes = sign * (hours * 60 + minutes);
    return hours < 24 && minutes < 60;
}

/* Of an hour that a zone has twice, this gives the first. */
static int64_t utc_of_local(const struct zone *zone, int64_t local_s)
{
    struct zone_offset before = pk_zone_offset_at(zone, local_s - INT64_C(24) * 60 * 60);
    int64_t time_s = local_s - before.offset_s;
    return time_s < before.until_s ? time_s
                                   : local_s - pk_zone_offset_at(zone, before.until_s).offset_s;
}

/* timegm does this, but takes a lock and accepts the 31st of February. */
static bool since_epoch(struct civil_time time, const struct zone *zone, int64_t *time_ns)
{
    if (time.month < 1 || time.month > 12 || time.day < 1 || time.hour > 23 || time.minute > 59 ||
        time.second > 60 || time.day > days_in_month(time.year, time.month))
        return false;
    int64_t days = day_number_of((struct date){time.year, time.month, time.day});
    int64_t seconds =
        ((days * 24 + time.hour) * 60 + time.minute - time.zone_minutes) * 60 + time.second;
    if (zone && !time.has_zone)
        seconds = utc_of_local(zone, seconds);
    return seconds >= 0 && combine((uint64_t)seconds, time.fraction_ns, time_ns);
}

bool timestamp_take_common(struct text *text, const struct zone *zone, int64_t *time_ns)
{
    struct civil_time time = {0};
    return take_digits(text, 2, '/', &time.day) && take_month_name(text, &time.month) &&
           take_digits(text, 4, ':', &time.year) && take_time_of_day(text, &time) &&
           take_zone(text, &time) && since_epoch(time, zone, time_ns);
}

bool timestamp_take_iso(struct text *text, const struct zone *zone, int64_t *time_ns)
{
    struct civil_time time = {0};
    char separator = text_starts_with(text_from(*text, 4), TEXT("/")) ? '/' : '-';
    return take_digits(text, 4, separator, &time.year) &&
           take_digits(text, 2, separator, &time.month) &&
           (take_digits(text, 2, 'T', &time.day) || take_digits(text, 2, ' ', &time.day)) &&
           take_time_of_day(text, &time) && take_zone(text, &time) &&
           since_epoch(time, zone, time_ns);
}

bool timestamp_take_by_pattern(struct text *text, const char *pattern, const struct zone *zone,
                               int64_t *time_ns)
{
    char string[TIME_PATTERN_MAX + 1], front[TIME_PATTERN_MAX + 1];
    const char *fraction = strstr(pattern, "%f");
    *write_text(string, (struct text){text->bytes, min_u64(text->size, TIME_PATTERN_MAX)}) = '\0';
    snprintf(front, sizeof front, "%.*s", fraction ? (int)(fraction - pattern) : TIME_PATTERN_MAX,
             pattern);

    struct tm parts = {.tm_year = 70, .tm_mday = 1};
    uint64_t fraction_ns = 0;
    const char *end = strptime(string, front, &parts);
    if (end && fraction) {
        struct text rest = text_of(end), digits = text_cut_digits(&rest);
        end = read_fraction(digits, &fraction_ns)
                  ? strptime(end + digits.size, fraction + 2, &parts)
                  : NULL;
    }
    if (!end)
        return false;
    *text = text_from(*text, (size_t)(end - string));
    return since_epoch((struct civil_time){parts.tm_year + 1900, parts.tm_mon + 1, parts.tm_mday,
                                           parts.tm_hour, parts.tm_min, parts.tm_sec,
                                           strstr(pattern, "%z") || strstr(pattern, "%s"),
                                           (int)(parts.tm_gmtoff / 60), fraction_ns},
                       zone, time_ns);
}
