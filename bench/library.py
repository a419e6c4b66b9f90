"""The library beside Go's x/time/rate."""

import os
import subprocess
from functools import partial
from pathlib import Path

from measure import ROOT, Figures, figures_from, heading, interleave, require, row

CALLS = 4_000_000

# With keys, a token takes minutes to come back, so no key's state can be reclaimed during a run.
# Neither interval is a whole number of nanoseconds, and the bursts let every call through.
KEYED = (7, 3600, 100_000)
KEYLESS = (7_000_001, 3600, 100_000_000)


def build_peer(build: Path) -> Path:
    peer = build / "bench/peer"
    env = {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "GOCACHE": f"{build}/go-cache"}
    subprocess.run(
        ["/usr/bin/go", "build", "-o", peer, ROOT / "bench/peer.go"],
        check=True,
        env=os.environ | env,
    )
    return peer


def checked(figures: Figures, keys: int) -> Figures:
    require(figures["allowed"] == CALLS, "some calls were refused")
    require(figures["keys"] >= keys, "some keys were not held")
    return figures


def ours(build: Path, keys: int, store: str = "memory:") -> Figures:
    count, seconds, burst = KEYED if keys else KEYLESS
    limit = f"{count}/{seconds}s burst {burst}"
    return checked(figures_from(build / "bench/bench-decide", store, limit, keys, CALLS), keys)


def theirs(peer: Path, keys: int) -> Figures:
    count, seconds, burst = KEYED if keys else KEYLESS
    return checked(figures_from(peer, count / seconds, burst, keys, CALLS), keys)


def run(build: Path) -> None:
    peer = build_peer(build)
    heading("The library, ns a decision")
    for keys in (0, 10_000, 1_000_000):
        got = interleave({"ours": partial(ours, build, keys), "go": partial(theirs, peer, keys)})
        row(
            f"{keys:,} keys" if keys else "no key",
            got["ours"]["ns"],
            "Go",
            got["go"]["ns"],
            least=2.5,
        )
    row("bytes a key, at 1,000,000", got["ours"]["bytes"] / keys, "Go", got["go"]["bytes"] / keys)
