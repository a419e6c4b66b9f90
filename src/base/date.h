/* Dates in the Gregorian calendar, from the year 1 on. libc's functions for this take a lock, and
 * some of them read TZ. */
#ifndef PENSTOCK_BASE_DATE_H
#define PENSTOCK_BASE_DATE_H

#include <stdbool.h>
#include <stdint.h>

#define DAY_S INT64_C(86400)

struct date {
    int year, month, day; /* the month and the day count from 1 */
};

static inline bool is_leap_year(int year)
{
    return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
}

/* A month of 13 gives the length of the year. */
static inline int days_before_month(int year, int month)
{
    int february_lacks = is_leap_year(year) ? 1 : 2; /* of the 30 days that the formula gives it */
    return (367 * month - 362) / 12 - (month > 2 ? february_lacks : 0);
}

static inline int days_in_month(int year, int month)
{
    return days_before_month(year, month + 1) - days_before_month(year, month);
}

/* A day's number counts from 1 January 1970. */
static inline int64_t day_number_of(struct date date)
{
    const int64_t days_before_1970 = 719162;
    int64_t past = date.year - 1;
    return past * 365 + past / 4 - past / 100 + past / 400 - days_before_1970 +
           days_before_month(date.year, date.month) + date.day - 1;
}

static inline int64_t day_number_at(int64_t time_s)
{
    return time_s / DAY_S - (time_s % DAY_S < 0);
}

static inline struct date date_of(int64_t day_number)
{
    struct date date = {1971 + (int)(day_number / 365), 1, 1}; /* never too early */
    while (day_number_of(date) > day_number)
        date.year--;
    int day_of_year = (int)(day_number - day_number_of(date));
    date.month += day_of_year / 31;
    date.month += day_of_year >= days_before_month(date.year, date.month + 1);
    date.day += day_of_year - days_before_month(date.year, date.month);
    return date;
}

/* 0 is Sunday. */
static inline int weekday_of(int64_t day_number)
{
    return (int)((day_number % 7 + 11) % 7);
}

#endif
