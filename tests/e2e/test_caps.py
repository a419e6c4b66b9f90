"""Caps on requests in flight: under `penstock wait`, through the API, and in nginx."""

import base64
import itertools
import os
import pty
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fleet import PATIENT, FleetCase, judged_when_redis_is_prompt
from nginx_host import NginxCase, site
from serving import eventually, fetch, frozen
from support import PENSTOCK

RULES = """
rules:
  - {name: jobs, key: caller, limit: 2 concurrent}
  - {name: brief, key: caller, limit: 1 concurrent lease 400ms}
  - {name: rate, key: caller, limit: 1/h}
"""


class Commands(FleetCase):
    def hold(self, store, limit, script, *flags):
        words = ["wait", limit, "--store", store, *flags, "--", "sh", "-c", script]
        return self.start(PENSTOCK, *words)[0]

    def events(self):
        return (self.folder / "events").read_text().split()

    def contend(self, store):
        """A holder writes +PID when it starts and -PID before it ends. Every tenth is killed. None
        ends until three have started."""
        limit, lease_s = "3 concurrent lease 2s", 2
        events = self.write("events", "")
        pause = "for i in $(seq 2000); do sleep 0.02; [ $(wc -l < events) -lt 3 ] || break; done"
        short = f"echo +$PPID >> events; {pause}; echo -$PPID >> events"
        endless = "echo +$PPID >> events; exec sleep 100"
        holders = [
            self.hold(store, limit, endless if i % 10 == 9 else short, "--timeout", "100s")
            for i in range(64)
        ]
        victims = {f"+{holder.pid}": holder for holder in holders[9::10]}
        eventually(lambda: len(self.events()) >= 3, "the first three")
        while victims:
            event = eventually(lambda: next(filter(victims.get, self.events()), None), "a victim")
            with events.open("a") as file:
                file.write(f"-{event[1:]}\n")
            victims.pop(event).kill()
        last_kill = time.monotonic()
        self.assertEqual(sorted(h.wait(60) for h in holders), [-signal.SIGKILL] * 6 + [0] * 58)
        steps = [1 if event[0] == "+" else -1 for event in self.events()]
        self.assertEqual((len(steps), max(itertools.accumulate(steps))), (128, 3))

        time.sleep(max(0, last_kill + lease_s + 0.05 - time.monotonic()))
        at_once = [PENSTOCK, "wait", limit, "--store", store, "--timeout", "0s", "--"]
        self.command(*at_once * 3, "true")
        self.command(*at_once * 4, "true", status=124)

    def test_64_processes_on_a_file_while_holders_are_killed(self):
        self.contend(f"file:{self.folder}/state?size=1MiB")

    def test_64_processes_on_redis_while_holders_are_killed(self):
        self.contend(f"{self.redis().url}?{PATIENT}")

    def test_a_command_keeps_its_slot_gets_signals_and_gives_its_status(self):
        store, limit = f"file:{self.folder}/state?size=1MiB", "1 concurrent lease 1200ms"
        script = "trap 'exit 7' TERM; touch started; for i in $(seq 400); do sleep 0.05; done"
        holder = self.hold(store, limit, script)
        eventually((self.folder / "started").exists, "the command")
        other = ["wait", limit, "--store", store, "--timeout"]
        self.penstock(*other, "3s", "--", "true", status=124)
        holder.terminate()
        self.assertEqual(holder.wait(20), 7)
        self.penstock(*other, "0s", "--", "no-such-program", status=127)
        self.penstock(*other, "0s", "--", "true")

    def test_a_command_does_not_run_on_without_its_lease(self):
        holder = self.hold("memory:", "1 concurrent", "echo $$ > p; mv p pid; exec sleep 100")
        eventually((self.folder / "pid").exists, "the command")
        command_line = Path(f"/proc/{int((self.folder / 'pid').read_text())}/cmdline")
        holder.kill()
        eventually(lambda: not (command_line.exists() and command_line.read_text()), "its end")

    def test_a_terminals_hang_up_reaches_the_command(self):
        pid, terminal = pty.fork()
        if not pid:
            signal.signal(signal.SIGHUP, signal.SIG_DFL)  # which nohup would have us ignore
            words = ["wait", "1 concurrent", "--store", "memory:", "--"]
            os.execl(PENSTOCK, "penstock", *words, "sh", "-c", "echo; exec sleep 20")
        os.read(terminal, 1)
        os.close(terminal)
        self.assertIn(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), (-1, 128 + signal.SIGHUP))

    def test_commands_that_cannot_hold_a_lease_reject_a_cap(self):
        for verb in ("take", "pace", "wait"):
            done = self.penstock(verb, "3 concurrent", "--store", "memory:", status=2)
            self.assertRegex(done.stderr, "cap|concurrent")


class Api(FleetCase):
    def take(self, server, rule="jobs", key="ann", **fields):
        return server.post("/v1/take", {"checks": [{"rule": rule, "key": key}], **fields})

    def release(self, server, lease):
        return server.post("/v1/release", {"lease": lease}).json["released"]

    def play(self, first, second):
        taken = [self.take(first), self.take(second)]
        self.assertEqual([answer.json["expires_in"] for answer in taken], [60, 60])
        refused = self.take(first)
        self.assertEqual((refused.status, refused.headers["Retry-After"]), (429, "1"))
        self.assertNotIn("lease", refused.json)
        lease = taken[0].json["lease"]
        self.assertEqual(
            second.post("/v1/renew", {"lease": lease}).json, {"renewed": True, "expires_in": 60}
        )
        self.assertTrue(self.release(second, lease))
        self.assertEqual(self.take(first).status, 200)
        self.assertFalse(self.release(first, lease))
        self.assertEqual(first.post("/v1/renew", {"lease": lease}).status, 410)
        self.assertEqual(self.take(second).status, 429)

        with ThreadPoolExecutor(1) as pool:
            held = pool.submit(self.take, first, wait="15s")
            first.await_metric("held_requests", 1)
            self.assertTrue(self.release(second, taken[1].json["lease"]))
            self.assertEqual(held.result().status, 200)

    def test_in_memory(self):
        server = self.serve(RULES)
        self.play(server, server)

    def test_two_servers_on_a_file(self):
        self.play(*(self.serve(f"store: file:{self.folder}/state{RULES}") for _ in range(2)))

    @judged_when_redis_is_prompt
    def test_two_servers_on_redis_even_with_sync(self):
        url = f"{self.redis().url}?sync=10s"
        self.play(*(self.serve(f"store: '{url}'{RULES}") for _ in range(2)))

    def test_an_expired_lease_frees_nobody_elses_slot(self):
        server = self.serve(RULES)
        stale = self.take(server, "brief").json["lease"]
        self.assertEqual(self.take(server, "brief", wait="5s").status, 200)
        self.assertFalse(self.release(server, stale))
        self.assertIn("expired", server.post("/v1/renew", {"lease": stale}).json["detail"])

    def test_a_forged_lease_frees_nothing(self):
        server = self.serve(RULES)
        lease = [self.take(server, key=key).json["lease"] for key in ("bob", "bob", "ann", "ann")][
            3
        ]
        genuine = base64.b64decode(lease + "==", altchars="-_" if set(lease) & set("-_") else None)
        forgeries = [genuine.replace(b"ann", b"bob"), genuine.replace(b"jobs", b"rate")]
        forgeries += [genuine[:size] for size in range(len(genuine))]
        forgeries += [genuine[:i] + bytes([genuine[i] ^ 1]) + genuine[i + 1 :] for i in range(8)]
        for forged in [base64.b64encode(each).decode() for each in forgeries] + ["?", 5, None]:
            answer = server.post("/v1/release", {"lease": forged})
            self.assertTrue(answer.status == 400 or answer.json == {"released": False}, forged)
        self.assertEqual([self.take(server, key=key).status for key in ("ann", "bob")], [429, 429])
        self.assertTrue(self.release(server, base64.b64encode(genuine).decode()))

    def test_a_group_with_a_cap_is_all_or_nothing(self):
        server = self.serve(RULES)
        checks = [{"rule": "jobs", "key": "ann", "cost": 9}, {"rule": "rate", "key": "ann"}]
        statuses = [server.post("/v1/take", {"checks": checks}).status for _ in range(3)]
        self.assertEqual(statuses, [200, 429, 429])
        self.assertEqual([self.take(server).status for _ in range(2)], [200, 429])

    def test_any_take_can_wait(self):
        server = self.serve("rules: [{name: rate, key: caller, limit: 1/s}]")
        waits = [{}, {"wait": "5s"}, {"wait": "1ms"}, {"wait": "soon"}]
        self.assertEqual(
            [self.take(server, "rate", **w).status for w in waits], [200, 200, 429, 400]
        )

    def test_the_check_listener_says_what_it_leaves_out(self):
        server = self.serve(
            """rules:
            - {name: streams, limit: 1 concurrent}
            - {name: scanners, limit: 0/h, count_on: [404]}
            - {name: login, limit: 2/min sliding-log ban 1h, refund_on: [2xx]}"""
        )
        self.assertEqual(server.statuses(2), [200, 200])
        self.assertLessEqual(int(server.check().headers["Retry-After"]), 60)
        for rule in ("streams", "scanners", "login"):
            server.await_log(f"rule {rule} is not enforced as written: .*cannot see")

    def test_no_slot_is_lost_to_a_pause_of_redis(self):
        redis = self.redis()
        server = self.serve(f"store: '{redis.url}?timeout=500ms'{RULES}")
        before = eventually(lambda: self.take(server).json.get("lease"), "a lease")
        with frozen(redis.process):
            self.assertTrue(self.take(server).json["degraded"])
            server.post("/v1/release", {"lease": before})

        def is_free():
            answer = server.call("peek", rule="jobs", key="ann").json
            return answer["remaining"] == 2 and not answer["degraded"]

        eventually(is_free, "both slots")

    @judged_when_redis_is_prompt
    def test_a_redis_user_without_the_sorted_set_commands_loses_only_caps(self):
        redis = self.redis()
        redis("ACL", "SETUSER", "default", "-@sortedset")
        server = self.serve(f"store: '{redis.url}'{RULES}")
        self.assertFalse(self.take(server, "rate").json["degraded"])
        self.assertTrue(self.take(server).json["degraded"])
        self.assertRegex(fetch(server.api, "/healthz").text, "(?i)zadd")


class Module(NginxCase):
    def begin(self, limit, store="memory:"):
        """/slow takes a minute to send."""
        files = {
            "rules.yaml": f"store: '{store}'\nrules: [{{name: streams, limit: {limit}}}]",
            "www/slow": "x" * 120_000,
        }
        return self.nginx(site("penstock rules.yaml; location /slow { limit_rate 2k; }"), files)

    def download(self, nginx):
        connection = self.enterContext(nginx.raw())
        connection.sendall(b"GET /slow HTTP/1.1\r\nHost: a\r\n\r\n")
        self.assertEqual(connection.recv(12), b"HTTP/1.1 200")
        return connection

    def test_a_lease_is_renewed_through_a_reload_until_the_client_leaves(self):
        for store in ("memory:", f"{self.redis().url}?{PATIENT}"):
            nginx = self.begin("1 concurrent lease 900ms", store)
            connection = self.download(nginx)
            nginx.reload()
            for _ in range(10):
                time.sleep(0.2)
                self.assertEqual(nginx.get().status, 429)
            connection.close()
            eventually(lambda nginx=nginx: nginx.get().status == 200, "the release")

    def test_a_killed_workers_slot_comes_back(self):
        nginx = self.begin("1 concurrent lease 900ms")
        self.download(nginx)
        self.assertEqual(nginx.get().status, 429)
        nginx.kill_workers()
        eventually(lambda: nginx.get().status == 200, "the lease to expire")
