"""What it costs to relay a model's stream through nginx with a budget on it, and through LiteLLM.

This process is both the client and the model, on one core. The relay has the other.
"""

import contextlib
import json
import os
import re
import socket
import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measure import ROOT, Figures, cpu_us, free_port, heading, require, row, run_rounds, running
from nginx_path import NGINX

ROUNDS = int(os.environ.get("ROUNDS", "15"))
EVENTS = 200
TOKENS = 10**12
RULES = f"""
store: file:state
customers: {{file: customers.csv, by: bearer}}
prices: {{small: {{input: 0.15, output: 0.60}}}}
refusal: {{style: openai}}
rules:
  - {{name: tokens, key: customer:id, if_missing: deny, cost: tokens, limit: {TOKENS}/month}}
  - {{name: budget, key: [customer:id, model], cost: price, limit: 1000000 USD/month}}
"""
CALL = json.dumps(
    {"model": "small", "stream": True, "messages": [{"role": "user", "content": "Why? " * 200}]}
)
REQUEST = (
    "POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer sk-bench\r\n"
    f"Content-Type: application/json\r\nContent-Length: {len(CALL)}\r\n\r\n{CALL}"
).encode()
HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n"
    b"Transfer-Encoding: chunked\r\n\r\n"
)


def chunk(data: str) -> bytes:
    return f"{len(data) + 8:x}\r\ndata: {data}\n\n\r\n".encode()


def event(**fields: object) -> bytes:
    head = {
        "id": "chatcmpl-8f3a",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "small",
    }
    return chunk(json.dumps(head | fields, separators=(",", ":")))


WORDS = [f" word{number}" for number in range(EVENTS)]
STREAM = [
    event(choices=[{"index": 0, "delta": {"content": word}, "finish_reason": None}])
    for word in WORDS
]
STOP = event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
USAGE = event(choices=[], usage={"prompt_tokens": 400, "completion_tokens": EVENTS})
END = chunk("[DONE]") + b"0\r\n\r\n"


def read_until(connection: socket.socket, mark: bytes) -> bytes:
    received = b""
    while mark not in received:
        piece = connection.recv(1 << 16)
        require(bool(piece), f"a connection ended after {received[-300:]!r}")
        received += piece
    return received


def relay_one(client: socket.socket, model: socket.socket, at_once: bool) -> tuple[float, bytes]:
    """Returns the microseconds to the first token, and the response's start. Unless they go all at
    once, each event is sent when the one before has arrived, as from a model that is the slower."""
    began = time.perf_counter()
    client.sendall(REQUEST)
    with model.accept()[0] as upstream:
        upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        request = read_until(upstream, b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: (\d+)", request)
        while length and len(request.partition(b"\r\n\r\n")[2]) < int(length[1]):
            request += upstream.recv(1 << 16)
        upstream.sendall(HEAD + STREAM[0])
        start = read_until(client, WORDS[0].encode())
        first_token_us = (time.perf_counter() - began) * 1e6
        for word, text in [] if at_once else zip(WORDS[1:], STREAM[1:], strict=True):
            upstream.sendall(text)
            read_until(client, word.encode())
        rest = b"".join(STREAM[1:]) if at_once else b""
        upstream.sendall(rest + STOP + (USAGE if b"include_usage" in request else b"") + END)
        read_until(client, b"\r\n0\r\n\r\n")
    return first_token_us, start


def trial(port: int, pid: int, model: socket.socket, streams: int, at_once: bool) -> Figures:
    with socket.create_connection(("127.0.0.1", port), timeout=60) as client:
        before = cpu_us(pid)
        results = [relay_one(client, model, at_once) for _ in range(streams)]
        cpu = (cpu_us(pid) - before) / streams
    left = [
        int(found[1]) for _, start in results if (found := re.search(rb'"tokens";r=(\d+)', start))
    ]
    require(not left or left[0] - left[-1] == (streams - 1) * (400 + EVENTS), "a wrong charge")
    return {"cpu": cpu, "first": statistics.median(us for us, _ in results), "charged": len(left)}


@contextlib.contextmanager
def nginx(folder: Path, model_port: int, module: Path | None) -> Iterator[tuple[int, int]]:
    port = free_port()
    folder.mkdir()
    (folder / "rules.yaml").write_text(RULES)
    (folder / "customers.csv").write_text("key,id\nsk-bench,acme\n")
    server = f"""server {{ listen 127.0.0.1:{port}; {"penstock rules.yaml;" if module else ""}
        location / {{ proxy_pass http://127.0.0.1:{model_port};
                      proxy_http_version 1.1; proxy_buffering off; }} }}"""
    main = f"load_module {module};" if module else ""
    (folder / "nginx.conf").write_text(NGINX.format(main=main, http=server))
    words = ["/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with running(port, "taskset", "-c", 0, *words) as pid:
        yield port, pid


@contextlib.contextmanager
def litellm(folder: Path, model_port: int) -> Iterator[tuple[int, int]]:
    """It has no database, and so enforces no budget. It is kept from fetching its list of prices."""
    port, config = free_port(), folder / "litellm.yaml"
    backend = {"model": "openai/small", "api_base": f"http://127.0.0.1:{model_port}/v1"}
    models = [{"model_name": "small", "litellm_params": backend | {"api_key": "none"}}]
    config.write_text(
        json.dumps({"model_list": models, "general_settings": {"master_key": "sk-bench"}})
    )
    settings = ["LITELLM_LOCAL_MODEL_COST_MAP=True", "NO_PROXY=127.0.0.1", "no_proxy=127.0.0.1"]
    flags = ["--config", config, "--host", "127.0.0.1", "--port", port, "--telemetry", "False"]
    # Its login page imports fastapi-sso, which conda-forge lacks. No call to a model uses that.
    (sso := folder / "fastapi_sso/sso").mkdir(parents=True)
    (sso / "microsoft.py").write_text("class MicrosoftSSO: pass")
    (sso / "base.py").write_text(
        "from pydantic import BaseModel as OpenID\nDiscoveryDocument = dict"
    )
    settings.append(f"PYTHONPATH={folder}")
    program = ROOT / "build/litellm/bin/litellm"
    with running(port, "env", *settings, "taskset", "-c", 0, program, *flags) as pid:
        yield port, pid


def report(runs: list[dict[str, Figures]]) -> None:
    def pair(ours: str, theirs: str, figure: str) -> tuple[float, float]:
        pairs = [(run[ours][figure], run[theirs][figure]) for run in runs]
        return sorted(pairs, key=lambda both: both[0] / both[1])[len(pairs) // 2]

    heading(f"A stream of {EVENTS} events (µs)")
    for work, suffix in [("CPU, event by event", ""), ("CPU, all events at once", " at once")]:
        ours, theirs = pair(f"penstock{suffix}", f"nginx{suffix}", "cpu")
        row(work, ours, "nginx alone", theirs, most=float("inf") if suffix else 1.15)
    ours, theirs = pair("penstock", "litellm", "cpu")
    row("CPU, event by event", ours, "LiteLLM", theirs)
    ours, theirs = (
        statistics.median(run[name]["first"] - run["nginx"]["first"] for run in runs)
        for name in ("penstock", "litellm")
    )
    row("added to nginx's time to the first token", ours, "as the bound", 200, most=1)
    row("added to nginx's time to the first token", max(ours, 1), "LiteLLM", theirs)


def run(build: Path) -> None:
    cores = os.sched_getaffinity(0)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        model.settimeout(60)
        port, module = model.getsockname()[1], build / "nginx/ngx_http_penstock_module.so"
        trials = {}
        for name, loaded in [("nginx", None), ("penstock", module)]:
            relay = stack.enter_context(nginx(folder / name, port, loaded))
            trials[name] = partial(trial, *relay, model, 100, False)
            trials[f"{name} at once"] = partial(trial, *relay, model, 300, True)
        trials["litellm"] = partial(
            trial, *stack.enter_context(litellm(folder, port)), model, 5, False
        )
        os.sched_setaffinity(0, {max(cores)})
        stack.callback(os.sched_setaffinity, 0, cores)
        runs = run_rounds(trials, 1 + ROUNDS)[1:]
    require(all(run["penstock"]["charged"] for run in runs), "the rules did not apply")
    report(runs)
