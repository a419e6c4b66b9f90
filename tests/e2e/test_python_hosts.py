"""The Python middleware in gunicorn and uvicorn, and the package's README."""

from auto_hosts import Auto, one_slot
from fleet import PATIENT, FleetCase, judged_when_redis_is_prompt
from hosts import ENVIRONMENT, Host, Middleware
from serving import eventually, fetch
from transcripts import TranscriptCase

PYTHON = "/usr/bin/python3"  # the one that has Debian's packages


class Gunicorn(Host):
    def words(self, port, workers):
        flags = ["--bind", f"127.0.0.1:{port}", "--workers", workers, "--threads", 4]
        return [self.program("gunicorn"), *flags, f"wsgi_apps:{self.app}()"]

    def test_preloaded_workers_share_any_store(self):
        for store in ("memory:", f"file:{self.folder}/preloaded", f"{self.redis().url}?{PATIENT}"):
            with self.subTest(store):
                self.assert_workers_admit_exactly_the_limit(store, ["--preload"])
                self.assertNotIn("whole limit", self.log.read_text())


class Flask(Gunicorn, Auto, Middleware, FleetCase):
    app = "flask"
    abilities = Middleware.abilities - {"repeated-headers"}
    sees_a_held_client_leave = False

    @property
    def believes_script_name(self):
        """Later releases of gunicorn drop that header unless a trusted proxy sends it."""
        return fetch(self.port, "/x/fail", headers={"SCRIPT_NAME": "/x"}).status == 500

    def check_auto_a_websocket_holds_no_slot(self):
        rules = self.rules_file(one_slot())
        for upgrade, in_flight in (("websocket", 0), ("h2c", 1)):
            request = self.fill(rules, Upgrade=upgrade, **{"Sec-WebSocket-Key": "a"})
            self.assertEqual(self.metric("in_flight", rules), in_flight)
            self.let_go(request)

    def test_workers_that_count_apart_say_so(self):
        self.launch("store: memory\nrules: [{name: site, limit: 1/h}]", workers=2)
        self.get()
        eventually(lambda: "each worker allows the whole limit" in self.log.read_text(), "the log")


class Gevent(Auto, FleetCase):
    def words(self, port, workers):
        flags = ["--bind", f"127.0.0.1:{port}", "--workers", workers, "--worker-class", "gevent"]
        return [self.program("gunicorn"), *flags, "wsgi_apps:django()"]


class Django(Gunicorn, FleetCase):
    app = "django"

    @judged_when_redis_is_prompt
    def test_workers_admit_exactly_the_limit_on_redis(self):
        self.assert_workers_admit_exactly_the_limit(self.redis().url)


class FastApi(Auto, Middleware, FleetCase):
    def words(self, port, workers):
        flags = ["--port", port, "--workers", workers, "--no-access-log"]
        return [self.program("uvicorn"), "--host", "127.0.0.1", *flags, "asgi_app:app"]

    def check_auto_a_websocket_holds_no_slot(self):
        rules = self.rules_file(one_slot())
        headers = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
        headers["Sec-WebSocket-Key"] = "A" * 22 + "=="
        for _ in range(2):
            socket = self.begin_request("/socket", rules=rules, **headers).sock
            self.assertEqual(socket.recv(12), b"HTTP/1.1 101")
        self.assertEqual(self.metric("in_flight", rules), 0)

    def test_a_websocket_holds_its_slot(self):
        self.launch("rules: [{name: sockets, limit: 1 concurrent, wait: 300ms}]")
        client = f"""
import asyncio, websockets
async def main(url="ws://127.0.0.1:{self.port}/socket"):
    for _ in range(2):
        async with websockets.connect(url) as first:
            await first.send("hello")
            print(await first.recv(), first.response_headers["RateLimit-Policy"][:9])
            try:
                await websockets.connect(url)
            except websockets.InvalidHandshake:
                print("refused")
asyncio.run(main())"""
        self.assertEqual(
            self.command(PYTHON, "-c", client).stdout, 'hello "sockets"\nrefused\n' * 2
        )


class Readme(TranscriptCase):
    def test_its_examples(self):
        (self.folder / "build/default/python3").symlink_to(PYTHON)
        self.env |= {"PYTHONPATH": ENVIRONMENT["PYTHONPATH"]}
        self.follow("bindings/python/README.md")
