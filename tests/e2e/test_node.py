"""The Node package: its own tests, its middleware in Express and Fastify, and its README."""

import json

from fleet import PATIENT, FleetCase
from hosts import APPS, ENVIRONMENT, Middleware
from serving import eventually
from support import ROOT
from transcripts import TranscriptCase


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


class Express(Middleware, FleetCase):
    framework = "express"

    def words(self, port, workers):
        return [self.program("node"), APPS / "node-app.js", self.framework, port, workers]

    def test_workers_that_count_apart_say_so(self):
        self.launch(workers=2)
        eventually(lambda: "each worker allows the whole limit" in self.log.read_text(), "the log")


class Fastify(Express):
    framework = "fastify"


class Readme(TranscriptCase):
    def test_its_examples(self):
        self.env["NODE_PATH"] = ENVIRONMENT["NODE_PATH"]
        self.follow("bindings/node/README.md")
