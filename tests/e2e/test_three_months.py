"""Plays three months for 10,000 customers against two servers, and keeps a plain model beside them.

The bills have to equal the model's to the unit, and each alert has to come once. Meanwhile customers
change their plan, limit and billing day, leave, are reset and get refunds. The servers are killed,
and Redis is away over the end of a month and later loses all its data.

In the model, `over` grows by the part of each cost that goes beyond the limit of that moment, and a
refund comes off it first. A machine that is cut off from Redis cannot know where in the allowance
a cost lies. So where `over` does not follow from the total, it may lack what was used meanwhile.
"""

import calendar
import json
import os
import random
import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache
from zoneinfo import ZoneInfo

from billing import BillingCase, utc
from serving import eventually, read_to_end
from support import SANITIZED

CUSTOMERS = 2_000 if SANITIZED else 10_000
REQUESTS_A_STEP, SPENDS_A_STEP = CUSTOMERS // 4, CUSTOMERS // 25
STEPS, STEP = 16, timedelta(days=6, hours=1)
START = utc("2031-01-27T09:30")  # A short month follows, and both zones change their clocks.
ZONES = {"calls": ZoneInfo("Europe/Berlin"), "budget": ZoneInfo("America/Los_Angeles")}
PLANS = {"free": 100, "pro": 150, "metered": 0, "partner": None}
BUDGET = 2_500_000  # millionths

RULES = """
customers: {file: customers.csv, by: bearer}
rules:
  - name: calls
    key: customer:id
    if_missing: deny
    cost: header:X-Cost
    plan: customer:plan
    base_plan: free
    billing_day: customer:day
    limit: 100/month tz Europe/Berlin
    limit_from: customer:limit
    meter: true
    alert_at: [80%, 100%]
    overrides:
      - {name: pro, limit: 150/month tz Europe/Berlin, overage: allow}
      - {name: metered, limit: 0/month tz Europe/Berlin, overage: allow}
      - {name: partner, limit: unlimited}
  - name: budget
    match: {path: /never}
    key: customer:id
    if_missing: deny
    billing_day: customer:day
    limit: 2.50 USD/month tz America/Los_Angeles
    overage: allow
    meter: true
"""


@cache
def boundaries(rule, day):
    months = [(year, month) for year in (2030, 2031) for month in range(1, 13)]
    days = [(y, m, min(day, calendar.monthrange(y, m)[1])) for y, m in months]
    return [datetime(*date, tzinfo=ZONES[rule]).astimezone(UTC) for date in days]


def next_boundary(rule, day, time):
    return next(boundary for boundary in boundaries(rule, day) if boundary > time)


@cache
def stamp(time):
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"


@dataclass
class Period:
    start: datetime
    end: datetime
    next_end: datetime
    limit: int | None
    used: int = 0
    forgiven: int = 0
    over: int = 0
    machines: set = field(default_factory=set)
    is_plain: bool = True  # One limit, no reset, and no machine that first saw it past its limit.
    used_apart: int = 0  # in an outage, by a customer of both machines


@dataclass
class Customer:
    number: int
    plan: str
    day: int
    own_limit: int | None
    has_left: bool = False
    periods: dict = field(default_factory=lambda: {"calls": [], "budget": []})

    @property
    def id(self):
        return f"c{self.number:05}"

    def limit(self):
        return PLANS[self.plan] if self.own_limit is None else self.own_limit

    def running(self, rule, now):
        return next((period for period in self.periods[rule][-1:] if period.end > now), None)

    def spend(self, rule, now, cost, limit, machine, is_apart):
        """A period that is running keeps its end, and the next starts where that one ends."""
        periods = self.periods[rule]
        if not self.running(rule, now):
            end = next_boundary(rule, self.day, now)
            start = max(b for b in boundaries(rule, self.day) if b < end)
            start = max([start] + [period.end for period in periods])
            periods.append(Period(start, end, next_boundary(rule, self.day, end), limit))
        period = periods[-1]
        left = float("inf") if limit is None else limit - (period.used - period.forgiven)
        period.over += max(cost - max(left, 0), 0)
        period.used += cost
        period.is_plain &= limit == period.limit and (left >= 0 or machine in period.machines)
        period.machines.add(machine)
        period.used_apart += cost if is_apart and self.number % 3 else 0
        period.limit = limit
        return period

    def row(self, rule, period):
        limit, over = period.limit, period.over
        amounts = [str(period.used), "" if limit is None else str(limit), str(over), ""]
        if rule == "budget":
            amounts = [
                f"{Decimal(period.used) / 10**6:.6f}",
                "2.5",
                f"{Decimal(over) / 10**6:.6f}",
                "USD",
            ]
        return [rule, self.id, stamp(period.start), stamp(period.end), *amounts]


def pipeline(server, port, requests):
    """Returns each answer's status and what follows it."""
    answers = b""
    for start in range(0, len(requests), 200):
        *first, (head, body) = requests[start : start + 200]
        with server.raw(port) as connection:
            text = (
                "".join(f"{h}\r\n{b}" for h, b in first) + f"{head}Connection: close\r\n\r\n{body}"
            )
            connection.sendall(text.encode())
            answers += read_to_end(connection)
    return re.findall(r"HTTP/1.1 (\d+)(.*?)(?=HTTP/1.1 |$)", answers.decode(), re.S)


def api_request(verb, **check):
    body = json.dumps({"checks": [check]})
    return f"POST /v1/{verb} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n", body


class OnAFile(BillingCase):
    def write_customers(self):
        rows = (
            f"key-{c.id},{c.id},{c.plan},{c.day},{'' if c.own_limit is None else f'{c.own_limit}/month'}\n"
            for c in self.customers
            if not c.has_left
        )
        self.write("customers.csv", "key,id,plan,day,limit\n" + "".join(rows))

    def start_servers(self):
        environments = [
            os.environ | {"STATE_DIRECTORY": str(self.folder / f"machine-{i}")} for i in (0, 1)
        ]
        self.servers = [self.start_server(RULES, env=environment) for environment in environments]

    def kill_servers(self):
        for server in self.servers:
            server.kill()
        self.start_servers()

    def choose(self, count):
        """A tenth of the customers make half of the requests."""
        numbers = (
            self.rng.randrange(self.rng.choice((CUSTOMERS // 10, CUSTOMERS))) for _ in range(count)
        )
        return [self.customers[number] for number in numbers]

    def machine_of(self, customer):
        """Without Redis, a machine knows only the billing days that it has seen."""
        return customer.number // 3 % 2 if customer.number % 3 == 0 else self.rng.randrange(2)

    def by_machine(self, customers):
        machines = [self.machine_of(customer) for customer in customers]
        for i, server in enumerate(self.servers):
            yield (
                server,
                [c for c, machine in zip(customers, machines, strict=True) if machine == i],
            )

    def spend(self, server, customer, rule, cost, limit):
        machine = self.servers.index(server) if self.on_redis else 0
        return customer.spend(rule, self.now, cost, limit, machine, not self.is_exact)

    def bill(self, *words):
        """An `over` that lacks no more than an outage explains is given as the model's."""
        rows = super().bill(*words)
        for row in rows:
            customer, unit = self.customers[int(row[1][1:])], 10**6 if row[7] else 1
            for period in customer.periods[row[0]]:
                lack = period.over - Decimal(row[6]) * unit
                may_lack = 0 if period.is_plain else period.used_apart
                if stamp(period.end) == row[3] and 0 < lack <= may_lack:
                    row[6] = customer.row(row[0], period)[6]
        return rows

    def judge_call(self, server, customer, cost, status):
        period, limit = customer.running("calls", self.now), customer.limit()
        used = period.used - period.forgiven if period else 0
        fits = limit is None or customer.plan in ("pro", "metered") or used + cost <= limit
        expected = "403" if customer.has_left else "200" if fits else "429"
        if self.is_exact or customer.has_left:
            self.assertEqual(status, expected, f"{self.now} {cost} {customer}")
        self.seen[status] += 1
        if status == "200":
            period = self.spend(server, customer, "calls", cost, limit)
            shares = [share for share in (80, 100) if limit and period.used * 100 >= share * limit]
            self.alerts |= {(customer.id, stamp(period.end), f"{share}%") for share in shares}

    def send_calls(self):
        for server, customers in self.by_machine(self.choose(REQUESTS_A_STEP)):
            costs = [self.rng.randint(1, 60) for _ in customers]
            heads = [
                (
                    f"GET / HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer key-{c.id}\r\nX-Cost: {cost}\r\n",
                    "",
                )
                for c, cost in zip(customers, costs, strict=True)
            ]
            answers = pipeline(server, server.port, heads)
            for customer, cost, (status, _) in zip(customers, costs, answers, strict=True):
                self.judge_call(server, customer, cost, status)

    def send_spends(self):
        """A third of them are partly refunded in a later step, which may be in another period."""
        for server, customers in self.by_machine(
            [c for c in self.choose(SPENDS_A_STEP) if not c.has_left]
        ):
            costs = [self.rng.randint(2, 1_900_000) for _ in customers]
            takes = [
                api_request("take", rule="budget", key=c.id, cost=cost / 1e6)
                for c, cost in zip(customers, costs, strict=True)
            ]
            answers = pipeline(server, server.api, takes)
            for customer, cost, (status, text) in zip(customers, costs, answers, strict=True):
                self.assertEqual(status, "200", text)
                period = self.spend(server, customer, "budget", cost, BUDGET)
                if self.rng.random() < 0.3:
                    time = re.search(r'"time":"([\d.]+)"', text)[1]
                    self.refundable.append(
                        (self.servers.index(server), customer, period, cost // 2, time)
                    )

    def send_refunds(self):
        for i, server in enumerate(self.servers):
            due = [item for machine, *item in self.refundable if machine == i]
            refunds = [
                api_request("refund", rule="budget", key=c.id, cost=cost / 1e6, time=time)
                for c, _, cost, time in due
            ]
            for (_, period, cost, _), (status, text) in zip(
                due, pipeline(server, server.api, refunds), strict=True
            ):
                self.assertEqual(status, "200", text)
                period.used -= cost
                period.over = max(period.over - cost, 0)
                self.seen["late refund"] += period.end <= self.now
        self.refundable = []

    def change_customers(self):
        for customer in self.choose(CUSTOMERS * 3 // 100):
            change = self.rng.choice(["plan", "limit", "day", "leave"])
            if change == "plan":
                customer.plan = self.rng.choice(list(PLANS))
            elif change == "limit":
                customer.own_limit = self.rng.choice([None, self.rng.randrange(300)])
            elif change == "day" and customer.number % 3 == 0:
                customer.day = self.rng.randint(1, 31)
            elif change == "leave" and self.rng.random() < 0.2:
                customer.has_left = not customer.has_left
        self.write_customers()
        for server in self.servers:
            server.reload(self.text_of(RULES))

    def reset_some(self):
        for customer in self.choose(30):
            period = customer.running("calls", self.now)
            if period and customer.number % 3 and not customer.has_left:
                for server in self.servers:  # Neither then repeats a refusal that it remembers.
                    self.assertEqual(
                        server.call("reset", rule="calls", key=customer.id).status, 200
                    )
                period.forgiven, period.is_plain = period.used, False
                self.seen["reset"] += 1

    def rows_where(self, is_wanted):
        return sorted(
            customer.row(rule, period)
            for customer in self.customers
            for rule, periods in customer.periods.items()
            for period in periods
            if is_wanted(rule, period)
        )

    def check_bills(self):
        self.await_bill(self.rows_where(lambda _, p: p.end > self.now))
        after = ["--after", self.events_seen[-1]["id"]] if self.events_seen else []
        self.events_seen += self.events(*after)

    def check_date(self, date):
        def holds_date(rule, period):
            return (
                period.start
                <= datetime.fromisoformat(date).replace(tzinfo=ZONES[rule])
                < period.end
            )

        self.await_bill(self.rows_where(holds_date), "--period", date)

    def advance(self, step):
        self.now += step
        self.set_date(self.now)

    def play_fault(self, step):
        if step % 3 == 2:
            self.kill_servers()

    def play_the_end(self):
        self.kill_servers()
        self.check_date("2031-02-28")

    def test_the_bills_are_the_models_and_each_alert_comes_once(self):
        self.rng = rng = random.Random(int(os.environ.get("FAULT_SEED", "1")))
        self.customers = [
            Customer(
                n,
                rng.choice(list(PLANS)),
                rng.randint(1, 31),
                rng.choice([None, None, 10 + n % 290]),
            )
            for n in range(CUSTOMERS)
        ]
        self.now, self.is_exact, self.seen = START, True, Counter()
        self.alerts, self.events_seen, self.refundable, invoiced = set(), [], [], []
        self.set_date(self.now)
        self.write_customers()
        self.start_servers()
        for step in range(STEPS):
            self.send_refunds()
            self.reset_some()
            self.send_spends()
            self.send_calls()
            self.play_fault(step)
            self.check_bills()
            self.advance(STEP)
            self.change_customers()
            if step % 4 == 3:
                previous = self.rows_where(lambda _, p: p.end <= self.now < p.next_end)
                self.await_bill(previous, "--period", "previous")
                invoiced += previous
        for date in ("2031-01-31", "2031-02-28", "2031-03-30", "2031-04-15"):
            self.check_date(date)

        alerts = [(e["client"], e["to"], e["threshold"]) for e in self.events_seen]
        differences = set(alerts) ^ self.alerts
        self.assertEqual([(*a, self.customers[int(a[0][1:])]) for a in differences][:3], [])
        self.assertEqual(len(alerts), len(self.alerts))
        self.assertGreater(len(self.alerts), CUSTOMERS // 10)
        self.assertGreater(len(invoiced), CUSTOMERS)
        self.assertGreater(
            min(self.seen[what] for what in ("200", "403", "429", "reset", "late refund")),
            CUSTOMERS // 200,
        )
        self.play_the_end()


class OnRedis(OnAFile):
    on_redis = True

    def play_fault(self, step):
        super().play_fault(step)
        if step in (4, 9):
            self.play_outage()

    def play_the_end(self):
        """The alerts of the running periods come back under the ids that they had."""
        self.store("FLUSHALL")
        eventually(lambda: self.store("DBSIZE") > 1000, "the servers to notice")
        self.assertIn("may still be putting usage back", self.operate("usage", status=2).stderr)
        self.advance(timedelta(minutes=10))
        self.check_date("2031-02-28")
        self.await_bill(self.rows_where(lambda _, p: p.end > self.now))
        ids = {event["id"] for event in self.events()}
        self.assertLessEqual(ids, {event["id"] for event in self.events_seen})
        self.assertGreater(len(ids), CUSTOMERS // 100)

    def play_outage(self):
        """Many periods end in it. In an outage, each machine may admit what was left."""
        self.check_bills()
        self.stop_redis()
        self.is_exact = False
        self.send_calls()
        self.send_spends()
        self.advance(timedelta(hours=23))
        self.kill_servers()
        self.send_calls()
        self.start_redis(*self.servers)
        self.is_exact = True
