"""A healthy Redis under thousands of connections, and one that is 30 ms away, both with the default
timeout. Nothing may be degraded, no banned client may pass, and a fleet admits one limit. Also a Redis
that is too slow for a backlog."""

import os
import re
import resource
import subprocess

import redis_counts
from fleet import FleetCase
from redis_counts import CountsCase, call
from relay import Relay
from serving import eventually

SECONDS = int(os.environ.get("SOAK_REDIS_SECONDS", 10))
LIMIT = 2000
BANNED = 20_000  # more than a node remembers refusals of, so that Redis is asked
RULES = f"""
  - {{name: open, limit: 1000000/s, key: 'query:k', match: {{path: /open}}}}
  - {{name: banned, limit: 1000000/s, key: 'query:k', match: {{path: /banned}}}}
  - {{name: shared, limit: {LIMIT}/d sliding-log, match: {{path: /shared}}}}"""

# Of each ten requests, one is a banned client's and one is on the shared limit.
SCRIPT = f"""
local n = 0
function request()
  n = n + 1
  local path = n % 10 == 0 and '/banned' or n % 10 == 1 and '/shared' or '/open'
  return wrk.format('GET', path .. '?k=' .. math.random({BANNED}))
end
"""


def yield_to_redis():
    """A real Redis has a core of its own. Here it shares the machine with the nodes and wrk."""
    os.nice(15)


class SoakRedis(FleetCase):
    def setUp(self):
        super().setUp()
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def ban_clients(self, redis):
        [server] = self.nodes(f"{redis.url}?timeout=5s", RULES, 1)
        for first in range(1, BANNED, 50):
            checks = [
                {"rule": "banned", "key": str(k), "for": "1d"} for k in range(first, first + 50)
            ]
            self.assertEqual(server.post("/v1/ban", {"checks": checks}).status, 200)
        server.stop()

    def run_load(self, connections, nodes, delay=0):
        redis = self.redis()
        self.ban_clients(redis)
        url = self.enterContext(Relay(redis.port, delay)).url if delay else redis.url
        rules = f"store: {url}\nrules: {RULES}"
        servers = [self.serve(rules, preexec_fn=yield_to_redis) for _ in range(nodes)]
        words = [self.program("wrk"), "-t1", f"-c{connections // nodes}", f"-d{SECONDS}s"]
        words += ["--latency", "-s", self.write("load.lua", SCRIPT)]
        runs = [
            subprocess.Popen(
                [*words, f"http://127.0.0.1:{server.port}"],
                stdout=subprocess.PIPE,
                text=True,
                preexec_fn=yield_to_redis,
            )
            for server in servers
        ]
        output = "".join(run.communicate(timeout=SECONDS + 60)[0] for run in runs)
        requests = sum(map(int, re.findall(r"(\d+) requests in", output)))

        def total(metric):
            return int(sum(server.metric(metric) for server in servers))

        degraded = total("store_degraded_decisions_total")
        banned, shared = (
            total(f'decisions_total{{rule="{rule}",verdict="allow",shadow="false"}}')
            for rule in ("banned", "shared")
        )
        print(
            f"\n{connections} connections, {nodes} nodes, Redis {delay * 1000:.0f} ms away: "
            f"{requests // SECONDS} requests/s, the first's p99 {re.search(r'99% +(.+)', output)[1]}, "
            f"{degraded} degraded, {banned} banned passed, {shared} admitted of {LIMIT}",
            flush=True,
        )
        causes = [line for s in servers for line in re.findall("store degraded.*", s.log())]
        self.assertEqual((degraded, banned, shared), (0, 0, LIMIT), causes)

    def test_1024_connections(self):
        self.run_load(1024, 1)

    def test_4000_connections(self):
        self.run_load(4000, 1)

    def test_three_nodes(self):
        self.run_load(3072, 3)

    def test_twelve_nodes(self):
        self.run_load(12 * 512, 12)

    def test_redis_30_ms_away(self):
        self.run_load(256, 1, delay=0.03)


class SlowRedis(CountsCase):
    def test_a_server_stops_before_a_long_backlog_is_sent_and_its_successor_sends_the_rest(self):
        relay = self.enterContext(Relay(self.server.port))
        url = f"{relay.url}?timeout=500ms"
        server = self.server_on(url, redis_counts.RULES, "only")
        with self.out_of_memory():
            for key in range(1000):
                call(server, "take", str(key), cost=7)
            relay.slow_down(0.02)
        eventually(lambda: len(self.server.records()) > 200, "the first counts", 60)
        server.stop()
        self.assertLess(len(self.server.records()), 1000)
        relay.alter_request = bytes
        self.server_on(url, redis_counts.RULES, "only")
        eventually(lambda: len(self.server.records()) == 1000, "the other counts")
        for key in range(0, 1000, 37):
            self.await_used(7, str(key))
