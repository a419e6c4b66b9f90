"""`limit: auto` in nginx. A cap whose min is its max makes the order of events certain."""

import contextlib
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from backend import Backend
from nginx_host import NewNginxCase, NginxCase, site
from serving import connect, eventually

METRICS = "location = /metrics { penstock_metrics; }"


def one_slot(fields="", wait="50s", others=""):
    return f"rules: [{{name: backend, limit: auto min 1 max 1, wait: {wait}, {fields}}}, {others}]"


class Auto(NginxCase):
    def setUp(self):
        super().setUp()
        self.backend = Backend(self)
        self.proxy = f"proxy_pass {self.backend.url}; proxy_buffering off;"

    def site_with(self, rules, locations=None):
        locations = locations or f"location / {{ {self.proxy} }}"
        self.host = self.nginx(
            site(f"penstock rules.yaml; set_real_ip_from 127.0.0.1; {METRICS} {locations}"),
            {"rules.yaml": rules},
        )
        self.addCleanup(self.backend.go.release, 100)
        return self.host

    def site_of(self, http):
        self.host = self.nginx(http)
        self.addCleanup(self.backend.go.release, 100)
        return self.host

    def begin(self, path, client="192.0.2.1", method="GET", **headers):
        connection = self.enterContext(contextlib.closing(connect(self.host.port)))
        connection.request(method, path, headers={"X-Real-IP": client, **headers})
        return connection

    def metric(self, name):
        return float(
            re.search(rf"^penstock_auto_{name}\S* (\S+)", self.host.get("/metrics").text, re.M)[1]
        )

    def await_metric(self, name, value):
        eventually(lambda: self.metric(name) == value, f"{name} to be {value}")

    def fill(self):
        count = len(self.backend.seen)
        connection = self.begin("/wait")
        self.backend.await_seen(count + 1)
        return connection

    def queue(self, path, *words, **options):
        queued = self.metric("queued")
        connection = self.begin(path, *words, **options)
        self.await_metric("queued", queued + 1)
        return connection

    def test_the_workers_share_one_queue_by_priority_and_then_by_use(self):
        priority = "priority: [{match: {path: /pay}, priority: high}, {match: {path: /export}, priority: low}]"
        nginx = self.site_with(one_slot(priority))
        for _ in range(40):
            nginx.get("/", client="192.0.2.9")
        self.fill()
        requests = [
            self.queue("/export"),
            self.queue("/heavy", "192.0.2.9"),
            self.queue("/light", "192.0.2.2"),
            self.queue("/pay", "192.0.2.9"),
        ]
        self.assertEqual(self.metric("in_flight"), 1)
        self.backend.go.release()
        self.assertEqual([each.getresponse().status for each in requests], [200] * 4)
        self.assertEqual(self.backend.seen[-4:], ["/pay", "/light", "/heavy", "/export"])

    def test_a_shed_request_gets_503_and_spends_nothing(self):
        nginx = self.site_with(one_slot(wait="50ms", others="{name: site, limit: 3/h ban 1h}"))
        first = self.fill()
        shed = [nginx.get(client="192.0.2.1") for _ in range(20)]
        self.assertEqual(
            {
                (each.status, each.headers["Penstock-Rule"], each.headers["RateLimit"])
                for each in shed
            },
            {(503, "backend", None)},
        )
        delays = {int(each.headers["Retry-After"]) for each in shed}
        self.assertTrue(len(delays) > 1 and delays <= {1, 2, 3, 4, 5}, delays)
        self.assertIn("temporary-reduced-capacity", shed[0].text)
        nginx.await_log(r"shed rule=backend client=192\.0\.2\.1")
        self.assertEqual(self.metric('shed_total{rule="backend",priority="normal"'), 20)
        self.backend.go.release()
        first.getresponse()
        self.assertEqual([nginx.get(client="192.0.2.1").status for _ in range(3)], [200, 200, 429])

    def test_a_request_that_is_refused_never_queues(self):
        nginx = self.site_with(one_slot(others="{name: site, limit: 1/h}"))
        self.fill()
        self.assertEqual(nginx.get(client="192.0.2.1").status, 429)

    def test_a_client_that_leaves_takes_no_slot_and_spends_nothing(self):
        nginx = self.site_with(one_slot(others="{name: site, limit: 1/h}"))
        self.fill()
        self.queue("/gone", "192.0.2.2").close()
        self.await_metric("queued", 0)
        self.backend.go.release()
        self.assertEqual(nginx.get("/next", client="192.0.2.2").status, 200)
        self.assertEqual(self.backend.seen, ["/wait", "/next"])

    def test_slow_uploads_and_streams_take_no_slot(self):
        nginx = self.site_with(one_slot())
        upload = self.begin("/wait", method="POST", **{"Content-Length": "4"})
        upload.send(b"ab")
        self.assertEqual(self.begin("/stream").getresponse().read(5), b"first")
        self.assertEqual((nginx.get().status, self.metric("in_flight")), (200, 0))
        upload.send(b"cd")
        self.await_metric("in_flight", 1)

    def test_a_killed_worker_takes_no_slot_with_it(self):
        nginx = self.site_with(one_slot())
        self.fill()
        self.queue("/lost")
        nginx.kill_workers()
        self.assertEqual(nginx.get().status, 200)
        self.await_metric("in_flight", 0)
        self.assertEqual(self.metric("queued"), 0)

    def test_old_and_new_workers_share_the_cap_through_a_reload(self):
        for store in ("", "store: memory:\n"):
            nginx = self.site_with(store.replace("memory:", '"memory:"') + one_slot())
            first = self.fill()
            nginx.reload()
            second = self.queue("/second")
            self.backend.go.release()
            self.assertEqual((first.getresponse().status, second.getresponse().status), (200, 200))

    def test_an_override_has_its_own_priority_or_no_cap(self):
        overrides = "overrides: [{keys: [192.0.2.7], priority: high}, {keys: [192.0.2.8], limit: unlimited}]"
        nginx = self.site_with(one_slot(overrides))
        self.fill()
        requests = [self.queue("/normal", "192.0.2.2"), self.queue("/high", "192.0.2.7")]
        self.assertEqual(nginx.get("/free", client="192.0.2.8").status, 200)
        self.backend.go.release()
        for each in requests:
            each.getresponse()
        self.assertEqual(self.backend.seen, ["/wait", "/free", "/high", "/normal"])

    def test_in_shadow_it_only_says_what_it_would_do(self):
        nginx = self.site_with(one_slot("shadow: true"))
        self.fill()
        self.assertEqual(nginx.get().status, 200)
        nginx.await_log("would-shed rule=backend")

    def test_each_server_has_a_cap_and_what_nginx_serves_itself_needs_none(self):
        locations = f"""{METRICS} location / {{ try_files $uri @app; }} location @app {{ {self.proxy} }}
            location /login {{ penstock_limit 1/h; {self.proxy} }}
            location /own {{ penstock_limit auto; try_files $uri @app; }}
            location /off {{ penstock off; {self.proxy} }} location /status {{ stub_status; }}"""
        nginx = self.site_of(
            "penstock_limit auto max 1;"
            + site(f"server_name a.example; {locations}")
            + site(f"server_name b.example; location / {{ {self.proxy} }}", listen="")
        )
        status = self.begin("/status")
        status.getresponse().read()
        self.fill()
        status.request("GET", "/status")
        self.assertEqual(status.getresponse().status, 200)
        paths = ["/index.html", "/own", "/off", "/app", "/login", "/login"]
        self.assertEqual([nginx.get(path).status for path in paths], [200, 200, 200, 503, 503, 503])
        self.assertEqual(nginx.get(headers={"Host": "b.example"}).status, 200)
        names = re.findall(r'auto_cap{rule="(.*)"}', nginx.get("/metrics").text)
        self.assertEqual(
            sorted(names), ["auto", "auto-a.example", "auto-a.example-own", "auto-b.example"]
        )

    def test_it_finds_a_cap_by_itself(self):
        nginx = self.site_of(site(f"penstock_limit auto; {METRICS} location / {{ {self.proxy} }}"))
        with ThreadPoolExecutor(200) as pool:
            calm = set(
                pool.map(
                    lambda _: frozenset(nginx.get("/work").status for _ in range(25)), range(3)
                )
            )
            self.assertEqual((calm, self.metric("cap")), ({frozenset({200})}, float("inf")))
            statuses, is_over = set(), False

            def client():
                while not is_over:
                    statuses.add(nginx.get("/work").status)
                    time.sleep(0.2)

            for _ in range(100):
                pool.submit(client)
            try:
                eventually(lambda: statuses == {200, 503} and self.metric("cap") <= 10, "a cap", 60)
            finally:
                is_over = True
        nginx.await_log("limiting rule=auto cap=")

    def test_a_worker_that_is_killed_amid_its_calls_stops_nobody(self):
        nginx = self.site_of(
            site(f"penstock_limit auto max 4; {METRICS} location / {{ {self.proxy} }}")
        )
        nginx.expected_faults = "exited on signal 9"

        def client(_):
            for _ in range(40):
                with contextlib.suppress(OSError):
                    nginx.get()

        with ThreadPoolExecutor(8) as pool:
            clients = [pool.submit(client, each) for each in range(8)]
            while not all(each.done() for each in clients):
                for pid in list(nginx.worker_pids())[:1]:
                    os.kill(pid, signal.SIGKILL)
                time.sleep(0.05)
        eventually(lambda: len(nginx.worker_pids()) == nginx.workers, "new workers")
        self.assertEqual(nginx.get().status, 200)
        self.await_metric("in_flight", 0)

    def test_mistakes(self):
        for directive, cause in {
            "penstock_limit auto min 9 max 3;": "its min is above its max",
            "penstock_limit auto ban 1h;": "it cannot ban",
            "penstock_limit auto max;": "max needs a number",
            "penstock_limit auto; penstock_limit auto max 3;": "another auto",
            "penstock off; penstock_limit auto;": "conflicts",
        }.items():
            self.assertIn(cause, self.prepare(site(directive)).test(status=1))


class AutoInNewNginx(Auto, NewNginxCase):
    pass
