"""The nginx module's counts: through reloads, restarts, killed workers and a Redis that is away."""

import contextlib
import grp
import http.client
import os
import pwd
import signal
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from faults import address, flood
from fleet import judged_when_redis_is_prompt
from nginx_host import THREE_PASS, NginxCase, site
from serving import eventually, free_port, frozen, read_to_end

RULE = "rules: [{name: site, limit: 3/h}]"


class Reloading(NginxCase):
    def test_counts_outlast_a_reload_which_reads_the_rules_again(self):
        for store in ("", "store: memory\n"):
            nginx = self.nginx_with_rules(store + RULE)
            self.assertEqual(nginx.statuses(5), THREE_PASS)
            nginx.write("rules.yaml", store + "rules: [{name: site, limit: 5/h}]")
            nginx.reload()
            self.assertEqual(nginx.statuses(3), [200, 200, 429])

    def test_the_old_workers_go_on_if_the_new_rules_or_their_store_are_wrong(self):
        nginx = self.nginx_with_rules(RULE)
        nginx.expected_faults = r"\[emerg\].*penstock: "
        workers = nginx.worker_pids()
        self.assertEqual(nginx.statuses(2), [200, 200])
        for rules, cause in {
            "rules: [{name: site}]": "rules.yaml:1: ",
            f"store: file:nowhere/state\n{RULE}": "its folder does not exist",
            "store: ${NOT_SET}\n" + RULE: "NOT_SET is not set",
        }.items():
            nginx.write("rules.yaml", rules)
            nginx.process.send_signal(signal.SIGHUP)
            nginx.await_log(rf"\[emerg\].*penstock: .*{cause}.* in \S+nginx.conf:\d+")
        self.assertEqual(nginx.worker_pids(), workers)
        nginx.write("rules.yaml", RULE)
        nginx.reload()
        self.assertEqual(nginx.statuses(2), [200, 429])

    def test_a_raised_size_holds_more_clients_and_loses_nothing(self):
        clients = [address(i) for i in range(20_000)]
        for store in ("memory:", "file:state"):
            rules = f"store: '{store}?size=%s'\nrules: [{{name: site, limit: 1/366d}}]"
            nginx = self.nginx_with_rules(rules % "256KiB", "access_log off;")
            self.assertEqual(flood(nginx, clients[:1000]), 1000)
            nginx.write("rules.yaml", rules % "8MiB")
            nginx.reload()
            self.assertEqual(flood(nginx, clients), 19_000, store)
            self.assertEqual(flood(nginx, clients), 0, store)

    def test_reloads_leave_nothing_behind_in_the_master(self):
        redis = self.redis()
        files = {"a.yaml": f"store: file:state\n{RULE}", "b.yaml": f"store: {redis.url}\n{RULE}"}
        http = site("penstock_limit 9/h; penstock a.yaml; penstock b.yaml;")
        nginx = self.nginx(http, files, workers=1)

        def descriptors_and_threads():
            return [len(os.listdir(f"/proc/{nginx.process.pid}/{each}")) for each in ("fd", "task")]

        before = descriptors_and_threads()
        for _ in range(5):
            nginx.reload()
        eventually(lambda: descriptors_and_threads() == before, "the master to be as it was")

    def test_racing_workers_admit_exactly_the_limit_through_reloads_and_kills(self):
        for store in ("memory:", "file:state"):
            with self.subTest(store):
                self.race(store)

    def race(self, store):
        """Each round lets the clients send a share of their requests, and disturbs them meanwhile."""
        limit, rounds, requests_a_round = 3000, 50, 80
        rules = f"store: '{store}'\nrules: [{{name: site, limit: {limit}/366d sliding-log}}]"
        nginx = self.nginx(site("penstock rules.yaml;", listen=""), {"rules.yaml": rules})
        nginx.expected_faults = "exited on signal 9"

        def status(_):
            try:
                return nginx.get().status
            except (OSError, http.client.HTTPException):
                return "cut off"

        seen = Counter()
        with ThreadPoolExecutor(8) as pool:
            for _ in range(rounds):
                answers = pool.map(status, range(requests_a_round))
                victim = min(nginx.worker_pids())
                os.kill(victim, signal.SIGKILL)
                eventually(lambda gone=victim: len(nginx.worker_pids() - {gone}) == 4, "a worker")
                nginx.reload()
                seen.update(answers)
        self.assertEqual(set(seen) - {"cut off"}, {200, 429})
        self.assertLessEqual(seen[200], limit)
        self.assertGreaterEqual(seen[200] + seen["cut off"], limit)
        self.assertLess(seen["cut off"], limit / 5)
        self.assertEqual(nginx.statuses(2) + nginx.statuses(1, source="127.0.0.2"), [429, 429, 200])


class File(NginxCase):
    def test_counts_outlast_a_restart_and_the_commands_reach_them(self):
        nginx = self.nginx_with_rules(f"store: file:the%20state?size=1MiB\n{RULE}")
        status = (nginx.folder / "the state").stat()
        self.assertEqual(status.st_mode & 0o777, 0o660)
        if os.geteuid() == 0:
            user = pwd.getpwnam("www-data")
            groups = {group.gr_name: group.gr_gid for group in grp.getgrall()}
            self.assertEqual(status.st_uid, user.pw_uid)
            self.assertEqual(status.st_gid, groups.get("penstock", user.pw_gid))
        self.assertEqual(nginx.statuses(2), [200, 200])
        nginx.stop()
        self.assertEqual(nginx.start().statuses(2), [200, 429])

        rule = ["--rules", nginx.folder / "rules.yaml", "--rule", "site", "--key", "127.0.0.1"]
        self.penstock("reset", *rule)
        self.assertEqual(nginx.get().status, 200)
        self.penstock("ban", *rule, "--for", "1d")
        self.assertRegex(nginx.get().headers["Retry-After"], r"^86[34]\d\d$")

    def test_a_file_that_is_no_store_stops_the_start_and_is_left_alone(self):
        files = {"rules.yaml": f"store: file:notes\n{RULE}", "notes": "my own notes"}
        nginx = self.prepare(site("penstock rules.yaml;"), files)
        before = (nginx.folder / "notes").stat()
        self.assertEqual(nginx.launch().wait(20), 1)
        self.assertIn("is not a Penstock state file", nginx.output.read_text())
        self.assertEqual((nginx.folder / "notes").stat()[:7], before[:7])

    def test_a_full_table_is_reported(self):
        rules = "store: memory:?size=256KiB\nrules: [{name: a, key: 'query:k', limit: 1/h}]"
        nginx = self.nginx_with_rules(rules, "keepalive_requests 99999; access_log off;", workers=1)
        request = b"GET /?k=%d HTTP/1.1\r\nHost: a\r\n\r\n"
        flood = b"".join(request % n for n in range(20_000)) + b"GET / HTTP/1.0\r\n\r\n"
        with socket.create_connection(("127.0.0.1", nginx.port), timeout=20) as connection:
            threading.Thread(target=connection.sendall, args=[flood]).start()
            self.assertEqual(read_to_end(connection).count(b"HTTP/1.1 200"), 20_001)
        nginx.await_log(r"\[error\].*penstock: .*store.*evict")


class Redis(NginxCase):
    @judged_when_redis_is_prompt
    def test_two_instances_and_a_server_share_one_exact_limit(self):
        rules = f"store: {self.redis().url}\nrules: [{{name: site, limit: 200/366d}}]"
        senders = [self.nginx_with_rules(rules).get for _ in range(2)] + [self.serve(rules).check]
        with ThreadPoolExecutor(12) as pool:
            seen = Counter(pool.map(lambda n: senders[n % 3]().status, range(600)))
        self.assertEqual(seen, {200: 200, 429: 400})

    @judged_when_redis_is_prompt
    def test_the_workers_use_the_masters_environment(self):
        redis = self.redis("--requirepass", "secret")
        files = {"rules.yaml": "store: ${REDIS_URL}\n" + RULE}
        url = f"redis://:secret@127.0.0.1:{redis.port}"
        variables = {"REDIS_URL": url, "PENSTOCK_KEY_SECRET": "k" * 32}
        nginx = self.prepare(site("penstock rules.yaml;"), files)
        nginx.environment |= variables
        self.assertEqual(nginx.start().statuses(2), [200, 200])
        server = self.serve(files["rules.yaml"], env=os.environ | variables)
        self.assertEqual(server.statuses(3), THREE_PASS[2:])

    def test_a_wrong_password_stops_the_start_and_is_not_shown(self):
        redis = self.redis("--requirepass", "secret")
        rules = f"store: redis://:hunter2@127.0.0.1:{redis.port}\n{RULE}"
        nginx = self.prepare(site("penstock rules.yaml;"), {"rules.yaml": rules})
        self.assertEqual(nginx.launch().wait(20), 1)
        self.assertRegex(nginx.output.read_text(), r"\[emerg\].*penstock: .*password")
        self.assertNotIn("hunter2", nginx.output.read_text())

    def test_a_frozen_redis_delays_only_the_requests_that_need_it(self):
        redis = self.redis()
        rules = f"store: {redis.url}?timeout=2s\nunless: {{path: /free}}\n{RULE}"
        nginx = self.nginx_with_rules(rules, "location /free { empty_gif; }", workers=1)
        self.assertEqual(nginx.get().status, 200)
        with frozen(redis.process), ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(nginx.get, client="192.0.2.1")
            self.assertEqual(nginx.statuses(20, "/free"), [200] * 20)
            self.assertFalse(waiting.done())
            self.assertEqual(waiting.result().headers["Penstock-Degraded"], "?1")
            self.assertIn("/ 200 degraded - -", nginx.access_log(22))
            nginx.await_log(r"\[error\].*penstock: .*Redis")
        eventually(lambda: not nginx.get(client="192.0.2.2").headers["Penstock-Degraded"], "Redis")

    def test_clients_may_leave_or_stop_sending_while_redis_is_asked(self):
        redis = self.redis()
        rules = f"store: {redis.url}?timeout=20s\nrules: [{{name: site, limit: 100/h}}]"
        nginx = self.nginx(site("penstock rules.yaml;", "http2"), {"rules.yaml": rules}, workers=1)
        plain = self.nginx_with_rules(rules, workers=1)
        curl = ["curl", "-s", "--noproxy", "*", "--http2-prior-knowledge"]
        curl += [f"http://127.0.0.1:{nginx.port}/"]
        with contextlib.closing(socket.create_connection(("127.0.0.1", plain.port))) as half:
            with frozen(redis.process):
                half.sendall(b"GET / HTTP/1.0\r\n\r\n")
                half.shutdown(socket.SHUT_WR)
                for _ in range(3):
                    self.command(*curl, "--max-time", 0.1, status=28)
            self.assertRegex(read_to_end(half), rb"^HTTP/1.1 200 ")
        self.assertEqual(self.command(*curl).stdout, "home")

    def test_nginx_starts_without_redis_and_can_fail_closed(self):
        rules = f"store: redis://127.0.0.1:{free_port()}?on_error=fail\n{RULE}"
        self.assertEqual(self.nginx_with_rules(rules).statuses(2), [503, 503])
