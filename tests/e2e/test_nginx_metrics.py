"""penstock_metrics."""

import signal

from nginx_host import THREE_PASS, Nginx, NginxCase, site
from serving import eventually, free_port

METRICS = "location = /metrics { penstock_metrics; }"
ALLOWED, REFUSED = (f'checks_total{{result="{result}"}}' for result in ("allowed", "refused"))


def decisions(rule: str, verdict: str, shadow: str = "false") -> str:
    return f'decisions_total{{rule="{rule}",verdict="{verdict}",shadow="{shadow}"}}'


class Metrics(NginxCase):
    def scrape(self, nginx: Nginx) -> dict[str, int]:
        lines = [line for line in nginx.get("/metrics").text.splitlines() if line[0] != "#"]
        pairs = [line.removeprefix("penstock_").rsplit(" ", 1) for line in lines]
        series = {name: int(value) for name, value in pairs}
        self.assertEqual(len(series), len(lines), "a series is there twice")
        return series

    def assert_shown(self, nginx: Nginx, expected: dict[str, int]) -> None:
        """By whichever worker answers."""
        for _ in range(10):
            series = self.scrape(nginx)
            self.assertEqual({name: series.get(name) for name in expected}, expected)

    def test_all_the_workers_count_together_through_crashes_and_reloads(self) -> None:
        nginx = self.nginx_with_rules("rules: [{name: site, limit: 3/h ban 1h}]", METRICS)
        self.assertEqual(nginx.statuses(20), [200] * 3 + [429] * 17)
        expected = {ALLOWED: 3, REFUSED: 17, decisions("site", "allow"): 3}
        expected |= {decisions("site", "deny"): 17, 'bans_total{rule="site"}': 1}
        self.assert_shown(nginx, expected)
        nginx.kill_workers()
        self.assert_shown(nginx, expected)

        nginx.write("rules.yaml", "rules: [{name: new, limit: 9/h}, {name: site, limit: 3/h}]")
        nginx.reload()
        self.assertEqual(nginx.get(client="192.0.2.1").status, 200)
        expected |= {ALLOWED: 4, decisions("site", "allow"): 4, decisions("new", "allow"): 1}
        self.assert_shown(nginx, expected | {'reloads_total{result="ok"}': 1})

        nginx.write("rules.yaml", "rules: wrong")
        nginx.expected_faults += "|rules.yaml"
        nginx.process.send_signal(signal.SIGHUP)
        nginx.await_log(r"\[emerg\].*rules.yaml")
        self.assert_shown(nginx, expected | {'reloads_total{result="failed"}': 1})

    def test_several_files_limits_and_stores_make_one_valid_page(self) -> None:
        locations = """
            location /a { penstock a.yaml; empty_gif; }
            location /b { penstock b.yaml; empty_gif; }
            location /c { penstock_limit 1/h; empty_gif; }"""
        files = {
            "a.yaml": "rules: [{name: site, limit: 3/h}]",
            "b.yaml": "store: file:state\nrules: [{name: site, limit: 1/h, shadow: true}]",
        }
        nginx = self.nginx("penstock_limit 2/h;" + site(locations + METRICS), files)
        for path in ("/", "/a", "/b", "/c"):
            nginx.statuses(5, path)
        expected = {decisions("default", "deny"): 7, decisions("site", "deny"): 2}
        self.assert_shown(nginx, expected | {decisions("site", "deny", "true"): 4, "store_keys": 4})
        page = nginx.get("/metrics")
        self.assertRegex(page.headers["Content-Type"], r"^text/plain; version=0\.0\.4")
        self.command(self.program("promtool"), "check", "metrics", input=page.text)
        self.assertEqual(nginx.get("/metrics", method="POST").status, 405)

    def test_it_needs_no_rules_and_obeys_its_locations_own(self) -> None:
        self.assert_shown(self.nginx(site(METRICS), workers=1), {ALLOWED: 0})
        limited = self.nginx(site("location /m { penstock_metrics; penstock_limit 3/h; }"))
        self.assertEqual(limited.statuses(5, "/m"), THREE_PASS)

    def test_held_requests_are_added_up_and_end_with_their_worker(self) -> None:
        nginx = self.nginx_with_rules("rules: [{name: a, limit: 1/min, wait: 10min}]", METRICS)
        nginx.get()
        for _ in range(5):
            self.enterContext(nginx.raw()).sendall(b"GET / HTTP/1.0\r\n\r\n")
        eventually(lambda: self.scrape(nginx)["held_requests"] == 5, "five held requests")
        nginx.kill_workers()
        eventually(lambda: self.scrape(nginx)["held_requests"] == 0, "no held request")

    def test_decisions_without_redis_are_added_up(self) -> None:
        rules = f"store: redis://127.0.0.1:{free_port()}\nrules: [{{name: a, limit: 99/h}}]"
        nginx = self.nginx_with_rules(rules, METRICS)
        self.assertEqual(nginx.statuses(20), [200] * 20)
        nginx.kill_workers()
        self.assert_shown(nginx, {"store_degraded_decisions_total": 20})
        eventually(lambda: self.scrape(nginx)["store_up"] == 0, "the outage")
