from proxying import CDN, ProxyCase
from serving import eventually, fetch, frozen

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


class Scenarios:
    def begin(self, *words, **options):
        self.server = self.serve(RULES)
        self.port, _ = self.proxy(self.name, self.server, *words, **options)
        eventually(lambda: self.get("/free").status == 200, "the proxy's routes")

    def get(self, *words, source=CLIENT, **options):
        return fetch(self.port, *words, source=source, **options)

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
        self.assertEqual([self.get().status for _ in range(3)], [200] * 3)

    def test_failing_closed(self):
        self.begin(edit=lambda text: text.replace(*self.fail_closed))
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


class Nginx(Scenarios, ProxyCase):
    name = "nginx"
    fail_closed = ("error_page 500 502 503 504 = @penstock_open;", "")

    def test_an_internal_redirect_counts_once(self):
        self.write("index.html", "home")
        own = "root .; location /spa { try_files $uri /index.html; } location = /index.html {} location /shut { deny all; }"
        self.begin(edit=lambda text: text.replace("listen 8080;", f"listen 8080; {own}"))
        self.assertEqual(self.get("/shut").status, 403)
        answers = [self.get("/spa/x") for _ in range(5)]
        self.assertEqual([answer.status for answer in answers], THREE_PASS)
        self.assertEqual(answers[0].headers["RateLimit"], '"all";r=2;t=1200')


class Caddy(Scenarios, ProxyCase):
    name = "caddy"
    fail_closed = ("127.0.0.1:4290 127.0.0.1:4299", "127.0.0.1:4290")


class Traefik(Scenarios, ProxyCase):
    name = "traefik"
    fail_closed = ("127.0.0.1:4299/check", "127.0.0.1:4290/check")
