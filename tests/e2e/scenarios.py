"""The scenarios of tests/scenarios, for a front end to play on every store."""

import time
import tomllib

from fleet import PATIENT
from support import ROOT

SCENARIOS = [
    scenario
    for path in sorted((ROOT / "tests/scenarios").glob("*.toml"))
    for scenario in tomllib.loads(path.read_text())["scenario"]
]
REQUEST = {
    "method": "GET",
    "path": "/",
    "host": "example.com",
    "client": "192.0.2.1",
    "headers": [],
    "variables": {},
    "response": 200,
}


class Scenarios:
    """A front end gives `abilities`, and `begin`, which returns a function that sends a request."""

    def play(self, scenario, store):
        send = self.begin(f"store: '{store}'\n{scenario['rules']}")
        for number, step in enumerate(scenario["steps"], 1):
            if not self.abilities >= set(step.get("needs", [])):
                continue
            request = {name: step.get(name, default) for name, default in REQUEST.items()}
            started = time.monotonic()
            for _ in range(step.get("repeat", 1)):
                response, deadline = send(**request), time.monotonic() + step.get("within_s", 0)
                while response.status != step["status"] and time.monotonic() < deadline:
                    time.sleep(0.01)
                    response = send(**request)
                self.check(response, step, f"step {number}")
            self.assertGreaterEqual((time.monotonic() - started) * 1000, step.get("at_least_ms", 0))

    def check(self, response, step, where):
        self.assertEqual(response.status, step["status"], where)
        self.assertRegex(response.text, step.get("body", "^"), where)
        for name, pattern in step.get("expect", {}).items():
            if pattern is False:
                self.assertIsNone(response.getheader(name), where)
            else:
                self.assertRegex(response.getheader(name, ""), f"^{pattern}$", where)

    def play_all(self, store_for):
        playable = [each for each in SCENARIOS if self.abilities >= set(each.get("needs", []))]
        self.assertGreater(len(playable), 10)
        for number, scenario in enumerate(playable):
            with self.subTest(scenario["name"]):
                self.play(scenario, store_for(number))

    def test_in_memory(self):
        self.play_all(lambda _: "memory:")

    def test_in_a_file(self):
        self.play_all(lambda number: f"file:{self.folder}/state-{number}?size=1MiB")

    def test_in_redis(self):
        redis = self.redis()
        self.play_all(lambda number: f"{redis.url}?{PATIENT}&prefix=p{number}")
