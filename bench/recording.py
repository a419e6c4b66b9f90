"""What the record of activity adds to a request. The engine is timed alone, without the HTTP that
would hide the difference."""

import tempfile
from functools import partial
from pathlib import Path

from measure import Figures, figures_from, heading, median_pair, require, row, run_rounds

CALLS = 500_000
PAIRED_ROUNDS = 15


def timed(build: Path, records: bool, limit: str, clients: int, allowed: int) -> Figures:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        rules = Path(folder) / "rules.yaml"
        rules.write_text(
            f"store: file:state\nname_clients: true\nrecord_activity: {str(records).lower()}\n"
            f"rules: [{{name: clients, limit: {limit}}}]"
        )
        figures = figures_from(build / "bench/bench-recording", rules, clients, CALLS)
    require(figures["allowed"] == allowed, "some calls got the wrong answer")
    return figures


def run(build: Path) -> None:
    heading("Recording activity, ns a request")
    for work, limit, clients, allowed, most in (
        ("allowed", "7/h burst 100000", 10_000, CALLS, 1.05),
        ("refused, one client", "1/day", 1, 0, 1.15),
        ("refused, 1,000,000 clients", "1/day", 1_000_000, 0, 1.15),
    ):
        trials = {
            name: partial(timed, build, name == "on", limit, clients, allowed)
            for name in ("on", "off")
        }
        ours, theirs = median_pair(run_rounds(trials, PAIRED_ROUNDS), "on", "off")
        row(work, ours, "not recording", theirs, most=most)
