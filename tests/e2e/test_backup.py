"""`penstock backup` and `penstock restore`."""

import threading

from billing import BillingCase, bearer, utc
from serving import eventually

CUSTOMERS = "key,id,day\nka,ann,15\nkb,bob,1\n"
RULES = """
customers: {file: customers.csv, by: bearer}
rules:
  - name: calls
    match: {path: /calls}
    key: customer:id
    if_missing: deny
    billing_day: customer:day
    limit: 10/month tz Asia/Tokyo
    overrides: [{name: pro, limit: 1000000/month tz Asia/Tokyo}]
    meter: true
    alert_at: 50%
  - {name: daily, match: {path: /daily}, key: 'customer:id', limit: 5/day fixed-window}
  - {name: anyone, match: {path: /anyone}, limit: 5/month}
"""


class Moving(BillingCase):
    def setUp(self):
        super().setUp()
        self.write("customers.csv", CUSTOMERS)
        self.backup = self.folder / "backup"

    def use_store(self, kind):
        self.store = self.redis() if kind == "redis" else None
        name = f"counts-{len(list(self.folder.glob('counts-*')))}"
        self.url = self.store.url if self.store else f"file:{self.folder / name}"
        self.rules = self.write("next.yaml", self.text_of(RULES))

    def fill_and_save(self):
        self.set_date(utc("2031-02-10"))
        server = self.start_server(RULES)
        server.statuses(4, "/calls", headers=bearer("ka"))
        self.set_date(utc("2031-03-10T12:00"))
        server.statuses(7, "/calls", headers=bearer("ka"))
        server.statuses(3, "/daily", headers=bearer("ka"))
        server.statuses(4, "/anyone", client="192.0.2.1")
        self.operate("grant", "--rule", "calls", "--key", "bob", "--plan", "pro", "--for", "3d")
        self.operate("ban", "--rule", "daily", "--key", "bob", "--for", "2h")
        self.await_used({"ann": "7"})
        self.saved_events = eventually(lambda: len(self.events()) == 2 and self.events(), "events")
        return self.operate("backup", self.backup).stdout

    def check_move(self, old, new, anyone_left):
        self.use_store(old)
        saved = self.fill_and_save()
        self.assertIn("Rule anyone: 1 counts, bans or grants are known only by a hash", saved)
        self.assertIn("Saved 3 counts, 2 periods of usage, 1 ban and 1 grant.", saved)
        self.assertEqual(self.backup.stat().st_mode & 0o77, 0)
        bills = self.bill(), self.bill("--period", "previous")
        self.use_store(new)
        restored = self.operate("restore", self.backup).stdout
        self.assertEqual("Rule anyone: left out 1" in restored, anyone_left == 5, restored)
        self.assertEqual((self.bill(), self.bill("--period", "previous")), bills)
        self.assertIn("is not empty", self.operate("restore", self.backup, status=2).stderr)

        server = self.start_server(RULES)

        def passing(path, **options):
            return server.statuses(12, path, **options).count(200)

        self.assertEqual(passing("/calls", headers=bearer("ka")), 3)
        self.assertEqual(passing("/daily", headers=bearer("ka")), 2)
        self.assertEqual(passing("/calls", headers=bearer("kb")), 12)
        self.assertEqual(passing("/daily", headers=bearer("kb")), 0)
        self.assertEqual(passing("/anyone", client="192.0.2.1"), anyone_left)
        self.await_used({"ann": "10", "bob": "12"})
        self.assertEqual(self.events(), self.saved_events)
        self.set_date(utc("2031-03-14T15:01"))  # Ann's month has just ended in Tokyo.
        self.assertEqual(passing("/calls", headers=bearer("ka")), 10)

    def test_from_a_file_to_a_file(self):
        self.check_move("file", "file", 1)

    def test_from_a_file_to_redis(self):
        self.check_move("file", "redis", 5)

    def test_from_redis_to_a_file(self):
        self.check_move("redis", "file", 5)

    def test_from_redis_to_redis(self):
        self.check_move("redis", "redis", 1)

    def test_a_backup_that_is_not_whole_or_does_not_fit_restores_nothing(self):
        self.use_store("file")
        self.fill_and_save()
        whole, state = self.backup.read_bytes(), self.url.removeprefix("file:")
        for path in (self.rules, state):
            self.assertIn("is no backup", self.operate("backup", path, status=2).stderr)
        self.use_store("file")
        for content, message in (
            (whole[:-1], "damaged or cut short"),
            (whole[:18], "damaged or cut short"),
            (whole.replace(b"ann", b"amn"), "damaged or cut short"),
            (whole.replace(b"backup 1", b"backup 9"), "not a backup that this release can read"),
            (b"", "not a backup"),
        ):
            self.assertIn(
                message, self.operate("restore", self.write("bad", content), status=2).stderr
            )
        self.rules.write_text(self.text_of(RULES.replace("daily,", "nightly,")))
        self.assertIn('rule "daily"', self.operate("restore", self.backup, status=2).stderr)
        self.assertEqual(list(self.folder.glob(self.url.rpartition("/")[2] + "*")), [])

    def test_requests_go_on_while_the_table_grows_and_the_copy_is_whole(self):
        count = 6000
        self.write(
            "customers.csv", "key,id,day\n" + "".join(f"k{n},c{n},1\n" for n in range(count))
        )
        self.use_store("file")
        server, done = self.start_server(RULES), [0]

        def send():
            for start in range(0, count, 10):
                checks = [
                    {"rule": "calls", "key": f"c{n}", "cost": 2} for n in range(start, start + 10)
                ]
                done[0] += 10 * (server.post("/v1/take", {"checks": checks}).status == 200)

        sender, copies = threading.Thread(target=send), []
        sender.start()
        eventually(lambda: done[0], "a request")
        while len(copies) < 4:
            copies.append((done[0], self.folder / f"copy-{len(copies)}"))
            self.operate("backup", copies[-1][1])
        sender.join()
        self.assertEqual(done[0], count)
        for before, copy in copies:
            self.use_store("file")
            self.operate("restore", copy)
            used = {row[1]: row[4] for row in self.bill()}
            self.assertEqual([used.get(f"c{n}") for n in range(before)], ["2"] * before)
