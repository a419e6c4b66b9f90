"""Bans that grow, as an operator sees them on every kind of store."""

import re

from browser import BrowserCase
from fleet import PATIENT
from serving import eventually, frozen
from test_on_call import OnCallCase, flood

RULES = """
store: "STORE"
name_clients: true
rules:
  - {name: login, match: {path: /login}, limit: 1/d ban 200ms to 7d}
"""
CLIENT = "192.0.2.1"


def ban_lengths(server):
    return re.findall(rf"banned rule=login client={CLIENT} \S+ for=(\S+)", server.log())


def await_end_of_ban(server):
    eventually(lambda: not server.call("peek", rule="login", key=CLIENT).json["banned"], "its end")


def offend(server):
    """Has the client banned once more, and returns the length that the log gives."""
    await_end_of_ban(server)
    count = len(ban_lengths(server))
    if server.check("/login", CLIENT).status == 200:
        server.check("/login", CLIENT)
    (length,) = eventually(lambda: ban_lengths(server)[count:], "the ban")
    return length


class EveryStore:
    def test_the_log_and_the_list_have_the_length_of_each_ban(self):
        server = self.node(self.store(), RULES)
        self.assertEqual([offend(server) for _ in range(3)], ["200ms", "400ms", "800ms"])
        longer = RULES.replace("200ms", "1h").replace("STORE", self.url)
        server.reload(longer)
        self.assertEqual(offend(server), "8h")
        eventually(lambda: self.rows("bans")[0]["remaining"] > 3600, "the list")
        self.assertAlmostEqual(self.rows("bans")[0]["remaining"], 8 * 3600, delta=60)
        (limit,) = self.status("login", "--ip", CLIENT)["limits"]
        self.assertEqual((limit["limit"], limit["banned"]), ("1/d ban 1h to 7d", True))
        self.json("unban", "--ip", CLIENT)
        self.assertEqual(offend(server), "1h")

    def test_unban_and_reset_between_two_bans_start_over(self):
        server = self.node(self.store(), RULES)
        offend(server)
        for command in "unban", "reset":
            await_end_of_ban(server)
            self.json(command, "--ip", CLIENT)
            self.assertEqual(offend(server), "200ms", command)


class InMemory(EveryStore, OnCallCase):
    url = "memory:"

    def store(self):
        return self.url


class InAFile(EveryStore, OnCallCase):
    def store(self):
        self.url = f"file:{self.folder}/state"
        return self.url

    def test_past_bans_outlast_a_kill(self):
        server = self.node(self.store(), RULES)
        offend(server)
        server.kill()
        self.assertEqual(offend(self.node(self.url, RULES)), "400ms")


class InRedis(EveryStore, OnCallCase):
    def store(self):
        self.server = self.redis()
        self.url = f"{self.server.url}?{PATIENT}"
        return self.url

    def test_an_unban_during_an_outage_starts_over(self):
        server = self.node(self.store().replace(PATIENT, "timeout=1s"), RULES)
        offend(server)
        await_end_of_ban(server)
        (record,) = (key for key in self.server.records() if self.server("TTL", key) > 6 * 86400)
        with frozen(self.server.process):
            self.assertTrue(server.call("peek", rule="login", key=CLIENT).json["degraded"])
            server.post("/v1/unban", {"ip": CLIENT})
        eventually(lambda: self.server("TTL", record) < 2 * 86400, "the unban")
        self.await_health([server])
        self.assertEqual(offend(server), "200ms")

    def test_a_flood_of_bans_leaves_a_bounded_number_of_lasting_records(self):
        """A week of 100,000 records is 1,912 that are kept for 366 days."""
        rules = 'store: "STORE"\nrules: [{name: flood, limit: 1/h ban 1min to 366d}]'
        server = self.node(self.store(), rules)
        clients = [f"10.0.{i >> 8}.{i & 255}" for i in range(3000)]
        for client in clients:
            server.check("/flood", client)
        flood(server.port, clients)
        script = """local lasting = 0
            for _, key in ipairs(redis.call('KEYS', '*:1:{*')) do
              if redis.call('TTL', key) > 300 * 86400 then lasting = lasting + 1 end
            end
            return lasting"""
        self.assertAlmostEqual(self.server("EVAL", script, 0), 1912, delta=10)
        self.assertTrue(self.status("flood", "--ip", clients[-1])["banned"])


class Page(BrowserCase):
    def test_the_page_has_the_length_of_a_grown_ban(self):
        rules = RULES.replace("STORE", "memory:")
        server = self.serve(rules)
        offend(server)
        server.reload(rules.replace("200ms", "1h"))
        offend(server)
        page = self.browser(f"http://127.0.0.1:{server.api}/")
        page.await_text("#bans", "1h 59min")
        self.assertEqual(page.errors(), [])
