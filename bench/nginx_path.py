"""What an nginx user pays for a limit: every process on a request's path, sharing one core.

wrk has the other core. To measure another set-up, write a Variant and add it to VARIANTS.
"""

import contextlib
import re
import statistics
import tempfile
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from measure import ROOT, Figures, cpu_us, free_port, require, run_rounds, running
from server import LIMIT, wrk

ROUNDS = 15
SECONDS = 1
CLIENTS = 100_000  # as in clients.lua
BASELINE = "nginx with limit_req"

# Every variant takes the client's address from the header that wrk sends.
NGINX = """
{main}
daemon off; master_process off; pid pid; events {{ worker_connections 1024; }}
http {{
    access_log off; keepalive_requests 100000000;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    set_real_ip_from 127.0.0.1; real_ip_header X-Forwarded-For;
    {http}
}}
"""


@dataclass
class Site:
    """What a variant is given. `port` is nginx's, and `stack` ends when the benchmark does."""

    build: Path
    folder: Path
    port: int
    stack: contextlib.ExitStack

    def start(self, port: int, *command: object) -> int:
        """Starts a server on the servers' core, and returns its process id."""
        return self.stack.enter_context(running(port, "taskset", "-c", 0, *command))

    def server_block(self, directives: str = "") -> str:
        return (
            f"server {{ listen 127.0.0.1:{self.port}; location / {{ {directives} empty_gif; }} }}"
        )


@dataclass
class Setup:
    """What a variant returns: nginx's configuration, and the other processes on the path."""

    http: str
    main: str = ""
    other_pids: list[int] = field(default_factory=list)
    # How many requests the limiter has allowed. A path that fails open would look fast without it.
    count_allowed: Callable[[], float] | None = None


Variant = Callable[[Site], Setup]


def alone(site: Site) -> Setup:
    return Setup(site.server_block())


def with_limit_req(site: Site) -> Setup:
    zone = "limit_req_zone $binary_remote_addr zone=clients:64m rate=7r/m;"
    return Setup(zone + site.server_block("limit_req zone=clients burst=10000 nodelay;"))


def with_the_server(site: Site) -> Setup:
    port, api = free_port(), free_port()
    options = ["--limit", LIMIT, "--listen", port, "--api", api, "--threads", 1]
    pid = site.start(port, site.build / "penstock", "serve", *options)

    config = (ROOT / "proxies/nginx.conf").read_text()
    for shipped, ours in {
        "listen 8080;": f"listen 127.0.0.1:{site.port};",
        "server 127.0.0.1:4290;": f"server 127.0.0.1:{port};",
        "proxy_pass http://127.0.0.1:3000;": "empty_gif;",
    }.items():
        require(shipped in config, f"proxies/nginx.conf lacks {shipped}")
        config = config.replace(shipped, ours)

    def count_allowed() -> float:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{api}/metrics") as answer:
            metrics = answer.read().decode()
        return float(re.findall(r'checks_total\{result="allowed"\} (\S+)', metrics)[0])

    return Setup(config, other_pids=[pid], count_allowed=count_allowed)


VARIANTS: dict[str, Variant] = {
    "nginx alone": alone,
    BASELINE: with_limit_req,
    "nginx with Penstock's server": with_the_server,
}


class RunningVariant:
    """A variant's processes, which stay up for all the rounds."""

    def __init__(self, variant: Variant, build: Path, stack: contextlib.ExitStack) -> None:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        site = Site(build, folder, free_port(), stack)
        self.port = site.port
        self.setup = variant(site)
        config = folder / "nginx.conf"
        config.write_text(NGINX.format(main=self.setup.main, http=self.setup.http))
        nginx = site.start(site.port, "/usr/sbin/nginx", "-p", folder, "-e", "stderr", "-c", config)
        self.pids = [nginx, *self.setup.other_pids]
        self.requests = 0
        while self.requests < CLIENTS:  # so that no round pays for new clients
            self.trial()

    def cpu_us(self) -> float:
        return sum(cpu_us(pid) for pid in self.pids)

    def trial(self) -> Figures:
        before_us = self.cpu_us()
        load = wrk(self.port, SECONDS, depth=1, skip=self.requests)
        spent_us = self.cpu_us() - before_us
        self.requests += int(load["requests"])
        if self.setup.count_allowed:
            require(self.setup.count_allowed() >= self.requests, "some requests were not checked")
        return {"cpu": spent_us / load["requests"], "rate": load["requests"] / load["us"] * 1e6}


def print_table(title: str, figure: str, digits: int, runs: list[dict[str, Figures]]) -> None:
    """Each ratio compares two runs of one round, which the machine's drift affects alike."""
    print(f"\n{title:<44}{'median':>10}  ratio to limit_req (quartiles)")
    for name in VARIANTS:
        median = statistics.median(run[name][figure] for run in runs)
        ratios = [run[name][figure] / run[BASELINE][figure] for run in runs]
        low, middle, high = statistics.quantiles(ratios, method="inclusive")
        ratio = "" if name == BASELINE else f"  {middle:.2f}x ({low:.2f} to {high:.2f})"
        print(f"  {name:<42}{median:>10,.{digits}f}{ratio}", flush=True)


def run(build: Path) -> None:
    with contextlib.ExitStack() as stack:
        trials = {
            name: RunningVariant(variant, build, stack).trial for name, variant in VARIANTS.items()
        }
        runs = run_rounds(trials, ROUNDS)
    print_table("Through nginx: CPU µs a request, in all", "cpu", 1, runs)
    print_table("Through nginx: requests a second", "rate", 0, runs)
