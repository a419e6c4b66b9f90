"""Local-first mode: what a node admits reaches Redis, whatever happens to Redis meanwhile."""

import os
import time
from unittest import mock

from fleet import PATIENT, FleetCase, judged_when_redis_is_prompt
from serving import eventually, fetch, frozen
from support import BUILD
from test_haproxy import HaproxyCase

LIMITS = ["10/366d", "10/366d fixed-window", "10/366d sliding-counter"]
RULES = (
    f"[{', '.join(f'{{name: r{i}, limit: {text}, key: caller}}' for i, text in enumerate(LIMITS))}]"
)


def remaining(server, key="k"):
    return [server.call("peek", rule=f"r{i}", key=key).json["remaining"] for i in range(3)]


def take(server, key="k", cost=1):
    checks = [{"rule": f"r{i}", "key": key, "cost": cost} for i in range(3)]
    return server.post("/v1/take", {"checks": checks})


class LocalFirst(FleetCase):
    clock_shifts = ()

    def member(self):
        library, shift_ms = BUILD / "tests/libshifted-clock.so", next(self.clock_shifts)
        shifted = {"LD_PRELOAD": str(library), "CLOCK_SHIFT_MS": str(shift_ms)}
        with mock.patch.dict(os.environ, shifted):
            return super().member()

    def test_the_model_and_the_capacity(self):
        env = os.environ | {"TEST_IN_REDIS": self.redis().url}
        done = self.command(BUILD / "tests/test_redis_local_first", env=env)
        self.assertIn("PASSED", done.stderr)

    def test_a_token_that_is_sent_late_is_sent_whole(self):
        redis = self.redis()
        [node] = self.nodes(f"{redis.url}?sync=10ms&timeout=100ms", RULES, 1)
        [exact] = self.nodes(redis.url, RULES, 1)
        for left in (9, 8):
            with frozen(redis.process):
                self.assertTrue(node.call("refund", rule="r0", key="other").json["degraded"])
                self.assertEqual(take(node).status, 200)
                time.sleep(0.4)  # past three intervals and timeouts
            eventually(lambda left=left: remaining(exact) == [left] * 3, "the sync")

    @judged_when_redis_is_prompt
    def test_use_that_never_arrived_is_sent_again(self):
        redis = self.redis()
        [node] = self.nodes(f"{redis.url}?sync=20ms", RULES, 1)
        self.end(redis.process)
        self.assertEqual(take(node, cost=6).status, 200)
        eventually(lambda: take(node, "other").json["degraded"], "a failed sync")
        self.redis(port=redis.port)
        [exact] = self.nodes(redis.url, RULES, 1)
        eventually(lambda: remaining(exact) == [4] * 3, "the sync")

    @judged_when_redis_is_prompt
    def test_use_that_redis_refused_is_sent_again_and_counted_once(self):
        redis = self.redis()
        [node] = self.nodes(f"{redis.url}?sync=20ms", RULES, 1)
        redis("CONFIG", "SET", "maxmemory", 1)
        self.assertEqual(take(node, cost=6).status, 200)
        eventually(lambda: take(node, "other").json["degraded"], "a failed sync")
        redis("CONFIG", "SET", "maxmemory", 0)
        [exact] = self.nodes(redis.url, RULES, 1)
        eventually(lambda: remaining(exact) == [4] * 3, "the sync")
        node.stop()
        self.assertEqual(remaining(exact), [4] * 3)

    def test_a_cluster_whose_clocks_differ(self):
        self.clock_shifts = iter([0, 20, -30_000])
        members, url = self.cluster()
        seconds = [int(member("TIME")[0]) for member in members]
        self.assertGreater(seconds[0] - seconds[2], 20)
        one, two = self.nodes(f"{url}?sync=5ms&{PATIENT}", RULES)
        keys = [f"k{i}" for i in range(30)]
        for _ in range(5):
            self.assertEqual({take(node, key).status for key in keys for node in (one, two)}, {200})
        for node in (one, two):
            eventually(lambda n=node: all(remaining(n, k) == [0] * 3 for k in keys), "the total")
            self.assertFalse(any(take(node, key).json["banned"] for key in keys))


class OneNodeDown(HaproxyCase):
    def test_refunds_reach_the_other_nodes(self):
        members, url = self.cluster()
        for member in members:
            member("CONFIG", "SET", "cluster-require-full-coverage", "no")
        rules = "[{name: r, limit: 10/366d, key: 'query:k', refund_on: [2xx]}]"
        node = self.serve(f"store: '{url}?sync=10ms&{PATIENT}'\nrules: {rules}")
        port, _ = self.proxy("haproxy", node)
        [exact] = self.nodes(f"{url}?{PATIENT}", rules, 1)
        keys = [f"k{i}" for i in range(40)]

        def peek(server, key):
            return server.call("peek", rule="r", key=key).json

        for key in keys:
            peek(node, key)
        self.end(members[1].process)
        eventually(lambda: any(peek(node, key)["degraded"] for key in keys), "the outage")
        healthy = [key for key in keys if not peek(exact, key)["degraded"]]
        self.assertTrue(0 < len(healthy) < len(keys))

        # The charge of 3 follows the refund, so 7 is left once both have arrived.
        for key in healthy:
            self.assertEqual(fetch(port, f"/?k={key}").status, 200)
            node.call("charge", rule="r", key=key, cost=3)
        eventually(lambda: {peek(exact, key)["remaining"] for key in healthy} == {7}, "the refunds")
        self.assertEqual([key for key in keys if not peek(node, key)["degraded"]], healthy)
