"""A server of release 1.0, built from the git history, beside this one on the same store."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fleet import PATIENT, FleetCase
from support import ROOT

RELEASE = "d5d053e"
SHARED = """
rules:
  - {name: bucket, key: caller, limit: 300/366d}
  - {name: log, key: caller, limit: 300/366d sliding-log}
  - {name: flood, key: caller, limit: 1/h sliding-log}
"""
NEW = """\
  - {name: month, key: caller, limit: 300/month tz Asia/Seoul}
  - {name: cap, key: caller, limit: 2 concurrent lease 10min}
"""


class BesideRelease(FleetCase):
    def build_release(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.command("git", "-C", ROOT, "archive", RELEASE, "-o", folder / "source.tar")
        self.command("tar", "-xf", "source.tar", cwd=folder)
        self.command("cmake", "-B", "build", "-G", "Ninja", cwd=folder)
        self.command("ninja", "-C", "build", "penstock-command", cwd=folder)
        return folder / "build/penstock"

    def share(self, program, store):
        old = self.serve(f"store: '{store}'{SHARED}", program=program)
        new = self.serve(f"store: '{store}'{SHARED}{NEW}")
        leases = [new.call("take", rule="cap", key="k").json["lease"] for _ in range(2)]

        def passes(server, rule):
            return sum(server.call("take", rule=rule, key="k").status == 200 for _ in range(400))

        with ThreadPoolExecutor(5) as pool:
            counts = list(
                pool.map(
                    passes, [old, new, old, new, new], ["bucket"] * 2 + ["log"] * 2 + ["month"]
                )
            )
        self.assertEqual([sum(counts[:2]), sum(counts[2:4]), counts[4]], [300] * 3)
        for first in range(0, 64_000, 64):
            keys = [{"rule": "flood", "key": first + i} for i in range(64)]
            self.assertIn(old.post("/v1/take", {"checks": keys}).status, (200, 429))
        old.reload(old.rules_path.read_text().replace("1/h", "2/h"))
        time.sleep(1)
        self.assertEqual(
            [new.call("take", rule=r, key="k").status for r in ("cap", "month")], [429] * 2
        )
        for lease in leases:
            self.assertEqual(new.post("/v1/release", {"lease": lease}).json, {"released": True})
        self.assertEqual(
            [old.call("take", rule=r, key="k").status for r in ("bucket", "log")], [429] * 2
        )

    def test_they_share_counts_and_the_old_one_leaves_months_and_leases_alone(self):
        program = self.build_release()
        for store in (f"file:{self.folder}/state?size=1MiB", f"{self.redis().url}?{PATIENT}"):
            with self.subTest(store):
                self.share(program, store)
