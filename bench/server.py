"""The server beside nginx's limit_req. The server has one core and wrk the other."""

import json
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from measure import ROOT, Figures, cpu_us, free_port, heading, interleave, require, row, running

SECONDS = 3

# Every contender keeps each client's state, and lets every request through.
LIMIT = "7/min burst 10000"
NGINX = """
daemon off; master_process off; pid pid; events {{ worker_connections 1024; }}
http {{
    access_log off; keepalive_requests 100000000;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    limit_req_zone $http_x_forwarded_for zone=clients:64m rate=7r/m;
    server {{
        listen 127.0.0.1:{port};
        location / {{ limit_req zone=clients burst=10000 nodelay; empty_gif; }}
    }}
}}
"""

Command = Callable[[Path, int], list[object]]


def nginx(folder: Path, port: int) -> list[object]:
    (folder / "nginx.conf").write_text(NGINX.format(port=port))
    return ["/usr/sbin/nginx", "-p", folder, "-e", "stderr", "-c", folder / "nginx.conf"]


def penstock(build: Path, rules: str, folder: Path, port: int) -> list[object]:
    (folder / "rules.yaml").write_text(rules)
    return [
        build / "penstock",
        "serve",
        folder / "rules.yaml",
        "--listen",
        port,
        "--api",
        0,
        "--threads",
        1,
    ]


def wrk(port: int, seconds: int, depth: int) -> Figures:
    script = ROOT / "bench/clients.lua"
    command = [
        "taskset",
        "-c",
        1,
        "wrk",
        "-t1",
        "-c64",
        f"-d{seconds}s",
        "-s",
        script,
        f"http://127.0.0.1:{port}",
        "--",
        depth,
    ]
    done = subprocess.run([str(word) for word in command], check=True, capture_output=True)
    figures: Figures = json.loads(done.stderr)
    require(figures["requests"] > 0 and figures["errors"] == 0, "some requests failed")
    return figures


def trial(command: Command, depth: int = 1) -> Figures:
    port = free_port()
    with (
        tempfile.TemporaryDirectory() as folder,
        running(port, "taskset", "-c", 0, *command(Path(folder), port)) as pid,
    ):
        wrk(port, 1, depth)
        before = cpu_us(pid)
        figures = wrk(port, SECONDS, depth)
        return {"cpu": (cpu_us(pid) - before) / figures["requests"], "p99": figures["p99"]}


def run(build: Path) -> None:
    one_rule = partial(penstock, build, f"rules: [{{name: clients, limit: {LIMIT}}}]")
    heading("HTTP checks, in microseconds")
    got = interleave({"ours": partial(trial, one_rule), "nginx": partial(trial, nginx)}, 3)
    row("CPU a request", got["ours"]["cpu"], "nginx", got["nginx"]["cpu"], most=1)
    row("p99 latency", got["ours"]["p99"], "nginx", got["nginx"]["p99"], most=1)
