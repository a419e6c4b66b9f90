"""`limit: auto` beside no protection, limit_conn and HAProxy's maxconn, each in front of a backend
that only sleeps. That takes little CPU, so many sites run side by side."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import overload_chart
from overload_site import AUTO, NONE, Period, Protection, Site, Stream, kill_a_worker, read_answers

WORKERS, WORK = 16, 0.05
CAPACITY = WORKERS / WORK
SITES_AT_ONCE = int(os.environ.get("SITES_AT_ONCE", "12"))

# Too low, right and too high. limit_conn has no queue, so its right number leaves room for bursts.
LIMIT_CONN = [Protection("limit_conn", cap) for cap in (6, 32, 512)]
HAPROXY = [Protection("HAProxy", cap) for cap in (6, 18, 512)]
EVERY = (AUTO, NONE, *LIMIT_CONN, *HAPROXY)
RIGHT = (AUTO, NONE, LIMIT_CONN[1], HAPROXY[1])


@dataclass(frozen=True)
class Figure:
    name: str
    measure: Callable[[Period], float]
    least: float = 0
    most: float = float("inf")


@dataclass(frozen=True)
class Scenario:
    title: str
    streams: tuple[Stream, ...]
    figures: tuple[Figure, ...] = ()
    backend: tuple[str, ...] = (f"0,{WORKERS},1",)  # from when, how many workers, and how slow
    penalty: float = 0
    rules: str = ""
    protections: tuple[Protection, ...] = RIGHT
    nginx_workers: int = 2
    kill_at: float = 0
    machines: int = 1  # several share a Redis

    @property
    def seconds(self) -> float:
        return max(stream.until + stream.work for stream in self.streams)


def load(times: float, since: float, until: float) -> Stream:
    return Stream(times * CAPACITY, since, until)


def step_to(times: float) -> tuple[Stream, ...]:
    return load(0.7, 0, 10), load(times, 10, 35)


def goodput(least: float) -> Figure:
    return Figure("goodput, %", lambda p: p.between(10, 35).goodput(WORKERS * 25), least)


def served(name: str, least: float, since: float = 0) -> Figure:
    """Of the first stream."""
    return Figure(f"{name}, %", lambda p: p.of_stream(0).between(since, 1000).served(), least)


def p99_over_unloaded(since: float, until: float) -> Callable[[Period], float]:
    return lambda p: p.between(since, until).latency(0.99) / p.between(0, 9).latency(0.99)


MIXED_CAPACITY = WORKERS / (0.1 * 0.5 + 0.9 * 0.005)
STEP_WITH_AUTO = Scenario("", step_to(3), (goodput(90),), protections=(AUTO,))
ONE_WORKER = replace(STEP_WITH_AUTO, title="At 3x, with 1 nginx worker", nginx_workers=1)
KILLED = replace(
    STEP_WITH_AUTO, title="At 3x, with 16 nginx workers, one killed", nginx_workers=16, kill_at=20
)
SCENARIOS = [
    Scenario(
        "70% load, from a cold start",
        (load(0.7, 0, 20),),
        (served("served", 99.9),),
        protections=EVERY,
    ),
    Scenario(
        "A step to 3x",
        (*step_to(3), load(0.7, 35, 42)),
        (
            goodput(90),
            Figure("p99 over the unloaded", p99_over_unloaded(10, 35), most=3),
            Figure("served from 2 s after, %", lambda p: p.between(37, 42).served(), 99.9),
            Figure("p99 then, over the unloaded", p99_over_unloaded(37, 42), most=1.3),
        ),
        protections=EVERY,
    ),
    Scenario("1% slower for each queued request, at 2x", step_to(2), (goodput(88),), penalty=0.01),
    Scenario(
        "Workers go 32, 8, 32, at 960 requests a second",
        (load(1.4, 0, 10), load(3, 10, 85)),
        (
            Figure("goodput, %", lambda p: p.between(10, 85).goodput(25 * (32 + 8 + 32)), 88),
            Figure(
                "median 10 s after the fall, ms",
                lambda p: 1000 * p.between(45, 50).latency(0.5),
                most=150,
            ),
            Figure("goodput 10 s after the rise", lambda p: p.between(70, 75).goodput(5 * 32), 85),
        ),
        backend=("0,32,1", "35,8,1", "60,32,1"),
        protections=EVERY,
    ),
    Scenario(
        "A dependency gets 4x slower, with 128 workers",
        (load(0.7, 0, 35),),
        (Figure("served, %", lambda p: p.between(10, 35).served(4 * WORK), 88),),
        backend=("0,128,1", "10,128,4"),
        protections=EVERY,
    ),
    Scenario(
        "50 light clients and 2 heavy ones, at 4x",
        (
            replace(load(0.5, 0, 35), clients=range(50)),
            replace(load(3.5, 10, 35), clients=range(50, 52)),
        ),
        (served("light requests served", 98, since=10),),
    ),
    Scenario(
        "High priority at 30% of the capacity, within 4x",
        (replace(load(0.3, 0, 35), path="/checkout", clients=range(1)), load(3.7, 10, 35)),
        (served("those served", 99, since=10),),
        rules="rules: [{name: backend, limit: auto, "
        "priority: [{match: {path: /checkout}, priority: high}]}]",
    ),
    Scenario(
        "Routes of 5 ms and, for a tenth, 500 ms, at 2x",
        tuple(
            Stream(times * share * MIXED_CAPACITY, since, until, path, work)
            for times, since, until in ((0.7, 0, 10), (2, 10, 35))
            for share, path, work in ((0.9, "/quick", 0.005), (0.1, "/slow", 0.5))
        ),
        (goodput(80),),
    ),
    Scenario(
        "At 70%, the backend is down for 10 s",
        (load(0.7, 0, 30),),
        (served("served from 1 s after", 99.9, since=21),),
        backend=(f"0,{WORKERS},1", "10,0,1", f"20,{WORKERS},1"),
    ),
    Scenario(
        "At 70%, another route always answers 503",
        (load(0.7, 0, 20), replace(load(1, 0, 20), path="/fail")),
        (served("the rest served", 99.9),),
    ),
    Scenario(
        "2,000 long polls of 30 s, from a cold start",
        (Stream(2000, 0, 1, "/poll", 30, range(2000)),),
        (served("served", 99.9),),
    ),
    ONE_WORKER,
    KILLED,
    replace(
        STEP_WITH_AUTO,
        title="Three machines on one Redis, at 3x",
        figures=(goodput(85),),
        machines=3,
    ),
]

CHARTED = {
    "No protection": NONE,
    "limit_conn 6 (too low)": LIMIT_CONN[0],
    "limit_conn 32 (right)": LIMIT_CONN[1],
    "auto": AUTO,
}
CHART = {
    times: Scenario(f"{times}x", step_to(times), protections=tuple(CHARTED.values()))
    for times in (0.5, 0.9, 1.2, 2, 3, 4)
}


def play(build: Path, scenario: Scenario, protection: Protection, answers: Path) -> None:
    with contextlib.ExitStack() as stack:
        site, rules, start = Site(build, stack), scenario.rules, time.monotonic() + 1.5
        backend = site.start_backend(
            start, scenario.seconds + 15, scenario.backend, scenario.penalty
        )
        if scenario.machines > 1:
            redis = site.port()
            site.start(redis, "redis-server", "--port", redis, "--bind", "127.0.0.1", "--save", "")
            rules = f"store: redis://127.0.0.1:{redis}\nrules: [{{name: backend, limit: auto}}]"
        proxies = [
            site.start_proxy(backend, protection, rules, scenario.nginx_workers)
            for _ in range(scenario.machines)
        ]
        with site.loading(start, [port for port, _ in proxies], scenario.streams, answers):
            if scenario.kill_at:
                kill_a_worker(proxies[0][1], start + scenario.kill_at)


class Results:
    """Plays the scenarios, the longest first. They are judged only afterwards, which takes CPU."""

    def __init__(self, build: Path, scenarios: Sequence[Scenario], folder: Path) -> None:
        runs = [(each, protection) for each in scenarios for protection in each.protections]
        runs.sort(key=lambda run: -run[0].seconds)
        self.paths = {run: folder / str(number) for number, run in enumerate(runs)}
        self.worst_lateness = 0.0
        pool = ThreadPoolExecutor(SITES_AT_ONCE)
        try:
            list(pool.map(lambda run: play(build, run[0], run[1], self.paths[run]), runs))
        finally:
            pool.shutdown(cancel_futures=True)

    def of(self, scenario: Scenario, protection: Protection) -> Period:
        answers = read_answers(self.paths[scenario, protection])
        lateness = sorted(each.lateness for each in answers)[len(answers) * 99 // 100]
        self.worst_lateness = max(self.worst_lateness, lateness)
        return Period(scenario.streams, answers)


def print_figure(figure: Figure, values: Mapping[Protection, float]) -> None:
    target = f"at least {figure.least:g}" if figure.least else f"at most {figure.most:g}"
    missed = "" if figure.least <= values[AUTO] <= figure.most else ": MISSED"
    cells = "".join(f"{values[each]:>8.1f}" if each in values else " " * 8 for each in EVERY)
    print(f"  {figure.name:<32}{cells}  {target}{missed}", flush=True)


def print_table(results: Results, scenarios: Sequence[Scenario]) -> None:
    print(f"\n{'':<50}{'limit_conn':^24}{'HAProxy maxconn':^24}")
    print(
        f"{'Overload':<34}{''.join(f'{each.cap or each.kind:>8}' for each in EVERY)}  auto's target"
    )
    for scenario in scenarios:
        print(scenario.title)
        periods = {each: results.of(scenario, each) for each in scenario.protections}
        for figure in scenario.figures:
            print_figure(figure, {each: figure.measure(periods[each]) for each in periods})
        if scenario is KILLED:
            one, many = (goodput(0).measure(results.of(s, AUTO)) for s in (ONE_WORKER, KILLED))
            print_figure(
                replace(figure, name="points from 1 worker", least=0, most=3),
                {AUTO: abs(one - many)},
            )


def write_chart(results: Results, path: Path) -> None:
    lines: dict[str, list[overload_chart.Point]] = {name: [] for name in CHARTED}
    for times, scenario in CHART.items():
        for name, protection in CHARTED.items():
            step = results.of(scenario, protection).between(10, 35)
            point = overload_chart.Point(times, step.goodput(WORKERS * 25), step.latency(0.99))
            lines[name].append(point)
    path.write_text(overload_chart.draw(lines))
    print(f"The chart is in {path}.")


def measure(build: Path, scenarios: Sequence[Scenario], has_chart: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="penstock-") as folder:
        results = Results(build, [*scenarios, *(CHART.values() if has_chart else [])], Path(folder))
        if scenarios:
            print_table(results, scenarios)
        if has_chart:
            write_chart(results, build / "overload.svg")
    print(
        f"In the worst run, 1% of the requests were sent {1000 * results.worst_lateness:.0f} ms late."
    )
    if results.worst_lateness > WORK / 2:
        print(
            f"So this machine was too busy. Try again with SITES_AT_ONCE={max(SITES_AT_ONCE // 2, 1)}."
        )


def run(build: Path) -> None:
    measure(build, SCENARIOS, has_chart=True)
