"""`penstock_limit auto` in front of two real apps. Each runs alone, because they use the CPU."""

import contextlib
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measure import ROOT
from nginx_path import DIRECT
from overload_site import AUTO, NONE, Period, Protection, Site, Stream, read_answers

POOL_SIZE = 4


def start_gunicorn(site: Site, app: str, environment: list[str], *options: object) -> int:
    """It gets one core. Returns its port."""
    port = site.port()
    command = ["taskset", "-c", 0, "gunicorn", "--chdir", ROOT / "bench", "--graceful-timeout", 1]
    command += ["--bind", f"127.0.0.1:{port}", *options, f"overload_wsgi:{app}"]
    site.start(port, "env", "PYTHONDONTWRITEBYTECODE=1", *environment, *command)
    return port


def start_postgres(site: Site) -> Path:
    """Returns the private folder that has its only socket. It refuses to run as root."""
    folder, user = site.folder(), "nobody" if os.geteuid() == 0 else None
    if user:
        shutil.chown(folder, user)
    debians = ":".join(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
    program = shutil.which("pg_ctl", path=f"{debians}:{os.environ['PATH']}") or "pg_ctl"

    def pg_ctl(*words: str) -> None:
        command = [program, "--silent", "-D", "data", *words]
        subprocess.run(command, check=True, cwd=folder, user=user, stdout=subprocess.DEVNULL)

    pg_ctl("init", "-o", "--no-sync --auth=trust --username=postgres")
    pg_ctl("start", "-l", "log", "-o", f"-h '' -k {folder}")
    site.stack.callback(pg_ctl, "stop", "-m", "immediate")
    return folder


def computing(site: Site) -> int:
    return start_gunicorn(site, "computing", [], "--workers", 3)


def querying(site: Site) -> int:
    environment = [f"PGHOST={start_postgres(site)}", "PGUSER=postgres", f"POOL_SIZE={POOL_SIZE}"]
    return start_gunicorn(site, "querying", environment, "--threads", 64)


def latencies(port: int, clients: int, seconds: float) -> list[float]:
    """From clients that each wait for one answer before they ask again."""
    end = time.monotonic() + seconds

    def client(_: int) -> list[float]:
        seen = []
        while (start := time.monotonic()) < end:
            DIRECT.open(f"http://127.0.0.1:{port}/").close()
            seen.append(time.monotonic() - start)
        return seen

    with ThreadPoolExecutor(clients) as pool:
        return [latency for seen in pool.map(client, range(clients)) for latency in seen]


def trial(build: Path, start_app: Callable[[Site], int], protection: Protection) -> str:
    """The app's capacity is measured each time, because the machine's speed drifts."""
    with contextlib.ExitStack() as stack:
        site = Site(build, stack)
        app, answers = start_app(site), site.folder() / "answers"
        usual = statistics.median(latencies(app, 1, 2))
        capacity = 8 / statistics.mean(latencies(app, 8, 4))
        streams = [
            Stream(0.7 * capacity, 0, 10, work=usual),
            Stream(3 * capacity, 10, 35, work=usual),
        ]
        port, _ = site.start_proxy(app, protection)
        with site.loading(time.monotonic(), [port], streams, answers):
            pass
        whole = Period(streams, read_answers(answers))
    calm, step = whole.between(0, 9), whole.between(10, 35)
    goodput = step.goodput(25 * capacity * usual, usual)
    return (
        f"{capacity:>11.0f}{1000 * usual:>10.0f}{calm.served(usual):>15.1f}{1000 * calm.latency(0.99):>9.0f}"
        f"{goodput:>16.1f}{1000 * step.latency(0.99):>9.0f}"
    )


def run(build: Path) -> None:
    for title, start_app, right_cap in (
        ("gunicorn, using the CPU", computing, 8),
        (f"{POOL_SIZE} connections to PostgreSQL", querying, 3 * POOL_SIZE),
    ):
        print(
            f"\n{title:<30} capacity/s  usual ms  70%: served %   p99 ms   3x: goodput %   p99 ms"
        )
        for protection in AUTO, NONE, Protection("limit_conn", right_cap):
            name = f"{protection.kind} {protection.cap or ''}"
            print(f"  {name:<28}{trial(build, start_app, protection)}", flush=True)
