"""Running the contenders in turn, and printing their ratios."""

import contextlib
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ROUNDS = 5

# Each trial starts without counts, and leaves none in the user's home.
STATE = tempfile.TemporaryDirectory(prefix="penstock-state-")
os.environ |= {"STATE_DIRECTORY": STATE.name, "PENSTOCK_STORE": "memory:"}

Figures = dict[str, float]
Trial = Callable[[], Figures]


def figures_from(*command: object) -> Figures:
    """Runs a program that prints its figures as a JSON object."""
    output = subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE)
    figures: Figures = json.loads(output.stdout)
    return figures


def run_rounds(trials: Mapping[str, Trial], rounds: int) -> list[dict[str, Figures]]:
    """Runs every trial once a round, so that a busy moment hits them alike."""
    return [{name: trial() for name, trial in trials.items()} for _ in range(rounds)]


def interleave(trials: Mapping[str, Trial], rounds: int = ROUNDS) -> dict[str, Figures]:
    """The medians of each trial's figures over the rounds."""
    runs = run_rounds(trials, rounds)
    return {
        name: {key: statistics.median(run[name][key] for run in runs) for key in runs[0][name]}
        for name in trials
    }


def median_pair(runs: list[dict[str, Figures]], ours: str, theirs: str) -> tuple[float, float]:
    """The two trials' ns in the round whose ratio is the median."""
    pairs = [(run[ours]["ns"], run[theirs]["ns"]) for run in runs]
    return sorted(pairs, key=lambda pair: pair[0] / pair[1])[len(pairs) // 2]


def require(holds: bool, what: str) -> None:
    if not holds:
        raise SystemExit(f"The benchmark did not do its work: {what}.")


def heading(title: str) -> None:
    print(f"\n{title:<44}{'Penstock':>10}  {'beside':<30}{'ratio':>8}  target", flush=True)


def row(
    work: str, ours: float, peer: str, theirs: float, *, least: float = 0, most: float = 0
) -> None:
    """With `most`, the ratio is ours to theirs; otherwise it is theirs to ours."""
    ratio = ours / theirs if most else theirs / ours
    met = ratio <= most if most else ratio >= least
    target = (
        f"at most {most:g}x" if 0 < most < float("inf") else f"at least {least:g}x" if least else ""
    )
    beside = f"{theirs:,.1f} {peer}"
    line = f"  {work:<42}{ours:>10,.1f}  {beside:<30}{ratio:>7.4g}x  {target}"
    print(line if met else f"{line}: MISSED", flush=True)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def running(port: int, *command: object) -> Iterator[int]:
    """Runs a server until the block ends. Yields its process id once it listens."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen([str(word) for word in command], stdout=quiet, stderr=quiet) as process:
        try:
            for _ in range(6000):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                require(process.poll() is None, f"{command} did not start")
                time.sleep(0.01)
            yield process.pid
        finally:
            process.terminate()


def cpu_us(pid: int) -> float:
    """The processor time of all a process's threads, in the kernel too."""
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1000
