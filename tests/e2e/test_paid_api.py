"""examples/paid-api in two nginx instances on one Redis: each of its rules does its job."""

import itertools
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from fleet import PATIENT
from nginx_host import REAL_IP, NginxCase, site
from serving import eventually
from support import ROOT

FILES = {path.name: path.read_text() for path in (ROOT / "examples/paid-api").iterdir()}


class App(BaseHTTPRequestHandler):
    """Answers as the request's headers ask. With X-Stream, it waits until the test lets it end."""

    def answer(self):
        if "X-Stream" in self.headers:
            self.server.started.release()
            self.server.may_end.acquire(timeout=30)
        self.send_response(int(self.headers.get("X-Status", 200)))
        if "X-Tokens" in self.headers:
            self.send_header("X-Tokens-Used", self.headers["X-Tokens"])
        self.end_headers()

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


def remaining(response, policy):
    return int(re.search(rf'"{policy}";r=(\d+)', response.headers["RateLimit"])[1])


class PaidApi(NginxCase):
    def setUp(self):
        super().setUp()
        self.store = self.redis()
        self.app = self.enterContext(ThreadingHTTPServer(("127.0.0.1", 0), App))
        self.app.started, self.app.may_end = threading.Semaphore(0), threading.Semaphore(0)
        threading.Thread(target=self.app.serve_forever, args=(0.01,)).start()
        self.addCleanup(self.app.shutdown)
        directives = f"""{REAL_IP} penstock rules.yaml;
            location / {{ proxy_pass http://127.0.0.1:{self.app.server_port}; }}"""
        self.fleet = [self.prepare(site(directives), FILES, workers=2) for _ in range(2)]
        for nginx in self.fleet:
            nginx.environment["REDIS_URL"] = f"{self.store.url}?{PATIENT}"
            nginx.start()
        self.turns = itertools.cycle(self.fleet)
        self.addresses = (f"10.0.{i // 250}.{i % 250}" for i in itertools.count())
        self.lock = threading.Lock()

    def ask(self, path, customer=None, client=None, method="GET", **headers):
        """Asks the two instances in turn, from a new address unless `client` gives one."""
        headers = {f"X-{name}": value for name, value in headers.items()}
        if customer:
            headers["Authorization"] = f"Bearer example-key-{customer}"
        with self.lock:
            nginx, client = next(self.turns), client or next(self.addresses)
        return nginx.get(path, client, headers, method=method)

    def assert_refused(self, response, rule):
        self.assertEqual(response.status, 429)
        self.assertEqual(response.headers["Content-Type"], "application/json")
        self.assertEqual(response.headers["Penstock-Rule"], None if rule == "rate-limit" else rule)
        retry_after = int(response.headers["Retry-After"])
        self.assertEqual(
            json.loads(response.text), {"error": {"code": rule, "retry_after": retry_after}}
        )
        return retry_after

    def test_per_client_also_limits_the_guessing_of_keys(self):
        self.assertEqual(self.ask("/v1/items").status, 403)
        start = time.monotonic()
        for guesses in range(20_000):
            answer = self.ask("/v1/items", f"guess-{guesses}", "192.0.2.1")
            if answer.status != 403:
                break
        self.assert_refused(answer, "per-client")
        self.assertIn(guesses, range(100, 102 + int((time.monotonic() - start) * 50)))
        self.assertIsNone(self.ask("/healthz", client="192.0.2.1").headers["RateLimit"])

    def test_quota_is_monthly_by_plan_cost_and_billing_day(self):
        self.assertEqual(remaining(self.ask("/v1/items", "bob"), "quota"), 999)
        self.assertEqual(remaining(self.ask("/v1/cheap/../images", "bob"), "quota"), 989)
        self.assertEqual([self.ask("/v1/images", "bob").status for _ in range(98)], [200] * 98)
        self.assert_refused(self.ask("/v1/images", "bob"), "quota")
        self.assertEqual([self.ask("/v1/items", "bob").status for _ in range(9)], [200] * 9)
        for customer, day in (("bob", 1), ("alice", 15)):
            answer = self.ask("/v1/items", customer)
            seconds = int(re.search(r'"quota";r=\d+;t=(\d+)', answer.headers["RateLimit"])[1])
            end = datetime.now(UTC) + timedelta(seconds=seconds + 5)
            self.assertEqual((end.day, end.hour, end.minute), (day, 0, 0))
            self.assertEqual(answer.status, 200 if customer == "alice" else 429)
        self.assertEqual(remaining(answer, "quota"), 999_999)

    def test_quota_gives_back_what_the_app_failed_to_serve(self):
        self.assertEqual(self.ask("/v1/images", "bob", Status=400).status, 400)
        for _ in range(4):
            self.assertEqual(self.ask("/v1/images", "bob", Status=503).status, 503)
        eventually(lambda: self.standing("quota", "bob") == 990, "the refunds")

    def test_redis_gets_the_takes_and_refunds_of_an_outage(self):
        self.turns = itertools.cycle(self.fleet[:1])
        self.ask("/v1/images", "bob")
        self.store("SAVE")
        self.end(self.store.process)
        for _ in range(12):
            self.assertEqual(self.ask("/v1/images", "bob", Status=504).status, 504)
        self.assertGreaterEqual(remaining(self.ask("/v1/items", "bob"), "quota"), 979)
        with ThreadPoolExecutor(1) as pool:
            failing = pool.submit(self.ask, "/v1/images", "bob", Stream=1, Status=504)
            self.assertTrue(self.app.started.acquire(timeout=20))
            self.store = self.redis(port=self.store.port)
            self.fleet[0].await_log("store recovered")
            self.app.may_end.release()
            self.assertEqual(failing.result().headers["Penstock-Degraded"], "?1")
        self.fleet[0].stop()
        self.assertEqual(self.standing("quota", "bob"), 989)

    def standing(self, rule, key):
        if not hasattr(self, "server"):
            self.write("customers.csv", FILES["customers.csv"])
            url = f"'{self.store.url}?{PATIENT}'"
            self.server = self.serve(FILES["rules.yaml"].replace("${REDIS_URL}", url))
        return self.server.call("peek", rule=rule, key=key, cost=0).json["remaining"]

    def test_tokens_are_settled_from_the_response_and_shared_in_an_organization(self):
        self.assertEqual(remaining(self.ask("/v1/chat", "alice", Tokens=0), "tokens"), 89_500)
        for garbled in ("-900000", "9e", "many"):
            self.assertEqual(self.ask("/v1/chat", "alice", Tokens=garbled).status, 200)
        self.assertEqual(self.ask("/v1/chat", "alice", Tokens=180_000).status, 200)
        eventually(lambda: self.standing("tokens", "acme") == 0, "the charge")
        self.assertIn(self.assert_refused(self.ask("/v1/chat", "bob"), "tokens"), range(40, 63))
        self.assertEqual(self.ask("/v1/chat", "carol", Tokens=2**64 - 1).status, 200)

    def test_streams_are_three_at_a_time_across_the_fleet(self):
        with ThreadPoolExecutor(4) as pool:
            streams = [pool.submit(self.ask, "/v1/chat", "alice", Stream=1) for _ in range(3)]
            for _ in streams:
                self.assertTrue(self.app.started.acquire(timeout=20))
            start = time.monotonic()
            self.assertEqual(self.assert_refused(self.ask("/v1/chat", "alice"), "streams"), 1)
            self.assertGreater(time.monotonic() - start, 0.9)
            self.assertEqual(self.ask("/v1/chat", "bob").status, 200)
            held = pool.submit(self.ask, "/v1/chat", "alice")
            time.sleep(0.1)
            self.assertFalse(held.done())
            self.app.may_end.release()
            self.assertEqual(held.result().status, 200)
            self.app.may_end.release(2)
            self.assertEqual([stream.result().status for stream in streams], [200] * 3)
        eventually(lambda: self.standing("streams", "alice") == 3, "the releases")

    def login(self, status, client="192.0.2.1"):
        return self.ask("/login", client=client, method="POST", Status=status)

    def test_login_counts_only_failures_and_then_bans(self):
        for _ in range(8):
            self.assertEqual(self.login(302).status, 302)
            eventually(lambda: self.standing("login", "192.0.2.1") == 5, "the refund")
        self.assertEqual([self.login(401).status for _ in range(5)], [401] * 5)
        # The last failure can start a ban only once it is settled, which follows its response.
        eventually(lambda: self.assert_refused(self.login(200), "login") > 60, "the ban")
        self.assertIn(self.assert_refused(self.login(200), "login"), range(890, 901))

    def test_login_fails_closed_while_the_rest_stays_open(self):
        self.end(self.store.process)
        for _ in self.fleet:
            self.assertEqual(self.ask("/v1/items", "alice").status, 200)
        for _ in self.fleet:
            answer = self.login(200)
            self.assertEqual((answer.status, answer.headers["Penstock-Rule"]), (429, "login"))
            self.assertIn("store has failed", json.loads(answer.text)["detail"])

    def test_scanners_are_banned_for_404s_alone_and_not_told_why(self):
        def get(path, status):
            return self.ask(path, "alice", "192.0.2.1", Status=status)

        self.assertEqual([get("/logo.png", 200).status for _ in range(30)], [200] * 30)
        self.assertEqual([get("/v1/items", 404).status for _ in range(21)], [404] * 21)
        misses = []
        while (answer := get("/wp-admin", 404)).status == 404 and len(misses) < 40:
            misses.append(answer)
        self.assertIn(len(misses), range(20, 26))
        self.assertNotIn("scanners", str(misses[0].headers) + str(answer.headers))
        self.assertIn(self.assert_refused(get("/", 200), "rate-limit"), range(3590, 3601))
