"""The file store beside the memory store, and the command beside /bin/true."""

import json
import shlex
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import library
from measure import Figures, heading, interleave, row


def in_file(build: Path, keys: int, work: str = "one") -> Figures:
    with tempfile.TemporaryDirectory(dir=build) as folder:
        return library.ours(build, keys, f"file:{folder}/state", work)


def run(build: Path) -> None:
    heading("A file, ns a decision")
    for keys in (0, 10_000, 1_000_000):
        got = interleave(
            {"file": partial(in_file, build, keys), "memory": partial(library.ours, build, keys)}
        )
        row(
            f"{keys:,} keys" if keys else "no key",
            got["file"]["ns"],
            "in memory",
            got["memory"]["ns"],
            most=1.5,
        )
    library.crowd_beside_mutex("128 processes on one key", partial(in_file, build, 0), "processes")
    with tempfile.TemporaryDirectory(dir=build) as folder:
        take = shlex.join(
            [str(build / "penstock"), "take", "100000/s", "--store", f"file:{folder}/state"]
        )
        results = Path(folder) / "results.json"
        flags = ["-N", "--warmup=20", "--runs=500", "--style=none", f"--export-json={results}"]
        subprocess.run(
            ["hyperfine", *flags, take, "/bin/true"], check=True, stderr=subprocess.DEVNULL
        )
        ours, true = (
            result["median"] * 1e6 for result in json.loads(results.read_text())["results"]
        )
    row("penstock take, in microseconds", ours, "/bin/true", true, most=float("inf"))
