"""What top, the API, the metrics and the page show of the automatic caps in nginx."""

import contextlib
import json

from backend import Backend
from browser import BrowserCase
from nginx_host import REAL_IP, NginxCase, site
from serving import connect, eventually, fetch

RULES = """
name_clients: true
rules:
  - {name: backend, match: {path: /wait}, limit: auto min 2 max 2, wait: 50s}
  - {name: impatient, match: {path: /wait/briefly}, limit: auto max 1, wait: 20ms}
  - {name: trial, match: {path: /wait}, limit: auto max 1, shadow: true}
  - {name: unused, match: {path: /unused}, limit: [5/s, auto]}
  - {name: plain, limit: 1000/s}
"""


class Caps(NginxCase, BrowserCase):
    def setUp(self):
        super().setUp()
        self.backend = Backend(self)

    def machine(self, store=""):
        """An nginx with four workers, two requests in flight and three queued."""
        proxy = f"{REAL_IP} penstock rules.yaml; location / {{ proxy_pass {self.backend.url}; }}"
        nginx = self.prepare(site(proxy), {"rules.yaml": store + RULES})
        if store:
            nginx.environment["STATE_DIRECTORY"] = str(nginx.folder / "state")
        nginx.start()
        self.addCleanup(self.backend.go.release, 100)
        self.rules = nginx.folder / "rules.yaml"
        for _ in range(5):
            self.begin(nginx, "/wait")
        return nginx

    def begin(self, nginx, path):
        self.enterContext(contextlib.closing(connect(nginx.port))).request("GET", path)

    def top(self, *flags):
        return self.penstock("top", "--rules", self.rules, *flags).stdout

    def await_cap(self, name, **figures):
        def is_shown():
            cap = json.loads(self.top("--json", "--rule", name))["rules"][0]["auto"]
            return figures.items() <= cap.items()

        eventually(is_shown, f"{figures} under {name}")

    def test_top_and_the_page_beside_nginx(self):
        nginx = self.machine()
        self.begin(nginx, "/wait/briefly")
        self.await_cap("impatient", in_flight=1)
        self.assertEqual(nginx.get("/wait/briefly", client="192.0.2.7").status, 503)
        self.await_cap("backend", machines=1, cap=2, in_flight=2, queued=3)
        self.await_cap("trial", machines=1, cap=1)
        self.assertRegex(self.top(), r"backend +auto min 2 max 2 +2 +2 +3 +- +limiting")
        self.assertRegex(self.top(), r"unused +auto +none +0 +0 +- +idle")
        self.assertRegex(self.top("--shadow"), r"trial +auto max 1 +1 ")
        eventually(lambda: "192.0.2.7" in self.top(), "who was shed")
        rules = {rule["rule"]: rule for rule in json.loads(self.top("--json"))["rules"]}
        self.assertEqual(rules["unused"]["limits"], ["5/s", "auto"])
        self.assertNotIn("auto", rules["plain"])

        server = self.serve(None, self.rules)
        metrics = fetch(server.api, "/metrics").text
        self.assertIn('penstock_fleet_auto_queued{rule="backend",shadow="false"} 3\n', metrics)
        browser = self.browser(f"http://127.0.0.1:{server.api}/")
        browser.await_text("#caps", "2\ncap\n2\nin flight\n3\nqueued")
        browser.await_text("#caps", "would refuse")
        browser.await_text("#rules", "auto min 2 max 2")
        browser.await_text("#top", "192.0.2.7")
        self.check_looks(browser, "caps")
        browser.call("/url", url=f"http://127.0.0.1:{server.api}/#rule=backend")
        eventually(lambda: "trial" not in browser.text("#caps"), "only that rule")
        self.backend.go.release(100_000)
        browser.await_text("#caps", "0\nin flight\n0\nqueued")
        eventually(
            lambda: nginx.statuses(5, "/wait") and " ms\nlatency" in browser.text("#caps"),
            "a latency",
        )
        self.assertEqual(browser.errors(), [])

    def test_machines_add_up_and_one_that_has_gone_drops_out(self):
        store = f"store: {self.redis().url}\n"
        first, _ = self.machine(store), self.machine(store)
        self.await_cap("backend", machines=2, cap=4, in_flight=4, queued=6)
        first.process.terminate()
        self.await_cap("backend", machines=1, cap=2, in_flight=2, queued=3)
