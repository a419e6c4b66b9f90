"""The server beside nginx's limit_req and HAProxy's stick table. The server has one core and wrk the other."""

import json
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from measure import ROOT, Figures, cpu_us, free_port, heading, interleave, require, row, running

SECONDS = 2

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

HAPROXY = """
global
    nbthread 1
    maxconn 1024
frontend clients
    mode http
    timeout client 30s
    bind 127.0.0.1:{port}
    stick-table type ip size 1m expire 1m store http_req_rate(1m)
    http-request track-sc0 req.hdr_ip(X-Forwarded-For)
    http-request deny deny_status 429 if {{ sc_http_req_rate(0) gt 10000 }}
    http-request return status 200
"""

Command = Callable[[Path, int], list[object]]


def nginx(folder: Path, port: int) -> list[object]:
    (folder / "nginx.conf").write_text(NGINX.format(port=port))
    return ["/usr/sbin/nginx", "-p", folder, "-e", "stderr", "-c", folder / "nginx.conf"]


def haproxy(folder: Path, port: int) -> list[object]:
    (folder / "haproxy.cfg").write_text(HAPROXY.format(port=port))
    return ["/usr/sbin/haproxy", "-db", "-f", folder / "haproxy.cfg"]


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


def wrk(port: int, seconds: int, depth: int, skip: int = 0, clients: int = 100_000) -> Figures:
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
        skip,
        clients,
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
    by_path = [f"{{name: r{i}, limit: {LIMIT}, match: {{path: /v1/{i}/*}}}}" for i in range(1000)]
    many_rules = partial(penstock, build, f"rules: [{', '.join(by_path)}]")
    heading("HTTP checks, in microseconds")
    trials: dict[str, Command] = {
        "ours": one_rule,
        "nginx": nginx,
        "HAProxy": haproxy,
        "rules": many_rules,
    }
    got = interleave({name: partial(trial, command) for name, command in trials.items()})
    for figure, work in (("cpu", "CPU a request"), ("p99", "p99 latency")):
        for peer in ("nginx", "HAProxy"):
            row(work, got["ours"][figure], peer, got[peer][figure], most=1)
    row(
        "CPU a request, with 1,000 rules",
        got["rules"]["cpu"],
        "with one",
        got["ours"]["cpu"],
        most=1.3,
    )
    got = interleave({"ours": partial(trial, one_rule, 16), "nginx": partial(trial, nginx, 16)})
    row(
        "CPU a request, pipelined 16 deep",
        got["ours"]["cpu"],
        "nginx",
        got["nginx"]["cpu"],
        most=0.2,
    )
