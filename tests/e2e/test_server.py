"""The check listener: its answers, holding, reloading, stopping, and its limits."""

import contextlib
import json
import os
import re
import resource
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import format_datetime, parsedate_to_datetime

from serving import (
    ServerCase,
    accepts,
    await_sleep,
    connect,
    eventually,
    fetch,
    free_port,
    frozen,
    read_to_end,
    send,
)
from support import PENSTOCK, ROOT

GET = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"
LAST = b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n"


def rule(fields, top=""):
    return f"{top}\nrules: [{{name: r, {fields}}}]\n"


def statuses_in(answers):
    return [int(status) for status in re.findall(rb"HTTP/1.1 (\d+) ", answers)]


def exchange(server, request):
    with server.raw() as connection:
        connection.sendall(request)
        return read_to_end(connection)


class Answers(ServerCase):
    def test_the_fields_of_an_allow_and_of_a_refusal(self):
        server = self.serve(
            rule(
                "limit: [2/min sliding-log, 9/min, 5/1500ms sliding-log]",
                "x_ratelimit_headers: true",
            )
        )
        allowed = server.check()
        self.assertEqual(allowed.text, "")
        self.assertEqual(
            allowed.headers["RateLimit-Policy"],
            '"r-1min-sliding-log";q=2;w=60, "r-1min-token-bucket";q=9;w=60, "r-1500ms";q=6;w=2',
        )
        self.assertEqual(
            allowed.headers["RateLimit"],
            '"r-1min-sliding-log";r=1;t=60, "r-1min-token-bucket";r=8;t=7, "r-1500ms";r=4;t=2',
        )
        self.assertEqual(
            [allowed.headers[f"X-RateLimit-{n}"] for n in ("Limit", "Remaining")], ["2", "1"]
        )
        self.assertAlmostEqual(
            int(allowed.headers["X-RateLimit-Reset"]), time.time() + 60, delta=20
        )
        server.check()
        refused = server.check()
        self.assertEqual(refused.status, 429)
        self.assertEqual(refused.headers["Content-Type"], "application/problem+json")
        self.assertEqual(refused.headers["Cache-Control"], "no-store")
        self.assertEqual(json.loads(refused.text)["violated-policies"], ["r-1min-sliding-log"])
        self.assertIn(f";r=0;t={refused.headers['Retry-After']},", refused.headers["RateLimit"])

    def test_every_answer_is_dated_and_may_not_be_cached(self):
        server = self.serve(rule("limit: 1/h"))
        answers = [server.check(), server.check(), server.call("peek", rule="none")]
        answers += [fetch(server.api, path) for path in ("/healthz", "/metrics", "/none")]
        self.assertEqual([answer.status for answer in answers], [200, 429, 400, 200, 200, 404])
        for answer in answers:
            date = parsedate_to_datetime(answer.headers["Date"])
            self.assertEqual(answer.headers["Date"], format_datetime(date, usegmt=True))
            self.assertAlmostEqual(date.timestamp(), time.time(), delta=20)
            self.assertEqual(answer.headers.get_all("Cache-Control"), ["no-store"])

    def test_retry_after_is_rounded_up_and_absent_for_never(self):
        for limit, retry in (("1/1990ms", b"2"), ("1/400ms", b"1")):
            self.assertIn(
                b"Retry-After: " + retry + b"\r\n",
                exchange(self.serve(None, "--limit", limit), GET + LAST),
            )
        never = self.serve(None, "--limit", "0/s").check()
        self.assertEqual((never.status, never.headers["Retry-After"]), (429, None))

    def test_pipelined_requests_are_answered_in_order_however_they_are_cut(self):
        server = self.serve(None, "--limit", "3/h")
        requests = (
            GET
            + b"\r\nHEAD / HTTP/1.0\r\nConnection: keep-alive\r\nEmpty:\r\n\r\n"
            + GET
            + b"HEAD / HTTP/1.1\r\n\r\n"
            + LAST
        )
        with server.raw() as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for i in range(len(requests)):
                connection.sendall(requests[i : i + 1])
                time.sleep(0.001)
            answers = read_to_end(connection)
        self.assertEqual(statuses_in(answers), [200, 200, 200, 429, 429])
        self.assertEqual(answers.count(b"violated"), 1)

    def test_a_client_that_reads_slowly_gets_every_answer(self):
        server = self.serve(None, "--limit", "1/h")
        with server.raw() as connection:
            sender = threading.Thread(target=connection.sendall, args=[GET * 50_000 + LAST])
            sender.start()
            time.sleep(0.5)
            self.assertEqual(statuses_in(read_to_end(connection)), [200] + [429] * 50_000)
            sender.join()

    def test_a_check_that_declares_a_body_is_answered_at_once(self):
        server = self.serve(None, "--limit", "9/h")
        for header in (b"Content-Length: 999999999", b"Transfer-Encoding: chunked"):
            answer = exchange(server, b"POST / HTTP/1.1\r\n" + header + b"\r\n\r\n")
            self.assertEqual(statuses_in(answer), [200])
            self.assertIn(b"Connection: close", answer)
        upgrade = b"GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
        self.assertEqual(statuses_in(exchange(server, upgrade + LAST)), [200, 200])

    def test_unix_sockets_are_trusted_and_cleaned_up(self):
        flags = [
            "--limit",
            "1/h",
            "--trust",
            "10.0.0.1",
            "--listen",
            "unix:c.sock",
            "--api",
            "unix:a.sock",
        ]
        killed = self.serve(None, *flags)
        self.assertIn("in use", self.penstock("serve", *flags, cwd=self.folder, status=2).stderr)
        killed.kill()
        server = self.serve(None, *flags)
        curl = ["curl", "-si", "--noproxy", "*", "http://localhost/healthz", "--unix-socket"]
        answers = [
            self.command(
                *curl, self.folder / "c.sock", "-H", f"X-Forwarded-For: 192.0.2.{i}"
            ).stdout
            for i in (1, 2, 2)
        ]
        self.assertEqual([answer.split()[1] for answer in answers], ["200", "200", "429"])
        self.assertIn('"ok"', self.command(*curl, self.folder / "a.sock").stdout)
        server.stop()
        self.assertEqual(list(self.folder.glob("*.sock")), [])

    def test_sixteen_connections_on_two_threads_admit_exactly_the_limit(self):
        server = self.serve(None, "--limit", "5000/366d sliding-log")
        with ThreadPoolExecutor(16) as pool:
            answers = pool.map(lambda _: exchange(server, GET * 499 + LAST), range(16))
        statuses = statuses_in(b"".join(answers))
        self.assertEqual((statuses.count(200), statuses.count(429)), (5000, 3000))


class Holding(ServerCase):
    def hold(self, server, request=LAST):
        held = server.metric("held_requests")
        connection = self.enterContext(server.raw())
        connection.sendall(request)
        server.await_metric("held_requests", held + 1)
        return connection

    def test_requests_are_paced_and_those_past_the_wait_are_refused(self):
        server = self.serve(rule("limit: 1/400ms, wait: 1s"), "--threads", "1")
        start = time.monotonic()
        with frozen(server.process):  # so that they arrive together
            connections = [self.enterContext(server.raw()) for _ in range(6)]
            for connection in connections:
                connection.sendall(LAST)
        statuses = statuses_in(b"".join(map(read_to_end, connections)))
        self.assertEqual(sorted(statuses), [200, 200, 200, 429, 429, 429])
        self.assertGreaterEqual(time.monotonic() - start, 0.8)
        self.assertEqual(server.metric('held_requests_total{rule="r"}'), 2)

    def test_a_held_request_whose_client_leaves_spends_nothing(self):
        server = self.serve(rule("limit: 1/h, wait: 3h"), "--threads", "1")
        server.check()
        first, second = (
            self.hold(server),
            self.hold(
                server, GET + LAST.replace(b"\r\n", b"\r\nX-Forwarded-For: 192.0.2.1\r\n", 1)
            ),
        )
        self.assertEqual(server.check(client="192.0.2.2").status, 200)
        first.close()
        server.await_metric("held_requests", 1)
        server.call("refund", rule="r", key="127.0.0.1")
        self.assertEqual(statuses_in(read_to_end(second)), [200, 200])

    def test_a_client_that_reads_no_answers_holds_up_no_waiter_behind_it(self):
        limits = "[{name: r, limit: 500/s burst 1, wait: 5s, key: global, match: {path: /held}}]"
        self.serve(f"request_timeout: 1min\nrules: {limits}", "--listen", "unix:c.sock")
        deaf, other = (self.enterContext(socket.socket(socket.AF_UNIX)) for _ in range(2))
        for connection in (deaf, other):
            connection.settimeout(20)
            connection.connect(str(self.folder / "c.sock"))
        held = b"GET /held HTTP/1.1\r\n\r\n"
        # Answers are sent as each request is held, so one is held when the socket fills up.
        deaf.sendall((GET * 20 + held) * 200 + LAST)
        other.sendall(held * 250 + LAST)
        self.assertEqual(statuses_in(read_to_end(other)), [200] * 251)
        self.assertEqual(statuses_in(read_to_end(deaf)), [200] * (21 * 200 + 1))

    def test_every_rule_that_refuses_must_wait_and_a_refusal_bans(self):
        server = self.serve(
            "rules: [{name: a, limit: 1/h ban 1d, wait: 2h}, {name: b, limit: 1/h, match: {path: /b}, wait: 1s}]"
        )
        self.assertEqual(server.statuses(2, "/b"), [200, 429])
        self.assertEqual(server.check().headers["Retry-After"], "86400")

    def test_held_requests_are_capped(self):
        server = self.serve(
            rule("limit: 1/h, wait: 9h, key: query:k", "max_held: 3\nmax_held_per_key: 2")
        )
        for key, held in (("a", 2), ("b", 1)):
            server.check(f"/?k={key}")
            for _ in range(held):
                self.hold(server, LAST.replace(b"/", f"/?k={key}".encode(), 1))
            self.assertEqual(server.check(f"/?k={key}").status, 429)

    def test_held_requests_leave_connections_for_others(self):
        server = self.serve(rule("limit: 1/h, wait: 9h", "max_connections: 6"), "--threads", "1")
        server.check()
        for _ in range(3):
            self.hold(server)
        self.assertEqual(
            [server.check().status, server.check(client="192.0.2.1").status], [429, 200]
        )

    def test_sigterm_answers_what_is_in_flight(self):
        server = self.serve(
            "rules: [{name: a, limit: 1/s, wait: 2s, match: {path: /a}}, {name: b, limit: 1/h, wait: 2h, match: {path: /b}}]"
        )
        server.check("/a"), server.check("/b")
        soon, late = (self.hold(server, GET.replace(b"/", path, 1)) for path in (b"/a", b"/b"))
        idle, partial = self.enterContext(server.raw()), self.enterContext(server.raw())
        partial.sendall(GET[:9])
        server.process.terminate()
        self.assertEqual(read_to_end(idle), b"")
        partial.sendall(GET[9:])
        self.assertEqual(
            [statuses_in(read_to_end(c)) for c in (partial, soon, late)], [[200], [200], [429]]
        )
        self.assertEqual(server.process.wait(20), 0)


class Running(ServerCase):
    def test_a_bad_reload_leaves_the_old_rules(self):
        server = self.serve(rule("limit: 2/h"))
        server.check()
        info = re.search("rules_info{.*", fetch(server.api, "/metrics").text)[0]
        server.reload(rule("limit: 10/0s"))
        self.assertRegex(server.log(), r'reload failed.*yaml:2: limit "10/0s"')
        server.reload(rule("limit: 9/h", "store: 'memory:?size=1MiB'"))
        self.assertIn("a change of store needs a restart", server.log())
        self.assertEqual(server.statuses(2), [200, 429])
        self.assertEqual(server.metric('reloads_total{result="failed"}'), 2)
        self.assertIn(info, fetch(server.api, "/metrics").text)
        server.reload(rule("limit: 3/h"))
        self.assertNotIn(info, fetch(server.api, "/metrics").text)

    def test_a_hundred_reloads_under_load_lose_no_request_and_no_count(self):
        def rules(n):
            return f"rules: [{{name: r, limit: {n % 2 + 10000}/366d burst 900000}}, {{name: other{n % 3}, limit: 1/h ban 1h, match: {{path: /x}}}}]"

        server = self.serve(rules(0))
        server.call("ban", rule="r", key="192.0.2.1", **{"for": "1h"})
        done = threading.Event()

        def load(_):
            with contextlib.closing(connect(server.port)) as connection:
                return [send(connection).status for _ in iter(done.is_set, True)]

        with ThreadPoolExecutor(4) as pool:
            runs = pool.map(load, range(4))
            try:
                for n in range(1, 101):
                    server.reload(rules(n))
            finally:
                done.set()
        statuses = [status for run in runs for status in run]
        self.assertEqual(set(statuses), {200})
        self.assertEqual(server.metric('reloads_total{result="ok"}'), 100)
        self.assertEqual(
            server.metric('decisions_total{rule="r",verdict="allow",shadow="false"}'), len(statuses)
        )
        self.assertEqual(
            server.call("peek", rule="r", key="127.0.0.1").json["remaining"],
            900_000 - len(statuses),
        )
        self.assertEqual(server.check(client="192.0.2.1").status, 429)

    def test_the_log_is_sparing_and_neither_it_nor_the_metrics_hold_a_key(self):
        server = self.serve(rule("limit: 1/h ban 10min, key: header:K"))
        request = b"GET / HTTP/1.1\r\nK: s3cret\r\nX-Forwarded-For: 2001:db8::7\r\n\r\n"
        exchange(server, request * 500 + LAST)
        metrics = fetch(server.api, "/metrics").text
        server.stop()
        self.assertRegex(
            server.log(),
            r"\n\d{4}-\S+Z banned rule=r client=2001:db8::7 key=[0-9a-f]{16} for=10min\n",
        )
        self.assertIn(server.log().count("refused rule=r client=2001:db8::7 key="), range(10, 20))
        self.assertNotIn("s3cret", server.log() + metrics)

    def test_a_log_that_nobody_reads_stalls_nothing(self):
        port = free_port()
        flags = ["--limit", "1/h ban 1h", "--listen", port, "--api", "0"]
        process, _ = self.start(PENSTOCK, "serve", *flags, stderr=subprocess.PIPE, pipesize=4096)
        self.addCleanup(process.stderr.close)
        eventually(lambda: accepts(port), "the server")
        with contextlib.closing(connect(port)) as connection:
            for i in range(500):
                self.assertEqual(
                    send(connection, headers={"X-Forwarded-For": f"192.0.2.{i // 2}"}).status,
                    429 if i % 2 else 200,
                )
        process.terminate()
        self.assertEqual(process.wait(20), 0)

    def test_promtool_accepts_the_metrics(self):
        server = self.serve((ROOT / "examples/rules.yaml").read_text())
        server.statuses(25)
        self.command(
            self.program("promtool"), "check", "metrics", input=fetch(server.api, "/metrics").text
        )
        self.assertEqual(server.metric("decision_duration_seconds_count"), 25)
        self.assertEqual(server.metric("store_keys"), 2)

    def test_errors_at_the_start(self):
        server = self.serve(None, "--limit", "1/s")
        rows = [
            (["--listen", server.port], f"cannot listen on {server.port}: Address already in use"),
            (["--api", "0.0.0.0:0"], "set PENSTOCK_API_TOKEN"),
            (["--listen", "nowhere"], "ADDRESS:PORT"),
            (["--trust", "x"], "no address or network"),
            (["--threads", "0"], "use 1 to"),
            (["rules.yaml"], "either one rules file or --limit"),
        ]
        for flags, cause in rows:
            done = self.penstock(
                "serve", "--limit", "1/s", "--listen", "0", "--api", "0", *flags, status=2
            )
            self.assertIn(cause, done.stderr)


class Limits(ServerCase):
    def test_wrong_and_oversized_heads(self):
        server = self.serve(None, "--limit", "99/h")

        def head(size):
            return LAST[:-2] + b"X: " + b"x" * (size - len(LAST) - 5) + b"\r\n\r\n"

        rows = [
            (head(65536), 200),
            (head(65537), 431),
            (head(3_000_000), 431),
            (LAST[:-2] + b"X: y\r\n" * 999 + b"\r\n", 200),
            (LAST[:-2] + b"X: y\r\n" * 1000 + b"\r\n", 431),
            (LAST[:-2] + b'X: \xff\xfe\t"\r\n\r\n', 200),
            (b"GET / HTTP/1.1\r\nX: a\r\n folded\r\n\r\n", 400),
            (b"GET / HTTP/1.1\r\nX: a\rY: b\r\n\r\n", 400),
            (b"GET / HTTP/1.1\nX: a\n\n", 400),
            (b"\x16\x03\x01\x02\x00", 400),
            (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
        ]
        for request, status in rows:
            self.assertEqual(statuses_in(exchange(server, request)), [status], request[:60])

    def test_slow_and_idle_clients_are_cut_off(self):
        server = self.serve(rule("limit: 99/h", "request_timeout: 300ms\nidle_timeout: 600ms"))
        start = time.monotonic()
        with server.raw() as idle, server.raw() as slow:
            for byte in GET[:20]:
                slow.sendall(bytes([byte]))
                time.sleep(0.03)
            self.assertEqual(statuses_in(read_to_end(slow)), [408])
            self.assertEqual(read_to_end(idle), b"")
        self.assertGreaterEqual(time.monotonic() - start, 0.6)

    def test_idle_connections_make_way_for_new_ones(self):
        server = self.serve(rule("limit: 99/h", "max_connections: 10"))
        idle = [self.enterContext(server.raw()) for _ in range(50)]
        self.assertEqual(server.check().status, 200)
        self.assertEqual(read_to_end(idle[0]), b"")
        self.assertLessEqual(server.metric("connections"), 10)

    def test_running_out_of_descriptors_neither_spins_nor_kills(self):
        server = self.serve(None, "--limit", "99/h")
        pid = server.process.pid
        most = len(os.listdir(f"/proc/{pid}/fd")) + 4
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (most, most))
        crowd = [self.enterContext(server.raw()) for _ in range(20)]
        server.await_log("cannot accept connections")
        await_sleep(server.process)
        for connection in crowd:
            connection.close()
        self.assertEqual(server.check().status, 200)
        server.process.send_signal(signal.SIGINT)
        self.assertEqual(server.process.wait(20), 0)
