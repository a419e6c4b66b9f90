#include "base/timestamp.h"

#include <penstock.h>

#include "base/date.h"
#include "base/numbers.h"

struct civil_time {
    int year, month, day, hour, minute, second;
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
    if (!text_starts_with(*text, TEXT(".")))
        return true;
    size_t end = 1;
    while (end < text->size && text->bytes[end] >= '0' && text->bytes[end] <= '9')
        end++;
    struct text digits = {text->bytes + 1, end - 1};
    *text = text_from(*text, end);
    return read_fraction(digits, &time->fraction_ns);
}

/* "-0400" or "-04:00", and nothing after it. */
static bool read_zone(struct text text, int *zone_minutes)
{
    int hours, minutes;
    int sign = text_starts_with(text, TEXT("+")) - text_starts_with(text, TEXT("-"));
    text = text_from(text, 1);
    if (!sign || !take_digits(&text, 2, text.size == 5 ? ':' : '\0', &hours) ||
        !take_digits(&text, 2, '\0', &minutes))
        return false;
    *zone_minutes = sign * (hours * 60 + minutes);
    return !text.size && hours < 24 && minutes < 60;
}

/* timegm does this, but takes a lock and accepts the 31st of February. */
static bool since_epoch(struct civil_time time, int64_t *time_ns)
{
    if (time.month < 1 || time.month > 12 || time.day < 1 || time.hour > 23 || time.minute > 59 ||
        time.second > 60 || time.day > days_in_month(time.year, time.month))
        return false;
    int64_t days = day_number_of((struct date){time.year, time.month, time.day});
    int64_t seconds =
        ((days * 24 + time.hour) * 60 + time.minute - time.zone_minutes) * 60 + time.second;
    return seconds >= 0 && combine((uint64_t)seconds, time.fraction_ns, time_ns);
}

bool timestamp_from_common(struct text text, int64_t *time_ns)
{
    struct civil_time time = {0};
    return take_digits(&text, 2, '/', &time.day) && take_month_name(&text, &time.month) &&
           take_digits(&text, 4, ':', &time.year) && take_time_of_day(&text, &time) &&
           read_zone(text_trim(text), &time.zone_minutes) && since_epoch(time, time_ns);
}

bool timestamp_from_iso(struct text text, int64_t *time_ns)
{
    struct civil_time time = {0};
    return take_digits(&text, 4, '-', &time.year) && take_digits(&text, 2, '-', &time.month) &&
           take_digits(&text, 2, 'T', &time.day) && take_time_of_day(&text, &time) &&
           (text_equal(text, TEXT("Z")) || read_zone(text, &time.zone_minutes)) &&
           since_epoch(time, time_ns);
}
