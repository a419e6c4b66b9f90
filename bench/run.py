"""Runs the benchmarks: run.py BUILD_FOLDER [SECTION]..."""

import sys
from pathlib import Path

import file_store
import library
import redis_store
import replay
import server

SECTIONS = {
    "library": library.run,
    "file": file_store.run,
    "server": server.run,
    "redis": redis_store.run,
    "replay": replay.run,
}


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    for name in sys.argv[2:] or SECTIONS:
        if name not in SECTIONS:
            raise SystemExit(f"There is no section {name}; there are {', '.join(SECTIONS)}.")
        SECTIONS[name](build)


if __name__ == "__main__":
    main()
