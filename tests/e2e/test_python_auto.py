"""`limit: auto` in workers that take one request at a time, in uWSGI and in Waitress."""

import time

from auto_hosts import Auto, AutoHost, one_slot
from fleet import FleetCase
from hosts import ENVIRONMENT
from nginx_host import NginxCase, site
from serving import eventually, fetch

BY_THE_WAIT = "name: backend, limit: auto, request_start: 'header:X-Request-Start'"

# nginx has only $msec, such as 1700000000.123.
PROXY = r"""
map $msec $millis { ~(.*)\.(.*) $1$2; }
map $http_x_unit $start { s t=$msec; ms $millis; us t=${millis}000; }
"""


class SyncWorker(AutoHost, NginxCase):
    def words(self, port, workers):
        flags = ["--bind", f"127.0.0.1:{port}", "--workers", workers]
        return [self.program("gunicorn"), *flags, "wsgi_apps:flask()"]

    def test_it_sheds_by_the_wait_that_nginx_reports(self):
        priority = "priority: [{match: {path: /low}, priority: low}]"
        self.launch(f"rules: [{{{BY_THE_WAIT}, wait: 1s, {priority}}}]")
        self.get("/metrics")
        proxy = f"proxy_pass http://127.0.0.1:{self.port}; proxy_set_header X-Request-Start $start;"
        self.port = self.nginx(PROXY + site(f"location / {{ {proxy} }}"), workers=1).port
        for unit in ("s", "ms", "us"):
            first = self.fill(**{"X-Unit": unit})
            late = self.begin_request("/low", **{"X-Unit": unit})
            time.sleep(1)
            self.let_go(first)
            self.assertEqual((late.getresponse().status, self.get(Unit=unit).status), (503, 200))
        self.assertNotIn("nothing to act on", self.log.read_text())

    def test_it_says_when_it_has_nothing_to_act_on(self):
        self.launch("rules: [{name: backend, limit: auto}]")
        self.assertEqual([self.get().status for _ in range(3)], [200] * 3)
        eventually(lambda: "have that send X-Request-Start" in self.log.read_text(), "the warning")
        self.assertEqual(self.log.read_text().count("nothing to act on"), 1)

    def test_workers_at_the_max_shed_at_once(self):
        self.launch(one_slot(), workers=2)
        self.fill()
        self.assertEqual(self.get().status, 503)


class RequestStart(AutoHost, FleetCase):
    words, is_sync = SyncWorker.words, True

    def status(self, start, source="127.0.0.1", **headers):
        headers["X-Request-Start"] = start
        return fetch(self.port, headers=headers, source=source).status

    def test_only_a_trusted_peers_time_counts(self):
        self.launch(f"trusted_proxies: [127.0.0.1]\nrules: [{{{BY_THE_WAIT}, wait: 30s}}]")
        late = f"t={time.time() - 60:.3f}"
        self.assertEqual(self.status(late, "127.0.0.2"), 200)
        if self.is_sync:
            eventually(lambda: "no trusted proxy" in self.log.read_text(), "the warning")
        self.assertEqual(self.status(late, "127.0.0.2", **{"X-Forwarded-For": "127.0.0.2"}), 200)
        for start in ("", "t=", "soon", "-1", "12", "1" + "0" * 11, "9" * 30, time.time() + 60):
            self.assertEqual(self.status(str(start)), 200, start)
        self.assertEqual(self.status(late), 503)


class RequestStartInUvicorn(RequestStart):
    is_sync = False

    def words(self, port, _):
        return [self.program("uvicorn"), "--host", "127.0.0.1", "--port", port, "asgi_app:app"]


class Uwsgi(Auto, FleetCase):
    workers = 1

    def words(self, port, _):
        flags = [f"--http-socket=127.0.0.1:{port}", "--threads=4", "--socket-timeout=20"]
        return [self.program("uwsgi-core"), "--plugin=python3", *flags, "-w", "wsgi_apps:flask()"]


class Waitress(Auto, FleetCase):
    workers, upload_paths, reads_bodies_first = 1, (), True

    def words(self, port, _):
        flags = [f"--listen=127.0.0.1:{port}", "--channel-request-lookahead=1"]
        return [self.program("waitress-serve"), *flags, "--call", "wsgi_apps:flask"]


class Limiter(FleetCase):
    def test_it_says_where_auto_works(self):
        program = "import penstock; penstock.Limiter('auto')"
        done = self.command("python3", "-c", program, env=ENVIRONMENT, status=1)
        self.assertRegex(done.stderr, "ValueError: .*only in the nginx module and in middleware")
