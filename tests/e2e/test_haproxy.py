"""HAProxy's SPOE: the shipped files through a real HAProxy, and frames that it would never send."""

import json
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import test_proxies
from fleet import FleetCase
from proxying import ProxyCase
from scenarios import Scenarios
from serving import eventually, fetch, read_to_end


class HaproxyCase(ProxyCase, FleetCase):
    name = "haproxy"

    def serve(self, rules, **options):
        server = super().serve(rules, "--spoe", "127.0.0.1:0", **options)
        server.spoe = int(server.await_log(r"spoe=\S+:(\d+)")[1])
        return server


class Proxy(test_proxies.Scenarios, HaproxyCase):
    fail_closed = ("#closed ", "")

    def test_a_request_too_large_for_a_frame_does_not_go_through(self):
        self.begin()
        self.assertEqual(self.statuses(4)[-1], 429)
        self.assertEqual(self.get(headers={"Host": "a" * 9000}).status, 431)

    def test_the_bill_follows_the_response(self):
        rule = "key: global, limit: unlimited, meter: true, match: {path: /paid}"
        self.begin(
            rules=f"name: api\nrules: [{{name: a, {rule}, refund_on: 5xx}}, {{name: b, {rule}, count_on: 500}}]"
        )
        for status in (500, 200, 200, 200, 500):
            self.get("/paid", headers={"X-Status": status})

        def used():
            return [
                row["used"] for row in json.loads(fetch(self.server.api, "/v1/usage").text)["usage"]
            ]

        eventually(lambda: used() == [3, 2], "the bill", 5)

    def test_a_comma_does_not_hide_the_host(self):
        self.begin(rules="rules: [{name: r, limit: 1/h, match: {host: shop.example}}]")
        hosts = "shop.example", "shop.example:80,x"
        self.assertEqual([self.get(headers={"Host": host}).status for host in hosts], [200, 429])

    def test_a_long_key_does_not_escape_counting_by_the_response(self):
        rule = 'limit: 9/h, count_on: [200], key: "header:X-Key"'
        self.begin(rules=f"rules: [{{name: a, {rule}}}, {{name: b, {rule}}}]")
        statuses = [self.get(headers={"X-Key": "k" * size}).status for size in (3000, 9000)]
        self.assertEqual(statuses, [200, 431])

    def test_another_proxy_that_cannot_report_the_response_is_warned_of(self):
        self.begin(rules="rules: [{name: misses, limit: 9/h, count_on: [404]}]")
        self.get()
        self.assertNotIn("warning", self.server.log())
        self.server.check("/")
        self.server.await_log("warning: .* count_on")

    def test_health_names_only_the_caps(self):
        self.begin(
            rules="""rules:
            - {name: misses, limit: 9/h, count_on: [404]}
            - {name: streams, limit: 9 concurrent}"""
        )
        self.get()
        unenforced = json.loads(fetch(self.server.api, "/healthz").text)["unenforced"]
        self.assertEqual([each["rule"] for each in unenforced], ["streams"])

    def test_stopping_takes_leave_of_a_busy_connection(self):
        self.begin()
        self.get()
        self.server.process.terminate()
        for _ in range(30):
            if self.server.process.poll() is None:
                self.get()
                time.sleep(0.1)
        self.assertEqual(self.server.process.poll(), 0)

    def test_held_requests_delay_no_others(self):
        self.begin(
            rules="rules: [{name: held, limit: 10/s burst 1, wait: 15s, match: {path: /held}}]",
            edit=test_proxies.replacing("timeout processing 2s", "timeout processing 16s"),
        )
        with ThreadPoolExecutor(50) as pool:
            held = pool.map(lambda _: self.get("/held").status, range(50))
            eventually(lambda: self.server.metric("held_requests") > 20, "the holds")
            self.assertEqual(self.get().status, 200)
            self.assertGreater(self.server.metric("held_requests"), 0)
            self.assertEqual(set(held), {200})

    def test_a_final_cost_in_a_header(self):
        rules = 'rules: [{name: r, limit: 10/h, final_cost: "header:Content-Length", match: {path: /page}}]'
        self.begin(
            rules=rules,
            edit=test_proxies.replacing("status=status", "status=status headers=res.hdrs_bin"),
        )
        self.assertEqual(self.statuses(2, "/page"), [200, 429])


class SharedScenarios(Scenarios, HaproxyCase):
    abilities = frozenset(["variables", "application", "repeated-headers"])

    def begin(self, rules):
        def edit(text):
            """Follows the file's own advice for variables and for a final cost."""
            variables = "path=pathq user=req.hdr(var-user) plan=req.hdr(var-plan)"
            text = text.replace("path=pathq", variables)
            return text.replace("status=status", "status=status headers=res.hdrs_bin")

        port, _ = self.proxy("haproxy", self.serve(rules), edit=edit)

        def send(method, path, host, client, headers, variables, response):
            ours = [("Host", host), ("X-Forwarded-For", client), ("X-Status", response)]
            ours += [(f"Var-{name}", value) for name, value in variables.items()]
            return fetch(port, path, method, ours + headers)

        return send


def text(value):
    return bytes([len(value)]) + value


def frame(kind, payload, flags=1):
    body = struct.pack(">BIBB", kind, flags, 0, 1) + payload
    return struct.pack(">I", len(body)) + body


def hello(versions=b"2.0"):
    return frame(
        1,
        text(b"supported-versions")
        + b"\x08"
        + text(versions)
        + text(b"max-frame-size")
        + b"\x03\xf0\x31",
    )


CHECK = frame(3, text(b"request") + b"\x01" + text(b"ip") + b"\x06\xc0\x00\x02\x01")


class HostilePeers(HaproxyCase):
    def test_each_mistake_gets_its_code(self):
        server = self.serve("request_timeout: 300ms\nrules: [{name: r, limit: 1/h}]")
        for sent, code in {
            b"GET / HTTP/1.1\r\n\r\n": 3,
            CHECK: 4,
            hello(b"1.0"): 8,
            hello() * 2: 4,
            hello() + struct.pack(">I", 1025): 3,
            hello() + frame(3, CHECK[11:-1]): 4,
            hello() + frame(3, CHECK[11:], flags=0): 10,
            hello() + CHECK[:-1]: 2,
            hello() + frame(77, b"unknown") + CHECK + frame(2, b""): 0,
        }.items():
            with server.raw(server.spoe) as connection:
                connection.sendall(sent)
                answer = read_to_end(connection)
                self.assertIn(b"status-code\x03%c" % code, answer)
        self.assertIn(b"\x06status\x03\xc8", answer)

    def test_a_peer_that_never_reads_is_dropped(self):
        server = self.serve("request_timeout: 300ms\nrules: [{name: r, limit: 1/h}]")
        with server.raw(server.spoe) as connection, self.assertRaises(ConnectionError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            connection.sendall(hello())
            deadline = time.monotonic() + 20
            while time.monotonic() < deadline:
                connection.sendall(CHECK * 1000)
        self.assertEqual(server.check().status, 200)
