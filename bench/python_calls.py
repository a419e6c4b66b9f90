"""Times one contender in Python, and prints its figures: python_calls.py WORK STORE CALLS"""

import importlib
import json
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

KEYS = [f"10.0.{i // 250}.{i % 250}" for i in range(10_000)]
LIMIT = "100000/hour"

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
    return hit(store) if work == "limits" else request(work)


def main() -> None:
    call = call_for(*sys.argv[1:3])
    keys = random.Random(1).choices(KEYS, k=int(sys.argv[3]))
    for key in KEYS:
        call(key)
    allowed, start_ns = 0, time.perf_counter_ns()
    for key in keys:
        if call(key):
            allowed += 1
    print(json.dumps({"ns": (time.perf_counter_ns() - start_ns) / len(keys), "allowed": allowed}))


if __name__ == "__main__":
    main()
