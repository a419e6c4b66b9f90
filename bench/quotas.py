"""What months, leases and a customers file add to the plainer limit that each would replace."""

import hashlib
import tempfile
from functools import partial
from pathlib import Path

from measure import (
    Figures,
    figures_from,
    heading,
    interleave,
    median_pair,
    require,
    row,
    run_rounds,
)

CALLS = 1_000_000
MILLION = 1_000_000
PAIRED_ROUNDS = 31
LIMITS = {
    "bucket": "7/h burst 100000",
    "window": "100000/23h fixed-window",
    "month": "100000/month",
    "zoned": "100000/month from 15 tz Europe/Berlin",
    "cap": "3 concurrent",
}
BY_TOKEN = "rules: [{name: quota, key: bearer, if_missing: deny, limit: 100000/month}]"
BY_CUSTOMER = """
customers: {file: customers.csv, by: bearer}
rules:
  - name: quota
    key: customer:id
    if_missing: deny
    limit: 0/month
    plan: customer:plan
    billing_day: customer:billing_day
    overrides: [{name: pro, limit: 100000/month}]
"""


def timed(build: Path, kind: str, subject: object, keys: int) -> Figures:
    figures = figures_from(build / "bench/bench-quotas", kind, subject, keys, CALLS)
    require(figures["allowed"] == CALLS, "some calls were refused")
    return figures


def limits(build: Path) -> None:
    trials = {name: partial(timed, build, "limit", text, 10_000) for name, text in LIMITS.items()}
    runs = run_rounds(trials, PAIRED_ROUNDS)
    for work, name, peer, peer_name, most in (
        ("a month", "month", "fixed window", "window", 1.2),
        ("  with a zone and a billing day", "zoned", "fixed window", "window", 1.2),
        ("taking and releasing a lease", "cap", "one take", "bucket", 4),
    ):
        ours, theirs = median_pair(runs, name, peer_name)
        row(work, ours, peer, theirs, most=most)


def customers(build: Path, folder: Path) -> None:
    with (folder / "customers.csv").open("w") as file:
        file.write("key_sha256,id,plan,billing_day\n")
        for i in range(MILLION):
            digest = hashlib.sha256(b"sk-%032x" % i).hexdigest()
            file.write(f"{digest},cus_{i:014},pro,{i % 28 + 1}\n")
    files = {"token": BY_TOKEN, "customer": BY_CUSTOMER}
    for name, text in files.items():
        (folder / name).write_text(text)
    got = interleave(
        {name: partial(timed, build, "rules", folder / name, MILLION) for name in files}
    )
    with_file, without = got["customer"]["ns"], got["token"]["ns"]
    row("a request of 1,000,000 customers", with_file, "with no file", without, most=float("inf"))
    row("  the difference", with_file - without, "allowed", 2000, most=1)
    row("  loading the file, in ms", got["customer"]["load"] / 1e6, "allowed", 3000, most=1)


def run(build: Path) -> None:
    heading("Quotas, ns a call")
    limits(build)
    with tempfile.TemporaryDirectory() as folder:
        customers(build, Path(folder))
