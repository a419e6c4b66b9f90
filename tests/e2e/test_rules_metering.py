"""Bodies, prices and styles in a rules file, its tests, the commands and the server."""

import json

from serving import ServerCase, fetch

PRICES = "prices: {small-*: {input: 0.15, output: 0.60}, large-*: {input: 3}}\n"
BUDGET = PRICES + "rules: [{name: budget, key: bearer, cost: price, limit: 0.50 EUR/month}]\n"


class Files(ServerCase):
    def check(self, rules, **options):
        return self.penstock("check", self.write("rules.yaml", rules), **options)

    def explain(self, rules, body, *words, path="/"):
        return self.penstock(
            "explain", self.write("rules.yaml", rules), "-d", body, *words, path
        ).stdout

    def test_mistakes_are_named(self):
        one = "rules: [{name: a, %s}]"
        for rules, cause in [
            (one % "cost: price, limit: 1 USD/day", "needs the file's prices"),
            (one % "key: model, limit: 1/day", "needs the file's prices"),
            (PRICES + one % "cost: price, limit: 1/day", "needs a limit in a currency"),
            (one % "cost: tokens, limit: 1 USD/day", "write cost: price"),
            (one % "limit: [1 USD/day, 1 EUR/month]", "one currency"),
            (one % "limit: [1 USD/day, 9/min]", "only some limits"),
            (one % "limit: 0.0000001 USD/day", "up to 6 decimals"),
            (one % "limit: 50000001 USD/month", "at most 50000000"),
            (one % "limit: 1000001 USD/day", "at most 1000000"),
            (one % "limit: 1 USD concurrent", "remove its currency"),
            (one % "key: 'json:a..b', limit: 1/s", "is no field"),
            (one % "refusal: {headers: {Content-Length: 1}}, limit: 1/s", "cannot be set"),
            (one % "refusal: {style: opnai}, limit: 1/s", 'nearest is "openai"'),
            ("prices: {a: {output: 1}}\n" + one % "limit: 1/s", "needs input"),
            ("prices: {a: {input: -1}}\n" + one % "limit: 1/s", "up to 9 decimals"),
            ("max_body: 0\n" + one % "limit: 1/s", "use a size"),
            ("customers: {file: c, by: 'json:key'}\n" + one % "limit: 1/s", "before the body"),
        ]:
            with self.subTest(rules):
                self.assertIn(cause, self.check(rules, status=2).stderr)

    def test_a_limit_is_shown_as_it_is_written(self):
        limits = "[2.5 USD/min burst 0.25 USD ban 1h, 50000000 usd per month from 15]"
        shown = self.check(f"rules: [{{name: a, cost: 0.001, limit: {limits}}}]").stdout
        self.assertIn("2.5 USD/min burst 0.25 ban 1h; and 50000000 USD/month from 15", shown)
        self.assertIn("costs 0.001 USD", shown)

    def test_explain_reads_a_body(self):
        body = '{"model": "Large-9", "prompt": "12 letters..", "max_tokens": 100}'
        shown = self.explain(BUDGET.replace("bearer", "model"), body)
        self.assertIn("key:    large-*", shown)
        self.assertIn("0.000009 EUR for the input, and up to 0.0003 EUR reserved", shown)
        gemini = "/v1beta/models/small-2:generateContent"
        self.assertIn("small-*", self.explain(BUDGET.replace("bearer", "model"), "{}", path=gemini))
        self.assertIn("400: the request names one model", self.explain(BUDGET, body, path=gemini))

    def test_a_match_reads_fields_and_only_a_rule_that_reads_one_objects(self):
        rules = """
unless: {json: {kind: ping}}
rules:
  - {name: a, match: {path: /a, json: {op.name: [buy, sell*]}}, limit: 1/h}
  - {name: b, match: {path: /b}, unless: {form: {free: 'true'}}, cost: 'json:n', limit: 9/h}
  - {name: c, match: {path: /c}, key: 'json:user', shadow: true, limit: 1/h}
"""
        for path, body, shown in [
            ("/a", '{"op": {"name": "seller"}, "user": []}', "\na\n"),
            ("/a", '{"op": {"name": "look"}}', "No rule applies"),
            ("/a", '{"op": {"name": "buy"}, "kind": "ping"}', "No rule applies"),
            ("/a", '{"op": {"name": "buy"}, "kind": "ping", "kind": "x"}', "\na\n"),
            ("/a", '{"op": {"name": "look", "name": "buy"}}', "400: the field op.name is sent"),
            ("/b", "free=true", "No rule applies"),
            ("/b", '{"n": 7}', "cost:   7"),
            ("/c", "{", "No rule applies"),
        ]:
            with self.subTest(body):
                self.assertIn(shown, self.explain(rules, body, path=path))

    def test_each_measure_in_a_files_own_tests(self):
        usage = """'{"usage": {"prompt_tokens": 30, "completion_tokens": 5}}'"""
        step = f"""request: {{body: '{{"model": "large-1"}}'}}, response: {{body: {usage}}}"""
        for terms, passing in [
            ("cost: tokens, limit: 70/month", 2),
            ("cost: input_tokens, limit: 90/month", 3),
            ("cost: output_tokens, limit: 20/month", 4),
            ("cost: price, limit: 0.000525 USD/month", 5),
            ("cost: tokens, limit: 70/h sliding-log, wait: 1s", 2),
            ("cost: tokens, limit: 70/month, wait: 1s", 2),
            ("cost: tokens, limit: 70/month, count_on: 200", 2),
            ("cost: [{match: {path: /x}, cost: 1}, {cost: tokens}], limit: 70/month", 2),
        ]:
            steps = f"{{{step}, repeat: {passing}, expect: {{status: 200}}}}, {{{step}, expect: {{status: 429}}}}"
            with self.subTest(terms):
                done = self.check(f"{PRICES}rules: [{{name: a, {terms}}}]\ntests: [[{steps}]]")
                self.assertIn("1 of 1 test passed", done.stdout)

    def test_commands_and_the_api_use_decimals(self):
        server = self.serve(f"store: file:state\n{BUDGET}")
        what = ["--rules", server.rules_path, "--rule", "budget", "--key", "k"]
        self.penstock("take", *what, "--cost", "0.125")
        self.penstock("take", *what, "--cost", "0.375001", status=1)
        check = json.dumps({"checks": [{"rule": "budget", "key": "k", "cost": 0.0000015}]}).encode()
        answer = json.loads(
            fetch(server.api, "/v1/take", "POST", {"Content-Type": "application/json"}, check).text
        )
        self.assertEqual(answer["remaining"], 0.374998)
        self.assertEqual(answer["checks"][0]["limits"][0]["limit"], "0.5 EUR/month")

    def test_a_proxy_that_only_asks_is_told_what_it_lacks(self):
        server = self.serve("rules: [{name: a, key: 'json:user', limit: 0/h}]")
        self.assertEqual(server.check().status, 200)
        server.await_log("a proxy's check has no body")

    def test_refusals_have_their_own_headers_and_an_unknown_key_its_own_answer(self):
        self.write("customers.csv", "key,id\nk,ann\nl,ann\nm,bob\n")
        server = self.serve("""
customers: {file: customers.csv, by: [bearer, 'header:X-Api-Key']}
refusal: {headers: {X-Wait: '{retry_after} s', Cache-Control: private}}
unknown_key: {body: Sign up., headers: {WWW-Authenticate: Bearer}}
rules: [{name: a, key: customer:id, if_missing: deny, limit: 2/h sliding-log}]
""")
        unknown = server.check(headers={"Authorization": "Bearer x", "X-Api-Key": "k"})
        self.assertEqual((unknown.status, unknown.text), (401, "Sign up."))
        self.assertEqual(unknown.headers["WWW-Authenticate"], "Bearer")
        both = [{"Authorization": "Bearer k", "X-Api-Key": key} for key in "mlx"]
        self.assertEqual([server.check(headers=each).status for each in both], [403, 200, 200])
        refused = server.check(headers={"X-Api-Key": "l"})
        self.assertEqual(refused.headers["X-Wait"], f"{refused.headers['Retry-After']} s")
        self.assertEqual(refused.headers.get_all("Cache-Control"), ["private"])
