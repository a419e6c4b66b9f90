"""Times contenders in Python, and prints their figures.

python_calls.py WORK STORE CALLS    one limiter's call
python_calls.py requests            what each limiter adds to a request through Flask
"""

import importlib
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

KEYS = [f"10.0.{i // 250}.{i % 250}" for i in range(10_000)]
LIMIT = "100000/hour"
ROUNDS, ROUND_REQUESTS = 31, 1000
PEERS = {
    "middleware": "flask-limiter",
    "extension": "flask-limiter",
    "extension-route": "flask-limiter-route",
}

# The type checker has none of these.
flask, flask_limiter, limits, penstock = map(
    importlib.import_module, ["flask", "flask_limiter", "limits", "penstock"]
)

Call = Callable[[str], object]


def hit(store: str) -> Call:
    limiter = limits.strategies.FixedWindowRateLimiter(limits.storage.storage_from_string(store))
    limit = limits.parse(LIMIT)
    return lambda key: limiter.hit(limit, key)


def add_flask_limiter(app: Any, default_limits: list[str]) -> Any:
    options = {
        "default_limits": default_limits,
        "storage_uri": "memory://",
        "headers_enabled": True,
    }
    app.limiter = flask_limiter.Limiter(flask_limiter.util.get_remote_address, app=app, **options)
    return app.limiter


def decorator(work: str, app: Any) -> Any:
    """The same limit beside the route, with no other."""
    if work == "flask-limiter-route":
        return add_flask_limiter(app, []).limit(LIMIT)
    return penstock.flask.Penstock(app, name="benchmark").limit(f"{LIMIT} fixed-window")


def request(work: str) -> Call:
    """Sends a request through Flask, as a WSGI server would. Both limiters send their headers."""
    app = flask.Flask(__name__)
    view = lambda: "Hello."  # noqa: E731
    if work in ("flask-limiter-route", "extension-route"):
        view = decorator(work, app)(view)
    app.get("/")(view)
    if work == "flask-limiter":
        add_flask_limiter(app, [LIMIT])
    if work in ("middleware", "extension"):
        with tempfile.TemporaryDirectory() as folder:
            with open(path := os.path.join(folder, "rules.yaml"), "w") as file:
                file.write(f"rules: [{{name: clients, limit: {LIMIT} fixed-window}}]")
            if work == "middleware":
                app.wsgi_app = penstock.wsgi.PenstockMiddleware(app.wsgi_app, path)
            else:
                penstock.flask.Penstock(app, path)
    environ = {
        "REQUEST_METHOD": "GET",
        "PATH_INFO": "/",
        "RAW_URI": "/",
        "HTTP_HOST": "example.com",
    }
    environ |= {"SERVER_NAME": "example.com", "SERVER_PORT": "80", "wsgi.url_scheme": "http"}

    def call(key: str) -> bool:
        response = app(environ | {"REMOTE_ADDR": key}, lambda *_: None)
        body = b"".join(response)
        response.close()
        return body == b"Hello."

    return call


def call_for(work: str, store: str) -> Call:
    if work in ("allow", "take"):
        call: Call = getattr(penstock.Limiter(f"{LIMIT} fixed-window", store=store), work)
        return call
    return hit(store)


def timed(call: Call, keys: list[str]) -> dict[str, float]:
    allowed, start_ns = 0, time.perf_counter_ns()
    for key in keys:
        if call(key):
            allowed += 1
    return {"ns": (time.perf_counter_ns() - start_ns) / len(keys), "allowed": allowed}


def added_to_requests() -> dict[str, float]:
    """A small difference needs short rounds in one process. For each of ours, this gives what it
    and its peer added in the round whose ratio is the median."""
    apps = {work: request(work) for work in ("flask", *PEERS, *PEERS.values())}
    for app in apps.values():
        timed(app, KEYS)
    chooser, rounds = random.Random(1), []
    for _ in range(ROUNDS):
        keys = chooser.choices(KEYS, k=ROUND_REQUESTS)
        got = {work: timed(app, keys) for work, app in apps.items()}
        if any(each["allowed"] != len(keys) for each in got.values()):
            raise SystemExit("Some requests were refused.")
        rounds.append({work: each["ns"] for work, each in got.items()})
    figures = {"flask": statistics.median(ns["flask"] for ns in rounds)}
    for ours, theirs in PEERS.items():
        pairs = [(ns[ours] - ns["flask"], ns[theirs] - ns["flask"]) for ns in rounds]
        pairs.sort(key=lambda pair: pair[0] / pair[1])
        figures[ours], figures[f"beside {ours}"] = pairs[ROUNDS // 2]
    return figures


def main() -> None:
    if sys.argv[1] == "requests":
        print(json.dumps(added_to_requests()))
        return
    call = call_for(*sys.argv[1:3])
    timed(call, KEYS)
    print(json.dumps(timed(call, random.Random(1).choices(KEYS, k=int(sys.argv[3])))))


if __name__ == "__main__":
    main()
