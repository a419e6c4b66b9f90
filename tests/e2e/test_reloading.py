"""Reloads that are slow, large, or follow many others."""

import os
import signal

from fleet import PATIENT, FleetCase


def many_rules(store, count, limit):
    rules = (f"  - {{name: r{i}, limit: {limit}, match: {{path: /{i}}}}}\n" for i in range(count))
    return f"store: '{store}'\nrules:\n{''.join(rules)}"


def renamed_rules(generation, count=10):
    rules = (
        f"  - {{name: g{generation}r{i}, limit: 2/d, match: {{path: /{i}}}}}\n"
        for i in range(count)
    )
    return f"store: file:state?size=1MiB\nrules:\n{''.join(rules)}"


class Reloading(FleetCase):
    def assert_reloads(self, server, rules):
        server.reload(rules)
        self.assertNotIn("reload failed", server.log())

    def test_new_connections_are_served_while_the_rules_are_being_read(self):
        server = self.serve("rules: [{name: r, limit: 1/h}]")
        server.rules_path.unlink()
        os.mkfifo(server.rules_path)
        server.process.send_signal(signal.SIGHUP)
        with server.rules_path.open("w") as rules:
            self.assertEqual(server.statuses(2), [200, 429])
            rules.write("rules: [{name: r, limit: 2/h}]")
        server.await_log("reloaded")
        self.assertEqual(server.statuses(2), [200, 429])

    def test_the_counts_of_the_most_rules_can_all_change(self):
        for store in ("memory:", "file:state", f"{self.redis().url}?{PATIENT}"):
            with self.subTest(store):
                server = self.serve(many_rules(store, 10_000, "2/d"))
                self.assertEqual(server.statuses(3, "/9999"), [200, 200, 429])
                self.assert_reloads(server, many_rules(store, 10_000, "3/d"))
                self.assertEqual(server.statuses(2, "/9999"), [200, 429])
                self.assert_reloads(server, many_rules(store, 10_000, "5/d"))
                self.assertEqual(server.statuses(3, "/9999"), [200, 200, 429])

    def test_old_rules_give_way_to_new_ones_but_their_bans_stay(self):
        server = self.serve(renamed_rules(0))
        server.call("ban", rule="g0r0", key="192.0.2.1", **{"for": "1d"})
        for generation in range(1, 41):
            self.assertEqual([server.check(f"/{i}").status for i in range(10)], [200] * 10)
            self.assert_reloads(server, renamed_rules(generation))
        self.assertGreater(server.metric("store_evictions_total"), 0)
        server.stop()

        server = self.serve(renamed_rules(41, count=250))
        self.assertEqual(server.statuses(3, "/249"), [200, 200, 429])
        self.assert_reloads(server, renamed_rules(0))
        self.assertTrue(server.call("peek", rule="g0r0", key="192.0.2.1").json["banned"])
