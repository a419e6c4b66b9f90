"""What /healthz, the metrics and the log say while decisions are not what the rules promise."""

import json

from fleet import FleetCase
from serving import eventually, fetch, frozen, read_to_end

CAUSES = ["unavailable", "misconfigured", "damaged", "full", "wrong_clock"]


class Health(FleetCase):
    def assert_causes(self, server, causes):
        def health():
            return json.loads(fetch(server.api, "/healthz").text)

        eventually(lambda: health().get("causes", []) == causes, f"the causes to be {causes}")
        self.assertEqual(health()["status"], "degraded" if causes else "ok")
        self.assertEqual(server.metric("store_up"), not causes)
        self.assertEqual(
            [c for c in CAUSES if server.metric(f'store_problem{{cause="{c}"}}')], causes
        )
        for cause in causes:
            server.await_log(rf"store degraded: .+ \(cause={cause}\)")

    def test_a_flood_of_bans_is_told_and_so_is_its_end(self):
        server = self.serve(
            "store: memory:?size=256KiB\nrules: [{name: b, limit: 1/h ban 1h, match: {path: /b}}]"
        )
        flood = b"".join(
            b"GET /b HTTP/1.1\r\nX-Forwarded-For: 10.0.%d.%d\r\n\r\n" % divmod(i, 256) * 2
            for i in range(250)
        )
        for first in range(20):
            with server.raw() as connection:
                requests = flood.replace(b" 10.0.", b" 10.%d." % first)
                connection.sendall(requests + b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n")
                read_to_end(connection)
        self.assert_causes(server, ["full"])
        self.assertGreater(server.metric("store_declined_bans_total"), 0)
        self.assert_causes(server, [])
        server.await_log("store recovered")

    def test_a_redis_that_comes_and_goes_is_one_problem_until_it_has_stayed(self):
        redis = self.redis()
        [server] = self.nodes(f"{redis.url}?timeout=200ms", "[{name: r, limit: 1000000/h}]", 1)
        self.assert_causes(server, [])
        for _ in range(3):
            with frozen(redis.process):
                self.assertTrue(server.check().headers["Penstock-Degraded"])
                self.assert_causes(server, ["unavailable"])
            eventually(lambda: not server.check().headers["Penstock-Degraded"], "Redis")
            self.assert_causes(server, ["unavailable"])
        self.assert_causes(server, [])
        server.await_log("store recovered")
        self.assertEqual(server.log().count("store recovered"), 1)
        self.assertNotIn("store degraded", server.log().partition("store recovered")[2])
