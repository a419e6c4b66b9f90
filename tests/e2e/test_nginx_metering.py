"""Bodies, tokens and prices in the nginx module."""

import gzip
import json
import re
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fleet import PATIENT
from metering import CHAT, CUSTOMERS, RULES, TOTAL, Metering, call
from nginx_host import NewNginxCase, NginxCase, site
from serving import connect, eventually, fetch, free_port


class InNginx(Metering):
    directives = "proxy_buffering off;"

    def serve(self, rules, more="", http=""):
        proxy = f"proxy_pass http://127.0.0.1:{self.model.port}; proxy_http_version 1.1;"
        self.host = self.prepare(
            http
            + site(
                f"penstock rules.yaml; client_max_body_size 0; {self.directives} {more}"
                f"location / {{ {proxy} }} location @model {{ {proxy} }}"
                "location = /metrics { penstock_metrics; }",
                "reuseport backlog=2048",
            ),
            {"rules.yaml": rules, "customers.csv": CUSTOMERS},
            main="worker_rlimit_nofile 8192;",
        )
        self.host.write(
            "nginx.conf",
            (self.host.folder / "nginx.conf")
            .read_text()
            .replace("connections 1024", "connections 4096"),
        )
        return self.host.start().port


class Unbuffered(InNginx, NginxCase):
    def metric(self, name):
        text = fetch(self.port, "/metrics").text
        return int(re.search(rf'penstock_{name}{{rule="tokens"}} (\d+)', text)[1])

    def test_a_thousand_parallel_streams_add_up(self):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
        self.begin()

        def start(number):
            if number % 10:
                return self.open_stream(call(stream=True), 2, words=3 + number % 40)
            return self.open_stream(call(stream=True), 2, "sk-b", words=9, abandoned=True)

        with ThreadPoolExecutor(16) as pool:
            streams = list(pool.map(start, range(1000)))
        eventually(lambda: self.model.paused == 1000, "all the streams")
        for connection, response in streams[::10]:
            response.close()
            connection.close()
        self.await_used(100 * (100 + 2), "sk-b")
        self.model.go_on()
        for number, (_, response) in enumerate(streams):
            self.assertTrue(number % 10 == 0 or response.read().endswith(b"[DONE]\n\n"))
        stated = sum(53 + number % 40 for number in range(1000) if number % 10)
        self.await_used(stated)
        self.assertEqual(self.model.finished_tokens, stated)
        self.assertEqual(self.metric("hang_ups_total"), 100)

    def test_parallel_calls_do_not_share_one_allowance(self):
        self.begin("1000/month")
        body = call(stream=True, max_tokens=200)
        with ThreadPoolExecutor(16) as pool:
            streams = list(pool.map(lambda _: self.open_stream(body, 0), range(40)))
        self.assertEqual([response.status for _, response in streams].count(200), 4)
        self.assertEqual(self.left(), 0)

    def test_a_budget_is_charged_in_millionths_for_each_pattern(self):
        self.begin()
        for model in ["small-1", "SMALL-2", "large-1"]:
            self.post(call(model=model, stream=True))
        self.post(call(), no_usage=True)
        self.await_used(3 * 53 + 1124)
        self.assertEqual(self.metric("responses_without_usage_total"), 1)
        # 30 x 0.15 + 20 x 0.075 + 3 x 0.60 is 7.8; the estimate is 100 x 0.15 + 1024 x 0.60.
        for pattern, left in [("small-*", "49.999354"), ("large-*", "49.999805")]:
            rules = ["--rules", self.host.folder / "rules.yaml", "--rule", "budget"]
            status = self.penstock("status", *rules, "--key", "acme", "--key", pattern).stdout
            self.assertRegex(status, rf"50 USD/month +{left} ")

    def test_a_chunked_body_is_stopped_at_max_body(self):
        self.begin(rules=RULES.replace("20MiB", "64KiB"))
        with self.host.raw() as raw:
            head = f"POST {CHAT} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer sk-a\r\n"
            raw.sendall(f"{head}Transfer-Encoding: chunked\r\n\r\n100000\r\n".encode())
            raw.sendall(b'{"a":"' + b"A" * 100_000)
            raw.shutdown(socket.SHUT_WR)
            reply = b"".join(iter(lambda: raw.recv(9999), b""))
        self.assertRegex(reply.decode(), r'(?s)^HTTP/1.1 413 .*\r\n\r\n{"error":.*too large.*}\n$')

    def test_a_shadow_rule_lets_a_doubtful_body_through_unchanged(self):
        self.begin(
            rules="max_body: 1KiB\nrules: [{name: a, key: 'json:u', limit: 0/h, shadow: true}]"
        )
        for body in b'{"u": 1}', b'{"u": 1, "u": 2}', b"{{{", b"A" * 9999:
            self.assertEqual(self.post(body, "/").status, 200)
            self.assertEqual(self.model.requests[-1][1], body)

    def test_a_body_over_http2(self):
        port = free_port()
        self.begin(more=f"listen 127.0.0.1:{port} http2;")
        words = [self.program("curl"), "-s", "--noproxy", "*", "--http2-prior-knowledge"]
        words += ["-HX-Api-Key: sk-a", "-w%{http_code}", f"127.0.0.1:{port}{CHAT}"]
        for count, size in enumerate([1, 500_000], 1):
            body = self.write("body", call(stream=True, image="A" * size))
            self.assertRegex(
                self.command(*words, f"-d@{body}").stdout, r"(?s)^(?!.*usage).*DONE.*200$"
            )
            self.await_used(53 * count)
        self.assertRegex(self.command(*words, "-d{{").stdout, r"not one valid JSON.*\n400$")

    def test_a_large_body_takes_no_memory(self):
        self.begin(rules=RULES.replace("max_body: 20MiB", ""))

        def peak_kib():
            texts = [Path(f"/proc/{pid}/status").read_text() for pid in self.host.worker_pids()]
            return max(int(re.search(r"VmHWM:\s+(\d+)", text)[1]) for text in texts)

        before = peak_kib()
        self.assertEqual(self.post(call(image="A" * (50 << 20), stream=True)).status, 200)
        self.await_used(53)
        self.assertLess(peak_kib() - before, 8 << 10)

    def test_return_and_error_page_do_not_hide_a_body(self):
        self.begin(
            more="location = /login { penstock rules.yaml; return 200 welcome; }"
            f"location = {CHAT} {{ penstock rules.yaml; error_page 418 = @model; return 418; }}"
        )
        logins = [json.dumps({"user": {"email": name}}).encode() for name in "aaab"]
        self.assertEqual([self.post(b, "/login").status for b in logins], [200, 200, 429, 200])
        self.post(call(stream=True))
        self.await_used(53)

    def test_two_files_read_one_body_and_a_refusal_by_one_is_free_in_the_other(self):
        second = self.write(
            "second.yaml",
            "rules: [{name: b, match: {method: POST}, cost: tokens, limit: 200/month}]",
        )
        self.begin(more=f"penstock {second};")
        body = call(stream=True, stream_options=None, pad=[[]] * 20_000)
        for used in 53, 106:
            self.assertNotIn("usage", self.post(body).text)
            self.await_used(used)
        self.assertEqual(self.post(body).status, 429)
        self.assertEqual(self.left(), TOTAL - 106)

    def test_an_edited_body_survives_a_second_upstream(self):
        self.begin(
            more="location /v1/chat { proxy_pass http://pair; }",
            http="upstream pair { server 127.0.0.1:APP; }",
        )
        servers = f"server 127.0.0.1:APP max_fails=0; server 127.0.0.1:{self.model.port} backup;"
        text = (self.host.folder / "nginx.conf").read_text()
        text = re.sub(
            "upstream pair {.*?}",
            f"upstream pair {{ {servers} }}".replace("APP", str(self.host.app)),
            text,
        )
        self.host.write(
            "nginx.conf",
            text.replace("//pair;", "//pair; proxy_next_upstream http_500 non_idempotent;"),
        )
        self.host.reload()
        for count, size in enumerate([10, 100_000], 1):
            fields = {"stream": True, "stream_options": {"include_usage": False}, "a": "A" * size}
            self.assertEqual(self.post(call(**fields), headers={"X-Status": 500}).status, 200)
            fields["stream_options"]["include_usage"] = True
            self.assertEqual(json.loads(self.model.requests[-1][1]), json.loads(call(**fields)))
            self.await_used(53 * count)

    def test_a_shed_call_spends_nothing(self):
        rules = RULES + "  - {name: cap, match: {method: POST}, limit: auto max 1, wait: 1ms,"
        self.begin(rules=rules + " refusal: {style: anthropic}}")
        first = connect(self.port)
        self.addCleanup(first.close)
        first.request("POST", CHAT, call(max_tokens=1), self.headers(pause_after=-1))
        eventually(lambda: self.model.paused, "the first call")
        shed = self.post(call(), key="sk-b")
        self.assertEqual(shed.status, 529)
        self.assertEqual(json.loads(shed.text)["error"]["type"], "overloaded_error")
        self.assertEqual(self.left("sk-b"), TOTAL)


class Buffered(InNginx, NginxCase):
    directives = "proxy_buffering on; gzip on; gzip_types *; gzip_min_length 1;"

    def open_stream(self, body, events, **options):
        return super().open_stream(body, events, unbuffered=True, **options)

    def test_a_long_stream_to_a_slow_client_is_whole_and_compressed(self):
        self.begin()
        body, options = call(stream=True), {"words": 40_000, "piece": 100_000}
        direct = fetch(self.model.port, CHAT, "POST", self.headers(**options), body).text.encode()
        for count, encoding in enumerate(["gzip", "identity"], 1):
            connection = connect(self.port)
            self.addCleanup(connection.close)
            connection.connect()
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
            finished = self.model.finished_tokens
            connection.request(
                "POST", CHAT, body, self.headers(**options) | {"Accept-Encoding": encoding}
            )
            eventually(lambda before=finished: self.model.finished_tokens > before, "the backend")
            text = connection.getresponse().read()
            self.assertTrue((gzip.decompress(text) if encoding == "gzip" else text) == direct)
            self.await_used(40_050 * count)


class InRedis(InNginx, NginxCase):
    def serve(self, rules):
        return super().serve(f"store: {self.redis().url}?{PATIENT}\n{rules}")


class InNewNginx(InNginx, NewNginxCase):
    pass
