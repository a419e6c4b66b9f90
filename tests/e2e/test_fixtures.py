"""What each released version stored must still be read, whole. A fixture is never made again.

The stores of release 2.0 are in test_fixtures_2_0.py.
"""

import fcntl
import gzip
import json
import os
import random
import subprocess
import time

from fleet import PATIENT, FleetCase
from serving import eventually, fetch
from support import BUILD, ROOT

VERSIONS = sorted((ROOT / "tests/fixtures").glob("[0-9]*"))
FORMAT_1 = VERSIONS[:2]


class Fixtures(FleetCase):
    def assert_reads(self, version, store, *fill):
        done = self.command(BUILD / "tests/fixture", version / "rules.yaml", store, *fill)
        self.assertEqual(done.stdout, (version / "standing.txt").read_text())

    def assert_reads_all(self, version, store):
        self.assert_reads(version, store)
        if version.name != "1.0":  # which kept no record of activity
            done = self.command(BUILD / "tests/fixture", version / "on-call.yaml", store, "record")
            self.assertEqual(done.stdout, (version / "record.txt").read_text())

    def test_the_rules_mean_the_same(self):
        self.assertTrue(VERSIONS)
        for version in VERSIONS:
            self.assert_reads(version, "memory:", "fill")
            self.penstock("check", version / "rules.yaml")

    def unpack(self, version):
        name = f"state-{version.name}"
        for topic in set(version.glob("state.*")) - {version / "state.gz"}:
            self.write(name + topic.suffix, topic.read_bytes())
        return self.write(name, gzip.decompress((version / "state.gz").read_bytes()))

    def test_the_state_file(self):
        for version in FORMAT_1:
            self.assert_reads_all(version, f"file:{self.unpack(version)}")

    def test_a_converted_file_keeps_its_access_and_the_old_one_stays(self):
        state = self.unpack(FORMAT_1[-1])
        state.chmod(0o660)
        if os.getuid() == 0:
            os.chown(state, 1, 2)
        old, access = state.read_bytes(), state.stat()
        self.penstock("peek", "1/s", "--store", f"file:{state}")
        self.assertEqual(state.read_bytes()[8], 2)
        self.assertEqual(state.with_name(state.name + ".v1").read_bytes(), old)
        for field in ("st_mode", "st_uid", "st_gid"):
            self.assertEqual(getattr(state.stat(), field), getattr(access, field))

    def test_an_operators_command_converts_nothing(self):
        state = self.unpack(FORMAT_1[-1])
        rules = self.write("rules.yaml", f"store: file:{state}\nrules: [{{name: r, limit: 1/h}}]")
        who = ["--rules", rules, "--ip", "192.0.2.1"]
        before = {path: path.read_bytes() for path in self.folder.iterdir()}
        for words in (["status", *who], ["peek", *who, "--rule", "r"], ["top", "--rules", rules]):
            self.penstock(*words)
        for words in (["reset", *who], ["ban", *who, "--rule", "r", "--for", "1h"]):
            self.assertIn("an earlier release's format", self.penstock(*words, status=2).stderr)
        self.assertEqual({path: path.read_bytes() for path in self.folder.iterdir()}, before)

    def test_a_conversion_that_is_killed_leaves_a_whole_file(self):
        chance, drafts = random.Random(1), 0
        for attempt in range(400):
            version = FORMAT_1[attempt % 2]
            state = self.unpack(version)
            draft = state.with_name(state.name + ".new")
            with subprocess.Popen(
                [BUILD / "penstock", "peek", "1/s", "--store", f"file:{state}"]
            ) as process:
                while not draft.exists() and process.poll() is None:
                    pass
                time.sleep(chance.random() ** 3 * 0.005)
                process.kill()
            drafts += draft.exists()
            self.assert_reads_all(version, f"file:{state}")
            self.assertFalse(draft.exists())
            if drafts == 20:
                return
        self.fail("too few kills came during a conversion")

    def test_new_processes_count_together_until_an_older_one_has_left(self):
        version = FORMAT_1[-1]
        state = self.unpack(version)
        store, old = f"file:{state}", state.read_bytes()
        with state.open("rb") as in_use:
            fcntl.lockf(in_use, fcntl.LOCK_SH, 1, (1 << 40) + 1)  # as its owner id
            server = self.serve("rules: [{name: site, limit: 5/h}]", "--store", store)
            health = fetch(server.api, "/healthz").text
            self.assertIn(f"process {os.getpid()} has", health)
            self.assertEqual(server.statuses(2), [200, 200])
            self.penstock("take", "5/h", "--name", "site", "--ip", "127.0.0.1", "--store", store)
            self.assertEqual(in_use.read(), old)
        eventually(lambda: not state.with_name(state.name + ".standby").exists(), "the conversion")
        self.assertEqual(server.statuses(3), [200, 200, 429])
        self.assert_reads_all(version, store)

    def test_the_redis_keys(self):
        for version in FORMAT_1:
            redis = self.redis()
            for command, key, *values in json.loads((version / "redis.json").read_text()):
                redis(command, key, *map(bytes.fromhex, values))
            self.assert_reads_all(version, f"{redis.url}?{PATIENT}")
