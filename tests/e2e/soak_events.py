"""What takes a minute of real time to show of events."""

import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

from backend import Backend
from nginx_host import NginxCase
from relay import Relay
from serving import eventually, frozen
from webhooks import SECRET, Receiver


class Events(NginxCase):
    def test_four_workers_log_one_overload(self):
        proxy = f"location / {{ proxy_pass {Backend(self).url}; }}"
        nginx = self.nginx_with_rules("rules: [{name: backend, limit: auto}]", proxy)
        is_over = False

        def client():
            while not is_over:
                nginx.get("/work")
                time.sleep(0.2)

        def types():
            printed = self.penstock("events", "--rules", nginx.folder / "rules.yaml").stdout
            return [json.loads(line)["type"] for line in printed.splitlines()]

        def has_recovered():
            nginx.get("/work")
            return "recovered rule=backend" in nginx.log()

        with ThreadPoolExecutor(100) as pool:
            list(pool.map(lambda _: nginx.statuses(25, "/work"), range(3)))
            for _ in range(100):
                pool.submit(client)
            try:
                eventually(lambda: "limiting rule=backend" in nginx.log(), "a cap", 60)
            finally:
                is_over = True
        eventually(has_recovered, "its end", 120)
        eventually(lambda: len(types()) >= 2, "two events")
        self.assertEqual(types(), ["overload.started", "overload.ended"])

    def test_an_idle_nginx_tells_after_a_minute_that_nobody_posts(self):
        relay, receiver = self.enterContext(Relay(self.redis().port)), Receiver(self)
        rules = f"store: {relay.url}\nwebhook: {receiver.url}\n"
        rules += "rules: [{name: login, limit: 1/h ban 15min}]"
        nginx = self.nginx_with_rules(rules, workers=1)
        self.assertEqual(nginx.statuses(2, "/index.html"), [200, 429])
        start, sent = time.monotonic(), []
        time.sleep(5)
        with frozen(nginx.process):  # whose own heartbeats would be counted too
            relay.alter_request = lambda data: (
                sent.extend(re.findall(rb"\*\d+\r\n\$", data)) or data
            )
            eventually(lambda: "nobody to post it" in nginx.log(), "the problem", 90)
        waited = time.monotonic() - start
        self.assertGreater(waited, 60)
        self.assertLessEqual(len(sent), waited - 5 + 1)
        self.serve(rules, env=os.environ | {"PENSTOCK_WEBHOOK_SECRET": SECRET, "no_proxy": "*"})
        nginx.await_log("webhook recovered")
        self.assertEqual([event["type"] for event in receiver.accepted], ["ban.started"])

    def test_a_second_server_takes_over_from_one_that_is_killed(self):
        receiver = Receiver(self, lambda event: 503)
        rules = f"store: file:state\nwebhook: {receiver.url}\n"
        rules += "rules: [{name: login, limit: 1/h ban 15min}]"
        env = os.environ | {"PENSTOCK_WEBHOOK_SECRET": SECRET, "no_proxy": "*"}
        first = self.serve(rules, env=env)
        self.assertEqual(first.statuses(2), [200, 429])
        first.await_log("webhook degraded")
        second = self.serve(rules, env=env)
        second.await_log("webhook degraded: .*503")
        first.kill()
        receiver.answer = lambda event: 200
        second.await_log("webhook recovered")
        eventually(lambda: receiver.accepted, "the event")
        self.assertEqual(len({post["body"] for post in receiver.posts}), 1)
