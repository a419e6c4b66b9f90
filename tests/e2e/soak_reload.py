"""Reloads and resets at full size. Each prints what it measured."""

import contextlib
import itertools
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serving import ServerCase, connect, read_to_end, send

LONGEST_WAIT_S = 0.1


def buckets(count):
    rules = (f"  - {{name: r{i}, limit: {count}/d, match: {{path: /{i}}}}}\n" for i in range(1000))
    return f"rules:\n{''.join(rules)}"


def cpu_seconds(process):
    tasks = Path(f"/proc/{process.pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


class Reload(ServerCase):
    def longest_wait_during(self, server, work):
        """Asks on new connections, and on one that stays open, for as long as the work takes."""
        done = threading.Event()

        def longest(ask):
            waits = []
            for i in itertools.takewhile(lambda _: not done.wait(0.001), range(200_000)):
                start = time.monotonic()
                ask(f"/{i % 1000}", headers={"X-Forwarded-For": f"192.0.2.{i % 251}"})
                waits.append(time.monotonic() - start)
            return max(waits)

        with ThreadPoolExecutor(2) as pool, contextlib.closing(connect(server.port)) as kept:
            runs = pool.map(longest, [server.check, lambda *a, **k: send(kept, *a, **k)])
            try:
                time.sleep(0.1)
                start = time.monotonic()
                work()
                took = time.monotonic() - start
                time.sleep(0.5)  # The old rules are freed after the reload.
            finally:
                done.set()
            return max(runs), took

    def assert_reloads_unnoticed(self, what, server, rules):
        wait, took = self.longest_wait_during(server, lambda: server.reload(rules))
        print(f"\n{what}: the reload took {took:.2f} s, and the longest wait {wait * 1000:.0f} ms.")
        self.assertIn("reloaded", server.log())
        self.assertLess(wait, LONGEST_WAIT_S)

    def test_a_thousand_buckets_change_their_counts_over_a_full_table(self):
        server = self.serve(buckets(5))
        for first in range(0, 1_500_000, 1000):
            requests = b"".join(
                b"GET /%d HTTP/1.1\r\nX-Forwarded-For: 10.%d.%d.%d\r\n\r\n"
                % (i % 1000, i >> 16, i >> 8 & 255, i & 255)
                for i in range(first, first + 1000)
            )
            with server.raw() as connection:
                connection.sendall(requests + b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n")
                read_to_end(connection)
        self.assertGreater(server.metric("store_keys"), 1_490_000)
        self.assert_reloads_unnoticed("1,000 buckets over 1.5 million keys", server, buckets(9))

    def test_a_keys_file_of_the_greatest_size_is_read(self):
        self.write("keys.txt", "".join(f"{i:015x}\n" for i in range(63 * 2**20 // 16)))
        rules = (
            "rules: [{name: r, limit: 5/d, key: 'header:K',"
            " overrides: [{keys_file: keys.txt, limit: 9/d}]}]"
        )
        self.assert_reloads_unnoticed("A keys file of 63 MiB", self.serve(rules), rules)

    def cpu_of_a_reset(self, held):
        server = self.serve(
            "max_connections: 20000\nmax_held: 10000\nmax_held_per_key: 10000\n"
            "rules: [{name: r, limit: 1/min, wait: 366d}]",
            "--threads",
            1,
        )
        server.check()
        with contextlib.ExitStack() as connections:
            for _ in range(held):
                connections.enter_context(server.raw()).sendall(b"GET / HTTP/1.1\r\n\r\n")
            server.await_metric("held_requests", held)
            before = cpu_seconds(server.process)
            for key in ("192.0.2.1", "127.0.0.1"):
                server.call("reset", rule="r", key=key)
            server.await_metric("held_requests", held - 1)
            time.sleep(1)
            return cpu_seconds(server.process) - before

    def test_a_reset_costs_no_more_than_in_proportion_to_the_held_requests(self):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        few, many = self.cpu_of_a_reset(900), self.cpu_of_a_reset(9000)
        print(
            f"\nTwo resets: {few * 1000:.1f} ms of CPU with 900 held, {many * 1000:.1f} with 9,000."
        )
        self.assertLess(many, few * 15)
