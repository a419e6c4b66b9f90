"""Redis away, slow, failed over and resharded; and local-first mode."""

import re
import socket
import threading
import time

from fleet import PATIENT, FleetCase, judged_when_redis_is_prompt
from serving import eventually, fetch, free_port, frozen

RULES = "[{name: r, limit: [3/h, 3/d sliding-log], key: 'query:k'}]"


class Outages(FleetCase):
    def test_starting_without_redis_and_each_policy(self):
        port = free_port()
        url = f"redis://127.0.0.1:{port}"
        for policy, statuses in (("allow", [200] * 4), ("deny", [429] * 4), ("fail", [503] * 4)):
            self.assertEqual(
                self.nodes(f"{url}?on_error={policy}", RULES, 1)[0].statuses(4), statuses
            )
        self.assertIn(
            "Connection refused", self.penstock("take", "1/s", "--store", url, status=2).stderr
        )
        self.assertIn(
            "on_error", self.penstock("take", "1/s", "--store", f"{url}?on_error=allow").stderr
        )

        servers = self.nodes(url, RULES)
        self.assertEqual([server.statuses(4) for server in servers], [[200, 200, 200, 429]] * 2)
        self.assertEqual(servers[0].check().headers["Penstock-Degraded"], "?1")
        self.assertTrue(servers[0].call("take", rule="r", key="k").json["degraded"])
        self.assertEqual([self.is_well(servers[0]), servers[0].metric("store_up")], [False, 0])
        servers[0].await_log("store degraded: Redis at .*: Connection refused")
        self.redis(port=port)
        self.assert_exact(servers)
        self.await_health(servers)
        servers[0].await_log("store recovered")

    def test_killed_frozen_flushed_full_and_demoted_under_load(self):
        redis = self.redis()
        servers = self.nodes(redis.url, RULES)

        def await_degraded(cause):
            for server in servers:
                eventually(lambda s=server: re.search(cause, fetch(s.api, "/healthz").text), cause)

        with self.load(servers):
            redis("SCRIPT", "FLUSH")
            self.assert_exact(servers)
            with frozen(redis.process):
                await_degraded("did not answer")
                waited = servers[0].metric('decision_duration_seconds_bucket{le="0.01"}')
                servers[0].statuses(20)
                self.assertGreater(
                    servers[0].metric('decision_duration_seconds_bucket{le="0.01"}'), waited + 10
                )
                time.sleep(1.5)
            self.assert_exact(servers)
            for trouble, cause, cure in (
                (["CONFIG", "SET", "maxmemory", 1], "OOM", ["CONFIG", "SET", "maxmemory", 0]),
                (["REPLICAOF", "127.0.0.1", free_port()], "READONLY", ["REPLICAOF", "NO", "ONE"]),
            ):
                redis(*trouble)
                await_degraded(cause)
                redis(*cure)
                self.assert_exact(servers)
            redis.process.kill()
            await_degraded("Connection refused")
            self.redis(port=redis.port)
            self.assert_exact(servers)

    @judged_when_redis_is_prompt
    def test_a_flushed_script_or_an_idle_connection_closed_degrades_nothing(self):
        redis = self.redis()
        [server] = self.nodes(redis.url, RULES, 1)
        for command in (
            ["SCRIPT", "FLUSH"],
            ["CLIENT", "KILL", "TYPE", "normal"],
            ["SCRIPT", "FLUSH"],
        ):
            redis(*command)
            self.assertEqual(server.check().status, 200)
        self.assertEqual(
            [server.check().status, server.metric("store_degraded_decisions_total")], [429, 0]
        )

    def test_a_redis_with_a_password_and_too_many_clients_is_an_outage(self):
        redis = self.redis("--requirepass", "s3cret", "--maxclients", 1)

        def last_place():
            connection = self.enterContext(socket.create_connection(("127.0.0.1", redis.port), 20))
            connection.sendall(b"PING\r\n")
            return b"NOAUTH" in connection.recv(99) and connection

        with eventually(last_place, "the only connection"):
            servers = self.nodes(redis.url.replace("//", "//:s3cret@"), RULES, 1)
            self.assertEqual(servers[0].check().headers["Penstock-Degraded"], "?1")
            servers[0].await_log("max number of clients")
        self.assert_exact(servers)

    def test_a_cluster_that_is_down_shows_in_health_and_every_script_names_a_key(self):
        node = self.member()
        node("CLUSTER", "ADDSLOTSRANGE", 100, 16383)
        node("CONFIG", "SET", "slowlog-log-slower-than", 0, "slowlog-max-len", 10_000)
        servers = self.nodes(f"redis+cluster://127.0.0.1:{node.port}", RULES, 1)
        eventually(lambda: "CLUSTERDOWN" in fetch(servers[0].api, "/healthz").text, "health", 3)
        node("CLUSTER", "ADDSLOTSRANGE", 0, 99)
        self.assert_exact(servers)
        commands = [entry[3] for entry in node("SLOWLOG", "GET", -1)]
        scripts = [words for words in commands if words[0].startswith("EVAL")]
        self.assertEqual({words[0] for words in scripts}, {"EVAL", "EVALSHA"})
        self.assertNotIn("0", {words[2] for words in scripts})
        node("CLUSTER", "DELSLOTS", 16383)
        eventually(lambda: "CLUSTERDOWN" in fetch(servers[0].api, "/healthz").text, "health", 5)

    def relay(self, redis, alter):
        """Passes one connection on to Redis, and alters the replies that have a decision."""
        listener = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(20)

        def run():
            with (
                listener.accept()[0] as near,
                socket.create_connection(("127.0.0.1", redis.port), 20) as far,
            ):
                while request := near.recv(1 << 20):
                    far.sendall(request)
                    if b"SCRIPT" in request[:20] and not request.endswith(b"replies\n\r\n"):
                        continue
                    reply = far.recv(1 << 20)
                    near.sendall(alter(reply) if reply.startswith(b"*1\r\n") else reply)

        thread = threading.Thread(target=run)
        thread.start()
        self.addCleanup(thread.join)
        return f"redis://127.0.0.1:{listener.getsockname()[1]}"

    def test_a_lost_or_senseless_reply_is_an_error_and_is_not_sent_again(self):
        redis = self.redis()
        rows = [
            (b"", "did not answer"),
            (b"*1\r\n$3\r\nabc\r\n", "did not write"),
            (b":1\r\n", "did not write"),
            (b"HTTP/1.1\r\n", "protocol"),
        ]
        for reply, cause in rows:
            url = self.relay(redis, lambda _, reply=reply: reply)
            self.assertIn(
                cause,
                self.penstock("take", "9/h", "--store", f"{url}?timeout=700ms", status=2).stderr,
            )
        store = ["--store", f"{redis.url}?{PATIENT}"]
        self.penstock("peek", "9/h", "--cost", 5, *store)
        self.penstock("peek", "9/h", "--cost", 6, *store, status=1)

    def test_sentinel_fails_over_under_load(self):
        old = self.redis()
        new = self.redis("--replicaof", "127.0.0.1", old.port)
        eventually(lambda: "master_link_status:up" in new("INFO", "replication"), "the replica")
        config = self.write("sentinel.conf", f"sentinel monitor main 127.0.0.1 {old.port} 1\n")
        sentinel = self.redis(program="redis-sentinel", config=config)
        seeds = f"127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}"
        self.assertIn(
            "no primary named other",
            self.penstock(
                "take", "1/s", "--store", f"redis+sentinel://{seeds}/other?{PATIENT}", status=2
            ).stderr,
        )
        with socket.create_server(("127.0.0.1", 0)) as silent:
            first = f"127.0.0.1:{silent.getsockname()[1]}"
            self.penstock(
                "take", "1/s", "--store", f"redis+sentinel://{first},{seeds}/main?{PATIENT}"
            )
        servers = self.nodes(f"redis+sentinel://{seeds}/main", RULES)
        with self.load(servers):
            self.assert_exact(servers)
            eventually(lambda: sentinel("SENTINEL", "FAILOVER", "main") == "OK", "the failover")
            # A promotion disconnects the replica's clients, so until then only Sentinel is asked.
            eventually(
                lambda: sentinel("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")[1] == str(new.port),
                "the promotion",
            )
            eventually(lambda: new("CLIENT", "LIST").count("cmd=evalsha") == 2, "the switch")
            self.assertEqual(old("ROLE")[0], "master")
            self.assert_exact(servers)

    def sentinel(self, name, port):
        text = f"sentinel monitor {name} 127.0.0.1 {port} 2\n"
        config = self.write(f"sentinel-{name}-{port}.conf", text)
        return self.redis(program="redis-sentinel", config=config)

    def test_the_next_sentinel_is_asked_when_one_is_no_help(self):
        first, second, replica = self.redis(), self.redis(), self.redis()
        replica("REPLICAOF", "127.0.0.1", free_port())
        ports = (free_port(), replica.port, first.port, second.port)
        sentinels = [self.sentinel("other", first.port), *(self.sentinel("main", p) for p in ports)]
        seeds = ",".join(f"127.0.0.1:{sentinel.port}" for sentinel in sentinels)
        self.penstock("take", "1/h", "--store", f"redis+sentinel://{seeds}/main?{PATIENT}")
        self.assertEqual(len(first.records()), 1)
        servers = self.nodes(f"redis+sentinel://{seeds}/main", RULES, 1)
        self.assert_exact(servers)
        self.assertEqual(second.records(), [])
        first.process.kill()
        first.process.wait()
        self.assert_exact(servers)

        serve = ["serve", "--limit", "1/s", "--listen", "0", "--api", "0", "--store"]
        message = self.penstock(*serve, f"redis+sentinel://{seeds}/none", status=2).stderr
        self.assertIn("no primary named none", message)
        url = f"redis+sentinel://{seeds},127.0.0.1:{free_port()}/none"
        self.nodes(url, RULES, 1)[0].await_log("degraded: .* no primary named none")

    def test_a_cluster_is_resharded_and_fails_over_under_load(self):
        nodes, url = self.cluster()
        source, target = nodes[1:]
        with socket.create_server(("127.0.0.1", 0)) as silent:
            first = f"//127.0.0.1:{silent.getsockname()[1]},"
            self.penstock("peek", "1/s", "--store", f"{url.replace('//', first)}?{PATIENT}")
        replica = self.member()
        replica("CLUSTER", "MEET", "127.0.0.1", target.port, target.bus)
        eventually(
            lambda: replica("CLUSTER", "REPLICATE", target.id) == "OK", "the replica to join"
        )
        servers = self.nodes(url, RULES)
        [patient] = self.nodes(
            f"{url}?{PATIENT}&prefix=p", "[{name: r, limit: 9/h, key: caller}]", 1
        )

        def take_all():
            return {
                patient.call("take", rule="r", key=f"k{i}").json["remaining"] for i in range(40)
            }

        with self.load(servers):
            self.assertEqual(take_all(), {8})
            eventually(lambda: len(source("KEYS", "penstock:*")) > 20, "keys")
            slots = {source("CLUSTER", "KEYSLOT", key) for key in source("KEYS", "*")}
            for slot in slots:
                target("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
                source("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
                source(
                    "MIGRATE",
                    "127.0.0.1",
                    target.port,
                    "",
                    0,
                    5000,
                    "KEYS",
                    *source("CLUSTER", "GETKEYSINSLOT", slot, 100),
                )
            self.assertEqual(take_all(), {7})
            for slot in slots:
                for node in nodes[::-1]:
                    self.assertEqual(node("CLUSTER", "SETSLOT", slot, "NODE", target.id), "OK")
            self.assertEqual(take_all(), {6})
            self.assert_exact(servers)
            eventually(
                lambda: (
                    "master_link_status:up" in replica("INFO", "replication")
                    and all(replica.id in n("CLUSTER", "NODES") for n in nodes)
                ),
                "the replica",
            )
            target.process.kill()
            eventually(lambda: replica("ROLE")[0] == "master", "the failover", 60)
            self.assert_exact(servers)
            eventually(lambda: replica.calls() > 5, "decisions on the new primary")


class LocalFirst(FleetCase):
    def remaining(self, server, rule="r"):
        return server.call("peek", rule=rule, key="k").json["remaining"]

    def test_nodes_learn_the_total_and_no_decision_waits(self):
        for limit in ("10/366d", "10/366d fixed-window", "10/366d sliding-counter"):
            redis = self.redis()
            one, two = self.nodes(
                f"{redis.url}?sync=20ms&timeout=20s", f"[{{name: r, limit: {limit}, key: caller}}]"
            )
            one.call("take", rule="r", key="k", cost=4)
            eventually(lambda two=two: self.remaining(two) == 6, "the sync")
            with frozen(redis.process):
                self.assertEqual(
                    [s.call("take", rule="r", key="k", cost=4).status for s in (one, two, one)],
                    [200, 200, 429],
                )
            eventually(
                lambda nodes=(one, two): [self.remaining(s) for s in nodes] == [0, 0],
                "the overshoot",
            )
            self.assertEqual(one.call("refund", rule="r", key="k", cost=3).json["remaining"], 1)
            one.call("ban", rule="r", key="k", **{"for": "1h"})
            eventually(
                lambda two=two: two.call("peek", rule="r", key="k").json["banned"], "the ban"
            )

    @judged_when_redis_is_prompt
    def test_logs_and_bans_stay_exact_and_closing_sends_the_rest(self):
        redis = self.redis()
        rules = "[{name: log, limit: 2/h sliding-log, key: caller}, {name: ban, limit: 2/h ban 1h, key: caller}, {name: r, limit: 9/h, key: caller}]"
        one, two = self.nodes(f"{redis.url}?sync=1h", rules)
        for rule in ("log", "ban"):
            self.assertEqual(
                [s.call("take", rule=rule, key="k").status for s in (one, two, one)],
                [200, 200, 429],
            )
        one.call("take", rule="r", key="k", cost=4)
        one.stop()
        self.assertEqual(self.remaining(self.nodes(redis.url, rules, 1)[0]), 5)

    def test_old_use_is_not_flushed_into_a_new_window(self):
        port = free_port()
        rules = "[{name: r, limit: 5/2s fixed-window, key: caller}, {name: long, limit: 5/366d fixed-window, key: caller}]"
        [server] = self.nodes(f"redis://127.0.0.1:{port}?sync=20ms", rules, 1)
        answer = server.call("take", rule="r", key="k", cost=5).json
        server.call("take", rule="long", key="k", cost=5)
        self.assertTrue(answer["degraded"])
        time.sleep(answer["checks"][0]["limits"][0]["reset"])
        redis = self.redis(port=port)
        eventually(redis.records, "the sync")
        self.assertEqual(
            [len(redis.records()), self.remaining(server), self.remaining(server, "long")],
            [1, 5, 0],
        )
