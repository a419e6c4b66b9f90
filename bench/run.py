"""Runs the benchmarks: run.py BUILD_FOLDER [SECTION]..."""

import os
import subprocess
import sys
from pathlib import Path

import billing
import file_store
import languages
import library
import metering
import nginx_path
import overload
import overload_apps
import overload_cost
import protocols
import quotas
import recording
import redis_store
import replay
import server

SECTIONS = {
    "library": library.run,
    "file": file_store.run,
    "quotas": quotas.run,
    "recording": recording.run,
    "server": server.run,
    "protocols": protocols.run,
    "nginx": nginx_path.run,
    "metering": metering.run,
    "billing": billing.run,
    "overload": overload.run,
    "overload-cost": overload_cost.run,
    "overload-apps": overload_apps.run,
    "languages": languages.run,
    "redis": redis_store.run,
    "replay": replay.run,
}


def use_installed_libraries(build: Path) -> None:
    """Installs under the build folder, and has the programs that we run load those copies."""
    prefix = build / "installed"
    command = ["cmake", "--install", str(build), "--prefix", str(prefix)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    os.environ["LD_LIBRARY_PATH"] = str(next(prefix.rglob("libpenstock.so")).parent)


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    use_installed_libraries(build)
    for name in sys.argv[2:] or SECTIONS:
        if name not in SECTIONS:
            raise SystemExit(f"There is no section {name}; there are {', '.join(SECTIONS)}.")
        SECTIONS[name](build)


if __name__ == "__main__":
    main()
