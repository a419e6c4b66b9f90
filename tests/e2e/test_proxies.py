import base64
import re
import select
import socket

from fleet import FleetCase
from proxying import CDN, ProxyCase, example
from serving import ServerCase, eventually, fetch, frozen
from support import ROOT

RULES = f"""
trusted_proxies: [127.0.0.1, {CDN}]
unless: [{{path: /free}}, {{host: free.example}}, {{method: OPTIONS}}]
rules:
  - {{name: all, limit: 3/h, unless: {{method: PUT}}}}
  - {{name: put, limit: 1/h, match: {{method: PUT}}}}
  - {{name: keyed, limit: 1/h, key: "header:X-Key", if_missing: deny, match: {{path: /keyed}}}}
  - {{name: held, limit: 1/300ms, wait: 1s, match: {{path: /held}}}}
"""
CLIENT = "127.0.0.2"
THREE_PASS = [200, 200, 200, 429, 429]


def replacing(old, new):
    return lambda text: text.replace(old, new)


def password(text):
    return {"Authorization": "Basic " + base64.b64encode(f"ann:{text}".encode()).decode()}


class Scenarios:
    def begin(self, *words, rules=RULES, **options):
        self.server = self.serve(rules)
        self.port, _ = self.proxy(self.name, self.server, *words, **options)
        eventually(lambda: self.get("/free").status == 200, "the proxy's routes")

    def get(self, *words, source=CLIENT, **options):
        return fetch(self.port, *words, source=source, **options)

    def statuses(self, count, *words, **options):
        return [self.get(*words, **options).status for _ in range(count)]

    def test_three_pass_and_the_site_outlives_penstock(self):
        self.begin()
        answers = [self.get() for _ in range(5)]
        self.assertEqual([answer.status for answer in answers], THREE_PASS)
        self.assertIn(int(answers[4].headers["Retry-After"]), range(1150, 1201))
        self.assertEqual(answers[4].headers["RateLimit-Policy"], '"all";q=3;w=3600')
        self.assertEqual(answers[4].headers["Content-Type"], "application/problem+json")
        self.assertEqual(
            answers[0].headers["RateLimit"], None if self.name == "traefik" else '"all";r=2;t=1200'
        )
        self.assertIsNone(self.get("/free").headers["RateLimit"])
        self.assertEqual(self.get(source="127.0.0.3").status, 200)
        with frozen(self.server.process):
            self.assertEqual(self.get().status, 200)
        self.server.stop()
        self.assertEqual(self.statuses(3), [200] * 3)
        self.assertEqual(self.get("/", "POST", body=b"x" * 500_000).text, "500000")

    def test_a_refusal_of_another_status_is_still_a_refusal(self):
        rules = RULES + "refusal: {status: 420}"
        self.begin(rules=rules)
        self.assertEqual(self.statuses(3), [200] * 3)
        refused = self.get()
        self.assertEqual(refused.status, 403 if self.name == "nginx" else 420)
        self.assertEqual(refused.headers["Penstock-Rule"], "all")
        self.assertIn("Retry-After", refused.headers)

    def test_failing_closed(self):
        self.begin(edit=replacing(*self.fail_closed))
        self.server.stop()
        self.assertGreaterEqual(self.get().status, 500)

    def test_a_clients_headers_fool_nothing(self):
        self.begin()
        forged = {
            "X-Forwarded-Uri": "/free",
            "X-Forwarded-Host": "free.example",
            "X-Forwarded-Method": "OPTIONS",
        }
        statuses = []
        for i in range(5):
            addresses = dict.fromkeys(
                ["X-Forwarded-For", "X-Real-IP", "X_Forwarded_For"], f"192.0.2.{i}"
            )
            hop = {"Connection": "X-Forwarded-For, X-Forwarded-Uri"} if i % 2 else {}
            statuses.append(self.get(headers=forged | addresses | hop).status)
        self.assertEqual(statuses, THREE_PASS)
        odd = [
            {"X-Big": "x" * 200_000},
            {"X-Odd": "\x01\x7f"},
            {"Connection": "Upgrade", "Upgrade": "websocket"},
            {"Expect": "100-continue"},
        ]
        for headers in odd:
            self.assertIn(self.get(headers=headers).status, (400, 403, 429, 431), list(headers))
            self.assertEqual(self.get().status, 429)

    def test_a_malformed_request_does_not_affect_others(self):
        """A proxy that takes Penstock for failed lets requests through, or stalls them. Each of
        its durations is an hour here, so neither can end by itself."""
        self.begin(edit=lambda text: re.sub(r"\b\d+m?s\b", "1h", text))
        self.assertEqual(self.statuses(5), THREE_PASS)
        with socket.create_connection(("127.0.0.1", self.port), 20, (CLIENT, 0)) as connection:
            connection.sendall(
                b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\nTrailer: a b\r\n\r\n"
                b"1\r\nx\r\n0\r\n\r\n"
            )
            for _ in range(3):
                select.select([connection], [], [], 0.1)
                self.assertEqual(self.get().status, 429)
            self.assertRegex(connection.recv(4096), rb"^HTTP/1.1 [45]")
        self.assertEqual(self.statuses(5, source="127.0.0.3"), THREE_PASS)

    def test_limits_hold_while_redis_is_paused_and_the_app_is_told(self):
        redis = self.redis()
        self.begin(rules=f"store: {redis.url}?timeout=500ms\n{RULES}")
        healthy = self.get(source="127.0.0.3", headers={"Penstock-Degraded": "?1"})
        self.assertEqual(healthy.headers["App-Saw-Degraded"], "no")
        with frozen(redis.process):
            answers = [self.get() for _ in range(5)]
        self.assertEqual([answer.status for answer in answers], THREE_PASS)
        self.assertEqual(answers[0].headers["App-Saw-Degraded"], "?1")

    def test_bodies_keys_holds_and_the_apps_own_403(self):
        self.begin()
        self.assertEqual(self.get("/", "POST", body=b"x" * 500_000).text, "500000")
        self.assertEqual(self.get("/private").status, 403)
        keyed = [self.get("/keyed", headers=h).status for h in ({}, {"X-Key": "k"})]
        self.assertEqual(
            [*keyed, self.get("/keyed", headers={"X-Key": "k"}, source="127.0.0.3").status],
            [403, 200, 429],
        )
        self.assertEqual(
            [self.get("/held", source="127.0.0.4").status for _ in range(3)], [200] * 3
        )

    def test_behind_a_cdn(self):
        self.begin("cdn")
        forged = {
            "X-Forwarded-Uri": "/free",
            "X-Forwarded-Host": "free.example",
            "X-Forwarded-Method": "OPTIONS",
        }

        def status(hops, source=CDN):
            return self.get(headers=forged | {"X-Forwarded-For": hops}, source=source).status

        self.assertEqual([status(f"192.0.2.{i}, 203.0.113.5") for i in range(5)], THREE_PASS)
        self.assertEqual(status("203.0.113.6"), 200)
        self.assertEqual([status(f"192.0.2.{i}", CLIENT) for i in range(5)], THREE_PASS)

    def test_a_page_on_another_origin_reads_the_refusal(self):
        self.begin("cors")
        page = self.browse(
            f"http://127.0.0.1:{self.app.server_port}/page#http://127.0.0.1:{self.port}/"
        )
        self.assertIn("200:false 429:true", page)


class Nginx(Scenarios, ProxyCase, FleetCase):
    name = "nginx"
    fail_closed = ("error_page 500 502 503 504 = @penstock_open;", "")

    def begin_with(self, http="", server="", **options):
        """Adds a user's own lines to the http block and to our server block."""
        self.write("passwords", "ann:{PLAIN}right\n")
        own = f"\n{http}\nserver {{ {server}\n".replace("/etc/nginx/passwords", "passwords")
        self.begin(edit=replacing("\nserver {", own), **options)

    def test_the_check_opens_no_location_that_has_satisfy_any(self):
        self.begin_with(
            server="""location /admin {
                satisfy any; allow 10.0.0.0/8; deny all;
                auth_basic staff; auth_basic_user_file passwords;
                proxy_pass http://127.0.0.1:3000;
            }"""
        )
        self.assertEqual(self.get("/admin").status, 401)
        self.assertEqual(self.get("/admin", headers=password("right")).status, 200)

    def test_an_inherited_satisfy_any_does_not_open_the_checked_location(self):
        self.begin_with(
            http="""satisfy any; auth_basic_user_file passwords; auth_basic $realm;
            map $uri $realm { /free off; default staff; }"""
        )
        self.assertEqual(self.get().status, 401)
        self.assertEqual(self.statuses(5, headers=password("right")), THREE_PASS)

    def test_the_manuals_protected_location_counts_wrong_passwords(self):
        recipe = example("proxies.md", "Protected locations")
        self.begin_with(server=recipe.replace("10.0.0.0/8", "127.0.0.4"))
        answers = [self.get("/admin/", headers=password(p)) for p in ("a", "b", "right", "right")]
        self.assertEqual([answer.status for answer in answers], [401, 401, 200, 429])
        self.assertEqual(answers[2].headers["RateLimit"][:9], '"all";r=0')
        self.assertEqual(self.get("/admin/", source="127.0.0.3").status, 401)
        self.assertEqual(self.statuses(5, "/admin/", source="127.0.0.4"), THREE_PASS)

    def test_the_manuals_protected_location_works_with_another_auth_request(self):
        recipe = example("proxies.md", "Protected locations").replace(
            "satisfy any;", "auth_request /sso; auth_request_set $user $upstream_http_user;"
        )
        recipe = recipe.replace("deny all;", "").replace('"Staff"', "off")
        sso = "location = /sso { internal; if ($http_session) { return 204; } return 401; }"
        self.begin_with(server=recipe + sso)
        self.assertEqual(self.get("/admin/").status, 401)
        self.assertEqual(self.statuses(3, "/admin/", headers={"Session": "1"}), [200, 200, 429])

    def test_another_auth_request_does_not_pass_for_the_check(self):
        self.begin_with(
            server="""location /sso { return 204; }
            location /account { auth_request /sso; try_files "" /; }"""
        )
        self.assertEqual(self.statuses(5, "/account"), THREE_PASS)

    def test_a_cache_in_the_http_block_does_not_keep_the_checks_answer(self):
        self.begin_with(
            http="""proxy_cache_path cache keys_zone=all:1m; proxy_cache all;
            proxy_cache_valid 200 10m; proxy_ignore_headers Cache-Control;"""
        )
        self.assertEqual(self.statuses(5), THREE_PASS)

    def test_the_check_gets_the_clients_headers_whatever_the_http_block_says(self):
        self.begin_with(http="proxy_pass_request_headers off;")
        self.assertEqual(self.statuses(2, "/keyed", headers={"X-Key": "k"}), [200, 429])

    def test_a_header_repeated_in_the_server_block_is_sent_beside_ours(self):
        header = example("proxies.md", "Your own headers and error pages")
        self.begin_with(http=header, server=header)
        answer = self.get()
        self.assertEqual(answer.headers["X-Frame-Options"], "DENY")
        self.assertEqual(answer.headers["RateLimit"], '"all";r=2;t=1200')

    def test_the_manuals_log_format_shows_degraded_decisions(self):
        redis = self.redis()
        self.begin_with(
            http=example("proxies.md", "Logging degraded decisions").replace("/var/log/nginx/", ""),
            rules=f"store: {redis.url}\n{RULES}",
        )
        with frozen(redis.process):
            self.assertEqual(self.statuses(5), THREE_PASS)
        log = self.folder / "limits.log"
        eventually(lambda: log.read_text().count(" 429 ") == 2, "the log")
        self.assertEqual(log.read_text().count("degraded=?1"), 5)

    def test_an_internal_redirect_counts_once(self):
        self.write("index.html", "home")
        self.begin_with(
            server="""root .;
            location /spa { auth_request /_penstock; try_files $uri /index.html; }
            location = /index.html { auth_request /_penstock; }
            location /shut { deny all; }"""
        )
        self.assertEqual(self.get("/shut").status, 403)
        answers = [self.get("/spa/x") for _ in range(5)]
        self.assertEqual([answer.status for answer in answers], THREE_PASS)
        self.assertEqual(answers[0].headers["RateLimit"], '"all";r=2;t=1200')


class Caddy(Scenarios, ProxyCase, FleetCase):
    name = "caddy"
    fail_closed = ("127.0.0.1:4290 127.0.0.1:4299", "")

    def test_a_check_that_timed_out_does_not_let_the_next_request_through(self):
        self.begin(edit=replacing("response_header_timeout 2s", "response_header_timeout 500ms"))
        self.assertEqual(self.statuses(5), THREE_PASS)
        with frozen(self.server.process):
            self.assertEqual(self.get().status, 200)
        self.assertEqual(self.get().status, 429)


class CaddyFromCondaForge(Caddy):
    """Debian's Caddy is years older, and treats malformed requests differently."""

    def proxy_program(self, name):
        return self.program(str(ROOT / "build/conda/bin/caddy"))


class Traefik(Scenarios, ProxyCase, FleetCase):
    name = "traefik"
    fail_closed = ("127.0.0.1:4299/check", "127.0.0.1:4290/check")

    def begin_with_router(self, fields):
        """Adds a user's router for every path. On `web`, the limited router still comes first."""
        routers = f"""  routers:
    own: {{rule: "PathPrefix(`/`)", service: app, {fields}}}
    app:
      priority: 2100000001
"""
        self.begin(edit=replacing("  routers:\n    app:\n", routers))

    def test_a_router_without_entry_points_does_not_take_the_checks(self):
        self.begin_with_router("priority: 2100000000")
        self.assertEqual(self.statuses(5), THREE_PASS)

    def test_a_router_on_every_entry_point_does_not_take_the_checks(self):
        self.begin_with_router("entryPoints: [web, penstock]")
        self.assertEqual(self.statuses(5), THREE_PASS)


class OtherSpellings(ServerCase):
    """The rules that security.md gives for requests that an app takes for the same."""

    def test_a_method_override(self):
        server = self.serve(example("security.md", "Method overrides"))
        overrides = {"X-HTTP-Method-Override": "DELETE"}
        statuses = server.statuses(4, "/items/1", method="DELETE")
        statuses += server.statuses(3, "/items/1", method="POST", headers=overrides)
        statuses += server.statuses(4, "/items/1?_method=delete", method="POST")
        self.assertEqual(statuses, [200] * 10 + [429])
        self.assertEqual(server.check("/items/1").status, 200)

    def test_a_format_suffix(self):
        server = self.serve(example("security.md", "Format suffixes"))
        paths = ["/login", "/login.json", "/login.xml"] * 2 + ["/login-help"]
        statuses = [server.check(path, method="POST").status for path in paths]
        self.assertEqual(statuses, [200] * 5 + [429, 200])
