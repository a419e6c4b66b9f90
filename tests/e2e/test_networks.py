"""Keys by network: in a rules file, for an operator, on the page and in replay."""

import json
import random

from browser import ENTER, BrowserCase
from support import Case
from test_on_call import OnCallCase

RULES = """
store: "STORE"
name_clients: true
rules:
  - {name: client, limit: 100/h}
  - {name: near, key: network, limit: 2/h ban 1h, overrides: [{keys: [10.0.0.0/8], limit: 7/h}]}
  - {name: wide, key: 'network:16/32', limit: 50/h}
"""


class RulesFile(Case):
    def check(self, rule, status=0):
        path = self.write("rules.yaml", f"rules:\n- {{name: a, limit: 1/h, {rule}}}")
        done = self.penstock("check", path, status=status)
        return done.stdout + done.stderr

    def test_check_says_which_networks_are_counted(self):
        self.assertIn("each client network (/24, or /48 in IPv6)", self.check("key: network"))
        self.assertIn("(/16, or /32 in IPv6)", self.check("key: {network: 16/32}"))

    def test_wrong_lengths_are_an_error(self):
        for lengths in "16", "16/", "/32", "33/48", "24/129", "0/48", "24/0", "24/48/64", "a/b":
            self.assertIn("as in network:16/32", self.check(f"key: 'network:{lengths}'", 2))

    def test_a_network_is_only_a_key(self):
        self.assertIn("network gives no value for plan", self.check("plan: network", 2))

    def test_an_override_cannot_list_a_part_of_a_network(self):
        def with_override(key, listed, status):
            return self.check(f"key: {key}, overrides: [{{keys: [{listed}], limit: 2/h}}]", status)

        for listed in "192.0.2.7", "192.0.2.0/25", "'2001:db8::/64'", "nowhere":
            self.assertIn("list a whole one", with_override("network", listed, 2))
        for listed in "192.0.2.0/24", "192.0.0.0/8", "'2001:db8::/32'":
            with_override("network", listed, 0)
        with_override("[network, path]", "[192.0.2.0/24, /a]", 0)
        with_override("[network, path]", "[192.0.0.0/8, /a]", 2)

    def test_a_rule_by_network_covers_invented_keys(self):
        self.assertIn("inventing keys", self.check("key: bearer"))
        self.assertNotIn(
            "inventing", self.check("key: bearer}\n- {name: b, limit: 9/h, key: network")
        )


class Operator:
    def clients(self, *who):
        rows = self.json("status", *who)["rules"]
        return {row["rule"]: row["client"] for row in rows}

    def banned(self, address):
        rows = self.json("status", "--ip", address)["rules"]
        return [row["rule"] for row in rows if row["banned"]]

    def test_a_network_is_shown_found_and_unbanned(self):
        server = self.node(self.store(), RULES)
        statuses = [server.check(client=f"192.0.2.{i}").status for i in range(1, 5)]
        self.assertEqual(statuses, [200, 200, 429, 429])
        for command in "top", "bans":
            (row,) = self.rows(command)
            self.assertEqual((row["rule"], row["client"]), ("near", "192.0.2.0/24"))
        server.await_log(f"banned rule=near client=192.0.2.3 key={row['fingerprint']} for=1h")
        networks = {"near": "192.0.2.0/24", "wide": "192.0.0.0/16"}
        for option in "--ip", "--key":
            self.assertEqual(self.clients(option, "192.0.2.9"), networks | {"client": "192.0.2.9"})
            self.assertEqual(self.clients(option, "192.0.2.0/24"), networks)
        self.assertEqual(
            self.clients("--ip", "2001:db8:1:2::/64"),
            {"client": "2001:db8:1:2::/64", "near": "2001:db8:1::/48", "wide": "2001:db8::/32"},
        )
        self.assertIn("one key", self.run_command("status", "--ip", "192.0.0.0/8", status=2))
        self.assertEqual(self.status("near", "--ip", "10.1.1.0/24")["limits"][0]["remaining"], 7)
        self.assertEqual(self.banned("192.0.2.77"), ["near"])
        self.json("unban", "--ip", "192.0.2.77")
        self.assertEqual(self.banned("192.0.2.77"), [])

    def test_a_ban_reaches_a_network_only_if_that_is_named(self):
        server = self.node(self.store(), RULES)

        def ban(*who):
            return self.penstock("ban", *self.where, *who, "--for", "1h").stderr

        self.assertEqual(ban("--ip", "192.0.2.1") + ban("--key", "192.0.2.1"), "")
        self.assertEqual(self.banned("192.0.2.1"), ["client"])
        self.assertEqual(server.check(client="192.0.2.2").status, 200)
        self.assertIn("shuts out all clients", ban("--ip", "192.0.2.0/24"))
        self.assertEqual(self.banned("192.0.2.2"), ["near"])
        self.assertEqual(server.check(client="192.0.2.2").status, 429)
        self.assertEqual(server.check(client="192.0.3.2").status, 200)
        self.assertIn("shuts out all clients", ban("--ip", "192.0.2.1", "--rule", "wide"))
        self.assertEqual(server.check(client="192.0.3.2").status, 429)

    def test_the_api_counts_under_the_network(self):
        server = self.node(self.store(), RULES)
        takes = {"key": "192.0.2.0/24"}, {"ip": "192.0.2.1"}, {"key": "192.0.2.2"}
        answers = [
            server.post("/v1/take", {"checks": [{"rule": "wide"} | who]}).json for who in takes
        ]
        self.assertEqual([answer["remaining"] for answer in answers], [49, 48, 47])
        answer = server.post("/v1/take", {"checks": [{"rule": "wide", "key": "192.0.0.0/8"}]})
        self.assertEqual(answer.status, 400)
        self.assertIn("counts each /16", answer.json["detail"])


class ThroughTheApi(Operator, OnCallCase):
    def store(self):
        return "memory:"


class ThroughTheStore(Operator, OnCallCase):
    def store(self):
        return f"file:{self.folder}/state"


class Page(BrowserCase):
    def test_a_network_is_listed_and_can_be_looked_up(self):
        server = self.serve(RULES.replace("STORE", "memory:"))
        server.statuses(3, "/", "192.0.2.1")
        page = self.browser(f"http://127.0.0.1:{server.api}/")
        page.await_text("#bans", "192.0.2.0/24")
        page.type("#who", "192.0.2.0/24" + ENTER)
        page.await_text("#status", "192.0.0.0/16", 5)
        self.assertEqual(page.errors(), [])


def log_of(crowd, requests=3000):
    """An hour of 2,000 requests from all over, and `requests` from the addresses in `crowd`."""
    rng = random.Random(1)
    others = [f"3fff:{i:x}::1" for i in range(500)]
    clients = rng.choices(others, k=2000) + rng.choices(crowd, k=requests)
    rng.shuffle(clients)
    return "".join(
        f"{client} - - [25/Dec/2026:10:{i * 60 // len(clients):02}:{rng.randrange(60):02} +0000]"
        ' "GET / HTTP/1.1" 200 5\n'
        for i, client in enumerate(clients)
    )


class Replay(Case):
    NEAR = [f"{network}.{i}" for network in ("192.0.2", "203.0.113") for i in range(200)]

    def replay(self, log, *words):
        return json.loads(self.penstock("replay", *words, "--json", self.write("log", log)).stdout)

    def test_a_few_busy_networks_get_a_limit_that_spares_the_others(self):
        wide = [f"2001:db8:{i:x}::1" for i in range(400)]
        for crowd, key, networks in [
            (self.NEAR, "network", {"192.0.2.0/24", "203.0.113.0/24"}),
            (wide, "network:16/32", {"2001:db8::/32"}),
        ]:
            log = log_of(crowd)
            report = self.replay(log, "--suggest")
            busy, (suggestion,) = report["busy_networks"], report["network_suggestions"]
            self.assertEqual({row["network"] for row in busy}, networks)
            self.assertEqual(sum(row["requests"] for row in busy), 3000)
            seen = {line.split()[0] for line in log.splitlines()} & set(crowd)
            self.assertEqual(sum(row["clients"] for row in busy), len(seen))
            self.assertEqual(suggestion["key"], key)
            rule = f"rules: [{{name: a, key: '{key}', limit: {suggestion['limit']}}}]"
            tried = self.replay(log, "--rules", self.write("rules.yaml", rule))
            self.assertEqual({row["key"] for row in tried["most_denied_keys"]}, networks)
            self.assertEqual(tried["denied"], suggestion["denied"])
            self.assertGreater(tried["denied"], 2000)

    def test_other_traffic_has_no_busy_networks(self):
        for name, log in {
            "a few heavy clients": log_of(self.NEAR[:5]),
            "a small share": log_of(self.NEAR, 400),
            "a private network": log_of([f"10.0.0.{i}" for i in range(200)]),
            "names": log_of([f"host-{i}.example" for i in range(200)]),
        }.items():
            self.assertNotIn("busy_networks", self.replay(log, "--suggest"), name)

    def test_a_log_of_one_network_gets_no_limit(self):
        log = "".join(line for line in log_of(self.NEAR[:200]).splitlines(True) if line[0] == "1")
        report = self.replay(log, "--suggest")
        self.assertEqual([row["share"] for row in report["busy_networks"]], ["100%"])
        self.assertEqual(report["network_suggestions"], [])
