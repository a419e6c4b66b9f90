"""`limit: auto` in every middleware. A cap whose min is its max makes the order of events certain."""

import contextlib
import os
import re
import signal
import time

from fleet import PATIENT
from hosts import Host
from serving import connect, eventually


def one_slot(wait="50s", others="", limits=""):
    rule = f"name: backend, limit: [auto min 1 max 1{limits}], wait: {wait}"
    return f"unless: {{path: /free}}\nrules: [{{{rule}}}, {others}]"


class AutoHost(Host):
    def begin_request(self, path, method="GET", rules=None, **headers):
        connection = self.enterContext(contextlib.closing(connect(self.port)))
        connection.request(
            method, path, headers=headers | {"X-Rules": str(rules or self.default_rules)}
        )
        return connection

    def metric(self, name, rules=None):
        text = self.get("/metrics", rules).text
        return float(re.search(rf"^penstock_auto_{name}\S* (\S+)", text, re.M)[1])

    def await_metric(self, name, value, rules=None):
        eventually(lambda: self.metric(name, rules) == value, f"{name} to be {value}")

    def fill(self, rules=None, method="GET", **headers):
        """Starts a request that stays in its handler until its `mark` is removed."""
        mark = self.folder / f"mark-{next(self.serial)}"
        connection = self.begin_request("/wait", method, rules, **headers, **{"X-Mark": str(mark)})
        connection.mark = mark
        connection.pid = int(eventually(lambda: mark.exists() and mark.read_text(), "the handler"))
        return connection

    def let_go(self, connection):
        connection.mark.unlink()
        self.assertEqual(connection.getresponse().status, 200)

    def queue(self, path="/", rules=None, **headers):
        queued = self.metric("queued", rules)
        connection = self.begin_request(path, rules=rules, **headers)
        self.await_metric("queued", queued + 1, rules)
        return connection


class Auto(AutoHost):
    upload_paths = ("/upload",)
    reads_bodies_first = False

    def test_under_auto(self):
        self.launch()
        for name in dir(self):
            if name.startswith("check_auto_"):
                with self.subTest(name):
                    getattr(self, name)()

    def check_auto_a_request_waits_for_the_slot_unless_its_client_leaves(self):
        rules = self.rules_file(one_slot(limits=", 2/h"))
        first = self.fill(rules)
        self.queue("/", rules).close()
        self.await_metric("queued", 0, rules)
        second = self.queue("/", rules)
        self.let_go(first)
        self.assertEqual((second.getresponse().status, self.get("/", rules).status), (200, 429))

    def check_auto_a_request_that_is_shed_spends_nothing_further_out(self):
        outer = self.rules_file("rules: [{name: site, limit: 3/h}, {name: all, limit: auto}]")
        both = f"{outer},{self.rules_file(one_slot('20ms'))}"
        first = self.fill(both)
        for _ in range(4):
            shed = self.get("/", both)
            self.assertEqual((shed.status, shed.headers["Penstock-Rule"]), (503, "backend"))
            self.assertIn(shed.headers["Retry-After"], list("12345"))
        self.assertEqual(self.metric("in_flight", outer), 1)
        self.let_go(first)
        statuses = [self.get("/", both, Status=status).status for status in (503, 200, 200)]
        self.assertEqual(statuses, [503, 200, 429])

    def check_auto_a_request_that_meets_the_rules_twice_takes_one_slot(self):
        rules = self.rules_file(one_slot("20ms"))
        self.assertEqual(self.get("/", f"{rules},{rules}").status, 200)

    def check_auto_a_stream_or_a_failure_holds_no_slot(self):
        rules = self.rules_file(one_slot())
        with self.sent("/stream", rules) as stream:
            self.assertEqual(stream.recv(12), b"HTTP/1.1 200")
            self.assertEqual(self.metric("in_flight", rules), 0)
            self.assertEqual([self.get(path, rules).status for path in ("/fail", "/")], [500, 200])

    def check_auto_a_slow_upload_holds_no_slot(self):
        rules = self.rules_file(one_slot())
        headers = {"Content-Length": "4", "Content-Type": "application/octet-stream"}
        for path in self.upload_paths:
            first = self.fill(rules)
            upload = self.queue(path, rules, method="POST", **headers)
            self.let_go(first)
            upload.send(b"ab")
            self.assertEqual(self.get("/", rules).status, 200)
            self.await_metric("in_flight", 0, rules)
            upload.send(b"cd")
            self.assertEqual(upload.getresponse().read(), b"abcd")

    def check_auto_a_handler_has_its_slot_unless_it_waits_for_the_body(self):
        rules = self.rules_file(one_slot("50ms"))
        mark = self.folder / "after-the-body"
        headers = {"Content-Length": "2", "Content-Type": "text/plain", "X-Mark": str(mark)}
        request = self.begin_request("/wait", "POST", rules, **headers)
        if self.reads_bodies_first:
            time.sleep(0.05)
            request.send(b"ab")
        eventually(mark.exists, "the handler")
        self.assertEqual((self.get("/", rules).status, self.metric("in_flight", rules)), (503, 1))
        mark.unlink()

    def check_auto_a_reload_can_bring_it_and_keeps_its_queue(self):
        rules = self.rules_file("watch: true\nrules: []")
        self.assertEqual(self.get("/", rules).status, 200)
        rules.write_text(f"watch: true\n{one_slot()}")
        eventually(lambda: "auto_queued{" in self.get("/metrics", rules).text, "the reload")
        first, second = self.fill(rules), self.queue("/", rules)
        rules.write_text(f"watch: true\n{one_slot(others='{name: added, limit: 9/h}')}")
        eventually(lambda: '"added"' in self.get("/metrics", rules).text, "the reload")
        third = self.queue("/", rules)
        self.let_go(first)
        self.assertEqual([each.getresponse().status for each in (second, third)], [200, 200])

    def test_servers_that_start_apart_share_a_queue_and_outlive_each_other(self):
        """The first has several workers, if it can, each of which has loaded the rules itself."""
        self.launch(workers=min(self.workers, 2))
        first_port, first = self.port, self.process
        self.launch()
        second_port, held = self.port, []
        for store in ("", f"store: '{self.redis().url}?{PATIENT}'\n"):
            rules = self.rules_file(store + one_slot())
            self.port = first_port
            holder = self.fill(rules)
            self.port = second_port
            waiting = self.queue("/", rules)
            self.let_go(holder)
            self.assertEqual(waiting.getresponse().status, 200)
            self.port = first_port
            holder = self.fill(rules)
            self.port = second_port
            held.append((holder.pid, self.queue("/", rules)))
        for pid in {pid for pid, _ in held}:
            os.kill(pid, signal.SIGKILL)
            if pid == first.pid:
                self.ended += (first,)
                first.wait(20)
        self.assertEqual([waiting.getresponse().status for _, waiting in held], [200, 200])
        if len({pid for pid, _ in held}) == 2:  # A server that has lost both its workers may exit.
            self.ended += (first,)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(first.pid, signal.SIGKILL)
            first.wait(20)

    def test_workers_share_one_cap(self):
        self.launch(one_slot("10ms"), min(self.workers, 2))
        self.fill()
        self.assertEqual(self.statuses_of_all_workers(40), {503: 40})
