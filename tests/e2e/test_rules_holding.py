"""Rules with `wait` on a Redis that does not answer."""

from fleet import FleetCase
from serving import eventually, frozen


class SilentRedis(FleetCase):
    def test_a_take_that_timed_out_is_not_repeated(self):
        redis = self.redis()
        for policy, status in (("fail", 503), ("deny", 429)):
            with self.subTest(policy):
                [server] = self.nodes(
                    f"{redis.url}?on_error={policy}&timeout=300ms&prefix={policy}",
                    "[{name: r, limit: 9/day, key: global, wait: 100ms}]",
                    1,
                )
                self.assertEqual(server.check().status, 200)
                with frozen(redis.process):
                    self.assertEqual(server.check().status, status)
                    self.assertEqual(server.metric("store_degraded_decisions_total"), 1)

                def remaining(server=server):
                    answer = server.call("peek", rule="r", cost=0).json
                    return answer.get("degraded") is False and answer["remaining"]

                self.assertIn(eventually(remaining, "Redis"), (7, 8))

    def test_the_fallback_still_bans(self):
        redis = self.redis()
        [server] = self.nodes(redis.url, "[{name: r, limit: 1/day ban 1h, wait: 100ms}]", 1)
        with frozen(redis.process):
            self.assertEqual(server.statuses(2), [200, 429])
            self.assertTrue(server.call("peek", rule="r", key="127.0.0.1").json["banned"])
