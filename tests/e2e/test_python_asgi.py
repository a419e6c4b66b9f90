"""The ASGI middleware in uvicorn: mounted apps, proxies, and apps that outlast their response."""

import contextlib

from fleet import FleetCase
from hosts import ENVIRONMENT
from serving import accepts, connect, eventually, fetch, free_port, send

RULES = {
    "site": "rules: [{name: site, limit: 100/366d sliding-log, final_cost: 'var:used'}]",
    "other": "rules: [{name: other, limit: 1/h}]",
    "paths": "rules: [{name: login, match: {path: /login}, limit: 0/h}]",
    "clients": "trusted_proxies: [127.0.0.1, 10.0.0.0/8]\nrules: [{name: clients, limit: 1/h}]",
    "cap": "rules: [{name: cap, limit: [100/366d, 1 concurrent], final_cost: 'var:used'}]",
    "users": "rules: [{name: users, key: 'var:user', limit: 1/h}]",
    "held": "rules: [{name: held, limit: 1/300ms, wait: 5s}]",
}


class Uvicorn(FleetCase):
    def launch(self, *words):
        for name, text in RULES.items():
            self.write(f"{name}.yaml", text)
        self.port = free_port()
        flags = ["--host", "127.0.0.1", "--port", self.port, "--no-access-log"]
        process, self.log = self.start(self.program("uvicorn"), *flags, *words, env=ENVIRONMENT)
        eventually(lambda: process.poll() is not None or accepts(self.port), "uvicorn", 60)
        self.assertIsNone(process.poll(), self.log.read_text())

    def get(self, path, **options):
        return fetch(self.port, path, **options)

    def statuses(self, path, header, *values, **options):
        return [self.get(path, headers={header: value}, **options).status for value in values]

    def test_mounted_apps(self):
        self.launch("--forwarded-allow-ips", "*", "asgi_mounts:app")
        for check in (
            self.check_rules_match_the_path_within_the_mount,
            self.check_the_same_rules_count_a_request_once,
            self.check_a_client_cannot_choose_its_address,
            self.check_a_background_task_holds_no_slot,
            self.check_two_tasks_receive_after_a_hold,
            self.check_async_variables_are_awaited,
        ):
            with self.subTest(check.__name__):
                check()

    def check_rules_match_the_path_within_the_mount(self):
        for path in ("/paths/login", "/paths/%6cogin?a=b", "/p%61ths/login"):
            self.assertEqual(self.get(path).status, 429, path)
        self.assertEqual(self.get("/paths/home").status, 200)
        self.assertEqual(self.get("/paths/paths/login").status, 404)

    def check_the_same_rules_count_a_request_once(self):
        def remaining(path):
            fields = self.get(path).headers.get_all("RateLimit")
            return sorted(field.rpartition(";")[0] for field in fields)

        self.assertEqual(remaining("/site/same/a"), ['"site";r=99'])
        self.assertEqual(remaining("/site/other/a"), ['"other";r=0', '"site";r=98'])
        self.assertEqual(self.get("/site/other/a").status, 429)
        self.assertEqual(remaining("/site/wsgi/a"), ['"site";r=96'])
        self.assertEqual(remaining("/site/a"), ['"site";r=86'])

    def check_a_client_cannot_choose_its_address(self):
        for hops, status in {
            "198.51.100.1, 192.0.2.1": 200,
            "198.51.100.2, 192.0.2.1": 429,
            "198.51.100.3:4000, 192.0.2.1": 429,
            "anything, 192.0.2.1, 10.0.0.1": 429,
            ", 192.0.2.1": 429,
            "192.0.2.1:4000": 429,
            "192.0.2.1, 192.0.2.2": 200,
        }.items():
            self.assertEqual(self.statuses("/clients/a", "X-Forwarded-For", hops), [status], hops)
        self.assertNotIn("ignored X-Forwarded", self.log.read_text())

    def check_a_background_task_holds_no_slot(self):
        self.addCleanup(self.get, "/end-background")
        self.assertEqual(self.get("/cap/background").status, 200)
        answer = self.get("/cap/a")
        self.assertEqual(answer.status, 200)
        self.assertIn("r=69;", answer.headers["RateLimit"])

    def check_two_tasks_receive_after_a_hold(self):
        for body in ("first", "held"):
            self.assertEqual(self.get("/held/a", method="POST", body=body.encode()).text, body)
        line = "the readers got http.disconnect http.disconnect"
        eventually(lambda: self.log.read_text().count(line) == 2, "both readers", 5)

    def check_async_variables_are_awaited(self):
        self.assertEqual(self.statuses("/users/a", "X-User", "ann", "bob", "ann"), [200, 200, 429])

    def test_a_root_path_is_left_out(self):
        self.launch("--root-path", "/api", "--factory", "asgi_mounts:django")
        self.assertEqual((self.get("/login").status, self.get("/home").text), (429, "home"))
        # Whether the server puts the root path in front depends on its release. Either way, Django's
        # login page must be out of reach.
        self.assertIn(self.get("/api/login").status, (404, 429))

    def test_fastapis_own_root_path_opens_no_way_round_a_rule(self):
        """Releases of Starlette differ in whether they route /api/login as /login."""
        self.launch("--factory", "asgi_mounts:with_own_root_path")
        self.assertEqual(self.get("/login").status, 429)
        routes_on_whole_path = self.get("/api/home").status == 200
        self.assertEqual(self.get("/api/login").status, 404 if routes_on_whole_path else 429)

    def test_a_direct_client_cannot_pass_for_one_that_uvicorn_has_replaced(self):
        self.launch("asgi_mounts:app")
        statuses = []
        for forged in ("192.0.2.1", "192.0.2.2"):
            with contextlib.closing(connect(self.port, "127.0.0.2")) as connection:
                connection.connect()
                hops = "{}:{}, {}".format(*connection.sock.getsockname(), forged)
                statuses.append(send(connection, "/clients/a", headers={"X-Forwarded-For": hops}))
        self.assertEqual([answer.status for answer in statuses], [200, 429])
        self.assertEqual(self.get("/clients/a", source="127.0.0.2").status, 429)
