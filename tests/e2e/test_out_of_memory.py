"""A server in which allocations fail at random. It may drop a client, but never misleads one."""

import contextlib
import json
import mmap
import os
import re
import signal
from collections import Counter

from serving import ServerCase, eventually, read_to_end
from support import BUILD

RULES = """
request_timeout: 100ms
threads: 1
rules:
  - {name: open, limit: 1000000/h, match: {path: /open}, key: [ip, 'query:k']}
  - {name: shut, limit: 0/h, match: {path: /shut}}
  - {name: held, limit: 500/s burst 1, wait: 1s, match: {path: /held}}
  - name: plans
    limit: 1000000/h
    key: caller
    overrides: [{name: pro, keys: [a, b], limit: 2000000/h}]
"""


def request(path, body=None):
    head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nConnection: close\r\n"
    return f"{head}Content-Length: {len(body or '')}\r\n\r\n{body or ''}".encode()


TAKE = json.dumps({"checks": [{"rule": "plans", "key": "a"}]})
# Each request, whether it is for the API, and the answer that it gets with enough memory.
REQUESTS = [
    (request("/open?k=%41"), False, 200),
    (request("/shut"), False, 429),
    (request("/held"), False, 200),
    (b"NONSENSE\r\n\r\n", False, 400),
    (request("/v1/take", TAKE), True, 200),
    (request("/v1/explain", '{"path": "/shut"}'), True, 200),
    (request("/healthz"), True, 200),
    (request("/metrics"), True, 200),
]


class OutOfMemory(ServerCase):
    def setUp(self):
        super().setUp()
        path = self.write("countdown", bytes(8))
        with path.open("r+b") as file:
            self.countdown = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")
        env = os.environ | {"ALLOCATION_COUNTDOWN": str(path)}
        program = BUILD / "tests/failing-penstock"
        self.server = self.serve(RULES, "--threads", 1, program=program, env=env)

    def answer_to(self, message, is_api):
        """The status of a whole answer, or None if the server hung up without a word."""
        answer = b""
        with (
            self.server.raw(self.server.api if is_api else None) as connection,
            contextlib.suppress(ConnectionError),
        ):
            connection.sendall(message)
            answer = read_to_end(connection)
        if not answer:
            return None
        head, _, body = answer.partition(b"\r\n\r\n")
        self.assertEqual(len(body), int(re.search(rb"Content-Length: (\d+)", head)[1]), answer)
        if b"json" in head:
            self.assertIsInstance(json.loads(body), dict, answer)
        return int(head.split()[1])

    def assert_recovers(self):
        self.server.process.send_signal(signal.SIGUSR2)
        expected = [status for *_, status in REQUESTS]
        eventually(lambda: [self.answer_to(*r[:2]) for r in REQUESTS] == expected, "recovery")

    def test_each_client_gets_its_own_whole_answer_or_none(self):
        self.server.process.send_signal(signal.SIGUSR1)
        outcomes = Counter()
        for _ in range(5):
            slow = [self.enterContext(self.server.raw()) for _ in range(20)]
            for connection in slow:
                with contextlib.suppress(ConnectionError):
                    connection.sendall(b"GET /open HT")
            for connection in slow:
                with contextlib.suppress(ConnectionError):
                    self.assertIn(read_to_end(connection).count(b"HTTP/1.1 "), (0, 1))
                for message, is_api, expected in REQUESTS:
                    status = self.answer_to(message, is_api)
                    unheld = 429 if b"/held" in message else None
                    self.assertIn(status, (expected, unheld, 503, None), message)
                    outcomes[status == expected] += 1
        self.assertGreater(min(outcomes[True], outcomes[False]), 50)
        self.assert_recovers()

    def limits_in_force(self):
        """Those of the first rule, the last rule, and its override."""
        policy = self.server.check("/open?k=a").headers["RateLimit-Policy"]
        plans = [self.server.call("peek", rule="plans", key=key, cost=0) for key in "ca"]
        return [int(re.search(r"q=(\d+)", policy)[1]), *(each.json["remaining"] for each in plans)]

    def test_a_reload_is_all_or_nothing_whichever_allocation_fails(self):
        edition = failures = 0
        for allocation in range(1, 5000):
            self.countdown[0] = allocation
            self.server.reload(RULES.replace("000000/h", f"{edition + 1:06}/h"))
            was_reached, self.countdown[0] = self.countdown[0] <= 0, 0
            failures = self.server.log().count("reload failed, the old rules stay in force: ")
            edition = allocation - failures
            expected = [1_000_000 + edition, 1_000_000 + edition, 2_000_000 + edition]
            self.assertEqual(self.limits_in_force(), expected, f"allocation {allocation}")
            if not was_reached:
                break
        self.assertFalse(was_reached)
        self.assertGreater(failures, 20)
        self.assertGreater(edition, 0)
        self.assert_recovers()
