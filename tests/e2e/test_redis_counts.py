"""What was used stays used, through outages and lost replies."""

import contextlib
import json
import os
import re
import time

from faults import distant_day
from fleet import PATIENT, judged_when_redis_is_prompt
from nginx_host import NginxCase, site
from redis_counts import LIMITS, MONTH, PRO, RULES, CountsCase, await_redis, call
from relay import Relay
from serving import eventually, fetch, frozen, read_to_end


class Tokens(CountsCase, NginxCase):
    def test_all_that_is_used_while_redis_is_away_is_recorded(self):
        rules = f"""
store: {self.url}
rules:
  - name: tokens
    key: header:X-User
    limit: 30000/month from {distant_day()}
    cost: 100
    final_cost: header:X-Used
    refund_on: [5xx]
"""
        directives = "penstock rules.yaml; location / { proxy_pass http://127.0.0.1:APP; }"
        nginx = self.nginx(site(directives), {"rules.yaml": rules})

        def use_once(tokens, status):
            """nginx settles a cost after the response, but before it closes the connection."""
            headers = f"X-User: ann\r\nX-Used: {tokens}\r\nX-Status: {status}"
            with nginx.raw() as connection:
                connection.sendall(f"GET / HTTP/1.0\r\n{headers}\r\n\r\n".encode())
                return int(read_to_end(connection).split()[1])

        def use(count, tokens, status=200):
            return [use_once(tokens, status) for _ in range(count)]

        def recorded():
            words = ["--rules", nginx.folder / "rules.yaml", "--key", "ann", "--json"]
            [row] = json.loads(self.penstock("status", *words).stdout)["rules"]
            return 30000 - row["limits"][0]["remaining"]

        self.assertEqual(use(4, 510), [200] * 4)
        eventually(lambda: recorded() == 2040, "the first tokens")
        with self.outage():
            self.assertEqual(use(20, 510) + use(3, 510, 500), [200] * 20 + [500] * 3)
            nginx.stop()
            nginx.start()
            self.assertEqual(use(20, 510), [200] * 20)
        eventually(lambda: recorded() == 22440, "22,440 tokens")
        with self.outage():
            self.assertEqual(use(20, 510).count(200), 15)  # The workers share what was left.
        eventually(lambda: recorded() == 30000 and use(1, 1) == [429], "the rest")

    def test_a_grant_outlasts_a_restart_of_nginx_while_redis_is_away(self):
        rules = f"store: {self.url}\nrules: [{{name: r, limit: {MONTH}, {PRO}}}]"
        nginx = self.nginx_with_rules(rules)
        words = ["--rules", nginx.folder / "rules.yaml", "--ip", "127.0.0.1"]
        self.penstock("grant", *words, "--plan", "pro", "--for", "1h")

        def has_grant():
            return "q=5000" in nginx.get().headers["RateLimit-Policy"]

        eventually(has_grant, "the grant")
        with self.outage():
            nginx.stop()
            nginx.start()
            eventually(has_grant, "the grant")


class Outages(CountsCase):
    def test_a_machine_goes_on_from_the_last_counts_and_its_processes_count_together(self):
        one, two = (self.server_on(self.url, RULES, "same") for _ in range(2))
        for rule in LIMITS:
            call(one, "take", rule=rule, cost=40)
            self.await_used(40, rule=rule)
        self.operate("grant", "--key", "granted", "--plan", "pro", "--for", "1h")
        for server in (one, two):
            eventually(
                lambda s=server: call(s, "peek", "granted")["remaining"] == 5000, "the grant"
            )
        with self.outage():
            for rule, limit in LIMITS.items():
                left = (100 if rule == "bucket" else 1000) - 40
                self.assertEqual(
                    call(two, "take", rule=rule, cost=10)["remaining"], left - 10, limit
                )
                self.assertEqual(call(one, "charge", rule=rule, cost=7)["remaining"], left - 17)
                self.assertEqual(call(two, "refund", rule=rule, cost=20)["remaining"], left + 3)
            one.kill()
            two.kill()
            three = self.server_on(self.url, RULES, "same")
            self.assertEqual(call(three, "take", cost=964)["verdict"], "deny")
            self.assertEqual(call(three, "take", cost=963)["verdict"], "allow")
            eventually(lambda: call(three, "peek", "granted")["remaining"] == 5000, "the grant")
        for rule in LIMITS:
            self.await_used(1000 if rule == "month" else 37, rule=rule)

    def test_bans_unbans_and_resets_arrive_and_keep_what_followed_them(self):
        one, two = self.nodes(self.url, RULES)
        for rule in LIMITS:
            call(one, "take", rule=rule, cost=5)
            call(two, "take", rule=rule, cost=5)
            self.await_used(10, rule=rule)
        call(two, "ban", "freed", **{"for": "1d"})
        with self.outage():
            for rule in LIMITS:
                call(one, "take", rule=rule, cost=20)
                call(one, "reset", rule=rule)
                call(one, "take", rule=rule, cost=2)
            call(two, "take", cost=1)
            unban = one.post("/v1/unban", {"key": "freed"})
            self.assertIn("will tell the store when it is back", unban.json["detail"])
            call(one, "ban", "banned", **{"for": "1d"})
        for rule in LIMITS:
            self.await_used(3 if rule == "month" else 2, rule=rule)
        eventually(lambda: self.status("banned")["banned"], "the ban")
        eventually(lambda: not self.status("freed")["banned"], "the unban")

    def test_resets_that_arrive_after_later_use_end_only_what_came_before_them(self):
        machines = one, two, three, four = self.nodes(self.url, RULES, 4)
        for key, outage in ("a", self.out_of_memory), ("b", self.outage):
            call(one, "take", key, cost=50)
            self.await_used(50, key)
            thaw = {machine: self.enterContext(contextlib.ExitStack()) for machine in machines}
            with outage():
                for machine, cost in (three, 0), (one, 20), (four, 0), (two, 3):
                    time.sleep(0.1)  # The machines differ a little about Redis's time.
                    if cost:
                        call(machine, "take", key, cost=cost)
                    else:
                        call(machine, "reset", key)
                    thaw[machine].enter_context(frozen(machine.process))
            for machine, used in (one, 70), (two, 73), (three, 23), (four, 3):
                thaw[machine].close()
                self.await_used(used, key)

    def test_use_from_a_window_that_has_ended_is_not_added_to_the_next(self):
        rules = f"[{{name: r, limit: 5/2s fixed-window, key: caller}}, {{name: month, limit: {MONTH}, key: caller}}]"
        [server] = self.nodes(self.url, rules, 1)
        with self.outage():
            answer = call(server, "take", rule="r", cost=5)
            call(server, "take", cost=5)
            time.sleep(answer["checks"][0]["limits"][0]["reset"])
        self.await_used(5)
        self.assertEqual(len(self.server.records()), 1)

    def test_what_on_error_allows_is_counted_under_a_quota_alone(self):
        [server] = self.nodes(f"{self.url}?on_error=allow", RULES, 1)
        with self.outage():
            for rule in ("counter", "window", "month"):
                self.assertEqual(call(server, "take", rule=rule, cost=9)["verdict"], "allow")
        self.await_used(9)
        self.await_used(9, rule="window")
        self.assertEqual(self.used(rule="counter"), 0)

    def test_a_flood_during_an_outage_costs_no_customer_a_count(self):
        rules = f"{RULES}\n  - {{name: site, limit: {MONTH}, key: 'query:k'}}"
        [server] = self.nodes(f"{self.url}?sync_keys=1000", rules, 1)
        with self.outage():
            call(server, "take", cost=7)
            for first in range(0, 3000, 60):
                checks = [{"rule": "site", "key": f"f{first + i}", "cost": 900} for i in range(60)]
                self.assertEqual(server.post("/v1/take", {"checks": checks}).status, 200)
            self.assertIn("raise sync_keys", fetch(server.api, "/healthz").text)
        self.await_used(7)

    def test_a_redis_that_is_too_slow_for_a_whole_batch_gets_the_backlog_in_the_end(self):
        relay = self.enterContext(Relay(self.server.port))
        [server] = self.nodes(f"{relay.url}?timeout=50ms", RULES, 1)
        with self.out_of_memory():
            for key in range(200):
                call(server, "take", str(key), cost=7)
            relay.slow_down(0.002)
        eventually(lambda: len(self.server.records()) == 200, "every count")
        await_redis(server)
        for key in "0", "100", "199":
            self.await_used(7, key)


class LostReplies(CountsCase):
    def test_a_call_counts_once_whether_or_not_redis_ran_it(self):
        relay = self.enterContext(Relay(self.server.port))
        [server] = self.nodes(relay.url, RULES, 1)
        for rule in LIMITS:
            for verb, cost, used in (("take", 9, 9), ("charge", 5, 14), ("refund", 3, 11)):
                await_redis(server)
                relay.is_open.clear()
                self.assertTrue(call(server, verb, rule=rule, cost=cost)["degraded"])
                relay.is_open.set()
                self.await_used(used, rule=rule)
        await_redis(server)
        self.server("CLIENT", "PAUSE", 20_000, "WRITE")  # It drops a call whose client has gone.
        self.assertTrue(call(server, "take", cost=100)["degraded"])
        self.server("CLIENT", "KILL", "TYPE", "normal")
        self.server("CLIENT", "UNPAUSE")
        self.await_used(111)
        server.stop()
        self.assertEqual([self.used(rule=rule) for rule in LIMITS], [111, 11, 11, 11, 11])

    def test_a_report_counts_once_although_its_process_is_killed_before_the_reply(self):
        relay = self.enterContext(Relay(self.server.port))
        server = self.server_on(relay.url, RULES, "same")
        self.server("CONFIG", "SET", "maxmemory", 1)
        self.assertTrue(call(server, "take", cost=30)["degraded"])

        def kill_at_the_report(reply):
            if b"P1" in reply and server.process.returncode is None:
                server.kill()
            return reply

        relay.alter = kill_at_the_report
        self.server("CONFIG", "SET", "maxmemory", 0)
        eventually(lambda: server.process.returncode is not None, "the report")
        self.assertEqual(self.used(), 30)
        successor = self.server_on(relay.url, RULES, "same")
        calls = self.server.calls()
        eventually(lambda: self.server.calls() > calls, "the question")
        call(successor, "take", cost=1)
        successor.stop()
        self.assertEqual(self.used(), 31)

    def test_a_call_that_arrives_after_it_was_given_up_does_not_run(self):
        relay = self.enterContext(Relay(self.server.port))
        [server] = self.nodes(relay.url, RULES, 1)
        await_redis(server)
        held = []
        relay.alter_request = lambda data: (
            data if held or b":call:" not in data else held.append(data)
        )
        self.assertTrue(call(server, "take", cost=8)["degraded"])
        self.await_used(8)
        self.assertIn(
            "GIVENUP",
            self.server.send(held[0][held[0].rindex(b"*", 0, held[0].index(b"EVALSHA")) :]),
        )
        self.assertEqual(self.used(), 8)


class Deployments(CountsCase):
    @judged_when_redis_is_prompt
    def test_a_sharded_redis_behind_one_address(self):
        self.server = self.member()
        self.url = self.server.url
        self.server("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        eventually(lambda: "state:ok" in self.server("CLUSTER", "INFO"), "the cluster")
        self.server("ACL", "SETUSER", "default", "-cluster")
        self.assertIn("CROSSSLOT", self.server("MGET", "a", "b"))
        [server] = self.nodes(self.url, RULES, 1)
        checks = [{"rule": "month", "key": f"k{i}", "cost": 400} for i in range(30)]
        self.assertEqual(server.post("/v1/take", {"checks": checks}).status, 200)
        self.operate("take", "--rule", "month", "--key", "k0", "--cost", 500)
        call(server, "peek", "k0")
        self.assertEqual(server.post("/v1/take", {"checks": checks}).status, 429)
        self.server("FLUSHALL")
        self.await_used(900, "k0")
        self.await_used(400, "k29")
        self.operate("reset", "--all")
        self.assertEqual(self.server.records(), [])

    def test_an_idle_process_sends_one_command_a_second(self):
        relay = self.enterContext(Relay(self.server.port))
        [server] = self.nodes(f"{relay.url}?{PATIENT}", RULES, 1)
        self.operate("grant", "--key", "granted", "--plan", "pro", "--for", "1h")
        server.await_log("granted rule=month")
        sent = []
        relay.alter_request = lambda data: sent.extend(re.findall(rb"\*\d+\r\n\$", data)) or data
        start = time.monotonic()
        eventually(lambda: len(sent) >= 5, "five commands")
        self.assertGreater(time.monotonic() - start, 3.9)

    def test_a_local_table_that_is_damaged_stops_nothing(self):
        self.server_on(self.url, RULES, "same").stop()
        [table] = (self.folder / "machine-same").glob("**/redis-????????????????")
        whole = table.read_bytes()
        for content in (b"junk" * 99, whole[:5000]):
            table.write_bytes(content)
            server = self.server_on(self.url, RULES, "same")
            server.await_log(f"{table.name}.* it is damaged, or from a later release; delete it")
            self.assertEqual(call(server, "take")["verdict"], "allow")
            server.stop()
            self.assertEqual(table.read_bytes(), content)
        self.await_used(2)

    def test_a_local_table_that_is_emptied_does_not_end_an_idle_process(self):
        server = self.server_on(self.url, RULES, "same")
        [table] = (self.folder / "machine-same").glob("**/redis-????????????????")
        with frozen(server.process):
            table.write_bytes(b"")
        server.await_log("it was cut short while in use")
        self.assertEqual(call(server, "take")["verdict"], "allow")

    def test_a_local_table_that_nobody_has_used_for_forty_days_is_removed(self):
        for prefix in "ab":
            self.server_on(f"{self.url}?prefix={prefix}", RULES, "same").stop()
        old, recent = (self.folder / "machine-same").glob("**/redis-????????????????")
        for table, days in ((old, 41), (recent, 39)):
            os.utime(table, (0, time.time() - days * 86400))
        self.server_on(self.url, RULES, "same")
        self.assertEqual([old.exists(), recent.exists()], [False, True])
