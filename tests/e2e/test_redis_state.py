"""What a node knows of Redis's state: its bans, its clock and the key secret."""

import os
import struct
import time

from fleet import PATIENT, FleetCase, judged_when_redis_is_prompt
from relay import Relay
from serving import eventually, fetch, frozen

LOGIN = "[{name: login, limit: 2/h ban 1d, key: 'query:k'}]"
HOUR_US = 3600 * 10**6


class Bans(FleetCase):
    @judged_when_redis_is_prompt
    def test_bans_that_a_node_has_seen_or_started_hold_while_redis_is_away(self):
        redis = self.redis()
        [other] = self.nodes(redis.url, LOGIN, 1)
        [server] = self.nodes(redis.url, LOGIN, 1)
        self.assertEqual(server.statuses(3, "/?k=started"), [200, 200, 429])
        server.call("ban", rule="login", key="by-hand", **{"for": "1d"})
        for key in ("seen", "lifted", "unseen"):
            other.call("ban", rule="login", key=key, **{"for": "1d"})
        for key in ("seen", "lifted"):
            self.assertEqual(server.check(f"/?k={key}").status, 429)
        other.call("reset", rule="login", key="lifted")
        self.assertFalse(server.call("peek", rule="login", key="lifted").json["banned"])
        server.call("ban", rule="login", key="ended", **{"for": "1ms"})

        with frozen(redis.process):
            for key in ("lifted", "unseen", "ended"):
                self.assertEqual(server.check(f"/?k={key}").status, 200, key)
            for key in ("started", "by-hand", "seen"):
                eventually(
                    lambda key=key: server.check(f"/?k={key}").headers["Penstock-Degraded"],
                    "the remembered refusal to end",
                )
                answer = server.check(f"/?k={key}")
                self.assertEqual(answer.status, 429, key)
                self.assertIn(int(answer.headers["Retry-After"]), range(86300, 86401))
            server.call("reset", rule="login", key="seen")
            self.assertEqual(server.statuses(3, "/?k=seen"), [200, 200, 429])


class Clock(FleetCase):
    def move_ahead(self, redis, by_us):
        """Rewrites every state as a clock that was this fast would have written it."""
        for key in redis.records():
            if redis("TYPE", key) == "string":
                record = bytearray(redis("GET", key).encode("latin-1"))
                struct.pack_into("<d", record, 18, struct.unpack_from("<d", record, 18)[0] + by_us)
                redis("SET", key, bytes(record), "PX", by_us // 1000)

    @judged_when_redis_is_prompt
    def test_use_from_a_clock_that_was_an_hour_fast_does_not_refuse_for_an_hour(self):
        redis = self.redis()
        store = ["--store", redis.url]
        for algorithm in ("token-bucket", "fixed-window", "sliding-log", "sliding-counter"):
            self.penstock("take", f"1/s {algorithm}", *store)
            self.penstock("take", f"1/366d {algorithm}", *store)
            self.move_ahead(redis, HOUR_US)
            self.penstock("take", f"1/s {algorithm}", *store)
            self.penstock("take", f"1/366d {algorithm}", *store, status=1)
            redis("FLUSHALL")
        self.penstock("take", "1/s burst 5000", *store)
        self.move_ahead(redis, HOUR_US)
        self.penstock("take", "1/s burst 5000", *store)
        self.penstock("take", "1/s burst 5000", "--cost", 4999, *store)

    @judged_when_redis_is_prompt
    def test_a_wrong_clock_in_redis_shows_in_health(self):
        redis = self.redis()
        for hours, words in ((1, "3600 s ahead of"), (-1, "3600 s behind")):
            relay = self.enterContext(Relay(redis.port))

            def shift_time(reply, hours=hours):
                head, marker, numbers = reply.partition(b"*1\r\n$56\r\n")
                wrong = struct.pack("<d", time.time_ns() // 1000 + hours * HOUR_US)
                return head + marker + wrong + numbers[8:] if marker else reply

            relay.alter = shift_time
            [server] = self.nodes(relay.url, LOGIN, 1)
            server.check("/?k=a")
            self.assertIn(words, fetch(server.api, "/healthz").text)


def with_secret(secret):
    return os.environ | {"PENSTOCK_KEY_SECRET": secret}


class KeySecret(FleetCase):
    def serve_with(self, url, secret):
        return self.serve(f"store: '{url}?{PATIENT}'\nrules: {LOGIN}", env=with_secret(secret))

    def ban(self, server, secret, status=0):
        words = ["--rules", server.rules_path, "--rule", "login", "--key", "k", "--for", "1h"]
        return self.penstock("ban", *words, env=with_secret(secret), status=status).stderr

    def test_a_command_needs_the_servers_secret(self):
        for url in (self.redis().url, self.cluster()[1]):
            server = self.serve_with(url, "s3cret")
            self.assertIn("PENSTOCK_KEY_SECRET is not set here", self.ban(server, "", 2))
            self.assertIn("PENSTOCK_KEY_SECRET differs", self.ban(server, "other", 2))
            self.ban(server, "s3cret")
            self.assertEqual([server.check("/?k=k").status, self.is_well(server)], [429, True])
        self.assertIn("has none", self.ban(self.serve_with(self.redis().url, ""), "s3cret", 2))

    def test_servers_report_a_difference_and_the_secret_can_be_changed(self):
        redis = self.redis()
        old, new = (self.serve_with(redis.url, secret) for secret in ("old", "new"))
        for server in (old, new):
            server.await_log("PENSTOCK_KEY_SECRET differs .*cause=misconfigured")
            self.assertEqual(server.statuses(3, "/?k=a"), [200, 200, 429])
        old.stop()
        new.stop()
        [key] = redis("KEYS", "*secrets*")
        self.assertIn(redis("TTL", key), range(86300, 86401))
        entries = [entry.split(":") for entry in redis("GET", key).split()]
        redis("SET", key, " ".join(f"{name}:{int(seen) - 10}" for name, seen in entries))
        new = self.serve_with(redis.url, "new")
        self.assertTrue(self.is_well(new))
        self.ban(new, "old", 2)
        self.ban(new, "new")

    def test_deleting_the_key_that_the_error_names_frees_commands(self):
        redis = self.redis()
        server = self.serve_with(redis.url, "old")
        server.stop()
        self.assertEqual(redis("DEL", self.ban(server, "new", 2).split()[-1]), 1)
        self.ban(server, "new")
