"""The frameworks in real servers: the shared scenarios, and operators' commands on routes' rules."""

import json
from collections import Counter

import framework_hosts as hosts
from fleet import FleetCase
from hosts import Host, Middleware
from scenarios import Scenarios
from serving import eventually, fetch


class InMemory(Host):
    """soak_python_frameworks.py plays them on the other stores, with the rest of hosts.py."""

    abilities = Middleware.abilities - {"repeated-headers"}
    begin, play, play_all = Middleware.begin, Scenarios.play, Scenarios.play_all
    send_until_right, check = Scenarios.send_until_right, Scenarios.check
    test_scenarios = Scenarios.test_in_memory


class Flask(hosts.InGunicorn, InMemory, FleetCase):
    app = "flask"


class Django(hosts.InGunicorn, InMemory, FleetCase):
    app = "django"


class FastApi(hosts.InUvicorn, InMemory, FleetCase):
    app = "fastapi"
    abilities = Middleware.abilities


class Shop(Host, FleetCase):
    def words(self, port, workers):
        flags = ["--bind", f"127.0.0.1:{port}", "--workers", workers]
        return [self.program("gunicorn"), *flags, "shop:app"]

    def log_in(self, user):
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        return fetch(self.port, "/login", "POST", form, f"user={user}".encode()).status

    def operate(self, command, *words):
        return self.penstock(command, "--app", "shop", *words).stdout

    def test_workers_share_the_apps_store_and_operators_find_it(self):
        self.launch(workers=2)
        self.statuses_of_all_workers(0)
        items = Counter(self.get(f"/items/{number}").status for number in range(30))
        self.assertEqual(items, {200: 20, 429: 10})
        self.assertEqual([self.log_in("ann") for _ in range(6)], [200] * 5 + [429])
        self.assertEqual([self.get("/search").status for _ in range(2)], [200, 429])

        def allowed():
            rules = json.loads(self.operate("top", "--json"))["rules"]
            return {rule["rule"]: rule["allowed"] for rule in rules}

        expected = {"GET:/items/<int:number>": 20, "POST:/login": 5, "search": 1}
        eventually(lambda: allowed() == expected, "the record", 10)
        self.assertRegex(self.operate("status", "--ip", "127.0.0.1"), "GET:/items/<int:number> ")
        ann = "--rule", "POST:/login", "--key", "127.0.0.1", "--key", "ann"
        self.assertIn("banned", self.operate("status", *ann))
        eventually(lambda: "POST:/login" in self.operate("bans"), "the ban", 10)
        self.penstock("peek", "--app", "shop", *ann, status=1)
        bob = "--app", "shop", *ann[:-1], "bob"
        self.penstock("peek", *bob, "--cost", 5)
        self.penstock("take", *bob, "--cost", 4)
        self.assertEqual([self.log_in("bob") for _ in range(2)], [200, 429])
        unknown = self.penstock("take", "--app", "shop", "--rule", "GET:/none", status=2).stderr
        self.assertIn('has no rule "GET:/none"; a route\'s is known once', unknown)
        self.operate("unban", *ann)
        self.assertNotIn("banned", self.operate("status", *ann))
        self.operate("reset", *ann)
        self.assertEqual(self.log_in("ann"), 200)
        self.operate("reset", "--rule", "search", "--ip", "127.0.0.1")
        self.assertEqual(self.get("/search").status, 200)
        self.operate("reset", "--all", "--yes")
        self.assertEqual(self.get("/items/1").status, 200)
