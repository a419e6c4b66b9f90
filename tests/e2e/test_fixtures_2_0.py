"""What release 2.0 stored must still be read, whole. A fixture is never made again.

A server, a Flask app and the commands played one history under on-call.yaml, on a state file and on
Redis, with the clock set to the year 2049. The tests set it to two minutes after that history.

    20 January      acme and globex spend 12.50 and 30 of `budget`
    20 February     they spend 61.20431 and 70
    15 to 19 March  ann takes the day's number of `calls`, and 3 a day of `log` and `counter`
    20 March        mallory is banned under `login` at 6:00 for an hour, and at 8:00 for two.
                    At noon come the takes in LEFT, one of `quota` by a visitor who is no customer,
                    and five guesses from 192.0.2.1. The webhook fails for that ban. The server is
                    killed, and so misses the app's second overload.

tests/fixture.c then filled each store by rules.yaml. The backup is of the state file. The local
table is of a machine that lost Redis afterwards, decided UNSENT and banned eve, and was killed.
"""

import contextlib
import gzip
import json
import os
import platform
import shutil
import socket
import struct
import unittest

from billing import BillingCase, utc
from fleet import PATIENT, Redis
from serving import eventually, free_port
from support import BUILD, ROOT
from webhooks import SECRET, Receiver, key_of

FIXTURE = ROOT / "tests/fixtures/2.0"
BILLS = """\
budget acme 2049-01-01 2049-02-01 12.500000 50 0.000000 USD
budget acme 2049-02-01 2049-03-01 61.204310 50 11.204310 USD
budget acme 2049-03-01 2049-04-01 41.000000 50 0.000000 USD
budget globex 2049-01-15 2049-02-15 30.000000 200 0.000000 USD
budget globex 2049-02-15 2049-03-15 70.000000 200 0.000000 USD
budget globex 2049-03-15 2049-04-15 7.000000 200 0.000000 USD
calls ann 2049-03-15 2049-03-16 15 100 0
calls ann 2049-03-16 2049-03-17 16 100 0
calls ann 2049-03-17 2049-03-18 17 100 0
calls ann 2049-03-18 2049-03-19 18 100 0
calls ann 2049-03-19 2049-03-20 19 100 0
calls ann 2049-03-20 2049-03-21 20 100 0"""
EVENTS = """\
usage.threshold budget acme 80% 61.20431 50 USD 2049-03-01T00:00:00Z
usage.threshold budget acme 100% 61.20431 50 USD 2049-03-01T00:00:00Z
ban.started login mallory
ban.started login mallory
ban.started guesses 192.0.2.9
usage.threshold budget acme 80% 41 50 USD 2049-04-01T00:00:00Z
ban.started guesses 192.0.2.1
overload.started backend
overload.ended backend
overload.started backend"""
CALENDAR_LEFT = {
    ("budget", "acme"): 50 - 41,
    ("budget", "globex"): 200 - 7,
    ("quota", "acme"): 1000 - 1,  # its grant was revoked
    ("quota", "globex"): 5000 - 900,  # under a grant
}
LEFT = CALENDAR_LEFT | {
    ("calls", "ann"): 100 - 20,
    ("bucket", "ann"): 100 - 40,
    ("window", "ann"): 100 - 30,
    ("window", "bob"): 100,  # after a reset
    ("log", "ann"): 100 - 20,
    ("counter", "ann"): 100 - 20,
    ("exports", "ann"): 12 - 9,
}
UNSENT = {("quota", "globex"): 50, ("budget", "globex"): 2, ("bucket", "ann"): 3, ("log", "ann"): 4}


def summary(event):
    fields = ("type", "rule", "client", "threshold", "used", "limit", "unit", "to")
    return " ".join(str(event[field]) for field in fields if event.get(field))


class FixtureCase(BillingCase):
    def setUp(self):
        super().setUp()
        self.set_date(utc("2049-03-20T12:02"))
        self.enterContext(contextlib.chdir(self.folder))
        shutil.copy(FIXTURE / "customers.csv", self.folder)
        self.state.mkdir()
        self.rules = self.write("shop.yaml", (FIXTURE / "on-call.yaml").read_text())

    def unpack(self, pattern, prefix=""):
        """Under the names by which release 2.0 finds the files in its state directory."""
        for path in FIXTURE.glob(pattern):
            (self.state / (prefix + path.stem)).write_bytes(gzip.decompress(path.read_bytes()))

    def use_redis(self):
        """The local table is named after the URL, so that is the same in any folder."""
        self.url = f"redis+unix:///proc/self/cwd/redis.sock?{PATIENT}"
        self.rules.write_text(f"{self.rules.read_text()}store: {self.url}\n")

    def load_redis(self, is_filled=True):
        redis = self.redis("--unixsocket", self.folder / "loading.sock")
        commands = json.loads((FIXTURE / "redis.json").read_text()) if is_filled else []
        for command, key, *values in commands:
            redis(command, key, *map(bytes.fromhex, values))
        (self.folder / "loading.sock").rename(self.folder / "redis.sock")
        return redis

    def read(self, *words):
        return json.loads(self.operate(*words, "--json").stdout)

    def status(self, rule, key):
        return self.read("status", "--rule", rule, "--key", key)["rules"][0]

    def left(self, keys):
        return {key: self.status(*key)["limits"][0]["remaining"] for key in keys}

    def assert_bills(self):
        periods = [("budget", f"2049-0{month}-20") for month in (1, 2, 3)]
        periods += [("calls", f"2049-03-{day}") for day in range(15, 21)]
        rows = [row for rule, day in periods for row in self.bill("--rule", rule, "--period", day)]
        lines = [" ".join(row).replace("T00:00:00Z", "").strip() for row in sorted(rows)]
        self.assertEqual(lines, BILLS.splitlines())

    def assert_events(self):
        events = self.events()
        self.assertCountEqual(map(summary, events), EVENTS.splitlines())
        self.assertEqual(events[0]["id"], "evt_352031b480dcf740")
        self.assertEqual(events[6]["until"], "2049-04-19T12:00:00Z")

    def assert_bans_and_grants(self):
        [ban], [grant] = self.read("bans")["bans"], self.read("grants")["grants"]
        self.assertAlmostEqual(ban["remaining"] / 86400, 30, places=1)
        self.assertAlmostEqual(grant["remaining"] / 86400, 7, places=1)
        self.assertEqual((ban["rule"], ban["client"]), ("guesses", "192.0.2.1"))
        self.assertEqual((grant["client"], grant["plan"]), ("globex", "gold"))
        self.assertTrue(self.status("guesses", "192.0.2.1")["banned"])


class AnyStore:
    def test_every_algorithm_and_the_record(self):
        for rules, mode, printed in (
            ("on-call.yaml", "record-2.0", f"{self.kind}-record.txt"),
            ("rules.yaml", "", "standing.txt"),
        ):
            done = self.command(BUILD / "tests/fixture", FIXTURE / rules, self.url, mode)
            self.assertEqual(done.stdout, (FIXTURE / printed).read_text())

    def test_counts_bills_events_bans_and_grants(self):
        self.assertEqual(self.left(LEFT), LEFT)
        self.assert_bills()
        self.assert_events()
        self.assert_bans_and_grants()
        route = self.read("status", "--rule", "POST:/mail", "--ip", "192.0.2.3")["rules"][0]
        self.assertEqual([(it["limit"], it["remaining"]) for it in route["limits"]], [("3/d", 1)])

    def test_a_server_goes_on(self):
        receiver, resp = Receiver(self), free_port()
        server = self.serve(
            f"{self.rules.read_text()}webhook: {receiver.url}\nresp: 127.0.0.1:{resp}\n",
            env=os.environ | {"PENSTOCK_WEBHOOK_SECRET": SECRET},
        )
        eventually(lambda: not server.call("peek", rule="log", key="k").json["degraded"], "a store")
        self.assertEqual(
            Redis(None, resp, None)("CL.THROTTLE", "ann", 15, 1, 86400)[:3], [0, 16, 10]
        )

        lease = (FIXTURE / f"{self.kind}-lease.txt").read_text().strip()
        self.assertTrue(server.post("/v1/release", {"lease": lease}).json["released"])
        self.assertEqual(server.call("take", rule="exports", key="ann").json["remaining"], 3)

        eventually(lambda: len(receiver.accepted) >= 2, "the events that were not posted")
        self.assertCountEqual(
            map(summary, receiver.accepted),
            ["ban.started guesses 192.0.2.1", "overload.started backend"],
        )

        self.assertTrue(server.call("take", rule="login", key="mallory").json["banned"])
        eventually(lambda: len(receiver.accepted) == 3, "the third ban")
        third = receiver.accepted[2]
        hours = (utc(third["until"]) - utc(third["time"])).total_seconds() / 3600
        self.assertAlmostEqual(hours, 4, places=1)


class StateFile(AnyStore, FixtureCase):
    kind = "state"

    def setUp(self):
        super().setUp()
        self.unpack("state*.gz", prefix="default-shop.")
        self.url = f"file:{self.state}/default-shop.state"

    def test_a_flood_evicts_a_visitor_and_no_customer(self):
        resp = free_port()
        store = f"store: {self.url}?size=1MiB\nresp: 127.0.0.1:{resp}\n"
        server = self.serve(self.rules.read_text() + store)

        def left(key):
            return server.call("peek", rule="quota", key=key).json["remaining"]

        self.assertEqual(left("visitor"), 999)  # A peek at the customer would protect it anew.
        with (
            socket.create_connection(("127.0.0.1", resp), 20) as flood,
            flood.makefile() as replies,
        ):
            for start in range(0, 60_000, 1000):
                keys = range(start, start + 1000)
                flood.sendall(b"".join(b"PENSTOCK.TAKE quota k%d 9\r\n" % key for key in keys))
                for _ in range(6 * len(keys)):
                    replies.readline()
        self.assertEqual((left("acme"), left("visitor")), (999, 1000))


class RedisKeys(AnyStore, FixtureCase):
    kind = "redis"

    def setUp(self):
        super().setUp()
        self.use_redis()
        self.store = self.load_redis()

    def test_the_log_of_resets_goes_on(self):
        def numbers():
            items = self.store("LRANGE", key_of("acts"), 0, -1)
            return [struct.unpack_from("<d", item.encode("latin-1"))[0] for item in items]

        *_, last = before = numbers()
        self.operate("reset", "--rule", "quota", "--key", "acme")
        self.assertEqual(numbers()[: len(before) + 1], [*before, last + 1])


@unittest.skipUnless(platform.machine() == "x86_64", "the table holds a mutex of x86-64")
class LocalTable(FixtureCase):
    after_outage = {key: LEFT[key] - cost for key, cost in UNSENT.items()}

    def setUp(self):
        super().setUp()
        self.use_redis()
        self.unpack("redis-*.gz")

    def await_left(self, left):
        with contextlib.suppress(AssertionError):
            eventually(lambda: self.left(left) == left, "the counts")
        self.assertEqual(self.left(left), left)

    def test_it_decides_without_redis_and_then_reports(self):
        server = self.serve(self.rules.read_text())
        peek = {"rule": "quota", "key": "globex"}
        eventually(lambda: server.call("peek", **peek).json["remaining"] > 1000, "the grant")
        for (rule, key), left in self.after_outage.items():
            answer = server.call("peek", rule=rule, key=key, cost=0).json
            self.assertEqual((answer["remaining"], answer["degraded"]), (left, True), rule)
        self.load_redis()
        self.await_left(self.after_outage)
        eventually(lambda: self.status("window", "eve")["banned"], "the ban")
        eventually(lambda: self.bill("--key", "globex")[0][4] == "9.000000", "the bill")

    def test_it_puts_back_what_redis_has_lost(self):
        self.load_redis(is_filled=False)
        self.serve(self.rules.read_text())
        self.await_left({key: left - UNSENT.get(key, 0) for key, left in CALENDAR_LEFT.items()})
        eventually(lambda: self.status("guesses", "192.0.2.1")["banned"], "the ban")


class Backup(FixtureCase):
    def assert_restores(self, left):
        self.operate("restore", FIXTURE / "backup")
        self.assertEqual(self.left(left), left)
        self.assert_bills()
        self.assert_events()
        self.assert_bans_and_grants()

    def test_into_a_state_file(self):
        self.rules.write_text(f"{self.rules.read_text()}store: {self.url}\n")
        self.assert_restores(CALENDAR_LEFT | {("calls", "ann"): 80, ("window", "ann"): 70})

    def test_into_redis(self):
        self.use_redis()
        self.load_redis(is_filled=False)
        self.assert_restores(CALENDAR_LEFT | {("calls", "ann"): 80})
