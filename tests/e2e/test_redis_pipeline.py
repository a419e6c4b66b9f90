"""A Redis that is distant or busy, but answers."""

import time
from concurrent.futures import ThreadPoolExecutor

from fleet import PATIENT, FleetCase
from relay import Relay
from serving import eventually, fetch

RULES = "[{name: r, limit: 3/h, key: caller}]"
GROUP_REPLY_BYTES = 64 * 56


class Pipeline(FleetCase):
    def behind_relay(self, query):
        redis = self.redis()
        relay = self.enterContext(Relay(redis.port))
        return redis, relay, self.nodes(f"{relay.url}?{query}", RULES, 1)[0]

    def take_groups(self, server, count):
        """Takes this many of the largest groups at once, and says which were degraded."""

        def take(group):
            checks = [{"rule": "r", "key": f"{group}-{i}"} for i in range(64)]
            return server.post("/v1/take", {"checks": checks}).json["degraded"]

        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(take, range(count)))

    def test_a_decision_is_sent_before_earlier_ones_are_answered(self):
        redis, relay, server = self.behind_relay(PATIENT)
        relay.is_open.clear()
        with ThreadPoolExecutor(3) as pool:
            answers = []
            for key in "abc":
                answers.append(pool.submit(server.call, "take", rule="r", key=key))
                eventually(lambda: len(redis.records()) == len(answers), "the next round", 2)
            self.assertFalse(any(answer.done() for answer in answers))
            relay.is_open.set()
        self.assertEqual(
            [(a.result().json["remaining"], a.result().json["degraded"]) for a in answers],
            [(2, False)] * 3,
        )

    def test_less_is_sent_at_once_while_redis_is_slow(self):
        redis, relay, server = self.behind_relay("timeout=1200ms")
        for key in range(100):
            server.call("take", rule="r", key=str(key))
        relay.is_open.clear()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(self.take_groups, server, 4)
            eventually(lambda: len(redis.records()) == 100 + 4 * 64, "four groups at once", 1)
            relay.is_open.set()
        relay.delay = 0.32
        for _ in range(3):
            server.call("peek", rule="r", key="k")
        start = time.monotonic()
        self.assertEqual(self.take_groups(server, 2), [False] * 2)
        self.assertGreater(time.monotonic() - start, 2 * relay.delay)

    def test_a_queued_decision_outlasts_the_timeout_while_redis_answers(self):
        _, relay, server = self.behind_relay("timeout=300ms")
        relay.bytes_per_second = GROUP_REPLY_BYTES * 30
        self.assertEqual(self.take_groups(server, 14), [False] * 14)
        self.assertTrue(self.is_well(server))

    def test_it_waits_a_second_at_most_and_health_says_why(self):
        _, relay, server = self.behind_relay("timeout=500ms")
        relay.bytes_per_second = GROUP_REPLY_BYTES * 10
        degraded = self.take_groups(server, 30)
        self.assertEqual(set(degraded), {True, False})
        self.assertEqual(server.metric("store_degraded_decisions_total"), sum(degraded))
        eventually(lambda: not self.is_well(server), "health to show it", 3)
        self.assertIn("did not answer in time", fetch(server.api, "/healthz").text)
        server.await_log("Redis at .*: it did not answer in time")
