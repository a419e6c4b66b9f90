"""Each front end, as live_customers.py needs it."""

import subprocess

from hosts import APPS, ENVIRONMENT, Host
from nginx_host import NginxCase, site
from serving import ServerCase
from support import BUILD


class InServer(ServerCase):
    def begin(self, rules):
        server = self.serve(rules)
        self.port, self.log_text = server.port, server.log


class InNginx(NginxCase):
    def begin(self, rules):
        self.site = self.nginx(site("penstock rules.yaml;"), {"rules.yaml": rules}, workers=2)
        self.port, self.log_text = self.site.port, self.site.log

    def check_later_workers(self):
        self.site.kill_workers()


class InApp(Host, ServerCase):
    workers = 1

    def begin(self, rules):
        self.launch(rules, self.workers)
        self.log_text = self.log.read_text


class InGunicorn(InApp):
    flags = ()

    def words(self, port, workers):
        flags = ["--bind", f"127.0.0.1:{port}", "--workers", workers, *self.flags]
        return [self.program("gunicorn"), *flags, "wsgi_apps:flask()"]


class InPreloadedGunicorn(InGunicorn):
    flags, workers = ("--preload",), 2

    def check_later_workers(self):
        self.kill_workers()


class InUwsgi(InApp):
    """It forks without Python's hooks."""

    def words(self, port, workers):
        flags = ["--master", "--processes", workers, "--http-socket", f"127.0.0.1:{port}"]
        return [
            self.program("uwsgi-core"),
            "--plugin",
            "python3",
            *flags,
            "--module",
            "wsgi_apps:flask()",
        ]

    def check_later_workers(self):
        self.kill_workers()


class InUvicorn(InApp):
    def words(self, port, _):
        return [self.program("uvicorn"), "--host", "127.0.0.1", "--port", port, "asgi_app:app"]


class InExpress(InApp):
    framework = "express"

    def words(self, port, workers):
        return [self.program("node"), APPS / "node-app.js", self.framework, port, workers]


class InGo(InApp):
    """It has its own copy of the libraries, since the Go package's tests may be installing theirs."""

    FOLDER = BUILD / "go-customers"

    @classmethod
    def setUpClass(cls):
        words = ["cmake", "--install", BUILD, "--prefix", cls.FOLDER]
        subprocess.run(words, check=True, capture_output=True)
        env = ENVIRONMENT | {
            "PKG_CONFIG_PATH": f"{cls.FOLDER}/lib/pkgconfig",
            "GOCACHE": f"{BUILD}/go/cache",
            "GOPATH": f"{BUILD}/go/path",
            "GOFLAGS": f"-buildvcs=false -tags=penstock_system -ldflags=-r={cls.FOLDER}/lib",
            "GOPROXY": "off",
        }
        words = ["go", "build", "-o", cls.FOLDER / "app"]
        subprocess.run(words, check=True, cwd=APPS / "go", env=env)

    def words(self, port, _):
        return [self.FOLDER / "app", "serve", f"127.0.0.1:{port}"]
