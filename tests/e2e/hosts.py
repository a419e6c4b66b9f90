"""What every middleware must do in a real host. tests/apps/README.md describes the apps."""

import contextlib
import itertools
import os
import signal
import socket
import struct
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from fleet import PATIENT
from scenarios import Scenarios
from serving import accepts, eventually, fetch, free_port, frozen
from support import BUILD, ROOT

APPS = ROOT / "tests/apps"
ENVIRONMENT = os.environ | {
    "PYTHONPATH": f"{BUILD}/python:{APPS}",
    "NODE_PATH": f"{BUILD}/node:{ROOT}/build/npm/node_modules",
}


class Host:
    """A subclass gives `words`, which returns the command for a port and a number of workers."""

    workers = 4
    ended = ()
    serial = itertools.count()

    def launch(self, rules="rules: []", workers=1, flags=()):
        self.port = free_port()
        self.default_rules = self.rules_file(rules)
        env = ENVIRONMENT | {"RULES": str(self.default_rules)}
        words = [*self.words(self.port, workers), *flags]
        self.process, self.log = self.start(*words, env=env, start_new_session=True)
        self.addCleanup(self.end_workers, self.process, self.log)
        eventually(lambda: self.process.poll() is not None or accepts(self.port), "the app", 60)
        self.assertIsNone(self.process.poll(), self.log.read_text())

    def end_workers(self, process, log):
        if process in self.ended:
            return
        self.assertIsNone(process.poll(), log.read_text())
        os.killpg(process.pid, signal.SIGKILL)
        self.ended += (process,)
        process.wait(20)
        self.assertNotRegex(log.read_text(), "DATA RACE|Segmentation|Fatal Python|never retrieved")

    def rules_file(self, text):
        return self.write(f"rules-{next(self.serial)}.yaml", text)

    def get(self, path="/", rules=None, **headers):
        headers = {f"X-{name}": value for name, value in headers.items()}
        return fetch(self.port, path, headers=headers | ({"X-Rules": str(rules)} if rules else {}))

    @contextlib.contextmanager
    def sent(self, path, rules):
        """A request that stays in flight, and whose client then leaves."""
        with socket.create_connection(("127.0.0.1", self.port), timeout=20) as connection:
            head = f"GET {path} HTTP/1.1\r\nHost: a\r\nX-Rules: {rules}\r\nX-Parts: 3000\r\n\r\n"
            connection.sendall(head.encode())
            yield connection

    def statuses_of_all_workers(self, count):
        """Counts the statuses of so many requests, once several workers are answering."""
        with ThreadPoolExecutor(8) as pool:
            seen = set()

            def several_have_answered():
                seen.update(r.headers["X-Worker"] for r in pool.map(self.get, ["/free"] * 16))
                return len(seen) >= min(self.workers, 2)

            eventually(several_have_answered, "the workers", 60)
            return Counter(answer.status for answer in pool.map(self.get, ["/"] * count))

    def assert_workers_admit_exactly_the_limit(self, store, flags=()):
        rule = "{name: site, limit: 150/366d sliding-log, unless: {path: /free}}"
        self.launch(f"store: '{store}'\nrules: [{rule}]", self.workers, flags)
        self.assertEqual(self.statuses_of_all_workers(400), {200: 150, 429: 250})


class Middleware(Host, Scenarios):
    abilities = frozenset(["variables", "application", "caps", "repeated-headers"])
    sees_a_held_client_leave = True
    believes_script_name = False

    def begin(self, rules):
        if not hasattr(self, "port"):
            self.launch()
        path = self.rules_file(rules)

        def send(method, path, host, client, headers, variables, response, rules=path):
            ours = [("Host", host), ("X-Status", response), ("X-Rules", str(rules))]
            ours += [(f"Var-{name}", value) for name, value in variables.items()]
            ours += [("X-Forwarded-For", client)]
            return fetch(self.port, path, method, ours + headers)

        return send

    def test_workers_share_a_month_by_default_and_a_restart_keeps_it(self):
        rules = "name: shop\nrules: [{name: site, limit: 10/month, unless: {path: /free}}]"
        for expected in ({200: 10, 429: 190}, {429: 200}):
            self.launch(rules, self.workers)
            self.assertEqual(self.statuses_of_all_workers(200), expected)
            self.end_workers(self.process, self.log)

    def test_a_client_cannot_choose_its_address_or_its_path(self):
        """One that resets its connection has no address, and gunicorn believes SCRIPT_NAME."""
        rule = "{name: login, match: {path: /login}, limit: 0/h}"
        self.launch(
            f"store: file:state\ntrusted_proxies: []\nrules: [{rule}, {{name: all, limit: 99/d}}]"
        )
        answer = fetch(self.port, "/x/login", headers={"SCRIPT_NAME": "/x"})
        self.assertEqual(answer.status, 429 if self.believes_script_name else 200)
        for _ in range(20):
            # uvicorn itself believes the forwarding headers of 127.0.0.1.
            source = {"source_address": ("127.0.0.2", 0)}
            with socket.create_connection(("127.0.0.1", self.port), **source) as connection:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                connection.sendall(
                    b"GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 192.0.2.1\r\n\r\n"
                )
        self.assertEqual(self.get().status, 200)
        self.penstock(
            "peek",
            "--rules",
            self.default_rules,
            "--rule",
            "all",
            "--ip",
            "192.0.2.1",
            "--cost",
            99,
        )

    def test_the_end_of_a_request(self):
        self.launch()
        for store in ("memory:", f"{self.redis().url}?{PATIENT}"):
            for check in (self.check_slots, self.check_costs, self.check_bans, self.check_holding):
                with self.subTest(store=store, check=check.__name__):
                    check(lambda rule, s=store: self.rules_file(f"store: '{s}'\nrules: [{rule}]"))

    def await_answer(self, status, *words, **options):
        eventually(lambda: self.get(*words, **options).status == status, f"a {status}", 10)

    def check_slots(self, rules_with):
        brief = rules_with("{name: brief, limit: 1 concurrent lease 900ms}")
        with self.sent("/stream", brief) as stream:
            self.assertEqual(stream.recv(12), b"HTTP/1.1 200")
            time.sleep(1.2)
            self.assertEqual(self.get("/", brief).status, 429)
        rules = rules_with("{name: streams, limit: 1 concurrent}")
        with self.sent("/stream", rules) as stream:
            self.assertEqual(stream.recv(12), b"HTTP/1.1 200")
        self.await_answer(500, "/fail", rules)
        self.await_answer(200, "/", rules)

    def check_costs(self, rules_with):
        def await_remaining(rules, count):
            def remaining():
                return self.get("/", rules, Status=503).headers["RateLimit"]

            eventually(lambda: f"r={count - 1};" in remaining(), f"{count} to remain", 10)

        rule = "{name: %s, limit: 100/366d sliding-log, final_cost: '%s', refund_on: [5xx]}"
        by_header = rules_with(rule % ("header", "header:X-Used"))
        self.assertEqual(self.get("/fail", by_header).status, 500)
        self.get("/", by_header, Used=30)
        await_remaining(by_header, 70)
        by_variable = rules_with(rule % ("variable", "var:used"))
        self.assertEqual(self.get("/stream", by_variable, Parts=3, Used=45).text, "...")
        await_remaining(by_variable, 55)

    def check_bans(self, rules_with):
        """A request that succeeds is in flight while the next is refused."""
        rules = rules_with("{name: login, limit: 1/h ban 3h, refund_on: [2xx]}")
        with self.sent("/stream", rules) as stream:
            self.assertEqual(stream.recv(12), b"HTTP/1.1 200")
            self.assertLessEqual(int(self.get("/", rules).headers["Retry-After"]), 3600)
        self.await_answer(200, "/", rules)

    def check_holding(self, rules_with):
        rules = rules_with("{name: held, limit: 1/500ms, wait: 700ms, unless: {path: /free}}")
        self.assertEqual(self.get("/", rules).status, 200)
        if self.sees_a_held_client_leave:
            with self.sent("/", rules):
                time.sleep(0.05)
                self.assertEqual(self.get("/free", rules).status, 200)
            time.sleep(0.1)
            self.get("/free", rules)  # by which time the app has seen the client leave
        headers = {"X-Rules": str(rules), "Content-Type": "application/octet-stream"}
        answer = fetch(self.port, "/", "POST", headers, b"x" * 300_000)
        self.assertEqual((answer.status, len(answer.text)), (200, 300_000))

    def test_watch_and_a_redis_that_is_away(self):
        redis = self.redis()
        head = f"store: '{redis.url}?timeout=1s'\nwatch: true\nunless: {{path: /free}}\n"
        self.launch(head + "rules: [{name: site, limit: 0/h}]")
        self.assertEqual(self.get().status, 429)
        self.default_rules.write_text(head + "rules: [{name: site, limit: 900/h}]")
        self.await_answer(200)
        with frozen(redis.process), ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(self.get)
            time.sleep(0.1)
            self.assertEqual((self.get("/free").status, waiting.done()), (200, False))
            self.assertEqual(waiting.result().status, 200)
            eventually(lambda: "store degraded" in self.log.read_text(), "the log")
