"""Replay beside a gawk script that counts the requests of each client and minute."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from measure import Figures, heading, interleave, require, row

CLIENTS = 50_000
GAWK = "{ if (++count[$1, substr($4, 2, 17)] > 10) refused++ } END { print NR, refused }"

COMBINED = r"""%s - - [%s +0000] "GET /items/%d HTTP/1.1" 200 %d "https://example.com/" "AGENT"\n"""
JSON = (
    r"""{"remote_addr":"%s","time_local":"%s +0000","request":"GET /items/%d HTTP/1.1","status":200,"""
    r""""body_bytes_sent":%d,"http_referer":"https://example.com/","http_user_agent":"AGENT"}\n"""
)
AGENT = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"

# A day of lines, a little out of order, from clients of whom a few are much the busiest.
GENERATE = r"""BEGIN {
    srand(1)
    for (i = 0; i < lines; i++) {
        client = int(clients * rand() ^ 3)
        printf form, sprintf("10.%d.%d.%d", client % 251, client / 251, client % 13),
            strftime("%d/%b/%Y:%T", 1798156800 + i * 86400 / lines + rand() * 2, 1), rand() * 5000, rand() * 9000
    }
}"""


@contextmanager
def generated(build: Path, form: str, lines: int) -> Iterator[str]:
    settings = f"lines={lines}", f"clients={CLIENTS}", f"form={form.replace('AGENT', AGENT)}"
    with tempfile.NamedTemporaryFile(dir=build) as log:
        command = ["gawk", *(f"--assign={setting}" for setting in settings), GENERATE]
        subprocess.run(command, stdout=log, check=True, env={"LC_ALL": "C"})
        yield log.name


def replay(build: Path, lines: int, log: str) -> Figures:
    return timed(lines, build / "penstock", "replay", "--limit", "10/min", "--json", log)


def json_beside_combined(build: Path, lines: int) -> None:
    with generated(build, JSON, lines) as as_json, generated(build, COMBINED, lines) as combined:
        got = interleave(
            {
                "json": partial(replay, build, lines, as_json),
                "combined": partial(replay, build, lines, combined),
            },
            15,
        )
    row(
        "the same fields as JSON, in ms",
        got["json"]["ms"],
        "combined",
        got["combined"]["ms"],
        most=2,
    )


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
        with generated(build, COMBINED, lines) as log:
            got = interleave(
                {
                    "ours": partial(replay, build, lines, log),
                    "gawk": partial(timed, lines, "/usr/bin/gawk", GAWK, log),
                },
                15 if lines == 1_000_000 else 3,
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
    json_beside_combined(build, 1_000_000)
