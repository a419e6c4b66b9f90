"""top, bans, status, unban, reset and grant, on every kind of store and across front ends."""

import json
import os
import pty
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from fleet import PATIENT
from nginx_host import REAL_IP, NginxCase, site
from serving import eventually, fetch, free_port, frozen, read_to_end

SECRET = "sk-live-0123456789"
CUSTOMERS = f"key,id,org,plan\n{SECRET},alice,acme,\nsk-other,bob,acme,pro\n"
RULES = """
store: "STORE"
name_clients: true
customers: {file: customers.csv, by: bearer}
rules:
  - {name: flood, match: {path: /flood}, limit: 0/h}
  - {name: login, match: {path: /login}, limit: 2/h ban 15min}
  - name: quota
    match: {path: /v1/*}
    key: customer:id
    if_missing: deny
    limit: 3/month
    plan: customer:plan
    overrides: [{name: pro, limit: 100/month}]
  - {name: team, match: {path: /v1/*}, key: customer:org, if_missing: skip, limit: 50/month,
     overrides: [{name: pro, limit: 500/month}]}
  - {name: token, match: {path: /token}, key: bearer, if_missing: skip, limit: 1/h ban 1h}
  - {name: trial, match: {path: /trial}, limit: 1/h, shadow: true}
"""
ALICE = {"Authorization": f"Bearer {SECRET}"}


def flood(port, clients, header="X-Forwarded-For", connections=1):
    """Sends a request from each client, many to a connection. A connection waits for Redis once
    for each of its requests, so several at a time are faster."""

    def send_batch(start):
        requests = [
            f"GET /flood HTTP/1.1\r\nHost: a\r\n{header}: {client}\r\n"
            for client in clients[start : start + 500]
        ]
        with socket.create_connection(("127.0.0.1", port), timeout=20) as connection:
            connection.sendall(("\r\n".join(requests) + "Connection: close\r\n\r\n").encode())
            assert read_to_end(connection).count(b"HTTP/1.1 429") == len(requests)

    with ThreadPoolExecutor(connections) as pool:
        list(pool.map(send_batch, range(0, len(clients), 500)))


def crowd(count, flooder, every):
    return [
        flooder if i % every == 0 else f"10.{i >> 16}.{i >> 8 & 255}.{i & 255}"
        for i in range(count)
    ]


class OnCallCase(NginxCase):
    def setUp(self):
        super().setUp()
        self.write("customers.csv", CUSTOMERS)
        self.printed = ""

    def node(self, store, rules=RULES):
        server = self.serve(rules.replace("STORE", store))
        self.where = (
            ["--api", f"127.0.0.1:{server.api}"]
            if store == "memory:"
            else ["--rules", server.rules_path]
        )
        return server

    def run_command(self, *words, status=0):
        done = self.penstock(words[0], *self.where, *words[1:], status=status)
        self.printed += done.stdout + done.stderr
        return done.stderr if status else done.stdout

    def json(self, *words):
        return json.loads(self.run_command(*words, "--json"))

    def rows(self, command, *words):
        """Waits until a list has something."""
        name = {"top": "clients"}.get(command, command)
        return eventually(lambda: self.json(command, *words)[name], command)

    def status(self, rule, *who):
        return next(row for row in self.json("status", *who)["rules"] if row["rule"] == rule)


class EveryStore:
    def test_seeing_and_lifting_a_ban(self):
        server = self.node(self.store())
        self.assertEqual(self.run_command("bans"), "Nobody is banned.\n")
        self.assertEqual(server.statuses(5, "/login", "192.0.2.1"), [200, 200, 429, 429, 429])
        eventually(lambda: self.rows("top")[0]["refused"] == 3, "the count")
        (top,), (ban,) = self.rows("top"), self.rows("bans")
        self.assertEqual((top["rule"], top["client"], top["exact"]), ("login", "192.0.2.1", True))
        self.assertAlmostEqual(ban["remaining"], 890, delta=10)
        self.assertEqual(ban["fingerprint"], top["fingerprint"])
        server.await_log(f"banned rule=login client=192.0.2.1 key={ban['fingerprint']} ")
        self.assertTrue(self.status("login", "--fingerprint", ban["fingerprint"])["banned"])
        self.assertRegex(
            self.run_command("unban", "--ip", "192.0.2.1"),
            r"^unbanned\n.*\nlogin .* 0  refused for",
        )
        self.assertEqual(self.run_command("unban", "--ip", "192.0.2.1"), "nothing to unban\n")
        self.assertEqual(self.json("bans")["bans"], [])
        server.await_log(f"unbanned rule=login client=192.0.2.1 key={ban['fingerprint']} by=hand")
        self.assertEqual(server.metric('fleet_bans_total{rule="login",shadow="false"}'), 1)

    def test_a_reset_spares_what_other_customers_share(self):
        server = self.node(self.store())
        self.assertEqual(server.statuses(4, "/v1/a", headers=ALICE), [200, 200, 200, 429])
        self.assertEqual(server.statuses(3, "/login", "192.0.2.1"), [200, 200, 429])
        self.rows("bans")
        self.assertRegex(self.run_command("reset", "--key", "alice"), r"^reset\n.*\nquota .* 3  ")
        self.assertEqual(self.run_command("reset", "--key", "alice"), "nothing to reset\n")
        self.assertEqual(self.status("team", "--key", "alice")["limits"][0]["remaining"], 47)
        self.json("reset", "--ip", "192.0.2.1", "--rule", "login")
        self.assertEqual(self.json("bans")["bans"], [])
        eventually(lambda: server.check("/v1/a", headers=ALICE).status == 200, "the reset")
        server.await_log("reset rule=quota client=alice key=\\w+ by=hand")

    def test_a_customer_and_their_grant(self):
        server = self.node(self.store())
        self.assertEqual(server.statuses(4, "/v1/a", headers=ALICE), [200, 200, 200, 429])
        self.assertEqual(self.rows("top")[0]["client"], "alice")
        for key in ("alice", SECRET):
            self.assertEqual(self.status("quota", "--key", key)["limits"][0]["remaining"], 0)
            self.assertEqual(self.status("team", "--key", key)["limits"][0]["remaining"], 47)
        server.check("/v1/a", headers={"Authorization": "Bearer sk-other"})
        bob = self.status("quota", "--key", "bob")
        self.assertEqual(self.status("quota", "--fingerprint", bob["fingerprint"])["plan"], "pro")
        server.call("ban", rule="quota", key=SECRET, **{"for": "1h"})
        self.assertIsNone(self.rows("bans")[0]["client"])
        granted = self.json("grant", "--key", "alice", "--plan", "pro", "--for", "1h")["rules"]
        self.assertEqual([row["rule"] for row in granted if row["changed"]], ["quota"])
        eventually(lambda: server.check("/v1/a", headers=ALICE).status == 200, "the grant")
        status = self.status("quota", "--key", "alice")
        self.assertEqual((status["plan"], status["limits"][0]["remaining"]), ("pro", 96))
        server.await_log("granted rule=quota client=alice key=\\w+ plan=pro for=1h by=hand")
        self.assertIn("revoked", self.run_command("grant", "--key", "alice", "--revoke"))
        eventually(lambda: server.check("/v1/a", headers=ALICE).status == 429, "the revocation")
        self.assertEqual(
            [row["action"] for row in self.json("grants")["actions"]], ["revoked", "granted"]
        )
        self.assertNotIn(SECRET, self.printed + server.log())

    def test_a_secret_is_only_a_fingerprint_and_that_is_enough(self):
        server = self.node(self.store())
        self.assertEqual(server.statuses(2, "/token", headers=ALICE), [200, 429])
        (ban,) = self.rows("bans")
        self.assertIsNone(ban["client"])
        self.assertEqual(self.status("token", "--key", SECRET)["fingerprint"], ban["fingerprint"])
        self.assertIn("unbanned", self.run_command("unban", "--fingerprint", ban["fingerprint"]))
        self.assertFalse(server.call("peek", rule="token", key=SECRET).json["banned"])
        self.run_command("ban", "--fingerprint", ban["fingerprint"], "--for", "1d")
        self.assertGreater(self.rows("bans")[0]["remaining"], 86000)
        self.assertTrue(server.call("peek", rule="token", key=SECRET).json["banned"])
        self.assertIn(
            "not counted",
            self.run_command(
                "status", "--fingerprint", ban["fingerprint"], "--rule", "login", status=2
            ),
        )
        self.assertNotIn(SECRET, self.printed + server.log())

    def test_shadow_rules_are_apart(self):
        server = self.node(self.store())
        self.assertEqual(server.statuses(3, "/trial", "192.0.2.1"), [200] * 3)
        eventually(lambda: self.rows("top", "--shadow")[0]["refused"] == 2, "the count")
        self.assertEqual(self.json("top")["clients"], [])
        self.assertIn("WOULD REFUSE", self.run_command("top", "--rule", "trial"))
        server.await_log("would-refuse rule=trial client=192.0.2.1 ")

    def test_mistakes(self):
        self.node(self.store())
        for words, message in {
            "top --rule nope": 'there is no rule "nope"',
            "status --ip 192.0.2": "not an address",
            "status --key sk-typo --rule quota": "not in the customers file",
            "status --fingerprint 0123456789abcdef": "no rule has counted",
            "status --fingerprint abc": "16 hexadecimal digits",
            "status": "give an ip, a key or a fingerprint",
            "grant --key alice --plan gold --for 1h": "there is pro (rule quota)",
            "grant --key alice --plan pro": "a grant needs",
            "grant --key alice --plan pro --revoke": 'takes no "plan"',
            "ban --ip 192.0.2.1": 'a ban needs "for"',
            "bans --shadow": "not an option of bans",
        }.items():
            self.assertIn(message, self.run_command(*words.split(), status=2))
        self.assertNotIn("sk-typo", self.printed)


class InMemory(EveryStore, OnCallCase):
    def store(self):
        return "memory:"

    def test_hostile_text_stays_text(self):
        names = [b"\x1b[2J<b>", b"bad\xff\xc0", b"x" * 60_000, "\u009b\u2028é".encode()]
        self.write(
            "customers.csv",
            b"key,id,org,plan\n" + b"".join(b"k%d,%s,o,\n" % row for row in enumerate(names)),
        )
        server = self.node("memory:")
        for i in range(len(names)):
            server.statuses(4, "/v1/a", headers={"Authorization": f"Bearer k{i}"})
        eventually(lambda: len(self.rows("top")) == len(names), "all of them")
        shown = {row["client"] for row in self.rows("top")}
        self.assertEqual(shown, {r"\x1b[2J<b>", r"bad\xff\xc0", "x" * 79, r"\xc2\x9b\xe2\x80\xa8é"})
        self.run_command("top")
        self.run_command("grant", "--key", "k0", "--plan", "pro", "--for", "1h")
        server.await_log("granted")
        self.assertNotRegex(self.printed + server.log(), "[\x1b\x9b]")

    def test_totals_count_each_request_and_take_once(self):
        rules = "".join(f"- {{name: r{i}, limit: 25/h}}\n" for i in range(3))
        server = self.node("memory:", "rules:\n" + rules)
        self.assertEqual(server.statuses(27), [200] * 25 + [429] * 2)
        checks = [{"rule": rule, "ip": "192.0.2.1"} for rule in ("r0", "r1")]
        for route in ("/v1/peek", "/v1/take"):
            server.post(route, {"checks": checks})
        eventually(lambda: self.json("top")["rules"][0]["allowed"] == 26, "the counts")
        eventually(lambda: self.json("top")["requests"]["allowed"] >= 26, "the totals")
        self.assertIn("Requests in all: 26 allowed, 2 refused.", self.run_command("top"))
        cut = json.loads(fetch(server.api, "/v1/top?limit=1").text)
        self.assertEqual((len(cut["clients"]), cut["more"]), (1, 2))

    def test_a_shadow_rule_counts_what_another_refuses_first(self):
        rules = """rules:
          - {name: real, limit: 2/h}
          - {name: trial, limit: 4/h, shadow: true}
          - {name: held, limit: 4/h, wait: 1s, shadow: true}
          - {name: refunded, limit: 4/h, refund_on: 2xx, shadow: true}"""
        server = self.node("memory:", rules)
        self.assertEqual(server.statuses(10), [200] * 2 + [429] * 8)

        def all_counts():
            rows = self.json("top", "--shadow")["rules"]
            counts = {row["rule"]: (row["allowed"], row["refused"]) for row in rows}
            return all(sum(pair) == 10 for pair in counts.values()) and counts

        self.assertEqual(
            eventually(all_counts, "the counts"),
            {"trial": (4, 6), "held": (4, 6), "refunded": (10, 0)},
        )

    def test_a_rule_can_say_that_its_key_is_no_secret(self):
        rules = """
        customers: {file: customers.csv, by: bearer}
        rules:
          - {name: shown, key: var:user, show_key: true, limit: 0/h}
          - {name: hidden, key: var:user, limit: 0/h}"""
        server = self.node("memory:", rules)
        for rule, key in ("shown", "ann"), ("hidden", "ann"), ("shown", SECRET):
            server.call("take", rule=rule, key=key)
        eventually(lambda: len(self.rows("top")) == 3, "the clients")
        self.assertCountEqual(
            [(row["rule"], row["client"]) for row in self.rows("top")],
            [("shown", "ann"), ("hidden", None), ("shown", None)],
        )
        self.assertIn("show_key: true", self.run_command("top"))
        for key in "bearer", "header:authorization":
            path = self.write("bad.yaml", rules.replace("var:user", key))
            self.assertIn("is a credential", self.penstock("check", path, status=2).stderr)

    def test_a_server_that_is_away_or_has_a_token(self):
        self.where = ["--api", f"127.0.0.1:{free_port()}"]
        self.assertIn("Connection refused", self.run_command("top", status=2))
        env = os.environ | {"PENSTOCK_API_TOKEN": "t"}
        server = self.serve(RULES.replace("STORE", "memory:"), env=env)
        self.where = ["--api", f"localhost:{server.api}"]
        self.assertIn("PENSTOCK_API_TOKEN", self.run_command("bans", status=2))
        self.penstock("bans", *self.where, env=env)
        self.where = ["--api", str(server.port)]
        self.assertIn("is not the API", self.run_command("bans", status=2))
        self.where = ["--rules", server.rules_path]
        self.assertIn("use --api", self.run_command("bans", status=2))

    def test_every_form_of_address_goes_straight_to_the_server(self):
        port = self.node("memory:").api
        proxy = f"http://127.0.0.1:{free_port()}"
        env = os.environ | {"http_proxy": proxy, "ALL_PROXY": proxy, "no_proxy": "", "NO_PROXY": ""}
        for address in port, f":{port}", f"LocalHost:{port}", f"http://127.0.0.1:{port}/v1":
            self.penstock("bans", "--api", str(address), env=env)
        for address, cause in (
            (f"unix:{self.folder}/missing", "No such file or directory"),
            ("unix:", "write HOST:PORT"),
            ("localhost", "write HOST:PORT"),
            ("localhost:65536", "write HOST:PORT"),
        ):
            self.assertIn(cause, self.penstock("bans", "--api", address, status=2).stderr)

    def test_a_wrong_answer_on_a_unix_socket_is_named_and_no_redirect_is_followed(self):
        moved = f"Location: http://127.0.0.1:{self.node('memory:').api}/v1/bans"
        listener = self.enterContext(socket.socket(socket.AF_UNIX))
        listener.settimeout(30)
        listener.bind(str(self.folder / "api"))
        listener.listen()
        self.where = ["--api", f"unix:{self.folder}/api"]

        def reply(answer: str) -> None:
            with listener.accept()[0] as connection:
                connection.recv(65536)
                connection.sendall(answer.encode())

        for answer, cause in (
            ("", "it closed the connection"),
            ("-ERR unknown command\r\n", "it does not speak HTTP"),
            (f"HTTP/1.1 307 Moved\r\n{moved}\r\nContent-Length: 0\r\n\r\n", "is not the API"),
        ):
            threading.Thread(target=reply, args=[answer]).start()
            self.assertIn(cause, self.run_command("bans", status=2))

    def test_top_refreshes_on_a_terminal(self):
        server = self.node("memory:")
        leader, follower = pty.openpty()
        self.addCleanup(os.close, leader)
        self.start(server.process.args[0], "top", *self.where, stdout=follower)
        os.close(follower)
        self.assertIn(b"\x1b[H", os.read(leader, 65536))
        server.check("/flood", "192.0.2.9")
        eventually(lambda: b"192.0.2.9" in os.read(leader, 65536), "the client")
        server.stop()
        eventually(lambda: b"No figures" in os.read(leader, 65536), "the failure")


class SharedStore(EveryStore):
    def test_names_need_name_clients(self):
        server = self.node(self.store(), RULES.replace("name_clients: true", ""))
        server.statuses(3, "/login", "192.0.2.1")
        self.assertIsNone(self.rows("bans")[0]["client"])
        self.run_command("unban", "--ip", "192.0.2.1")
        self.run_command("grant", "--key", "alice", "--plan", "pro", "--for", "1h")
        self.assertIn("name_clients: true", self.run_command("top"))
        self.assertNotRegex(self.stored(), "192.0.2.1|alice")

    def test_a_grant_outlasts_a_restart_and_ends_by_itself(self):
        store = self.store()
        self.node(store).stop()
        self.run_command("grant", "--key", "alice", "--plan", "pro", "--for", "1h")
        self.penstock("take", *self.where, "--rule", "quota", "--key", "alice", "--cost", 50)
        server = self.node(store)
        self.assertEqual(server.check("/v1/a", headers=ALICE).status, 200)
        self.run_command("grant", "--key", "alice", "--plan", "pro", "--for", "1s")
        eventually(
            lambda: (
                server.check("/v1/a", headers=ALICE).status == 429
                and not self.json("grants")["grants"]
            ),
            "its end",
        )
        self.assertEqual(self.status("quota", "--key", "alice")["limits"][0]["limit"], "3/month")

    def test_one_flooder_among_many_behind_two_nginx(self):
        store = self.store()
        server = self.node(store)
        http = site(f"{REAL_IP} penstock {server.rules_path}; location /v1 {{ empty_gif; }}")
        first, second = self.nginx(http), self.nginx(http)
        flood(first.port, crowd(10_000, "203.0.113.7", 50), "X-Real-IP", connections=20)
        flood(second.port, crowd(10_000, "10.9.9.9", 10_000), "X-Real-IP", connections=20)
        eventually(lambda: self.json("top")["rules"][0]["refused"] == 20_000, "all refusals")
        (top,) = self.rows("top")
        self.assertEqual(top["client"], "203.0.113.7")
        self.assertIn("More clients were refused than the record", self.run_command("top"))
        self.assertTrue(top["at_least"] <= 200 <= top["refused"] < 400, top)
        self.assertEqual(
            server.metric('fleet_decisions_total{rule="flood",shadow="false",verdict="deny"}'),
            20_000,
        )
        self.assertEqual(server.statuses(4, "/v1/a", headers=ALICE)[-1], 429)
        self.run_command("grant", "--key", "alice", "--plan", "pro", "--for", "1h")
        for nginx in (first, second):
            eventually(
                lambda port=nginx.port: fetch(port, "/v1/a", headers=ALICE).status == 200,
                "the grant",
            )
        self.assertNotIn(SECRET, self.stored() + first.log() + self.printed)

    def test_the_old_commands_are_announced(self):
        server = self.node(self.store())
        who = ["--rule", "login", "--ip", "192.0.2.1"]
        self.assertEqual(self.run_command("ban", *who, "--for", "1h"), "")
        self.assertEqual(self.rows("bans")[0]["client"], "192.0.2.1")
        self.assertIn(
            "a longer ban",
            self.run_command("ban", "--ip", "192.0.2.1", "--for", "1h")
            and self.run_command("ban", "--ip", "192.0.2.1", "--for", "1s"),
        )
        self.run_command("reset", *who)
        self.assertIn(
            "in place of their key",
            self.run_command("reset", "--rule", "quota", "--key", SECRET, status=2),
        )
        server.await_log(r"banned rule=login .* for=1h by=hand(\n.*)*reset rule=login .* by=hand")


class InAFile(SharedStore, OnCallCase):
    def store(self):
        return f"file:{self.folder}/state?size=8MiB"

    def stored(self):
        return "".join(path.read_text("latin-1") for path in self.folder.glob("state.*"))

    def test_a_damaged_record_stops_no_decision(self):
        server = self.node(self.store())
        server.check("/flood", "192.0.2.1")
        self.rows("top")
        record = self.folder / "state.activity"
        os.truncate(record, record.stat().st_size - 30)
        self.assertFalse(self.json("top")["complete"])
        record.write_text("somebody else's file")
        eventually(
            lambda: server.check("/flood").status == 429 and "not being recorded" in server.log(),
            "the log",
        )
        self.assertIn("remove it", self.run_command("top", status=2))
        time.sleep(1.2)
        self.assertEqual(
            (server.log().count("not being recorded"), record.read_text()),
            (1, "somebody else's file"),
        )
        record.rename(self.folder / "aside")
        self.assertEqual(self.rows("top")[0]["client"], "127.0.0.1")

    def test_no_state_file_is_made_just_to_look(self):
        self.where = ["--rules", self.write("rules.yaml", RULES.replace("STORE", self.store()))]
        self.assertIn("does not exist", self.run_command("top", status=2))


class InRedis(SharedStore, OnCallCase):
    def store(self):
        self.server = self.redis()
        return f"{self.server.url}?{PATIENT}"

    def stored(self):
        keys = self.server("KEYS", "*")
        return str([keys, [self.server("LRANGE", key, 0, -1) for key in keys]])

    def test_a_cluster_and_local_first_nodes(self):
        _, url = self.cluster()
        server = self.node(f"{url}?sync=50ms&{PATIENT}")
        server.statuses(3, "/login", "192.0.2.1")
        server.statuses(2, "/v1/a", headers=ALICE)
        self.assertEqual(self.rows("bans")[0]["client"], "192.0.2.1")
        self.assertEqual(self.status("quota", "--key", "alice")["limits"][0]["remaining"], 1)

    def test_a_redis_that_restarts_from_an_older_snapshot(self):
        server = self.node(self.store())
        self.run_command("grant", "--key", "bob", "--plan", "pro", "--for", "1h")
        self.server("SAVE")
        self.run_command("grant", "--key", "bob", "--plan", "pro", "--for", "2h")
        server.await_log("for=2h")
        self.server.process.kill()
        self.server.process.wait()
        self.redis(port=self.server.port)
        self.run_command("grant", "--key", "alice", "--plan", "pro", "--for", "3h")
        server.await_log("client=alice .* for=3h")

    def test_an_acl_that_forbids_the_record(self):
        self.store()
        keys = [f"~penstock:1:{name}*" for name in ("{", "secrets", "marker", "acts", "call", "gr")]
        self.server("ACL", "SETUSER", "u", "on", ">p", *keys, "+@all")
        server = self.node(f"redis://u:p@127.0.0.1:{self.server.port}?{PATIENT}")
        self.assertEqual(server.statuses(3, "/login"), [200, 200, 429])
        server.await_log("activity is not being recorded: .*NOPERM")
        self.assertIn("NOPERM", self.run_command("top", status=2))
        self.assertIn("unbanned", self.run_command("unban", "--ip", "127.0.0.1"))
        self.assertEqual(server.log().count("being recorded"), 1)
        self.assertTrue(self.is_well(server))

    def test_nothing_is_reported_done_while_redis_is_away(self):
        server = self.node(self.store().replace(PATIENT, "timeout=100ms"))
        with frozen(self.server.process):
            server.check("/flood")
            self.assertEqual(server.metric("fleet_up"), 0)
        self.server.process.send_signal(signal.SIGKILL)
        self.server.process.wait()
        for where in (self.where, ["--api", str(server.api)]):
            self.where = where
            for words in ("top", "unban --ip 192.0.2.1", "grant --key alice --plan pro --for 1h"):
                self.assertIn("Redis", self.run_command(*words.split(), status=2))
