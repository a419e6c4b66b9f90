"""Replay beside a gawk script that counts the requests of each client and minute."""

import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from measure import Figures, heading, interleave, require, row

CLIENTS = 50_000
GAWK = "{ if (++count[$1, substr($4, 2, 17)] > 10) refused++ } END { print NR, refused }"

# A day of combined lines, a little out of order, from clients of whom a few are much the busiest.
GENERATE = r"""BEGIN {
    srand(1)
    for (i = 0; i < lines; i++) {
        client = int(clients * rand() ^ 3)
        printf "10.%d.%d.%d - - [%s +0000] \"GET /items/%d HTTP/1.1\" 200 %d \"https://example.com/\" \"Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0\"\n",
            client % 251, client / 251, client % 13, strftime("%d/%b/%Y:%T", 1798156800 + i * 86400 / lines + rand() * 2, 1), rand() * 5000, rand() * 9000
    }
}"""


def timed(lines: int, *command: object) -> Figures:
    start = time.perf_counter()
    done = subprocess.run(
        ["/usr/bin/time", "-f%M", *map(str, command)],
        check=True,
        capture_output=True,
        text=True,
        env={"LC_ALL": "C"},
    )
    seconds = time.perf_counter() - start
    require(str(lines) in done.stdout, "some lines were not read")
    return {
        "rate": lines / seconds / 1000,
        "ms": seconds * 1000,
        "bytes": int(done.stderr.split()[-1]) * 1024 / lines,
    }


def run(build: Path) -> None:
    heading("Replay")
    times = []
    for lines in (1_000_000, 10_000_000):
        with tempfile.NamedTemporaryFile(dir=build) as log:
            subprocess.run(
                ["gawk", "-v", f"lines={lines}", "-v", f"clients={CLIENTS}", GENERATE],
                stdout=log,
                check=True,
                env={"LC_ALL": "C"},
            )
            ours = partial(
                timed, lines, build / "penstock", "replay", "--limit", "10/min", "--json", log.name
            )
            got = interleave(
                {"ours": ours, "gawk": partial(timed, lines, "/usr/bin/gawk", GAWK, log.name)}, 3
            )
        row(
            f"{lines:,} lines: ns a line",
            1e6 / got["ours"]["rate"],
            "gawk",
            1e6 / got["gawk"]["rate"],
            least=3,
        )
        row(
            "  thousand lines a second",
            got["ours"]["rate"],
            "gawk",
            got["gawk"]["rate"],
            most=float("inf"),
        )
        row(
            f"  peak bytes a request (gawk: {got['gawk']['bytes']:.0f})",
            got["ours"]["bytes"],
            "allowed",
            40,
            most=1,
        )
        times.append(got["ours"]["ms"])
    row("ten times the lines, in ms", times[1], "for a tenth", times[0], most=12)
