"""Servers and commands on a date that the test sets, and reading their bills."""

import contextlib
import csv
import io
import json
import os
import struct
import time
from datetime import UTC, datetime
from unittest import mock

from fleet import PATIENT
from nginx_host import NginxCase
from serving import accepts, eventually, fetch
from support import BUILD


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


class BillingCase(NginxCase):
    """`self.rules` is a file with a state file as its store, unless `on_redis` is set."""

    on_redis = False

    def setUp(self):
        super().setUp()
        since_2030_s = int(time.time() - utc("2030-01-01").timestamp())
        self.shift = self.write("date-shift", struct.pack("qq", 0, max(since_2030_s, 0)))
        self.set_date(utc("2031-03-10T12:00"))
        self.shifted = shifted = {
            "LD_PRELOAD": str(BUILD / "tests/libshifted-date.so"),
            "DATE_SHIFT_FILE": str(self.shift),
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
        }
        self.enterContext(mock.patch.dict(os.environ, shifted))
        self.servers = []
        self.store = self.redis() if self.on_redis else None
        self.url = self.store.url if self.store else f"file:{self.folder}/counts"

    def set_date(self, date):
        with self.shift.open("r+b") as file:
            file.write(struct.pack("q", int(date.timestamp() - time.time())))

    def text_of(self, rules):
        """A timeout that no busy machine misses keeps the verdicts exact."""
        return f"store: '{self.url}{f'?{PATIENT}' if self.store else ''}'\n{rules}"

    def start_server(self, rules, **options):
        server = self.serve(self.text_of(rules), **options)
        self.rules = server.rules_path
        return server

    def operate(self, verb, *words, **options):
        return self.penstock(verb, *words, "--rules", self.rules, **options)

    def bill(self, *words):
        """The rows, without the header."""
        return list(csv.reader(io.StringIO(self.operate("usage", "--csv", *words).stdout)))[1:]

    def await_bill(self, rows, *words):
        """Redis gets what a machine has metered a moment later."""

        def is_there():
            with contextlib.suppress(AssertionError):  # There is no bill until Redis has a row.
                return self.bill(*words) == rows

        try:
            eventually(is_there, "the bill", 30 if self.store else 0)
        except AssertionError:
            found = self.bill(*words)
            self.assertEqual(
                [r for r in found if r not in rows][:5], [r for r in rows if r not in found][:5]
            )
            self.assertEqual(found, rows)

    def await_used(self, used, *words):
        """`used` maps each customer to that column."""

        def found():
            return {row[1]: row[4] for row in self.bill(*words)}

        with contextlib.suppress(AssertionError):
            eventually(lambda: found() == used, "the bill", 10 if self.store else 2)
        self.assertEqual(found(), used)

    def events(self, *words):
        return [json.loads(line) for line in self.operate("events", *words).stdout.splitlines()]

    def stop_redis(self):
        self.store("CONFIG", "SET", "shutdown-on-sigterm", "save now")
        self.store.process.terminate()
        self.store.process.wait(20)

    def start_redis(self, *servers):
        self.store.process, _ = self.start(*self.store.words)
        eventually(lambda: accepts(self.store.port) and self.store("PING") == "PONG", "Redis")
        for server in servers:
            eventually(lambda s=server: fetch(s.api, "/v1/grants").status == 200, "the connection")
