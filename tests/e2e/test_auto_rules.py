"""What the commands say of `limit: auto`."""

from serving import ServerCase

RULES = """
rules:
  - name: backend
    limit: auto min 4 max 200
    priority:
      - {match: {path: /checkout/*}, priority: high}
      - {priority: "header:X-Priority"}
    overrides:
      - {name: pro, keys: [192.0.2.1], priority: HIGH}
"""


class AutoRules(ServerCase):
    def check(self, rule, status=0):
        return self.penstock(
            "check", self.write("rules.yaml", f"rules: [{{name: r, {rule}}}]"), status=status
        ).stderr

    def test_check_describes_it_and_warns_of_a_priority_that_a_client_can_set(self):
        done = self.penstock("check", self.write("rules.yaml", RULES))
        for words in (
            "is at least 4 and at most 200",
            "for /checkout/* the priority is high",
            "    For all requests the priority is high",
        ):
            self.assertIn(words, done.stdout)
        self.assertEqual(done.stderr.count("a client can set the priority of rule backend"), 1)

    def test_mistakes(self):
        for rule, cause in {
            "limit: auto min 9 max 3": "its min is above its max",
            "limit: auto ban 1h": "it cannot ban",
            "limit: auto min 0": "min needs a number",
            "limit: auto max 3 max 4": '"max" cannot come here',
            "limit: [auto, auto]": "only once",
            "limit: auto, priority: urgent": 'priority "urgent" is unknown; use high, normal, low',
            "limit: 5/s, priority: high": "which this rule does not have",
            "limit: auto, key: caller": "only called by name",
            "limit: 5/s, overrides: [{name: a, limit: auto}]": "an override cannot have its own",
            "limit: auto, request_start: 'query:t'": "request_start is a header",
        }.items():
            self.assertIn(cause, self.check(rule, status=2))
        self.assertIn(
            "only in the nginx module and in middleware",
            self.penstock("take", "auto", status=2).stderr,
        )

    def test_a_proxys_check_leaves_it_out(self):
        server = self.serve("rules: [{name: backend, limit: [auto max 1, 3/h]}]")
        self.assertEqual(server.statuses(4), [200, 200, 200, 429])
        server.await_log("rule backend is not enforced as written")

    def test_replay_cannot_judge_it(self):
        log = self.write(
            "log", '192.0.2.1 - - [01/Aug/2026:00:00:01 +0000] "GET / HTTP/1.1" 200 1\n'
        )
        done = self.penstock("replay", log, "--rules", self.write("rules.yaml", RULES))
        self.assertIn(
            "cannot judge auto in rule backend", " ".join((done.stdout + done.stderr).split())
        )
        self.assertRegex(done.stdout, r"backend .* auto min 4 max 200")
