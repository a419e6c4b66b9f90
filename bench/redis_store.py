"""The Redis store beside the usual design of one script call a request."""

import contextlib
import re
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from measure import (
    Figures,
    cpu_us,
    figures_from,
    free_port,
    heading,
    interleave,
    require,
    row,
    running,
)

SECONDS = 2
LIMIT = "7/h burst 1000000"  # lets every call through, so that no refusal is remembered
EXACT = "redis://127.0.0.1:{port}?timeout=5s"
LOCAL = EXACT + "&sync=100ms"
USUAL = "{port}"


@contextlib.contextmanager
def redis() -> Iterator[tuple[int, int]]:
    port = free_port()
    with running(
        port,
        "taskset",
        "-c",
        0,
        "redis-server",
        "--port",
        port,
        "--bind",
        "127.0.0.1",
        "--save",
        "",
    ) as pid:
        yield port, pid


def ask(port: int, *command: str) -> str:
    return subprocess.run(
        ["redis-cli", "-p", str(port), *command], check=True, capture_output=True, text=True
    ).stdout


def used_bytes(port: int) -> int:
    return int(re.findall(r"used_memory:(\d+)", ask(port, "INFO", "memory"))[0])


def trial(build: Path, store: str, keys: int) -> Figures:
    with redis() as (port, pid):
        bytes_before, cpu_before = used_bytes(port), cpu_us(pid)
        got = figures_from(
            "taskset",
            "-c",
            1,
            build / "bench/bench-redis",
            store.format(port=port),
            LIMIT,
            keys,
            64,
            SECONDS,
        )
        require(
            got["allowed"] == got["calls"] and not got["degraded"],
            "some calls were not allowed by Redis",
        )
        return {
            "cpu": (cpu_us(pid) - cpu_before) * 1000 / got["calls"],
            "rate": got["calls"] / SECONDS / 1000,
            "bytes": (used_bytes(port) - bytes_before) / int(ask(port, "DBSIZE")),
        }


def admitted_by_three_nodes(build: Path, limit: str, seconds: int) -> float:
    """Each node is offered a third of 5,000 calls a second, on one key."""
    with redis() as (port, _), ThreadPoolExecutor(3) as pool:
        command = [build / "bench/bench-redis", LOCAL.format(port=port), limit, 1, 1, seconds, 1667]
        return sum(got["allowed"] for got in pool.map(lambda _: figures_from(*command), range(3)))


def run(build: Path) -> None:
    heading("Redis, 64 callers at once")
    for mode, store, keys, most in (
        ("exact", EXACT, 100_000, 0.5),
        ("local-first", LOCAL, 100, 0.02),
    ):
        got = interleave(
            {
                "ours": partial(trial, build, store, keys),
                "usual": partial(trial, build, USUAL, keys),
            },
            3,
        )
        ours, usual = got["ours"], got["usual"]
        row(
            f"{mode}, {keys:,} keys: Redis's ns a decision",
            ours["cpu"],
            "as usual",
            usual["cpu"],
            most=most,
        )
        row(
            "  thousand decisions a second",
            ours["rate"],
            "as usual",
            usual["rate"],
            most=float("inf"),
        )
        if store == EXACT:
            row(
                "  Redis's bytes a key",
                ours["bytes"],
                "as usual",
                usual["bytes"],
                most=float("inf"),
            )
    row(
        "3 nodes at 5x 1000/s for 30 s: admitted",
        admitted_by_three_nodes(build, "1000/s", 30),
        "by the rate",
        30_000,
        most=1.05,
    )
