"""The customers file: how it is read, what is wrong with it, and how it is reloaded."""

import hashlib
import os
import re
import signal

from serving import ServerCase, eventually

RULES = """
customers: {file: customers.csv, by: bearer}
rules:
  - name: quota
    key: customer:id
    if_missing: deny
    limit: 2/month
    plan: customer:plan
    billing_day: customer:billing_day
    overrides: [{name: pro, limit: 9/month}, {name: blocked, keys: [eve], limit: 0/month}]
"""
HEADER = "key,id,plan,billing_day\n"
CLEAN = HEADER + "k1,zoë,pro,15\nk2,bob,,\n"
DIGEST = hashlib.sha256(b"k1").hexdigest()


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


class Reading(ServerCase):
    def explain(self, customers, key="k1", status=0):
        self.write("customers.csv", customers)
        rules = self.write("rules.yaml", RULES)
        return self.penstock(
            "explain", rules, "-H", f"Authorization: Bearer {key}", "/", status=status
        )

    def test_a_file_reads_the_same_however_it_was_exported(self):
        expected = self.explain(CLEAN).stdout
        self.assertRegex(expected, r"(?s)key: +zoë.*plan: +pro.*limits: 9/month from 15\n")
        exports = {
            "semicolons": CLEAN.replace(",", ";"),
            "tabs": CLEAN.replace(",", "\t"),
            "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
            "a byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
            "CR alone": CLEAN.replace("\n", "\r"),
            "empty columns": CLEAN.replace("\n", ",,\n"),
            "empty rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
            "a title": "Customers, December\n\n" + CLEAN,
            "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
            "another case": CLEAN.replace(HEADER, "Key,ID,PLAN,Billing_Day\n"),
            "blanks": CLEAN.replace(",", " , "),
            "no last line break": CLEAN.rstrip(),
            "a day as a float": CLEAN.replace("15", "15.00"),
            "a row twice": CLEAN + "k1,zoë,pro,15\n",
            "a database's nulls": CLEAN.replace("bob,,", r"bob,NULL,\N"),
            "other columns": 'note,billing_day,plan,id,key\n"a,\nb",15,pro,zoë,k1\n',
            "digests": CLEAN.replace("key,", "key_sha256,").replace("k1", DIGEST.upper())[:-9],
        }
        for name, text in exports.items():
            with self.subTest(name):
                self.assertEqual(self.explain(text).stdout, expected)

    def test_a_cell_that_is_no_day_gets_a_warning(self):
        done = self.explain(CLEAN.replace("15", "1.5e1"))
        self.assertRegex(done.stderr, "csv:2: warning: the billing day .1.5e1.")
        self.assertIn("9/month\n", done.stdout)

    def test_a_wrong_file_is_refused_with_its_line_and_cause(self):
        for text, cause in {
            "": "no header row has a column key",
            CLEAN.encode("utf-16"): "UTF-16, convert it",
            "token,id\n": "no header row has a column key",
            "key,id,billing_day\n": r"rules.yaml:8: .* has no column .plan.",
            "key,id,plan,Plan,billing_day\n": "csv:1: two columns are named",
            CLEAN + "k1,zoë,pro,16\n": "csv:4: .*line 2",
            CLEAN + "k2,carol,,\n": "csv:4: this key is also on line 3",
            CLEAN + "k3,bob,pro,\n": "csv:4: the id .bob. has another plan on line 3",
            CLEAN + "k3,car": "csv:4: this row has 2 cells.*cut short",
            CLEAN + "k3,Smith, Carol,,\n": "csv:4: this row has 5 cells.*quotes",
            CLEAN + 'k3,"carol,,\n': "csv:4: a quote in this row is not closed",
            f"key_sha256,id,plan,billing_day\n{DIGEST[1:]},a,,\n": "csv:2: key_sha256 is not 64",
        }.items():
            with self.subTest(text):
                message = self.explain(text, status=2).stderr
                self.assertRegex(message, cause)
                self.assertNotRegex(message, r"\bk[123]\b")


class Serving(ServerCase):
    def quota(self, server, key):
        answer = server.check(headers=bearer(key))
        return (
            answer.status
            if answer.status == 403
            else answer.headers["RateLimit-Policy"].split(";")[1]
        )

    def test_keys_that_share_an_id_share_a_quota(self):
        self.write("customers.csv", CLEAN + "k3,bob,,\nk4,,,\nk5,eve,pro,\nk6,dan,gold,\n")
        server = self.serve(RULES)
        keys = ["k2", "k3", "k2", "k4", "nobody", "k5"]
        statuses = [server.check(headers=bearer(key)).status for key in keys]
        self.assertEqual(statuses, [200, 200, 429, 403, 403, 429])
        self.assertEqual(self.quota(server, "k6"), "q=2")
        self.assertEqual(server.metric('unknown_plans_total{rule="quota"}'), 1)
        server.await_log("gold")

    def test_a_refused_guesser_cannot_tell_a_right_key(self):
        self.write("customers.csv", CLEAN + "k5,eve,,\n")
        guesses = "  - {name: guesses, limit: 0/h}\n"
        server = self.serve("x_ratelimit_headers: true" + RULES + guesses)

        def seen(key):
            answer = server.check(headers=bearer(key))
            del answer.headers["Date"], answer.headers["X-RateLimit-Reset"]
            return answer.status, str(answer.headers), answer.text

        self.assertEqual(seen("wrong")[0], 429)
        self.assertEqual([seen("k1"), seen("k5")], [seen("wrong")] * 2)

    def test_the_api_finds_a_customers_plan_by_id(self):
        self.write("customers.csv", CLEAN)
        answer = self.serve(RULES).call("take", rule="quota", key="zoë").json
        self.assertEqual(answer["checks"][0]["limits"][0]["limit"][:7], "9/month")

    def test_a_new_plan_keeps_the_use_and_a_cut_file_changes_nothing(self):
        self.write("customers.csv", CLEAN)
        server = self.serve(RULES)
        self.assertEqual(server.statuses(3, headers=bearer("k2")), [200, 200, 429])
        upgraded = CLEAN.replace("bob,,", "bob,pro,12")
        for cut in range(1, 6):
            self.write("customers.csv", upgraded[:-cut])
            server.process.send_signal(signal.SIGHUP)
            eventually(lambda cut=cut: server.log().count("cut short") == cut, "the refusal")
            self.assertEqual(self.quota(server, "k2"), "q=2")
        self.write("customers.csv", upgraded)
        server.reload(RULES)
        self.assertEqual(server.statuses(8, headers=bearer("k2")), [200] * 7 + [429])

    def test_watch_follows_a_write_a_rename_and_a_swapped_symlink(self):
        for edition in ("old", "new"):
            (self.folder / edition).mkdir()
            self.write(f"{edition}/customers.csv", HEADER + f"{edition},{edition},,\n")
        (self.folder / "data").symlink_to("old")
        (self.folder / "customers.csv").symlink_to("data/customers.csv")
        unwatched, server = self.serve(RULES), self.serve("watch: true" + RULES)

        def await_quota(key, quota):
            eventually(lambda: self.quota(server, key) == quota, f"{key} to get {quota}")

        (self.folder / "next").symlink_to("new")
        os.replace(self.folder / "next", self.folder / "data")
        await_quota("new", "q=2")
        self.write("new/customers.csv", HEADER + "new,new,pro,\n")
        await_quota("new", "q=9")
        os.replace(self.write("next", "watch: true" + RULES.replace("9/", "7/")), server.rules_path)
        await_quota("new", "q=7")
        self.assertEqual([self.quota(each, "old") for each in (server, unwatched)], [403, "q=2"])
