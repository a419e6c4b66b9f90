"""Whom an operator's command reaches, when customers are mistyped or share a key."""

import os
import pty
import select

from test_on_call import CUSTOMERS, RULES, SECRET, OnCallCase


class Customers:
    def test_a_mistyped_customer_is_no_client(self):
        rules = RULES + (
            "  - {name: user, match: {path: /user}, key: header:X-User, limit: 5/h,"
            " overrides: [{name: pro, keys: [listed], limit: 9/h}]}"
        )
        server = self.node(self.store(), rules)
        grant = "grant --plan pro --for 1h"
        for words in "status", "unban", "reset", "ban --for 1h", grant:
            for rule in [], ["--rule", "quota"]:
                error = self.run_command(*words.split(), "--key", "alicia", *rule, status=2)
                self.assertIn("no such customer", error)
        answer = server.post("/v1/grant", {"key": "alicia", "plan": "pro", "for": "1h"})
        self.assertEqual((answer.status, answer.json["detail"][:16]), (400, "no such customer"))
        self.assertEqual(self.json("grants")["actions"], [])
        for key, message in ("sk-typo", "no such customer"), ("alice", "give the rule's own key"):
            self.assertIn(
                message, self.run_command("status", "--rule", "token", "--key", key, status=2)
            )

        server.check("/user", headers={"X-User": "seen"})
        self.json(*grant.split(), "--key", "granted", "--rule", "user")
        self.json("ban", "--for", "1h", "--key", "banned", "--rule", "user")
        for key, expected in {
            "seen": ["user"],
            "listed": ["user"],
            "granted": ["user"],
            "banned": ["user"],
            "alice": ["quota", "team", "user"],
            SECRET: ["quota", "team", "token", "user"],
            "192.0.2.1": ["flood", "login", "trial"],
        }.items():
            rows = self.json("status", "--key", key)["rules"]
            self.assertEqual([row["rule"] for row in rows], expected, key)

    def test_a_ban_on_a_shared_key_says_whom_it_shuts_out_and_asks(self):
        self.write("customers.csv", CUSTOMERS + "k3,eve,solo,\nk4,eve,acme,\nk5,eve,acme,\n")
        site_rule = "  - {name: site, match: {path: /site}, key: global, limit: 9/h}"
        server = self.node(self.store(), RULES + site_rule)
        leader, follower = pty.openpty()
        self.addCleanup(os.close, leader)
        self.addCleanup(os.close, follower)

        def ban_at_terminal(answer, *words):
            words = ["ban", *self.where, "--for", "1h", *words]
            process, _ = self.start(server.process.args[0], *words, stdin=follower, stderr=follower)
            shown = b""
            while answer and b"[y/N]" not in shown:
                self.assertTrue(select.select([leader], [], [], 5)[0], "it does not ask")
                shown += os.read(leader, 4096)
            os.write(leader, answer)
            return process.wait(20), shown.decode()

        for who, whom, path in (
            (["--key", "acme"], "all 3 customers", "/v1/a"),
            (["--key", "acme", "--rule", "team"], "all 3 customers", "/v1/a"),
            (["--rule", "site"], "all clients", "/site"),
        ):
            for answer, exit_status, status in (b"\n", 2, 200), (b"y\n", 0, 429):
                exited, shown = ban_at_terminal(answer, *who)
                self.assertIn(f"shuts out {whom}", shown)
                checked = server.check(path, headers={"Authorization": "Bearer sk-other"})
                self.assertEqual((exited, checked.status), (exit_status, status))
            self.run_command("unban", *who)
            self.assertIn(whom, self.penstock("ban", *self.where, *who, "--for", "1h").stderr)
            self.assertEqual(ban_at_terminal(b"", *who, "--yes")[0], 0)
            self.run_command("unban", *who)
        for key in "alice", "solo":
            self.assertEqual(ban_at_terminal(b"", "--key", key)[0], 0)
        self.assertEqual(self.status("team", "--key", "bob")["shared"], {"customers": 3})

    def test_an_id_of_16_digits_is_the_customer(self):
        self.write("customers.csv", CUSTOMERS + "k3,1234567890123456,solo,pro\n")
        self.node(self.store())
        status = self.status("quota", "--key", "1234567890123456")
        self.assertEqual((status["client"], status["plan"]), ("1234567890123456", "pro"))


class ThroughTheApi(Customers, OnCallCase):
    def store(self):
        return "memory:"


class ThroughTheStore(Customers, OnCallCase):
    def store(self):
        return f"file:{self.folder}/state?size=8MiB"
