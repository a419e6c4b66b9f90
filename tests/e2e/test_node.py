"""The Node package: its own tests, its middleware in Express and Fastify, and its README."""

import json
import shutil

from auto_hosts import Auto
from fetch_hosts import FetchApp
from fleet import PATIENT, FleetCase
from hosts import APPS, ENVIRONMENT, Middleware
from metering import GATEWAYS, RULES, InGateway, call
from serving import eventually
from support import BUILD, ROOT
from transcripts import TranscriptCase

MODULES = ROOT / "build/npm/node_modules"


class Limiter(FleetCase):
    def test_on_every_store(self):
        env = ENVIRONMENT | {"TEST_IN_REDIS": f"{self.redis().url}?{PATIENT}"}
        tests = ROOT / "tests/node/limiter.test.js"
        done = self.command(
            self.program("node"), "--expose-gc", "--test-reporter=dot", tests, env=env
        )
        self.assertGreater(done.stdout.count("."), 20)

    def test_its_version_is_the_librarys(self):
        version = json.loads((ROOT / "package.json").read_text())["version"]
        self.assertIn(version, self.penstock("--version").stdout)


class OtherHosts(FleetCase):
    def binary(self, pattern):
        """Bun and pnpm have a package for each system, which npm has chosen from."""
        return min(MODULES.glob(pattern))

    def test_routers_serverless_and_upgrades(self):
        env = ENVIRONMENT | {"TEST_IN_REDIS": f"{self.redis().url}?{PATIENT}"}
        tests = ROOT / "tests/node/middleware.test.js"
        done = self.command(self.program("node"), "--test-reporter=dot", tests, env=env)
        self.assertGreater(done.stdout.count("."), 15)

    def test_limits_beside_routes(self):
        env = ENVIRONMENT | {"TEST_IN_REDIS": f"{self.redis().url}?{PATIENT}"}
        for name, count in ("routes", 18), ("fetch", 9):
            tests = ROOT / f"tests/node/{name}.test.js"
            done = self.command(self.program("node"), "--test-reporter=dot", tests, env=env)
            self.assertGreater(done.stdout.count("."), count)

    def test_on_another_system_it_loads_and_works_while_it_is_off(self):
        program = ROOT / "tests/node/other-system.mjs"
        shutil.copytree(
            BUILD / "node/penstock",
            self.folder / "node_modules/penstock",
            ignore=shutil.ignore_patterns("*.node"),
        )
        done = self.command(
            self.program("node"), shutil.copy(program, self.folder), env=ENVIRONMENT
        )
        self.assertEqual(
            done.stdout, "express 200 200\nfastify 200 200\nhono 200 200\nfetch 200 200\n"
        )

    def test_without_a_file_workers_share_the_apps_store_and_top_finds_it(self):
        self.write("package.json", '{"name": "@acme/shop"}')
        (self.folder / "dist").mkdir()
        self.write("dist/package.json", '{"type": "commonjs"}')
        program = """const cluster = require("node:cluster");
async function work() {
  const handler = require("penstock").fetchMiddleware({ address: () => "192.0.2.1" })(
    () => new Response(), { route: "POST /login", limit: "3/h" });
  for (let i = 0; i < 3; i++) console.log("%s", (await handler(new Request("http://a/"))).status);
  cluster.worker.disconnect();
}
if (cluster.isPrimary) for (let i = 0; i < 2; i++) cluster.fork();
else work();"""
        script = self.write("dist/app.js", program)
        done = self.command(self.program("node"), script, env=ENVIRONMENT, cwd="/")
        self.assertEqual(sorted(done.stdout.split()), ["200"] * 3 + ["429"] * 3)
        self.assertNotIn("warning", done.stderr)
        self.assertIn("POST:/login", self.penstock("top", "--app", "@acme/shop").stdout)

    def test_each_of_jests_files_can_load_it_and_be_woken(self):
        for name in ("first", "second"):
            shutil.copy(ROOT / "tests/node/jest-file.js", self.folder / f"{name}.test.js")
        self.write("package.json", json.dumps({"jest": {"transform": {}, "cacheDirectory": "."}}))
        done = self.command(
            self.program("node"),
            MODULES / "jest/bin/jest.js",
            "--runInBand",
            "--detectOpenHandles",
            cwd=self.folder,
            env=ENVIRONMENT,
        )
        self.assertRegex(done.stderr, "Test Suites: 2 passed")
        self.assertNotIn("open handle", done.stdout + done.stderr)

    def test_bun_is_woken_by_redis_and_by_a_free_slot(self):
        """Its timers never fire, so only a wake-up can end a wait."""
        program = """const { Limiter } = require("penstock");
const deadline = setTimeout(() => process.exit(1), 10_000);
globalThis.setTimeout = () => {};
const remote = new Limiter("2/h", { store: process.argv[2] });
for (let i = 0; i < 3; i++) console.log((await remote.take()).allowed);
const cap = new Limiter("1 concurrent");
const [first, second] = [cap.hold(), cap.hold()];
(await first).release();
console.log((await second).decision.allowed);
clearTimeout(deadline);"""
        done = self.command(
            self.binary("@oven/bun-*/bin/bun"),
            "--no-install",
            self.write("app.mjs", program),
            f"{self.redis().url}?{PATIENT}",
            env=ENVIRONMENT,
        )
        self.assertEqual(done.stdout.split(), ["true", "true", "false", "true"])

    def test_it_works_after_pnpm_add(self):
        source, app = self.folder / "source", self.folder / "app"
        shutil.copytree(BUILD / "node/penstock", source / "bindings/node")
        (source / "bindings/node/package.json").unlink()
        for name in ("package.json", ".gitignore", "bindings/node/install.js"):
            shutil.copy(ROOT / name, source / name)
        app.mkdir()
        self.write("app/package.json", "{}")
        env = ENVIRONMENT | {"NODE_PATH": "", "npm_config_update_notifier": "false"}
        self.command(self.program("npm"), "pack", "--cache", self.folder, cwd=source, env=env)
        pnpm = [self.binary("@pnpm/exe.*/pnpm"), "add", "--offline", "--store-dir", self.folder]
        self.command(*pnpm, *source.glob("*.tgz"), cwd=app, env=env)
        program = (
            'const l = new (require("penstock").Limiter)("1/h"); console.log(l.allow(), l.allow())'
        )
        words = [self.program("node"), "-e", program]
        self.assertEqual(self.command(*words, cwd=app, env=env).stdout, "true false\n")

        (app / "node_modules/penstock/bindings/node/build/penstock.node").unlink()
        failed = self.command(*words, cwd=app, env=env, status=1)
        self.assertRegex(failed.stderr, "To build one, run: node .*/bindings/node/install.js")


class Express(Auto, Middleware, FleetCase):
    framework = "express"
    upload_paths = ("/upload", "/iterate")

    def words(self, port, workers):
        return [self.program("node"), APPS / "node-app.js", self.framework, port, workers]

    def test_workers_that_count_apart_say_so(self):
        self.launch("store: memory\nrules: []", workers=2)
        eventually(lambda: "each worker allows the whole limit" in self.log.read_text(), "the log")


class Fastify(Express):
    framework = "fastify"
    reads_bodies_first = True


class Hono(FetchApp, FleetCase):
    """soak_fetch.py has the tests that are left out here, and the other runtimes."""

    test_in_a_file = test_in_redis = test_watch_and_a_redis_that_is_away = None
    test_workers_share_a_month_by_default_and_a_restart_keeps_it = test_the_end_of_a_request = None


class Gateway(InGateway, FleetCase):
    kind = "express"

    def words(self, port):
        return [self.program("node"), GATEWAYS / "node-gateway.js", self.kind, port]

    def test_a_body_is_parsed_before_or_after_the_rules(self):
        for kind in "parsed", "fastify":
            with self.subTest(kind):
                self.kind = kind
                self.begin(rules=RULES.replace("name: api", "store: 'memory:'"))
                self.assertEqual(self.post(call(model="free")).status, 400)
                for count, image in enumerate(["", "A" * 3_000_000], 1):
                    self.assertNotIn("usage", self.post(call(stream=True, image=image)).text)
                    self.await_used(53 * count)


class LateGateway(InGateway, FleetCase):
    def words(self, port):
        return [self.program("node"), GATEWAYS / "node-gateway.js", "late", port]


class Readme(TranscriptCase):
    def test_its_examples(self):
        self.env["NODE_PATH"] = ENVIRONMENT["NODE_PATH"]
        self.follow("bindings/node/README.md")
