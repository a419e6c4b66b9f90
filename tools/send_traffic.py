"""Sends made-up requests to the server that `make run` starts.

Most come from ordinary visitors. There are also a crawler, a client that is stuck in a loop, a
password guesser and an API customer in a hurry. Their addresses are set aside for documentation.
"""

import argparse
import random
import sys
import time
from collections import Counter
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPException

ROUNDS_PER_SECOND = 10

Request = tuple[str, str, dict[str, str]]  # method, path and headers


def requests_of_one_round(rng: random.Random) -> Iterator[Request]:
    def get(client: str, path: str = "/", **headers: str) -> Request:
        return "GET", path, {"X-Forwarded-For": client} | headers

    for _ in range(4):
        yield get(f"192.0.2.{rng.randrange(1, 255)}", rng.choice(["/", "/docs", "/pricing"]))
    for _ in range(rng.randrange(4)):
        yield get("203.0.113.7", "/search")
    if rng.random() < 0.35:
        yield get("2001:db8:5:1::9", "/blog")
    if rng.random() < 0.1:
        yield "POST", "/login", {"X-Forwarded-For": f"198.51.100.{rng.choice([23, 24])}"}
    if rng.random() < 0.1:
        api = {"Host": "api.example.com", "X-Api-Key": "example-free-key"}
        for _ in range(12):
            yield get(f"198.51.100.{rng.randrange(100, 200)}", "/v1/items", **api)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", nargs="?", type=float, default=120, help="default: 120")
    parser.add_argument("port", nargs="?", type=int, default=4290, help="default: 4290")
    arguments = parser.parse_args()
    seconds, port = arguments.seconds, arguments.port
    if not 0 < port < 65536:
        parser.error("a port is a number from 1 to 65535")
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    statuses: Counter[int] = Counter()
    rng, end = random.Random(1), time.monotonic() + seconds
    print(f"Sending requests to 127.0.0.1:{port} for {seconds:g} s, or until Ctrl-C.", flush=True)
    try:
        while time.monotonic() < end:
            for method, path, headers in requests_of_one_round(rng):
                connection.request(method, path, headers=headers)
                with connection.getresponse() as response:
                    response.read()
                    statuses[response.status] += 1
            time.sleep(1 / ROUNDS_PER_SECOND)
    except (OSError, HTTPException) as error:
        sys.exit(f"No server answers there ({error}). Start one with: make run")
    except KeyboardInterrupt:
        print()
    print(f"{statuses[200]} were allowed, and {statuses[429]} refused.")


if __name__ == "__main__":
    main()
