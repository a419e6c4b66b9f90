"""Each part of the operator's page, and replay's report, in one Chromium."""

import sys

from browser import ENTER, BrowserCase
from serving import ServerCase, eventually
from support import ROOT

LONG_RULE, LONG_NAME = "r" * 64, "n" * 79
CUSTOMERS = f"""key,id,org
k1,ann,acme
k2,bob,acme
k3,bob,acme
k4,1234567890123456,solo
k5,{LONG_NAME},other
"""
RULES = f"""
customers: {{file: customers.csv, by: bearer}}
rules:
  - {{name: flood, match: {{path: /flood}}, limit: 0/h}}
  - {{name: login, match: {{path: /login}}, limit: 2/h ban 15min}}
  - {{name: trial, match: {{path: /login}}, limit: 4/h, shadow: true}}
  - {{name: site, match: {{path: /site}}, key: global, limit: 1/h}}
  - {{name: token, match: {{path: /token}}, key: header:X-Token, if_missing: skip, limit: 9/h,
      overrides: [{{name: pro, limit: 99/h}}]}}
  - {{name: team, match: {{path: /v1}}, key: customer:org, if_missing: skip, limit: 50/h}}
  - name: {LONG_RULE}
    match: {{path: /v1}}
    key: customer:id
    if_missing: skip
    limit: 2/h
    overrides: [{{name: pro, limit: 99/h}}, {{name: gold, limit: 999/h}}]
"""


class Parts(BrowserCase):
    def open(self, address=""):
        """Shows the page. Traffic that was sent before is on it within a second."""
        self.page = self.browser(f"http://127.0.0.1:{self.server.api}/{address}")
        self.addCleanup(lambda: self.assertEqual(self.page.errors(), []))
        self.page.await_text("#pulse", "healthy")
        return self.page

    def setUp(self):
        super().setUp()
        self.write("customers.csv", CUSTOMERS)
        self.server = self.serve(RULES)

    def look_up(self, text, expected):
        self.page.type("#who", text + ENTER)
        self.page.await_text("#status", expected, 5)

    def ban(self, ip):
        self.server.post("/v1/ban", {"rule": "login", "ip": ip, "for": "1h"})

    def test_a_rule_has_its_own_address_and_a_cut_list_says_so(self):
        for i in range(20):
            self.server.statuses(9, "/flood", f"10.0.0.{i}")
        self.server.statuses(3, "/login", "192.0.2.1")
        page = self.open()
        page.await_text("#top", "leaves out 6 more clients", 5)
        self.assertNotIn("192.0.2.1", page.text("#top"))
        page.click("#rules a[href$=login]")
        page.await_text("#rule-top", "192.0.2.1")
        self.assertEqual(page.run("return location.hash"), "#rule=login")
        self.assertIn("33% of 3 refused", page.text("#rule-chart"))
        self.assertNotIn("10.0.0.", page.text("main"))
        page = self.open("#rule=flood")
        self.assertEqual(page.text("#rule-top").count("10.0.0."), 20)
        page.run("location.hash = 'rule=<b>'")
        page.await_text("#rule-error", 'There is no rule "<b>"')
        page.click("#to-all-rules")
        page.await_text("main", "Refused most")

    def test_usage_is_shown_as_text_and_offered_as_a_file(self):
        self.assertTrue(self.open().run("return document.getElementById('usage').hidden"))
        self.write("customers.csv", CUSTOMERS + "k6,<img src=x>,other\n")
        self.server = self.serve(
            "name: api\ncustomers: {file: customers.csv, by: bearer}\n"
            "rules: [{name: budget, key: 'customer:id', if_missing: deny, limit: 50 USD/month,"
            " overage: allow, meter: true}]"
        )
        for key, cost in (("ann", 1061.20431), ("<img src=x>", 2), (LONG_NAME, 3)):
            self.server.call("take", rule="budget", key=key, cost=cost)
        page = self.open()
        page.await_text("#usage-rows", "1,011.20431 USD", 5)
        self.assertIn("<img src=x>", page.text("#usage-rows"))
        self.check_looks(page, "usage")
        page.devtools(
            "Browser.setDownloadBehavior", behavior="allow", downloadPath=str(self.folder)
        )
        page.click("#download")
        file = self.folder / "usage-current.csv"
        eventually(lambda: file.exists() and ",1061.204310,50," in file.read_text(), "the file", 5)
        page.type("#customer", "anne" + ENTER)
        page.await_text("#usage-rows", 'no customer "anne"', 5)

    def test_totals_count_requests(self):
        self.server.statuses(2, "/v1", headers={"Authorization": "Bearer k1"})
        self.server.statuses(10, "/login", "192.0.2.1")
        page = self.open()
        page.await_text("#refused", "8")
        self.assertEqual(page.text("#allowed"), "4")

    def test_a_shadow_rule_says_what_it_would_refuse(self):
        self.server.statuses(10, "/login", "192.0.2.1")
        page = self.open()
        page.await_text("#shadow-rules", "would refuse 60% of 10", 5)
        titles = page.run("return [...document.querySelectorAll('#shadow [title]')].at(-1).title")
        self.assertRegex(titles, r"\b20\d\d\b.*would refuse")
        self.assertRegex(page.text("#pulse"), r"\b20\d\d\b")

    def test_a_caption_covers_the_whole_hour_of_its_chart(self):
        """The test cannot wait for an hour, so it adds an old minute to the server's answer."""
        self.open().run(
            """const real = fetch;
            window.fetch = async (...words) => {
                const answer = await (await real(...words)).json();
                if (answer.clients && !answer.shadow) answer.rules[0].history[10] = [30, 10];
                return Response.json(answer);
            }"""
        )
        self.page.await_text("#rules", "25% of 40 refused", 5)

    def test_the_dialog_starts_from_its_defaults(self):
        page = self.open()
        self.look_up("ann", "ann")
        page.click_button("#status tr:last-child", "Grant")
        page.run("plan.value = 'gold'; duration.value = '1d'")
        page.click("#proceed")
        page.await_text("#status", "gold, granted for")
        self.look_up("bob", "bob")
        page.click_button("#status tr:last-child", "Grant")
        self.assertEqual(page.run("return [plan.value, duration.value]"), ["pro", "1h"])

    def test_an_action_shows_its_own_client_until_it_is_out_of_date(self):
        self.ban("192.0.2.1")
        page = self.open()
        self.look_up("192.0.2.10", "192.0.2.10")
        page.click_button("#bans", "Unban")
        page.click("#proceed")
        page.await_text("#outcome", "Unbanned 192.0.2.1 ")
        self.assertEqual(page.text("#status code"), "192.0.2.1")
        self.ban("192.0.2.1")
        page.await_text("#status", "banned; may pass")
        self.assertNotIn("Unbanned", page.text("#outcome"))

    def test_a_message_is_in_plain_words_and_goes_with_its_cause(self):
        page = self.open()
        page.run("kind.value = 'ip'")
        page.type("#who", "192.0.2" + ENTER)
        page.await_text("#outcome", "not an address")
        self.assertEqual(page.text("#outcome"), "That is not an address.")
        self.look_up("192.0.2.1", "login")
        page.run(
            """const real = fetch;
            window.fetch = (route, options) =>
                route === "v1/status" ? (window.fetch = real, Promise.reject()) : real(route, options)"""
        )
        page.await_text("#outcome", "does not answer")
        page.await_text("#status", "login")
        self.assertNotIn("does not answer", page.text("#outcome"))

    def test_reset_lets_in_a_client_who_is_over_the_limit(self):
        self.assertEqual(self.server.statuses(3, "/login", "192.0.2.1"), [200, 200, 429])
        page = self.open()
        page.click_button("#bans", "Unban")
        page.click("#proceed")
        page.await_text("#outcome", "still over the limit", 5)
        page.click_button("#status", "Reset")
        page.click("#proceed")
        page.await_text("#outcome", "Reset 192.0.2.1 under rule login.")
        self.assertEqual(self.server.statuses(3, "/login", "192.0.2.1"), [200, 200, 429])
        page.click_button("#bans", "Reset")
        page.click("#proceed")
        eventually(lambda: self.server.check("/login", "192.0.2.1").status == 200, "the reset")

    def test_a_mistyped_customer_is_no_client(self):
        page = self.open()
        page.type("#who", "anne" + ENTER)
        page.await_text("#outcome", "No such customer", 5)
        self.assertEqual(page.text("#status"), "")
        self.server.check("/token", headers={"X-Token": "in-use"})
        self.look_up("in-use", "9/h")
        page.click("#kind-rules [value='rule token']")
        page.type("#who", "idle" + ENTER)
        page.await_text("#outcome", "No rule holds any usage", 5)
        self.assertIn("Grant", page.text("#status"))

    def test_a_ban_on_a_shared_key_says_whom_it_shuts_out_and_asks(self):
        self.server.statuses(2, "/site")
        page = self.open()
        self.look_up("ann", "acme")
        page.click_button("#status tr:last-child", "Ban")
        self.assertNotIn("shut", page.text("#confirm"))
        page.click("#cancel")
        page.click_button("#status tr:nth-child(2)", "Ban")
        self.assertIn("shuts out all 2 customers", page.text("#confirm"))
        self.check_looks(page, "shared")
        page.click("#proceed")
        self.assertEqual(page.focused(), "agree")
        bob = {"Authorization": "Bearer k2"}
        self.assertEqual(self.server.check("/v1", headers=bob).status, 200)
        page.click("#agree")
        page.click("#proceed")
        page.await_text("#outcome", "Banned acme under rule team.")
        self.assertEqual(self.server.check("/v1", headers=bob).status, 429)
        page.click_button("#top", "everyone")
        page.await_text("#status", "everyone")
        page.click_button("#status", "Ban")
        self.assertIn("shuts out all clients", page.text("#confirm"))
        self.assertFalse(page.run("return agree.checked"))

    def test_a_plan_that_is_not_known_gets_no_verdict(self):
        self.server = self.serve("""rules:
          - {name: quota, key: var:user, plan: var:plan, limit: 2/month,
             overrides: [{name: pro, limit: 9/month}]}""")
        self.server.call("take", rule="quota", key="ann", override="pro", cost=5)
        page = self.open()
        self.look_up("ann", "quota")
        self.assertRegex(
            page.text("#status"),
            r"(?s)if default\s+2/month\s+0\s+depends on the plan.*if pro\s+9/month\s+4\s+depends",
        )
        self.assertNotRegex(page.text("#status"), "refused|allowed|unlimited")
        self.assertFalse(page.run("return !!document.querySelector('#status .refusing')"))
        self.check_looks(page, "plans")
        page.click_button("#status", "Ban")
        page.click("#proceed")
        page.await_text("#status", "banned; may pass")
        page.click_button("#status", "Reset")
        page.click("#proceed")
        page.await_text("#outcome", "Reset ")
        self.assertRegex(page.text("#status"), r"9/month\s+9\s+depends")

    def test_a_key_that_is_no_secret_is_shown(self):
        self.server = self.serve("rules: [{name: r, key: var:user, show_key: true, limit: 0/h}]")
        self.server.call("take", rule="r", key="ann")
        self.open().await_text("#top", "ann", 5)

    def test_an_id_of_16_digits_is_the_customer(self):
        self.open()
        self.look_up("1234567890123456", "solo")
        self.server.statuses(1, "/login", "192.0.2.1")
        (login,) = self.server.post("/v1/status", {"rule": "login", "ip": "192.0.2.1"}).json[
            "rules"
        ]
        self.look_up(login["fingerprint"], "login")

    def test_a_refresh_leaves_the_focus_where_it_is(self):
        self.ban("192.0.2.1")
        self.server.statuses(1, "/flood", "10.0.0.1")
        page = self.open()
        page.await_text("#top", "10.0.0.1")
        page.run("(window.first = document.querySelector('#top button')).focus()")
        page.run("first.onblur = () => window.wasBlurred = true")
        self.server.statuses(2, "/flood", "10.0.0.2")
        page.await_text("#top button", "10.0.0.2")
        self.assertTrue(page.run("return document.activeElement === first && !window.wasBlurred"))
        page.run("document.querySelector('#bans button').focus()")
        self.server.post("/v1/unban", {"ip": "192.0.2.1"})
        page.await_text("#bans", "Nobody")
        self.assertEqual(page.focused(), "bans")

    def test_long_names_fit_a_phone(self):
        self.server.statuses(3, "/v1", headers={"Authorization": "Bearer k5"})
        self.server.post("/v1/grant", {"key": LONG_NAME, "plan": "pro", "for": "1h"})
        page = self.open()
        page.await_text("#top", LONG_NAME)
        self.look_up(LONG_NAME, LONG_RULE)
        self.check_looks(page, "long")
        page.run("location.hash = 'rule=' + arguments[0]", LONG_RULE)
        page.await_text("#rule-top", LONG_NAME)
        self.check_looks(page, "rule")

    def test_the_keys_in_a_replay_can_be_read(self):
        line = '192.0.2.1 - - [25/Dec/2026:10:00:00 +0000] "GET /%s HTTP/1.1" 200 1 "-" "a"\n'
        rules = f"rules: [{{name: {LONG_RULE}, key: path, limit: 1/h}}]"
        report = self.folder / "report.html"
        log = self.write("log", line % LONG_NAME * 3)
        self.penstock("replay", "--rules", self.write("r.yaml", rules), "--html", report, log)
        page = self.browser(report.as_uri())
        for width in (1100, 320):
            page.emulate(width, "light")
            fits = """const cell = document.querySelector("td[data-title=Key]");
                return cell.scrollWidth <= cell.clientWidth && cell.scrollHeight <= cell.clientHeight"""
            self.assertTrue(page.run(fits))
        self.check_looks(page, "replay")


class SendTraffic(ServerCase):
    def test_it_explains_its_arguments(self):
        tool = [sys.executable, ROOT / "tools/send_traffic.py"]
        self.assertIn("usage:", self.command(*tool, "--help").stdout)
        self.assertIn("invalid float value", self.command(*tool, "soon", status=2).stderr)
