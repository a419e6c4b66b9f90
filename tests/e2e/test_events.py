"""The log of events, and `penstock events`."""

import json
import re
from collections import Counter

import webhooks
from fleet import PATIENT
from nginx_host import NginxCase
from redis_counts import ACL
from serving import eventually, frozen
from support import PENSTOCK

RULES = "rules: [{name: login, limit: 1/h ban 15min}]\n"


class EventsCase(NginxCase):
    def events(self, rules_path, *flags):
        printed = self.penstock("events", "--rules", rules_path, *flags).stdout
        return [json.loads(line) for line in printed.splitlines()]

    def await_bans(self, rules_path, count):
        def all_of_them():
            events = self.events(rules_path)
            return sum(event.get("count", 1) for event in events) >= count and events

        return eventually(all_of_them, f"{count} bans")

    def ban(self, host, *numbers):
        get = getattr(host, "check", None) or host.get
        for number in numbers:
            get(client=f"192.0.2.{number}")
            self.assertEqual(get(client=f"192.0.2.{number}").status, 429)


class InAFile(EventsCase):
    def store(self):
        return "store: file:state\n"

    def test_following_and_resuming(self):
        server = self.serve(self.store() + "name_clients: true\n" + RULES)
        path = server.rules_path
        self.assertEqual(self.events(path), [])
        _, output = self.start(PENSTOCK, "events", "--rules", path, "--follow")
        self.ban(server, 1, 2)
        self.await_bans(path, 2)
        self.penstock("ban", "--rules", path, "--ip", "192.0.2.3", "--for", "1h")
        events = self.events(path)
        self.assertEqual(
            [(event["type"], event["rule"], event["client"]) for event in events],
            [("ban.started", "login", f"192.0.2.{number}") for number in (1, 2, 3)],
        )
        self.assertEqual(list(events[0]), ["id", "time", "type", "rule", "client", "until"])
        self.assertEqual(self.events(path, "--after", events[0]["id"]), events[1:])
        self.assertEqual(self.events(path, "--after", events[2]["id"]), [])
        eventually(lambda: output.read_text().count("\n") == 3, "the follower")
        self.assertEqual([json.loads(line) for line in output.read_text().splitlines()], events)
        for unknown in ("evt_0000000000000001", "7"):
            done = self.penstock("events", "--rules", path, "--after", unknown, status=2)
            self.assertEqual(done.stdout, "")
            self.assertIn(unknown, done.stderr)


class InRedis(InAFile):
    def store(self):
        self.server = self.redis()
        self.server("ACL", "SETUSER", "u", "on", ">p", *ACL.split())
        return f"store: redis://u:p@127.0.0.1:{self.server.port}?{PATIENT}\n"

    def test_an_outage_loses_and_repeats_nothing_and_the_log_has_no_expiry(self):
        server = self.serve(self.store().replace(PATIENT, "timeout=100ms") + RULES)
        with frozen(self.server.process):
            self.ban(server, 1, 2)
            server.await_log("store degraded")
        self.assertEqual(
            [event["client"] for event in self.await_bans(server.rules_path, 2)], [None] * 2
        )
        self.assertEqual(self.server("PTTL", webhooks.key_of("eventlog")), -1)

    def test_an_alert_that_was_raised_twice_is_printed_once(self):
        path = self.write("rules.yaml", self.store() + RULES)
        webhooks.write_alerts(self.server, *(webhooks.alert(n, f"=é{n}") for n in (1, 2, 1)))
        first, second = self.events(path)
        wanted = {"client": "=é1", "threshold": "80%", "used": 40.5, "limit": 50, "unit": "USD"}
        self.assertEqual({name: first[name] for name in wanted}, wanted)
        self.assertEqual(self.events(path, "--after", "evt_0000000000000001"), [second])


class Elsewhere(EventsCase):
    def most_events_in_a_second(self):
        """Those for one ban, and those with a count."""
        nginx = self.nginx_with_rules(RULES)
        self.ban(nginx, *range(150))
        events = self.await_bans(nginx.folder / "rules.yaml", 150)
        self.assertEqual(sum(event.get("count", 1) for event in events), 150)
        self.assertEqual({event["client"] for event in events}, {None})
        singles = Counter(event["time"] for event in events if "count" not in event)
        counted = Counter(event["time"] for event in events if "count" in event)
        return max(singles.values()), max(counted.values(), default=0)

    def test_four_workers_share_ten_bans_a_second_and_name_nobody(self):
        """On a busy machine a worker may log a second late, and then has ten of its own."""
        self.assertIn((10, 1), (self.most_events_in_a_second() for _ in range(4)))

    def test_damage_costs_only_the_events_that_it_hits(self):
        path = self.write("rules.yaml", "store: file:state\nname_clients: true\n" + RULES)
        for number in range(3):
            self.penstock("ban", "--rules", path, "--ip", f"192.0.2.{number}", "--for", "1h")
        log = self.folder / "state.eventlog"
        log.write_bytes(log.read_bytes().replace(b"192.0.2.1", b"192.0.2.9"))
        done = self.penstock("events", "--rules", path)
        self.assertEqual(re.findall(r"192\.0\.2\.(\d)", done.stdout), ["0", "2"])
        self.assertIn("damaged", done.stderr)

    def test_a_ban_that_a_script_starts(self):
        path = self.write("rules.yaml", "store: file:state\nname_clients: true\n" + RULES)
        for status in (0, 1, 1):
            self.penstock(
                "take", "--rules", path, "--rule", "login", "--key", "192.0.2.1", status=status
            )
        self.assertEqual([event["client"] for event in self.events(path)], ["192.0.2.1"])

    def test_wrong_calls(self):
        self.assertIn("--rules", self.penstock("events", status=2).stderr)
        path = self.write("rules.yaml", 'store: "memory:"\n' + RULES)
        self.assertIn("memory:", self.penstock("events", "--rules", path, status=2).stderr)
