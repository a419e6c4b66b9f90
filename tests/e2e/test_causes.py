"""A refusal or a failure says its cause, in the answer, the log and health."""

import json
import re
import signal
import time
import unittest
from pathlib import Path

from fleet import PATIENT, FleetCase
from serving import eventually, fetch, free_port
from support import SANITIZED


class Refusals(FleetCase):
    def test_a_cost_above_the_capacity(self):
        server = self.serve("rules: [{name: r, limit: 3/h, cost: 4}]")
        server.check()
        server.await_log(r"refused rule=r .* cause=cost-above-capacity")
        answer = server.call("take", rule="r", key="192.0.2.1").json
        self.assertIn("it costs 4, and the limit allows at most 3", answer["detail"])
        done = self.penstock(
            "take", "--store", f"file:{self.folder}/s", "--cost", 4, "3/h", status=1
        )
        self.assertIn("capacity", done.stderr)

    def test_a_store_that_has_failed(self):
        store = f"redis://127.0.0.1:{free_port()}"
        for url, rule in ((store, ", on_error: deny"), (store + "?on_error=deny", "")):
            server = self.serve(f"store: '{url}'\nrules: [{{name: r, limit: 3/h{rule}}}]")
            self.assertIn("store has failed", json.loads(server.check().text)["detail"])
            server.await_log(r"refused rule=r .* cause=store-failed")
            answer = server.call("take", rule="r", key="192.0.2.1").json
            self.assertIn("store has failed", answer["detail"])

    def test_a_store_without_a_path(self):
        rules = self.write("rules.yaml", "store: file:state\nrules: [{name: r, limit: 3/h}]")
        for url in ("file", "file:", "file?size=1MiB", "f"):
            done = self.penstock("top", "--rules", rules, "--store", url, status=2)
            self.assertRegex(done.stderr, f'store "{re.escape(url)}".*file:')
        self.write("rules.yaml", "store: file\nrules: [{name: r, limit: 3/h}]")
        self.assertIn('store "file"', self.penstock("check", rules, status=2).stderr)

    def test_a_charge_goes_to_the_window_of_its_take(self):
        redis = f"{self.redis().url}?{PATIENT}"
        for store in ("memory:", redis, redis + "&sync=10ms&prefix=first"):
            rule = "{name: r, key: caller, limit: 1000/month}"
            server = self.serve(f"store: '{store}'\nrules: [{rule}]")
            taken = server.call("take", rule="r", key="k").json["checks"][0]["time"]
            server.call("charge", rule="r", key="k", cost=100, time=taken)
            server.call("charge", rule="r", key="k", cost=500, time=f"{time.time() - 86400 * 40}")
            self.assertEqual(server.call("take", rule="r", key="k").json["remaining"], 898, store)


class Reloads(FleetCase):
    RULES = """
        customers: {file: customers.csv, by: bearer}
        rules: [{name: r, key: "customer:id", if_missing: deny, limit: 9/h}]
    """

    def export(self, count):
        self.write("customers.csv", "key,id\n" + "".join(f"k{n},c{n}\n" for n in range(count)))

    def health(self, server):
        return json.loads(fetch(server.api, "/healthz").text)

    def test_an_export_without_rows_leaves_the_customers_in_force(self):
        self.export(3)
        server = self.serve(self.RULES)
        self.export(0)
        server.reload(self.RULES)
        self.assertEqual(server.check(headers={"Authorization": "Bearer k1"}).status, 200)
        health = self.health(server)
        self.assertEqual((health["status"], health["causes"]), ("degraded", ["reload_failed"]))
        self.assertIn("no customers, where there were 3", health["detail"])
        self.export(2)
        server.reload(self.RULES)
        server.await_log("reloaded .* customers=2 customers_before=3")
        self.assertEqual(self.health(server), {"status": "ok"})

    @unittest.skipIf(SANITIZED, "the sanitizers keep freed memory")
    def test_memory_returns_to_one_table(self):
        def resident_kib():
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            return int(re.search(r"RssAnon:\s+(\d+)", status)[1])

        self.export(300_000)
        server = self.serve(self.RULES)
        at_first = resident_kib()
        for reloads in range(1, 13):
            server.process.send_signal(signal.SIGHUP)
            server.await_metric('reloads_total{result="ok"}', reloads)
        eventually(lambda: resident_kib() < 1.25 * at_first, "the memory to be given back", 5)
