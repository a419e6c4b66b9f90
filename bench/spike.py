"""Puts a backend behind nginx with `limit: auto`, and overloads it: spike.py BUILD_FOLDER [PORT]

The page is on PORT, which is 4291 unless it is given. Everything stops by itself.
"""

import contextlib
import os
import signal
import socket
import sys
import time
from dataclasses import replace
from pathlib import Path

from overload import CAPACITY, WORKERS, load
from overload_site import Period, Site, read_answers

RULES = """
store: file:state
name_clients: true
rules:
  - {name: backend, limit: auto}
"""
RISE, FALL, END = 20, 80, 100
VISITORS = replace(load(0.5, 0, END), clients=range(256, 456))
SCRAPERS = [
    replace(load(times, since, FALL), clients=range(client, client + 1))
    for client, times, since in ((7, 0.8, RISE), (8, 1.2, RISE + 10), (9, 1.5, RISE + 20))
]
STORY = {
    0: "200 visitors use half of the capacity. There is no cap, and nobody waits.",
    RISE: "A scraper, 198.18.0.7, takes the load to 1.3 times the capacity. Penstock sets a cap.",
    RISE + 10: "A second one, 198.18.0.8, takes it to 2.5 times.",
    RISE + 20: "A third, 198.18.0.9, takes it to 4 times. See who is refused most.",
    FALL: "The scrapers leave, and the cap is soon lifted.",
}


def print_outcome(spike: Period) -> None:
    visitors = spike.of_stream(0)
    print(
        f"\nDuring the spike, {visitors.served():.1f}% of the visitors' requests were served, "
        f"half of them within {1000 * visitors.latency(0.5):.0f} ms.\n"
        f"The backend's goodput was {spike.goodput(WORKERS * (FALL - RISE)):.0f}% of its capacity. "
        "docs/overload.md says more."
    )


def play(site: Site, page: int) -> None:
    rules, start = site.folder() / "rules.yaml", time.monotonic() + 1
    rules.write_text(RULES)
    backend = site.start_backend(start, END + 10, [f"0,{WORKERS},1"])
    nginx, _ = site.start_nginx(backend, f"penstock {rules};")
    listeners = ["--listen", f"127.0.0.1:{site.port()}", "--api", f"127.0.0.1:{page}"]
    site.start(page, site.build / "penstock", "serve", rules, *listeners)
    print(f"\nnginx is in front of a backend that can serve {CAPACITY:.0f} requests a second.")
    print("Its only rule is `limit: auto`.")
    print(f"\n    Open http://localhost:{page}/\n")
    print(f"Or run: {site.build}/penstock top --api localhost:{page}")
    print(f"This stops after {END} s, or at Ctrl-C.\n")
    streams, answers = [VISITORS, *SCRAPERS], rules.with_name("answers")
    with site.loading(start, [nginx], streams, answers):
        for second, words in STORY.items():
            time.sleep(max(start + second - time.monotonic(), 0))
            print(f"{second:>4} s  {words}", flush=True)
    print_outcome(Period(streams, read_answers(answers)).between(RISE, FALL))


def main() -> None:
    page = sys.argv[2] if len(sys.argv) > 2 else "4291"
    if not page.isdecimal() or not 0 < int(page) < 65536:
        sys.exit("PORT is a number from 1 to 65535.")
    try:
        socket.create_server(("127.0.0.1", int(page))).close()
    except OSError as error:
        sys.exit(f"Port {page}: {os.strerror(error.errno or 0)}. Try: make spike PORT=4292")
    os.environ.pop("PENSTOCK_API_TOKEN", None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        play(Site(Path(sys.argv[1]).resolve(), stack), int(page))


if __name__ == "__main__":
    main()
