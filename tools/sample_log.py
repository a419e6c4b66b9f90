"""Writes a made-up access log in the combined format: browsers, a crawler, a looping client and a
password guesser, on addresses that are set aside for documentation. It is the same every time."""

import random
import sys
import time
from collections.abc import Iterator

START = 1798156800  # 2026-12-25 00:00 UTC
DAY = 86400
PAGES = ["/", "/docs", "/pricing", "/blog", "/search?q=limits", "/v1/items"]
ASSETS = ["/app.js", "/style.css", "/logo.svg", "/font.woff2", "/hero.jpg", "/icons.svg"]

Request = tuple[float, str, str]  # seconds into the day, client, method and path


def visit(rng: random.Random, client: str) -> Iterator[Request]:
    at = rng.triangular(0, DAY, DAY * 0.6)
    for _ in range(1 + int(rng.expovariate(1 / 4))):
        yield at, client, f"GET {rng.choice(PAGES)}"
        for asset in rng.sample(ASSETS, rng.randrange(len(ASSETS))):
            yield at + rng.random(), client, f"GET {asset}"
        at += rng.expovariate(1 / 30)


def requests(rng: random.Random) -> Iterator[Request]:
    clients = [f"{net}.{host}" for net in ("192.0.2", "198.51.100") for host in range(1, 101)]
    clients += [f"3fff:{net:x}::1" for net in range(1, 1008)]
    for client in clients:
        for _ in range(rng.randint(1, 3)):
            yield from visit(rng, client)
    for i in range(2400):
        yield 3 * 3600 + i * 0.7, "203.0.113.10", f"GET /blog/{i}"
    for i in range(1500):
        yield 11 * 3600 + i * 0.2, "203.0.113.77", "GET /v1/items"
    for i in range(900):
        yield 20 * 3600 + i * 0.5, "203.0.113.200", "POST /login"


def main() -> None:
    for at, client, request in sorted(requests(random.Random(1))):
        stamp = time.strftime("%d/%b/%Y:%H:%M:%S", time.gmtime(START + at))
        sys.stdout.write(
            f'{client} - - [{stamp} +0000] "{request} HTTP/1.1" 200 512 "-" "sample"\n'
        )


if __name__ == "__main__":
    main()
