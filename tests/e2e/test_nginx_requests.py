"""The nginx module among nginx's other features."""

import base64
import contextlib
import hashlib
import re
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor

from fleet import PATIENT
from nginx_host import THREE_PASS, NewNginxCase, NginxCase, site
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


class Return(NginxCase):
    def test_a_blocks_own_directive_limits_whatever_it_returns(self):
        cases = {
            "/text": ("return 200 hello;", 200, "^hello$"),
            "/empty": ("return 204;", 204, "^$"),
            "/gone": ("return 410;", 410, "410 Gone"),
            "/moved": ("return 301 /;", 301, "301 Moved"),
            "/rewritten": ("rewrite ^ / redirect;", 302, "302 Found"),
            "/if": ("if ($request_method = GET) { return 200 if; }", 200, "^if$"),
            "/paged": ("error_page 418 =200 /index.html; return 418;", 200, "^home$"),
        }
        locations = "".join(
            f"location {path} {{ penstock rules.yaml; {text} }}"
            for path, (text, _, _) in cases.items()
        )
        for store in ("memory:", f"{self.redis().url}?{PATIENT}"):
            rules = f"store: '{store}'\nrules: [{{name: site, key: path, limit: 2/h}}]"
            nginx = self.nginx(site(locations), {"rules.yaml": rules}, workers=1)
            for path, (_, status, body) in cases.items():
                with self.subTest(f"{store} {path}"):
                    first, second, refusal = (nginx.get(path) for _ in range(3))
                    self.assertEqual((first.status, remaining(first)), (status, [1]))
                    self.assertRegex(second.text, body)
                    self.assertEqual((refusal.status, refusal.headers["Location"]), (429, None))
                    self.assertIn("violated-policies", refusal.text)
            head = nginx.get("/text/head", method="HEAD")
            self.assertEqual((head.status, head.headers["Content-Length"]), (200, "5"))

    def test_it_is_decided_once_and_after_set_and_realip(self):
        locations = """error_page 429 /index.html;
            location /set { penstock rules.yaml; set $user $arg_u; return 200 $user; }
            location /ip { penstock_limit 3/h; set_real_ip_from 127.0.0.1; return 200; }
            location /twice { penstock_limit 9/h; try_files /none /end; }
            location /end { penstock_limit 9/h; return 200; }"""
        rules = "rules: [{name: user, key: 'var:user', limit: 3/h}]"
        nginx = self.nginx(site(locations), {"rules.yaml": rules})
        for each in ("192.0.2.1", "192.0.2.2"):
            self.assertEqual(nginx.statuses(5, f"/set?u={each}"), THREE_PASS)
            self.assertEqual(nginx.statuses(5, "/ip", each), THREE_PASS)
        page = nginx.get("/set?u=192.0.2.1")
        self.assertEqual((page.text, page.headers["Content-Type"]), ("home", "text/html"))
        self.assertEqual(remaining(nginx.get("/twice")), [8])

    def test_a_servers_own_return_is_limited_and_held_while_its_body_is_dropped(self):
        rules = "rules: [{name: paced, limit: [10/s burst 1, 3/h], wait: 5s}]"
        directives = "penstock rules.yaml; client_max_body_size 0; return 200 ok;"
        nginx = self.nginx(site(directives), {"rules.yaml": rules})
        bodies = (b"", b"x" * 5_000_000, b"x", b"x" * 5_000_000, b"")
        with contextlib.closing(connect(nginx.port)) as connection:
            answers = [send(connection, "/", "POST", body=each) for each in bodies]
        self.assertEqual([answer.status for answer in answers], THREE_PASS)
        self.assertEqual(answers[1].text, "ok")

    def test_an_inherited_directive_and_one_after_access_leave_return_alone(self):
        locations = """location /gone { return 410; }
            location /user { penstock_limit 0/h after_access; return 204; }"""
        nginx = self.nginx_with_rules(THREE, locations)
        self.assertEqual(nginx.statuses(5, "/gone"), [410] * 5)
        self.assertEqual(nginx.get("/user").status, 204)
        self.assertEqual(nginx.statuses(5), THREE_PASS)


class Closing(NginxCase):
    def test_status_444_closes_the_connection_in_nginx_and_is_a_response_elsewhere(self):
        rules = "refusal: {status: 444}\nrules: [{name: site, limit: 1/h}]"
        nginx = self.nginx_with_rules(rules, "location /x { penstock rules.yaml; return 200; }")
        self.assertEqual(nginx.get().status, 200)
        for path in (b"/", b"/x"):
            with nginx.raw() as connection:
                connection.sendall(
                    b"GET %s HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n" % path
                )
                self.assertEqual(read_to_end(connection), b"")
        self.assertRegex("\n".join(nginx.access_log(3)), "/x 444 deny site")
        self.assertEqual(self.serve(rules).statuses(2), [200, 444])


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

    def test_the_fields_stay_when_a_filter_replaces_the_response(self):
        response = self.nginx_with_rules(THREE).get("/index.html", headers={"If-Match": '"other"'})
        self.assertEqual((response.status, remaining(response)), (412, [2]))

    def test_cached_responses_count_and_carry_their_own_fields(self):
        location = f"""location / {{
            proxy_cache pages; proxy_cache_valid 1h; add_header X-Cache $upstream_cache_status;
            {PROXY} }}"""
        http = "proxy_cache_path cache keys_zone=pages:1m; penstock_limit 3/h;" + site(location)
        nginx = self.nginx(http)
        # On one connection, a worker has stored the response before it reads the next request.
        connection = self.enterContext(contextlib.closing(connect(nginx.port)))
        seen = [
            (each.headers["X-Cache"], remaining(each))
            for each in (send(connection) for _ in "1234")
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
        rules = "rules: [{name: paced, limit: 1/s burst 1, wait: 20s}]"
        nginx = self.nginx_with_rules(rules, workers=1)
        with ThreadPoolExecutor(6) as pool:
            held = [pool.submit(nginx.get, client="192.0.2.1") for _ in range(6)]
            eventually(lambda: sum(each.done() for each in held) >= 2, "two answers")
            self.assertEqual(nginx.get(client="192.0.2.2").status, 200)
            nginx.reload()
            self.assertFalse(all(each.done() for each in held))
            self.assertEqual([each.result().status for each in held], [200] * 6)


class EarlyHints(socketserver.StreamRequestHandler):
    def handle(self):
        while self.rfile.readline().strip():
            continue
        self.wfile.write(
            b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>; rel=preload\r\n\r\n"
            b'HTTP/1.1 200 OK\r\nRateLimit: "app";r=7\r\nContent-Length: 0\r\n\r\n'
        )


class NewProtocols(NewNginxCase):
    def test_the_fields_are_on_the_final_response_after_early_hints(self):
        app = self.enterContext(socketserver.TCPServer(("127.0.0.1", 0), EarlyHints))
        threading.Thread(target=app.serve_forever, args=[0.02]).start()
        self.addCleanup(app.shutdown)
        location = f"""location / {{
            early_hints $arg_hints; proxy_pass http://127.0.0.1:{app.server_address[1]}; }}"""
        nginx = self.nginx_with_rules(THREE, location, workers=1)
        self.assertEqual(sorted(remaining(nginx.get())), [2, 7])
        with nginx.raw() as connection:
            connection.sendall(b"GET /?hints=1 HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
            hints, final, _ = read_to_end(connection).decode().split("\r\n\r\n")
        self.assertEqual(hints, "HTTP/1.1 103 Early Hints\r\nLink: </a.css>; rel=preload")
        self.assertIn('RateLimit: "site";r=1;', final)

    def test_the_host_header_of_http3_is_the_authority(self):
        rules = """rules:
          - {name: a, match: {header: {Host: 'a.example:8443'}}, limit: 0/h}
          - {name: each, key: 'header:Host', if_missing: deny, limit: 1/h}"""
        directives = """ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.3;
            penstock rules.yaml;"""
        nginx = self.prepare(site(directives, "quic"), {"rules.yaml": rules}, workers=1)
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        files = ["-keyout", "key.pem", "-out", "cert.pem"]
        self.command(self.program("openssl"), *request.split(), *files, cwd=nginx.folder)
        client = [self.program("gtlsclient"), "--exit-on-all-streams-close", "--no-quic-dump"]
        nginx.start()

        def status(authority):
            done = self.command(*client, "127.0.0.1", nginx.port, f"https://{authority}/")
            return int(re.search(r":status: (\d+)", done.stderr)[1])

        authorities = ["a.example:8443", "b.example", "c.example", "b.example"]
        self.assertEqual([status(each) for each in authorities], [429, 200, 200, 429])
