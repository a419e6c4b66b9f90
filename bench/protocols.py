"""Envoy's gRPC call beside a Go server that returns a canned reply, and HAProxy's SPOE beside an
HTTP check and a stick table. CL.THROTTLE beside Redis with a script.

The servers have one core, and the load the other."""

import os
import re
import subprocess
import tempfile
import urllib.request
from functools import partial
from pathlib import Path

import redis_store
import server
from measure import ROOT, Figures, cpu_us, free_port, heading, interleave, require, row, running

CALLS = 100_000
METHOD = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"
LIMITS = """
domain: site
descriptors:
  - {key: remote_address, rate_limit: {unit: hour, requests_per_unit: 100000000}}
  - key: plan
    value: free
    descriptors: [{key: user, rate_limit: {unit: day, requests_per_unit: 100000000}}]
"""


# The least that a script can do for this job: GCRA, with one read and one write.
THROTTLE_SCRIPT = """
local interval, time = ARGV[3] / ARGV[2], redis.call('TIME')
local now, room = time[1] + time[2] / 1e6, (ARGV[1] + 1) * interval
local used = math.max((tonumber(redis.call('GET', KEYS[1])) or now) - now, 0) + interval
if used > room then return {1, ARGV[1] + 1, 0, used - room, used - interval} end
redis.call('SET', KEYS[1], now + used, 'EX', math.ceil(used))
return {0, ARGV[1] + 1, (room - used) / interval, -1, used}
"""
THROTTLE_ARGUMENTS = ["client:__rand_int__", "999", "1", "3600"]


def field(number: int, payload: bytes) -> bytes:
    return bytes([number << 3 | 2, len(payload)]) + payload


def descriptor(*entries: tuple[bytes, bytes]) -> bytes:
    return field(2, b"".join(field(1, field(1, key) + field(2, value)) for key, value in entries))


def h2load(folder: Path, port: int, calls: int) -> float:
    """Returns the 99th percentile of the calls' microseconds."""
    message = field(1, b"site") + descriptor((b"remote_address", b"192.0.2.1"))
    message += descriptor((b"plan", b"free"), (b"user", b"alice"))
    (folder / "body").write_bytes(len(message).to_bytes(5) + message)
    log = folder / "calls.tsv"
    log.unlink(missing_ok=True)
    command = f"taskset -c 1 h2load -n {calls} -c 4 -m 16 -d {folder}/body --log-file {log}".split()
    command += ["-H", "content-type: application/grpc", "-H", "te: trailers"]
    output = subprocess.check_output([*command, f"http://127.0.0.1:{port}{METHOD}"], text=True)
    replies = re.search(r"\((\d+)\) data", output)
    require(bool(replies and int(replies[1]) >= 15 * calls), "some calls got no reply")
    return sorted(int(line.split()[2]) for line in log.read_text().splitlines())[calls * 99 // 100]


def grpc_trial(folder: Path, *command: object) -> Figures:
    port = free_port()
    with running(port, "taskset", "-c", 0, *command, port) as pid:
        h2load(folder, port, CALLS // 10)
        before = cpu_us(pid)
        p99 = h2load(folder, port, CALLS)
        return {"cpu": (cpu_us(pid) - before) / CALLS, "p99": p99}


def grpc(build: Path, folder: Path) -> None:
    debians_packages = os.environ | {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode"}
    subprocess.run(
        ["go", "build", "-o", folder / "peer", ROOT / "bench/grpc_peer.go"],
        check=True,
        env=debians_packages,
    )
    (folder / "limits.yaml").write_text(LIMITS)
    ours = [build / "penstock", "serve", "--envoy-config", folder / "limits.yaml"]
    options = ["--listen", 0, "--api", 0, "--threads", 1, "--grpc"]
    got = interleave(
        {
            "ours": partial(grpc_trial, folder, *ours, *options),
            "Go": partial(grpc_trial, folder, folder / "peer"),
        }
    )
    row("a gRPC call, CPU", got["ours"]["cpu"], "Go, canned", got["Go"]["cpu"], most=0.333)
    row("  p99 latency", got["ours"]["p99"], "Go, canned", got["Go"]["p99"], most=1)


def spoe_trial(build: Path, folder: Path) -> Figures:
    """The shipped files, with HAProxy itself for the app, as in the stick table's trial."""
    site, agent, api = free_port(), free_port(), free_port()
    text = (ROOT / "proxies/haproxy.cfg").read_text()
    text = text.replace("global\n", "global\n    nbthread 1\n    maxconn 1024\n")
    text = text.replace(":8080", f"127.0.0.1:{site}").replace(":4292", f":{agent}")
    text = text.replace("server app 127.0.0.1:3000", "http-request return status 200")
    (folder / "haproxy.cfg").write_text(text)
    (folder / "haproxy-spoe.conf").write_text((ROOT / "proxies/haproxy-spoe.conf").read_text())
    ours = server.penstock(build, f"rules: [{{name: clients, limit: {server.LIMIT}}}]", folder, 0)
    with (
        running(agent, "taskset", "-c", 0, *ours, "--spoe", agent, "--api", api) as pid,
        running(
            site, "taskset", "-c", 0, "/usr/sbin/haproxy", "-db", "-f", folder / "haproxy.cfg"
        ) as proxy,
    ):
        server.wrk(site, 1, 1)
        before, proxy_before = cpu_us(pid), cpu_us(proxy)
        requests = server.wrk(site, server.SECONDS, 1)["requests"]
        own, proxys = cpu_us(pid) - before, cpu_us(proxy) - proxy_before
        with urllib.request.urlopen(f"http://127.0.0.1:{api}/metrics") as metrics:
            checks = re.search(r'checks_total{result="allowed"} (\d+)', metrics.read().decode())
        require(bool(checks and int(checks[1]) > requests), "some requests were not checked")
        return {"cpu": own / requests, "whole": (own + proxys) / requests}


def spoe(build: Path, folder: Path) -> None:
    one_rule = partial(server.penstock, build, f"rules: [{{name: clients, limit: {server.LIMIT}}}]")
    got = interleave(
        {
            "spoe": partial(spoe_trial, build, folder),
            "http": partial(server.trial, one_rule),
            "table": partial(server.trial, server.haproxy),
        }
    )
    row("a SPOE check, our CPU", got["spoe"]["cpu"], "an HTTP check", got["http"]["cpu"], most=1)
    row(
        "  with HAProxy's CPU",
        got["spoe"]["whole"],
        "a stick table",
        got["table"]["cpu"],
        most=float("inf"),
    )


def resp_figures(port: int, pid: int, pipeline: int, *command: str) -> Figures:
    """Every call is allowed, and spends from one of 1,000 keys."""
    load = f"taskset -c 1 redis-benchmark -p {port} -n {CALLS} -c 16 -P {pipeline} -r 1000 -q"
    before = cpu_us(pid)
    subprocess.run([*load.split(), *command, *THROTTLE_ARGUMENTS], check=True, capture_output=True)
    cpu = (cpu_us(pid) - before) / CALLS
    reply = redis_store.ask(port, *command, "client:000000000007", *THROTTLE_ARGUMENTS[1:]).split()
    require(reply[0] == "0" and int(reply[2]) < 990, "the calls were not counted")
    return {"cpu": cpu}


def throttle_trial(build: Path, pipeline: int) -> Figures:
    port = free_port()
    options = ["--listen", 0, "--api", 0, "--threads", 1, "--resp", port]
    with running(port, "taskset", "-c", 0, build / "penstock", "serve", *options) as pid:
        return resp_figures(port, pid, pipeline, "CL.THROTTLE")


def script_trial(pipeline: int) -> Figures:
    with redis_store.redis() as (port, pid):
        sha = redis_store.ask(port, "SCRIPT", "LOAD", THROTTLE_SCRIPT).strip()
        return resp_figures(port, pid, pipeline, "EVALSHA", sha, "1")


def resp(build: Path) -> None:
    for work, pipeline in (("CL.THROTTLE, CPU", 1), ("  16 to a pipeline", 16)):
        got = interleave(
            {
                "ours": partial(throttle_trial, build, pipeline),
                "script": partial(script_trial, pipeline),
            }
        )
        row(work, got["ours"]["cpu"], "Redis with a script", got["script"]["cpu"], most=1)


def run(build: Path) -> None:
    heading("Envoy, HAProxy and RESP, in microseconds")
    with tempfile.TemporaryDirectory() as folder:
        grpc(build, Path(folder))
        spoe(build, Path(folder))
    resp(build)
