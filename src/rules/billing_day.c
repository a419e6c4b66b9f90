#include "rules/billing_day.h"

#include "base/date.h"

static const struct billing_day unreadable = {.form = BILLING_DAY_UNREADABLE};

static struct billing_day day_of_date(uint64_t year, uint64_t month, uint64_t day)
{
    bool exists = month >= 1 && month <= 12 && day >= 1 &&
                  day <= (uint64_t)days_in_month((int)year, (int)month);
    return exists ? (struct billing_day){BILLING_DAY_DATE, (uint16_t)day} : unreadable;
}

/* Its size tells a day from 20260315, and from a Unix time in seconds or in finer units. A column
 * of numbers that has gaps is often exported as 15.0. */
static struct billing_day day_of_number(uint64_t number, bool is_whole, const struct zone *zone)
{
    const uint64_t year_1973_s = 100000000, year_2286_s = 10000000000;
    if (is_whole && number >= 1 && number <= 31)
        return (struct billing_day){BILLING_DAY_NUMBER, (uint16_t)number};
    if (is_whole && decimal_size(number) == strlen("20260315"))
        return day_of_date(number / 10000, number / 100 % 100, number % 100);
    while (number >= year_2286_s)
        number /= 1000;
    if (number < year_1973_s)
        return unreadable;
    int64_t local_s = (int64_t)number + pk_zone_offset_at(zone, (int64_t)number).offset_s;
    return (struct billing_day){BILLING_DAY_DATE, (uint16_t)date_of(day_number_at(local_s)).day};
}

/* Whoever writes dots puts the day first. */
static struct billing_day day_before_year(uint64_t first, uint64_t second, uint64_t year,
                                          bool has_dots)
{
    struct billing_day day_first = day_of_date(year, second, first);
    struct billing_day month_first = has_dots ? unreadable : day_of_date(year, first, second);
    if (day_first.day && month_first.day && first != second)
        return (struct billing_day){.form = BILLING_DAY_AMBIGUOUS};
    return day_first.day ? day_first : month_first;
}

struct billing_day billing_day_read(struct text text, const struct zone *zone)
{
    uint64_t first, second = 0, third;
    struct text first_digits = text_cut_digits(&text);
    bool has_dot = text_starts_with(text, TEXT("."));
    if (!text_to_u64(first_digits, &first))
        return unreadable;
    if (text_cut_one_of(&text, "./-"))
        text_to_u64(text_cut_digits(&text), &second);
    if (!text.size)
        return has_dot || !second ? day_of_number(first, !second, zone) : unreadable;
    struct text third_digits = text_cut_one_of(&text, "./-") ? text_cut_digits(&text) : TEXT("");
    if (!text_to_u64(third_digits, &third) || (text.size && !text_cut_one_of(&text, " T,")))
        return unreadable;
    if (first_digits.size == 4)
        return day_of_date(first, second, third);
    return third_digits.size == 4 ? day_before_year(first, second, third, has_dot) : unreadable;
}
