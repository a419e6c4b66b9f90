"""Draws goodput and latency against the load, as SVG."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

WIDTH, HEIGHT = 880, 350
PLOT_WIDTH, TOP, BOTTOM = 360, 72, 296
STYLES = [
    'stroke="#c8451f" stroke-width="2"',
    'stroke="#8a8f98" stroke-width="2" stroke-dasharray="2 4"',
    'stroke="#555b66" stroke-width="2" stroke-dasharray="7 4"',
    'stroke="#1f6fd0" stroke-width="3.5"',
]


class Point(NamedTuple):
    load: float  # in times the capacity
    goodput: float  # in percent
    latency: float  # in seconds


Lines = Mapping[str, Sequence[Point]]


def text(x: float, y: float, words: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{more}>{words}</text>'


def plot(
    lines: Lines,
    left: int,
    title: str,
    value: Callable[[Point], float],
    share: Callable[[float], float],
    ticks: Mapping[float, str],
) -> Iterator[str]:
    """`share` says how far up the plot a value is, from 0 to 1."""
    most_load = max(point.load for points in lines.values() for point in points)

    def x(load: float) -> float:
        return left + PLOT_WIDTH * load / most_load

    def y(number: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * share(number)

    yield text(left, TOP - 14, title, "start", ' font-weight="600"')
    for tick, label in ticks.items():
        yield f'<path d="M{left} {y(tick):.0f}h{PLOT_WIDTH}" stroke="#e3e5e8"/>'
        yield text(left - 8, y(tick) + 4, label, "end")
    for load in range(int(most_load) + 1):
        yield text(x(load), BOTTOM + 18, f"{load}x")
    yield text(x(most_load / 2), BOTTOM + 40, "Load, in times the backend's capacity")
    for points, style in zip(lines.values(), STYLES, strict=True):
        corners = " ".join(f"{x(point.load):.1f},{y(value(point)):.1f}" for point in points)
        yield f'<polyline points="{corners}" fill="none" stroke-linejoin="round" {style}/>'


def draw(lines: Lines) -> str:
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" '
        'font-family="system-ui, sans-serif" font-size="13" fill="#24292f">',
        "<title>Goodput and latency as the load rises</title>",
        f'<rect width="{WIDTH}" height="{HEIGHT}" rx="8" fill="#fff"/>',
    ]
    for number, (name, style) in enumerate(zip(lines, STYLES, strict=True)):
        left = 56 + 215 * number
        parts += [f'<path d="M{left} 22h28" {style}/>', text(left + 35, 26, name, "start")]
    parts += plot(
        lines,
        56,
        "Goodput: answers within 1 s, of the capacity",
        lambda point: point.goodput,
        lambda percent: percent / 104,
        {percent: f"{percent}%" for percent in range(0, 101, 25)},
    )
    parts += plot(
        lines,
        496,
        "Latency, 99th percentile (clients leave after 5.5 s)",
        lambda point: point.latency,
        lambda seconds: math.log(seconds / 0.05, 200),
        {0.05: "50 ms", 0.1: "100 ms", 0.3: "300 ms", 1: "1 s", 3: "3 s", 10: "10 s"},
    )
    return "\n".join([*parts, "</svg>\n"])
