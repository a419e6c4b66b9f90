"""The nginx module among nginx's other features."""

import base64
import contextlib
import hashlib
import re
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor

from nginx_host import THREE_PASS, NginxCase, site
from serving import connect, eventually, read_to_end, send

THREE = "rules: [{name: site, limit: 3/h}]"
PROXY = "proxy_pass http://127.0.0.1:APP;"


def remaining(response):
    return [int(number) for number in re.findall(r";r=(\d+)", response.getheader("RateLimit", ""))]


class Redirects(NginxCase):
    def test_a_request_counts_once_through_any_internal_redirect(self):
        locations = f"""
            location /try {{ try_files /none /index.html; }}
            location /named {{ try_files /none @app; }}
            location @app {{ {PROXY} }}
            location /rewritten {{ rewrite ^ / last; }}
            location /missing {{ error_page 404 =200 /; log_not_found off; }}
            location /failing {{ proxy_intercept_errors on; error_page 500 =200 /; {PROXY} }}"""
        nginx = self.nginx_with_rules("rules: [{name: site, limit: 100/h}]", locations)
        for count, path in enumerate(["/", "/try", "/named", "/rewritten", "/missing", "/failing"]):
            response = nginx.get(path, headers={"X-Status": 500 if path == "/failing" else 200})
            self.assertEqual((response.status, remaining(response)), (200, [99 - count]), path)

    def test_what_only_the_new_location_has_applies_too(self):
        locations = """
            location /a { penstock rules.yaml; penstock_limit 9/h; try_files /none /b; }
            location /b {
                penstock rules.yaml; penstock more.yaml; penstock_limit 9/h; penstock_limit 7/d;
                empty_gif;
            }"""
        files = {"rules.yaml": THREE, "more.yaml": "rules: [{name: more, limit: 2/h}]"}
        nginx = self.nginx(site(locations), files)
        self.assertEqual(remaining(nginx.get("/a")), [2, 8, 1, 6])
        self.assertEqual(remaining(nginx.get("/b")), [1, 0, 7, 5])
        refusal = nginx.get("/a")
        self.assertEqual((refusal.status, remaining(refusal)), (429, [0, 6, 0]))

    def test_rules_see_the_request_as_it_was_sent(self):
        rules = "rules: [{name: closed, match: {method: POST, path: /old}, limit: 0/h}]"
        locations = """
            location /old { error_page 404 /new; return 404; }
            location /new { penstock rules.yaml; empty_gif; }"""
        nginx = self.nginx(site(locations), {"rules.yaml": rules})
        self.assertEqual(nginx.get("/old", method="POST").status, 429)
        self.assertEqual(nginx.get("/old").status, 404)

    def test_subrequests_are_not_counted(self):
        locations = f"""
            location /page {{ ssi on; ssi_types *; auth_request /part; mirror /part; }}
            location /part {{ penstock_limit 0/h; {PROXY} }}"""
        nginx = self.nginx_with_rules(THREE, locations)
        nginx.write("www/page", '<!--# include virtual="/part" --><!--# include virtual="/" -->')
        self.assertEqual(nginx.get("/page").text, "app GET /part home")
        self.assertEqual(nginx.statuses(4, "/page"), THREE_PASS[1:])

    def test_an_error_page_takes_the_refusal_over_and_is_not_limited_itself(self):
        locations = """
            error_page 429 /busy;
            location /busy { penstock_limit 0/h; ssi on; ssi_types *; }"""
        nginx = self.nginx_with_rules("rules: [{name: site, limit: 1/h}]", locations)
        nginx.write("www/busy", 'Back in <!--# echo var="penstock_retry_after" --> s')
        self.assertEqual(nginx.get().status, 200)
        refusal = nginx.get(method="POST", body=b"form")
        self.assertEqual(refusal.status, 429)
        self.assertEqual(refusal.text, f"Back in {refusal.headers['Retry-After']} s")
        self.assertEqual(remaining(refusal), [0])

    def test_return_answers_before_the_rules(self):
        nginx = self.nginx_with_rules(THREE, "location /gone { return 410; }")
        self.assertEqual(nginx.statuses(5, "/gone"), [410] * 5)
        self.assertEqual(nginx.statuses(5), THREE_PASS)


class Access(NginxCase):
    def with_password(self, directives, rules=THREE):
        digest = base64.b64encode(hashlib.sha1(b"secret").digest()).decode()
        files = {"rules.yaml": rules, "users": f"ann:{{SHA}}{digest}\nbob:{{SHA}}{digest}\n"}
        return self.nginx(site(f"auth_basic in; auth_basic_user_file users; {directives}"), files)

    def login(self, user, password="secret"):
        return {
            "Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
        }

    def test_wrong_passwords_are_counted_and_satisfy_any_opens_nothing(self):
        for satisfy in ("", "satisfy any; allow 192.0.2.0/24; deny all;"):
            nginx = self.with_password(f"penstock rules.yaml; {satisfy}")
            self.assertEqual(nginx.statuses(2, headers=self.login("ann", "guess")), [401, 401])
            self.assertEqual(nginx.statuses(2, headers=self.login("ann")), [200, 429])

    def test_after_access_counts_only_those_let_in_and_refuses_under_satisfy_any(self):
        rules = "rules: [{name: user, key: 'var:remote_user', limit: 3/h}]"
        directives = """penstock rules.yaml after_access;
            satisfy any; allow 127.0.0.2; deny all;
            location /try { try_files /none /open; }
            location /open { penstock off; auth_basic off; allow all; empty_gif; }"""
        nginx = self.with_password(directives, rules)
        self.assertEqual(nginx.statuses(5, headers=self.login("ann", "guess")), [401] * 5)
        self.assertEqual(nginx.statuses(5, headers=self.login("ann")), THREE_PASS)
        self.assertEqual(nginx.statuses(5, "/try", headers=self.login("bob")), THREE_PASS)
        self.assertEqual(nginx.statuses(5, source="127.0.0.2"), THREE_PASS)

    def test_the_users_own_auth_request_supplies_the_key(self):
        locations = f"""
            location /v1/ {{
                auth_request /_auth;
                auth_request_set $user $upstream_http_x_user;
                penstock rules.yaml;
                penstock users.yaml after_access;
                {PROXY}
            }}
            location = /_auth {{ internal; {PROXY} }}"""
        files = {
            "rules.yaml": "rules: [{name: site, limit: 8/h}]",
            "users.yaml": "rules: [{name: user, key: 'var:user', limit: 3/h}]",
        }
        nginx = self.nginx("penstock rules.yaml;" + site(locations), files)
        self.assertEqual(nginx.get("/v1/", headers={"X-User": "ann", "X-Status": 401}).status, 401)
        self.assertEqual(nginx.statuses(5, "/v1/", headers={"X-User": "ann"}), THREE_PASS)
        self.assertEqual(remaining(nginx.get("/v1/", headers={"X-User": "bob"})), [1, 2])


class Echo(socketserver.StreamRequestHandler):
    """Accepts a WebSocket's upgrade, and then sends back each line."""

    def handle(self):
        while self.rfile.readline().strip():
            continue
        self.wfile.write(
            b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n"
        )
        for line in self.rfile:
            self.wfile.write(line)


class Protocols(NginxCase):
    def raw(self, nginx, request):
        connection = socket.create_connection(("127.0.0.1", nginx.port), timeout=20)
        self.addCleanup(connection.close)
        connection.sendall(request)
        return connection

    def test_the_users_own_headers_stay(self):
        nginx = self.nginx_with_rules(THREE, "add_header X-Some 1; add_header X-All 2 always;")
        allowed, _, _, refused = (nginx.get() for _ in range(4))
        self.assertEqual([allowed.headers[name] for name in ("X-Some", "X-All")], ["1", "2"])
        self.assertEqual([refused.headers[name] for name in ("X-Some", "X-All")], [None, "2"])
        self.assertEqual(remaining(allowed), [2])

    def test_cached_responses_count_and_carry_their_own_fields(self):
        location = f"""location / {{
            proxy_cache pages; proxy_cache_valid 1h; add_header X-Cache $upstream_cache_status;
            {PROXY} }}"""
        http = "proxy_cache_path cache keys_zone=pages:1m; penstock_limit 3/h;" + site(location)
        nginx = self.nginx(http)
        seen = [
            (each.headers["X-Cache"], remaining(each)) for each in (nginx.get() for _ in "1234")
        ]
        self.assertEqual(seen, [("MISS", [2]), ("HIT", [1]), ("HIT", [0]), (None, [0])])
        self.assertEqual(nginx.get(source="127.0.0.2").headers["X-Cache"], "HIT")

    def test_a_large_body_arrives_whole_after_a_hold_and_is_dropped_after_a_refusal(self):
        rules = "rules: [{name: paced, limit: [5/s burst 1, 2/h], wait: 5s}]"
        location = f"client_max_body_size 0; location / {{ {PROXY} }}"
        nginx = self.nginx_with_rules(rules, location)
        body = b"x" * 20_000_000
        with contextlib.closing(connect(nginx.port)) as connection:
            answers = [send(connection, "/", "POST", body=each) for each in (b"", body, body, b"")]
        self.assertEqual([answer.status for answer in answers], [200, 200, 429, 429])
        self.assertEqual(answers[1].text, "app POST / 20000000")

    def test_a_refused_client_is_not_asked_for_its_body(self):
        nginx = self.nginx("penstock_limit 0/h;" + site(f"location / {{ {PROXY} }}"))
        head = b"PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n"
        self.assertRegex(self.raw(nginx, head).recv(4096), rb"^HTTP/1.1 429 ")

    def test_http2_streams_are_decided_one_by_one(self):
        rules = "rules: [{name: paced, limit: [20/s burst 1, 6/h], wait: 5s}]"
        nginx = self.nginx(site("penstock rules.yaml;", "http2"), {"rules.yaml": rules})
        url = f"http://127.0.0.1:{nginx.port}/"
        frames = self.command(self.program("nghttp"), "-nv", "-m", 10, url).stdout
        self.assertEqual(sorted(re.findall(r":status: (\d+)", frames)), ["200"] * 6 + ["429"] * 4)
        self.assertEqual(frames.count('ratelimit-policy: "paced-1s"'), 10)

    def test_a_websocket_counts_once_and_outlasts_a_reload(self):
        echo = self.enterContext(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo))
        threading.Thread(target=echo.serve_forever, args=[0.02]).start()
        self.addCleanup(echo.shutdown)
        location = f"""location / {{
            proxy_pass http://127.0.0.1:{echo.server_address[1]}; proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade; }}"""
        nginx = self.nginx("penstock_limit 1/h;" + site(location))
        upgrade = b"GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n"
        first = self.raw(nginx, upgrade)
        self.assertRegex(first.recv(4096), rb'(?s)^HTTP/1.1 101 .*RateLimit: "default";r=0;')
        nginx.reload()
        self.assertRegex(self.raw(nginx, upgrade).recv(4096), rb"^HTTP/1.1 429 ")
        first.sendall(b"still here\n")
        self.assertEqual(first.recv(4096), b"still here\n")

    def test_odd_and_broken_requests_harm_no_worker(self):
        rules = """rules:
          - {name: a, match: {path: '*a*b*', header: {X-A: '*x*y*'}}, key: 'header:X-A', limit: 9/h}
          - {name: b, key: ['cookie:c', 'query:q', host, path, 'var:http_x_a'], limit: 9999/h}"""
        nginx = self.nginx_with_rules(rules, "error_page 400 404 414 494 /index.html;", workers=1)
        workers = nginx.worker_pids()
        for request, status in {
            b"GET /\r\n": b"home",
            b"GET / HTTP/1.0\r\n\r\n": b"HTTP/1.1 200",
            b"\x00\xff\r\n\r\n": b"HTTP/1.1 400",
            b"GET /../.. HTTP/1.0\r\n\r\n": b"HTTP/1.1 400",
            b"GET / HTTP/1.0\r\nHost: ..\r\n\r\n": b"HTTP/1.1 400",
            b"GET http://a.example?q=% HTTP/1.0\r\nCookie: ;=;c\r\n\r\n": b"HTTP/1.1 200",
            b"GET /" + b"a" * 9000 + b" HTTP/1.0\r\n\r\n": b"HTTP/1.1 414",
            b"GET /" + b"%61\xff/" * 1500 + b"b HTTP/1.0\r\n\r\n": b"HTTP/1.1 404",
            b"GET /ab HTTP/1.0\r\n" + b"X-A:xy\r\n" * 900 + b"\r\n": b"HTTP/1.1 404",
            b"GET /ab HTTP/1.0\r\n" + b"X-A:xy\r\n" * 900 + b"X-A:z\r\n\r\n": b"HTTP/1.1 403",
        }.items():
            with self.subTest(request[:40]), self.raw(nginx, request) as connection:
                self.assertEqual(read_to_end(connection)[: len(status)], status)
        self.assertEqual(nginx.worker_pids(), workers)

    def test_a_client_that_leaves_while_it_is_held_spends_nothing(self):
        rules = "rules: [{name: paced, limit: [1/2s, 100/d], wait: 20s}]"
        for listen in ("", "http2"):
            with self.subTest(listen):
                directives = "penstock rules.yaml; location /free { penstock off; empty_gif; }"
                nginx = self.nginx(site(directives, listen), {"rules.yaml": rules})
                curl = ["curl", "-si", "--noproxy", "*", f"http://127.0.0.1:{nginx.port}/"]
                curl += ["--http2-prior-knowledge"] if listen else []
                self.command(*curl)
                self.command(*curl, "--max-time", 0.2, status=28)
                self.assertIn("/ 499 held - -", nginx.access_log(2))
                self.assertIn('"paced-1d";r=98;', self.command(*curl).stdout)

    def test_held_requests_block_no_worker_and_outlast_a_reload(self):
        rules = "rules: [{name: paced, limit: 2/s burst 1, wait: 20s}]"
        nginx = self.nginx_with_rules(rules, workers=1)
        with ThreadPoolExecutor(6) as pool:
            held = [pool.submit(nginx.get, client="192.0.2.1") for _ in range(6)]
            eventually(lambda: sum(each.done() for each in held) >= 2, "two answers")
            self.assertEqual(nginx.get(client="192.0.2.2").status, 200)
            nginx.reload()
            self.assertFalse(all(each.done() for each in held))
            self.assertEqual([each.result().status for each in held], [200] * 6)
