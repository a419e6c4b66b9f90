"""More keys for CL.THROTTLE than a server may put into Redis."""

import test_resp
from test_resp import THROTTLE


class Flood(test_resp.RespCase):
    def test_keys_past_the_bound_are_limited_in_memory(self):
        redis, bound = self.redis(), 1 << 20
        call = self.open(None, "--store", f"{redis.url}?timeout=20s")
        self.assertEqual(call(THROTTLE, "early", 0, 1, 86400)[0], 0)
        for start in range(0, 1_200_000, 5000):
            replies = call.pipeline([(THROTTLE, start + n, 0, 1, 86400) for n in range(5000)])
            self.assertEqual({reply[0] for reply in replies}, {0})
        self.assertLess(0.9 * bound, redis("DBSIZE"))
        self.assertLess(redis("DBSIZE"), bound + 100)
        self.assertEqual(self.causes(), ["throttle"])
        self.assertEqual(call(THROTTLE, "early", 0, 1, 86400)[0], 1)
        replies = call.pipeline([(THROTTLE, start + n, 0, 1, 86400) for n in range(5000)])
        self.assertEqual({reply[0] for reply in replies}, {1})
