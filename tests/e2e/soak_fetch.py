"""The Node package in Hono, Bun, Deno and Next.js, and behind a bundler."""

import json
import shutil
import subprocess

from auto_hosts import Auto
from fetch_hosts import FetchApp, FetchGateway
from fleet import FleetCase
from hosts import APPS, ENVIRONMENT
from metering import call
from serving import accepts, connect, eventually, free_port
from support import BUILD, ROOT

MODULES = ROOT / "build/npm/node_modules"
# These are too large for tests/package.json.
LARGE = ["deno@2", "esbuild@0.28", "next@16", "react@19", "react-dom@19"]
LARGE_MODULES = ROOT / "build/npm-soak/node_modules"


def setUpModule():
    if not (LARGE_MODULES / ".package-lock.json").exists():
        options = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        words = ["npm", "install", "--prefix", LARGE_MODULES.parent, *options, *LARGE]
        subprocess.run(words, check=True, timeout=900)


class InBun:
    framework = "handler"

    def runtime(self):
        return [min(MODULES.glob("@oven/bun-*/bin/bun")), "--no-install"]


class InDeno:
    framework = "handler"
    workers = 1

    def runtime(self):
        deno = min(LARGE_MODULES.glob("@deno/*/deno"))
        own = [f"DENO_DIR={self.folder}/deno", "DENO_NO_UPDATE_CHECK=1"]
        allowed = [f"--allow-{each}" for each in ("ffi", "read", "write", "env", "net=127.0.0.1")]
        return ["env", *own, deno, "run", *allowed]

    def app(self, name):
        """Deno does not read NODE_PATH."""
        if not (self.folder / "apps").exists():
            shutil.copytree(APPS, self.folder / "apps")
            shutil.copytree(BUILD / "node/penstock", self.folder / "apps/node_modules/penstock")
            self.write("apps/package.json", '{"type": "commonjs"}')
        return self.folder / "apps" / name


class Hono(Auto, FetchApp, FleetCase):
    pass


class Bun(InBun, Auto, FetchApp, FleetCase):
    pass


class Deno(InDeno, Auto, FetchApp, FleetCase):
    pass


class HonoGateway(FetchGateway, FleetCase):
    def test_a_body_that_hono_has_read_already(self):
        self.framework = "parsed"
        self.begin()
        self.assertEqual(self.post(call(model="free")).status, 400)
        self.assertNotIn("usage", self.post(call(stream=True)).text)
        self.await_used(53)


class BunGateway(InBun, FetchGateway, FleetCase):
    pass


class DenoGateway(InDeno, FetchGateway, FleetCase):
    sees_a_client_leave = False  # if the body came after the header, until there is a response


class InstalledApp(FleetCase):
    """An app named shop, with the package in its node_modules."""

    def setUp(self):
        super().setUp()
        self.port = free_port()
        self.write("package.json", json.dumps({"name": "shop", "type": "module"}))
        shutil.copytree(BUILD / "node/penstock", self.folder / "node_modules/penstock")
        self.env = ENVIRONMENT | {"NODE_PATH": "", "PORT": str(self.port)}

    def serve(self, *words):
        process, self.log = self.start(*words, cwd=self.folder, env=self.env)
        eventually(lambda: process.poll() is not None or accepts(self.port), "the app", 120)
        self.assertIsNone(process.poll(), self.log.read_text())

    def send(self, client, path="/", body=None, **headers):
        connection = connect(self.port)
        connection.source_address, connection.timeout = (client, 0), 120
        self.addCleanup(connection.close)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("POST" if body else "GET", path, body, headers)
        return connection.getresponse()

    def assert_each_client_has_one_request(self, path="/"):
        """Loopback is a trusted proxy by default, so these apps' rules trust none."""
        first = self.send("127.0.0.2", path)
        self.assertEqual((first.status, first.read()), (200, b"ok"), self.log.read_text())
        self.assertIn("text/plain", first.headers["Content-Type"])
        forged = self.send("127.0.0.2", path, X_Forwarded_For="192.0.2.1")
        self.assertEqual((forged.status, self.send("127.0.0.3", path).status), (429, 200))


class Runtimes(InstalledApp):
    PROGRAM = """
import { Hono } from "hono";
import { fetchMiddleware, honoMiddleware } from "penstock";
const limits = honoMiddleware("rules.yaml");
const app = new Hono().get("/hono", limits.limit("1/h"), (c) => c.text("ok"));
const limit = { route: "GET /", limit: ["1/h", "5 concurrent"] };
const home = fetchMiddleware(limits.rules)(() => new Response("ok"), limit);
const fetch = (request, context) => (request.url.endsWith("/") ? home : app.fetch)(request, context);
const options = { hostname: "127.0.0.1", port: Number(process.env.PORT) };
"""

    def check(self, runtime, last_line):
        shutil.copytree(MODULES / "hono", self.folder / "node_modules/hono")
        self.write("rules.yaml", "trusted_proxies: []\nrules: []")
        self.serve(*runtime, self.write("app.js", self.PROGRAM + last_line))
        self.assert_each_client_has_one_request()
        self.assert_each_client_has_one_request("/hono")

    def test_bun(self):
        self.check(InBun.runtime(self), "Bun.serve({ ...options, routes: { '/': home }, fetch });")

    def test_deno(self):
        self.check(InDeno.runtime(self), "Deno.serve(options, fetch);")

    def test_esbuild(self):
        shutil.copytree(MODULES / "hono", self.folder / "node_modules/hono")
        shutil.copytree(MODULES / "@hono", self.folder / "node_modules/@hono")
        self.write("rules.yaml", "trusted_proxies: []\nrules: []")
        ending = 'import { serve } from "@hono/node-server";\nserve({ ...options, fetch });'
        self.write("app.js", self.PROGRAM + ending)
        esbuild = min(LARGE_MODULES.glob("@esbuild/*/bin/esbuild"))
        options = ["--bundle", "--platform=node", "--external:penstock", "--outfile=dist/app.cjs"]
        self.command(esbuild, "app.js", *options, cwd=self.folder)
        self.serve(self.program("node"), "dist/app.cjs")
        self.assert_each_client_has_one_request()
        self.assert_each_client_has_one_request("/hono")


class Types(InstalledApp):
    def check(self, program):
        options = ["--noEmit", "--strict", "--target", "es2022", "--module", "node16"]
        tsc = [self.program("node"), MODULES / "typescript/bin/tsc", "--types", "node"]
        self.command(*tsc, *options, program, cwd=self.folder)

    def link(self, *names):
        for name in names:
            (self.folder / "node_modules" / name).symlink_to(MODULES / name)

    def test_with_each_framework(self):
        self.link("@types", "express", "fastify", "hono")
        self.check(shutil.copy(ROOT / "tests/node/types.mts", self.folder))

    def test_without_any(self):
        self.link("@types")
        self.check(self.write("app.mts", 'import { Rules } from "penstock";\nnew Rules().clear();'))


class Next(InstalledApp):
    def test_route_handlers(self):
        self.command("cp", "-a", LARGE_MODULES, self.folder)
        self.env["NEXT_TELEMETRY_DISABLED"] = "1"
        self.write("next.config.js", 'export default { serverExternalPackages: ["penstock"] };')
        self.write(
            "rules.yaml",
            "trusted_proxies: []\n"
            "rules: [{name: login, match: {method: POST}, key: 'json:user', limit: 1/h}]",
        )
        self.write(
            "limits.js",
            'import { fetchMiddleware } from "penstock";\n'
            'export const withLimits = fetchMiddleware("rules.yaml");',
        )
        (self.folder / "app/items/[id]").mkdir(parents=True)
        self.write(
            "app/items/[id]/route.js",
            """
import { withLimits } from "../../../limits.js";
const limit = { route: "GET /items/:id", limit: ["1/h", "1 concurrent"] };
export const GET = withLimits(() => new Response("ok"), limit);
export const POST = withLimits(async (request, { params }) => {
  const [{ user }, { id }] = [await request.json(), await params];
  return Response.json([user, id, request.nextUrl.pathname, request.penstock.remaining]);
});""",
        )
        program = [self.program("node"), "node_modules/next/dist/bin/next"]
        env = self.env | {"STATE_DIRECTORY": str(self.state)}
        options = {"cwd": self.folder, "env": env, "capture_output": True, "timeout": 900}
        built = subprocess.run([*program, "build"], check=False, **options)
        self.assertEqual(built.returncode, 0, built.stdout + built.stderr)
        self.serve(*program, "start", "--hostname", "127.0.0.1")
        self.send("127.0.0.9", "/items/0").read()  # Next.js may load the route only now.
        self.assert_each_client_has_one_request("/items/1")
        self.assertEqual(self.send("127.0.0.3", "/items/2").status, 429)
        login = {"body": '{"user": "ann"}', "Content_Type": "application/json"}
        first = self.send("127.0.0.2", "/items/7", **login)
        self.assertEqual(json.load(first), ["ann", "7", "/items/7", 0])
        self.assertEqual(self.send("127.0.0.3", "/items/7", **login).status, 429)
