"""Starting Penstock's server and other programs on loopback, and talking HTTP to them."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

from support import PENSTOCK, ROOT, Case


def eventually(probe, what, seconds=20):
    """Returns the first true value of probe(). A long wait probes less often."""
    start = time.monotonic()
    while not (value := probe()):
        if (waited := time.monotonic() - start) > seconds:
            raise AssertionError(f"timed out waiting for {what}")
        time.sleep(min(max(waited / 25, 0.01), 0.05))
    return value


@contextlib.contextmanager
def frozen(process):
    """Stops a process for the block. Its threads run on for a moment after the signal is sent."""
    process.send_signal(signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def await_sleep(process):
    """Waits until all its threads are asleep, ten looks in a row. A thread that spins is never
    asleep, however little of a processor it gets."""

    def is_asleep():
        stats = Path(f"/proc/{process.pid}/task").glob("*/stat")
        return {stat.read_text().rpartition(") ")[2][0] for stat in stats} == {"S"}

    eventually(lambda: all(is_asleep() for _ in range(10)), "the process to sleep")


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def ports():
    """Yields ports below those that the kernel hands out. It claims each of the latest by the name
    of a Unix socket, so that no test running beside this one can pick the same."""
    claims = []
    for step in range(20_000):
        port = 10_000 + (os.getpid() % 100 * 200 + step) % 20_000
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0penstock-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        claims.append(claim.detach())
        if len(claims) > 64:
            os.close(claims.pop(0))
        yield port


free_port = ports().__next__


def connect(port, source="127.0.0.1"):
    # To bind a port before connecting, the kernel searches all those that are still closing.
    bound = None if source == "127.0.0.1" else (source, 0)
    return http.client.HTTPConnection("127.0.0.1", port, timeout=20, source_address=bound)


def send(connection, path="/", method="GET", headers=(), body=None):
    """`headers` is a dict, or pairs. The response has its body as `text`."""
    pairs = list(headers.items() if isinstance(headers, dict) else headers)
    connection.putrequest(method, path, skip_host=any(name == "Host" for name, _ in pairs))
    for name, value in pairs + ([("Content-Length", len(body))] if body is not None else []):
        connection.putheader(name, value)
    connection.endheaders(body)
    response = connection.getresponse()
    response.text = response.read().decode(errors="replace")
    return response


def fetch(port, *words, source="127.0.0.1", **options):
    with contextlib.closing(connect(port, source)) as connection:
        return send(connection, *words, **options)


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


class Server:
    def __init__(self, process, log_path, rules_path):
        self.process, self.log_path, self.rules_path = process, log_path, rules_path
        self.expected_status = 0
        line = self.await_log(r"started listen=(\S+) api=(\S+)|penstock: .*")
        assert line[1], line[0]
        self.port, self.api = (
            int(a.rpartition(":")[2]) if a[0] != "u" else a for a in line.groups()
        )

    def log(self):
        return self.log_path.read_text()

    def await_log(self, pattern):
        return eventually(lambda: re.search(pattern, self.log()), pattern)

    def check(self, path="/", client=None, headers=(), **options):
        pairs = list(headers.items() if isinstance(headers, dict) else headers)
        return fetch(
            self.port,
            path,
            headers=pairs + ([("X-Forwarded-For", client)] if client else []),
            **options,
        )

    def statuses(self, count, *words, **options):
        return [self.check(*words, **options).status for _ in range(count)]

    def post(self, route, body, **options):
        response = fetch(self.api, route, "POST", body=json.dumps(body).encode(), **options)
        response.json = json.loads(response.text)
        return response

    def call(self, verb, **check):
        return self.post(f"/v1/{verb}", {"checks": [check]})

    def metric(self, name):
        text = fetch(self.api, "/metrics").text
        return float(re.search(rf"^penstock_{re.escape(name)} (\S+)$", text, re.M)[1])

    def await_metric(self, name, value):
        eventually(lambda: self.metric(name) == value, f"{name} to be {value}")

    def reload(self, rules):
        done = self.log().count(" reload")
        self.rules_path.write_text(rules)
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: self.log().count(" reload") > done, "the reload")

    def raw(self, port=None):
        return socket.create_connection(("127.0.0.1", port or self.port), timeout=20)

    def stop(self):
        self.process.terminate()
        return self.process.wait(20)

    def kill(self):
        self.expected_status = -signal.SIGKILL
        self.process.kill()
        self.process.wait(20)


class ServerCase(Case):
    def program(self, name):
        """Finds a program, or skips the test. In CI nothing is skipped."""
        path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:{ROOT}/build/conda/bin")
        if not path:
            (self.fail if os.environ.get("CI") else self.skipTest)(f"{name} is not installed")
        return path

    def start(self, *words, **options):
        """Runs a program until the test ends. Returns it and the path of its log."""
        log_path = self.folder / f"log-{len(list(self.folder.glob('log-*')))}"
        with log_path.open("wb") as log:
            options = {
                "stdin": subprocess.DEVNULL,
                "stdout": log,
                "stderr": log,
                "cwd": self.folder,
            } | options
            self.keep_state_here(options)
            process = subprocess.Popen([str(word) for word in words], **options)
        self.addCleanup(self.end, process)
        return process, log_path

    def end(self, process):
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()
            raise

    def serve(self, rules, *flags, program=PENSTOCK, **options):
        """`rules` is a file's text, or None. The server must exit cleanly unless `kill` ends it."""
        path = (
            self.write(f"rules-{len(list(self.folder.glob('rules-*')))}.yaml", rules)
            if rules
            else None
        )
        words = [
            "serve",
            *([path] if path else []),
            "--listen",
            "127.0.0.1:0",
            "--api",
            "127.0.0.1:0",
        ]
        server = Server(*self.start(program, *words, "--threads", "2", *flags, **options), path)
        self.addCleanup(
            lambda: self.assertEqual(server.stop(), server.expected_status, server.log()[-3000:])
        )
        return server
