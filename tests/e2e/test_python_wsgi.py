"""The WSGI middleware in Waitress, uWSGI, gunicorn and Flask's test client, and across a fork."""

import contextlib
import http.client
import json
import os
import signal
import socket
import sys
import time
import uuid
from decimal import Decimal

from fleet import FleetCase
from hosts import ENVIRONMENT
from serving import accepts, eventually, fetch, free_port, send
from support import BUILD

sys.path.insert(0, str(BUILD / "python"))
from penstock import Limiter, Rules  # noqa: E402
from penstock.wsgi import PenstockMiddleware  # noqa: E402

PYTHON = "/usr/bin/python3"  # the one that has Debian's packages
LARGE = 12 << 20  # more than a connection's buffers take
RULES = {
    "clients": "store: memory\nrules: [{name: clients, limit: 1/h}]",
    "cap": "store: file:state\nrules: [{name: cap, limit: 1 concurrent}]",
    "brief": "store: file:state\nwatch: true\nrules: [{name: brief, limit: 1 concurrent lease 1200ms}]",
}


class Server(FleetCase):
    def launch(self, *words, is_ready=None):
        for name, text in RULES.items():
            self.write(f"{name}.yaml", text)
        with (self.folder / "large").open("wb") as file:
            file.truncate(LARGE)
        self.port = free_port()
        words = [word.replace("ADDRESS", f"127.0.0.1:{self.port}") for word in words]
        process, self.log = self.start(
            *words, "wsgi_mounts:app", env=ENVIRONMENT, start_new_session=True
        )
        is_ready = is_ready or (lambda: accepts(self.port))
        eventually(lambda: process.poll() is not None or is_ready(), "the server", 60)
        self.assertIsNone(process.poll(), self.log.read_text())
        self.addCleanup(os.killpg, process.pid, signal.SIGKILL)  # uWSGI takes seconds to stop.

    def get(self, path, **options):
        return fetch(self.port, path, **options)

    def statuses(self, path, *lists_of_hops, **options):
        headers = ({"X-Forwarded-For": hops} for hops in lists_of_hops)
        return [self.get(path, headers=each, **options).status for each in headers]

    def await_status(self, path, status):
        eventually(lambda: self.get(path).status == status, f"a {status}", 5)

    @contextlib.contextmanager
    def unread(self, path):
        """A response that has begun, and that the server cannot finish writing."""
        with socket.create_connection(("127.0.0.1", self.port), timeout=20) as connection:
            connection.sendall(f"GET {path} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
            self.assertEqual(connection.recv(12), b"HTTP/1.1 200")
            yield

    def check_files_keep_their_length_and_their_slot(self):
        for path in ("/cap/file", "/django/file"):
            answer = self.get(path)
            self.assertEqual((answer.length, len(answer.text)), (0, LARGE))
            self.await_free_slot()
            with self.unread(path):
                self.assertEqual(self.get("/cap/").status, 429)
            self.await_free_slot()

    def await_free_slot(self):
        words = ["status", "--rules", self.folder / "cap.yaml", "--ip", "127.0.0.1", "--json"]

        def remaining():
            return json.loads(self.penstock(*words).stdout)["rules"][0]["limits"][0]["remaining"]

        eventually(remaining, "the slot", 5)

    def run_checks(self, *checks):
        for check in checks:
            with self.subTest(check.__name__):
                check()


class Waitress(Server):
    def launch(self, *flags, **options):
        # That flag is the default since Waitress 3.
        program = self.program("waitress-serve")
        super().launch(program, "--clear-untrusted-proxy-headers", *flags, **options)

    def check_clients_behind_a_proxy_count_apart(self):
        hops = "192.0.2.1", "192.0.2.2", "198.51.100.1, 192.0.2.1"
        self.assertEqual(self.statuses("/clients/", *hops), [200, 200, 429])
        self.assertEqual(self.get("/clients/", headers={"X-Forwarded-For": "192.0.2.3"}).text, "")

    def check_a_body_of_one_part_gets_a_length(self):
        self.assertEqual(self.get("/one-part/").headers["Content-Length"], "8")

    def test_on_a_port(self):
        self.launch("--listen=ADDRESS")
        self.run_checks(
            self.check_clients_behind_a_proxy_count_apart,
            self.check_files_keep_their_length_and_their_slot,
            self.check_a_body_of_one_part_gets_a_length,
        )

    def test_on_a_unix_socket(self):
        path = self.folder / "socket"

        def get(*words, **options):
            with contextlib.closing(http.client.HTTPConnection("a")) as connection:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.settimeout(20)
                connection.sock.connect(str(path))
                return send(connection, *words, **options)

        self.get = get
        self.launch(f"--unix-socket={path}", is_ready=lambda: "Serving" in self.log.read_text())
        self.check_clients_behind_a_proxy_count_apart()

    def test_it_has_been_told_of_two_proxies(self):
        proxies = "--trusted-proxy=127.0.0.1", "--trusted-proxy-count=2"
        self.launch("--listen=ADDRESS", *proxies, "--trusted-proxy-headers=x-forwarded-for")
        hops = "192.0.2.1, 10.0.0.1", "192.0.2.2, 10.0.0.1", "198.51.100.1, 192.0.2.1, 10.0.0.2"
        self.assertEqual(self.statuses("/clients/", *hops), [200, 200, 429])
        self.assertNotIn("ignored X-Forwarded", self.log.read_text())
        hops = "192.0.2.3", "192.0.2.4"
        self.assertEqual(self.statuses("/clients/", *hops, source="127.0.0.2"), [200, 200])


class Gunicorn(Server):
    def test_files_proxies_and_work_after_the_response(self):
        self.launch(self.program("gunicorn"), "--bind=ADDRESS", "--threads=4")
        self.run_checks(
            self.check_files_keep_their_length_and_their_slot,
            self.check_files_go_by_sendfile,
            self.check_proxy_fix_causes_no_warning,
            self.check_a_slow_close_holds_no_slot,
        )

    def check_files_go_by_sendfile(self):
        for path in ("/cap/file", "/django/file"):
            before = int(self.get("/files-sent").text)
            self.assertEqual(self.get(path).status, 200)
            self.assertGreater(int(self.get("/files-sent").text), before)
            self.await_free_slot()

    def check_proxy_fix_causes_no_warning(self):
        hops = "192.0.2.1", "192.0.2.2", "198.51.100.1, 192.0.2.1"
        self.assertEqual(self.statuses("/one-proxy/", *hops), [200, 200, 429])
        hops = [f"{each}, 10.0.0.1" for each in hops]
        self.assertEqual(self.statuses("/two-proxies/", *hops), [200, 200, 429])
        self.assertNotIn("ignored X-Forwarded", self.log.read_text())

    def check_a_slow_close_holds_no_slot(self):
        self.assertEqual(self.get("/cap/slow-close").text, "done")
        self.await_status("/cap/", 200)
        self.get("/end-close")


class Uwsgi(Server):
    def launch(self, *flags):
        words = [
            "--plugin=python3",
            "--http-socket=ADDRESS",
            "--socket-timeout=20",
            "--die-on-term",
        ]
        super().launch(self.program("uwsgi-core"), *words, "--master", *flags, "--module")

    def test_workers_without_threads(self):
        self.launch("--processes=3")
        self.run_checks(
            self.check_leases_are_renewed_while_a_client_is_slow,
            self.check_files_keep_their_length_and_their_slot,
        )
        self.assertIn("threads before the fork: 1\n", self.log.read_text())

    def check_leases_are_renewed_while_a_client_is_slow(self):
        held = Limiter("1 concurrent lease 1200ms", store=f"file:{self.folder}/state", name="held")
        with held, self.unread("/brief/bytes"), self.unread("/held"):
            time.sleep(1.5)
            self.assertEqual((self.get("/brief/").status, held.peek().allowed), (429, False))

    def test_an_idle_worker_records_and_reloads(self):
        self.launch("--processes=1")
        self.assertEqual(self.get("/brief/").status, 200)
        rules = self.write("brief.yaml", RULES["brief"].replace("1 concurrent lease 1200ms", "0/h"))

        def allowed():
            done = self.penstock("top", "--rules", rules, "--json")
            return [rule["allowed"] for rule in json.loads(done.stdout)["rules"]]

        eventually(lambda: allowed() == [1], "the record", 5)
        time.sleep(1)  # A request would let a Python thread run, so none may ask for the reload.
        self.assertEqual(self.get("/brief/").status, 429)


class WithoutAServer(FleetCase):
    def run_program(self, text):
        return self.command(PYTHON, "-c", text, env=ENVIRONMENT, cwd=self.folder).stdout

    def test_flasks_test_client_settles_its_requests(self):
        self.write(
            "rules.yaml",
            """rules:
  - {name: cap, limit: 1 concurrent}
  - {name: logins, match: {path: /login}, limit: 2/h, count_on: [401]}""",
        )
        self.write("file", "." * 100_000)
        output = self.run_program("""
import flask, itertools, os, penstock.wsgi
app = flask.Flask("app")
app.wsgi_app = penstock.wsgi.PenstockMiddleware(app.wsgi_app, "rules.yaml")
app.add_url_rule("/", "home", lambda: "Hello.")
app.add_url_rule("/login", "login", lambda: flask.abort(401))
app.add_url_rule("/file", "file", lambda: flask.send_file(os.path.abspath("file")))
app.add_url_rule("/stream", "stream", lambda: flask.Response(iter("abc")))
app.add_url_rule("/endless", "endless", lambda: flask.Response(itertools.repeat("a")))
client = app.test_client()
kept = [client.get(path) for path in ("/", "/file", "/", "/login", "/login", "/login")]
print(*(answer.status_code for answer in kept), len(kept[1].data))
stream = client.get("/stream")
print(stream.text, client.get("/").status_code)
with client.get("/endless"):
    print(client.get("/").status_code)
print(client.get("/").status_code)""")
        self.assertEqual(output, "200 200 200 401 401 429 100000\nabc 200\n429\n200\n")

    def test_forked_workers_share_memory_however_it_is_written(self):
        for store in ("memory", "Memory:", "memory?size=1MiB"):
            self.write("rules.yaml", f"store: '{store}'\nrules: [{{name: site, limit: 3/h}}]")
            output = self.run_program("""
import flask, os, penstock.wsgi
app = flask.Flask("app")
app.add_url_rule("/", "home", lambda: "Hello.")
app.wsgi_app = penstock.wsgi.PenstockMiddleware(app.wsgi_app, "rules.yaml")
for _ in range(4):
    if not os.fork():
        os._exit(sum(app.test_client().get("/").status_code == 200 for _ in range(5)))
    print(os.waitstatus_to_exitcode(os.wait()[1]), end=" ", flush=True)""")
            self.assertEqual(output, "3 0 0 0 ", store)

    def test_a_child_reloads_though_a_reload_was_under_way_at_the_fork(self):
        """The rules file becomes a pipe, so that the reload lasts until something is written."""
        for reloader in ("pass", "threading.Thread(target=rules.reload).start()"):
            with self.subTest(reloader):
                output = self.run_program(f"""
import os, signal, threading, time, penstock.wsgi
def put(limit, path="new"):
    with open(path, "w") as file:
        file.write("watch: {str(reloader == "pass").lower()}\\nrules: [{{name: a, limit: %s}}]" % limit)
def status():
    seen = []
    list(app({{"REQUEST_METHOD": "GET"}}, lambda status, *_: seen.append(status[:3])))
    return seen[0]
put("1000/s"), os.rename("new", "rules.yaml")
rules = penstock.Rules("rules.yaml")
app = penstock.wsgi.PenstockMiddleware(lambda _, start: start("200 OK", []) or [], rules)
print(status(), flush=True)
os.mkfifo("new"), os.rename("new", "rules.yaml")
{reloader}
pipe = os.open("rules.yaml", os.O_WRONLY)
put("0/h"), os.rename("new", "rules.yaml")
text = open("rules.yaml").read().replace("0/h", "1000/s")
threading.Timer(0.1, lambda: (os.write(pipe, text.encode()), os.close(pipe))).start()
if not os.fork():
    signal.alarm(5)
    {"pass" if reloader == "pass" else "rules.reload()"}
    while status() != "429":
        time.sleep(0.02)
    print("429", flush=True)
    os._exit(0)
os.wait()""")
                self.assertEqual(output, "200\n429\n")

    def middleware(self, rule, app=None, name="rules.yaml", **options):
        rules = self.write(name, f"store: memory\nrules: [{{name: {name[:-5]}, {rule}}}]")
        return PenstockMiddleware(app or self.respond, rules, **options)

    def respond(self, environ, start_response):
        environ["penstock.variables"].update(environ.get("test.late", {}))
        start_response("200 OK", [])
        return [b""]

    def call(self, app, environ=None):
        """Returns the status, and what remains under each rule."""
        seen = []
        environ = {} if environ is None else environ
        environ["REQUEST_METHOD"] = "GET"
        body = app(environ, lambda *arguments: seen.extend(arguments))
        list(body), getattr(body, "close", list)()
        fields = [value.split(";")[1] for name, value in seen[1] if name == "RateLimit"]
        return " ".join([seen[0][:3], *fields])

    def test_the_same_rules_count_a_request_once(self):
        inner = self.middleware("limit: 9/h")
        (self.folder / "link.yaml").symlink_to("rules.yaml")
        outer = PenstockMiddleware(inner, self.folder / "link.yaml")
        self.assertEqual(self.call(outer), "200 r=8")

        def forward_once(environ, start_response):
            is_first = "forwarded" not in environ
            return (again if is_first else self.respond)(environ | {"forwarded": 1}, start_response)

        again, environ = PenstockMiddleware(forward_once, Rules(self.folder / "rules.yaml")), {}
        self.assertEqual([self.call(again, environ) for _ in range(2)], ["200 r=8", "200 r=7"])
        other = self.middleware("limit: 5/h", inner, "other.yaml")
        self.assertEqual(self.call(other), "200 r=8 r=4")

    def test_an_app_that_fails_gives_up_its_slot(self):
        class Parts(list):
            def close(self):
                raise KeyError

        def parts(start_response):
            start_response("200 OK", [], exc_info=None)
            yield b"a"
            raise KeyError

        def app(environ, start_response):
            return environ["test.app"](start_response)

        app = self.middleware("limit: 1 concurrent", app)
        for error, failing in (
            (KeyError, lambda _: {}[0]),
            (ValueError, lambda start: start("OK", [])),
            (KeyError, lambda start: start("200 OK", []) or Parts()),
            (KeyError, parts),
        ):
            environ = {"REQUEST_METHOD": "GET", "test.app": failing}
            with (
                self.assertRaises(error),
                contextlib.closing(app(environ, lambda *_: None)) as body,
            ):
                list(body)
        self.assertEqual(
            self.call(app, {"test.app": lambda start: start("200 OK", []) or []})[:3], "200"
        )

    def test_async_variables_are_awaited(self):
        async def variables(environ):
            return {"user": environ["user"]}

        app = self.middleware("limit: 1/h, key: 'var:user'", variables=variables)
        statuses = [self.call(app, {"user": user})[:3] for user in ("ann", "bob", "ann")]
        self.assertEqual(statuses, ["200", "200", "429"])

    def test_a_variable_that_is_an_object_is_an_error(self):
        rule = "limit: [9/h, 1 concurrent], key: 'var:user'"
        app = self.middleware(rule, variables=lambda environ: {"user": environ["user"]})
        for wrong in (object(), {"id": 1}, ["ann"], len):
            self.assertRaisesRegex(TypeError, "variable 'user'", self.call, app, {"user": wrong})
        user = uuid.uuid4()
        with self.assertLogs("penstock", "ERROR") as logs:
            self.assertEqual(self.call(app, {"user": user, "test.late": {"used": []}}), "200 r=8")
        self.assertIn("variable 'used' is a list", logs.output[0])
        self.assertEqual(self.call(app, {"user": str(user)}), "200 r=7")

    def test_numbers_reach_the_rules_as_decimal_text(self):
        rule = "limit: 1/h, key: 'var:n'"
        app = self.middleware(rule, variables=lambda environ: {"n": environ["n"]})
        for number, text in {
            7: "7",
            2.5: "2.5",
            1e16: "10000000000000000",
            1e-7: "0.0000001",
            Decimal("1E+3"): "1000",
            Decimal("1E+999999999"): "1E+999999999",
        }.items():
            statuses = [self.call(app, {"n": value})[:3] for value in (number, text)]
            self.assertEqual(statuses, ["200", "429"], text)
