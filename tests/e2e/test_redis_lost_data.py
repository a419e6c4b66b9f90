"""What Redis loses is put back, and what it must not lose has no expiry."""

import csv
import gzip
import json
import os
import re
import signal
import struct
import time
from unittest import mock

from fleet import PATIENT, judged_when_redis_is_prompt
from redis_counts import ACL, MONTH, RULES, CountsCase, call
from serving import eventually, frozen
from support import BUILD, ROOT


def set_last_contact(folder, minutes_ago):
    [table] = folder.glob("**/redis-????????????????")
    data = bytearray(table.read_bytes())
    # The time of the last contact is the first recent wall clock time in the header.
    at = next(
        at
        for at in range(0, 20_000, 8)
        if 0 < time.time_ns() - struct.unpack_from("<Q", data, at)[0] < 600 * 10**9 and at > 16_384
    )
    struct.pack_into("<Q", data, at, time.time_ns() - minutes_ago * 60 * 10**9)
    table.write_bytes(data)


class LostData(CountsCase):
    def test_counts_bans_and_grants_are_put_back_and_what_followed_is_added(self):
        self.server("ACL", "SETUSER", "penstock", "on", ">word", *ACL.split())
        one, two = self.nodes(f"{self.url.replace('//', '//penstock:word@')}?{PATIENT}", RULES)
        call(one, "take", cost=900)
        call(two, "refund", cost=300)  # The largest count is not the latest.
        call(one, "ban", "banned", **{"for": "1d"})
        self.operate("grant", "--key", "granted", "--plan", "pro", "--for", "1h")
        eventually(lambda: call(two, "peek", "granted")["remaining"] == 5000, "the grant")
        self.await_used(600)
        for used, lose in (
            (601, lambda: self.server("FLUSHALL")),
            (
                602,
                lambda: self.server(
                    "DEL", *self.server.records(), *self.server("KEYS", "*grants*")
                ),
            ),
        ):
            with frozen(one.process), frozen(two.process):
                lose()
                self.operate("take", "--rule", "month", "--key", "k")
            self.await_used(used)
            eventually(lambda: self.status("banned")["banned"], "the ban")
            eventually(lambda: self.status("granted")["grant"], "the grant")
            call(two, "peek")
        eventually(
            lambda: re.search(r"put back \d+ units in 1 count", one.log() + two.log()), "the log"
        )
        self.assertEqual(len(json.loads(self.operate("grants", "--json"))["actions"]), 1)

    def test_an_older_copy_gets_what_it_lacks_after_others_have_added_to_it(self):
        [server] = self.nodes(self.url, RULES, 1)
        used = 0
        for _ in range(6):  # more than a count has segments
            call(server, "take", cost=100)
            self.await_used(used + 100)
            self.server("SAVE")
            call(server, "take", cost=20)
            self.await_used(used + 120)
            with frozen(server.process):
                self.server.process.kill()
                self.start_again()
                self.operate("take", "--rule", "month", "--key", "k", "--cost", 3)
            used += 123
            self.await_used(used)

    def test_an_older_copy_gets_what_it_lacks_after_its_oldest_segments_were_joined(self):
        [server] = self.nodes(self.url, RULES, 1)
        call(server, "take", cost=100)
        self.await_used(100)
        for used in 124, 148:
            self.server("SAVE")
            call(server, "take", cost=20)
            with frozen(server.process):
                for _ in range(3):
                    self.server.process.kill()
                    self.start_again()
                    self.operate("take", "--rule", "month", "--key", "k")
                    self.server("SAVE")
            self.await_used(used - 1)
            call(server, "take")
            self.await_used(used)

    def test_a_long_window_in_local_first_mode_is_put_back_after_many_syncs(self):
        url = f"{self.url}?sync=20ms"
        one, two = self.nodes(url, RULES)
        for turn in range(1, 7):  # more than a count has segments
            call(one, "take", rule="window", cost=100)
            self.await_used(100 * turn, rule="window")
        with frozen(one.process):
            self.server("FLUSHALL")
            for turn in range(1, 7):
                call(two, "take", rule="window")
                self.await_used(turn, rule="window")
        self.await_used(606, rule="window")

    def test_a_count_is_put_back_after_many_short_outages(self):
        one, two = self.nodes(self.url, RULES)
        call(one, "take", cost=100)
        self.await_used(100)
        with frozen(one.process):
            self.server("FLUSHALL")
            for turn in range(1, 7):  # more than a count has segments
                with self.out_of_memory():
                    self.assertTrue(call(two, "take")["degraded"])
                self.await_used(turn)
        self.await_used(106)

    def test_a_machine_that_knows_only_a_keys_reset_leaves_its_count_whole(self):
        self.operate("grant", "--key", "k", "--plan", "pro", "--for", "1h")
        self.operate("reset", "--key", "k")
        self.operate("take", "--rule", "month", "--key", "k", "--cost", 4000)
        [server] = self.nodes(self.url, RULES, 1)
        self.await_heartbeats(2)
        server.stop()
        self.assertEqual(self.used(), 4000)

    def test_no_reset_unban_or_revocation_is_undone(self):
        stale, current = self.nodes(self.url, RULES)
        call(stale, "take", cost=900)
        call(stale, "take", "kept", cost=5)
        call(stale, "ban", "freed", **{"for": "1d"})
        self.operate("grant", "--key", "revoked", "--plan", "pro", "--for", "1h")
        eventually(lambda: call(stale, "peek", "revoked")["remaining"] == 5000, "the grant")
        self.await_used(900)
        with frozen(stale.process):
            self.operate("reset", "--key", "k")
            self.operate("unban", "--key", "freed")
            self.operate("grant", "--key", "revoked", "--revoke")
            current.await_log("revoked rule=month")
            current.process.send_signal(signal.SIGSTOP)
            self.lose_everything()
        self.await_used(900)  # That machine has missed the reset, and the other one is away.
        current.process.send_signal(signal.SIGCONT)
        self.await_used(0)
        eventually(lambda: not self.status("freed")["banned"], "the unban")
        eventually(lambda: not self.status("revoked")["grant"], "the revocation")
        eventually(lambda: call(stale, "peek", "revoked")["remaining"] == 1000, "the revocation")
        current.stop()
        self.await_heartbeats()
        self.lose_everything()
        self.await_used(5, "kept")
        stale.stop()
        self.assertEqual([self.used(), self.status("freed")["banned"]], [0, False])

    def test_a_ban_by_a_command_on_any_machine_is_put_back_unless_it_was_lifted(self):
        [server] = self.nodes(self.url, RULES, 1)
        keys = ("banned", "freed", "again")
        for key in keys:
            self.operate("ban", "--key", key, "--for", "1d")
        for key in keys[1:]:
            self.operate("unban", "--key", key)
        self.operate("ban", "--rule", "month", "--key", "again", "--for", "1h")
        self.await_heartbeats(2)
        self.server("FLUSHALL")
        server.await_log("put back 0 units in 0 counts, and 6 bans")
        self.assertEqual([bool(self.status(key)["banned"]) for key in keys], [True, False, True])
        self.assertLessEqual(call(server, "peek", "again")["retry_after"], 3600)

    def test_reset_all_wipes_for_good(self):
        [server] = self.nodes(self.url, RULES, 1)
        call(server, "take", cost=900)
        call(server, "ban", "banned", **{"for": "1d"})
        self.operate("grant", "--key", "granted", "--plan", "pro", "--for", "1h")
        eventually(lambda: call(server, "peek", "granted")["remaining"] == 5000, "the grant")
        self.await_used(900)
        self.server("SET", "not-ours", 1)
        self.assertEqual(self.penstock("reset", "--all", "--store", self.url).stdout, "reset\n")
        self.assertEqual([self.server.records(), self.server("GET", "not-ours")], [[], "1"])
        call(server, "take", cost=2)
        eventually(lambda: call(server, "peek", "granted")["remaining"] == 1000, "the wipe")
        self.await_used(2)
        self.lose_everything()
        self.await_used(2)
        server.stop()
        self.assertEqual(
            [self.status("banned")["banned"], self.status("granted")["grant"]], [False, None]
        )
        self.assertIn("needs --rules", self.penstock("reset", "--all", status=2).stderr)

    def test_reset_all_on_a_state_file(self):
        self.url = f"file:{self.folder}/state"
        self.operate("take", "--rule", "month", "--key", "k", "--cost", 9)
        self.operate("grant", "--key", "k", "--plan", "pro", "--for", "1h")
        self.operate("reset", "--all")
        self.assertEqual([self.used(), self.status()["grant"]], [0, None])

    @judged_when_redis_is_prompt
    def test_nothing_is_put_back_with_restore_off_or_under_a_new_prefix(self):
        [server] = self.nodes(f"{self.url}?restore=off", RULES, 1)
        call(server, "take", cost=900)
        self.await_used(900)
        self.server("FLUSHALL")
        self.await_heartbeats()
        self.assertEqual([self.used(), call(server, "take")["remaining"]], [0, 999])
        first = self.server_on(self.url, RULES, "same")
        call(first, "take", cost=500)
        second = self.server_on(f"{self.url}?prefix=new", RULES, "same")
        self.assertEqual(call(second, "peek")["remaining"], 1000)
        refusal = self.penstock("take", "1/s", "--store", f"{self.url}?restore=no", status=2)
        self.assertIn("restore is on or off", refusal.stderr)

    def test_a_machine_that_has_been_out_of_touch_for_an_hour_only_reports(self):
        for machine, minutes, used in (("recent", 50, 905), ("old", 70, 5)):
            server = self.server_on(self.url, RULES, machine)
            call(server, "take", machine, cost=900)
            self.await_used(900, machine)
            with self.outage():
                call(server, "take", machine, cost=5)
                server.stop()
            self.server("FLUSHALL")
            set_last_contact(self.folder / f"machine-{machine}", minutes)
            server = self.server_on(self.url, RULES, machine)
            self.await_used(used, machine)
            server.stop()
            self.assertEqual(self.used(machine), used)


class Bills(CountsCase):
    rules = f"[{{name: month, limit: {MONTH}, key: caller, show_key: true, meter: true}}]"

    def run_on(self, machine, verb, *words):
        rules = self.write("billed.yaml", f"store: '{self.url}?{PATIENT}'\nrules: {self.rules}")
        env = os.environ | {"STATE_DIRECTORY": str(self.folder / f"machine-{machine}")}
        return self.penstock(verb, "--rules", rules, *words, env=env).stdout

    def billed(self):
        """Without the marker, `usage` does not wait a minute for the machines."""
        self.server("DEL", "none", *self.server("KEYS", "*marker*"))
        return {
            row["customer"]: row["used"]
            for row in csv.DictReader(self.run_on("none", "usage", "--csv").splitlines())
        }

    def test_a_machine_puts_back_the_bill_however_long_it_was_out_of_touch(self):
        server = self.server_on(self.url, self.rules, "old")
        call(server, "take", cost=900)
        server.stop()
        self.lose_everything()
        set_last_contact(self.folder / "machine-old", 30 * 24 * 60)
        server = self.server_on(self.url, self.rules, "old")
        server.await_log("put back 900 units in 1 count")
        server.stop()
        self.assertEqual([self.billed(), self.used()], [{"k": "900"}, 0])

    def test_what_a_command_counts_beside_a_server_is_put_back(self):
        server = self.server_on(self.url, self.rules, "same")
        for cost in (500, 20):
            self.run_on("same", "take", "--rule", "month", "--key", "cron", "--cost", cost)
        self.run_on("laptop", "take", "--rule", "month", "--key", "other")
        self.assertFalse((self.folder / "machine-laptop").exists())
        self.await_heartbeats(1)
        self.server("FLUSHALL")
        server.await_log("put back 1040 units in 2 counts")
        server.stop()
        self.assertEqual([self.billed(), self.used("cron")], [{"cron": "520"}, 520])


class DailyQuota(CountsCase):
    """Redis's clock is set to noon, so that no day ends meanwhile."""

    rules = "[{name: day, limit: 1000/day fixed-window, key: caller}]"

    def setUp(self):
        shift = {
            "LD_PRELOAD": str(BUILD / "tests/libshifted-clock.so"),
            "CLOCK_SHIFT_MS": str((43200 - int(time.time()) % 86400) * 1000),
        }
        with mock.patch.dict(os.environ, shift):
            super().setUp()

    def test_it_is_put_back_and_its_reset_is_not_undone(self):
        [server] = self.nodes(self.url, self.rules, 1)
        rules = self.write("daily.yaml", f"store: '{self.url}?{PATIENT}'\nrules: {self.rules}")

        def left(key):
            status = self.penstock("status", "--rules", rules, "--key", key, "--json").stdout
            return json.loads(status)["rules"][0]["limits"][0]["remaining"]

        for key in ("reset", "kept"):
            call(server, "take", key, "day", cost=900)
        eventually(lambda: [left("reset"), left("kept")] == [100, 100], "the takes")
        self.penstock("reset", "--rules", rules, "--key", "reset")
        self.await_heartbeats(2)
        with frozen(server.process):
            self.server("FLUSHALL")
            self.penstock("take", "--rules", rules, "--rule", "day", "--key", "kept")
        eventually(lambda: left("kept") == 99, "the count")
        server.stop()
        self.assertEqual([left("reset"), left("kept")], [1000, 99])

    def test_a_count_that_release_1_1_wrote_is_added_to_and_put_back(self):
        words = ["1000/day fixed-window", "--name", "day", "--key", "k"]
        self.penstock("take", *words, "--store", f"{self.url}?{PATIENT}")
        [key] = self.server.records()
        day_us = 86400 * 10**6
        midnight_us = int(self.server("TIME")[0]) // 86400 * day_us
        self.server(
            "SET", key, struct.pack("<2s6d", b"P1", 0, day_us + 1, midnight_us, day_us, 700, 0)
        )
        [server] = self.nodes(f"{self.url}?{PATIENT}", self.rules, 1)
        self.assertEqual(call(server, "take", rule="day", cost=5)["remaining"], 295)
        self.server("FLUSHALL")
        server.await_log("put back 705 units in 1 count")


class Expiry(CountsCase):
    def test_a_volatile_policy_evicts_no_quota_and_no_grant(self):
        self.write("customers.csv", "key,id\nsecret,ann\n")
        rules = f"""{RULES}
  - {{name: site, limit: [{MONTH}, 9/h], key: 'customer:id'}}"""
        head = "customers: {file: customers.csv, by: 'header:X-Key'}\n"
        server = self.server_on(f"{self.url}?restore=off", rules, "one", head)
        self.operate("grant", "--key", "granted", "--plan", "pro", "--for", "1h")
        call(server, "take", cost=7)
        call(server, "take", rule="window")
        call(server, "take", rule="counter")
        for headers in ({"X-Key": "secret"}, {}):
            self.assertEqual(server.check(headers=headers).status, 200)
        self.await_used(7)
        eventually(lambda: len(self.server.records()) == 5, "the records")
        server.stop()
        lasting = [key for key in self.server("KEYS", "*") if self.server("TTL", key) == -1]
        self.assertEqual(len(lasting), 4, lasting)
        self.server("CONFIG", "SET", "maxmemory-policy", "volatile-lru", "maxmemory", 1)
        self.server("SET", "more", "data")
        self.server("CONFIG", "SET", "maxmemory", 0)
        self.assertEqual(sorted(self.server("KEYS", "*")), sorted(lasting))
        self.assertEqual([self.used(), bool(self.status("granted")["grant"])], [7, True])
        self.assertEqual(self.used(rule="window"), 1)

    def test_the_grants_of_release_1_1_lose_their_expiry(self):
        for command, key, *values in json.loads(
            (ROOT / "tests/fixtures/1.1/redis.json").read_text()
        ):
            self.server(command, key, *map(bytes.fromhex, values))
        [key] = self.server("KEYS", "*grants*")
        self.server("EXPIRE", key, 86400)
        before = self.server("LRANGE", key, 0, -1)
        self.nodes(f"{self.url}?prefix={key.partition(':')[0]}", RULES, 1)
        eventually(lambda: self.server("TTL", key) == -1, "the expiry to go")
        self.assertEqual(self.server("LRANGE", key, 0, -1), before)

    def test_counts_whose_window_has_ended_are_swept_once_a_day(self):
        for key in ("old", "current"):
            self.operate("take", "--rule", "month", "--key", key)
            if key == "old":
                [old] = self.server.records()
        record = bytearray(self.server("GET", old).encode("latin-1"))
        for at in range(18, len(record), 40):
            struct.pack_into("<d", record, at, struct.unpack_from("<d", record, at)[0] - 4e12)
        self.server("SET", old, bytes(record))
        self.nodes(self.url, RULES, 1)
        [marker] = self.server("KEYS", "*marker*")
        created, swept = self.server("GET", marker).split()
        self.assertEqual(len(self.server.records()), 2)
        self.server("SET", marker, f"{created} {int(swept) - 86400}")
        eventually(lambda: old not in self.server.records(), "the sweep")
        self.assertEqual(self.used("current"), 1)


class Stored(CountsCase):
    """Records with histories and a local table, as they were first written. They are never made
    again. Redis's clock is set to the day on which that was."""

    fixture = ROOT / "tests/fixtures/redis-histories"
    rules = "[{name: month, limit: 1000/month, key: caller}]"

    def redis(self, *flags, **options):
        shift = {
            "LD_PRELOAD": str(BUILD / "tests/libshifted-clock.so"),
            "CLOCK_SHIFT_MS": str(self.shift_ms),
        }
        with mock.patch.dict(os.environ, shift):
            return super().redis(*flags, **options)

    def setUp(self):
        self.shift_ms = (1_799_000_600 - int(time.time())) * 1000
        super().setUp()

    def test_they_are_read_whole_and_can_be_put_back(self):
        self.server_on(self.url, self.rules, "same").stop()
        [table] = (self.folder / "machine-same").glob("**/redis-????????????????")
        table.write_bytes(gzip.decompress((self.fixture / "local-table.gz").read_bytes()))
        for key, value in json.loads((self.fixture / "records.json").read_text()).items():
            self.server("SET", key, bytes.fromhex(value))
        server = self.server_on(self.url, self.rules, "same")
        [other] = self.nodes(self.url, self.rules, 1)

        def standing():
            answers = [call(other, "peek", key) for key in ("k", "banned", "unsent", "freed")]
            return [answers[0]["remaining"], *(answer["banned"] for answer in answers[1:])]

        # The records have 1 + 2 + ... + 6 since a reset, and the table has 11 more and a ban.
        eventually(lambda: standing() == [968, True, True, False], "the report")
        server.stop()
        self.server("FLUSHALL")
        eventually(lambda: len(self.server.records()) == 3, "the count and the two bans")
        [fresh] = self.nodes(f"{self.url}?{PATIENT}", self.rules, 1)
        self.assertEqual(call(fresh, "peek")["remaining"], 968)
