"""What an nginx user pays for a limit: every process on a request's path, sharing one core.

wrk has the other core. To measure another set-up, write a Variant and add it to a table in run().
"""

import contextlib
import re
import statistics
import tempfile
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from measure import ROOT, Figures, Trial, cpu_us, free_port, require, run_rounds, running
from server import LIMIT, wrk

ROUNDS = 15
SECONDS = 1
LIMIT_REQ = "limit_req"
ONE_RULE = f"rules: [{{name: clients, limit: {LIMIT}}}]"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))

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

    def start_redis(self) -> tuple[str, int]:
        """Returns its URL and process id. A decision that it misses fails the benchmark."""
        port = free_port()
        pid = self.start(port, "redis-server", "--port", port, "--bind", "127.0.0.1", "--save", "")
        return f"redis://127.0.0.1:{port}?timeout=1s&on_error=fail", pid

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
    # A path that fails open, or that no rule matches, would look fast without these two.
    count_allowed: Callable[[], float] | None = None
    limits_reported: int = 0  # the items in a response's RateLimit field


Variant = Callable[[Site], Setup]


def alone(site: Site) -> Setup:
    return Setup(site.server_block())


def with_limit_req(site: Site) -> Setup:
    zone = "limit_req_zone $binary_remote_addr zone=clients:192m rate=7r/m;"
    return Setup(zone + site.server_block("limit_req zone=clients burst=10000 nodelay;"))


def with_five_limit_req_zones(site: Site) -> Setup:
    """They have the keys of the five rules, and nothing to match."""
    keys = 3 * ["$binary_remote_addr"] + ["$binary_remote_addr$host", "$http_x_forwarded_for"]
    zones = [f"limit_req_zone {key} zone=z{i}:32m rate=7r/m;" for i, key in enumerate(keys)]
    limits = [f"limit_req zone=z{i} burst=10000 nodelay;" for i in range(len(keys))]
    return Setup("".join(zones) + site.server_block("".join(limits)))


def with_the_module(site: Site, rules: str = ONE_RULE, limits_reported: int = 1) -> Setup:
    """Rules that name no store get the default one, a state file in the site's folder."""
    (site.folder / "rules.yaml").write_text(rules)
    return Setup(
        site.server_block("penstock rules.yaml;"),
        main=f"load_module {site.build}/nginx/ngx_http_penstock_module.so;",
        limits_reported=limits_reported,
    )


def with_the_module_on_redis(site: Site) -> Setup:
    url, pid = site.start_redis()
    return replace(with_the_module(site, f"store: {url}\n{ONE_RULE}"), other_pids=[pid])


def with_five_rules_of_100(site: Site) -> Setup:
    matching = [
        "",
        "match: {path: /v1/*}",
        "match: {method: GET, path: /v1/*/item}",
        "match: {host: 127.0.0.1}, key: [ip, host]",
        "match: {path: /v1/*}, key: 'header:X-Forwarded-For'",
    ]
    others = [f"match: {{path: /v2/{i}/*}}" for i in range(95)]
    rules = [f"{{name: r{i}, limit: {LIMIT}, {rest}}}" for i, rest in enumerate(matching + others)]
    return with_the_module(site, f"rules: [{', '.join(rules)}]", len(matching))


def with_the_server(site: Site, store: str = "memory:") -> Setup:
    port, api = free_port(), free_port()
    options = ["--limit", LIMIT, "--store", store, "--listen", port, "--api", api, "--threads", 1]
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
        with DIRECT.open(f"http://127.0.0.1:{api}/metrics") as answer:
            metrics = answer.read().decode()
        return float(re.findall(r'checks_total\{result="allowed"\} (\S+)', metrics)[0])

    return Setup(config, other_pids=[pid], count_allowed=count_allowed, limits_reported=1)


def with_the_server_on_redis(site: Site) -> Setup:
    url, pid = site.start_redis()
    setup = with_the_server(site, url)
    setup.other_pids.append(pid)
    return setup


class RunningVariant:
    """A variant's processes, once they have seen every client."""

    def __init__(
        self, variant: Variant, clients: int, build: Path, stack: contextlib.ExitStack
    ) -> None:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        site = Site(build, folder, free_port(), stack)
        self.port, self.clients = site.port, clients
        self.setup = variant(site)
        config = folder / "nginx.conf"
        config.write_text(NGINX.format(main=self.setup.main, http=self.setup.http))
        environment = ["env", "-u", "PENSTOCK_STORE", f"STATE_DIRECTORY={folder}"]
        command = ["/usr/sbin/nginx", "-p", folder, "-e", "stderr", "-c", config]
        nginx = site.start(site.port, *environment, *command)
        self.pids = [nginx, *self.setup.other_pids]
        url, client = f"http://127.0.0.1:{self.port}/v1/0/item", {"X-Forwarded-For": "10.0.0.0"}
        with DIRECT.open(urllib.request.Request(url, headers=client)) as response:
            reported = response.getheader("RateLimit", "").count(";r=")
        require(reported == self.setup.limits_reported, "other rules applied than were meant to")
        self.requests = 0
        while self.requests < clients:  # so that no round pays for new clients
            self.trial()

    def cpu_us(self) -> float:
        return sum(cpu_us(pid) for pid in self.pids)

    def trial(self) -> Figures:
        before_us = self.cpu_us()
        load = wrk(self.port, SECONDS, depth=1, skip=self.requests, clients=self.clients)
        spent_us = self.cpu_us() - before_us
        self.requests += int(load["requests"])
        if self.setup.count_allowed:
            require(self.setup.count_allowed() >= self.requests, "some requests were not checked")
        return {
            "cpu": spent_us / load["requests"],
            "rate": load["requests"] / load["us"] * 1e6,
            "mib": sum(map(resident_mib, self.pids)),
        }


def resident_mib(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def trial_afresh(variant: Variant, clients: int, build: Path) -> Figures:
    with contextlib.ExitStack() as stack:
        return RunningVariant(variant, clients, build, stack).trial()


def compare(
    build: Path,
    clients: int,
    baseline: str,
    variants: dict[str, tuple[Variant, float | None]],
    *,
    starts_afresh: bool = False,
) -> None:
    """Each variant has the most that its CPU may be beside the baseline's, or None. A ratio
    compares two runs of one round, which the machine's drift affects alike.

    Where a process lies in memory changes its speed by a few percent for as long as it runs. With
    `starts_afresh`, each round has new processes, so that this evens out."""
    with contextlib.ExitStack() as stack:
        trials: dict[str, Trial] = {
            name: partial(trial_afresh, variant, clients, build)
            if starts_afresh
            else RunningVariant(variant, clients, build, stack).trial
            for name, (variant, _) in variants.items()
        }
        runs = run_rounds(trials, ROUNDS)
    title = f"Through nginx, {clients:,} clients"
    print(f"\n{title:<36}{'requests/s':>11}{'MiB':>6}{'CPU µs':>8}  beside {baseline} (quartiles)")
    for name, (_, most) in variants.items():
        rate, mib, cpu = (
            statistics.median(run[name][key] for run in runs) for key in ("rate", "mib", "cpu")
        )
        ratios = [run[name]["cpu"] / run[baseline]["cpu"] for run in runs]
        low, middle, high = statistics.quantiles(ratios, method="inclusive")
        line = f"  {name:<34}{rate:>11,.0f}{mib:>6.0f}{cpu:>8.1f}"
        if name != baseline:
            line += f"  {middle:.2f}x ({low:.2f} to {high:.2f})"
        if most:
            line += f"  at most {most:g}x{': MISSED' if middle > most else ''}"
        print(line, flush=True)


def run(build: Path) -> None:
    compare(
        build,
        100_000,
        LIMIT_REQ,
        {
            "nginx alone": (alone, None),
            "the module": (with_the_module, 1),
            LIMIT_REQ: (with_limit_req, None),
            "the module, five rules of 100": (with_five_rules_of_100, 1.1),
            "five limit_req zones": (with_five_limit_req_zones, None),
        },
        starts_afresh=True,
    )
    compare(
        build,
        100_000,
        LIMIT_REQ,
        {LIMIT_REQ: (with_limit_req, None), "auth_request to the server": (with_the_server, None)},
    )
    compare(
        build,
        1_000_000,
        LIMIT_REQ,
        {LIMIT_REQ: (with_limit_req, None), "the module": (with_the_module, 0.95)},
    )
    through_the_server = "auth_request and Redis"
    compare(
        build,
        100_000,
        through_the_server,
        {
            through_the_server: (with_the_server_on_redis, None),
            "the module and Redis": (with_the_module_on_redis, 0.5),
        },
    )
