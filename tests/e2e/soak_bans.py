"""The table at full size: a flood of bans, 128 processes on one key, and room that changes hands."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

from serving import ServerCase, eventually, fetch, read_to_end
from support import BUILD

OFFENDERS = 2_000_000
NEWCOMERS = 20_000
RULES = """
store: file:state
rules:
  - name: per-client
    limit: 100/min burst 20
  - name: login
    match: {method: POST, path: /login}
    limit: 5/min sliding-log ban 15min
"""


def address(network):
    return f"2001:db8:{network >> 16:x}:{network & 0xFFFF:x}::1"


def statuses(server, target, networks, each=1):
    """Sends `each` requests from every network, on one connection."""
    with server.raw() as connection, ThreadPoolExecutor(1) as reader:
        answers = reader.submit(read_to_end, connection)
        requests = (
            f"{target} HTTP/1.1\r\nX-Forwarded-For: {address(network)}\r\n\r\n" * each
            for network in networks
        )
        connection.sendall(
            "".join(requests).encode() + b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n"
        )
        return [int(status) for status in re.findall(rb"HTTP/1.1 (\d+) ", answers.result())][:-1]


class FullSize(ServerCase):
    def test_a_flood_of_bans(self):
        server = self.serve(RULES)
        start, refused = time.monotonic(), 0
        for first in range(0, OFFENDERS, 10_000):
            answers = statuses(server, "POST /login", range(first, first + 10_000), 6)
            refused += answers[5::6].count(429)
        seconds = time.monotonic() - start
        health = fetch(server.api, "/healthz").text
        elsewhere = statuses(server, "GET /", range(OFFENDERS, OFFENDERS + NEWCOMERS))
        at_login = statuses(server, "POST /login", range(1 << 24, (1 << 24) + NEWCOMERS))
        first_offenders = statuses(server, "POST /login", range(1000))
        print(
            f"\n{OFFENDERS:,} offenders in {seconds:.0f} s: {refused:,} refused at their sixth try."
            f"\nOf {NEWCOMERS:,} newcomers, {elsewhere.count(429)} were refused on / and"
            f" {at_login.count(429)} on /login.\n{health}"
        )
        self.assertEqual(elsewhere.count(200), NEWCOMERS)
        self.assertGreater(at_login.count(200), NEWCOMERS * 0.99)
        self.assertGreater(refused, OFFENDERS * 0.999)
        self.assertEqual(first_offenders.count(429), 1000)
        self.assertIn("new ones do not start", health)
        server.await_log("the store is full")
        for network in range(1 << 25, (1 << 25) + 100):
            banned = server.call("ban", rule="login", key=address(network), **{"for": "1h"})
            self.assertEqual(banned.status, 200, banned.text)
        eventually(
            lambda: json.loads(fetch(server.api, "/healthz").text)["status"] == "ok", "health"
        )

    def test_128_processes_on_one_key(self):
        calls, figures = 12_800_000, {}
        for work in ("processes", "processes-mutex"):
            store = f"file:{self.folder}/{work}"
            done = self.command(
                BUILD / "bench/bench-decide", work, store, f"1000/s burst {calls}", 0, calls
            )
            got = figures[work] = json.loads(done.stdout)
            print(
                f"\n{work}: {calls - got['allowed']} of {calls:,} calls failed, {got['ns']:.0f} ns"
                f" each, and the slowest took {got['slowest'] / 1e6:.0f} ms."
            )
        self.assertEqual(figures["processes"]["allowed"], calls)

    def test_keys_and_logs_take_turns(self):
        for in_file in ({}, {"TEST_IN_FILE": "1"}):
            done = self.command(BUILD / "tests/test_space", "64MiB", env=in_file)
            lines = [line for line in done.stdout.splitlines() if not line.startswith("[")]
            print("\nIn a file:" if in_file else "\nIn memory:", *lines, sep="\n")
