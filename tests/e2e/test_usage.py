"""`meter`, `overage`, `limit_from` and `alert_at`, and the bills that come of them."""

import csv
import io
import json
import os
import re
from urllib.parse import quote
from xml.etree import ElementTree

import webhooks
from billing import BillingCase, bearer, utc
from fleet import PATIENT
from redis_counts import ACL
from serving import eventually, fetch
from support import Case

CUSTOMERS = """key,id,plan,day,limit
ka,ann,,15,
kb,bob,pro,1,
kc,cy,,1,5/month
kd,di,,1,unlimited
"""
HEAD = "customers: {file: customers.csv, by: bearer}\n"
RULE = """rules:
  - name: calls
    key: customer:id
    if_missing: deny
    plan: customer:plan
    billing_day: customer:day
    limit: 3/month
    limit_from: customer:limit
    overrides: [{name: pro, limit: 2/month, overage: allow}]
    meter: true
"""
RULES = HEAD + RULE
MARCH = ["2031-03-01T00:00:00Z", "2031-04-01T00:00:00Z"]


def rule(fields):
    return HEAD + f"rules: [{{name: calls, key: 'customer:id', if_missing: deny, {fields}}}]"


class UsageCase(BillingCase):
    def setUp(self):
        super().setUp()
        self.write("customers.csv", CUSTOMERS)

    def take(self, server, key, cost=1, **more):
        return server.call("take", rule="calls", key=key, cost=cost, **more)


class OnAFile(UsageCase):
    def test_each_plan_is_enforced_and_billed(self):
        server = self.start_server(RULES)
        passed = [server.statuses(7, headers=bearer(f"k{c}")).count(200) for c in "abcd"]
        self.assertEqual(passed, [3, 7, 5, 7])
        self.await_bill(
            [
                ["calls", "ann", "2031-02-15T00:00:00Z", "2031-03-15T00:00:00Z", "3", "3", "0", ""],
                ["calls", "bob", *MARCH, "7", "2", "5", ""],
                ["calls", "cy", *MARCH, "5", "5", "0", ""],
                ["calls", "di", *MARCH, "7", "", "0", ""],
            ]
        )
        over, own = (server.check(headers=bearer(key)).headers for key in ("kb", "kc"))
        self.assertRegex(over["RateLimit-Policy"] + over["RateLimit"], r";q=2;.*;r=0;")
        self.assertRegex(own["RateLimit-Policy"], r";q=5;")
        self.assertIsNone(server.check(headers=bearer("kd")).headers["RateLimit"])

    def test_money_is_billed_in_full_beyond_its_limit(self):
        for name, fields, limit, over in (
            ("zero", "limit: 0 USD/month, overage: allow", "0", "61.204310"),
            ("fifty", "limit: 50 USD/month, overage: allow", "50", "11.204310"),
        ):
            server = self.start_server(rule(f"{fields}, meter: true").replace("calls", name))
            for cost in (60, 0.877348, 0.326962):
                self.assertEqual(server.call("take", rule=name, key="bob", cost=cost).status, 200)
            self.await_bill([[name, "bob", *MARCH, "61.204310", limit, over, "USD"]])
        self.assertIn('"used":61.204310,"limit":50,', self.operate("usage", "--json").stdout)
        self.assertRegex(self.operate("usage").stdout, r"fifty +bob .* 61.204310 +50 +11.204310")

    def test_a_reset_gives_the_allowance_back_and_the_bill_stays(self):
        server = self.start_server(RULES)
        for words in (["--rule", "calls", "--key", "ann"], ["--all"]):
            eventually(lambda: server.check(headers=bearer("ka")).status == 200, "the reset")
            self.assertEqual(server.statuses(3, headers=bearer("ka")), [200, 200, 429])
            self.operate("reset", *words)
        self.await_used({"ann": "6"})
        self.assertEqual(self.bill()[0][6], "0")

    def test_fourteen_periods_are_kept_also_of_a_customer_who_has_left(self):
        server = self.start_server(rule("limit: unlimited, meter: true"))
        months = [f"{2031 + n // 12}-{n % 12 + 1:02}-20" for n in range(2, 22)]
        for cost, month in enumerate(months, 1):
            self.set_date(utc(f"{month}T12:00"))
            self.assertEqual(self.take(server, "bob", cost).status, 200)
            self.await_used({"bob": str(cost)})
        self.write("customers.csv", "key,id\nka,ann\n")
        for cost, month in list(enumerate(months, 1))[-14:]:
            self.await_used({"bob": str(cost)}, "--period", month, "--key", "bob")
        self.await_used({"bob": "19"}, "--period", "previous")
        refusal = self.operate("usage", "--period", months[-15], status=2).stderr
        self.assertIn("is no longer kept", refusal)

    def test_a_change_of_unit_or_of_period_starts_a_row_of_its_own(self):
        self.set_date(utc("2031-12-31T12:00"))
        server = self.start_server(rule("limit: 100/year, meter: true"))
        self.take(server, "bob", 90)
        for limit in ("20/month", "20/day fixed-window", "20 USD/month", "20 EUR/month"):
            server.reload(self.text_of(rule(f"limit: {limit}, overage: allow, meter: true")))
            self.assertEqual(self.take(server, "bob", 3).status, 200)
        eventually(lambda: len(self.bill()) == 5, "five rows")
        self.assertEqual(
            {(row[2][:10], *row[4:]) for row in self.bill()},
            {
                ("2031-01-01", "90", "100", "0", ""),
                ("2031-12-01", "3", "20", "0", ""),
                ("2031-12-31", "3", "20", "0", ""),
                ("2031-12-01", "3.000000", "20", "0.000000", "USD"),
                ("2031-12-01", "3.000000", "20", "0.000000", "EUR"),
            },
        )
        server.reload(self.text_of(rule("limit: 1/month, meter: true").replace("calls", "new")))
        server.await_log("the meter of rule calls is gone")

    def test_what_a_grant_has_allowed_is_not_over_once_it_has_ended(self):
        fields = "limit: 20/month, overage: allow, overrides: {name: pro, limit: 500/month}"
        server = self.start_server(rule(f"{fields}, meter: true"))
        self.take(server, "bob", 20)
        server.post("/v1/grant", {"rule": "calls", "key": "bob", "plan": "pro", "for": "2d"})
        self.assertEqual(self.take(server, "bob", 280).json["remaining"], 200)
        self.await_bill([["calls", "bob", *MARCH, "300", "500", "0", ""]])
        self.set_date(utc("2031-03-13"))
        self.take(server, "bob")
        self.await_bill([["calls", "bob", *MARCH, "301", "20", "1", ""]])

    def test_a_change_of_limit_leaves_earlier_usage_as_it_was(self):
        server = self.start_server(
            rule("limit: 9/month, limit_from: 'var:limit', overage: allow, meter: true")
        )
        for verb, cost, limit, expected in (
            ("take", 900, "1000", ["900", "1000", "0"]),
            ("take", 1, "100", ["901", "100", "1"]),
            ("charge", 20, "100", ["921", "100", "21"]),
            ("take", 9, "1000", ["930", "1000", "21"]),
            ("take", 75, "1000", ["1005", "1000", "26"]),
            ("refund", 6, "1000", ["999", "1000", "20"]),
            ("take", 50, "unlimited", ["1049", "", "20"]),
        ):
            server.call(verb, rule="calls", key="bob", cost=cost, vars={"limit": limit})
            self.await_bill([["calls", "bob", *MARCH, *expected, ""]])
        self.operate("backup", self.folder / "backup")
        copy = ("--store", f"file:{self.folder}/copy")
        self.operate("restore", self.folder / "backup", *copy)
        self.assertEqual(self.bill(*copy), self.bill())

    def test_commands_see_a_change_of_limit_too(self):
        for key, steps in (("ann", ((1000, 900), (100, 1))), ("bob", ((100, 130), (1000, 5)))):
            for limit, cost in steps:
                rules = rule(f"limit: {limit}/month, overage: allow, meter: true")
                self.rules = self.write("rules.yaml", self.text_of(rules))
                self.operate("take", "--rule", "calls", "--key", key, "--cost", cost)
        self.assertEqual(
            [r[4:7] for r in self.bill()], [["901", "100", "1"], ["135", "1000", "30"]]
        )

    def test_what_a_reset_has_allowed_is_not_over(self):
        self.rules = self.write("rules.yaml", self.text_of(RULES))
        for key in ("ann", "bob"):
            named = ("--rule", "calls", "--key", key)
            self.operate("take", *named, "--cost", 3)
            self.operate("reset", *named)
            self.operate("take", *named, "--cost", 2)
        self.assertEqual([row[4:7] for row in self.bill()], [["5", "3", "0"], ["5", "2", "1"]])

    def test_an_alert_does_not_bring_back_the_old_limit(self):
        server = self.start_server(
            rule("limit: 9/month, limit_from: 'var:limit', meter: true, alert_at: 50%")
        )
        self.take(server, "bob", 5)
        self.take(server, "bob", 1, vars={"limit": "100"})
        eventually(self.events, "the alert")
        self.await_bill([["calls", "bob", *MARCH, "6", "100", "0", ""]])

    def test_a_request_that_another_rule_refuses_is_not_billed(self):
        server = self.start_server(RULES + "  - {name: burst, limit: 2/h}\n")
        self.assertEqual(server.statuses(4, headers=bearer("kb")), [200, 200, 429, 429])
        self.assertEqual(server.call("peek", rule="calls", key="bob").status, 200)
        self.await_used({"bob": "2"})

    def test_commands_are_billed(self):
        self.rules = self.write("rules.yaml", self.text_of(RULES))
        named = ("--rule", "calls", "--key", "ann")
        self.operate("take", *named, "--cost", 2)
        self.operate("peek", *named)
        self.penstock("wait", "--rules", self.rules, *named, "--", "true")
        self.operate("take", *named, status=1)
        self.await_used({"ann": "3"})
        unknown = self.operate("take", "--rule", "calls", "--key", "nobody", status=2)
        self.assertIn("none has that id", unknown.stderr)

    def start_nginx(self, rules):
        self.url = self.url if self.store else "file:state"
        nginx = self.prepare(
            "server { listen 127.0.0.1:PORT reuseport; penstock rules.yaml;"
            "location / { proxy_pass http://127.0.0.1:APP; } }",
            {
                "rules.yaml": self.text_of(rules),
                "customers.csv": CUSTOMERS,
            },
            main="env DATE_SHIFT_FILE;",
        )
        preloads = f"{nginx.environment.get('LD_PRELOAD', '')} {self.shifted['LD_PRELOAD']}"
        nginx.environment |= self.shifted | {"LD_PRELOAD": preloads}
        nginx.start()
        self.rules = nginx.folder / "rules.yaml"
        return nginx

    def test_nginx_bills_what_the_response_settles_through_a_reload_and_a_kill(self):
        fields = "limit: 1000/month, meter: true, cost: 50, final_cost: 'header:X-Used'"
        nginx = self.start_nginx(rule(f"{fields}, refund_on: [5xx], alert_at: 10%"))
        for step, used in ((nginx.reload, 42), (nginx.kill_workers, 84), (nginx.stop, 126)):
            nginx.statuses(6, headers=bearer("kb") | {"X-Used": "7"})
            self.assertEqual(nginx.get(headers=bearer("kb") | {"X-Status": "500"}).status, 500)
            self.await_used({"bob": str(used)})
            step()
        self.assertEqual([(e["client"], e["threshold"]) for e in self.events()], [("bob", "10%")])

    def test_overage_under_two_limits_goes_by_the_final_costs(self):
        fields = "limit: 9/month, limit_from: 'header:X-Limit', overage: allow, meter: true"
        rules = rule(f"{fields}, cost: 50, final_cost: 'header:X-Used'")
        nginx = self.start_nginx(rules)
        for limit, used, expected in (
            (100, 70, ["70", "100", "0"]),
            (100, 20, ["90", "100", "0"]),
            (95, 7, ["97", "95", "2"]),
            (200, 110, ["207", "200", "9"]),
        ):
            nginx.get(headers=bearer("kb") | {"X-Limit": str(limit), "X-Used": str(used)})
            eventually(lambda e=expected: [row[4:7] for row in self.bill()] == [e], "the bill")

    def test_two_servers_post_each_alert_once_a_period(self):
        receiver = webhooks.Receiver(self)
        rules = f"webhook: {receiver.url}\n" + rule("limit: 10/month, alert_at: [80%, 100%]")
        env = os.environ | {"PENSTOCK_WEBHOOK_SECRET": webhooks.SECRET}
        servers = [
            self.start_server(rules, env=env | {"STATE_DIRECTORY": str(self.folder / name)})
            for name in "ab"
        ]
        for server in servers * 4:
            self.take(server, "bob")
        eventually(lambda: receiver.accepted, "the first alert")
        servers[0].call("refund", rule="calls", key="bob", cost=3)
        for server in servers * 4:
            self.take(server, "bob")
        eventually(lambda: len(receiver.accepted) == 2, "the second alert")
        self.assertEqual(self.events(), receiver.accepted)
        fields = ("type", "rule", "client", "threshold", "used", "limit", "from", "to")
        self.assertEqual(
            [[event[name] for name in fields] for event in receiver.accepted],
            [["usage.threshold", "calls", "bob", f"{n}0%", n, 10, *MARCH] for n in (8, 10)],
        )

    def test_a_flood_of_invented_keys_is_refused_and_erases_no_bill(self):
        rules = RULES + (
            "  - {name: open, match: {path: /open}, key: 'query:k', show_key: true,\n"
            "     if_missing: skip, limit: 9/month, meter: true}\n"
        )
        text = self.text_of(rules.replace("if_missing: deny", "if_missing: skip"))
        small = f"{PATIENT}&sync_keys=1024" if self.store else "counts?size=256KiB"
        server = self.serve(text.replace(PATIENT if self.store else "counts", small))
        self.rules = server.rules_path
        server.statuses(2, headers=bearer("ka"))
        passed = {f"k{n}" for n in range(1500) if server.check(f"/open?k=k{n}").status == 200}
        self.assertLess(100, len(passed))
        self.assertLess(len(passed), 1100)
        self.assertEqual(server.check("/open?k=k0").status, 200)
        self.assertEqual(server.statuses(2, headers=bearer("ka")), [200, 429])
        self.assertEqual(server.check(headers=bearer("kb")).status, 200)
        self.await_used({"ann": "3", "bob": "1"}, "--rule", "calls")
        self.await_used(dict.fromkeys(passed, "1") | {"k0": "2"}, "--rule", "open")


class OnRedis(OnAFile):
    on_redis = True

    def test_there_is_no_bill_while_redis_is_away(self):
        server = self.start_server(RULES)
        server.check(headers=bearer("kb"))
        self.await_used({"bob": "1"})
        self.stop_redis()
        self.assertEqual(server.statuses(4, headers=bearer("kb")), [200] * 4)
        self.assertEqual(self.operate("usage", "--csv", status=2).stdout, "")
        self.assertEqual(fetch(server.api, "/v1/usage").status, 503)
        server.kill()
        self.start_redis()
        self.start_server(RULES)
        self.await_used({"bob": "5"})

    def test_past_periods_are_put_back_when_redis_loses_them(self):
        server = self.start_server(RULES)
        self.take(server, "bob", 7)
        self.await_used({"bob": "7"})
        self.set_date(utc("2031-04-10"))
        self.take(server, "bob", 2)
        self.await_used({"bob": "2"})
        self.store("FLUSHALL")
        server.await_log("Redis has lost data")
        self.assertIn("may still be putting usage back", self.operate("usage", status=2).stderr)
        self.set_date(utc("2031-04-11"))
        self.await_used({"bob": "2"})
        self.await_used({"bob": "7"}, "--period", "previous")

    def test_local_first_machines_add_up_to_the_bill(self):
        text = self.text_of(RULES).replace(PATIENT, f"{PATIENT}&sync=50ms")
        servers = [
            self.serve(text, env=os.environ | {"STATE_DIRECTORY": str(self.folder / name)})
            for name in "ab"
        ]
        self.rules = servers[0].rules_path
        passed = [server.statuses(9, headers=bearer("kc")).count(200) for server in servers * 2]
        self.await_used({"cy": str(sum(passed))})

    def test_a_cluster_and_the_documented_permissions(self):
        nodes, url = self.cluster()
        for node in nodes:
            node("ACL", "SETUSER", "limiter", "on", ">pw", *ACL.split())
        self.url = url.replace("//", "//limiter:pw@")
        self.write("customers.csv", "key,id\n" + "".join(f"k{n},c{n}\n" for n in range(40)))
        server = self.start_server(rule("limit: 99/month, meter: true"))
        for n in range(40):
            self.take(server, f"c{n}", n + 1)
        self.await_used({f"c{n}": str(n + 1) for n in range(40)})
        self.await_used({"c7": "8"}, "--key", "c7")


class OwnLimits(UsageCase):
    def test_any_kind_of_limit_takes_an_amount_from_the_file(self):
        for n, (limit, own) in enumerate(
            [
                ("2/h", "5/h"),
                ("2/h", "5"),
                ("2/h sliding-log", "5/hour"),
                ("2/h sliding-counter", "5"),
                ("[100/s, 2/day fixed-window]", "5/day"),
                ("2 USD/month, cost: 1", "5.00 usd / month"),
            ]
        ):
            with self.subTest(limit=limit, own=own):
                self.write("customers.csv", f"key,id,limit\nka,ann,{own}\nkb,bob,\nkc,cy,0\n")
                fields = f"limit: {limit}, limit_from: 'customer:limit'"
                server = self.start_server(rule(fields).replace("calls", f"rule-{n}"))
                passed = [server.statuses(7, headers=bearer(f"k{c}")).count(200) for c in "abc"]
                self.assertEqual(passed, [5, 2, 0])

    def test_a_cap_does_too(self):
        self.write("customers.csv", "key,id,limit\nka,ann,3\n")
        server = self.start_server(rule("limit: 1 concurrent, limit_from: 'customer:limit'"))
        self.assertEqual([self.take(server, "ann").status for _ in range(4)], [200] * 3 + [429])

    def test_a_variable_that_does_not_fit_leaves_the_plan(self):
        server = self.start_server(
            "rules: [{name: calls, key: caller, limit: 2/month, limit_from: 'var:limit'}]"
        )
        for key, own, left in (("a", "9/month", 8), ("b", "", 1), ("c", "9/h", 1)):
            answer = self.take(server, key, vars={"limit": own}).json
            self.assertEqual(answer["checks"][0]["remaining"], left)
        server.await_log("its limit_from, the value of the variable limit")


class Reading(UsageCase):
    def test_what_is_unknown_is_named_and_gives_no_bill(self):
        server = self.start_server(RULES + "  - {name: burst, limit: 99/s}\n")
        server.check(headers=bearer("ka"))
        for option, value, message in (
            ("period", "last", 'the period "last" is unknown'),
            ("period", "2031-02-30", 'the period "2031-02-30" is unknown'),
            ("period", "2031-03-11", "is in the future"),
            ("period", "2030-12-01", "has no usage on record"),
            ("rule", "cals", 'there is no rule "cals"'),
            ("rule", "burst", 'lacks "meter: true"'),
            ("key", "anne", 'there is no customer "anne"'),
            ("key", "ka", "that is a customer's key; give their id"),
            ("period", "", "empty"),
            ("key", "", "empty"),
        ):
            with self.subTest(option=option, value=value):
                done = self.operate("usage", "--csv", f"--{option}", value, status=2)
                self.assertEqual(done.stdout, "")
                self.assertIn(message, done.stderr)
                response = fetch(server.api, f"/v1/usage?{option}={quote(value)}")
                self.assertEqual(response.status, 400)
                self.assertIn(message, json.loads(response.text)["detail"])
        self.assertEqual(self.bill("--key", "cy"), [["calls", "cy", *MARCH, "0", "5", "0", ""]])

    def test_keys_of_several_parts_are_kept_apart_and_matched_by_position(self):
        server = self.start_server(
            "rules: [{name: calls, key: ['header:A', 'header:B'], show_key: true,"
            " if_missing: deny, limit: 9/month, meter: true}]"
        )
        for count, (a, b) in enumerate(
            [("x + y", "z"), ("x", "y + z"), ("12", "9"), ("7", "12")], 1
        ):
            server.statuses(count, headers={"A": a, "B": b})
        self.assertEqual(sorted(row[4] for row in self.bill()), ["1", "2", "3", "4"])
        self.assertEqual([row[1] for row in self.bill("--key", "12")], ["'12 + 9"])

    def test_a_store_that_was_never_used_gives_no_bill(self):
        self.rules = self.write("rules.yaml", self.text_of(RULES))
        self.assertIn("counts", self.operate("usage", status=2).stderr)

    def test_pages_give_each_row_once_although_the_month_ends_between_them(self):
        self.write("customers.csv", "key,id\n" + "".join(f"k{n},c{n}\n" for n in range(25)))
        servers = [self.start_server(rule("limit: 99/month, meter: true")) for _ in range(2)]
        for n in range(25):
            self.take(servers[0], f"c{n}", n + 1)
        whole = json.loads(self.operate("usage", "--json").stdout)["usage"]
        file = fetch(servers[0].api, "/v1/usage?format=csv")
        self.assertEqual(file.text, self.operate("usage", "--csv").stdout)
        rows, after = [], ""
        for server, more in zip((servers * 2)[:3], (15, 5, 0), strict=True):
            page = json.loads(fetch(server.api, f"/v1/usage?limit=10{after}").text)
            self.assertEqual((page["more"], page["next"] is None), (more, not more))
            rows, after = rows + page["usage"], f"&after={page['next']}"
            self.set_date(utc("2031-04-02"))
        self.assertEqual((len(rows), rows), (25, whole))
        for query in ("after=00", "limit=0", "format=xml", "page=2", "rule=calls&rule=calls"):
            self.assertEqual(fetch(servers[0].api, f"/v1/usage?{query}").status, 400, query)

    def test_the_route_needs_the_token(self):
        server = self.start_server(RULES, env=os.environ | {"PENSTOCK_API_TOKEN": "t" * 32})
        self.assertEqual(fetch(server.api, "/v1/usage").status, 401)
        self.assertEqual(fetch(server.api, "/v1/usage", headers=bearer("t" * 32)).status, 200)

    def test_a_spreadsheet_shows_each_id_as_text_and_each_amount_as_a_number(self):
        ids = ["=1+2", "Bo, Ltd", 'say "hi"', "+1", "-2", "@SUM(1)", "007", "1e5", "3/4", "TRUE"]
        ids += ["1234567890123456789", "Zoë; Ltd", "'quoted", "2031-03-04", "10.0.0.1"]
        text = io.StringIO()
        csv.writer(text).writerows([("key", "id"), *((f"k{n}", id) for n, id in enumerate(ids))])
        self.write("customers.csv", text.getvalue())
        server = self.start_server(rule("limit: 9 USD/month, meter: true"))
        for id in ids:
            self.assertEqual(self.take(server, id, 1.5).status, 200)
        bill, sheet = self.write("bill.csv", self.operate("usage", "--csv").stdout), "bill.xml"
        self.command(
            *(self.program("ssconvert"), "-T", "Gnumeric_XmlIO:sax:0", bill, sheet),
            env={"HOME": str(self.folder), "LC_ALL": "C.UTF-8"},
            cwd=self.folder,
        )
        cells = ElementTree.parse(self.folder / sheet).iterfind(".//{*}Cell")
        columns = {"1": [], "4": []}
        for cell in (cell for cell in cells if cell.get("Row") != "0"):
            columns.get(cell.get("Col"), []).append((cell.get("ValueType"), cell.text))
        self.assertEqual(sorted(columns["1"]), sorted(("60", id) for id in ids))  # 60 is text.
        self.assertEqual(columns["4"], [("40", "1.5")] * len(ids))


class Loading(Case):
    def refusal(self, rules, customers=CUSTOMERS):
        self.write("customers.csv", customers)
        return self.penstock("check", self.write("rules.yaml", rules), status=2).stderr

    def test_rules_that_could_give_a_wrong_bill_or_store_a_secret(self):
        metered = "name: api\n" + rule("limit: 9/month, meter: true")
        for old, new, message in (
            ("name: api\n", "", "needs a name or a store"),
            ("if_missing: deny, ", "", 'add "if_missing: deny"'),
            ("customer:id", "bearer", "may be a secret; count by customer:id"),
            ("customer:id", "customer:key", "may be a secret"),
            ("customer:id", "header:X-Org", "show_key: true"),
            ("9/month", "9/month, shadow: true", "cannot go with shadow"),
            ("9/month", "9/min", "needs a limit by the calendar"),
            ("9/month, meter: true", "9/min, overage: allow", "overage is for a limit by the cal"),
            ("meter: true", "overage: yes please", "a value of overage"),
            ("meter: true", "alert_at: [0.8]", "such as 80%"),
        ):
            with self.subTest(new=new):
                self.assertRegex(
                    self.refusal(metered.replace(old, new)), rf"yaml:\d+: .*{re.escape(message)}"
                )

    def test_a_cell_that_does_not_fit_is_an_error_with_its_line(self):
        for cell, message in (
            ("5/day", "is none of the plan's limits"),
            ("5 EUR/month", "has a currency"),
            ("1.5/month", "is no whole number"),
            ("1.000/month", "may have a point between its thousands"),
            ("lots", "does not start with an amount"),
            ("-1", "does not start with an amount"),
            ("99999999999999999999999", "is too large"),
        ):
            with self.subTest(cell=cell):
                refusal = self.refusal("name: api\n" + RULES, CUSTOMERS.replace("5/month", cell))
                self.assertRegex(refusal, f"customers.csv:4: .*{message}")
        refusal = self.refusal("name: api\n" + RULES, CUSTOMERS + "ke,cy,,1,6/month\n")
        self.assertRegex(refusal, "customers.csv:6: .* another limit on line 4")
