"""A site under load: a backend, a proxy that protects it in some way, and the arrivals."""

import contextlib
import os
import resource
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from measure import require, running

# Below those of outgoing connections, which would take a port while its server is not listening.
PORTS = iter(range(21000, 32000))

NGINX = """
load_module {build}/nginx/ngx_http_penstock_module.so;
daemon off; pid pid; error_log error.log crit; {user}
worker_processes {workers}; events {{ worker_connections 16000; }}
http {{
    access_log off; keepalive_requests 100000000;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    set_real_ip_from 127.0.0.1; real_ip_header X-Forwarded-For;
    limit_conn_zone $server_port zone=site:1m;
    upstream backend {{ server 127.0.0.1:{backend}; keepalive 256; keepalive_requests 100000000; }}
    server {{
        listen 127.0.0.1:{port} reuseport backlog=4096;
        {directive}
        location / {{ proxy_pass http://backend; proxy_http_version 1.1; proxy_set_header Connection ""; }}
    }}
}}
"""

# Its queue has the priority that auto is given, and the wait that auto would choose.
HAPROXY = """
global
    nbthread 1
    maxconn 8000
listen site
    mode http
    bind 127.0.0.1:{port}
    timeout client 60s
    timeout server 60s
    timeout connect 5s
    timeout queue 200ms
    retries 0
    option abortonclose
    http-reuse always
    http-request set-priority-class int(-1) if {{ path /checkout }}
    server backend 127.0.0.1:{backend} maxconn {cap}
"""


class Protection(NamedTuple):
    kind: str  # none, limit_conn, HAProxy or auto
    cap: int = 0


NONE, AUTO = Protection("none"), Protection("auto")


@dataclass(frozen=True)
class Stream:
    """Requests that arrive at random, `rate` a second. Times are in seconds."""

    rate: float
    since: float
    until: float
    path: str = "/"
    work: float = 0.05
    clients: range = range(1000, 1200)

    def argument(self) -> str:
        patience = 5 + self.work * 10
        numbers = self.since, self.until, self.rate, self.clients.start, len(self.clients), patience
        return f"{','.join(map(str, numbers))},{self.path}?ms={self.work * 1000:g}"


class Answer(NamedTuple):
    stream: int
    due: float
    lateness: float  # of the load generator
    latency: float
    status: int  # 0 if the client gave up, or was cut off


def read_answers(path: Path) -> list[Answer]:
    with path.open() as lines:
        return [
            Answer(int(stream), float(due), float(lateness), float(latency), int(status))
            for stream, due, lateness, latency, status in map(str.split, lines)
        ]


class Site:
    """Starts servers, which run until `stack` ends. Several sites can run side by side."""

    def __init__(self, build: Path, stack: contextlib.ExitStack) -> None:
        self.build, self.stack = build, stack
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))

    def folder(self) -> Path:
        return Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="penstock-")))

    def port(self) -> int:
        for port in PORTS:
            with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port
        raise SystemExit("There is no free port.")

    def start(self, port: int, *command: object) -> int:
        return self.stack.enter_context(running(port, *command))

    def start_backend(
        self, start: float, seconds: float, changes: Sequence[str], penalty: float = 0
    ) -> int:
        """Returns its port. traffic/backend.c explains the arguments."""
        port, program = self.port(), self.build / "bench/traffic/bench-backend"
        self.start(port, program, start, seconds, port, penalty, *changes)
        return port

    def start_nginx(self, backend: int, directive: str, workers: int = 2) -> tuple[int, int]:
        """Returns its port and process id. It has its own state, as if on a machine of its own."""
        port, folder = self.port(), self.folder()
        settings = {"build": self.build, "port": port, "backend": backend, "workers": workers}
        user = "user root;" if os.geteuid() == 0 else ""
        config = folder / "nginx.conf"
        config.write_text(NGINX.format(directive=directive, user=user, **settings))
        command = ["/usr/sbin/nginx", "-p", folder, "-e", "stderr", "-c", config]
        return port, self.start(port, "env", f"STATE_DIRECTORY={folder}", *command)

    def start_proxy(
        self, backend: int, protection: Protection, rules: str = "", workers: int = 2
    ) -> tuple[int, int]:
        """Returns its port and process id. Without `rules`, auto is the one line."""
        if protection.kind == "HAProxy":
            port, config = self.port(), self.folder() / "haproxy.cfg"
            config.write_text(HAPROXY.format(port=port, backend=backend, cap=protection.cap))
            return port, self.start(port, "/usr/sbin/haproxy", "-db", "-f", config)
        directive = f"limit_conn site {protection.cap};" if protection.cap else ""
        if protection == AUTO:
            path = self.folder() / "rules.yaml"
            path.write_text(rules)
            directive = f"penstock {path};" if rules else "penstock_limit auto;"
        return self.start_nginx(backend, directive, workers)

    @contextlib.contextmanager
    def loading(
        self, start: float, ports: Sequence[int], streams: Sequence[Stream], answers: Path
    ) -> Iterator[None]:
        """Sends the load, and waits for its end when the block is left."""
        command = [str(self.build / "bench/traffic/bench-load"), str(start)]
        command += [",".join(map(str, ports)), *(stream.argument() for stream in streams)]
        with answers.open("w") as output, subprocess.Popen(command, stdout=output) as load:
            try:
                yield
                require(load.wait() == 0, "the load generator failed")
            finally:
                load.terminate()


def kill_a_worker(nginx: int, at: float) -> None:
    time.sleep(max(at - time.monotonic(), 0))
    workers = Path(f"/proc/{nginx}/task/{nginx}/children").read_text().split()
    os.kill(int(workers[0]), signal.SIGKILL)


@dataclass
class Period:
    """The requests that were due within some time."""

    streams: Sequence[Stream]
    answers: list[Answer]

    def between(self, since: float, until: float) -> "Period":
        return Period(self.streams, [each for each in self.answers if since <= each.due < until])

    def of_stream(self, stream: int) -> "Period":
        return Period(self.streams, [each for each in self.answers if each.stream == stream])

    def timely(self, usual: float) -> list[Answer]:
        """Those that were served within 20 usual latencies: the site's, or a slower route's own."""
        return [
            each
            for each in self.answers
            if each.status == 200
            and each.latency <= 20 * max(usual, self.streams[each.stream].work)
        ]

    def served(self, usual: float = 0.05) -> float:
        """In percent."""
        return 100 * len(self.timely(usual)) / len(self.answers)

    def goodput(self, worker_seconds: float, usual: float = 0.05) -> float:
        """The work that was of use, in percent of what the backend can do."""
        return 100 * sum(self.streams[a.stream].work for a in self.timely(usual)) / worker_seconds

    def latency(self, quantile: float) -> float:
        """Of the requests that were not refused. One that was given up counts with its wait."""
        latencies = sorted(each.latency for each in self.answers if each.status in (0, 200))
        return latencies[int(quantile * len(latencies))] if latencies else float("nan")
