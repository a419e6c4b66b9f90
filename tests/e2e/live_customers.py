"""What every front end must do with a customers file that changes, and what it tells the app.

A front end gives `begin`, which starts it on a rules file's text, and `log_text`."""

import hashlib
import json
import os
import signal
import threading
import time
from pathlib import Path

from serving import eventually, fetch

WATCHING = """watch: true
customers: {file: FOLDER/customers.csv, by: bearer}
rules: [{name: quota, key: 'customer:id', if_missing: deny, limit: 1000000/month}]
"""
SELLING = """watch: true
customers: {file: FOLDER/customers.csv, by: bearer}
unless: {path: /free/*}
rules:
  - {name: guesses, limit: 500/366d sliding-log}
  - {name: trial, key: 'customer:id', limit: 0/h, shadow: true}
  - name: monthly-budget
    key: customer:id
    if_missing: skip
    cost: 0.25
    limit: [10 USD/month, 40 concurrent]
    plan: customer:plan
    base_plan: free
    overrides: [{name: pro, limit: 50 USD/month}, {name: staff, limit: unlimited}]
  - {name: each-key, key: 'customer:key', if_missing: skip, limit: [90/month, 7/366d sliding-log]}
"""
NOTE = "Zoë\nX-Admin: 1"
CUSTOMERS = f"""Company Name,key,id,,plan,key_sha256,note,note
"Bo, Ltd",secret-a,acme,x,pro,,"Zoë\r\nX-Admin: 1",second
NULL,,bee,,gold,{hashlib.sha256(b"secret-b").hexdigest()},,
,secret-c,cy,,staff,,{"long " * 200}.,
"""


def rows(*names):
    return "key,id\n" + "".join(f"key-{name},{name}\n" for name in names)


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def children(pid):
    return {int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()}


class Customers:
    def replace(self, text):
        self.folder.chmod(0o755)
        (self.folder / "next.csv").write_bytes(text.encode())
        return (self.folder / "next.csv").replace(self.folder / "customers.csv")

    def begin_with(self, rules, customers):
        self.path = self.replace(customers)
        self.begin(rules.replace("FOLDER", str(self.folder)))

    def status(self, name):
        return fetch(self.port, "/", headers=bearer(f"key-{name}")).status

    def await_status(self, name, status):
        """Ten in a row, since each worker reloads by itself."""
        eventually(
            lambda: all(self.status(name) == status for _ in range(10)), f"{name}'s {status}"
        )

    def kill_workers(self):
        old = children(self.process.pid)
        for pid in old:
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: len(children(self.process.pid) - old) == len(old), "new workers")


class Watching(Customers):
    def test_rows_come_and_go_and_a_wrong_file_changes_nothing(self):
        self.begin_with(WATCHING, rows("ann", "bob"))
        self.assertEqual([self.status(name) for name in ("ann", "bob", "cy")], [200, 200, 403])
        self.replace(rows("ann", "cy"))
        self.await_status("cy", 200)
        self.await_status("bob", 403)
        self.path.write_text(rows("bob", "dee")[:-3])
        eventually(
            lambda: self.status("ann") == 200 and "cut short" in self.log_text(), "the error"
        )
        self.check_later_workers()
        self.assertEqual([self.status(name) for name in ("bob", "ann", "cy")], [403, 200, 200])
        with self.path.open("a") as rest:
            rest.write("ee\n")
        self.await_status("dee", 200)

    def check_later_workers(self):
        """A front end whose master outlives its workers replaces them here."""


class Writing(Customers):
    """Ways of writing the file, which the engine tells apart."""

    def keep_writing(self, step):
        """Calls `step` with a number ten times a second, until the test ends."""
        stop = threading.Event()

        def write():
            for number in range(300):
                step(number)
                if stop.wait(0.1):
                    return

        writer = threading.Thread(target=write)
        writer.start()
        self.addCleanup(writer.join)
        self.addCleanup(stop.set)

    def test_a_file_that_keeps_growing_is_read(self):
        self.begin_with(WATCHING, rows("ann"))
        file = self.enterContext(self.path.open("ab", buffering=0))
        self.keep_writing(lambda number: file.write(b"key-%d,%d\n" % (number, number)))
        self.await_status(0, 200)
        self.await_status(15, 200)

    def test_a_file_that_keeps_being_replaced_is_read(self):
        self.begin_with(WATCHING, rows("ann"))
        self.keep_writing(lambda number: self.replace(rows(*range(number + 1))))
        self.await_status("ann", 403)


class Deciding(Customers):
    """For middleware, whose app answers /decision with what it is told."""

    def decision(self, key, path="/decision", **headers):
        return json.loads(fetch(self.port, path, headers=bearer(key) | headers).text)

    def test_the_app_reads_the_decision(self):
        def rule(remaining, plan=None, currency=None):
            return {"plan": plan, "remaining": remaining, "currency": currency}

        self.begin_with(SELLING, CUSTOMERS)
        acme = {"company_name": "Bo, Ltd", "id": "acme", "plan": "pro", "note": NOTE}
        budget = rule(49.75, "pro", "USD")
        rules = {"monthly-budget": budget, "each-key": rule(6), "guesses": rule(499)}
        self.assertEqual(self.decision("secret-a"), budget | {"customer": acme, "rules": rules})
        bee = self.decision("secret-b")
        self.assertEqual(
            bee["customer"], {"company_name": "", "id": "bee", "plan": "gold", "note": ""}
        )
        self.assertEqual((bee["plan"], bee["remaining"]), ("free", 9.75))
        staff = self.decision("secret-c")
        self.assertEqual(staff["rules"]["monthly-budget"], rule(None, "staff"))
        self.assertEqual((staff["remaining"], len(staff["customer"]["note"])), (6, 1001))
        unknown = rule(496) | {"customer": None, "rules": {"guesses": rule(496)}}
        self.assertEqual(self.decision("nobody"), unknown)
        exempt = rule(None) | {"customer": acme, "rules": {}}
        self.assertEqual(self.decision("secret-a", "/free/decision"), exempt)

        outer = self.write("outer.yaml", "rules: [{name: site, limit: 3/h}]")
        both = self.decision("secret-a", **{"X-Rules": f"{outer},{self.default_rules}"})
        self.assertEqual((both["customer"], both["remaining"]), (acme, 49.5))
        self.assertEqual(both["rules"]["site"], rule(2))

        self.decision("secret-a", **{"X-Keep": "1"})
        self.replace(CUSTOMERS.replace("Bo, Ltd", "Renamed"))
        eventually(
            lambda: "Renamed" in str(self.decision("secret-a", "/free/decision")), "the name"
        )
        kept = self.decision("secret-b", "/kept-decision")
        self.assertEqual((kept["customer"], kept["remaining"]), (acme, 49.25))


class Large(Customers):
    def test_a_row_is_added_to_a_million(self):
        self.begin_with(WATCHING, rows(*range(1_000_000)))
        self.await_status(7, 200)
        with self.path.open("a") as file:
            file.write("key-new,new\n")
        began, longest_s, answered, in_a_row = time.monotonic(), 0, 0, 0
        works_after_s = 20
        while in_a_row < 10 and time.monotonic() < began + 20:
            sent = time.monotonic()
            self.assertEqual(self.status(999_999), 200)
            in_a_row = in_a_row + 1 if self.status("new") == 200 else 0
            works_after_s = sent - began if in_a_row <= 1 else works_after_s
            longest_s, answered = max(longest_s, time.monotonic() - sent), answered + 2
            time.sleep(0.01)
        print(f"{works_after_s:.2f} s; {answered} answers, the slowest in {longest_s:.3f} s")
        self.assertLess(works_after_s, 3)
        self.assertLess(longest_s, 0.25)
