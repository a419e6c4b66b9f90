"""The Go package under the race detector, its README, and one limit shared by every language."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

from fleet import PATIENT, FleetCase
from hosts import APPS, ENVIRONMENT, Middleware
from support import BUILD, PENSTOCK, ROOT
from transcripts import TranscriptCase

FOLDER = BUILD / "go"
APP = FOLDER / "app"
GO_SETTINGS = {
    "PKG_CONFIG_PATH": f"{FOLDER}/lib/pkgconfig",
    "CGO_LDFLAGS": f"-Wl,-rpath,{FOLDER}/lib",
    "GOCACHE": f"{FOLDER}/cache",
    "GOPATH": f"{FOLDER}/path",
    "GOFLAGS": "-buildvcs=false",
    "GOPROXY": "off",
}
GO_ENVIRONMENT = ENVIRONMENT | GO_SETTINGS


def setUpModule():
    subprocess.run(
        ["cmake", "--install", BUILD, "--prefix", FOLDER], check=True, capture_output=True
    )
    subprocess.run(
        ["go", "build", "-race", "-o", APP], check=True, cwd=APPS / "go", env=GO_ENVIRONMENT
    )


class Package(FleetCase):
    def test_on_every_store(self):
        env = GO_ENVIRONMENT | {"TEST_IN_REDIS": f"{self.redis().url}?{PATIENT}"}
        done = self.command(
            "go", "test", "-race", "-count=1", "-vet=off", "-v", cwd=ROOT / "bindings/go", env=env
        )
        self.assertIn("PASS: TestOperations/redis", done.stdout)

    def test_vet(self):
        """It needs the built libraries, so it runs here and not with the other linters."""
        for folder in (ROOT / "bindings/go", APPS / "go"):
            self.command("go", "vet", "-race", cwd=folder, env=GO_ENVIRONMENT)


class NetHttp(Middleware, FleetCase):
    workers = 1

    def words(self, port, _):
        return [APP, "serve", f"127.0.0.1:{port}"]


class Readme(TranscriptCase):
    def test_its_examples(self):
        (self.folder / "bindings").symlink_to(ROOT / "bindings")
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
