"""Calendar windows beside Python's zoneinfo, for every zone, from 1970 to 2100."""

import calendar
import os
import zoneinfo
from array import array
from bisect import bisect_left, bisect_right
from datetime import UTC, date, datetime, timedelta
from itertools import groupby
from pathlib import Path

from fleet import PATIENT, FleetCase
from support import BUILD, SANITIZED

FROM = int(datetime(1970, 1, 3, tzinfo=UTC).timestamp())
UNTIL = int(datetime(2101, 1, 3, tzinfo=UTC).timestamp())
EPOCH = datetime(1970, 1, 1)
MIDNIGHTS = [EPOCH + timedelta(days) for days in range(UNTIL // 86400 + 3)]
SECOND = timedelta(seconds=1)


def first_instant(zone, midnight):
    """If midnight is skipped, the date starts at the transition, between its two readings."""
    late, early = (int(midnight.replace(tzinfo=zone, fold=f).timestamp()) for f in (0, 1))
    while early < late:
        middle = (early + late) // 2
        if datetime.fromtimestamp(middle, zone).date() >= midnight.date():
            late = middle
        else:
            early = middle + 1
    return late


def day_starts(zone):
    """Days are 86,400 s apart, up to the last before the offset changes."""
    starts = []
    for offset, days in groupby(map(zone.utcoffset, MIDNIGHTS)):
        first = len(starts) * 86400 - offset // SECOND
        starts += range(first, first + (len(list(days)) - 1) * 86400, 86400)
        starts.append(first_instant(zone, MIDNIGHTS[len(starts)]))
    return starts


def days_that(is_start):
    return [day for day, midnight in enumerate(MIDNIGHTS[:-1]) if is_start(midnight.date())]


FIRSTS = days_that(lambda day: day.day == 1)


def billing_days(number):
    months = ((first, MIDNIGHTS[first]) for first in FIRSTS)
    days = (first + min(number, calendar.monthrange(m.year, m.month)[1]) - 1 for first, m in months)
    return [day for day in days if day < len(MIDNIGHTS) - 1]


PERIODS = {
    "day fixed-window": days_that(lambda _: True),
    "week fixed-window": days_that(lambda day: day.weekday() == 0),
    "month": billing_days(1),
    "month from 30": billing_days(30),
    "year": days_that(lambda day: (day.month, day.day) == (1, 1)),
}


def distinct_zones():
    """Many names are links to one file."""
    folder = Path("/usr/share/zoneinfo")
    names = sorted(zoneinfo.available_timezones() - {"localtime"})
    return list({(folder / name).read_bytes(): name for name in names}.values())


class Windows(FleetCase):
    def assert_starts(self, limit, expected, **options):
        done = self.command(
            BUILD / "tests/calendar-windows", limit, FROM, UNTIL, text=False, **options
        )
        ours = array("q", done.stdout).tolist()
        between = expected[bisect_right(expected, FROM) : bisect_left(expected, UNTIL)]
        theirs = list(dict.fromkeys(between))
        if ours != theirs:
            self.fail(f"{limit} differs at {sorted(set(ours) ^ set(theirs))[:4]}")

    def test_every_zone(self):
        zones = distinct_zones()
        self.assertGreater(len(zones), 300)
        for name in zones[:: 20 if SANITIZED else 1]:
            starts = day_starts(zoneinfo.ZoneInfo(name))
            for period, days in PERIODS.items():
                self.assert_starts(f"1/{period} tz {name}", [starts[day] for day in days])

    def test_every_billing_day(self):
        for number in range(1, 32):
            self.assert_starts(f"1/month from {number}", [d * 86400 for d in billing_days(number)])

    def test_the_environments_zone_does_not_matter(self):
        starts = [day * 86400 for day in PERIODS["month"]]
        self.assert_starts("1/month", starts, env=os.environ | {"TZ": "Asia/Tokyo"})

    def test_in_redis_a_window_follows_the_clock_of_redis(self):
        shift = timedelta(days=400, hours=5)
        preload = {
            "LD_PRELOAD": str(BUILD / "tests/libshifted-clock.so"),
            "CLOCK_SHIFT_MS": str(shift // SECOND * 1000),
        }
        self.server_program = self.write(
            "shifted",
            f"#!/bin/sh\n{' '.join(f'{k}={v}' for k, v in preload.items())} "
            f'exec {self.program("redis-server")} "$@"\n',
        )
        self.server_program.chmod(0o755)
        take = ["take", "1/month", "--store", f"{self.redis().url}?{PATIENT}"]
        now = datetime.now(UTC) + shift
        self.penstock(*take)
        first = (date(now.year, now.month, 28) + timedelta(4)).replace(day=1)
        left = datetime(first.year, first.month, 1, tzinfo=UTC) - now
        self.assertAlmostEqual(
            float(self.penstock(*take, status=1).stdout), left / SECOND, delta=30
        )
