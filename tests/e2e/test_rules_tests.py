"""`penstock check` with a file's own tests, `penstock explain`, and mistakes in quotas."""

from support import ROOT, Case

RULES = """store: ${NOT_SET}
rules:
  - {name: login, match: {path: /login}, limit: 2/h sliding-log, refund_on: [2xx]}
  - {name: streams, match: {path: /chat}, limit: 2 concurrent}
  - {name: quota, match: {path: /v1/*}, key: "var:user", limit: 10/month, final_cost: "header:X-Used"}
  - {name: site, limit: 1000/s}
tests:
"""


class Check(Case):
    def check(self, text, *flags, status=0):
        return self.penstock("check", *flags, self.write("rules.yaml", text), status=status)

    def test_the_example_passes_its_tests(self):
        done = self.penstock("check", "--strict", ROOT / "examples/paid-api/rules.yaml")
        self.assertIn("1 of 1 test passed.", done.stdout)

    def test_each_test_has_its_own_counts_and_clock(self):
        tests = """
  - {request: {path: /login}, response: {status: 401}, repeat: 3, expect: {status: 429, rule: login}}
  - {request: {path: /login}, repeat: 50, expect: {status: 200}}
  - {request: {path: /chat}, repeat: 50, expect: {status: 200}}
  - {request: {path: /chat}, in_flight: true, repeat: 3, expect: {rule: streams, retry_after: 1}}
  - steps:
      - {request: {path: /v1/a, vars: {user: ann}}, response: {headers: {X-Used: "10"}}}
      - {request: {path: /v1/a, vars: {user: bob}}, expect: {status: 200}}
      - {after: 30d, request: {path: /v1/a, vars: {user: ann}}, expect: {retry_after: 86400}}
      - {after: 1d, request: {path: /v1/a, vars: {user: ann}}, expect: {status: 200}}
"""
        self.assertIn("5 of 5 tests passed.", self.check(RULES + tests).stdout)

    def test_a_failure_says_what_happened_instead(self):
        tests = """\
  - {name: lenient, request: {path: /login}, repeat: 3, expect: {status: 429}}
  - {request: {path: /login}, response: {status: 401}, repeat: 3, expect: {rule: site}}
  - {request: {path: /}, expect: {status: 200}}
"""
        done = self.check(RULES + tests, status=1)
        self.assertRegex(done.stderr, ':8: test "lenient" failed: .* request 3 was allowed')
        self.assertRegex(
            done.stderr, ":9: test failed: .* got status 429, rule login, retry_after 3600"
        )
        self.assertIn("1 of 3 tests passed.", done.stdout)

    def test_strict_fails_on_terms_that_a_client_can_set(self):
        rule = "rules: [{name: q, limit: 9/month, overrides: [{name: pro, limit: 99/month}], %s}]"
        for field in ("plan", "billing_day", "cost"):
            for source in (
                "header:X",
                "query:x",
                "cookie:x",
                "var:http_x",
                "var:arg_x",
                "basic_user",
            ):
                text = rule % f'{field}: "{source}"'
                self.assertIn("a client can set the", self.check(text, "--strict", status=1).stderr)
            self.check(rule % f'{field}: "var:verified"', "--strict")
        self.check(rule % 'plan: "header:X"')

    def test_mistakes_are_refused_with_file_line_and_cause(self):
        self.write("customers.csv", "key,id\n")
        head = "customers: {file: customers.csv, by: bearer}\nrules:\n  - name: a\n    limit: 5/month\n"
        for field, cause in {
            "overrides: [{name: b, limit: 1/month tz Europe/Berln}]": "Europe/Berln",
            "overrides: [{name: b, limit: 1/month from 32}]": "from 1 to 31",
            "key: customer:org": "no column .org.",
            "plan: pro": "pro",
            "refund_on: [6xx]": "6xx",
            "count_on: [not-found]": "not-found",
            "final_cost: query:n": "header:NAME",
            "cost: [{match: {path: /a}}]": "cost",
            "refusal: {status: 503}": "400 to 499",
            "refusal: {body: 'wait {retryafter}'}": "retryafter",
            'refusal: {content_type: "a\\r\\nb: c", body: x}': "no content type",
            "on_error: closed": "local, allow, deny",
        }.items():
            with self.subTest(field):
                done = self.check(f"{head}    {field}\n", status=2)
                self.assertRegex(done.stderr, f"rules.yaml:5: .*{cause}")


class Explain(Case):
    def test_it_shows_the_terms_but_not_the_secret(self):
        done = self.penstock(
            "explain",
            ROOT / "examples/paid-api/rules.yaml",
            *("-X", "POST", "--ip", "192.0.2.7", "-H", "authorization: bearer  example-key-alice"),
            "https://api.example.com/v1/x/../images?size=1",
        )
        self.assertEqual(
            " ".join(done.stdout.split()),
            "The client is 192.0.2.7. per-client key: 192.0.2.7 cost: 1 limits: 50/s burst 100 "
            "quota key: alice plan: pro cost: 10 limits: 1000000/month from 15",
        )

    def test_a_wrong_argument_is_named(self):
        rules = ROOT / "examples/rules.yaml"
        for words, cause in (
            ([], "URL"),
            (["--ip", "nobody", "/"], "nobody"),
            (["-H", "no colon", "/"], "no colon"),
        ):
            self.assertIn(cause, self.penstock("explain", rules, *words, status=2).stderr)
