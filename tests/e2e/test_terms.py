"""Costs, plans and billing days as people write them, and the terms that a named key gets."""

import json

from serving import ServerCase

CUSTOMERS = """
store: file:state
customers: {file: customers.csv, by: bearer}
rules:
  - name: quota
    key: customer:%s
    limit: 2/month%s
    plan: customer:plan
    billing_day: customer:day
    overrides: [{name: pro, limit: 9/month}, {name: pro-plus, limit: 99/month}]
"""
HEADER = "key,id,org,plan,day\n"


class Cells(ServerCase):
    def explain(self, rows, more="", status=0):
        self.write("customers.csv", HEADER + rows)
        rules = self.write("rules.yaml", CUSTOMERS % ("id", more))
        return self.penstock("explain", rules, "-H", "Authorization: Bearer k", "/", status=status)

    def test_a_plan_is_found_however_it_is_written(self):
        for plan, limit in {"Pro": 9, "PRO": 9, "Pro Plus": 99, "pro_plus": 99}.items():
            done = self.explain(f"k,ann,,{plan},\nk2,ann,,{plan.lower()},\n")
            self.assertEqual((done.stdout.split()[-1], done.stderr), (f"{limit}/month", ""))

    def test_a_plan_that_no_rule_has_is_named_once_with_its_line(self):
        rows = "k,ann,,Free,\nk2,bob,,gold,\nk3,cy,,gold,\n"
        warnings = self.explain(rows).stderr.splitlines()
        self.assertEqual(len(warnings), 2)
        self.assertRegex(warnings[0], 'csv:2: warning: the plan "Free" is in no rule')
        self.assertRegex(warnings[1], 'csv:3: warning: the plan "gold" is in no rule')
        done = self.explain(rows, "\n    base_plan: free")
        self.assertRegex(done.stdout, r"(?s)plan: +free\n.*limits: 2/month\n")
        self.assertNotIn("Free", done.stderr)

    def test_a_mistake_in_every_row_draws_few_warnings(self):
        rows = "".join(f"k{n},c{n},,plan{n},\n" for n in range(500))
        self.assertEqual(len(self.explain(rows).stderr.splitlines()), 11)

    def test_a_billing_day_can_be_a_date_or_a_unix_time(self):
        days = "2026-03-15|2026-03-15 09:30:00|2026-03-15T23:30:00.5-08:00|2026/3/15|20260315"
        days += "|1773567000|1773567000.25|1773567000000|15/03/2026|3/15/2026 9:30 AM|15.03.2026"
        for day in days.split("|"):
            with self.subTest(day):
                done = self.explain(f"k,ann,,,{day}\n")
                self.assertEqual((done.stdout[-16:], done.stderr), ("2/month from 15\n", ""))

    def test_a_unix_time_gives_its_day_in_the_limits_zone(self):
        evening_of_the_15th = 1773610200
        done = self.explain(f"k,ann,,,{evening_of_the_15th}\n", " tz Asia/Tokyo")
        self.assertIn("2/month from 16 tz Asia/Tokyo", done.stdout)

    def test_a_day_that_cannot_be_read_is_named_with_its_cause(self):
        for day, cause in {
            "03/04/2026": "could have the day or the month first",
            "2026-02-30": "is no day",
            "46096": "is no day",
            "3/15": "is no day",
            "1.77E+09": "is no day",
        }.items():
            with self.subTest(day):
                done = self.explain(f"k,ann,,,{day}\n")
                self.assertIn(f'csv:2: warning: the billing day "{day}" {cause}', done.stderr)
                self.assertIn("limits: 2/month\n  note:   its billing_day", done.stdout)

    def test_rows_of_one_id_with_different_dates_still_load(self):
        done = self.explain("k,ann,,,2026-03-15\nk2,ann,,,2026-04-20\n")
        self.assertIn('csv:3: warning: the id "ann" has another billing day', done.stderr)


class Costs(ServerCase):
    def test_the_operators_own_mistake_gets_the_default_and_is_reported(self):
        server = self.serve("rules: [{name: work, key: caller, limit: 9000/year, cost: 'var:n'}]")

        def spent(**check):
            key = json.dumps(check)
            return 9000 - server.call("take", rule="work", key=key, **check).json["remaining"]

        for written in ("1000.0", "+1000", "1e3", " 999.01 ", ".1E+4", 1e3, 999.5):
            self.assertEqual(spent(vars={"n": written}), 1000, written)
        self.assertEqual([spent(cost=1e3), spent(cost=0.25), spent(vars={"n": ""})], [1000, 1, 1])
        self.assertEqual(server.metric('unreadable_values_total{rule="work"}'), 0)
        for written in ("-5", "1,000", "NaN", "1e", "."):
            self.assertEqual(spent(vars={"n": written}), 1, written)
        self.assertEqual(server.metric('unreadable_values_total{rule="work"}'), 5)
        server.await_log("rule work: its cost, the value of the variable n, is negative or no")
        self.assertEqual(server.call("take", rule="work", key="k", cost=-0.5).status, 400)

    def test_a_cost_in_a_file_or_an_option_is_rounded_up(self):
        rules = self.write("rules.yaml", "rules: [{name: work, limit: 9/h, cost: 2.5}]")
        self.assertIn("cost:   3\n", self.penstock("explain", rules, "/").stdout)
        self.penstock("take", "3/h", "--store", "memory:", "--cost", "3.0")
        self.penstock("take", "3/h", "--store", "memory:", "--cost", "3.01", status=1)

    def test_variables_that_differ_only_in_blanks_count_apart(self):
        server = self.serve("rules: [{name: r, key: 'var:v', limit: 1/h}]")
        values = ["ab\t", "ab ", " ab", "ab", "ab"]
        statuses = [server.call("take", rule="r", vars={"v": v}).status for v in values]
        self.assertEqual(statuses, [200, 200, 200, 200, 429])


class NamedKeys(ServerCase):
    def serve_orgs(self, more=""):
        rows = "a,ann,acme,pro,15\nb,bob,acme,Pro,2026-01-15\nc,cy,mixed,,3\nd,di,mixed,pro,20\n"
        self.write("customers.csv", HEADER + rows)
        return self.serve(CUSTOMERS % ("org", more))

    def limit(self, answer):
        return answer.json["checks"][0]["limits"][0]["limit"]

    def test_an_organisation_gets_the_terms_that_its_requests_get(self):
        server = self.serve_orgs()
        for verb in ("take", "peek", "charge"):
            answer = server.call(verb, rule="quota", key="acme")
            self.assertEqual(self.limit(answer), "9/month from 15")
        where = ["--rules", server.rules_path, "--rule", "quota", "--key", "acme"]
        self.penstock("take", *where, "--cost", "6")
        self.assertRegex(self.penstock("status", *where).stdout, "pro +9/month from 15 +1 ")
        self.assertEqual(server.statuses(2, headers={"Authorization": "Bearer b"}), [200, 429])

    def test_a_key_whose_case_is_ignored_finds_its_rows(self):
        answer = self.serve_orgs("\n    ignore_case: true").call("peek", rule="quota", key="ACME")
        self.assertEqual(self.limit(answer), "9/month from 15")

    def test_rows_that_disagree_are_named_and_the_caller_is_asked(self):
        server = self.serve_orgs()
        server.await_log('csv:5: warning: "mixed" has another plan on line 4')
        self.assertNotIn("acme", server.log())
        asked = server.call("take", rule="quota", key="mixed")
        self.assertEqual(asked.status, 400)
        self.assertIn('say which plan with "override"', asked.json["detail"])
        for plan, limit in {"pro": "9/month from 20", "": "2/month from 3"}.items():
            answer = server.call("peek", rule="quota", key="mixed", override=plan)
            self.assertEqual(self.limit(answer), limit)
        where = ["--rules", server.rules_path, "--rule", "quota", "--key", "mixed"]
        self.assertIn("--plan", self.penstock("take", *where, status=2).stderr)
        self.penstock("take", *where, "--plan", "pro", "--cost", "9")
        self.assertIn("depends on the plan", self.penstock("status", *where).stdout)

    def test_status_gives_no_verdict_for_a_plan_that_it_cannot_know(self):
        server = self.serve("""
            store: file:state
            rules:
              - {name: api, key: 'var:user', plan: 'var:plan', limit: 2/month,
                 overrides: [{name: pro, limit: 9/month}]}""")
        server.call("take", rule="api", vars={"user": "ann", "plan": "pro"}, cost=5)

        def status(*words):
            return self.penstock("status", "--rules", server.rules_path, *words).stdout

        self.assertRegex(
            status("--key", "ann"),
            r"if none +2/month +0 +depends on the plan\n.* if pro +9/month +4 +depends on the plan",
        )
        row = json.loads(status("--key", "ann", "--json"))["rules"][0]
        self.assertEqual((row["plan"], row["limits"], len(row["by_plan"])), (None, [], 2))
        for words in (
            ["--key", "ann", "--var", "plan=pro"],
            ["--var", "user=ann", "--var", "plan=pro"],
            ["--fingerprint", row["fingerprint"], "--plan", "pro"],
        ):
            self.assertRegex(status(*words), "pro +9/month +4 +allowed")
        self.assertRegex(status("--key", "ann", "--var", "plan="), "2/month +0 +refused")
