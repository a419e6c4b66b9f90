#include "limit/calendar.h"

#include "base/date.h"
#include "base/numbers.h"

/* The first instant at which the local date is this one or later. A zone may skip midnight, or the
 * whole date, and may go back across midnight. */
static int64_t first_instant_s(const struct zone *zone, int64_t day_number)
{
    int64_t midnight_s = day_number * DAY_S;
    for (int64_t from_s = midnight_s - ZONE_OFFSET_MAX_S;;) {
        struct zone_offset offset = pk_zone_offset_at(zone, from_s);
        int64_t instant_s = max_i64(from_s, midnight_s - offset.offset_s);
        if (instant_s < offset.until_s)
            return instant_s;
        from_s = offset.until_s;
    }
}

/* `months` counts from January of the year 0. */
static int64_t billing_day_in(int months, unsigned billing_day)
{
    int year = months / 12, month = months % 12 + 1;
    int day = (int)min_i64(max_i64(billing_day, 1), days_in_month(year, month));
    return day_number_of((struct date){year, month, day});
}

/* The numbers of a window's first day, and of the next window's. */
struct day_span {
    int64_t first, next;
};

static struct day_span days_around(penstock_calendar unit, unsigned billing_day, int64_t day)
{
    switch (unit) {
    case PENSTOCK_CALENDAR_WEEK: {
        int64_t monday = day - (weekday_of(day) + 6) % 7;
        return (struct day_span){monday, monday + 7};
    }
    case PENSTOCK_CALENDAR_MONTH: {
        struct date date = date_of(day);
        int months = date.year * 12 + date.month - 1;
        int64_t start = billing_day_in(months, billing_day);
        return start <= day ? (struct day_span){start, billing_day_in(months + 1, billing_day)}
                            : (struct day_span){billing_day_in(months - 1, billing_day), start};
    }
    case PENSTOCK_CALENDAR_YEAR: {
        int year = date_of(day).year;
        return (struct day_span){day_number_of((struct date){year, 1, 1}),
                                 day_number_of((struct date){year + 1, 1, 1})};
    }
    case PENSTOCK_CALENDAR_DAY:
    case PENSTOCK_CALENDAR_NONE:
        break;
    }
    return (struct day_span){day, day + 1};
}

/* After a zone has gone back across midnight, its date is that of a window which has ended. */
struct time_span pk_calendar_window(const struct calendar *calendar, unsigned billing_day,
                                    uint64_t time_ns)
{
    const struct zone *zone = calendar->zone;
    int64_t time_s = (int64_t)(time_ns / PENSTOCK_SECOND), end_s;
    struct day_span days = {.next =
                                day_number_at(time_s + pk_zone_offset_at(zone, time_s).offset_s)};
    do {
        days = days_around(calendar->unit, billing_day ? billing_day : calendar->billing_day,
                           days.next);
        end_s = first_instant_s(zone, days.next);
    } while (end_s <= time_s);
    uint64_t start_s = (uint64_t)max_i64(first_instant_s(zone, days.first), 0);
    return (struct time_span){start_s * PENSTOCK_SECOND, (uint64_t)end_s * PENSTOCK_SECOND};
}
