"""Posting events to a webhook."""

import json
import os
import threading

import webhooks
from fleet import PATIENT
from nginx_host import NginxCase
from serving import eventually, fetch, free_port
from support import ROOT
from webhooks import DAY, SECRET, Receiver, alert

RULES = "name_clients: true\nrules: [{name: login, limit: 1/h ban 15min}]\n"
VERIFY = """
const { Webhook } = require("standardwebhooks");
const { body, headers } = JSON.parse(process.argv[2]);
console.log(new Webhook(process.argv[1]).verify(body, headers).client);
"""


class Webhook(NginxCase):
    store = "file:state"

    def use_redis(self):
        redis = self.redis()
        self.store = f"{redis.url}?{PATIENT}"
        return redis

    def rules(self, url):
        return f"store: {self.store}\nwebhook: {url}\n{RULES}"

    def poster(self, url, secret=SECRET):
        env = os.environ | {"PENSTOCK_WEBHOOK_SECRET": secret, "no_proxy": "*"}
        return self.serve(self.rules(url), env=env)

    def ban(self, rules_path, number):
        self.penstock("ban", "--rules", rules_path, "--ip", f"192.0.2.{number}", "--for", "1h")

    def await_clients(self, receiver, count):
        eventually(lambda: len(receiver.accepted) >= count, f"{count} events")
        return [event["client"] for event in receiver.accepted]

    def await_problem(self, server, words):
        def is_shown():
            response = fetch(server.api, "/healthz")
            self.assertEqual(response.status, 200)
            health = json.loads(response.text)
            return health.get("causes") == ["webhook"] and words in health["detail"]

        eventually(is_shown, words)
        self.assertEqual(server.metric("webhook_problem"), 1)
        server.await_log(f"webhook degraded: .*{words}")

    def test_the_official_library_verifies_a_post(self):
        modules = ROOT / "build/npm/node_modules"
        if not (modules / "standardwebhooks").exists():
            (self.fail if os.environ.get("CI") else self.skipTest)("run tools/need-npm")
        webhooks.write_alerts(self.use_redis(), alert(1, 'Zoë "Ltd"'))
        receiver = Receiver(self)
        server = self.poster(receiver.url)
        self.await_clients(receiver, 1)
        (post,) = receiver.posts
        node, env = self.program("node"), os.environ | {"NODE_PATH": str(modules)}
        done = self.command(node, "-e", VERIFY, SECRET, json.dumps(post), env=env)
        self.assertEqual(done.stdout, 'Zoë "Ltd"\n')
        done = self.command(node, "-e", VERIFY, "whsec_AAAA", json.dumps(post), env=env, status=1)
        self.assertIn("No matching signature", done.stderr)
        printed = self.penstock("events", "--rules", server.rules_path).stdout
        self.assertEqual(printed, post["body"] + "\n")
        self.assertEqual(post["headers"]["webhook-id"], json.loads(printed)["id"])

    def test_alerts_go_first_and_a_rejected_one_holds_nothing_back(self):
        redis = self.use_redis()
        receiver = Receiver(self, lambda event: 422 if event["client"] == "bad" else 200)
        self.ban(self.write("rules.yaml", self.rules(receiver.url)), 1)
        old = [alert(4, "late", age=3 * DAY), alert(5, "before", 3 * DAY, has_webhook=False)]
        webhooks.write_alerts(redis, alert(1, "bad"), alert(2, "a"), alert(3, "b"), *old)
        server = self.poster(receiver.url)
        self.assertEqual(sorted(self.await_clients(receiver, 4)), ["192.0.2.1", "a", "b", "late"])
        self.assertIn("usage.threshold", receiver.posts[0]["body"])
        self.await_problem(server, "answered 422")
        receiver.answer = lambda event: 200
        self.assertEqual(self.await_clients(receiver, 5)[4:], ["bad"])
        server.await_log("webhook recovered")

    def test_retries_outlast_restarts_and_follow_no_redirect(self):
        server = self.poster(f"http://user:hidden@127.0.0.1:{free_port()}/hidden")
        self.assertEqual(server.statuses(2, client="192.0.2.1"), [200, 429])
        self.await_problem(server, "cannot post")
        self.assertNotIn("hidden", server.log() + self.penstock("check", server.rules_path).stdout)
        server.stop()
        receiver = Receiver(self, lambda event: 307)
        server = self.poster(receiver.url)
        self.await_problem(server, "no redirect")
        receiver.answer = lambda event: 200
        self.await_clients(receiver, 1)
        server.stop()
        self.ban(self.poster(receiver.url).rules_path, 2)
        self.assertEqual(self.await_clients(receiver, 2), ["192.0.2.1", "192.0.2.2"])
        self.assertEqual({post["path"] for post in receiver.posts}, {"/hook"})

    def test_an_event_is_given_up_a_day_after_it_first_failed(self):
        failures = webhooks.first_failure(1, DAY + 5), webhooks.first_failure(2, DAY - 600)
        webhooks.write_alerts(self.use_redis(), alert(1, "a"), alert(2, "b"), *failures)
        receiver = Receiver(self, lambda event: 500)
        server = self.poster(receiver.url)
        server.await_log("gave up on event evt_0000000000000001")
        self.await_problem(server, "answered 500")
        server.stop()
        receiver.answer = lambda event: 200
        self.ban(self.poster(receiver.url).rules_path, 1)
        self.assertEqual(sorted(self.await_clients(receiver, 2)), ["192.0.2.1", "b"])

    def test_a_post_that_hangs_delays_no_decision_and_no_other_event(self):
        released = threading.Event()

        def answer(event):
            if event["client"] == "192.0.2.1":
                released.wait(60)
            return 200

        receiver = Receiver(self, answer)
        self.addCleanup(released.set)
        server = self.poster(receiver.url)
        self.ban(server.rules_path, 1)
        eventually(lambda: receiver.posts, "the first post")
        self.assertEqual(server.statuses(2, client="192.0.2.2"), [200, 429])
        self.assertEqual(self.await_clients(receiver, 1), ["192.0.2.2"])
        released.set()

    def test_bans_are_posted_without_the_record_of_activity(self):
        receiver = Receiver(self)
        self.store += "\nrecord_activity: false"
        self.assertEqual(self.poster(receiver.url).statuses(2, client="192.0.2.1"), [200, 429])
        self.assertEqual(self.await_clients(receiver, 1), ["192.0.2.1"])

    def test_three_servers_post_each_event_once(self):
        receiver = Receiver(self)
        servers = [self.poster(receiver.url) for _ in range(3)]
        for number, server in enumerate(servers):
            self.ban(server.rules_path, number)
            self.await_clients(receiver, number + 1)
            server.stop()
        self.assertEqual(self.await_clients(receiver, 3), [f"192.0.2.{n}" for n in range(3)])

    def test_nothing_is_posted_without_a_secret(self):
        receiver = Receiver(self)
        for secret, cause in (("", "not set"), ("whsec_not base64!", "not Base64")):
            server = self.poster(receiver.url, secret)
            self.ban(server.rules_path, len(secret))
            self.await_problem(server, cause)
            server.stop()
        self.assertEqual(receiver.posts, [])

    def test_nginx_tells_when_nobody_posts(self):
        webhooks.write_notice(self.use_redis(), age=61)
        metrics = "location /metrics { penstock_metrics; }"
        nginx = self.nginx_with_rules(self.rules("http://127.0.0.1:9/"), metrics, workers=1)
        nginx.await_log("webhook degraded: .*nobody to post it")
        self.assertIn("\npenstock_webhook_problem 1\n", nginx.get("/metrics").text)

    def test_a_wrong_url_is_an_error_that_does_not_quote_it(self):
        for url in ("ftp://u:hidden@127.0.0.1/", "127.0.0.1/hidden", "http://", "http://a/hid den"):
            path = self.write("rules.yaml", self.rules(url))
            error = self.penstock("check", path, status=2).stderr
            self.assertIn("rules.yaml:2: webhook needs a URL", error)
            self.assertNotIn("hid", error)
