"""The Redis protocol: CL.THROTTLE on every store, PENSTOCK.TAKE, and the connection's commands."""

import json
import os
import socket
import threading

from fleet import FleetCase
from resp import Client, Error, encode, port_of
from serving import eventually, fetch, frozen

RULES = """
rules:
  - name: emails
    key: caller
    limit: [3/h, 10/d]
    overrides: {name: staff, keys: root, limit: unlimited}
  - {name: clients, limit: 1/h ban 1d}
  - {name: trial, key: caller, limit: 1/h, shadow: true}
  - {name: all, key: global, limit: 1/h, match: {path: /all}}
  - {name: jobs, key: caller, limit: 1 concurrent}
"""
THROTTLE, TAKE = "CL.THROTTLE", "PENSTOCK.TAKE"
TOKEN = os.environ | {"PENSTOCK_API_TOKEN": "secret"}


class RespCase(FleetCase):
    def open(self, rules, *flags, **options):
        self.server = self.serve(rules, "--resp", "127.0.0.1:0", *flags, **options)
        return self.client()

    def client(self):
        client = Client(port_of(self.server, "resp"))
        self.addCleanup(client.close)
        return client

    def assert_error(self, reply, pattern):
        self.assertIsInstance(reply, Error)
        self.assertRegex(reply, pattern)

    def causes(self):
        return json.loads(fetch(self.server.api, "/healthz").text).get("causes", [])


class OnEveryStore:
    def assert_figures(self, reply, expected):
        """Up to a minute may have passed since the key's first call."""
        self.assertEqual(reply[:3], expected[:3])
        for got, most in zip(reply[3:], expected[3:], strict=True):
            self.assertTrue(got == most or 0 < most - 60 <= got < most, (reply, expected))

    def test_replies_are_those_of_redis_cell(self):
        call = self.open(RULES, *self.store())
        hour = 3600
        for quantity, expected in [
            (6, [1, 5, 5, -1, 0]),
            (0, [0, 5, 5, -1, 0]),
            (1, [0, 5, 4, -1, hour]),
            (0, [0, 5, 4, -1, hour]),
            (2, [0, 5, 2, -1, 3 * hour]),
            (5, [1, 5, 2, 3 * hour, 3 * hour]),
            (6, [1, 5, 2, -1, 3 * hour]),
            (2**63 - 1, [1, 5, 2, -1, 3 * hour]),
            (2, [0, 5, 0, -1, 5 * hour]),
            (1, [1, 5, 0, hour, 5 * hour]),
            (0, [0, 5, 0, -1, 5 * hour]),
            (-2, [0, 5, 2, -1, 3 * hour]),
        ]:
            self.assert_figures(call(THROTTLE, "key", 4, 1, hour, quantity), expected)
        self.assertEqual(call(THROTTLE, "user123", 15, 30, 60), [0, 16, 15, -1, 2])
        self.assertEqual(call(THROTTLE, "closed", -1, 1, 1), [1, 0, 0, -1, 0])
        self.assertEqual(call(THROTTLE, "bytes", 10**9, 10**9, 86400, 10**9)[:3], [0, 10**9 + 1, 1])
        for count, period, seconds in [(2, 3, 2), (1000, 1001, 2), (2000, 2001, 1), (2000, 1, 0)]:
            self.assertEqual(call(THROTTLE, "new", 9, count, period), [0, 10, 9, -1, seconds])
        self.assertEqual(call(THROTTLE, "key", 9, 2, hour, 0)[:3], [0, 10, 7])
        self.assertEqual(self.server.metric('throttle_calls_total{result="refused"}'), 6)

    def test_a_long_pipeline_is_answered_in_order(self):
        call = self.open("rules: [{name: r, key: caller, limit: 1/d burst 9000}]", *self.store())
        key, rounds = "k" * 250, range(3000)
        group = [(THROTTLE, key, 8999, 1, 86400), (TAKE, "r", key), ("NOPE",)]
        sent = b"".join(encode(*words) for n in rounds for words in [*group, ("ECHO", n)])
        self.assertGreater(len(sent), 1 << 20)

        def send():
            call.socket.sendall(sent)
            call.socket.shutdown(socket.SHUT_WR)

        sender = threading.Thread(target=send)
        sender.start()
        for n in rounds:
            self.assertEqual(call.read()[:3], [0, 9000, 8999 - n])
            self.assertEqual(call.read()[:3], [0, 9000, 8999 - n])
            self.assertIsInstance(call.read(), Error)
            self.assertEqual(call.read(), str(n))
        sender.join()
        self.assertEqual(call.stream.read(), b"")

    def test_multi(self):
        call, once = self.open(RULES, *self.store()), (THROTTLE, "key", 0, 1, 60)
        replies = call.pipeline([("MULTI",), once, ("NOPE",), ("EXEC",), ("EXEC",)])
        self.assert_error(replies[3], "^EXECABORT")
        self.assert_error(replies[4], "without MULTI")
        replies = call.pipeline([("MULTI",), once, ("ECHO", "x" * 65500), ("EXEC",)])
        self.assert_error(replies[3], "^EXECABORT")
        replies = call.pipeline([("MULTI",), once, *[("PING",)] * 1000, ("EXEC",)])
        self.assert_error(replies[-1], "^EXECABORT")
        self.assertEqual(call.pipeline([("MULTI",), once, ("DISCARD",)]), ["OK", "QUEUED", "OK"])
        replies = call.pipeline(
            [("MULTI",), once, ("PING",), (TAKE, "all", ""), ("EXEC",), ["QUIT"]]
        )
        self.assertEqual(replies[4:], [[[0, 1, 0, -1, 60], "PONG", [0, 1, 0, -1, 3600]], "OK"])
        self.assertEqual(call.stream.read(), b"")


class InMemory(OnEveryStore, RespCase):
    def store(self):
        return ["--store", "memory:"]

    def test_a_flood_of_keys_leaves_the_rules_counts(self):
        call = self.open(RULES, "--store", "memory:?size=256KiB")
        takes = [(TAKE, "emails", n) for n in range(2000)]
        call.pipeline(takes)
        for start in range(0, 20_000, 2000):
            call.pipeline([(THROTTLE, start + n, 0, 1, 3600) for n in range(2000)])
        self.assertEqual({reply[2] for reply in call.pipeline(takes)}, {1})
        self.server.await_log("warning: in the store of CL.THROTTLE")

    def test_a_flood_of_limits_leaves_the_rules_and_the_limits_in_use(self):
        call = self.open(RULES, *self.store())
        self.assertEqual(call(THROTTLE, "key", 1, 1, 60)[2], 1)
        replies = []
        for start in range(100, 20_100, 2000):
            replies += call.pipeline([(THROTTLE, "k", 0, 1, start + n) for n in range(2000)])
        self.assertEqual(sum(not isinstance(reply, Error) for reply in replies), 4095)
        self.assert_error(replies[-1], "as many different limits")
        self.assertEqual(self.causes(), ["throttle"])
        self.assertEqual(self.client()(THROTTLE, "key", 1, 1, 60)[:3], [0, 2, 0])
        self.server.reload(RULES + "  - {name: new, key: caller, limit: 7/h}")
        self.assertEqual(call(TAKE, "new", "key")[:3], [0, 7, 6])


class InTheDefaultStore(OnEveryStore, RespCase):
    def store(self):
        return []

    def test_counts_outlast_a_restart(self):
        for limited in (0, 1):
            self.assertEqual(self.open("name: a" + RULES)(THROTTLE, "key", 0, 1, 3600)[0], limited)
            self.server.stop()
        self.assertTrue((self.state / "default-a.state.throttle").exists())

    def test_memory_stands_in_for_a_file_that_cannot_be_used(self):
        (self.state / "default-a.state.throttle").mkdir(parents=True)
        self.assertEqual(self.open("name: a" + RULES)(THROTTLE, "key", 0, 1, 3600)[0], 0)
        self.assertIn("CL.THROTTLE counts in memory", self.server.log())


class InRedis(OnEveryStore, RespCase):
    def store(self):
        self.peer = self.redis()
        return ["--store", f"{self.peer.url}?timeout=20s"]

    def test_servers_share_the_counts_and_wait_for_redis_without_blocking(self):
        flags = [*self.store(), "--threads", "1"]
        self.assertEqual(self.open(None, *flags)(THROTTLE, "key", 1, 1, 3600)[:3], [0, 2, 1])
        call, leaving = self.open(None, *flags), self.client()
        with frozen(self.peer.process):
            call.socket.sendall(encode(THROTTLE, "key", 1, 1, 3600) + encode("PING"))
            leaving.socket.sendall(encode(THROTTLE, "other", 1, 1, 3600))
            leaving.close()
            self.assertEqual(self.client()("PING"), "PONG")
        self.assertEqual([call.read()[:3], call.read()], [[0, 2, 0], "PONG"])

    def test_on_error_decides_while_redis_is_away(self):
        redis = self.redis()
        local = self.open(None, "--store", redis.url)
        failing = self.open(None, "--store", f"{redis.url}?on_error=fail")
        self.end(redis.process)
        self.assertEqual([local(THROTTLE, "key", 0, 1, 3600)[0] for _ in range(2)], [0, 1])
        self.assert_error(failing(THROTTLE, "key", 0, 1, 3600), "^ERR .*store")


class Take(RespCase):
    def test_it_counts_as_the_api_does(self):
        call = self.open(RULES)
        self.assertEqual(call(TAKE, "emails", "ann", 2), [0, 3, 1, -1, 2400])
        self.assertEqual(self.server.call("take", rule="emails", key="ann").json["remaining"], 0)
        refusal = call(TAKE, "emails", "ann")
        self.assertEqual(refusal[:3], [1, 3, 0])
        self.assertAlmostEqual(refusal[3], 1200, delta=60)
        self.assertEqual(call(TAKE, "emails", "bob", 4), [1, 3, 3, -1, 0])
        self.assertEqual(call(TAKE, "emails", "root"), [0, -1, -1, -1, 0])
        self.assertEqual([call(TAKE, "trial", "ann")[0] for _ in range(2)], [0, 0])
        self.assertEqual(call(TAKE, "clients", "2001:db8::1")[0], 0)
        self.assertEqual(call(TAKE, "clients", "2001:db8::2")[:4], [1, 1, 0, 86400])

    def test_a_mistake_gets_an_error_and_spends_nothing(self):
        call = self.open(RULES)
        for words, pattern in [
            ((TAKE, "no\r\n+OK", "k"), "there is no rule"),
            ((TAKE, "emails", "k", "-1"), "a cost is a number"),
            ((TAKE, "jobs", "k"), "has a cap"),
            ((TAKE, "emails"), "use penstock.take rule key"),
            ((THROTTLE, "k", 1, 1), "use cl.throttle key max_burst"),
            ((THROTTLE, "k", "1.5", 1, 1), 'max_burst is "1.5"; use a whole number'),
            ((THROTTLE, "k", 1, 0, 1), "count is"),
            ((THROTTLE, "k", 1, 1, 0), "period is"),
            ((THROTTLE, "k", 1, 1, 1, 2**64), "quantity is"),
            ((THROTTLE, "k", 10**11, 1, 86400), "100 years"),
            (("GET", "k"), 'unknown command "GET"'),
        ]:
            self.assert_error(call(*words), pattern)
        self.assertEqual(self.server.call("take", rule="jobs", key="k").status, 200)


class Connections(RespCase):
    def test_what_clients_send_when_they_connect(self):
        call = self.open(None)
        self.assertEqual(call("HELLO")[4:6], ["proto", 2])
        self.assertEqual(call("CONFIG", "GET", "save"), [])
        self.assertIsNone(call("client", "getname"))
        self.assert_error(call("HELLO", 4), "^NOPROTO")
        self.assert_error(call("AUTH", "x"), "without any password")
        self.assertEqual(call("HELLO", 3, "SETNAME", "app")["id"], call("CLIENT", "ID"))
        self.assertEqual(call("CLIENT", "GETNAME"), "app")
        self.assertEqual(call("CLIENT", "SETINFO", "lib-name", "x"), "OK")
        self.assertEqual(call("COMMAND", "DOCS"), {})
        self.assertEqual(len(call("COMMAND")), call("COMMAND", "COUNT"))
        described = ["cl.throttle", -5, ["write"], 1, 1, 1]
        self.assertEqual(call("COMMAND", "INFO", THROTTLE, "get"), [described, None])
        self.assertIn("\r\nloading:0\r\n", call("INFO"))
        self.assert_error(call("SELECT", 16), "out of range")
        for command, limited in [(("PING",), 0), (("SELECT", 1), 0), (("RESET",), 1)]:
            call(*command)
            self.assertEqual(call(THROTTLE, b"\0\xff", 0, 1, 3600)[0], limited)
        call.socket.sendall(b"\r\nping\r\ncl.throttle typed 1 1 1\n")
        self.assertEqual([call.read(), call.read()], ["PONG", [0, 2, 1, -1, 1]])

    def test_the_token(self):
        call = self.open(RULES, env=TOKEN)
        for words in [("PING",), ("HELLO", 3), (TAKE, "all", ""), (THROTTLE, "k", 0, 1, 1)]:
            self.assert_error(call(*words), "^NOAUTH")
        for words in [("AUTH", ""), ("AUTH", "secretsecret"), ("HELLO", 3, "AUTH", "secret", "x")]:
            self.assert_error(call(*words), "^WRONGPASS")
        self.assert_error(call("MULTI"), "^NOAUTH")
        self.assertEqual(call("AUTH", "secret"), "OK")
        self.assertEqual(call(TAKE, "all", "")[0], 0)
        call("RESET")
        self.assert_error(call("PING"), "^NOAUTH")
        self.assertEqual(call("HELLO", 3, "AUTH", "default", "secret")["proto"], 3)
        self.assertEqual(call("PING"), "PONG")

    def test_other_machines_need_a_token(self):
        done = self.penstock("serve", "--resp", ":0", "--listen", "0", "--api", "0", status=2)
        self.assertIn("set PENSTOCK_API_TOKEN", done.stderr)

    def test_what_is_no_command_ends_the_connection_and_runs_nothing(self):
        call = self.open(None)
        body = b"\r\nHost: localhost\r\n\r\nCL.THROTTLE k 0 1 60\r\n" + encode(
            THROTTLE, "k", 0, 1, 60
        )
        for sent, pattern in [
            (b"POST / HTTP/1.1" + body, "not HTTP"),
            (b"PING / HTTP/1.1" + body, "not HTTP"),
            (b"POST /" + b"x" * 70_000 + b" HTTP/1.1" + body, "64 KiB"),
            (b"EHLO x" + body, "unknown command"),
            (b"\x16\x03\x01", "not a command"),
            (b"*65", "64 words"),
            (b"*1\r\n$99999", "64 KiB"),
            (b"*1\r\n$-1\r\n", "a length is a number"),
            (b"*1\r\n:1\r\n", "bulk strings"),
            (b"*1\r\n$1\r\nxy", "CRLF"),
        ]:
            client = self.client()
            client.socket.sendall(sent)
            self.assert_error(client.read(), pattern)
            self.assertEqual(client.stream.read(), b"")
        self.assertEqual(call(THROTTLE, "k", 0, 1, 60)[0], 0)

    def test_only_a_client_with_the_token_may_stay_idle(self):
        call = self.open("idle_timeout: 300ms\nrequest_timeout: 300ms" + RULES, env=TOKEN)
        call("AUTH", "secret")
        stranger, slow = self.client(), self.client()
        slow.socket.sendall(b"*2\r\n")
        self.assert_error(slow.read(), "in time")
        self.assertEqual(stranger.stream.read(), b"")
        eventually(lambda: self.server.metric("connections") == 2, "the others to close")
        self.assertEqual(call("PING"), "PONG")
