"""The library beside Go's x/time/rate."""

import os
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from measure import ROOT, ROUNDS, Figures, Trial, figures_from, heading, interleave, require, row

CALLS = 4_000_000
MILLION = 1_000_000
BANS = 10_000
SHORT_ROUNDS = 15  # A run of a fraction of a second is more at the mercy of the machine.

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


def bucket(keys: int) -> str:
    count, seconds, burst = KEYED if keys else KEYLESS
    return f"{count}/{seconds}s burst {burst}"


def timed(
    build: Path, work: str, keys: int, limit: str, store: str = "memory:", bans: int = 0
) -> Figures:
    return figures_from(build / "bench/bench-decide", work, store, limit, keys, CALLS, bans)


def ours(
    build: Path, keys: int, store: str = "memory:", work: str = "one", limit: str = ""
) -> Figures:
    return checked(timed(build, work, keys, limit or bucket(keys), store), keys)


def among_bans(build: Path, keys: int) -> Figures:
    return checked(timed(build, "one", keys, bucket(keys), bans=BANS), keys + BANS)


def crowd_beside_mutex(title: str, crowd: Callable[[str], Figures], work: str) -> None:
    got = interleave({"ours": partial(crowd, work), "mutex": partial(crowd, f"{work}-mutex")})
    row(title, got["ours"]["ns"], "under a pthread mutex", got["mutex"]["ns"], most=2)


def flood(build: Path) -> Figures:
    figures = checked(timed(build, "flood", 3_000_000, bucket(1)), MILLION)
    require(figures["evictions"] > CALLS, "the table was not full")
    return figures


def log(build: Path, keys: int) -> Figures:
    store = "memory:" if keys < MILLION else "memory:?size=256MiB"
    figures = timed(build, "one", keys, "100/min sliding-log", store)
    require(figures["allowed"] > CALLS / 5 and not figures["merges"], "the logs did not fill")
    return figures


def theirs(peer: Path, keys: int) -> Figures:
    count, seconds, burst = KEYED if keys else KEYLESS
    return checked(figures_from(peer, count / seconds, burst, keys, CALLS), keys)


def beside_go(build: Path, peer: Path, keys: int, **more: Trial) -> dict[str, Figures]:
    trials = {
        "ours": partial(ours, build, keys),
        "go": partial(theirs, peer, keys),
        "bans": partial(among_bans, build, keys),
    } | more
    got = interleave(trials, ROUNDS if keys >= MILLION else SHORT_ROUNDS)
    row(f"{keys:,} keys" if keys else "no key", got["ours"]["ns"], "Go", got["go"]["ns"], least=4)
    row(f"  with {BANS:,} bans", got["bans"]["ns"], "with none", got["ours"]["ns"], most=1.3)
    return got


def with_keys(build: Path, peer: Path, keys: int, **more: Trial) -> dict[str, Figures]:
    others: dict[str, Trial] = {
        name: partial(ours, build, keys, limit=f"100000/h {name}")
        for name in ("fixed-window", "sliding-counter")
    }
    others["sliding-log"] = partial(log, build, keys)
    got = beside_go(build, peer, keys, **others, **more)
    for name in others:
        row(
            f"  {name}",
            got[name]["ns"],
            "token bucket",
            got["ours"]["ns"],
            most=3 if "log" in name else 1.3,
        )
    return got


def run(build: Path) -> None:
    peer = build_peer(build)
    heading("The library, ns a decision")
    keyless: dict[str, Trial] = {
        work: partial(ours, build, 0, work=work) for work in ("floor", "threads", "floor-threads")
    }
    got = beside_go(build, peer, 0, **keyless)
    row("  with none", got["ours"]["ns"], "rdtsc and a swap", got["floor"]["ns"], most=1.6)
    row("  on two threads", got["threads"]["ns"], "the same", got["floor-threads"]["ns"], most=2)
    with_keys(build, peer, 10_000)
    works: dict[str, Trial] = {
        work: partial(ours, build, MILLION, work=work) for work in ("batch", "threads", "growth")
    }
    works |= {
        "flood": partial(flood, build),
        "many": partial(ours, build, 10 * MILLION, "memory:?size=512MiB"),
    }
    got = with_keys(build, peer, MILLION, **works)
    one = got["ours"]["ns"]
    row("  in batches", got["batch"]["ns"], "Go", got["go"]["ns"], least=12)
    row("  on two threads", got["threads"]["ns"], "on one", one, least=1.7)
    row("  bytes a key", got["ours"]["bytes"] / MILLION, "allowed", 34, most=1)
    row("  the same", got["ours"]["bytes"] / MILLION, "Go", got["go"]["bytes"] / MILLION)
    row(
        "  slowest call while growing, in us",
        got["growth"]["slowest"] / 1000,
        "to rehash them all",
        got["growth"]["rehashing"] / 1000,
        least=50,
    )
    row("a flood of new keys on a full table", got["flood"]["ns"], "at 1,000,000 keys", one, most=2)
    row("10,000,000 keys", got["many"]["ns"], "at 1,000,000 keys", one, most=2)
    crowd_beside_mutex("256 threads on one key", partial(ours, build, 0, "memory:"), "crowd")
