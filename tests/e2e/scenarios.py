"""The scenarios of tests/scenarios, for a front end to play on every store."""

import time
import tomllib

from serving import free_port
from support import ROOT

SCENARIOS = [
    scenario
    for path in sorted((ROOT / "tests/scenarios").glob("*.toml"))
    for scenario in tomllib.loads(path.read_text())["scenario"]
]
STORE_AWAY = {
    "rules": "rules: [{name: login, limit: 5/h, on_error: deny, refusal: {body: spent}}]",
    "steps": [{"status": 429, "body": "store has failed", "expect": {"RateLimit": False}}],
}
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
        for name, text in scenario.get("files", {}).items():
            self.write(name, text)
        rules = scenario["rules"].replace("FOLDER", str(self.folder))
        send = self.begin(f"store: '{store}'\n{rules}")
        for number, step in enumerate(scenario["steps"], 1):
            if not self.abilities >= set(step.get("needs", [])):
                continue
            request = {name: step.get(name, default) for name, default in REQUEST.items()}
            started = time.monotonic()
            for _ in range(step.get("repeat", 1)):
                self.send_until_right(send, request, step, f"step {number}")
            self.assertGreaterEqual((time.monotonic() - started) * 1000, step.get("at_least_ms", 0))

    def send_until_right(self, send, request, step, where):
        deadline = time.monotonic() + step.get("within_s", 0)
        while True:
            try:
                return self.check(send(**request), step, where)
            except AssertionError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.01)

    def check(self, response, step, where):
        self.assertEqual(response.status, step["status"], where)
        self.assertRegex(response.text, step.get("body", "^"), where)
        for name, pattern in step.get("expect", {}).items():
            if pattern is False:
                self.assertIsNone(response.getheader(name), where)
            else:
                self.assertRegex(response.getheader(name, ""), f"^{pattern}$", where)

    def play_all(self, play):
        playable = [each for each in SCENARIOS if self.abilities >= set(each.get("needs", []))]
        self.assertGreater(len(playable), 10)
        for number, scenario in enumerate(playable):
            with self.subTest(scenario["name"]):
                play(scenario, number)

    def test_in_memory(self):
        self.play_all(lambda scenario, _: self.play(scenario, "memory:"))

    def test_in_a_file(self):
        self.play_all(lambda each, n: self.play(each, f"file:{self.folder}/state-{n}?size=1MiB"))

    def test_with_the_store_away(self):
        self.play(STORE_AWAY, f"redis://127.0.0.1:{free_port()}")

    def test_in_redis(self):
        redis = self.redis()

        def play(scenario, number):
            self.judge_when_redis_is_prompt(
                lambda attempt: self.play(scenario, f"{redis.url}?prefix=p{number}-{attempt}")
            )

        self.play_all(play)
