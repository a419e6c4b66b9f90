"""What the end-to-end tests share."""

import atexit
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PENSTOCK_BUILD", ROOT / "build/default"))
PENSTOCK = BUILD / "penstock"
SANITIZED = os.environ.get("SANITIZED") == "1"

# No test may keep counts in the real home. Each Case narrows this to a folder of its own.
os.environ["STATE_DIRECTORY"] = ANY_TESTS_STATE = tempfile.mkdtemp(prefix="penstock-state-")
os.environ.pop("PENSTOCK_STORE", None)
atexit.register(shutil.rmtree, ANY_TESTS_STATE, ignore_errors=True)


def cases():
    """Yields each file of timed requests, its --limit flags, and the lines that it must print."""
    for path in sorted((ROOT / "tests/cases").glob("*.tsv")):
        lines = path.read_text().splitlines()
        limits = [line.removeprefix("# limit: ") for line in lines if line.startswith("# limit:")]
        flags = [word for limit in limits for word in ("--limit", limit)]
        yield path, flags, [line for line in lines if not line.startswith("#")]


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="penstock-")))
        self.state = self.folder / "state-directory"
        self.enterContext(mock.patch.dict(os.environ, STATE_DIRECTORY=str(self.state)))

    def write(self, name, content):
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def keep_state_here(self, options):
        """Gives the test's state directory to a program that gets an environment of its own."""
        env = options.get("env")
        if env is not None and env.get("STATE_DIRECTORY", ANY_TESTS_STATE) == ANY_TESTS_STATE:
            options["env"] = env | {"STATE_DIRECTORY": str(self.state)}

    def command(self, *words, status=0, **options):
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        options.setdefault("text", True)
        self.keep_state_here(options)
        done = subprocess.run([str(w) for w in words], capture_output=True, timeout=120, **options)
        if status is not None and done.returncode != status:
            self.fail(f"{done.returncode} != {status}: {done.stdout!s:.2000}{done.stderr!s:.4000}")
        return done

    def penstock(self, *words, **options):
        return self.command(PENSTOCK, *words, **options)
