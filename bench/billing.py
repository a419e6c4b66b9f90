"""What a meter adds to a request, and what a million customers' bills take."""

import os
import struct
import subprocess
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from measure import figures_from, heading, require, row
from nginx_path import Setup, Site, compare, with_the_module

CLIENTS, MILLION, PERIODS = 100_000, 1_000_000, 14
MONTH_SECONDS = 2_629_746
RULES = """
store: {store}
customers: {{file: customers.csv, by: '{by}'}}
rules:
  - {{name: quota, key: 'customer:id', if_missing: deny, limit: 100000/month, {fields}}}
"""
METERED = "meter: true, alert_at: [80%, 100%]"


def with_a_quota(site: Site, fields: str, on_redis: bool) -> Setup:
    """The header that names wrk's client is the customer's key."""
    rows = (f"10.{n >> 16}.{n >> 8 & 255}.{n & 255},cus_{n:014}\n" for n in range(CLIENTS))
    (site.folder / "customers.csv").write_text("key,id\n" + "".join(rows))
    store, pid = site.start_redis() if on_redis else ("file:state", 0)
    rules = RULES.format(store=store, by="header:X-Forwarded-For", fields=fields)
    return replace(with_the_module(site, rules), other_pids=[pid] if pid else [])


def requests(build: Path) -> None:
    for store in "a file", "Redis":
        variant = partial(with_a_quota, on_redis=store == "Redis")
        plain = f"a quota on {store}"
        variants = {
            plain: (partial(variant, fields=""), None),
            "the same, metered": (partial(variant, fields=METERED), 1.1),
        }
        compare(build, CLIENTS, plain, dict(variants))


def seconds_of(*command: object, output: Path) -> float:
    start = time.monotonic()
    with output.open("w") as file:
        subprocess.run([str(word) for word in command], check=True, stdout=file)
    return time.monotonic() - start


def play_months(build: Path, folder: Path, rules: Path) -> list[int]:
    """Each customer makes a request in each month. Returns the file's size after each."""
    shift, sizes = folder / "date-shift", []
    shift.write_bytes(bytes(8))
    os.environ["DATE_SHIFT_FILE"] = str(shift)
    os.environ["LD_PRELOAD"] = str(build / "tests/libshifted-date.so")
    to_the_15th = (15 - time.gmtime().tm_mday) * 86400
    for month in range(1, PERIODS + 1):
        shift.write_bytes(struct.pack("q", to_the_15th + month * MONTH_SECONDS))
        figures_from(build / "bench/bench-quotas", "rules", rules, MILLION, 1)
        sizes.append((folder / "state").stat().st_size)
    return sizes


def bills(build: Path, folder: Path) -> None:
    rows = (f"sk-{n:032x},cus_{n:014}\n" for n in range(MILLION))
    (folder / "customers.csv").write_text("key,id\n" + "".join(rows))
    rules, out, command = folder / "rules.yaml", folder / "out", build / "penstock"
    rules.write_text(RULES.format(store="file:state", by="bearer", fields=METERED))
    try:
        sizes = play_months(build, folder, rules)
        traffic = [build / "bench/bench-quotas", "rules", rules, MILLION, 10 * MILLION]
        with subprocess.Popen([str(word) for word in traffic], stdout=subprocess.DEVNULL) as load:
            time.sleep(2)
            usage = ("usage", "--rules", rules, "--period", "previous", "--csv")
            seconds = seconds_of(command, *usage, output=out)
            require(load.poll() is None, "the requests ended before the export")
            load.terminate()
        require(out.read_text().count(",1,100000,0,\n") >= MILLION - 1, "the bill lacks rows")
        backup = ("--rules", rules, folder / "backup")
        saving = seconds_of(command, "backup", *backup, output=out)
        loading = seconds_of(command, "restore", *backup, f"--store=file:{folder}/new", output=out)
    finally:
        del os.environ["LD_PRELOAD"]
    heading("A million customers, on a file")
    row("exporting a month, in s", seconds, "allowed", 10, most=1)
    print(f"  a backup takes {saving:.1f} s, and restoring it {loading:.1f} s")
    first, last = sizes[0] / MILLION, sizes[-1] / MILLION
    print(f"  a customer takes {first:.0f} bytes with one period, and {last:.0f} with {PERIODS}")


def run(build: Path) -> None:
    requests(build)
    with tempfile.TemporaryDirectory() as folder:
        bills(build, Path(folder))
