"""Servers on a Redis that fails, and a command that reads what Redis itself has."""

import contextlib
import json
import re

from faults import distant_day
from fleet import PATIENT, FleetCase
from serving import eventually

MONTH = f"1000/month from {distant_day()}"
LIMITS = {
    "month": MONTH,
    "window": "1000/366d fixed-window",
    "counter": "1000/366d sliding-counter",
    "log": "1000/366d sliding-log",
    "bucket": "2/366d burst 100",
}
PRO = f"overrides: [{{name: pro, limit: 5000/month from {distant_day()}}}]"
RULES = "".join(
    f"\n  - {{name: {name}, limit: {limit}, key: caller, {PRO if name == 'month' else ''}}}"
    for name, limit in LIMITS.items()
)
ACL = """~penstock:* +ping +select +script|load +evalsha +eval +time +get +set +del +pexpire +rpush
    +lindex +ltrim +lset +lrem +scan +unlink +cluster|slots +asking"""  # as release 1.1 gave it


def call(server, verb, key="k", rule="month", **more):
    return server.call(verb, rule=rule, key=key, **more).json


def await_redis(server):
    eventually(lambda: not call(server, "peek", "any")["degraded"], "the connection")


class CountsCase(FleetCase):
    def setUp(self):
        super().setUp()
        self.server = self.redis()
        self.url = self.server.url

    def operate(self, verb, *words, **options):
        """A command fails if Redis is late, so unlike the servers it gets a longer timeout."""
        patience = f"?{PATIENT}" if self.url.startswith("redis") else ""
        rules = self.write("operator.yaml", f"store: '{self.url}{patience}'\nrules: {RULES}")
        return self.penstock(verb, "--rules", rules, *words, **options).stdout

    def status(self, key="k", rule="month"):
        """What Redis itself has."""
        return json.loads(self.operate("status", "--key", key, "--rule", rule, "--json"))["rules"][
            0
        ]

    def used(self, key="k", rule="month"):
        limit = self.status(key, rule)["limits"][0]
        return (100 if rule == "bucket" else int(limit["limit"].partition("/")[0])) - limit[
            "remaining"
        ]

    def await_used(self, used, key="k", rule="month", seconds=20):
        with contextlib.suppress(AssertionError):
            eventually(lambda: self.used(key, rule) == used, "the count", seconds)
        self.assertEqual(self.used(key, rule), used, f"{rule} {key}")

    def start_again(self):
        self.server.process.wait(20)
        self.server = self.redis(port=self.server.port)
        eventually(lambda: self.server("PING") == "PONG", "Redis")

    @contextlib.contextmanager
    def outage(self):
        self.server("CONFIG", "SET", "shutdown-on-sigterm", "save")
        self.server.process.terminate()
        self.server.process.wait(20)
        yield
        (self.folder / f"redis-{self.server.port}/dump.rdb").stat()
        self.start_again()

    @contextlib.contextmanager
    def out_of_memory(self):
        """An outage after which the same Redis process goes on."""
        self.server("CONFIG", "SET", "maxmemory", 1)
        yield
        self.server("CONFIG", "SET", "maxmemory", 0)

    def lose_everything(self):
        self.server.process.kill()
        (self.folder / f"redis-{self.server.port}/dump.rdb").unlink(missing_ok=True)
        self.start_again()

    def await_heartbeats(self, count=3):
        """Each of the idle machines has then had a reply to one."""

        def calls():
            return int(re.search(r"cmdstat_eval:calls=(\d+)", self.server("INFO", "all"))[1])

        eventually(lambda: "cmdstat_eval:" in self.server("INFO", "all"), "a heartbeat")
        first = calls()
        eventually(lambda: calls() >= first + count, "heartbeats")
