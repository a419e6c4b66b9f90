"""Fifteen minutes of mixed load on loopback: reloads, slow clients, floods of new keys, held requests
and a restart of Redis. It runs two servers, one on a file and one on Redis."""

import contextlib
import os
import random
import re
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fleet import FleetCase
from serving import connect, eventually, read_to_end, send
from support import BUILD

# In a much shorter run the record of activity is still filling, which looks like a leak.
SECONDS = int(os.environ.get("SOAK_SECONDS", 900))
ALLOWANCE = 25


def rules(store, edition):
    """The flood fills the file. The tracked keys expire soon enough to stay within their share."""
    return f"""
store: '{store}'
request_timeout: 2s
rules:
  - {{name: flood, limit: [{edition % 2 + 5}/10min, 5/2s sliding-log ban 3s], match: {{path: /flood}}}}
  - {{name: held, limit: 20/s burst 1, wait: 300ms, match: {{path: /held}}}}
  - {{name: tracked, limit: {ALLOWANCE}/min sliding-log, key: 'query:k', match: {{path: /tracked}}}}
  - {{name: shadow, limit: 2/s, shadow: true}}
"""


def descriptors(server):
    return len(os.listdir(f"/proc/{server.process.pid}/fd"))


def usage(server):
    """Its allocated KiB, its resident KiB without the mapped file's, and its open descriptors."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    allocated_kib = int.from_bytes(server.heap_meter.read_bytes(), sys.byteorder) // 1024
    return allocated_kib, int(re.search(r"RssAnon:\s*(\d+)", status)[1]), descriptors(server)


class Soak(FleetCase):
    def serve_with_meter(self, store):
        meter = self.write(f"heap-{store[:4]}", b"")
        env = {"LD_PRELOAD": str(BUILD / "tests/libheap-meter.so"), "HEAP_METER": str(meter)}
        env["GLIBC_TUNABLES"] = "glibc.malloc.tcache_count=0"  # whose free blocks count as in use
        server = self.serve(rules(store, 0), env=os.environ | env)
        server.heap_meter = meter
        eventually(meter.read_bytes, "the heap meter")
        return server

    def assert_no_growth(self, server, halfway, last):
        """The heap rises and falls as the record is compacted. A leak lifts even its lows."""
        heap, resident, fds = zip(*halfway, strict=True)
        last_heap, last_resident, _ = zip(*last, strict=True)
        print(f"KiB allocated: {sorted(heap)} around halfway, {sorted(last_heap)} at the end.")
        self.assertLessEqual(min(last_heap), max(heap))
        # This also counts the free space in the heap, which varies by some hundreds of KiB.
        self.assertLess(max(last_resident), max(resident) + 512)
        eventually(lambda: descriptors(server) <= min(fds), "the descriptors to be closed")

    def flood(self, server, rng):
        clients = [(rng.getrandbits(16), rng.getrandbits(16)) for _ in range(175)]
        # A few go on until they are banned. That soon touches every page of the Redis store's fixed
        # table of refusals, which would otherwise look like slow growth.
        requests = b"".join(
            b"GET /flood HTTP/1.1\r\nX-Forwarded-For: 2001:db8:%x:%x::1\r\n\r\n" % client
            for client in clients + clients[:4] * 6
        )
        with server.raw() as connection:
            connection.sendall(requests + b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n")
            return [
                int(status) for status in re.findall(rb"HTTP/1.1 (\d+) ", read_to_end(connection))
            ]

    def dawdle(self, server, rng):
        with server.raw() as slow, server.raw() as leaving:
            slow.sendall(b"GET / HT")
            leaving.sendall(b"GET /held HTTP/1.1\r\n\r\n" * 3)
            time.sleep(rng.random() / 10)
            leaving.close()
            return [int(read_to_end(slow).split()[1]), *server.statuses(5, "/held")]

    def track(self, server, rng):
        with contextlib.closing(connect(server.port)) as connection:
            path = f"/tracked?k={rng.getrandbits(64)}"
            answers = [send(connection, path) for _ in range(2 * ALLOWANCE)]
        if not any(answer.headers["Penstock-Degraded"] for answer in answers):
            self.assertEqual(
                [answer.status for answer in answers], [200] * ALLOWANCE + [429] * ALLOWANCE
            )
            self.tracked += 1
        time.sleep(1)
        return [answer.status for answer in answers]

    def repeat(self, work, server, done):
        statuses, rng = Counter(), random.Random(1)
        while not done.wait(0.1):
            statuses.update(work(server, rng))
        return statuses

    def test_soak(self):
        redis, self.tracked = self.redis(), 0
        stores = ["file:state?size=256KiB", redis.url]
        servers = [self.serve_with_meter(store) for store in stores]
        done, samples, start = threading.Event(), [], time.monotonic()
        with ThreadPoolExecutor(6) as pool:
            runs = [
                pool.submit(self.repeat, work, server, done)
                for work in (self.flood, self.dawdle, self.track)
                for server in servers
            ]
            try:
                for edition in range(1, 101):
                    time.sleep(max(start + SECONDS * edition / 100 - time.monotonic(), 0))
                    for server, store in zip(servers, stores, strict=True):
                        server.reload(rules(store, edition))
                    if edition == 5:
                        redis.process.kill()
                    if edition == 7:
                        self.redis(port=redis.port)
                    samples.append([usage(server) for server in servers])
            finally:
                done.set()
        statuses = sum((run.result() for run in runs), Counter())
        print(
            f"\nAnswers: {dict(statuses)}; {self.tracked} tracked clients got exactly their allowance."
        )
        self.assertEqual(set(statuses), {200, 408, 429})
        self.assertGreater(self.tracked, SECONDS / 2)
        self.assertGreater(servers[0].metric("store_evictions_total"), 0)
        self.assertGreater(servers[1].metric("store_degraded_decisions_total"), 0)
        # The record of activity grows for its first six minutes, and again after Redis's restart.
        for server, own in zip(servers, zip(*samples, strict=True), strict=True):
            self.assert_no_growth(server, own[45:60], own[85:])
            eventually(lambda server=server: self.is_well(server), "health")
