"""The decision as an app sees it behind nginx's module, and behind a proxy that only asks."""

import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from live_customers import CUSTOMERS, SELLING, Customers, bearer
from nginx_host import NginxCase, site
from proxying import ProxyCase
from serving import eventually, fetch, free_port
from support import ROOT

VARIABLES = "customer_id customer_company_name customer_note customer_key customer_key_sha256 plan remaining plan_monthly_budget remaining_each_key remaining_guesses remaining_trial"


class App(BaseHTTPRequestHandler):
    """Answers with the headers that it got. /wait answers only once it may."""

    def do_GET(self):
        if self.path == "/wait":
            self.server.arrived.set()
            self.server.may_answer.wait(20)
        lines = "".join(f"{name}: {value}\n" for name, value in self.headers.items())
        self.send_response(200)
        self.send_header("Content-Length", len(lines))
        self.end_headers()
        self.wfile.write(lines.encode("latin-1"))

    def log_message(self, *_):
        pass


class WithApp(Customers):
    def start_app(self):
        app = ThreadingHTTPServer(("127.0.0.1", 0), App)
        app.arrived, app.may_answer = threading.Event(), threading.Event()
        threading.Thread(target=app.serve_forever, args=[0.02]).start()
        self.addCleanup(app.server_close)
        self.addCleanup(app.shutdown)
        return app

    def seen(self, key, path="/", prefix="X-", headers=None):
        answer = fetch(self.port, path, headers=bearer(key) | (headers or {}))
        self.assertEqual(answer.status, 200)
        pairs = (line.split(": ", 1) for line in answer.text.splitlines())
        return [(name[len(prefix) :], value) for name, value in pairs if name.startswith(prefix)]


class Variables(WithApp, NginxCase):
    def begin(self, rules):
        self.app = self.start_app()
        passed = "".join(
            f"proxy_set_header X-{name} $penstock_{name};" for name in VARIABLES.split()
        )
        to_app = f"proxy_pass http://127.0.0.1:{self.app.server_port};"
        directives = f"""{passed} penstock rules.yaml;
            set $early "[$penstock_customer_id$penstock_plan]";
            add_header Late "$early $penstock_customer_company_name $penstock_remaining" always;
            location / {{ {to_app} }}
            location /both {{ penstock_limit 3/h; penstock rules.yaml; {to_app} }}
            location /moved {{ try_files /none @app; }}
            location @app {{ {to_app} }}
            location /off {{ penstock off; {to_app} }}"""
        self.site = self.nginx(site(directives), {"rules.yaml": rules}, workers=1)
        self.port = self.site.port

    def test_the_backend_gets_them(self):
        self.begin_with(SELLING, CUSTOMERS)
        expected = {
            "customer_id": "acme",
            "customer_company_name": "Bo, Ltd",
            "customer_note": "Zoë X-Admin: 1",
            "plan": "pro",
            "remaining": "49.75",
            "plan_monthly_budget": "pro",
            "remaining_each_key": "6",
            "remaining_guesses": "499",
        }
        self.assertEqual(dict(self.seen("secret-a")), expected)
        self.assertEqual(dict(self.seen("secret-a", "/both"))["remaining"], "49.5")
        self.assertEqual(dict(self.seen("secret-b", "/moved"))["plan"], "free")
        forged = {"X-customer_id": "acme"}
        unknown = {"remaining": "496", "remaining_guesses": "496"}
        self.assertEqual(dict(self.seen("nobody", headers=forged)), unknown)
        self.assertEqual(self.seen("secret-a", "/off"), [])
        for _ in range(6):
            answer = fetch(self.port, headers=bearer("secret-a"))
        self.assertEqual((answer.status, answer.headers["Late"]), (429, "[] Bo, Ltd 48.25"))

    def test_a_request_keeps_its_decision_through_a_reload(self):
        self.begin_with(SELLING, CUSTOMERS)
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(fetch, self.port, "/wait", headers=bearer("secret-a"))
            self.assertTrue(self.app.arrived.wait(20))
            self.replace(CUSTOMERS.replace("Bo, Ltd", "Renamed"))
            eventually(lambda: "Renamed" in str(self.seen("secret-a", "/free/")), "the new name")
            self.app.may_answer.set()
            self.assertEqual(waiting.result().headers["Late"], "[] Bo, Ltd 49.75")

    def test_nothing_is_said_to_be_left_if_the_store_gives_no_figure(self):
        away = f"store: 'redis://127.0.0.1:{free_port()}'\n"
        self.begin_with(
            away + SELLING.replace("limit: 500", "on_error: deny, limit: 500"), CUSTOMERS
        )
        answer = fetch(self.port, headers=bearer("secret-a"))
        self.assertEqual((answer.status, answer.headers["Late"].strip()), (429, "[] Bo, Ltd"))

    def test_a_configuration_keeps_its_own_variable_of_such_a_name(self):
        own = "map $uri $penstock_plan { default mine; }"
        directives = "penstock_limit 3/h; set $penstock_remaining too; add_header Own $penstock_plan-$penstock_remaining;"
        self.assertEqual(
            self.nginx(own + site(directives), workers=1).get().headers["Own"], "mine-too"
        )


class Proxies(WithApp, ProxyCase):
    def check(self, name):
        self.replace('key,id\nsecret-a,"Bo, Ltd"\nsecret-b,"b\r\nPenstock-Admin: 1"\n')
        rules = "customers: {file: customers.csv, by: bearer}\nrules: [{name: site, limit: 9999/h}]"
        server, app = self.serve(rules, "--spoe", "127.0.0.1:0"), self.start_app()
        server.spoe = int(server.await_log(r"spoe=\S+:(\d+)")[1])
        self.port, _ = self.proxy(
            name, server, edit=lambda text: text.replace(":3000", f":{app.server_port}")
        )
        eventually(lambda: "Bo" in fetch(self.port, headers=bearer("secret-a")).text, "the checks")
        forged = {"Penstock-Customer": "forged", "Penstock_Customer": "forged"}

        def ids(key):
            answer = fetch(self.port, headers=bearer(key) | forged)
            self.assertEqual((answer.status, answer.headers["Penstock-Customer"]), (200, None))
            lines = answer.text.splitlines()
            return [line.split(": ")[1] for line in lines if line.lower().startswith("penstock")]

        self.assertEqual([ids("secret-a"), ids("secret-b"), ids("nobody")], [["Bo, Ltd"], [], []])
        server.stop()
        self.assertEqual(ids("secret-a"), [])

    def test_nginx(self):
        self.check("nginx")

    def test_caddy(self):
        self.check("caddy")

    def test_a_newer_caddy(self):
        self.proxy_program = lambda name: self.program(str(ROOT / "build/conda/bin" / name))
        self.check("caddy")

    def test_haproxy(self):
        self.check("haproxy")

    def test_traefik(self):
        self.check("traefik")
