#include "base/zone.h"

#include "base/date.h"
#include "base/numbers.h"

enum {
    HOUR_S = 3600
};

static bool take_byte(struct text *text, char byte)
{
    bool is_next = text->size && text->bytes[0] == byte;
    *text = text_from(*text, is_next);
    return is_next;
}

static bool take_number(struct text *text, int least, int most, int *number)
{
    size_t size = 0;
    for (*number = 0; size < min_u64(text->size, 3) && ascii_is_digit(text->bytes[size]); size++)
        *number = *number * 10 + (text->bytes[size] - '0');
    *text = text_from(*text, size);
    return size && *number >= least && *number <= most;
}

/* An abbreviation such as CET, or <+03>. */
static bool take_abbreviation(struct text *text)
{
    if (take_byte(text, '<'))
        return text_cut(text, '>').size;
    size_t size = 0;
    while (size < text->size && ascii_is_letter(text->bytes[size]))
        size++;
    *text = text_from(*text, size);
    return size;
}

/* [+|-]HOURS[:MINUTES[:SECONDS]] */
static bool take_time(struct text *text, int most_hours, int32_t *time_s)
{
    int sign = !take_byte(text, '+') && take_byte(text, '-') ? -1 : 1;
    int hours, minutes = 0, seconds = 0;
    bool ok = take_number(text, 0, most_hours, &hours) &&
              (!take_byte(text, ':') || take_number(text, 0, 59, &minutes)) &&
              (!take_byte(text, ':') || take_number(text, 0, 59, &seconds));
    *time_s = sign * (hours * HOUR_S + minutes * 60 + seconds);
    return ok;
}

/* POSIX counts an offset westward. */
static bool take_offset(struct text *text, int32_t *offset_s)
{
    bool ok = take_time(text, 24, offset_s);
    *offset_s = -*offset_s;
    return ok;
}

static bool take_day(struct text *text, struct yearly_time *yearly)
{
    if (take_byte(text, 'M')) {
        yearly->form = YEARLY_WEEKDAY;
        return take_number(text, 1, 12, &yearly->month) && take_byte(text, '.') &&
               take_number(text, 1, 5, &yearly->week) && take_byte(text, '.') &&
               take_number(text, 0, 6, &yearly->day);
    }
    yearly->form = take_byte(text, 'J') ? YEARLY_JULIAN_DAY : YEARLY_DAY_OF_YEAR;
    return take_number(text, yearly->form == YEARLY_JULIAN_DAY, 365, &yearly->day);
}

static bool take_yearly_time(struct text *text, struct yearly_time *yearly)
{
    yearly->time_s = 2 * HOUR_S;
    return take_byte(text, ',') && take_day(text, yearly) &&
           (!take_byte(text, '/') || take_time(text, 167, &yearly->time_s));
}

bool pk_zone_rule_parse(struct text text, struct zone_rule *rule)
{
    if (!take_abbreviation(&text) || !take_offset(&text, &rule->standard_offset_s))
        return false;
    if (!text.size)
        return true;
    rule->has_daylight = true;
    rule->daylight_offset_s = rule->standard_offset_s + HOUR_S;
    return take_abbreviation(&text) &&
           (text_starts_with(text, TEXT(",")) || take_offset(&text, &rule->daylight_offset_s)) &&
           take_yearly_time(&text, &rule->daylight_start) &&
           take_yearly_time(&text, &rule->daylight_end) && !text.size;
}

static int64_t day_number_in(const struct yearly_time *yearly, int year)
{
    switch (yearly->form) {
    case YEARLY_JULIAN_DAY:
        return day_number_of((struct date){year, 1, yearly->day}) +
               (yearly->day >= 60 && is_leap_year(year));
    case YEARLY_DAY_OF_YEAR:
        return day_number_of((struct date){year, 1, 1 + yearly->day});
    case YEARLY_WEEKDAY:
        break;
    }
    int64_t first = day_number_of((struct date){year, yearly->month, 1});
    int days = (yearly->day - weekday_of(first) + 7) % 7 + 7 * (yearly->week - 1);
    return first + (days < days_in_month(year, yearly->month) ? days : days - 7);
}

static int64_t instant_in(const struct yearly_time *yearly, int year, int32_t offset_before_s)
{
    return day_number_in(yearly, year) * DAY_S + yearly->time_s - offset_before_s;
}

/* A year's transitions may fall in the years beside it. If daylight time lasts all year, it ends at
 * the instant at which it starts again, and the later year wins. */
struct zone_offset pk_zone_rule_offset_at(const struct zone_rule *rule, int64_t time_s)
{
    struct zone_offset found = {rule->standard_offset_s, INT64_MAX};
    int this_year = date_of(day_number_at(time_s)).year;
    int64_t latest_s = INT64_MIN;
    for (int year = this_year - 1; rule->has_daylight && year <= this_year + 1; year++) {
        const struct zone_transition both[] = {
            {instant_in(&rule->daylight_start, year, rule->standard_offset_s),
             rule->daylight_offset_s},
            {instant_in(&rule->daylight_end, year, rule->daylight_offset_s),
             rule->standard_offset_s}};
        for (const struct zone_transition *each = both; each < both + COUNT_OF(both); each++) {
            if (each->time_s > time_s) {
                found.until_s = min_i64(found.until_s, each->time_s);
            } else if (each->time_s >= latest_s) {
                latest_s = each->time_s;
                found.offset_s = each->offset_s;
            }
        }
    }
    return found;
}
