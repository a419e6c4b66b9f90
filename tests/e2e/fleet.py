"""Real Redis servers on loopback: alone, under Sentinel and as a cluster."""

import contextlib
import functools
import itertools
import os
import socket
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

from serving import ServerCase, accepts, connect, eventually, fetch, free_port, send

# For a test that pauses Redis, or that is too long to run again whenever Redis is late. Otherwise
# prefer the default timeout, under `judged_when_redis_is_prompt`.
PATIENT = "timeout=5s"
LATE = "did not answer in time"
ATTEMPTS = 6
MACHINES = itertools.count()


def judged_when_redis_is_prompt(test):
    """Applies `judge_when_redis_is_prompt` to a whole test, which must have no subtests."""

    @functools.wraps(test)
    def run(self):
        def attempt(number):
            if number:
                self.doCleanups()
                self.setUp()
            test(self)

        self.judge_when_redis_is_prompt(attempt)

    return run


class Redis:
    def __init__(self, process, port, words):
        self.process, self.port, self.words = process, port, words
        self.url = f"redis://127.0.0.1:{port}"

    def __call__(self, *words):
        """Runs a command. An error comes back as its text."""
        words = [word if isinstance(word, bytes) else str(word).encode() for word in words]
        return self.send(
            b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words)
        )

    def send(self, command):
        with socket.create_connection(("127.0.0.1", self.port), timeout=20) as connection:
            connection.sendall(command)
            with connection.makefile("rb") as stream:
                return self.read(stream)

    def read(self, stream):
        line = stream.readline().decode()
        kind, rest = line[0], line[1:-2]
        if kind in "+-":
            return rest
        if kind == ":" or rest == "-1":
            return int(rest) if kind == ":" else None
        if kind == "*":
            return [self.read(stream) for _ in range(int(rest))]
        return stream.read(int(rest) + 2)[:-2].decode("latin-1")

    def records(self):
        """The names of the keys that hold clients' state."""
        return sorted(self("KEYS", "*:1:{*"))

    def calls(self):
        stats = self("INFO", "commandstats").partition("cmdstat_evalsha:calls=")[2]
        return int(stats.partition(",")[0] or 0)


class FleetCase(ServerCase):
    server_program = "redis-server"

    def redis(self, *flags, port=None, program=None, config=None):
        port = port or free_port()
        folder = self.folder / f"redis-{port}"
        folder.mkdir(exist_ok=True)
        words = [
            self.program(program or self.server_program),
            *([config] if config else []),
            "--port",
            port,
            "--bind",
            "127.0.0.1",
        ]
        words += [
            "--dir",
            folder,
            *([] if config else ["--save", "", "--repl-diskless-sync-delay", 0]),
            *flags,
        ]
        process, log = self.start(*words)
        eventually(lambda: process.poll() is not None or accepts(port), "Redis")
        self.assertIsNone(process.poll(), log.read_text())
        return Redis(process, port, words)

    def member(self):
        bus = free_port()
        node = self.redis(
            "--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-node-timeout", 1500
        )
        node.bus, node.id = bus, node("CLUSTER", "MYID")
        return node

    def cluster(self):
        nodes = [self.member() for _ in range(3)]
        for i, node in enumerate(nodes):
            node("CLUSTER", "ADDSLOTSRANGE", i * 16384 // 3, (i + 1) * 16384 // 3 - 1)
            node("CLUSTER", "SET-CONFIG-EPOCH", i + 1)
        for node in nodes[1:]:
            node("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, nodes[0].bus)
        eventually(
            lambda: all("cluster_state:ok" in node("CLUSTER", "INFO") for node in nodes),
            "the cluster",
        )
        return nodes, f"redis+cluster://127.0.0.1:{free_port()},127.0.0.1:{nodes[0].port}"

    def nodes(self, url, rules, count=2):
        """Servers that stand for as many machines."""
        return [self.server_on(url, rules, next(MACHINES)) for _ in range(count)]

    def server_on(self, url, rules, machine, head=""):
        """Servers on one machine share its state directory."""
        env = os.environ | {"STATE_DIRECTORY": str(self.folder / f"machine-{machine}")}
        return self.serve(f"store: '{url}'\n{head}rules: {rules}", env=env)

    def late_answers(self):
        """How often the test's programs have logged that Redis missed the timeout."""
        logs = [*self.folder.glob("log-*"), *self.folder.glob("nginx-*/error.log")]
        return sum(log.read_text(errors="replace").count(LATE) for log in logs)

    def judge_when_redis_is_prompt(self, attempt):
        """A busy machine can keep Redis from answering within the default timeout, and decisions
        are then rightly degraded. So `attempt(number)` is called again if it fails and Penstock
        says that Redis was late. Any other failure stands, and so does the last."""
        for number in range(ATTEMPTS):
            before = self.late_answers()
            try:
                return attempt(number)
            except unittest.SkipTest:
                raise
            except Exception as failure:
                if number == ATTEMPTS - 1 or not self.was_redis_late(failure, before):
                    raise
                print("[Redis was late]", end=" ", flush=True)

    def was_redis_late(self, failure, before):
        """A command says so at once, and a server within a few ticks."""
        with contextlib.suppress(AssertionError):
            return eventually(lambda: LATE in str(failure) or self.late_answers() > before, LATE, 3)
        return False

    def is_well(self, server):
        return '"ok"' in fetch(server.api, "/healthz").text

    def assert_exact(self, servers):
        """Waits until a key is decided with nothing degraded. A rule of 3 on the query's k must
        then hold across the servers."""

        def undegraded_statuses():
            path = f"/?k=exact{time.monotonic_ns()}"
            answers = [server.check(path) for server in servers * 3]
            if any(answer.headers["Penstock-Degraded"] for answer in answers):
                return None
            return [answer.status for answer in answers]

        statuses = eventually(undegraded_statuses, "decisions that are not degraded")
        self.assertEqual(statuses, [200] * 3 + [429] * (len(statuses) - 3))

    def await_health(self, servers):
        """A problem is reported until it has stayed away for five seconds."""
        eventually(lambda: all(map(self.is_well, servers)), "health")

    @contextlib.contextmanager
    def load(self, servers):
        """Keeps requests going. None may get a 5xx, or wait for Redis to come back."""
        done = threading.Event()

        def client(server):
            answers = []
            with contextlib.closing(connect(server.port)) as connection:
                while not done.wait(0.002) and len(answers) < 100_000:
                    start = time.monotonic()
                    status = send(connection, f"/?k={len(answers) % 500}").status
                    answers.append((time.monotonic() - start, status))
            return answers

        with ThreadPoolExecutor(len(servers) * 2) as pool:
            runs = pool.map(client, servers * 2)
            try:
                yield
            finally:
                done.set()
        answers = [answer for run in runs for answer in run]
        self.assertLessEqual({status for _, status in answers}, {200, 429})
        self.assertLess(max(answers)[0], 1)
        print(
            f"[{len(answers)} requests, the slowest {max(answers)[0] * 1000:.0f} ms]",
            end=" ",
            flush=True,
        )
