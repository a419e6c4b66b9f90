"""How the nginx module takes new customers and keys files: by `watch`, and at nginx's reload."""

import os
import re
import signal
import unittest
from pathlib import Path

from nginx_host import Nginx, NginxCase, site
from serving import eventually
from support import SANITIZED

RULES = """
customers: {file: customers.csv, by: bearer}
rules:
  - name: quota
    key: customer:id
    if_missing: deny
    limit: 1000000/h
    plan: customer:plan
    overrides: [{name: pro, limit: 2000000/h}]
  - name: agents
    key: var:http_x_agent
    if_missing: skip
    limit: 1000000/h
    overrides: [{keys_file: blocked.txt, limit: 0/h}]
"""
HEADER = "key,id,plan\n"
ANN, BOB, CAT = "ann-key,ann,pro\n", "bob-key,bob,pro\n", "cat-key,cat,pro\n"
WORKERS = 2


def statuses(nginx: Nginx, name: str, agent: str = "any") -> set[int]:
    """Of enough connections to reach every worker."""
    headers = {"Authorization": f"Bearer {name}-key", "X-Agent": agent}
    return set(nginx.statuses(20, headers=headers))


def await_lines(nginx: Nginx, pattern: str, count: int = WORKERS) -> None:
    line = rf"\[error\].* penstock: {pattern}"
    eventually(lambda: len(re.findall(line, nginx.log())) >= count, pattern)


class ReloadCase(NginxCase):
    def with_customers(self, head: str, rows: str = ANN + BOB, **environment: str) -> Nginx:
        files = {"rules.yaml": head + RULES, "customers.csv": HEADER + rows, "blocked.txt": "a\n"}
        nginx: Nginx = self.prepare(site("penstock rules.yaml;"), files, workers=WORKERS)
        nginx.environment |= environment
        nginx.start()
        return nginx


class Watching(ReloadCase):
    def test_every_worker_takes_a_new_customers_file_and_a_new_keys_file(self) -> None:
        nginx = self.with_customers("watch: true\nstore: ${STORE}", STORE="file:state")
        workers = nginx.worker_pids()
        nginx.replace("customers.csv", HEADER + ANN + CAT + "dan-key,dan,\n")
        await_lines(nginx, "reloaded .* customers=3 customers_before=2")
        self.assertEqual((statuses(nginx, "bob"), statuses(nginx, "cat")), ({403}, {200}))
        nginx.write("blocked.txt", "")
        await_lines(nginx, "reloaded .* customers=3 customers_before=3")
        self.assertEqual(statuses(nginx, "cat", agent="a"), {200})
        self.assertEqual(nginx.worker_pids(), workers)

    def test_the_rules_file_changes_only_at_a_reload_of_nginx(self) -> None:
        nginx = self.with_customers("watch: true")
        nginx.replace("rules.yaml", "rules: [{name: none, limit: 0/h}]")
        nginx.replace("customers.csv", HEADER + CAT)
        await_lines(nginx, "reloaded rules=2 .* customers=1")
        self.assertEqual(statuses(nginx, "cat"), {200})
        nginx.reload()
        self.assertEqual(statuses(nginx, "cat"), {429})

    def test_a_removed_key_stays_removed_through_a_bad_file_and_a_crash(self) -> None:
        nginx = self.with_customers("watch: true")
        nginx.replace("blocked.txt", "")
        nginx.replace("customers.csv", HEADER + ANN)
        await_lines(nginx, "reloaded .* customers=1")
        nginx.kill_workers()
        self.assertEqual((statuses(nginx, "bob"), statuses(nginx, "ann")), ({403}, {200}))

        nginx.replace("customers.csv", HEADER + BOB + "ann-key,an")
        await_lines(nginx, "reload failed, the old rules stay in force: .*customers.csv:3")
        self.assertEqual((statuses(nginx, "bob"), statuses(nginx, "ann")), ({403}, {200}))
        (nginx.folder / "blocked.txt").unlink()
        nginx.kill_workers()
        self.assertEqual((statuses(nginx, "bob"), statuses(nginx, "ann", "a")), ({403}, {200}))

        nginx.replace("blocked.txt", "a\n")
        nginx.replace("customers.csv", HEADER + ANN + BOB + CAT)
        await_lines(nginx, "reloaded .* customers=3 customers_before=1")
        self.assertEqual(statuses(nginx, "bob"), {200})

    def test_requests_are_answered_while_a_worker_reads_the_file(self) -> None:
        nginx = self.with_customers("watch: true")
        fifo = nginx.folder / "next"
        os.mkfifo(fifo)
        fifo.replace(nginx.folder / "blocked.txt")

        def writer() -> int:
            try:
                return os.open(nginx.folder / "blocked.txt", os.O_WRONLY | os.O_NONBLOCK)
            except OSError:
                return 0

        unfinished = eventually(writer, "a worker to open the file")
        self.assertEqual(statuses(nginx, "ann"), {200})
        nginx.replace("blocked.txt", "b\n")
        os.close(unfinished)
        eventually(lambda: statuses(nginx, "ann", agent="b") == {429}, "the new keys")


class Reloading(ReloadCase):
    def assert_refused(self, nginx: Nginx, text: str, cause: str) -> None:
        workers = nginx.worker_pids()
        nginx.replace("customers.csv", text)
        nginx.process.send_signal(signal.SIGHUP)
        nginx.await_log(rf"\[emerg\].* penstock: \S*customers.csv:\d+: {cause}")
        self.assertEqual(nginx.worker_pids(), workers)

    def test_a_file_that_is_cut_or_has_only_its_header_leaves_the_old_one_in_force(self) -> None:
        nginx = self.with_customers("")
        nginx.expected_faults = "customers.csv"
        self.assert_refused(nginx, HEADER + "ann-key,ann,p", "the last row has no line break")
        self.assert_refused(nginx, HEADER, "there are no customers, where there were 2")
        await_lines(nginx, "reload failed, the old rules stay in force", 2)
        self.assertEqual(statuses(nginx, "bob"), {200})
        nginx.replace("customers.csv", HEADER + ANN)
        nginx.reload()
        await_lines(nginx, "reloaded .* customers=1 customers_before=2", 1)
        self.assertEqual(statuses(nginx, "bob"), {403})

    def test_a_reload_compares_the_file_with_what_the_workers_have_watched_in(self) -> None:
        nginx = self.with_customers("watch: true", rows="")
        nginx.replace("customers.csv", HEADER + ANN + BOB + CAT)
        await_lines(nginx, "reloaded .* customers=3 customers_before=0")
        self.assert_refused(nginx, HEADER, "there are no customers, where there were 3")
        nginx.kill_workers()
        nginx.expected_faults += "|customers.csv"
        self.assertEqual(statuses(nginx, "cat"), {200})

    @unittest.skipIf(SANITIZED, "a sanitizer keeps memory that is freed")
    def test_the_masters_memory_returns_to_one_table(self) -> None:
        nginx = self.with_customers("", "".join(f"k{i},c{i},pro\n" for i in range(100_000)))

        def resident_kib() -> int:
            status = Path(f"/proc/{nginx.process.pid}/status").read_text()
            return int(status.partition("RssAnon:")[2].split()[0])

        at_start = resident_kib()
        for _ in range(5):
            nginx.reload()
        self.assertLess(resident_kib(), at_start * 1.3)
