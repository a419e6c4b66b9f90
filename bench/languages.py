"""The packages for Python, Node and Go beside those languages' usual limiters, on 10,000 keys."""

import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import library
from measure import (
    ROOT,
    Figures,
    figures_from,
    free_port,
    heading,
    interleave,
    require,
    row,
    running,
)

KEYS = 10_000
MILLION = 1_000_000


def timed(*command: object) -> Figures:
    """The command's last word is how many calls to make."""
    figures = figures_from(*command)
    require(figures["allowed"] == command[-1], "some calls were refused")
    return figures


def python(build: Path, folder: str, redis: str) -> None:
    os.environ["PYTHONPATH"] = str(build / "python")
    command = ROOT / "build/conda/bin/python", "-B", ROOT / "bench/python_calls.py"
    calls = partial(timed, *command)
    trials = {
        "allow": partial(calls, "allow", "memory:", MILLION),
        "take": partial(calls, "take", "memory:", MILLION),
        "limits": partial(calls, "limits", "memory://", 100_000),
        "file": partial(calls, "allow", f"file:{folder}/state", MILLION),
        "redis": partial(calls, "limits", redis, 5000),
    }
    ns = {name: figures["ns"] for name, figures in interleave(trials).items()}
    row("Python: allow", ns["allow"], "limits", ns["limits"], least=15)
    row("  take", ns["take"], "limits", ns["limits"], least=8)
    row("  allow on a file", ns["file"], "limits on Redis", ns["redis"], least=100)
    added = figures_from(*command, "requests")
    for title, ours, most in (
        (f"  added to Flask's {added['flask']:,.0f}", "middleware", 0.05),
        ("    by the extension", "extension", 0.15),
        ("    by its decorator", "extension-route", 0.15),
    ):
        row(title, added[ours], "Flask-Limiter", added[f"beside {ours}"], most=most)


def node(build: Path) -> None:
    os.environ["NODE_PATH"] = f"{build}/node:{ROOT}/build/npm/node_modules"
    # Inside the repository, "penstock" would name the root's package, which is not built.
    script = build / "node-calls.js"
    (build / "package.json").write_text("{}")
    script.write_text((ROOT / "bench/node-calls.js").read_text())
    works = ("allow", "take", "flexible")
    got = interleave({work: partial(timed, "node", script, work, MILLION) for work in works})
    row("Node: allow", got["allow"]["ns"], "rate-limiter-flexible", got["flexible"]["ns"], least=4)
    row("  take", got["take"]["ns"], "rate-limiter-flexible", got["flexible"]["ns"])


def go(build: Path) -> None:
    program = build / "bench/go-calls"
    settings = {"GOCACHE": f"{build}/go-cache"}
    command = ["go", "build", "-buildvcs=false", "-o", str(program)]
    subprocess.run(command, check=True, cwd=ROOT / "bench/go", env=os.environ | settings)
    trials = {
        "ours": partial(timed, program, library.bucket(KEYS), KEYS, library.CALLS),
        "theirs": partial(library.theirs, library.build_peer(build), KEYS),
    }
    got = interleave(trials)
    row("Go: Allow", got["ours"]["ns"], "x/time/rate", got["theirs"]["ns"], most=1.5)
    require(got["ours"]["allocations"] < 100, "Allow allocates")


def run(build: Path) -> None:
    heading("Other languages, ns a call")
    port = free_port()
    server = running(port, "redis-server", "--port", port, "--bind", "127.0.0.1", "--save", "")
    with tempfile.TemporaryDirectory() as folder, server:
        python(build, folder, f"redis://127.0.0.1:{port}")
    node(build)
    go(build)
