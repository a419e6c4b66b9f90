"""The Go package under the race detector, its README, and one limit shared by every language."""

import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

from auto_hosts import Auto
from fleet import PATIENT, FleetCase
from hosts import APPS, ENVIRONMENT, Host, Middleware
from metering import FORM, GATEWAYS, InGateway
from serving import accepts, eventually, fetch, free_port
from support import BUILD, PENSTOCK, ROOT
from transcripts import TranscriptCase

FOLDER = BUILD / "go"
APP = FOLDER / "app"
GO_SETTINGS = {
    "PKG_CONFIG_PATH": f"{FOLDER}/lib/pkgconfig",
    "GOCACHE": f"{FOLDER}/cache",
    "GOPATH": f"{FOLDER}/path",
    # The tag links the libraries that are built already. tests/package/go has Go compile them.
    # With CGO_LDFLAGS instead of -r, Go would compile its own net and net/http again.
    "GOFLAGS": f"-buildvcs=false -tags=penstock_system -ldflags=-r={FOLDER}/lib",
    "GOPROXY": "off",
}
GO_ENVIRONMENT = ENVIRONMENT | GO_SETTINGS
# The compiler is faster when it seldom collects garbage. Our own programs keep Go's default.
COMPILING = GO_ENVIRONMENT | {"GOGC": "800"}


def setUpModule():
    subprocess.run(
        ["cmake", "--install", BUILD, "--prefix", FOLDER], check=True, capture_output=True
    )
    subprocess.run(["go", "build", "-race", "-o", APP], check=True, cwd=APPS / "go", env=COMPILING)


class Package(FleetCase):
    def test_on_every_store(self):
        env = GO_ENVIRONMENT | {
            "TEST_IN_REDIS": f"{self.redis().url}?{PATIENT}",
            "TEST_BUILD": BUILD,
        }
        done = self.command(
            "go", "test", "-race", "-count=1", "-vet=off", "-v", cwd=ROOT / "bindings/go", env=env
        )
        self.assertIn("PASS: TestOperations/redis", done.stdout)
        self.assertIn("PASS: TestTheScriptsAreThoseOfCMake", done.stdout)

    def test_vet(self):
        """It needs the built libraries, so it runs here and not with the other linters."""
        for folder in (ROOT / "bindings/go", APPS / "go"):
            self.command("go", "vet", "-race", cwd=folder, env=COMPILING)

    def test_without_cgo_it_builds_and_can_only_be_off(self):
        env = COMPILING | {"CGO_ENABLED": "0"}
        words = ["go", "test", "-count=1", "-vet=off", "-v", "-run=WithoutCgo|IsOff"]
        done = self.command(*words, cwd=ROOT / "bindings/go", env=env)
        self.assertEqual(done.stdout.count("--- PASS"), 2)

    def test_every_folder_of_the_libraries_is_a_go_package(self):
        self.command("python3", ROOT / "tools/go-module.py", "--check")


class Routers(Host, FleetCase):
    """Gin, chi and Echo, which Debian installs into a GOPATH."""

    PROGRAM = FOLDER / "routers"
    NAMES = ("gin", "chi", "echo")

    @classmethod
    def setUpClass(cls):
        link = FOLDER / "path/src/penstock"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(ROOT)
        env = COMPILING | {"GO111MODULE": "off", "GOPATH": f"{FOLDER}/path:/usr/share/gocode"}
        words = ["go", "build", "-tags=nomsgpack,penstock_system", "-o", cls.PROGRAM, "main.go"]
        subprocess.run(words, check=True, cwd=APPS / "go-routers", env=env)

    def words(self, port, _):
        return [self.PROGRAM, f"127.0.0.1:{port}"]

    def test_a_routes_refusal_spends_nothing_under_the_file(self):
        self.launch("store: 'memory:'\nrules: [{name: site, limit: 10/h}]")
        for router, name in {"gin": ":id", "chi": "{id}", "echo": ":id"}.items():
            answers = [self.get(f"/{router}/items/{i}") for i in range(6)]
            self.assertEqual([answer.status for answer in answers], [200] * 3 + [429] * 3, router)
            self.assertIn(f'"GET:/{router}/items/{name}"', answers[3].headers["RateLimit"])
        self.assertEqual([self.get("/chi/").status for _ in range(2)], [200, 429])

    def test_with_no_file_a_handler_reads_the_decision_and_top_finds_the_routes(self):
        port, env = free_port(), ENVIRONMENT | {"STATE_DIRECTORY": str(self.folder)}
        self.start(self.PROGRAM, f"127.0.0.1:{port}", env=env)
        eventually(lambda: accepts(port), "the app")
        for router in self.NAMES:
            bodies = [fetch(port, f"/{router}/items/{i}").text for i in range(4)]
            self.assertEqual([int(body) for body in bodies[:3]], [2, 1, 0], router)

        def top():
            words = [PENSTOCK, "top", "--app", "routers"]
            return subprocess.run(words, env=env, capture_output=True, text=True).stdout

        eventually(lambda: "GET:/echo/items/:id" in top(), "the route in top")

    def test_a_route_counts_only_wrong_passwords(self):
        self.launch("store: 'memory:'\nrules: []")

        def login(router, user, password):
            form = f"user={user}&password={password}".encode()
            return fetch(self.port, f"/{router}/login", "POST", headers=FORM, body=form).status

        for router in self.NAMES:
            statuses = [login(router, "ann", word) for word in ["right"] * 3 + ["wrong"] * 3]
            self.assertEqual(statuses, [200] * 3 + [401, 401, 429], router)
            self.assertEqual(login(router, "bob", "right"), 200)

    def test_a_stream_of_gins_holds_a_slot_until_its_client_leaves(self):
        self.launch("store: 'memory:'\nrules: [{name: streams, limit: 1 concurrent}]")
        with socket.create_connection(("127.0.0.1", self.port), timeout=20) as stream:
            stream.sendall(b"GET /gin/stream HTTP/1.1\r\nHost: a\r\n\r\n")
            self.assertEqual(stream.recv(12), b"HTTP/1.1 200")
            self.assertEqual(self.get("/gin/other").status, 429)
        eventually(lambda: self.get("/gin/other").status == 404, "the slot")

    def test_a_client_cannot_choose_its_address_behind_chis_real_ip(self):
        self.launch("store: 'memory:'\nrules: [{name: site, match: {path: /chi/*}, limit: 4/h}]")

        def status(written, header):
            """The proxy appends 192.0.2.1 to whatever the client wrote."""
            headers = {"X-Forwarded-For": f"{written}, 192.0.2.1"} | {h: written for h in header}
            return fetch(self.port, "/chi/", headers=headers).status

        headers = [[], ["X-Real-IP"], ["True-Client-IP"]] * 2
        statuses = [status(f"198.51.100.{i}", header) for i, header in enumerate(headers)]
        self.assertEqual(statuses, [200] * 4 + [429] * 2)
        alone = fetch(self.port, "/chi/", headers={"X-Real-IP": "192.0.2.1"})
        self.assertEqual(alone.status, 429)


class NetHttp(Auto, Middleware, FleetCase):
    workers = 1

    def words(self, port, _):
        return [APP, "serve", f"127.0.0.1:{port}"]


class Gateway(InGateway, FleetCase):
    """Its program imports the package as release 1.1 did."""

    @classmethod
    def setUpClass(cls):
        words = ["go", "build", "-race", "-o", FOLDER / "gateway"]
        subprocess.run(words, check=True, cwd=GATEWAYS, env=COMPILING)

    def words(self, port):
        return [FOLDER / "gateway", port]

    def test_a_form_that_is_parsed_already_counts(self):
        self.begin()
        forms = [f"user.email={name}".encode() for name in "aaab"]
        statuses = [self.post(form, "/login", FORM | {"X-Parse": 1}).status for form in forms]
        self.assertEqual(statuses, [200, 200, 429, 200])


class Readme(TranscriptCase):
    def test_its_examples(self):
        (self.folder / "penstock").symlink_to(ROOT)
        self.env |= GO_SETTINGS
        self.follow("bindings/go/README.md")


class EveryLanguage(FleetCase):
    PYTHON = """import penstock, sys, time
limiter = penstock.Limiter(sys.argv[2], store=sys.argv[1])
print(sum(time.sleep(0.001) or limiter.allow("zoë") for _ in range(int(sys.argv[3]))))"""
    NODE = """const [store, limit, count] = process.argv.slice(1);
const limiter = new (require("penstock").Limiter)(limit, { store });
(async (passed = 0) => {
  for (let i = 0; i < count; i++) passed += (await limiter.take("zoë")).allowed;
  console.log(passed);
})();"""
    SHELL = f"""for i in $(seq "$3"); do
"{PENSTOCK}" take "$2" --store "$1" --key zoë > /dev/null && echo; done | wc -l"""

    def test_they_share_one_limit_exactly(self):
        """No three of them ask for enough to reach the limit, so all four must be counted."""
        programs = [
            ["python3", "-c", self.PYTHON],
            ["node", "-e", self.NODE],
            [APP, "take"],
            ["sh", "-c", self.SHELL, "sh"],
        ]
        for store in (f"file:{self.folder}/state", f"{self.redis().url}?{PATIENT}"):

            def passed(words, store=store):
                return int(self.command(*words, store, "350/366d", 100, env=ENVIRONMENT).stdout)

            with self.subTest(store), ThreadPoolExecutor(4) as pool:
                self.assertEqual(sum(pool.map(passed, programs)), 350)
