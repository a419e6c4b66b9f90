"""Fifteen minutes of mixed load on loopback: reloads, slow clients, floods of new keys, held requests
and a restart of Redis. It runs two servers, one on a file and one on Redis."""

import contextlib
import os
import random
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fleet import FleetCase
from serving import connect, eventually, read_to_end, send

SECONDS = int(os.environ.get("SOAK_SECONDS", 900))
ALLOWANCE = 25


def rules(store, edition):
    return f"""
store: '{store}'
request_timeout: 2s
rules:
  - {{name: flood, limit: [{edition % 2 + 5}/5s, 5/2s sliding-log ban 3s], match: {{path: /flood}}}}
  - {{name: held, limit: 20/s burst 1, wait: 300ms, match: {{path: /held}}}}
  - {{name: tracked, limit: {ALLOWANCE}/h sliding-log, key: 'query:k', match: {{path: /tracked}}}}
  - {{name: shadow, limit: 2/s, shadow: true}}
"""


def usage(server):
    """Its own resident KiB, without the mapped file's, and its open descriptors."""
    proc = Path(f"/proc/{server.process.pid}")
    return int(re.search(r"RssAnon:\s*(\d+)", (proc / "status").read_text())[1]), len(
        os.listdir(proc / "fd")
    )


class Soak(FleetCase):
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
        stores = ["file:state?size=256KiB", f"{redis.url}?timeout=500ms"]
        servers = [self.serve(rules(store, 0)) for store in stores]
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
        for i, (server, store) in enumerate(zip(servers, stores, strict=True)):
            (kib, fds), (last_kib, last_fds) = (
                map(max, zip(*(s[i] for s in part), strict=True))
                for part in (samples[45:60], samples[85:])
            )
            print(
                f"{store[:5]} {kib} KiB and {fds} descriptors around halfway, {last_kib} and {last_fds} at the end."
            )
            # The free space in the heap varies by some hundreds of KiB, as the record is compacted.
            self.assertLess(last_kib, kib + 512)
            self.assertLessEqual(last_fds, fds + 4)
            eventually(lambda server=server: self.is_well(server), "health")
